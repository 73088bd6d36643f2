"""Putting files into the sorted folders. Nothing that is there is ever replaced."""

import errno
import filecmp
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from fewsight.core.errors import FewsightError, counted, printable, some
from fewsight.core.files import PARTIAL_SUFFIX
from fewsight.heap.record import Placement
from fewsight.runtime.progress import log, track

Link = Literal["hard", "symbolic"]


def place_all(out: Path, sources: Sequence[Path], placements: Sequence[Placement], link: Link | None) -> int:
    """Place the files that are missing, and count them. The caller holds the folder's lock."""
    placed, changed = 0, []
    with track("Linking" if link else "Copying", len(sources)) as advance:
        for source, placement in zip(sources, placements, strict=True):
            destination = out / placement.folder / placement.name
            if not os.path.lexists(destination):
                _place(source, destination, link)
                placed += 1
            elif not destination.exists() or destination.stat().st_size != source.stat().st_size:
                changed.append(str(destination))
            advance(1)
    if changed:
        count = counted(len(changed), "sorted file")
        log.warning(printable(f"Left {count} alone, although no longer like the heap's: {some(changed, 3)}."))
    return placed


def is_free_for(source: Path, folder: Path, name: str) -> bool:
    """Whether the name is unused, or that of the same photo."""
    return not os.path.lexists(folder / name) or _same(source, folder / name)


def as_moved_by_hand(out: Path, earlier: Sequence[tuple[Path, Placement]]) -> list[Placement]:
    """Each placement, with the folder that its file is in now if someone has corrected the sorting."""
    folders = defaultdict(list)
    for file in out.glob("*/*") if earlier else []:
        folders[file.name].append(file.parent.name)

    def followed(source: Path, placement: Placement) -> Placement:
        holding = folders[placement.name]
        if placement.folder in holding:
            return placement
        # The heap itself may be one of these folders.
        others = (folder for folder in holding if (out / folder).resolve() != source.parent.resolve())
        now = next((folder for folder in others if _same(source, out / folder / placement.name)), placement.folder)
        return placement.model_copy(update={"folder": now})

    return [followed(*pair) for pair in earlier]


def _same(source: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(source, other, shallow=False)


def _place(source: Path, destination: Path, link: Link | None) -> None:
    try:
        destination.parent.mkdir(exist_ok=True)
        if link == "hard":
            destination.hardlink_to(source.resolve())
        elif link == "symbolic":
            destination.symlink_to(source.resolve())
        else:
            _copy(source, destination)
    except OSError as error:
        cause = "a hard link cannot lead to another disk" if error.errno == errno.EXDEV else error.strerror or error
        advice = "Copy, or use the other kind of link." if link else "The same sort goes on from here."
        raise FewsightError(f"{source}: cannot be put at {destination}: {cause}. {advice}") from error


def _copy(source: Path, destination: Path) -> None:
    """A copy shows under its name only once it is whole."""
    partial = destination.with_name(f".fewsight{PARTIAL_SUFFIX}")
    partial.unlink(missing_ok=True)  # of a sort that was killed
    try:
        shutil.copy2(source, partial)
        partial.rename(destination)
    finally:
        partial.unlink(missing_ok=True)
