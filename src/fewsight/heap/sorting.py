"""Sorting a heap into class folders."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from filelock import FileLock, Timeout

from fewsight.classifier.fitted import Fitted
from fewsight.core.errors import FewsightError, UsageError, printable, some
from fewsight.core.files import require_writable
from fewsight.data.archives import is_archive
from fewsight.data.images import ImageError
from fewsight.data.sorted_folder import LIST, RECORD, UNKNOWN, UNSURE
from fewsight.heap.cutoff import reasons_for_doubt
from fewsight.heap.finding import heap_photos
from fewsight.heap.names import folder_names
from fewsight.heap.placing import Link, place_all
from fewsight.heap.planning import Plan, plan_sort
from fewsight.heap.record import RECORD_FORMAT, Placement, Record, identity_of
from fewsight.report.cells import write_sheet
from fewsight.runtime.progress import log

_COLUMNS = ["path", "folder", "name", "label", "probability", "unknown", "error"]


@dataclass(frozen=True)
class Sorting:
    """Where the photos of a heap went, or would go.

    Attributes:
        placements: For each readable photo, in order: its ``path``, the ``folder`` and ``name`` that it got, and the
            classifier's ``label``, ``probability`` and ``unknown``.
        placed: How many files this call wrote. The others were there already.
        unreadable: An ``ImageError`` for each photo that could not be read. Those are not placed.
        cautions: Why the target accuracy cannot be promised, if it cannot.

    Example:
        ```python
        sorting = classifier.sort("heap/", "sorted/", target_accuracy=0.9)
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


def sort_heap(
    fitted: Fitted,
    paths: Sequence[str],
    out: Path,
    target_accuracy: float = 0.95,
    *,
    link: Link | None = None,
    dry_run: bool = False,
    cache: bool = True,
) -> Sorting:
    """``paths`` are images, folders and archives."""
    check_request(paths, target_accuracy, link)
    require_writable(out / LIST)
    folders = folder_names(fitted.classes)
    photos = heap_photos(paths, [out / name for name in (*folders.values(), UNSURE, UNKNOWN)])
    if renamed := [f"{label!r} goes to {name!r}" for label, name in folders.items() if name != str(label)]:
        log.warning(printable(f"Not every label can be a folder's name on all systems: {some(renamed)}."))
    cautions = [] if fitted.choices.one_class else list(reasons_for_doubt(fitted.findings, target_accuracy))
    with nullcontext() if dry_run else _locked(out):
        plan = plan_sort(fitted, photos, out, _record_to_continue(fitted, out, target_accuracy), cache)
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


def _record_to_continue(fitted: Fitted, out: Path, target_accuracy: float) -> Record:
    """One folder holds one classifier's answers: with another's, a photo could come to lie in two classes."""
    fresh = Record(classifier=identity_of(fitted), target_accuracy=target_accuracy, placements=[])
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


def _carry_out(plan: Plan, out: Path, link: Link | None) -> int:
    RECORD_FORMAT.write_json(out / RECORD, plan.record, indent=None)
    try:
        return place_all(out, plan.sources, plan.placements, link)
    finally:  # also after Ctrl-C, the list says what is there
        there = [vars(each) for each in plan.record.placements if _is_placed(out, each)]
        unreadable = [{"path": error.name, "error": error.cause} for error in plan.unreadable]
        write_sheet(out / LIST, _COLUMNS, there + unreadable)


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
