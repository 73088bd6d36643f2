"""Judge the claims of those results/*.json whose runs are gone, from the figures that the files store.

python benchmarks/judge_again.py

A file has each row's accuracy by seed and its interval over episodes, but not each episode's accuracy. The noise
between seeds is therefore exact, and that of the paired episodes is unknown: it lies between none and that of two
unpaired samples, because rows are better and worse on the same episodes. Welch's interval is computed at both ends, and
the wider is used. Few degrees of freedom can make that the one with no episode noise.
"""

from functools import partial
from statistics import variance

from measuring import ROOT
from scipy import stats

from fewsight.evaluation.paired import Difference
from fewsight.training.experiments.definition import definitions
from fewsight.training.experiments.outcome import OUTCOME_FORMAT, ExperimentResult
from fewsight.training.experiments.verdicts import judged


def stored_difference(outcome: ExperimentResult, name: str, against: str, shots: int) -> Difference:
    cells = {row.name: cell for row in outcome.rows for cell in row.cells if cell.shots == shots}
    sides, freedom = (cells[name], cells[against]), outcome.episodes - 1
    # Each source of noise is the variance of a mean, with its degrees of freedom.
    seeds = [(variance(s.by_seed) / len(s.by_seed), len(s.by_seed) - 1) for s in sides if len(s.by_seed) > 1]
    unpaired = sum((side.ci95 / stats.t.ppf(0.975, freedom)) ** 2 for side in sides), freedom
    difference = sides[0].accuracy - sides[1].accuracy
    ci95, p = max(welch(difference, noise) for noise in (seeds, [*seeds, unpaired]) if noise)
    return Difference(model=name, against=against, difference=difference, ci95=ci95, p=p, covers_seeds=len(seeds) == 2)


def welch(difference: float, noise: list[tuple[float, int]]) -> tuple[float, float]:
    """Half the width of the 95% interval, and the p-value."""
    total = sum(part for part, _ in noise)
    student = stats.t(total**2 / sum(part**2 / freedom for part, freedom in noise), scale=total**0.5)
    return float(student.ppf(0.975)), float(2 * student.sf(abs(difference)))


def judge_again(outcome: ExperimentResult) -> ExperimentResult:
    """With the notes of today's experiment too."""
    definition = definitions()[outcome.name]
    noted = outcome.model_copy(update={"note": definition.note})
    return judged(noted, definition.claims, partial(stored_difference, outcome))


if __name__ == "__main__":
    for file in sorted((ROOT / "results").glob("*.json")):
        if not (stored := OUTCOME_FORMAT.read_json(file)).paired:
            OUTCOME_FORMAT.write_json(file, outcome := judge_again(stored))
            for verdict in outcome.claims:
                print(f"{verdict.verdict:12}  {verdict.claim}  {verdict.evidence}")
