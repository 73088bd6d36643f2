"""Downloading the classifier's file, its ONNX file and its report."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from fewsight.core.errors import printable
from fewsight.serve.editing import EditingService
from fewsight.serve.schemas import responses
from fewsight.serve.uploads import Refusal

_BYTES = "application/octet-stream"


def routes(service: EditingService) -> APIRouter:
    api, path = APIRouter(tags=["Downloads"]), service.path

    @lru_cache(maxsize=1)
    def exported(revision: int) -> bytes:

        return _written(service.classifier.detached().export, "classifier.onnx")

    @api.get("/classifier/file", response_class=Response, responses=responses(404, 409, gives=_BYTES))
    async def download() -> Response:
        """The .fewsight file."""
        _ = (await service.latest()).fitted  # a draft is of no use elsewhere
        try:
            return attachment(await run_in_threadpool(path.read_bytes), path.name, _BYTES)
        except OSError as error:
            raise Refusal(404, f"The classifier's file cannot be read: {error.strerror}.") from None

    @api.get("/classifier/onnx", response_class=Response, responses=responses(409, 429, gives=_BYTES))
    async def download_onnx() -> Response:
        """The file that `fewsight export` writes. After a change it can take a minute, while other work waits."""
        _ = (await service.latest()).fitted
        # Tracing patches torch for the whole process, so no other thread may compute meanwhile.
        content = await service.worker.run_alone(lambda: exported(service.classifier.now.revision))
        return attachment(content, f"{path.stem}.onnx", _BYTES)

    @api.get("/classifier/report", response_class=Response, responses=responses(409, 429, gives="text/html"))
    async def download_report() -> Response:
        """The full report, as one page that holds all its pictures."""
        _ = (await service.latest()).fitted
        content = await service.worker.run_beside(partial(_written, service.classifier.write_report, "report.html"))
        return attachment(content, f"{path.stem}.html", "text/html")

    return api


def attachment(content: bytes, name: str, media_type: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(printable(name), safe='')}"
    return Response(content, media_type=media_type, headers={"Content-Disposition": disposition})


def _written(write: Callable[[Path], object], name: str) -> bytes:
    with TemporaryDirectory(prefix="fewsight-") as folder:
        write(Path(folder) / name)
        return (Path(folder) / name).read_bytes()
