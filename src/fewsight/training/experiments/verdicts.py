"""Verdicts on an experiment's claims. docs/experiments.md states the rules."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise

from fewsight.core.errors import counted, some
from fewsight.evaluation.paired import Difference
from fewsight.evaluation.table import standings
from fewsight.training.experiments.definition import Claim
from fewsight.training.experiments.result import Cell, ExperimentResult, Finding, Gap, RowResult, Verdict

MeasureGap = Callable[[str, str, int], Difference]
"""From two rows' names and a number of shots to their difference, with its 95% interval."""

# A learning curve is level if its best accuracy rose by less than this over the last third of the steps, or longer.
_MAX_LATE_GAIN = 1.0
_MIN_LATE_STEPS = 200  # over fewer steps, any curve is flat


def judged(result: ExperimentResult, claims: list[Claim], measure: MeasureGap) -> ExperimentResult:
    """The result with its verdicts, and with the best of each column and its ties marked."""
    verdicts = [judge(claim, result, measure) for claim in claims]
    return result.model_copy(update={"rows": _with_standings(result.rows, measure), "claims": verdicts})


def judge(claim: Claim, result: ExperimentResult, measure: MeasureGap) -> Verdict:
    """The verdict on one claim. Only a fair test can contradict it; any other says what was observed."""
    rows = {row.name: row for row in result.rows}
    rivals = claim.over or [name for name in rows if name != claim.row]
    untested = Verdict(claim=claim.text, guess=claim.guess, verdict="not tested", evidence="")
    if not rivals or not rows.keys() >= {claim.row, *rivals}:
        return untested.model_copy(update={"reason": "This budget lacks its rows."})
    if claim.kind == "ranking" and result.stand_in:
        reason = f"A ranking on {result.published_on} cannot be tested on {result.tested_on}."
        return untested.model_copy(update={"reason": reason})

    # For each number of shots: the gap to every rival, and the gap at each shorter length of training.
    own, columns = rows[claim.row], range(len(rows[claim.row].cells))
    pairs = [(rows[name], rows[rival]) for name, rival in claim.shorter if name in rows and rival in rows]
    final = [[_gap(own, rows[rival], column, measure) for rival in rivals] for column in columns]
    shorter = [[_gap(*pair, column, measure) for pair in pairs] for column in columns]
    weakest = [min(gaps, key=lambda gap: (not _speaks_against(claim, gap), _slack(claim, gap))) for gaps in final]
    curves = [[*earlier, last] for earlier, last in zip(shorter, weakest, strict=True)]

    compared = [own, *(rows[rival] for rival in rivals)]
    shortfalls = [*_departures_from_paper(claim, result, compared), *_unfinished_learning(compared, pairs)]
    finding, observed = _finding(claim, [gap for gaps in final for gap in gaps], curves, fair=not shortfalls)
    sentences = [observed, _scope(result, own)]
    if shortfalls:
        sentences.append(f"It is not a fair test of the claim: {'; '.join(shortfalls)}.")
    return Verdict(
        claim=claim.text,
        guess=claim.guess,
        verdict=finding,
        evidence="; ".join(_evidence(curve, name_rival=len(rivals) > 1) for curve in curves),
        reason=" ".join(sentences),
        shortfalls=shortfalls,
        gaps=[gap for earlier, gaps in zip(shorter, final, strict=True) for gap in (*earlier, *gaps)],
    )


def distinct_claims(results: Iterable[ExperimentResult]) -> list[tuple[ExperimentResult, Verdict]]:
    """Each of the papers' claims once, with the result and the verdict of its fairest test. Guesses are left out."""

    def unfairness(test: tuple[ExperimentResult, Verdict]) -> tuple[bool, bool, int]:
        result, verdict = test
        return verdict.verdict == "not tested", result.stand_in, len(verdict.shortfalls)

    by_claim: dict[str, list[tuple[ExperimentResult, Verdict]]] = {}
    for result in results:
        for verdict in result.claims:
            if not verdict.guess:
                by_claim.setdefault(verdict.claim, []).append((result, verdict))
    chosen = []
    for tests in by_claim.values():
        fairest = [test for test in tests if unfairness(test) == min(map(unfairness, tests))]
        result, verdict = min(fairest, key=lambda test: test[1].verdict == "inconclusive")
        if {"supported", "contradicted"} <= {each.verdict for _, each in fairest}:
            verdict = verdict.model_copy(update={"verdict": "inconclusive", "reason": "Equally fair tests disagree."})
        chosen.append((result, verdict))
    return chosen


