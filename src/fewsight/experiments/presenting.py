"""An outcome as Markdown and as a plot. Published figures always stand apart from ours."""

import io
import warnings
from statistics import stdev

from fewsight.comparing.tables import markdown_table, markdown_text
from fewsight.core.errors import counted, printable
from fewsight.experiments.outcome import Cell, Outcome

_BLUE, _GREY = "#2b62b8", "#5b6675"


def data_in_words(outcome: Outcome) -> str:
    data = outcome.data + (f" → {outcome.target}" if outcome.target else "")
    return data if data == outcome.published_on else f"{data}, a stand-in for {outcome.published_on}"


def markdown(outcome: Outcome, with_claims: bool = True) -> str:
    shots = [counted(cell.shots, "shot") for cell in outcome.rows[0].cells]
    published = any(cell.published is not None for row in outcome.rows for cell in row.cells)
    table = [
        ["Row", *shots, "Seeds", "Steps", "Weights", "Minutes × threads"]
        + [f"Published, {each}" for each in shots] * published
    ]
    for row in outcome.rows:
        name = row.name + f" ({', '.join(row.marks)})" * bool(row.marks)
        cost = [
            str(len(row.seeds)),
            f"{row.steps:,}",
            f"{row.weights / 1e6:.3f}M",
            f"{row.seconds / 60:.1f} × {row.threads}",
        ]
        theirs = ["" if cell.published is None else f"{cell.published:.2f}" for cell in row.cells]
        table.append([name, *map(_ours, row.cells), *cost, *theirs * published])
    setting = (
        f"Data: {data_in_words(outcome)}. Budget: {outcome.budget}. 5-way accuracy in percent on "
        f"{outcome.episodes:,} episodes of the {outcome.split} classes, with its 95% interval over episodes; "
        f"SD is between seeds, which count from 0. {outcome.hardware}. {outcome.note}"
    )
    notes = [f"{row.name}: {row.note}" for row in outcome.rows if row.note]
    notes += [
        f"{each.claim} {each.verdict.capitalize()}: {each.evidence}"
        for each in outcome.claims
        if with_claims and each.evidence
    ]
    parts = [markdown_text(setting.strip()), f"    {printable(outcome.command)}", markdown_table(table)]
    return "\n\n".join(parts + ["\n".join(f"- {markdown_text(note)}" for note in notes)] * bool(notes)) + "\n"


def plot(outcome: Outcome, kind: str) -> bytes:
    """A panel for each number of shots, and beside those one for each column of published figures."""
    from matplotlib.figure import Figure  # slow to import

    rows, columns = outcome.rows[::-1], range(len(outcome.rows[0].cells))
    published = [column for column in columns if any(row.cells[column].published is not None for row in rows)]
    figure = Figure((3.5 + 2.4 * (len(columns) + len(published)), 1.6 + 0.3 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(columns) + len(published), sharey=True, squeeze=False)[0]
    for axes, (column, ours) in zip(
        panels, [*((c, True) for c in columns), *((c, False) for c in published)], strict=True
    ):
        for height, cell in enumerate(row.cells[column] for row in rows):
            if ours:
                axes.errorbar(cell.accuracy, height, xerr=cell.ci95, fmt="o", color=_BLUE, capsize=3)
                seeds = cell.by_seed * (len(cell.by_seed) > 1)
                axes.plot(seeds, [height] * len(seeds), "kx", markersize=4, zorder=3)
            elif cell.published is not None:
                axes.plot(cell.published, height, "s", color=_GREY)
        axes.set_title(
            f"{'Ours' if ours else 'Published'}, {counted(rows[0].cells[column].shots, 'shot')}", size="medium"
        )
        axes.set_xlabel("Accuracy (%)")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    panels[0].set_yticks(range(len(rows)), [row.name + f" ({', '.join(row.marks)})" * bool(row.marks) for row in rows])
    figure.suptitle(
        f"{outcome.title}\n{printable(data_in_words(outcome))}; {outcome.split} classes; {outcome.budget} budget",
        size="medium",
        parse_math=False,
    )
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(buffer, format=kind, dpi=150, metadata={"Date": None} if kind == "svg" else None)
    return buffer.getvalue()


def _ours(cell: Cell) -> str:
    return f"{cell.accuracy:.2f} ± {cell.ci95:.2f}" + (
        f" (SD {stdev(cell.by_seed):.2f})" if len(cell.by_seed) > 1 else ""
    )
