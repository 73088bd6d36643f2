"""What it takes to undo an edit, and keeping that between two commands.

Ids that follow classes through renames, so that a request made before a rename still reaches its class.

A classifier at one moment of its editing.
"""

import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fewsight.classifier.file import fingerprint, gallery_from, gallery_groups, without_labels
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.labels import StoredLabel
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.fitting import with_choices
from fewsight.classifier.photos import SupportPhoto
from fewsight.classifier.training_data import TrainingData
from fewsight.core.errors import Conflict, NotFound
from fewsight.core.files import cache_folder
from fewsight.core.formats import FileFormat, grouped, ungrouped
from fewsight.core.settings import Settings
from fewsight.data.pixel_rule import PixelRule


class Earlier(Settings):
    """What a classifier was before an edit, apart from its tensors."""

    choices: ClassifierConfig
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
    def between(cls, old: TrainingData, new: TrainingData, description: str) -> Self:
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

    def reversal(self, draft: TrainingData) -> tuple[TrainingData, Self]:
        """The draft without this change, and the change that takes that back."""
        reverted = self.revert(draft)
        return reverted, self.between(draft, reverted, self.description)

    def revert(self, draft: TrainingData) -> TrainingData:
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


def follow_classes(ids: Mapping[Any, str], old: TrainingData | None, new: TrainingData) -> dict[Any, str]:
    """The id of each label, once ``old`` has become ``new``. A removed class keeps its id, in case that is undone.

    A class counts as renamed if its label has gone and a new label has exactly its photos. That needs no record of
    the edit, and so it also holds for an undo and for what another program did.
    """
    followed, classes = dict(ids), new.all_classes
    before = set(old.all_classes if old else ())
    if old and (gone := before.difference(classes)):
        arrivals = _by_photos(new, set(classes) - before)
        for photos, labels in _by_photos(old, gone).items():
            if len(labels) == len(arrivals[photos]) == 1:
                followed[arrivals[photos][0]] = followed.pop(labels[0])
    return followed | {label: secrets.token_hex(6) for label in classes if label not in followed}


def _by_photos(draft: TrainingData, labels: set[Any]) -> defaultdict[frozenset[str], list[Any]]:
    photos, classes = defaultdict(set), defaultdict(list)
    for entry in draft.gallery.entries:
        photos[entry.label].add(entry.id)
    for label in labels:
        classes[frozenset(photos[label])].append(label)
    return classes


@dataclass(frozen=True, kw_only=True)
class History:
    """The changes that can be undone and redone, each with the latest last. ``end`` says why no earlier one can."""

    done: tuple[Change, ...] = ()
    undone: tuple[Change, ...] = ()
    end: str


@dataclass(frozen=True)
class Snapshot:
    """It never changes, so any thread may read it. ``class_ids`` are by label."""

    classifier: TrainingData
    class_ids: Mapping[Any, str]
    history: History
    revision: int = 0

    @classmethod
    def first(cls, classifier: TrainingData) -> Self:
        history = History(end="Changes from before fewsight was last started cannot be undone.")
        return cls(classifier, follow_classes({}, None, classifier), history)

    def followed_by(self, classifier: TrainingData, history: History) -> Self:
        class_ids = follow_classes(self.class_ids, self.classifier, classifier)
        return replace(self, classifier=classifier, class_ids=class_ids, history=history, revision=self.revision + 1)

    @property
    def fitted(self) -> FittedModel:
        if not isinstance(self.classifier, FittedModel):
            one_class = self.classifier.choices.one_class
            lack = "it needs at least two good photos" if one_class else "at least two classes need a photo each"
            raise Conflict(f"There is no classifier yet: {lack}.")
        return self.classifier

    def label_of(self, class_id: str) -> Any:
        if class_id in self._labels:
            return self._labels[class_id]
        for label, known in self.class_ids.items():
            if known == class_id:
                raise NotFound(f"The class {label!r} has been removed.")
        raise NotFound("That class is not known: it has been removed, or fewsight has been started again since.")

    def require_revision(self, revision: int | None, verb: str) -> None:
        """Refuse a caller who last saw another ``revision``, and so would undo or redo what they have not seen."""
        if revision is None or revision == self.revision:
            return
        if revision > self.revision:
            cause = "fewsight has been started again since you last saw the classifier"
        else:
            cause = "the classifier has changed since you last saw it"
        raise Conflict(f"Nothing was {verb}, because {cause}. {'' if self.history.done else self.history.end}".strip())

    @cached_property
    def names(self) -> frozenset[str]:
        """The classes' labels as text."""
        return frozenset(map(str, self.classifier.all_classes))

    @cached_property
    def _labels(self) -> dict[str, Any]:
        return {self.class_ids[label]: label for label in self.classifier.all_classes}
