"""Saying what an edit did to photos."""

from fewsight.classifier.edits.base import placements
from fewsight.classifier.gallery import Gallery, SupportPhoto
from fewsight.core.errors import counted, printable, some
from fewsight.runtime.progress import log


def describe_placing(old: Gallery, new: Gallery) -> str:
    """Which photos ``new`` has gained, and which it has in another class. Empty if there are none."""
    had, moves = placements(old.entries), _moves(old, new)
    moved_ids = {entry.id for entry in moves}
    added = [entry for entry in new.entries if (entry.id, entry.label) not in had and entry.id not in moved_ids]
    done = [f"add {counted(len(added), 'photo')} to {classes_of(added)}"] if added else []
    if moved := list(moves):
        done.append(f"move {names_of(moved)} from {classes_of(moved)} to {classes_of(list(moves.values()))}")
    return " and ".join(done)


def log_moves(old: Gallery, new: Gallery) -> None:
    for before, after in _moves(old, new).items():
        log.info(printable(f"Moved {before.name} from {before.label} to {after.label}."))


def names_of(entries: list[SupportPhoto]) -> str:
    return entries[0].name if len(entries) == 1 else counted(len(entries), "photo")


def classes_of(entries: list[SupportPhoto]) -> str:
    labels = dict.fromkeys(entry.label for entry in entries)
    return some("the negatives" if label is None else str(label) for label in labels)


def _moves(old: Gallery, new: Gallery) -> dict[SupportPhoto, SupportPhoto]:
    """Each photo that has left its class for another, before and after."""
    had, has = placements(old.entries), placements(new.entries)
    arrived = {entry.id: entry for entry in new.entries if (entry.id, entry.label) not in had}
    now = {entry.id: entry for entry in new.entries} | arrived
    return {entry: now[entry.id] for entry in old.entries if (entry.id, entry.label) not in has and entry.id in now}
