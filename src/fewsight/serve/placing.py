"""Planning to add embedded photos, and saying what becomes of each."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fewsight.classifier.edits import AddEmbedded
from fewsight.classifier.fitted import Draft
from fewsight.classifier.intake import Intake
from fewsight.core.errors import printable
from fewsight.data.images import ImageError
from fewsight.serve.editing import Plan
from fewsight.serve.schemas.state import Outcome


def placing(draft: Draft, names: Sequence[str], intake: Intake) -> Plan:
    """A photo that is sent twice for one class is added once, and a class whose files are all bad is not made."""
    had, wanted = defaultdict(list), {(entry.id, entry.label) for entry in intake.gallery.entries}
    for entry in draft.gallery.entries:
        had[entry.id].append(entry.label)
    placed: dict[tuple[str, Any], Any] = {}
    outcomes = []
    for name, read in zip(map(printable, names), intake.outcomes, strict=True):
        if isinstance(read, ImageError):
            outcomes.append(Outcome(name=name, status="unreadable", error=printable(read.cause)))
            continue
        outcome = Outcome(name=name, id=read.id, label=str(read.label), status="new")
        left = [label for label in had[read.id] if (read.id, label) not in wanted]
        if (read.id, read.label) in placed or (read.label in had[read.id] and not left):
            outcome.status = "already"
        elif left:
            outcome.status, outcome.moved_from = "moved", str(left[0])
        placed.setdefault((read.id, read.label), read)
        outcomes.append(outcome)
    return Plan([AddEmbedded(intake._replace(gallery=intake.gallery.rebuilt([*placed.values()])))], outcomes)
