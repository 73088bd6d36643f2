"""Printing one row for each photo: as a table to read, as CSV, or as JSON Lines."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from fewsight.core.errors import printable

Row = dict[str, Any]

_WIDEST_COLUMN = 60


class Format(StrEnum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"


FormatOption = Annotated[Format, Option("--format", help="How to print the rows.")]


def row_printer(
    output: Format, columns: Sequence[str], heading: str, line: Callable[[Row], str]
) -> Callable[[Row], object]:
    """Print the heading, and give the function that prints a row. CSV has the ``columns``, and a table the lines."""
    from fewsight.report.cells import sheet_writer

    if output is Format.jsonl:
        return lambda row: print(json.dumps(row))
    if output is Format.csv:
        return sheet_writer(sys.stdout, columns)
    print(heading)
    return lambda row: print(printable(line(row)))


def column_width(heading: str, cells: Iterable[Any]) -> int:
    return min(_WIDEST_COLUMN, max(len(str(cell)) for cell in (heading, *cells)))
