"""Filling the heap, reading its answers, and labelling its photos."""

import csv
import io
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from fewsight.classifier.embedding import take_in_embedded
from fewsight.classifier.history import Snapshot
from fewsight.classifier.labels import resolve_labels
from fewsight.classifier.model import FittedModel
from fewsight.core.csv_output import spreadsheet_text
from fewsight.core.errors import printable
from fewsight.serve.editing import EditingService, EditPlan, Key, destination, placing
from fewsight.serve.heap import MAX_FILES, Guess, Heap
from fewsight.serve.reference import ANY_BODY, ANY_CHANGE, documented, with_json
from fewsight.serve.routes.downloads import attachment
from fewsight.serve.schemas import HeapAnswer, HeapCandidate, HeapLabels, HeapListing, HeapPhoto, HeapReceipt, State
from fewsight.serve.uploads import Files, photos_of

Ids = Annotated[list[str] | None, Query(alias="id", description="Only this photo, and not all. Repeatable.")]


def routes(service: EditingService) -> APIRouter:
    api, editor, heap = APIRouter(tags=["The heap"]), service.editor, service.heap

    @api.post("/heap", **documented("/api/heap", "-F files=@new.jpg", *ANY_BODY))
    async def add_to_heap(files: Files) -> HeapReceipt:
        """Put photos on the heap, where they wait for a label until the server stops. The classifier is not changed."""
        photos = await photos_of(files)

        def add() -> HeapReceipt:
            outcomes = heap.add(editor.now.classifier, photos)
            return HeapReceipt(count=len(heap.photos(editor.now.classifier)), outcomes=outcomes)

        await service.refresh()
        return await service.worker.run_beside(add)

    @api.get("/heap", **documented("/api/heap", "", 429))
    async def list_heap(ids: Ids = None) -> HeapListing:
        """The heap's photos, each with its label or with the answer that the classifier now gives."""
        await service.refresh()
        return await service.worker.run_beside(lambda: _listing(heap, editor.now, service.session, ids))

    labelling = with_json({"labels": [{"id": "ID", "label": "nut"}]})

    @api.post("/heap/labels", **documented("/api/heap/labels", labelling, 404, *ANY_CHANGE))
    async def label_heap(body: HeapLabels, key: Key) -> State:
        """Accept or correct many answers as one change. That teaches the photos to the classifier."""

        def plan(now: Snapshot) -> EditPlan:
            draft, wanted = now.classifier, {own.id: destination(now, own.label, own.class_id) for own in body.labels}
            gallery, labels = heap.gallery(draft, wanted), resolve_labels(wanted.values(), draft.all_classes)
            intake = take_in_embedded(draft, gallery, labels)
            return placing(draft, [entry.name for entry in gallery.entries], intake)

        return await service.edit(key, plan)

    @api.delete("/heap", **documented("/api/heap", "-X DELETE", 429))
    async def remove_from_heap(ids: Ids = None) -> HeapReceipt:
        """Take photos off the heap. Those that were labelled stay in the classifier."""

        def remove() -> HeapReceipt:
            draft = editor.now.classifier
            heap.remove(draft, set(ids or heap.photos(draft)))
            return HeapReceipt(count=len(heap.photos(draft)))

        return await service.worker.run_beside(remove)

    sheet = documented("/api/heap/labels.csv", "-o labels.csv", 429, gives="text/csv")

    @api.get("/heap/labels.csv", response_class=Response, **sheet)
    async def download_labels() -> Response:
        """A row for each file: path, label, source (`labelled` or `predicted`), probability and unknown."""
        await service.refresh()
        text = await service.worker.run_beside(lambda: _sheet(heap, editor.now))
        return attachment(text.encode(), "labels.csv", "text/csv")

    return api


def _labels_and_guesses(heap: Heap, now: Snapshot, ids: Collection[str]) -> tuple[dict[str, Any], dict[str, Guess]]:
    """By id: the labels of the photos that the classifier has, and its answers for the others."""
    draft = now.classifier
    labels = {entry.id: entry.label for entry in draft.gallery.entries}
    if not isinstance(draft, FittedModel):
        return labels, {}
    waiting = [digest for digest in ids if digest not in labels]
    guesses = heap.guesses(draft, now.revision, waiting)
    return labels, {digest: guesses[digest] for digest in waiting}


def _listing(heap: Heap, now: Snapshot, session: str, wanted: list[str] | None) -> HeapListing:
    held = heap.photos(now.classifier)
    ids = [digest for digest in held if wanted is None or digest in wanted]
    labels, guesses = _labels_and_guesses(heap, now, ids)
    photos = [
        HeapPhoto(
            id=digest,
            name=held[digest].entries[0].name,
            class_id=now.class_ids[labels[digest]] if digest in labels else None,
            answer=_answer(guesses[digest], now.class_ids) if digest in guesses else None,
        )
        for digest in ids
    ]
    return HeapListing(revision=now.revision, session=session, limit=MAX_FILES, photos=photos)


def _answer(guess: Guess, class_ids: Mapping[Any, str]) -> HeapAnswer:
    top = [HeapCandidate(class_id=class_ids[label], probability=probability) for label, probability in guess.top]
    return HeapAnswer(**dict(top[0]), unknown=guess.unknown, novelty=guess.novelty, top=top)


def _sheet(heap: Heap, now: Snapshot) -> str:
    labels, guesses = _labels_and_guesses(heap, now, heap.photos(now.classifier))
    text = io.StringIO("path,label,source,probability,unknown\n")
    text.seek(0, io.SEEK_END)
    sheet = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for name, digest in heap.files(now.classifier):
        label, rest = "", list[Any](["", "", ""])
        if digest in labels:
            label, rest = labels[digest], ["labelled", "", ""]
        elif guess := guesses.get(digest):
            label, rest = guess.top[0][0], ["predicted", guess.top[0][1], str(guess.unknown).lower()]
        sheet.writerow([spreadsheet_text(name), spreadsheet_text(printable(str(label))), *rest])
    return text.getvalue()
