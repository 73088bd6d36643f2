"""What a sorted folder remembers, so that a later sort can go on where the last one stopped."""

from fewsight.classifier.gallery import Gallery
from fewsight.classifier.model import FittedModel
from fewsight.classifier.sorting.placing import Placement
from fewsight.core.files import short_digest
from fewsight.core.formats import FileFormat
from fewsight.core.settings import Settings


class SortRecord(Settings):
    """It is written before any file is placed. Whether one has been placed is seen on the disk."""

    classifier: str
    target_accuracy: float
    placements: list[Placement]


RECORD_FORMAT = FileFormat("sort", 1, SortRecord)


def identity_of(fitted: FittedModel) -> str:
    """A digest of what the classifier was made from, which is the same before it is saved and after."""
    galleries = [part for part in vars(fitted.as_draft()).values() if isinstance(part, Gallery)]
    photos = [sorted((repr(entry.label), entry.id) for entry in gallery.entries) for gallery in galleries]
    choices = [fitted.choices.model_dump(exclude={"thumbnails"}, exclude_defaults=True), fitted.framing]
    words = sorted(map(repr, fitted.descriptions.items()))
    return short_digest([[source.name for source in fitted.sources], photos, choices, words])
