"""Sorting unlabelled photos into class folders."""

import hashlib
import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from filelock import FileLock, Timeout

from fewsight.classifier.model import FittedModel
from fewsight.classifier.photos import Photo, file_of, unlabelled_photos
from fewsight.classifier.placing import (
    Link,
    Names,
    Placement,
    as_moved_by_hand,
    folder_names,
    is_free_for,
    place_all,
)
from fewsight.core.csv_output import write_csv
from fewsight.core.errors import FewsightError, UsageError, printable, some
from fewsight.core.files import require_writable, short_digest
from fewsight.core.formats import FileFormat
from fewsight.core.progress import log
from fewsight.core.settings import Settings
from fewsight.data.archives import is_archive
from fewsight.data.images import ImageError
from fewsight.data.names import LIST, RECORD, UNKNOWN, UNSURE

_COLUMNS = ["path", "folder", "name", "label", "probability", "unknown", "error"]


class SortRecord(Settings):
    """What a sorted folder remembers, so that a later sort can go on. It is written before any file is placed."""

    classifier: str
    target_accuracy: float
    placements: list[Placement]


RECORD_FORMAT = FileFormat("sort", 1, SortRecord)


class _SortPlan(NamedTuple):
    """The photos' ``sources`` with their ``placements``, and the ``record`` of those and of earlier sorts."""

    sources: list[Path]
    placements: list[Placement]
    unreadable: list[ImageError]
    record: SortRecord


class _Answer(NamedTuple):
    """A prediction without its row of probabilities, so that memory does not grow with photos × classes."""

    label: Any
    probability: float
    unknown: bool


@dataclass(frozen=True)
class Sorting:
    """Where the photos of a sort went, or would go.

    Attributes:
        placements: For each readable photo, in order: its ``path``, the ``folder`` and ``name`` that it got, and the
            classifier's ``label``, ``probability`` and ``unknown``.
        placed: How many files this call wrote. The others were there already.
        unreadable: An ``ImageError`` for each photo that could not be read. Those are not placed.
        cautions: Why the target accuracy cannot be promised, if it cannot.

    Example:
        ```python
        sorting = classifier.sort("new/", "sorted/", target_accuracy=0.9)
        print(sorting.counts["_unsure"], sorting.threshold, *sorting.cautions)
        ```
    """

    placements: list[Placement]
    placed: int
    unreadable: list[ImageError]
    cautions: list[str]

    @property
    def counts(self) -> Counter[str]:
        """The number of photos in each folder."""
        return Counter(placement.folder for placement in self.placements)

    @property
    def threshold(self) -> float | None:
        """The lowest probability of a photo in a class's folder; None if there is no such photo."""
        return min((each.probability for each in self.placements if each.folder not in (UNSURE, UNKNOWN)), default=None)


def sort_photos(
    model: FittedModel,
    paths: Sequence[str],
    out: Path,
    target_accuracy: float,
    link: Link | None,
    dry_run: bool,
    cache: bool,
) -> Sorting:
    """``paths`` are images, folders and archives."""
    check_request(paths, target_accuracy, link)
    require_writable(out / LIST)
    folders = folder_names(model.classes)
    photos = unlabelled_photos(paths, [out / name for name in (*folders.values(), UNSURE, UNKNOWN)])
    if renamed := [f"{label!r} goes to {name!r}" for label, name in folders.items() if name != str(label)]:
        log.warning(printable(f"Not every label can be a folder's name on all systems: {some(renamed)}."))
    cautions = model.sorting_cautions(target_accuracy)
    with nullcontext() if dry_run else _locked(out):
        plan = _plan(model, photos, out, _record_to_continue(model, out, target_accuracy), cache)
        placed = 0 if dry_run else _carry_out(plan, out, link)
    for caution in cautions:
        log.warning(printable(caution))
    return Sorting(plan.placements, placed, plan.unreadable, cautions)


def check_request(paths: Sequence[str], target_accuracy: float, link: Link | None) -> None:
    if not 0 <= target_accuracy < 1:
        raise UsageError(f"The target accuracy is a share from 0 to under 1, such as 0.95, not {target_accuracy:g}.")
    if link not in (None, *get_args(Link)):
        raise UsageError(f"A link is 'hard' or 'symbolic', not {link!r}.")
    if link and (archives := [path for path in paths if is_archive(Path(path))]):
        raise UsageError(f"{archives[0]}: a link cannot lead into an archive. Unpack it, or let the photos be copied.")


