"""The routes under /api. Class names travel in bodies and queries, never in a path."""

from collections.abc import Callable
from functools import partial
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, File, Form, Query, Response, UploadFile
from fastapi.concurrency import run_in_threadpool

from fewsight.classifier.editor import Editor
from fewsight.classifier.edits import AddClass, AddPhotos, Edit, MovePhotos, RemoveClass, RemovePhotos, RenameClass
from fewsight.classifier.inputs import Photo
from fewsight.classifier.labels import Typed, find_class
from fewsight.classifier.snapshot import Snapshot
from fewsight.core.errors import FewsightError, printable
from fewsight.data.images import ImageError, all_readable
from fewsight.explain.explain import explain_photo
from fewsight.runtime.progress import log
from fewsight.serve.refusal import Refusal
from fewsight.serve.schemas import Answer, Explained, Move, NewClass, Problem, Renaming, State, Unreadable
from fewsight.serve.worker import Worker

MOST_FILES = 64
_LONGEST_FILE_NAME = 255
_LONGEST_CLASS_NAME = 200

Files = Annotated[list[UploadFile], File(description=f"Images, at most {MOST_FILES}.")]


def api_routes(editor: Editor, worker: Worker, read_only: bool) -> APIRouter:
    api = APIRouter(prefix="/api", responses={"4XX": {"model": Problem, "description": "Refused"}})

    async def latest() -> Snapshot:
        """The classifier as its file now has it. While that cannot be read, the last good one goes on answering."""
        if editor.stale:
            try:
                await worker.run(editor.refresh)
            except FewsightError as error:
                log.warning(f"Still serving the earlier classifier. {error}")
        return editor.now

    async def change(job: Callable[[], Snapshot]) -> State:
        if read_only:
            raise Refusal(403, "This server is read-only.")
        return State.of(await worker.run(job))

    async def edit(asked: Edit) -> State:
        return await change(partial(editor.edit, [asked]))

    async def destination(name: str) -> Typed:
        """A class that exists keeps any name that it has; the rules for names are only for new ones."""
        return Typed(name) if name in map(str, (await latest()).classifier.all_classes) else _new_label(name)

    @api.post("/predict")
    async def predict(
        files: Files,
        skip_unreadable: Annotated[bool, Query(description="Answer an unreadable file with its error.")] = False,
    ) -> list[Answer | Unreadable]:
        """Classify photos, in the order sent. By default an unreadable one refuses the request, which names each."""
        photos = await _photos(files)
        await latest()
        fitted, outcomes = await worker.classify(photos)
        if not skip_unreadable:
            all_readable(outcomes)
        return [
            Unreadable(name=photo.name, error=printable(outcome.cause))
            if isinstance(outcome, ImageError)
            else Answer.of(photo.name, outcome, fitted)
            for photo, outcome in zip(photos, outcomes, strict=True)
        ]

    @api.post("/explain")
    async def explain(
        file: Annotated[UploadFile, File(description="One image.")],
        label: Annotated[str | None, Form(description="The class to explain; by default the best.")] = None,
    ) -> Explained:
        """Classify one photo, with its heat map and the labelled photos that decided it."""
        (photo,) = await _photos([file])
        fitted = (await latest()).fitted
        asked = None if label is None else find_class(Typed(label), fitted.classes)

        def work() -> Explained:
            return Explained.of_explanation(explain_photo(fitted, photo, asked), fitted.calibrated, asked is not None)

        return await worker.run(work)

    @api.get("/classifier")
    async def state() -> State:
        """The classes, their photos and the expected accuracy. Every change also answers with this."""
        return await run_in_threadpool(State.of, await latest())

    @api.get("/classifier/file", response_class=Response)
    async def download() -> Response:
        """The .fewsight file."""
        _ = (await latest()).fitted  # a draft is of no use elsewhere
        assert editor.path is not None
        try:
            content = await run_in_threadpool(editor.path.read_bytes)
        except OSError as error:
            raise Refusal(404, f"The classifier's file cannot be read: {error.strerror}.") from None
        disposition = f"attachment; filename*=UTF-8''{quote(printable(editor.path.name), safe='')}"
        return Response(content, media_type="application/octet-stream", headers={"Content-Disposition": disposition})

    @api.post("/classes")
    async def add_class(body: NewClass) -> State:
        """Make a class that has no photos yet."""
        return await edit(AddClass(_new_label(body.label)))

    @api.patch("/classes")
    async def rename_class(body: Renaming) -> State:
        """Rename a class."""
        return await edit(RenameClass(Typed(body.label), _new_label(body.new_label)))

    @api.delete("/classes")
    async def remove_class(label: str) -> State:
        """Remove a class and its photos."""
        return await edit(RemoveClass(Typed(label)))

    @api.post("/photos")
    async def add_photos(label: Annotated[str, Form(description="A class, new or not.")], files: Files) -> State:
        """Teach the classifier these photos, or correct an answer. A photo that another class has is moved."""
        return await edit(AddPhotos(await _photos(files), [await destination(label)] * len(files)))

    @api.patch("/photos/{photo_id}")
    async def move_photo(photo_id: str, body: Move) -> State:
        """Move a photo to another class."""
        return await edit(MovePhotos([photo_id], await destination(body.label)))

    @api.delete("/photos/{photo_id}")
    async def remove_photo(
        photo_id: str, label: Annotated[str | None, Query(description="Only from this class.")] = None
    ) -> State:
        """Remove a photo."""
        return await edit(RemovePhotos([photo_id], None if label is None else Typed(label)))

    @api.get("/photos/{photo_id}/thumbnail", response_class=Response)
    async def thumbnail(photo_id: str) -> Response:
        """A labelled photo as a small JPEG."""
        if not (content := editor.now.classifier.gallery.thumbnails.get(photo_id)):
            raise Refusal(404, f"There is no thumbnail with the id {photo_id!r}.")
        return Response(content, media_type="image/jpeg")

    @api.post("/undo")
    async def undo(
        revision: Annotated[int | None, Query(description="Refuse unless this is still the latest.")] = None,
    ) -> State:
        """Undo the last change."""
        return await change(partial(editor.undo, revision))

    return api


def _new_label(name: str) -> Typed:
    label = name.strip()
    if not 0 < len(label) <= _LONGEST_CLASS_NAME or printable(label) != label:
        raise Refusal(422, f"A class's name needs 1 to {_LONGEST_CLASS_NAME} characters, and no control characters.")
    return Typed(label)


async def _photos(files: list[UploadFile]) -> list[Photo]:
    if len(files) > MOST_FILES:
        raise Refusal(413, f"There are {len(files)} files, over the limit of {MOST_FILES} a request.")
    return [Photo(printable(file.filename or "upload")[:_LONGEST_FILE_NAME], await file.read()) for file in files]
