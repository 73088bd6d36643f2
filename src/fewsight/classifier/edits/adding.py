"""Edits that bring new photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fewsight.classifier.draft import Draft
from fewsight.classifier.edits.base import placements, with_gallery
from fewsight.classifier.edits.wording import describe_placing, log_moves
from fewsight.classifier.fitting import check_one_class, check_size
from fewsight.classifier.inputs import Photo, rule_for
from fewsight.classifier.intake import Intake, embed_unlabelled, take_in
from fewsight.classifier.labels import resolve_labels
from fewsight.core.errors import FewsightError, UsageError, counted
from fewsight.runtime.progress import log

MOST_UNLABELLED = 10_000


@dataclass(frozen=True)
class AddPhotos:
    """Add photos to classes, new or not. One that another class has is moved, so that a correction always takes."""

    photos: Sequence[Photo]
    labels: Sequence[Any]
    skip_unreadable: bool = False

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        return self.embedded(draft).apply(draft) if self.photos else (draft, "")

    def embedded(self, draft: Draft) -> "AddEmbedded":
        """The same edit, with the photos read and embedded for this draft."""
        labels = resolve_labels(self.labels, draft.all_classes)
        check_size(len({*draft.all_classes, *labels}), len(draft.gallery.entries) + len(labels))
        if draft.choices.one_class:
            check_one_class([*draft.all_classes, *labels], len(draft.gallery.entries) + len(labels))
        draft = replace(draft, pixel_rule=rule_for(self.photos, draft.pixel_rule))
        return AddEmbedded(take_in(draft, self.photos, labels, draft.gallery, self.skip_unreadable), labels)


@dataclass(frozen=True)
class AddEmbedded:
    """The same for photos that are already embedded. The classes in ``labels`` are made even if they get no photo."""

    intake: Intake
    labels: Sequence[Any] = ()

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        gallery, given = draft.gallery, self.intake.gallery
        had, wanted = placements(gallery.entries), placements(given.entries)
        new = [entry for entry in given.entries if (entry.id, entry.label) not in had]
        if len(new) < len(given.entries):
            log.info(f"Passing over {counted(len(given.entries) - len(new), 'photo')} that the classifier already has.")

        given_ids = {entry.id for entry in given.entries}
        kept = [entry for entry in gallery.entries if entry.id not in given_ids or (entry.id, entry.label) in wanted]
        # A known photo that is given again gets the thumbnail that it lacked.
        gallery = replace(gallery, thumbnails=given.thumbnails | gallery.thumbnails)
        if new or len(kept) < len(gallery.entries):
            gallery = gallery.rebuilt(kept).joined(given.rebuilt(new))

        log_moves(draft.gallery, gallery)
        done = describe_placing(draft.gallery, gallery)
        if len(gallery.thumbnails) > len(draft.gallery.thumbnails) and not done:
            done = "add thumbnails"
        draft = replace(draft, pixel_rule=self.intake.pixel_rule, negatives=draft.negatives.without(given_ids))
        return with_gallery(draft, gallery, [*draft.all_classes, *self.labels]), done


@dataclass(frozen=True)
class AddUnlabelled:
    """Add photos without labels, for the classifier to learn from."""

    photos: Sequence[Photo] = ()
    skip_unreadable: bool = False

    def check(self, draft: Draft) -> None:
        """What can be refused before any photo is opened."""
        if self.photos and draft.choices.one_class:
            raise UsageError("A one-class classifier cannot learn from unlabelled photos, which may hold defects.")
        if (count := len(draft.unlabelled.entries) + len(self.photos)) > MOST_UNLABELLED:
            raise FewsightError(f"There are {count:,} unlabelled photos, over the limit of {MOST_UNLABELLED:,}.")

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        if not self.photos:
            return draft, ""
        self.check(draft)
        if len(draft.gallery.classes) < 2:
            raise UsageError("Unlabelled photos can help only once two classes have a labelled photo each.")
        draft = replace(draft, pixel_rule=rule_for(self.photos, draft.pixel_rule))
        given, known = embed_unlabelled(draft, self.photos, self.skip_unreadable), draft.unlabelled
        known_ids = {entry.id for entry in known.entries}
        new = list({entry.id: entry for entry in given.entries if entry.id not in known_ids}.values())
        done = f"add {counted(len(new), 'unlabelled photo')}" if new else ""
        return replace(draft, unlabelled=known.joined(given.rebuilt(new))), done
