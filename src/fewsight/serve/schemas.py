"""The API's JSON."""

from collections import defaultdict
from typing import Any, Self

from pydantic import BaseModel, Field

from fewsight.classifier.fitted import Fitted, Prediction
from fewsight.classifier.snapshot import Snapshot
from fewsight.classifier.thumbnails import shrunk
from fewsight.core.errors import printable
from fewsight.explain.drawing import overlay
from fewsight.explain.explanation import Explanation
from fewsight.report.pages import data_uri

_TOP_CLASSES = 5
_PICTURE_SIDE = 640


class Health(BaseModel):
    status: str = "ok"
    ready: bool = Field(description="Whether photos can be classified.")
    token_required: bool
    read_only: bool
    max_upload_bytes: int
    max_files: int


class Problem(BaseModel):
    detail: str = Field(description="The cause.")


class NewClass(BaseModel):
    label: str


class Renaming(BaseModel):
    label: str
    new_label: str


class Move(BaseModel):
    label: str = Field(description="The class, new or not, that the photo goes to.")


class KnownPhoto(BaseModel):
    id: str
    name: str
    has_thumbnail: bool


class KnownClass(BaseModel):
    label: str = Field(description="As text, which is how requests name a class.")
    photos: list[KnownPhoto]


class State(BaseModel):
    revision: int = Field(description="Rises with each change while the server runs.")
    ready: bool
    classes: list[KnownClass]
    accuracy: float | None = Field(description="Cross-validated, in percent; null until a class has two photos.")
    interval: tuple[float, float] | None
    untested: list[str] = Field(description="The classes about which the accuracy says nothing.")
    fixed_camera: list[str] = Field(description="The classes that were tested only on frames of one scene.")
    undo: str | None = Field(description="The change that would be undone.")

    @classmethod
    def of(cls, now: Snapshot) -> Self:
        gallery, photos = now.classifier.gallery, defaultdict(list)
        for name, label, digest in gallery.entries:
            photos[label].append(
                KnownPhoto(id=digest, name=printable(name), has_thumbnail=digest in gallery.thumbnails)
            )
        findings = now.classifier.findings if isinstance(now.classifier, Fitted) else None
        return cls(
            revision=now.revision,
            ready=findings is not None,
            classes=[KnownClass(label=str(label), photos=photos[label]) for label in now.classifier.all_classes],
            accuracy=findings.accuracy if findings else None,
            interval=findings.interval if findings else None,
            untested=list(map(str, findings.untested)) if findings else [],
            fixed_camera=list(map(str, findings.fixed_camera)) if findings else [],
            undo=printable(now.history.done[-1].description) if now.history.done else None,
        )


class Candidate(BaseModel):
    label: Any
    probability: float


class Answer(BaseModel):
    name: str
    label: Any = Field(description="The best class, even when the photo is unknown.")
    probability: float
    unknown: bool
    calibrated: bool
    top: list[Candidate]

    @classmethod
    def of(cls, name: str, answer: Prediction, fitted: Fitted) -> Self:
        order = (-answer.probabilities).argsort(kind="stable")[:_TOP_CLASSES]
        return cls(
            name=name,
            label=answer.label,
            probability=answer.probability,
            unknown=answer.unknown,
            calibrated=fitted.calibrated,
            top=[Candidate(label=fitted.classes[n], probability=answer.probabilities[n]) for n in order],
        )


class Unreadable(BaseModel):
    name: str
    error: str = Field(description="Why the file could not be classified.")


class Explained(Answer):
    label: Any = Field(description="The class that is explained: the one that was asked for, or else the best.")
    asked: bool = Field(description="Whether the request named the class. The best class is always first in `top`.")
    support: list[KnownPhoto] = Field(description="The labelled photos that speak most for the class.")
    picture: str = Field(description="The upright photo, as a JPEG data URI.")
    heat_map: str | None = Field(description="The same under its heat map; null if the head has no gradient.")

    @classmethod
    def of_explanation(cls, found: Explanation, calibrated: bool, asked: bool) -> Self:
        picture = shrunk(found.picture, _PICTURE_SIDE)
        return cls(
            **{key: getattr(found, key) for key in ("name", "label", "probability", "unknown")},
            calibrated=calibrated,
            asked=asked,
            top=[Candidate(**candidate._asdict()) for candidate in found.top],
            support=[
                KnownPhoto(id=s.id, name=printable(s.name), has_thumbnail=bool(s.thumbnail)) for s in found.support
            ],
            picture=data_uri(picture, "jpeg"),
            heat_map=next((data_uri(overlay(picture, heat), "jpeg") for heat in found.maps.values()), None),
        )
