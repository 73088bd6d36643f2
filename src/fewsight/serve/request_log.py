"""One line on standard error for each request."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from queue import SimpleQueue
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LONGEST_PART = 200

request_log = logging.getLogger("fewsight.requests")


@contextmanager
def logging_requests() -> Iterator[None]:
    """A thread of its own writes the lines, so that a slow reader of the log holds up no request."""
    lines: SimpleQueue[logging.LogRecord] = SimpleQueue()
    writer = QueueListener(lines, logging.StreamHandler(sys.stderr))
    request_log.handlers, request_log.propagate = [QueueHandler(lines)], False
    request_log.setLevel(logging.INFO)
    writer.start()
    try:
        yield
    finally:
        writer.stop()


class RequestLog:
    """Headers, queries and bodies are never logged, since they may hold the token or the names of people's files."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not request_log.isEnabledFor(logging.INFO):
            return await self.app(scope, receive, send)
        started, status, size = time.perf_counter(), 500, 0

        async def noting(message: Message) -> None:
            nonlocal status, size
            status, size = message.get("status", status), size + len(message.get("body", b""))
            await send(message)

        try:
            await self.app(scope, receive, noting)
        finally:
            when = datetime.now(UTC).isoformat(timespec="milliseconds")
            client = (scope.get("client") or ["-"])[0]
            request = " ".join(map(self._word, (client, scope["method"], scope["path"])))
            request_log.info(f"{when} {request} {status} {size}B {1000 * (time.perf_counter() - started):.0f}ms")

    def _word(self, text: str) -> str:
        """Percent-encoded, so that a caller's text can neither start a line nor steer a terminal."""
        hidden = text.replace(self.token, "TOKEN") if self.token else text
        return quote(hidden[:_LONGEST_PART], safe="/:")
