"""What it takes to undo an edit, and keeping that between two commands."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fewsight.classifier.draft import Draft
from fewsight.classifier.file import fingerprint, gallery_from, gallery_groups, without_labels
from fewsight.classifier.fitting import with_choices
from fewsight.classifier.gallery import Gallery, SupportPhoto
from fewsight.classifier.header import Choices
from fewsight.classifier.labels import StoredLabel
from fewsight.core.files import cache_folder
from fewsight.core.formats import FileFormat, grouped, ungrouped
from fewsight.core.settings import Settings
from fewsight.data.pixel_rule import PixelRule


class Earlier(Settings):
    """What a classifier was before an edit, apart from its tensors."""

    choices: Choices
    pixel_rule: PixelRule
    embedded_backbones: list[bool]
    photos: list[tuple[str, StoredLabel, str]]
    empty_classes: tuple[StoredLabel, ...]
    descriptions: list[tuple[StoredLabel, str]]
    unlabelled: int
    """How many unlabelled photos it had. They are only ever added, at the end."""
    negatives: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Change:
    """Of the earlier classifier's embeddings and thumbnails, only those that the edit ``lost`` are kept."""

    description: str
    earlier: Earlier
    lost: Gallery
    lost_negatives: Gallery

    @classmethod
    def between(cls, old: Draft, new: Draft, description: str) -> Self:
        lost, remaining = old.gallery, {entry.id for entry in new.gallery.entries}
        # An edit may also take something from every photo, as when a large classifier stops keeping regions.
        if lost.tensors.keys() <= new.gallery.tensors.keys() and (new.choices.thumbnails or not lost.thumbnails):
            lost = lost.rebuilt([entry for entry in lost.entries if entry.id not in remaining])
        # Not validated, which would copy every photo's row for every change.
        earlier = Earlier.model_construct(
            choices=old.choices,
            pixel_rule=old.pixel_rule,
            embedded_backbones=[bool(source.files) for source in old.sources],
            photos=list(old.gallery.entries),
            empty_classes=old.empty_classes,
            descriptions=list(old.descriptions.items()),
            unlabelled=len(old.unlabelled.entries),
            negatives=old.negatives.names_and_ids,
        )
        return cls(description, earlier, lost, old.negatives.without({entry.id for entry in new.negatives.entries}))

    def reversal(self, draft: Draft) -> tuple[Draft, Self]:
        """The draft without this change, and the change that takes that back."""
        reverted = self.revert(draft)
        return reverted, self.between(draft, reverted, self.description)

    def revert(self, draft: Draft) -> Draft:
        earlier, lost_ids = self.earlier, {entry.id for entry in self.lost.entries}
        entries = [SupportPhoto(*photo) for photo in earlier.photos]
        remaining = draft.gallery.rebuilt([entry for entry in entries if entry.id not in lost_ids])
        sources = zip(draft.sources, earlier.embedded_backbones, strict=True)
        reverted = replace(
            draft,
            sources=tuple(source if embedded else replace(source, files={}) for source, embedded in sources),
            choices=earlier.choices,
            gallery=remaining.joined(self.lost).rebuilt(entries),
            empty_classes=earlier.empty_classes,
            pixel_rule=earlier.pixel_rule,
            descriptions=dict(earlier.descriptions),
            unlabelled=draft.unlabelled.select(list(range(earlier.unlabelled))),
            negatives=draft.negatives.joined(self.lost_negatives).rebuilt(
                without_labels(earlier.negatives, {}).entries
            ),
        )
        return with_choices(reverted)  # drops the thumbnails, if it kept none


class _ChangeHeader(Settings):
    """``fingerprint`` is that of the file which the change led to."""

    fingerprint: str | None
    description: str
    earlier: Earlier
    lost: list[tuple[str, StoredLabel, str]]
    lost_negatives: tuple[tuple[str, str], ...] = ()


_CHANGE_FORMAT = FileFormat("change", 1, _ChangeHeader)


def remember_change(path: Path, change: Change) -> None:
    """Keep the change that led to the classifier at ``path``.

    It goes to the cache, so that a removed photo does not travel on in a classifier that is shared.
    """
    header = _ChangeHeader(
        fingerprint=fingerprint(path),
        description=change.description,
        earlier=change.earlier,
        lost=list(change.lost.entries),
        lost_negatives=change.lost_negatives.names_and_ids,
    )
    groups = gallery_groups(change.lost) | {"negatives": change.lost_negatives.tensors}
    _CHANGE_FORMAT.write(_record_of(path), header, ungrouped(groups))


def recall_change(path: Path) -> Change | None:
    """The change that was remembered for ``path``, unless the file has changed since."""
    if not _record_of(path).is_file():
        return None
    header, tensors = _CHANGE_FORMAT.read(_record_of(path))
    if header.fingerprint != fingerprint(path):
        return None
    groups = grouped(tensors)
    lost_negatives = without_labels(header.lost_negatives, groups.get("negatives", {}))
    return Change(header.description, header.earlier, gallery_from(header.lost, groups), lost_negatives)


def forget_change(path: Path) -> None:
    _record_of(path).unlink(missing_ok=True)


def _record_of(path: Path) -> Path:
    return cache_folder() / "undo" / f"{hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]}.safetensors"
