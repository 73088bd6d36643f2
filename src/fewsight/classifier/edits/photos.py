"""Edits of the photos that a classifier has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fewsight.classifier.draft import Draft
from fewsight.classifier.edits.base import placements, with_gallery
from fewsight.classifier.edits.wording import classes_of, describe_placing, log_moves, names_of
from fewsight.classifier.errors import NotFound
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.labels import find_class, resolve_labels
from fewsight.core.errors import counted, some


@dataclass(frozen=True)
class MovePhotos:
    """Give photos that the classifier has another label, new or not. The images are not needed."""

    photos: Sequence[str]
    label: Any

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        gallery, (label,) = draft.gallery, resolve_labels([self.label], draft.all_classes)
        moved = dict.fromkeys(entry for photo in self.photos for entry in gallery.find(photo) if entry.label != label)
        if not moved:
            return draft, ""
        entries, present = [], placements(gallery.entries)
        for entry in gallery.entries:
            if entry not in moved:
                entries.append(entry)
            elif (entry.id, label) not in present:
                entries.append(entry._replace(label=label))
                present.add((entry.id, label))
        rearranged = gallery.rebuilt(entries)
        log_moves(gallery, rearranged)
        return with_gallery(draft, rearranged, draft.all_classes), describe_placing(gallery, rearranged)


@dataclass(frozen=True)
class RemovePhotos:
    """Remove photos from every class that has them, and from the negatives; or only from the class ``label``."""

    photos: Sequence[str]
    label: Any = None

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        gallery, findable = draft.gallery, Gallery(draft.gallery.entries + draft.negatives.entries)
        gone = [entry for photo in self.photos for entry in findable.find(photo)]
        if self.label is not None:
            label = find_class(self.label, draft.all_classes)
            if not (gone := [entry for entry in gone if entry.label == label]):
                raise NotFound(f"The class {label!r} has no photo {some(self.photos)}.")
        if not gone:
            return draft, ""
        removed = set(gone)
        gallery = gallery.rebuilt([entry for entry in gallery.entries if entry not in removed])
        draft = replace(draft, negatives=draft.negatives.without({entry.id for entry in gone}))
        return with_gallery(draft, gallery, draft.all_classes), f"remove {names_of(gone)} from {classes_of(gone)}"


@dataclass(frozen=True)
class KeepOneDuplicate:
    """Of the photos with these ``ids``, keep only ``keep``, once, in the class ``label``."""

    ids: Sequence[str]
    keep: str
    label: Any

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        gallery, label = draft.gallery, find_class(self.label, draft.all_classes)
        kept = next((entry for entry in gallery.find(self.keep) if entry.label == label), None)
        if kept is None:
            raise NotFound(f"The class {label!r} has no photo {self.keep}.")
        entries = [entry for entry in gallery.entries if entry.id not in self.ids or entry is kept]
        if not (removed := len(gallery.entries) - len(entries)):
            return draft, ""
        done = f"remove {counted(removed, 'duplicate')} of {kept.name}"
        return with_gallery(draft, gallery.rebuilt(entries), draft.all_classes), done
