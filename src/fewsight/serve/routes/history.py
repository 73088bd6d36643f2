"""Undoing, redoing, and noticing that something has changed."""

from typing import Annotated

from fastapi import APIRouter, Query

from fewsight.serve.editing import EditingService, Key, Receipt
from fewsight.serve.reference import ANY_CHANGE, documented
from fewsight.serve.schemas.state import State, Version

Seen = Annotated[int | None, Query(description="Refuse unless this is still the latest.")]


def routes(service: EditingService) -> APIRouter:
    api, editor = APIRouter(tags=["Revisions"]), service.editor

    @api.get("/revision", **documented("/api/revision"))
    async def revision() -> Version:
        """A cheap way to see whether another caller or program has changed the classifier."""
        return Version(revision=(await service.latest()).revision, session=service.session)

    @api.post("/undo", **documented("/api/undo", "-X POST", 409, *ANY_CHANGE))
    async def undo(key: Key, revision: Seen = None) -> State:
        """Undo the last change."""
        return await service.change(
            key, lambda: Receipt(f"undo: {editor.undo(revision).history.undone[-1].description}")
        )

    @api.post("/redo", **documented("/api/redo", "-X POST", 409, *ANY_CHANGE))
    async def redo(key: Key, revision: Seen = None) -> State:
        """Make the change that was last undone again. Any other change ends the chance to."""
        return await service.change(key, lambda: Receipt(editor.redo(revision).history.done[-1].description))

    return api