def _with_standings(rows: list[RowResult], measure: MeasureGap) -> list[RowResult]:
    def at(column: int, shots: int) -> dict[str, str]:
        accuracies = {row.name: row.cells[column].accuracy for row in rows}
        return dict(standings(accuracies, lambda best, other: measure(best, other, shots).significant))

    found = {cell.shots: at(column, cell.shots) for column, cell in enumerate(rows[0].cells)}
    marked = []
    for row in rows:
        cells = [cell.model_copy(update={"standing": found[cell.shots].get(row.name)}) for cell in row.cells]
        marked.append(row.model_copy(update={"cells": cells}))
    return marked


def _gap(row: RowResult, rival: RowResult, column: int, measure: MeasureGap) -> Gap:
    found = measure(row.name, rival.name, row.cells[column].shots)
    published, published_ci95 = _published_gap(row.cells[column], rival.cells[column])
    return Gap(
        against=rival.name,
        shots=row.cells[column].shots,
        steps=row.steps,
        difference=found.difference,
        ci95=found.ci95,
        covers_seeds=found.covers_seeds,
        published=published,
        published_ci95=published_ci95,
    )


def _published_gap(cell: Cell, rival: Cell) -> tuple[float | None, float | None]:
    """The paper's gap and its error. A figure that the paper gives without an error is taken to have the other's."""
    if cell.published is None or rival.published is None:
        return None, None
    errors = [error for error in (cell.published_ci95, rival.published_ci95) if error is not None]
    return round(cell.published - rival.published, 2), round(math.hypot(errors[0], errors[-1]), 2) if errors else None


def _departures_from_paper(claim: Claim, result: ExperimentResult, compared: list[RowResult]) -> list[str]:
    """How the data and the architecture differ from the paper's. ``compared`` starts with the claim's own row."""
    if claim.guess or result.published_on is None:
        return []
    found, wanted = [], result.published_architecture
    if result.stand_in:
        found.append(f"the paper's data is {result.published_on}")
    elif result.split != "test":
        found.append("the paper's figures are of the test classes")
    # In a ranking, each rival has an architecture of its own.
    others = [row for row in compared[: 1 if claim.kind == "ranking" else None] if row.architecture != wanted]
    if wanted is None:
        found.append("the experiment does not state the paper's architecture")
    elif others:
        found.append(f"the paper's network is {wanted}, and ours is {others[0].architecture}")
    return found


def _unfinished_learning(compared: list[RowResult], shorter: list[tuple[RowResult, RowResult]]) -> list[str]:
    """Which rows have no level learning curve.

    Runs of several lengths come before the validation history, which a decaying learning rate flattens.
    """
    gains: dict[str, list[float | None]] = {}
    for side, row in enumerate(compared):
        lengths = [*(pair[side] for pair in shorter), row]
        gains[row.name] = [
            _late_gain({each.steps: each.cells[column].accuracy for each in lengths} if shorter else cell.validation)
            for column, cell in enumerate(row.cells)
        ]
    rising = [name for name, own in gains.items() if any((gain or 0) >= _MAX_LATE_GAIN for gain in own)]
    if rising:
        return [f"the accuracy of {some(rising, 3)} was still rising"]
    if any(None in own for own in gains.values()):
        return ["no learning curve shows that training was long enough"]
    return []


def _late_gain(curve: Mapping[int, float]) -> float | None:
    """The rise of the best accuracy since two thirds of the steps, or None if the curve is too short to tell."""
    early = [step for step in curve if 3 * step <= 2 * max(curve)]
    if not early or max(curve) - max(early) < _MIN_LATE_STEPS:
        return None
    return max(curve.values()) - max(curve[step] for step in early)


