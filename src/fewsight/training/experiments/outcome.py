"""What an experiment found, as it is stored.

An outcome as a table, as Markdown and as a plot. Published figures always stand apart from ours.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fewsight.core.errors import counted, printable
from fewsight.core.files import write_bytes
from fewsight.core.formats import FileFormat
from fewsight.core.settings import Settings
from fewsight.evaluation.table import Column, Score, Standing, Table, markdown_blocks, markdown_list, markdown_text
from fewsight.training.experiments.definition import Budget

Finding = Literal["supported", "contradicted", "inconclusive", "not tested"]


class Cell(Settings):
    """In percent. ``ci95`` is over episodes, and ``by_seed`` has each run's accuracy."""

    shots: int
    accuracy: float
    ci95: float
    by_seed: list[float]
    published: float | None
    standing: Standing | None = None


class RowResult(Settings):
    """``seconds`` are one run's training, on ``threads`` threads."""

    name: str
    recipe: str
    overrides: dict[str, Any]
    seeds: list[int]
    steps: int
    weights: int
    seconds: float
    threads: int
    marks: list[str]
    note: str
    cells: list[Cell]


class Gap(Settings):
    """A claim's row minus the row ``against``, in points. ``published`` is the paper's own gap, if it gives one."""

    against: str
    shots: int
    steps: int
    difference: float
    ci95: float
    covers_seeds: bool
    published: float | None


class Verdict(Settings):
    """``evidence`` sets our gaps beside the paper's, and ``reason`` says why they lead to the ``verdict``."""

    claim: str
    verdict: Finding
    evidence: str
    reason: str = ""
    gaps: list[Gap] = Field(default_factory=list)


class ExperimentResult(Settings):
    """``published_on`` is the benchmark of the published figures. Where ``data`` is another, it is a stand-in.

    There is no ``budget`` if every row ran its own recipe as it stands. ``paired`` is false if the episodes' results
    were no longer at hand when the claims were judged.
    """

    name: str
    title: str
    note: str
    budget: Budget | None
    data: str
    target: str | None
    published_on: str | None
    split: str
    ways: int = 5
    episodes: int
    command: str
    hardware: str
    paired: bool = True
    rows: list[RowResult]
    claims: list[Verdict]

    @property
    def tested_on(self) -> str:
        return f"{self.data} → {self.target}" if self.target else self.data

    @property
    def is_stand_in(self) -> bool:
        return self.published_on not in (None, self.tested_on)


def _reopen_verdicts(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 judged without the paper's gap and without regard to seeds, so its findings settle nothing."""
    for claim in content.get("claims", []):
        if claim.get("verdict") != "not tested":
            reason = f"By the rules of an earlier version it {claim.get('verdict')}. Run the experiment to judge it."
            claim |= {"verdict": "inconclusive", "reason": reason}
    return content | {"paired": False}


OUTCOME_FORMAT = FileFormat("experiment", 2, ExperimentResult, migrations={1: _reopen_verdicts})


_GREY = "#5b6675"


def data_in_words(outcome: ExperimentResult) -> str:
    return f"{outcome.tested_on}, a stand-in for {outcome.published_on}" if outcome.is_stand_in else outcome.tested_on


def scores(outcome: ExperimentResult, row: RowResult, data: str | None = None) -> dict[Column, Score]:
    """The row's figures, under the name ``data`` or that of the outcome's data."""
    return {
        Column(data or outcome.tested_on, c.shots): Score(c.accuracy, c.ci95, c.by_seed, row.marks, c.standing)
        for c in row.cells
    }


def table(outcome: ExperimentResult) -> Table:
    """Our figures alone, as a paper would show them."""
    rows = {(row.name,): scores(outcome, row) for row in outcome.rows}
    setting = f"{outcome.ways}-way, {outcome.episodes:,} episodes of the {outcome.split} classes"
    return Table(("Row",), dict(rows.items()), [setting])


def markdown(outcome: ExperimentResult, with_claims: bool = True) -> str:
    """The table with each row's cost and published figures, how it was made, and the verdicts."""
    setting = [f"Data: {data_in_words(outcome)}.", f"{outcome.hardware}.", "Seeds count from 0.", outcome.note]
    if outcome.budget:
        setting.insert(1, f"Budget: {outcome.budget}.")
    full = replace(
        table(outcome),
        details={(row.name,): _details(row) for row in outcome.rows},
        notes=[f"{row.name}: {row.note}" for row in outcome.rows if row.note],
    )
    return markdown_blocks(
        markdown_text(" ".join(setting).strip()),
        f"    {printable(outcome.command)}",
        full.markdown(),
        markdown_list(map(_verdict_in_words, outcome.claims)) if with_claims else "",
    )


def save_plots(outcome: ExperimentResult, path: Path) -> None:
    """``path`` has no suffix."""
    for kind in ("svg", "png"):
        write_bytes(Path(f"{path}.{kind}"), plot(outcome, kind))


def plot(outcome: ExperimentResult, kind: str) -> bytes:
    """A panel for each number of shots, and beside those one for each column of published figures."""
    from matplotlib.figure import Figure  # slow to import

    from fewsight.evaluation.plot import draw_estimate, finish_axes, name_rows, rendered

    rows, columns = outcome.rows[::-1], range(len(outcome.rows[0].cells))
    published = [column for column in columns if any(row.cells[column].published is not None for row in rows)]
    count = len(columns) + len(published)
    figure = Figure((3.5 + 2.4 * count, 1.9 + 0.3 * len(rows)), layout="constrained")
    panels = figure.subplots(1, count, sharey=True, squeeze=False)[0]
    for axes, column in zip(panels, columns, strict=False):
        for height, row in enumerate(rows):
            cell = row.cells[column]
            draw_estimate(axes, height, cell.accuracy, cell.ci95, row.marks, cell.by_seed)
        axes.set_title(f"Ours, {counted(cell.shots, 'shot')}", size="medium")
    for axes, column in zip(panels[len(columns) :], published, strict=True):
        for height, row in enumerate(rows):
            if (cell := row.cells[column]).published is not None:
                axes.plot(cell.published, height, "s", color=_GREY, label="Published")
        axes.set_title(f"Published, {counted(cell.shots, 'shot')}", size="medium")
    for axes in panels:
        finish_axes(axes, "Accuracy (%)")
    name_rows(panels[0], [(row.name, row.marks) for row in rows])
    setting = [data_in_words(outcome), f"{outcome.split} classes"]
    if outcome.budget:
        setting.append(f"{outcome.budget} budget")
    return rendered(figure, f"{printable(outcome.title)}\n{printable('; '.join(setting))}", kind)


def _details(row: RowResult) -> dict[str, str]:
    cost = {
        "Steps": f"{row.steps:,}",
        "Weights": f"{row.weights / 1e6:.3f}M",
        "Minutes × threads": f"{row.seconds / 60:.1f} × {row.threads}",
    }
    known = [cell for cell in row.cells if cell.published is not None]
    return cost | {f"Published, {counted(cell.shots, 'shot')}": f"{cell.published:.2f}" for cell in known}


def _verdict_in_words(verdict: Verdict) -> str:
    finding = verdict.verdict.capitalize()
    if verdict.evidence:
        finding += f": {verdict.evidence}"
    return f"{verdict.claim} {finding}. {verdict.reason}".strip()
