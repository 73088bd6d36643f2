"""Judging an experiment's claims by its gaps. docs/experiments.md states the rules."""

import math
from collections.abc import Callable
from itertools import pairwise

from fewsight.core.errors import counted
from fewsight.evaluation.paired import Difference
from fewsight.evaluation.table import standings
from fewsight.training.experiments.definition import Claim
from fewsight.training.experiments.outcome import ExperimentResult, Finding, Gap, RowResult, Verdict

Measure = Callable[[str, str, int], Difference]
"""From two rows' names and a number of shots to their difference, with its 95% interval."""


def judged(outcome: ExperimentResult, claims: list[Claim], measure: Measure) -> ExperimentResult:
    """The outcome with its verdicts, and with the best of each column and its ties marked."""
    verdicts = [_judge(claim, outcome, measure) for claim in claims]
    return outcome.model_copy(update={"rows": _with_standings(outcome.rows, measure), "claims": verdicts})


def _with_standings(rows: list[RowResult], measure: Measure) -> list[RowResult]:
    def at(column: int, shots: int) -> dict[str, str]:
        accuracies = {row.name: row.cells[column].accuracy for row in rows}
        return dict(standings(accuracies, lambda best, other: measure(best, other, shots).significant))

    found = {cell.shots: at(column, cell.shots) for column, cell in enumerate(rows[0].cells)}
    marked = []
    for row in rows:
        cells = [cell.model_copy(update={"standing": found[cell.shots].get(row.name)}) for cell in row.cells]
        marked.append(row.model_copy(update={"cells": cells}))
    return marked


def _judge(claim: Claim, outcome: ExperimentResult, measure: Measure) -> Verdict:
    rows = {row.name: row for row in outcome.rows}
    rivals = claim.over or [name for name in rows if name != claim.row]
    if not rivals or not rows.keys() >= {claim.row, *rivals}:
        return Verdict(claim=claim.text, verdict="not tested", evidence="", reason="This budget lacks its rows.")
    if claim.kind == "ranking" and outcome.is_stand_in:
        reason = f"A ranking on {outcome.published_on} cannot be tested on {outcome.tested_on}."
        return Verdict(claim=claim.text, verdict="not tested", evidence="", reason=reason)

    def gap(name: str, against: str, column: int) -> Gap:
        ours, theirs = rows[name].cells[column], rows[against].cells[column]
        found = measure(name, against, ours.shots)
        published = None if ours.published is None or theirs.published is None else ours.published - theirs.published
        return Gap(
            against=against,
            shots=ours.shots,
            steps=rows[name].steps,
            difference=found.difference,
            ci95=found.ci95,
            covers_seeds=found.covers_seeds,
            published=None if published is None else round(published, 2),
        )

    # For each number of shots: the gap to every rival, and the gap at each shorter length of training.
    columns = range(len(rows[claim.row].cells))
    final = [[gap(claim.row, rival, column) for rival in rivals] for column in columns]
    shorter = [[gap(*pair, column) for pair in claim.shorter if rows.keys() >= set(pair)] for column in columns]
    weakest = [min(gaps, key=lambda gap: (not _contradicts(claim, gap), _room(claim, gap))) for gaps in final]
    curves = [[*earlier, last] for earlier, last in zip(shorter, weakest, strict=True)]
    finding, reason = _finding(claim, [gap for gaps in final for gap in gaps], curves)
    return Verdict(
        claim=claim.text,
        verdict=finding,
        evidence="; ".join(_evidence(curve, name_rival=len(rivals) > 1) for curve in curves),
        reason=f"{reason} {_scope(claim, outcome, curves[0])}",
        gaps=[gap for earlier, gaps in zip(shorter, final, strict=True) for gap in (*earlier, *gaps)],
    )


def _finding(claim: Claim, gaps: list[Gap], curves: list[list[Gap]]) -> tuple[Finding, str]:
    if any(map(_still_changing, curves)):
        return "inconclusive", "The gap is still changing with the length of training."
    if against := [gap for gap in gaps if _contradicts(claim, gap)]:
        where = " and ".join(dict.fromkeys(counted(gap.shots, "shot") for gap in against))
        if claim.within is not None:
            return "contradicted", f"Our interval lies outside the margin at {where}."
        excluded = "any gain" if against[0].published is None else "the paper's gap"
        return "contradicted", f"Our interval excludes {excluded} at {where}."
    if not all(gap.covers_seeds for gap in gaps):
        return "inconclusive", "A side has one seed, so the noise of its training is unknown and not in the interval."
    if all(_room(claim, gap) > 0 for gap in gaps):
        return "supported", f"Every interval lies {'above zero' if claim.within is None else 'inside the margin'}."
    return "inconclusive", "An interval is too wide to tell."


def _room(claim: Claim, gap: Gap) -> float:
    """By how much the whole interval is on the claim's side."""
    if claim.within is None:
        return gap.difference - gap.ci95
    return claim.within - abs(gap.difference) - gap.ci95


def _contradicts(claim: Claim, gap: Gap) -> bool:
    """A gap that is larger than the paper's is no evidence against it."""
    if not gap.covers_seeds:
        return False
    if claim.within is not None:
        return abs(gap.difference) - gap.ci95 > claim.within
    return gap.difference + gap.ci95 < (gap.published or 0)


def _still_changing(curve: list[Gap]) -> bool:
    """Whether the gap moved beyond its noise over the last stretch of training, or steadily over all of it."""

    def moved(earlier: Gap, later: Gap) -> bool:
        return abs(later.difference - earlier.difference) > math.hypot(earlier.ci95, later.ci95)

    if len(curve) < 2:
        return False
    steady = len({later.difference > earlier.difference for earlier, later in pairwise(curve)}) == 1
    return moved(curve[-2], curve[-1]) or (steady and moved(curve[0], curve[-1]))


def _evidence(curve: list[Gap], name_rival: bool) -> str:
    *earlier, gap = curve
    text = f"{gap.difference:+.1f} ± {gap.ci95:.1f} at {counted(gap.shots, 'shot')}"
    if name_rival:
        text += f" against {gap.against}"
    remarks = [f"{each.difference:+.1f} ± {each.ci95:.1f} after {counted(each.steps, 'step')}" for each in earlier]
    if gap.published:  # two readings of one published row have no gap to show
        remarks.append(f"paper: {gap.published:+.1f}")
    return f"{text} ({', '.join(remarks)})" if remarks else text


def _scope(claim: Claim, outcome: ExperimentResult, curve: list[Gap]) -> str:
    """What the verdict is about, so that nobody takes it for more."""
    length = counted(curve[-1].steps, "step")
    if len(curve) == 1:
        length += ", at that one length"
    data = outcome.tested_on if outcome.split == "test" else f"the {outcome.split} classes of {outcome.tested_on}"
    scope = f"This judges the {claim.kind} on {data} after {length}"
    return f"{scope}; the paper used {outcome.published_on}." if outcome.is_stand_in else f"{scope}."
