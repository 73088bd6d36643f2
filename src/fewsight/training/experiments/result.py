"""An experiment's result: its stored form, and its table, Markdown and plot."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fewsight.core.errors import counted, printable
from fewsight.core.files import write_bytes
from fewsight.core.formats import FileFormat
from fewsight.core.settings import Settings
from fewsight.data.benchmarks import DataCopy
from fewsight.evaluation.table import Column, Score, Standing, Table, markdown_blocks, markdown_list, markdown_text
from fewsight.training.experiments.definition import Architecture, Budget

Finding = Literal["supported", "contradicted", "inconclusive", "not tested"]

_GREY = "#5b6675"


class Cell(Settings):
    """A row's accuracy at one number of shots, in percent.

    ``ci95`` is over episodes, and ``by_seed`` has each run's accuracy. ``validation`` is the learning curve: the
    validation accuracy by step, averaged over the seeds.
    """

    shots: int
    accuracy: float
    ci95: float
    by_seed: list[float]
    published: float | None
    published_ci95: float | None = None
    standing: Standing | None = None
    validation: dict[int, float] = Field(default_factory=dict)


class RowResult(Settings):
    """A row's results. One of its runs trained for ``seconds`` on ``threads`` threads.

    ``earlier_steps`` are those of the runs that it started from.
    """

    name: str
    recipe: str
    overrides: dict[str, Any]
    seeds: list[int]
    steps: int
    earlier_steps: int = 0
    architecture: Architecture | None = None
    weights: int
    seconds: float
    threads: int
    marks: list[str]
    note: str
    cells: list[Cell]


class Gap(Settings):
    """A claim's row minus the row ``against``, in points.

    ``published`` is the paper's own gap and ``published_ci95`` the half-width of its interval, if it gives them.
    """

    against: str
    shots: int
    steps: int
    difference: float
    ci95: float
    covers_seeds: bool
    published: float | None
    published_ci95: float | None = None


class Verdict(Settings):
    """The verdict on a claim.

    ``evidence`` sets our gaps beside the paper's, and ``reason`` says what they show and at what budget.
    ``shortfalls`` are the ways in which this was not a fair test. With any, the claim cannot be contradicted.
    """

    claim: str
    verdict: Finding
    evidence: str
    reason: str = ""
    guess: bool = False
    shortfalls: list[str] = Field(default_factory=list)
    gaps: list[Gap] = Field(default_factory=list)


class ExperimentResult(Settings):
    """The rows and verdicts of an experiment on one data set.

    ``published_on`` and ``published_architecture`` are the paper's. The data is a ``stand_in`` unless it is that
    benchmark or a known copy of it. There is no ``budget`` if every row ran its own recipe as it stands. ``paired``
    is false if the intervals of the gaps were bounded from the rows' figures, without each episode's accuracy.
    """

    name: str
    title: str
    note: str
    budget: Budget | None
    data: str
    target: str | None
    data_copies: list[DataCopy] = Field(default_factory=list)
    published_on: str | None
    published_architecture: Architecture | None = None
    stand_in: bool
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


EXPERIMENT_FORMAT = FileFormat("experiment", 3, ExperimentResult)


def _data_in_words(result: ExperimentResult) -> str:
    return f"{result.tested_on}, a stand-in for {result.published_on}" if result.stand_in else result.tested_on


def row_scores(result: ExperimentResult, row: RowResult, data: str | None = None) -> dict[Column, Score]:
    """The row's figures, under the name ``data`` or that of the result's data."""
    return {
        Column(data or result.tested_on, c.shots): Score(c.accuracy, c.ci95, c.by_seed, row.marks, c.standing)
        for c in row.cells
    }


def result_table(result: ExperimentResult) -> Table:
    """Our figures alone, as a paper would show them."""
    rows = {(row.name,): row_scores(result, row) for row in result.rows}
    setting = f"{result.ways}-way, {result.episodes:,} episodes of the {result.split} classes"
    return Table(("Row",), dict(rows.items()), [setting], [copy.description for copy in result.data_copies])


def markdown(result: ExperimentResult, with_claims: bool = True) -> str:
    """The table with each row's cost and published figures, how it was made, and the verdicts."""
    setting = [f"Data: {_data_in_words(result)}.", f"{result.hardware}.", "Seeds count from 0.", result.note]
    if result.budget:
        setting.insert(1, f"Budget: {result.budget}.")
    plain = result_table(result)
    full = replace(
        plain,
        details={(row.name,): _details(row) for row in result.rows},
        notes=[*plain.notes, *(f"{row.name}: {row.note}" for row in result.rows if row.note)],
    )
    return markdown_blocks(
        markdown_text(" ".join(setting).strip()),
        f"    {printable(result.command)}",
        full.markdown(),
        markdown_list(map(_verdict_in_words, result.claims)) if with_claims else "",
    )


def save_plots(result: ExperimentResult, path: Path) -> None:
    """Write the plot as .svg and .png. ``path`` has no suffix."""
    for kind in ("svg", "png"):
        write_bytes(Path(f"{path}.{kind}"), _plot(result, kind))


def _plot(result: ExperimentResult, kind: str) -> bytes:
    """A panel for each number of shots, and beside those one for each column of published figures."""
    from matplotlib.figure import Figure  # slow to import

    from fewsight.evaluation.report import draw_estimate, finish_axes, name_rows, rendered

    rows, columns = result.rows[::-1], range(len(result.rows[0].cells))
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
    setting = [_data_in_words(result), f"{result.split} classes"]
    if result.budget:
        setting.append(f"{result.budget} budget")
    return rendered(figure, f"{printable(result.title)}\n{printable('; '.join(setting))}", kind)


def _details(row: RowResult) -> dict[str, str]:
    cost = {
        "Steps": f"{row.earlier_steps:,} + {row.steps:,}" if row.earlier_steps else f"{row.steps:,}",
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
