"""Starting the server, and stopping it without losing an edit."""

import logging
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import uvicorn

from fewsight.core.errors import FewsightError
from fewsight.runtime.progress import log
from fewsight.serve.app import build_app
from fewsight.serve.guard import Policy
from fewsight.serve.request_log import logging_requests
from fewsight.serve.service import Service

_SECONDS_TO_FINISH = 30  # for connections; an edit that was accepted is saved however long it takes


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise FewsightError(f"Cannot listen on {host} port {port}: {error.strerror}. Try another --port.") from None


def run_server(service: Service, policy: Policy, listener: socket.socket, log_requests: bool) -> None:
    """Serve until SIGINT or SIGTERM. Then take no new request, finish those under way, and return."""
    config = uvicorn.Config(
        build_app(service, policy),
        log_level="warning",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    host, port = listener.getsockname()[:2]
    print(f"Serving {service.path} at http://{f'[{host}]' if ':' in host else host}:{port}/", flush=True)
    log.setLevel(logging.WARNING)  # no progress bar for each request
    # The thread that opened the backbone goes on computing, as another would start a second team of OpenMP threads.
    with logging_requests() if log_requests else nullcontext(), ThreadPoolExecutor(1) as pool:
        serving = pool.submit(server.run, [listener])
        serving.add_done_callback(lambda _: service.worker.stop())
        try:
            service.work()
        finally:
            server.should_exit = server.force_exit = True
        serving.result()
