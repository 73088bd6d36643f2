"""What an edit is, and what all edits share."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

from fewsight.classifier.draft import Draft
from fewsight.classifier.fitting import check_one_class, check_size
from fewsight.classifier.gallery import Gallery, SupportPhoto
from fewsight.classifier.labels import sorted_classes


class Edit(Protocol):
    def apply(self, draft: Draft) -> tuple[Draft, str]:
        """The edited draft, and what was done, such as "rename nut to bolt". That is empty if nothing changed."""


def with_gallery(draft: Draft, gallery: Gallery, classes: Iterable[Any]) -> Draft:
    """A class stays until it is removed, so those of ``classes`` that have no photo are kept as empty ones."""
    empty = sorted_classes(set(classes) - set(gallery.classes))
    check_size(len(gallery.classes) + len(empty), len(gallery.entries))
    if draft.choices.one_class:
        check_one_class([*gallery.classes, *empty], len(gallery.entries) + len(draft.negatives.entries))
    remaining = {*gallery.classes, *empty}
    descriptions = {label: text for label, text in draft.descriptions.items() if label in remaining}
    return replace(draft, gallery=gallery, empty_classes=tuple(empty), descriptions=descriptions)


def placements(entries: list[SupportPhoto]) -> set[tuple[str, Any]]:
    return {(entry.id, entry.label) for entry in entries}
