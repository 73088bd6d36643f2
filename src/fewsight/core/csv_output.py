"""Writing CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from fewsight.core.files import replacing

_FORMULA_STARTS = tuple("=+-@＝＋－＠\t\r\n")


def spreadsheet_text(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def csv_writer(file: TextIO, columns: Sequence[str]) -> Callable[[Mapping[str, Any]], object]:
    """Write the header, and return a function that writes one row. Text is quoted, and a missing cell is empty."""
    file.write(",".join(columns) + "\n")
    sheet = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    return lambda row: sheet.writerow(_cell(row.get(column, "")) for column in columns)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a CSV file, with the byte order mark that Excel needs to read it as UTF-8."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", errors="backslashreplace") as file:
        write = csv_writer(file, columns)
        for row in rows:
            write(row)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return spreadsheet_text(value) if isinstance(value, str) else value
