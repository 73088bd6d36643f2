"""The application: the page, the API's reference, the health route, and errors as JSON."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from fewsight.classifier.errors import Conflict, NotFound, NotSaved
from fewsight.core.errors import FewsightError, printable
from fewsight.core.version import __version__
from fewsight.data.images import ImageTooLarge
from fewsight.serve.guard import Guard, Policy
from fewsight.serve.reference import ANY_CALL, TOKEN, documented, reference_page, refusals
from fewsight.serve.refusal import Refusal
from fewsight.serve.request_log import RequestLog
from fewsight.serve.routes import predicting
from fewsight.serve.schemas.answers import Health
from fewsight.serve.service import Service
from fewsight.serve.uploads import MOST_FILES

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
            max_files=MOST_FILES,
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
