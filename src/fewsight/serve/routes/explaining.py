"""Explaining an answer."""

from typing import Annotated

from fastapi import APIRouter, File, Form, UploadFile

from fewsight.classifier.explain.explain import explain_photo
from fewsight.classifier.explain.explanation import Explanation, overlay
from fewsight.classifier.labels import find_class
from fewsight.core.errors import printable
from fewsight.core.html import data_uri
from fewsight.data.images import downscaled
from fewsight.serve.editing import EditingService, existing_class
from fewsight.serve.reference import ANY_BODY, documented
from fewsight.serve.schemas import BY_ID, Candidate, Explained, KnownPhoto
from fewsight.serve.uploads import photos_of

_PICTURE_SIDE = 640


def routes(service: EditingService) -> APIRouter:
    api = APIRouter(tags=["Classifying"])

    @api.post("/explain", **documented("/api/explain", "-F file=@new.jpg", 404, 409, *ANY_BODY))
    async def explain(
        file: Annotated[UploadFile, File(description="One image.")],
        label: Annotated[str | None, Form(description="The class to explain; by default the best.")] = None,
        class_id: Annotated[str | None, Form(description=BY_ID)] = None,
    ) -> Explained:
        """Classify one photo, with its heat map and the labelled photos that decided it."""
        (photo,), now = await photos_of([file]), await service.latest()
        fitted, asked = now.fitted, (label, class_id) != (None, None)
        wanted = find_class(existing_class(now, label, class_id), fitted.classes) if asked else None
        return await service.worker.run(
            lambda: _explained(explain_photo(fitted, photo, wanted), fitted.calibrated, asked)
        )

    return api


def _explained(found: Explanation, calibrated: bool, asked: bool) -> Explained:
    picture = downscaled(found.picture, _PICTURE_SIDE)
    return Explained(
        **{key: getattr(found, key) for key in ("name", "label", "probability", "unknown", "novelty")},
        calibrated=calibrated,
        asked=asked,
        top=[Candidate(**candidate._asdict()) for candidate in found.top],
        support=[KnownPhoto(id=s.id, name=printable(s.name), has_thumbnail=bool(s.thumbnail)) for s in found.support],
        picture=data_uri(picture, "jpeg"),
        heat_map=next((data_uri(overlay(picture, heat), "jpeg") for heat in found.maps.values()), None),
    )
