"""The edit that brings photos of no class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fewsight.classifier.draft import Draft
from fewsight.classifier.edits.base import with_gallery
from fewsight.classifier.edits.wording import classes_of, names_of
from fewsight.classifier.fitting import check_one_class
from fewsight.classifier.inputs import Photo, rule_for
from fewsight.classifier.intake import embed_negatives
from fewsight.core.errors import FewsightError, UsageError, counted, printable
from fewsight.runtime.progress import log

MOST_NEGATIVES = 10_000


@dataclass(frozen=True)
class AddNegatives:
    """Add photos that belong to no class, so that those like them are flagged. A labelled one leaves its class."""

    photos: Sequence[Photo] = ()
    skip_unreadable: bool = False

    def check(self, draft: Draft) -> None:
        """What can be refused before any photo is opened."""
        count = len(draft.negatives.entries) + len(self.photos)
        if draft.choices.one_class:
            check_one_class([], len(draft.gallery.entries) + count)
        if count > MOST_NEGATIVES:
            raise FewsightError(f"There are {count:,} negatives, over the limit of {MOST_NEGATIVES:,}.")

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        if not self.photos:
            return draft, ""
        self.check(draft)
        if not draft.gallery.entries:
            raise UsageError("Negatives are compared with labelled photos, and there are none.")
        draft = replace(draft, pixel_rule=rule_for(self.photos, draft.pixel_rule))
        given = embed_negatives(draft, self.photos, self.skip_unreadable)
        given = given.without({entry.id for entry in draft.negatives.entries})
        new = {entry.id: entry for entry in given.entries}
        if not new:
            return draft, ""
        if labelled := [entry for entry in draft.gallery.entries if entry.id in new]:
            log.warning(printable(f"Moved {names_of(labelled)} from {classes_of(labelled)} to the negatives."))
        draft = replace(draft, negatives=draft.negatives.joined(given.rebuilt(list(new.values()))))
        return with_gallery(
            draft, draft.gallery.without(new), draft.all_classes
        ), f"add {counted(len(new), 'negative')}"
