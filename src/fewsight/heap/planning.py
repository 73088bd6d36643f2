"""Deciding which folder and name each photo of a heap gets."""

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewsight.classifier.fitted import Fitted
from fewsight.classifier.inputs import Photo
from fewsight.data.images import ImageError
from fewsight.data.sorted_folder import UNKNOWN, UNSURE
from fewsight.heap.cutoff import lowest_probability
from fewsight.heap.finding import file_of
from fewsight.heap.names import Names, folder_names
from fewsight.heap.placing import as_moved_by_hand, is_free_for
from fewsight.heap.record import Placement, Record


class Plan(NamedTuple):
    """The heap's ``sources`` with their ``placements``, and the ``record`` of those and of earlier heaps."""

    sources: list[Path]
    placements: list[Placement]
    unreadable: list[ImageError]
    record: Record


class _Answer(NamedTuple):
    """A prediction without its row of probabilities, so that memory does not grow with photos × classes."""

    label: Any
    probability: float
    unknown: bool


def plan_sort(fitted: Fitted, photos: Sequence[Photo], out: Path, record: Record, cache: bool) -> Plan:
    """A photo that the ``record`` has keeps its place, and is not classified again."""
    recorded, rows = list(record.placements), _rows_in(record, photos)
    earlier = [(file_of(photos[number]), recorded[row]) for number, row in rows.items()]
    for row, placement in zip(rows.values(), as_moved_by_hand(out, earlier), strict=True):
        recorded[row] = placement

    new, answers, unreadable = [number for number in range(len(photos)) if number not in rows], {}, []
    outcomes = fitted.classify([photos[number] for number in new], fitted.choices.rejection_rate, cache)
    for number, outcome in zip(new, outcomes, strict=True):
        if isinstance(outcome, ImageError):
            unreadable.append(ImageError(photos[number].name, outcome.cause))
        else:
            answers[number] = _Answer(outcome.label, outcome.probability, outcome.unknown)

    names: dict[str, Names] = defaultdict(Names)
    for placement in recorded:
        names[placement.folder].reserve(placement.name)
    folders = _folders(fitted, list(answers.values()), record.target_accuracy)
    for (number, answer), folder in zip(answers.items(), folders, strict=True):
        file, rows[number] = file_of(photos[number]), len(recorded)
        name = names[folder].take(file.stem, file.suffix, partial(is_free_for, file, out / folder))
        place = {"path": photos[number].name, "folder": folder, "name": name, "digest": _digest(file)}
        recorded.append(Placement(**place, **answer._asdict()))

    sources, placements = [file_of(photos[n]) for n in sorted(rows)], [recorded[rows[n]] for n in sorted(rows)]
    return Plan(sources, placements, unreadable, record.model_copy(update={"placements": recorded}))


def _rows_in(record: Record, photos: Sequence[Photo]) -> dict[int, int]:
    """The record's row for the number of each photo that it has. A file that the heap holds twice has two."""
    unclaimed: dict[str, deque[int]] = defaultdict(deque)
    rows = {}
    for row, placement in enumerate(record.placements):
        unclaimed[placement.digest].append(row)
    for number, file in enumerate(map(file_of, photos) if unclaimed else []):
        with suppress(OSError):  # decoding reports it
            if file.is_file() and (own := unclaimed.get(_digest(file))):
                rows[number] = own.popleft()
    return rows


def _folders(fitted: Fitted, answers: list[_Answer], target: float) -> list[str]:
    probabilities = np.array([answer.probability for answer in answers if not answer.unknown])
    lowest = 0.0 if fitted.choices.one_class else lowest_probability(probabilities, fitted.findings, target)
    own = folder_names(fitted.classes)

    def folder(answer: _Answer) -> str:
        if answer.unknown:
            return UNKNOWN
        return UNSURE if lowest is None or answer.probability < lowest else own[answer.label]

    return list(map(folder, answers))


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: hashlib.sha256(os.fsencode(file.name) + b"/")).hexdigest()[:24]
