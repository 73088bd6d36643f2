"""Planning to add embedded photos, and saying what becomes of each."""

from collections import defaultdict
from collections.abc import Sequence

from fewsight.classifier.draft import Draft
from fewsight.classifier.edits import AddEmbedded
from fewsight.classifier.intake import Intake
from fewsight.core.errors import printable
from fewsight.data.images import ImageError
from fewsight.serve.editing import Plan
from fewsight.serve.schemas.state import Outcome


def placing(draft: Draft, names: Sequence[str], intake: Intake) -> Plan:
    """A class whose files are all bad is not made. Two files of one photo are both kept, as in ``fit``."""
    had, wanted = defaultdict(list), {(entry.id, entry.label) for entry in intake.gallery.entries}
    for entry in draft.gallery.entries:
        had[entry.id].append(entry.label)
    outcomes = []
    for name, read in zip(map(printable, names), intake.outcomes, strict=True):
        if isinstance(read, ImageError):
            outcomes.append(Outcome(name=name, status="unreadable", error=printable(read.cause)))
            continue
        outcome = Outcome(name=name, id=read.id, label=str(read.label), status="new")
        left = [label for label in had[read.id] if (read.id, label) not in wanted]
        if left:
            outcome.status, outcome.moved_from = "moved", str(left[0])
        elif read.label in had[read.id]:
            outcome.status = "already"
        outcomes.append(outcome)
    return Plan([AddEmbedded(intake)], outcomes)
