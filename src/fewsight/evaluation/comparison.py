"""A comparison's paired differences as a table.

What a comparison found.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fewsight.core.errors import FewsightError, counted
from fewsight.core.files import require_writable, write_bytes, write_json
from fewsight.evaluation import table as markup
from fewsight.evaluation.paired import Difference, SeedGroup, paired_difference
from fewsight.evaluation.table import Column, Grid, Label, Score, Table, marked, standings


def differences_caption(differences: list[Difference]) -> str:
    noise = "They include the noise between seeds."
    if not all(difference.covers_seeds for difference in differences):
        noise = "Where a side has one run, they do not include its training noise."
    many = counted(len(differences), "comparison")
    return f"Paired differences with 95% intervals, Bonferroni-corrected for {many}. {noise}"


def differences_grid(entries: list[SeedGroup], differences: list[Difference], escaped: Callable[[str], str]) -> Grid:
    names = {entry.name: marked(entry.name, entry.marks) for entry in entries}
    grid = [["Model", "Against", "Difference", "p", "Finding"]]
    for d in differences:
        p = "< 0.001" if d.p < 0.001 else f"{d.p:.3f}"
        grid.append([names[d.model], names[d.against], f"{d.difference:+.2f} ± {d.ci95:.2f}", p, _finding(d)])
    return [[escaped(cell) for cell in row] for row in grid]


def _finding(difference: Difference) -> str:
    if not difference.significant:
        return "no clear difference"
    return "better" if difference.difference > 0 else "worse"


_PROTOCOL = ("protocol", "ways", "shots", "queries", "episodes", "seed", "imbalance", "split", "benchmark", "data_copy")


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. Printing it shows its tables as Markdown.

    Attributes:
        entries: A row for each model, or for the seeds of one recipe, in the order given. Each has a `name`, an
            `accuracy` and its `ci95` in percent, and the `runs` that it averages.
        differences: Each has a `model`, the one that it is set `against`, their `difference` in points, and its
            `ci95` and `p`, which are corrected for the number of comparisons.
        cautions: Sentences that say how the models differ besides their methods.

    Example:
        ```python
        result = fewsight.compare(["mlcn-conv4-cifar-fs", "qpn-conv4-cifar-fs"], "data/cifar_fs")
        print(result.differences[0].difference)
        result.save("comparison")
        ```
    """

    entries: list[SeedGroup]
    differences: list[Difference]
    cautions: list[str]

    def as_dict(self) -> dict[str, Any]:
        """What `fewsight compare --json` prints."""
        figures = ("name", "accuracy", "ci95", "seeds", "seed_deviation", "marks")
        first = self.entries[0].runs[0].as_dict()
        return {key: first[key] for key in _PROTOCOL} | {
            "correction": "bonferroni",
            "entries": [
                {key: getattr(entry, key) for key in figures} | {"runs": [run.as_dict() for run in entry.runs]}
                for entry in self.entries
            ],
            "differences": [asdict(each) | {"significant": each.significant} for each in self.differences],
            "cautions": self.cautions,
        }

    def table(self, data: str | None = None) -> Table:
        """The accuracies as a table, which can be joined with those of other shots and data sets.

        Args:
            data: The data set's name in the table. By default it is the name that the evaluations recorded.

        Returns:
            A table of one column, with the rows in the order given.
        """
        return self._table(self.entries, data)

    def markdown(self) -> str:
        """The accuracies from the best down, the cautions and the paired differences, as Markdown."""
        accuracies = self._ranked_table().markdown()
        if not self.differences:
            return accuracies
        caption = markup.markdown_text(differences_caption(self.differences))
        grid = differences_grid(self.entries, self.differences, markup.markdown_text)
        return markup.markdown_blocks(accuracies, caption, markup.markdown_table(grid))

    def latex(self) -> str:
        """The same two tables as LaTeX, which needs the booktabs package."""
        accuracies = self._ranked_table().latex()
        if not self.differences:
            return accuracies
        grid = differences_grid(self.entries, self.differences, markup.latex_text)
        return accuracies + markup.latex_table(differences_caption(self.differences), grid, "llrrl")

    def csv(self) -> str:
        """A line for each entry's accuracy, and then one for each difference, which has an `against`."""
        marks = {entry.name: "; ".join(entry.marks) for entry in self.entries}
        header = ["model", "against", "estimate", "ci95", "p", "runs", "seed_deviation", "marks", "against_marks"]
        accuracies = [
            [e.name, None, e.accuracy, e.ci95, None, len(e.runs), e.seed_deviation, marks[e.name], None]
            for e in self.entries
        ]
        differences = [
            [d.model, d.against, d.difference, d.ci95, d.p, None, None, marks[d.model], marks[d.against]]
            for d in self.differences
        ]
        return markup.csv_table([header, *accuracies, *differences])

    def save(self, folder: str | Path) -> None:
        """Write `comparison.md`, `.csv`, `.tex` and `.json`, and the plot as `.svg` and `.png`.

        Args:
            folder: Where to write them. It is made if need be.
        """
        from fewsight.evaluation.plot import plot  # matplotlib is slow to import

        file = check_folder(Path(folder))
        for suffix, text in ((".md", self.markdown()), (".csv", self.csv()), (".tex", self.latex())):
            write_bytes(file.with_suffix(suffix), text.encode())
        write_json(file.with_suffix(".json"), self.as_dict())
        for kind in ("svg", "png"):
            write_bytes(file.with_suffix(f".{kind}"), plot(self.entries, self.differences, kind))

    def __str__(self) -> str:
        return self.markdown()

    def _ranked_table(self) -> Table:
        return self._table(sorted(self.entries, key=lambda entry: -entry.accuracy), None)

    def _table(self, entries: list[SeedGroup], data: str | None) -> Table:
        first, by_name = entries[0].runs[0], {entry.name: entry for entry in entries}
        comparisons = max(1, len(self.differences))  # so that a dagger agrees with the table of differences
        found = standings(
            {entry.name: entry.accuracy for entry in entries},
            lambda best, other: paired_difference(by_name[best], by_name[other], comparisons).significant,
        )
        shots = None if first.protocol == "variable" else first.shots
        column = Column(data or first.benchmark or Path(first.data or "").name, shots)
        rows, details = dict[Label, dict[Column, Score]](), dict[Label, dict[str, str]]()
        for entry in entries:
            by_seed = [run.accuracy for run in entry.runs]
            rows[entry.name,] = {column: Score(entry.accuracy, entry.ci95, by_seed, entry.marks, found.get(entry.name))}
            details[entry.name,] = {"Method": entry.runs[0].method}
            if len(by_seed) > 1:
                details[entry.name,]["Each seed"] = ", ".join(f"{accuracy:.2f}" for accuracy in by_seed)
        notes = [first.data_copy.description] if first.data_copy else []
        return Table(("Model",), rows, [first.sampling], notes + self.cautions, details)


def check_folder(folder: Path) -> Path:
    """The files' path without a suffix."""
    if folder.is_file():
        raise FewsightError(f"{folder}: this is a file, not a folder.")
    require_writable(folder / "comparison")
    return folder / "comparison"