def _finding(claim: Claim, gaps: list[Gap], curves: list[list[Gap]], fair: bool) -> tuple[Finding, str]:
    """The verdict, and a sentence on what was observed."""
    if any(map(_still_changing, curves)):
        return "inconclusive", "The gap is still changing with the length of training."
    if against := [gap for gap in gaps if _speaks_against(claim, gap)]:
        bound = "the paper's" if claim.sized and against[0].published is not None else "zero"
        where = "outside the margin" if claim.within else f"below {bound}"
        return "contradicted" if fair else "inconclusive", f"Our interval lies {where} at {_shots(against)}."
    if not all(gap.covers_seeds for gap in gaps):
        return "inconclusive", "A side has one seed, so the noise of its training is unknown and not in the interval."
    smaller = [gap for gap in gaps if not claim.within and _below_published(gap)]
    remark = f" Our gap is clearly smaller than the paper's at {_shots(smaller)}." if smaller else ""
    if all(_slack(claim, gap) > 0 for gap in gaps):
        return "supported", f"Every interval lies {'inside the margin' if claim.within else 'above zero'}.{remark}"
    if any(_excludes_claim(claim, gap) for gap in gaps):
        return "inconclusive", "An interval is against the claim, but the paper's own error may account for that."
    return "inconclusive", f"An interval includes {'the edge of the margin' if claim.within else 'zero'}.{remark}"


def _slack(claim: Claim, gap: Gap) -> float:
    """By how many points the whole interval is on the claim's side."""
    if claim.within is None:
        return gap.difference - gap.ci95
    return claim.within - abs(gap.difference) - gap.ci95


def _excludes_claim(claim: Claim, gap: Gap) -> bool:
    """Whether the whole interval is on the other side. A small lead, or a tie, does not exclude "beats"."""
    if claim.within is not None:
        return abs(gap.difference) - gap.ci95 > claim.within
    return gap.difference + gap.ci95 < ((gap.published or 0) if claim.sized else 0)


def _speaks_against(claim: Claim, gap: Gap) -> bool:
    """Whether an interval that covers the seeds excludes both the claim and the paper's own interval."""
    if not gap.covers_seeds or not _excludes_claim(claim, gap):
        return False
    if gap.published is None:
        return True
    return _apart_from_published(gap) if claim.within else _below_published(gap)


def _apart_from_published(gap: Gap) -> bool:
    if gap.published is None or gap.published_ci95 is None:
        return False
    return abs(gap.difference - gap.published) > gap.ci95 + gap.published_ci95


def _below_published(gap: Gap) -> bool:
    return _apart_from_published(gap) and gap.difference < (gap.published or 0)


def _still_changing(curve: list[Gap]) -> bool:
    """Whether the gap moved beyond its noise over the last stretch of training, or steadily over all of it."""

    def moved(earlier: Gap, later: Gap) -> bool:
        return abs(later.difference - earlier.difference) > math.hypot(earlier.ci95, later.ci95)

    if len(curve) < 2:
        return False
    steady = len({later.difference > earlier.difference for earlier, later in pairwise(curve)}) == 1
    return moved(curve[-2], curve[-1]) or (steady and moved(curve[0], curve[-1]))


def _shots(gaps: list[Gap]) -> str:
    return " and ".join(dict.fromkeys(counted(gap.shots, "shot") for gap in gaps))


def _evidence(curve: list[Gap], name_rival: bool) -> str:
    *earlier, gap = curve
    text = f"{gap.difference:+.1f} ± {gap.ci95:.1f} at {counted(gap.shots, 'shot')}"
    if name_rival:
        text += f" against {gap.against}"
    remarks = [f"{each.difference:+.1f} ± {each.ci95:.1f} after {counted(each.steps, 'step')}" for each in earlier]
    if gap.published:  # two readings of one published row have no gap to show
        remarks.append(f"paper: {gap.published:+.1f}" + (f" ± {gap.published_ci95:.1f}" if gap.published_ci95 else ""))
    return f"{text} ({', '.join(remarks)})" if remarks else text


def _scope(result: ExperimentResult, row: RowResult) -> str:
    """The data and the budget of the test, so that nobody takes its verdict for more."""
    data = result.tested_on if result.split == "test" else f"the {result.split} classes of {result.tested_on}"
    scope = f"This is the row '{row.name}' on {data}, after {counted(row.steps, 'step')}"
    if row.earlier_steps:
        scope += f" that follow {row.earlier_steps:,} of pretraining"
    differences = [difference for copy in result.data_copies for difference in copy.differences]
    return f"{scope}. That copy differs from the standard: {'; '.join(differences)}." if differences else f"{scope}."
