"""A classifier's history: its state after each edit, and what it takes to undo one, also in a later process."""

import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fewsight.classifier.embedding import Embedder
from fewsight.classifier.file import fingerprint, gallery_from, gallery_groups, without_labels
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.labels import StoredLabel
from fewsight.classifier.model import FittedModel
from fewsight.classifier.photos import SupportPhoto
from fewsight.classifier.training_data import TrainingData
from fewsight.core.errors import Conflict, NotFound
from fewsight.core.files import cache_folder
from fewsight.core.formats import FileFormat, grouped, ungrouped
from fewsight.core.settings import Settings
from fewsight.data.pixel_rule import PixelRule


class Earlier(Settings):
    """What a classifier was before an edit, apart from its tensors."""

    config: ClassifierConfig
    framing: str | None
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
    """What it takes to undo an edit. Of the earlier embeddings and thumbnails, it keeps only the ``lost`` ones."""

    description: str
    earlier: Earlier
    lost: Gallery
    lost_negatives: Gallery

    @classmethod
    def between(cls, old: TrainingData, new: TrainingData, description: str) -> Self:
        lost, remaining = old.gallery, {entry.id for entry in new.gallery.entries}
        # An edit may also take something from every photo, as when a large classifier stops keeping regions.
        if lost.tensors.keys() <= new.gallery.tensors.keys() and (new.config.thumbnails or not lost.thumbnails):
            lost = lost.rebuilt([entry for entry in lost.entries if entry.id not in remaining])
        # Not validated, which would copy every photo's row for every change.
        earlier = Earlier.model_construct(
            config=old.config,
            framing=old.framing,
            pixel_rule=old.pixel_rule,
            embedded_backbones=[bool(backbone.files) for backbone in old.backbones],
            photos=list(old.gallery.entries),
            empty_classes=old.empty_classes,
            descriptions=list(old.descriptions.items()),
            unlabelled=len(old.unlabelled.entries),
            negatives=old.negatives.names_and_ids,
        )
        return cls(description, earlier, lost, old.negatives.without({entry.id for entry in new.negatives.entries}))

    def reversal(self, data: TrainingData) -> tuple[TrainingData, Self]:
        """The data without this change, and the change that takes that back."""
        reverted = self.revert(data)
        return reverted, self.between(data, reverted, self.description)

    def revert(self, data: TrainingData) -> TrainingData:
        earlier, lost_ids = self.earlier, {entry.id for entry in self.lost.entries}
        entries = [SupportPhoto(*photo) for photo in earlier.photos]
        remaining = data.gallery.rebuilt([entry for entry in entries if entry.id not in lost_ids])
        backbones = zip(data.backbones, earlier.embedded_backbones, strict=False)
        reverted = replace(
            data,
            backbones=tuple(each if embedded else replace(each, files={}) for each, embedded in backbones),
            config=earlier.config,
            framing=earlier.framing,
            gallery=Gallery.of([remaining, self.lost]).rebuilt(entries),
            empty_classes=earlier.empty_classes,
            pixel_rule=earlier.pixel_rule,
            descriptions=dict(earlier.descriptions),
            unlabelled=data.unlabelled.select(list(range(earlier.unlabelled))),
            negatives=Gallery.of([data.negatives, self.lost_negatives]).rebuilt(
                without_labels(earlier.negatives, {}).entries
            ),
        )
        return reverted.configured()  # drops the thumbnails, if it kept none


class _ChangeHeader(Settings):
    """``fingerprint`` is that of the file which the change led to."""

    fingerprint: str | None
    description: str
    earlier: Earlier
    lost: list[tuple[str, StoredLabel, str]]
    lost_negatives: tuple[tuple[str, str], ...] = ()


_CHANGE_FORMAT = FileFormat("change", 2, _ChangeHeader)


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


def _by_photos(data: TrainingData, labels: set[Any]) -> defaultdict[frozenset[str], list[Any]]:
    photos, classes = defaultdict(set), defaultdict(list)
    for entry in data.gallery.entries:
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
    """A classifier at one revision. It never changes, so any thread may read it.

    ``model`` is None while the data are too few to fit one. ``class_ids`` are by label.
    """

    data: TrainingData
    model: FittedModel | None
    class_ids: Mapping[Any, str]
    history: History
    revision: int = 0

    @classmethod
    def first(cls, data: TrainingData, model: FittedModel | None) -> Self:
        history = History(end="Changes from before fewsight was last started cannot be undone.")
        return cls(data, model, follow_classes({}, None, data), history)

    def followed_by(self, data: TrainingData, model: FittedModel | None, history: History) -> Self:
        return type(self)(data, model, follow_classes(self.class_ids, self.data, data), history, self.revision + 1)

    @property
    def fitted(self) -> FittedModel:
        if self.model is None:
            raise Conflict(f"There is no classifier yet: {self.data.requirement}.")
        return self.model

    @property
    def embedder(self) -> Embedder:
        """What embeds a photo so that it can be both answered and learnt."""
        return (self.model or self.data).embedder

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
        return frozenset(map(str, self.data.all_classes))

    @cached_property
    def _labels(self) -> dict[str, Any]:
        return {self.class_ids[label]: label for label in self.data.all_classes}
