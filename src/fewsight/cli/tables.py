"""Options of the commands whose result is a table of accuracies."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Protocol

from typer import Option

from fewsight.core.errors import UsageError


class Format(StrEnum):
    markdown = "markdown"
    csv = "csv"
    latex = "latex"


class Tabular(Protocol):
    def markdown(self) -> str: ...
    def csv(self) -> str: ...
    def latex(self) -> str: ...


FormatOption = Annotated[Format, Option("--format", help="How to print the table.")]
DataSets = Annotated[
    list[Path],
    Option("--data", metavar="DIR", help="As for train and evaluate. Repeat it to give each data set its columns."),
]
ShotCounts = Annotated[
    list[str] | None,
    Option("--shots", metavar="N,...", help="Labelled images of each class. Each number gets a column, as in 1,5."),
]
Out = Annotated[Path, Option(metavar="DIR", help="For runs and results. All that use one folder share their runs.")]
Plan = Annotated[bool, Option("--plan", help="Only show the plan and its estimated time.")]
Jobs = Annotated[int, Option(help="Runs at a time, which divide the threads.")]
Minutes = Annotated[float | None, Option(help="Save and stop after this long. The same command resumes.")]


def print_table(table: Tabular, form: Format) -> None:
    writers = {Format.markdown: table.markdown, Format.csv: table.csv, Format.latex: table.latex}
    print(writers[form](), end="")


def shot_counts(texts: Sequence[str]) -> list[int]:
    try:
        return sorted({int(word) for text in texts for word in text.split(",")})
    except ValueError:
        raise UsageError(f"--shots {','.join(texts)}: expected whole numbers, such as 1,5.") from None


def require_distinct(names: Sequence[str]) -> None:
    """Refuse data sets of the same name, since names head their columns and name their files."""
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"--data: two data sets are named '{twice[0]}'. Give their folders different names.")
