"""The edits that a classifier takes. The commands, the server and ``FewShotClassifier`` all use these.

An edit changes photos, labels or choices, and says what it did. ``Editor`` does the rest: locking, fitting, saving
and undoing. A label may be ``Typed``. A photo is named by its id, its name, or a path that ends in its name.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from fewsight.classifier.edits.adding import AddEmbedded, AddPhotos, AddUnlabelled
from fewsight.classifier.edits.base import Edit
from fewsight.classifier.edits.choices import EmbedBackbone, KeepThumbnails
from fewsight.classifier.edits.classes import AddClass, Describe, RemoveClass, RemoveDescription, RenameClass
from fewsight.classifier.edits.negatives import AddNegatives
from fewsight.classifier.edits.photos import KeepOneDuplicate, MovePhotos, RemovePhotos

__all__ = [
    "AddClass",
    "AddEmbedded",
    "AddNegatives",
    "AddPhotos",
    "AddUnlabelled",
    "Describe",
    "Edit",
    "EmbedBackbone",
    "KeepOneDuplicate",
    "KeepThumbnails",
    "MovePhotos",
    "RemoveClass",
    "RemoveDescription",
    "RemovePhotos",
    "RenameClass",
    "edits_in_order",
]


def edits_in_order(
    *,
    remove: Sequence[str],
    remove_classes: Iterable[Any],
    rename: Iterable[tuple[Any, Any]],
    move: Iterable[tuple[str, Any]],
    add_classes: Iterable[Any],
    add: AddPhotos,
    describe: Describe,
    add_unlabelled: AddUnlabelled,
    add_negatives: AddNegatives,
) -> list[Edit]:
    """The edits of one update. Removing comes first, so that a photo or a name can be replaced in one go."""
    destinations = defaultdict(list)
    for photo, label in move:
        destinations[label].append(photo)
    return [
        RemovePhotos(remove),
        *map(RemoveClass, dict.fromkeys(remove_classes)),
        *(RenameClass(label, new_label) for label, new_label in rename),
        *(MovePhotos(photos, label) for label, photos in destinations.items()),
        *map(AddClass, add_classes),
        add,
        describe,
        add_unlabelled,
        add_negatives,
    ]
