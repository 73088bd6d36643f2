"""The application: the page, the API's reference, the health route, and errors as JSON.

Starting the server, and stopping it without losing an edit.
"""

import logging
import mimetypes
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from fewsight.core.errors import Conflict, FewsightError, NotFound, NotSaved, printable
from fewsight.core.progress import log
from fewsight.core.version import __version__
from fewsight.data.images import ImageTooLarge
from fewsight.serve.middleware import Guard, Policy, RequestLog, logging_requests
from fewsight.serve.reference import ANY_CALL, TOKEN, documented, reference_page, refusals
from fewsight.serve.routes import predicting
from fewsight.serve.schemas import Health
from fewsight.serve.service import Service
from fewsight.serve.uploads import MAX_FILES, Refusal

_STATIC = Path(__file__).parent / "static"
_STATUSES = {NotFound: 404, Conflict: 409, ImageTooLarge: 413, NotSaved: 507}


def build_app(service: Service, policy: Policy) -> FastAPI:
    # Windows' registry may call these plain text, and a browser then refuses them.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    # FastAPI's own reference pages load their scripts from a CDN.
    app = FastAPI(
        title="fewsight",
        version=__version__,
        description="This server classifies photos with a few-shot classifier. Files are sent as multipart forms.",
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(Guard, policy=policy)
    app.add_middleware(RequestLog, token=policy.token)  # outside the guard, so that it sees refusals too
    app.add_exception_handler(FewsightError, _refused)
    app.add_exception_handler(RequestValidationError, _refused)
    app.add_exception_handler(400, _malformed)
    for router in (predicting.routes(service), *service.routers()):
        app.include_router(router, prefix="/api", dependencies=[Security(TOKEN)], responses=refusals(*ANY_CALL))
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    @app.get("/docs", include_in_schema=False)
    def reference(request: Request) -> HTMLResponse:
        return HTMLResponse(reference_page(app.openapi(), str(request.base_url).rstrip("/"), bool(policy.token)))

    @app.get("/health", tags=["The server"], **documented("/health"))
    async def health() -> Health:
        """Answers at once, however long the queue is, and needs no token."""
        return Health(
            ready=service.ready,
            token_required=bool(policy.token),
            read_only=service.read_only,
            one_class=service.one_class,
            editor=service.editable,
            changes_waiting=service.worker.backlog,
            max_upload_bytes=policy.most_bytes,
            max_archive_bytes=policy.most_archive_bytes,
            max_files=MAX_FILES,
        )

    return app


async def _malformed(_: Request, error: Exception) -> JSONResponse:
    """The framework answers 400 to a body that it cannot parse, which here means a foreign Host."""
    detail = error.detail if isinstance(error, HTTPException) else str(error)
    return JSONResponse({"detail": detail}, 413 if detail.startswith("Too many files") else 422)


async def _refused(_: Request, error: Exception) -> JSONResponse:
    status = error.status if isinstance(error, Refusal) else _STATUSES.get(type(error), 422)
    if isinstance(error, RequestValidationError):
        lines = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}." for problem in error.errors()[:5]]
    else:
        lines = str(error).splitlines()
    return JSONResponse({"detail": "\n".join(map(printable, lines))}, status)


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