def _record_to_continue(model: FittedModel, out: Path, target_accuracy: float) -> SortRecord:
    """One folder holds one classifier's answers: with another's, a photo could come to lie in two classes."""
    fresh = SortRecord(classifier=_identity(model), target_accuracy=target_accuracy, placements=[])
    if not (out / RECORD).exists():
        if os.path.lexists(out / LIST):
            raise FewsightError(f"{out / LIST}: this file would be overwritten. Move it, or sort into another folder.")
        return fresh
    record = RECORD_FORMAT.read_json(out / RECORD)
    if not any(_is_placed(out, each) for each in record.placements):
        return fresh
    if record.classifier != fresh.classifier:
        difference = "another classifier, or by this one before it was changed"
    elif record.target_accuracy != target_accuracy:
        difference = f"a sort with the target accuracy {record.target_accuracy:g}"
    else:
        return record
    raise FewsightError(f"{out}: this folder was filled by {difference}. Sort into a new folder.")


def _identity(model: FittedModel) -> str:
    """A digest of what the model was made from, which is the same before it is saved and after."""
    data, backbones = model.data, [backbone.name for backbone in model.embedder.backbones]
    galleries = (data.gallery, data.unlabelled, data.negatives)
    photos = [sorted((repr(entry.label), entry.id) for entry in gallery.entries) for gallery in galleries]
    return short_digest(
        [backbones, photos, [model.settings, model.framing], sorted(map(repr, data.descriptions.items()))]
    )


def _carry_out(plan: _SortPlan, out: Path, link: Link | None) -> int:
    RECORD_FORMAT.write_json(out / RECORD, plan.record, indent=None)
    try:
        return place_all(out, plan.sources, plan.placements, link)
    finally:  # also after Ctrl-C, the list says what is there
        there = [vars(each) for each in plan.record.placements if _is_placed(out, each)]
        unreadable = [{"path": error.name, "error": error.cause} for error in plan.unreadable]
        write_csv(out / LIST, _COLUMNS, there + unreadable)


def _is_placed(out: Path, placement: Placement) -> bool:
    return os.path.lexists(out / placement.folder / placement.name)


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock((out / RECORD).with_suffix(".lock"), timeout=0))
        except Timeout:
            raise FewsightError(f"{out}: another program is sorting into this folder.") from None
        yield


def _plan(model: FittedModel, photos: Sequence[Photo], out: Path, record: SortRecord, cache: bool) -> _SortPlan:
    """A photo that the ``record`` has keeps its place, and is not classified again."""
    recorded, rows = list(record.placements), _rows_in(record, photos)
    earlier = [(file_of(photos[number]), recorded[row]) for number, row in rows.items()]
    for row, placement in zip(rows.values(), as_moved_by_hand(out, earlier), strict=True):
        recorded[row] = placement

    new, answers, unreadable = [number for number in range(len(photos)) if number not in rows], {}, []
    outcomes = model.classify([photos[number] for number in new], cache)
    for number, (outcome, _) in zip(new, outcomes, strict=True):
        if isinstance(outcome, ImageError):
            unreadable.append(ImageError(photos[number].name, outcome.cause))
        else:
            answers[number] = _Answer(outcome.label, outcome.probability, outcome.unknown)

    names: dict[str, Names] = defaultdict(Names)
    for placement in recorded:
        names[placement.folder].reserve(placement.name)
    folders = _folders(model, list(answers.values()), record.target_accuracy)
    for (number, answer), folder in zip(answers.items(), folders, strict=True):
        file, rows[number] = file_of(photos[number]), len(recorded)
        name = names[folder].take(file.stem, file.suffix, partial(is_free_for, file, out / folder))
        place = {"path": photos[number].name, "folder": folder, "name": name, "digest": _digest(file)}
        recorded.append(Placement(**place, **answer._asdict()))

    sources, placements = [file_of(photos[n]) for n in sorted(rows)], [recorded[rows[n]] for n in sorted(rows)]
    return _SortPlan(sources, placements, unreadable, record.model_copy(update={"placements": recorded}))


def _rows_in(record: SortRecord, photos: Sequence[Photo]) -> dict[int, int]:
    """The record's row for the number of each photo that it has. A file that is given twice has two."""
    unclaimed: dict[str, deque[int]] = defaultdict(deque)
    rows = {}
    for row, placement in enumerate(record.placements):
        unclaimed[placement.digest].append(row)
    for number, file in enumerate(map(file_of, photos) if unclaimed else []):
        with suppress(OSError):  # decoding reports it
            if file.is_file() and (own := unclaimed.get(_digest(file))):
                rows[number] = own.popleft()
    return rows


def _folders(model: FittedModel, answers: list[_Answer], target: float) -> list[str]:
    probabilities = np.array([answer.probability for answer in answers if not answer.unknown])
    lowest = model.min_probability(probabilities, target)
    own = folder_names(model.classes)

    def folder(answer: _Answer) -> str:
        if answer.unknown:
            return UNKNOWN
        return UNSURE if lowest is None or answer.probability < lowest else own[answer.label]

    return list(map(folder, answers))


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: hashlib.sha256(os.fsencode(file.name) + b"/")).hexdigest()[:24]
