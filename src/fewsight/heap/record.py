"""What a sorted folder remembers, so that a later sort can go on where the last one stopped."""

from typing import Annotated

from pydantic import AfterValidator

from fewsight.classifier.fitted import Fitted
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.labels import StoredLabel
from fewsight.core.formats import FileFormat
from fewsight.core.settings import Settings
from fewsight.heap.names import is_plain
from fewsight.runtime.cache import short_digest


def _plain(name: str) -> str:
    if not is_plain(name):
        raise ValueError(f"{name!r} leads out of the folder")
    return name


PlainName = Annotated[str, AfterValidator(_plain)]


class Placement(Settings):
    """A photo's ``path`` as it was given, the ``folder`` and ``name`` that it gets, and the classifier's answer.

    ``digest`` is of its own name and its bytes, by which it is known again wherever the heap then lies.
    """

    path: str
    folder: PlainName
    name: PlainName
    label: StoredLabel
    probability: float
    unknown: bool
    digest: str


class Record(Settings):
    """It is written before any file is placed. Whether one has been placed is seen on the disk."""

    classifier: str
    target_accuracy: float
    placements: list[Placement]


RECORD_FORMAT = FileFormat("sort", 1, Record)


def identity_of(fitted: Fitted) -> str:
    """A digest of what the classifier was made from, which is the same before it is saved and after."""
    galleries = [part for part in vars(fitted.as_draft()).values() if isinstance(part, Gallery)]
    photos = [sorted((repr(entry.label), entry.id) for entry in gallery.entries) for gallery in galleries]
    choices = [fitted.choices.model_dump(exclude={"thumbnails"}, exclude_defaults=True), fitted.framing]
    words = sorted(map(repr, fitted.descriptions.items()))
    return short_digest([[source.name for source in fitted.sources], photos, choices, words])
