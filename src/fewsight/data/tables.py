"""Reading tables: CSV as spreadsheets save it, and the JSON that labelling tools export."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from fewsight.core.errors import FewsightError
from fewsight.data.folders import is_image
from fewsight.data.names import text_key

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
LIST_SEPARATOR = "\0"  # joins the items of a JSON list into one cell
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20
_MAX_BYTES = 100 * 10**6

Columns = dict[str, tuple[str, ...]]
"""Each column's name, and the headings that are accepted for it."""

HeaderTest = Callable[[list[str], list[str]], bool]
"""Whether a row is the header, given that row and the next."""


class NoHeader(FewsightError):
    """The file is not a table with the expected columns."""


class Row(NamedTuple):
    """A table row. ``where`` locates it in messages, such as "line 7"."""

    where: str
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """A table in which every row has a cell for each heading. ``place`` names the file in messages."""

    place: str
    headings: list[str]
    rows: list[Row]

    def find(self, names: Iterable[str]) -> int | None:
        """The index of the column with the first of these headings that exists, ignoring case and punctuation."""
        headings = list(map(plain_heading, self.headings))
        name = next((name for name in names if name in headings), None)
        if name is not None and headings.count(name) > 1:
            raise FewsightError(f"{self.place}: two columns are called '{name}'.")
        return None if name is None else headings.index(name)

    def column(self, number: int) -> list[str]:
        return [row.cells[number] for row in self.rows]

    def cell(self, row: Row, number: int, what: str) -> str:
        """A cell that must hold one line of text."""
        if not row.cells[number]:
            raise FewsightError(f"{self.place}, {row.where}: the {what} is missing.")
        if "\n" in row.cells[number]:
            raise FewsightError(f"{self.place}, {row.where}: a cell runs over several lines. Is a quote left open?")
        return row.cells[number]


def read_columns(file: Path, wanted: Columns, extra_cells: bool = False) -> list[list[str]]:
    """Each row's cells in the ``wanted`` columns of a CSV. ``extra_cells`` allows rows longer than the header."""
    table = read_csv(file, str(file), [lambda row, _: has_headings(row, *wanted.values())], list(wanted), extra_cells)
    columns = {what: table.find(names) or 0 for what, names in wanted.items()}
    return [[table.cell(row, number, what) for what, number in columns.items()] for row in table.rows]


def read_csv(
    file: Path, place: str, tests: Sequence[HeaderTest], expected: Sequence[str], extra_cells: bool = False
) -> Table:
    """Read a CSV file. The header is the first row that passes one of the ``tests`` with some separator."""
    lines = io.StringIO(_text(file, place)).readlines()
    try:
        for test in tests:
            for skipped in range(min(len(lines), _MAX_TITLE_ROWS)):
                next_line = next((line for line in lines[skipped + 1 : 99] if line.strip(_SEPARATORS + " \n")), "")
                # csv.Sniffer fails on title rows and ragged rows. CleverCSV does not, but would replace only this loop.
                for separator in _SEPARATORS:
                    if test(_cells(lines[skipped], separator), _cells(next_line, separator)):
                        return _table(place, _rows(lines, skipped, separator), extra_cells)
    except csv.Error as error:
        raise FewsightError(f"{place}: this is not a valid CSV file: {error}.") from None
    *others, last = map(repr, expected)
    raise NoHeader(f"{place}: there is no header row with the columns {', '.join(others)} and {last}.")


def read_json(file: Path, place: str) -> Table:
    """Read JSON Lines, a list of objects, Label Studio tasks, COCO, or one object that maps file names to labels."""
    text = _text(file, place)
    if file.suffix.lower() == ".json":
        items = enumerate(_records(_parsed(text, place, 0)), start=1)
        records = [(f"item {number}", record) for number, record in items]
    else:
        lines = enumerate(text.split("\n"))
        records = [(f"line {n + 1}", _parsed(line, place, n)) for n, line in lines if line.strip()]
    if not records or not all(isinstance(record, dict) for _, record in records):
        raise NoHeader(f"{place}: expected one JSON object for each photo, with its path and its label.")
    records = [(where, _flat_task(record)) for where, record in records]
    headings = list(dict.fromkeys(key for _, record in records for key in record))
    return Table(place, headings, [Row(at, [as_cell(each.get(key)) for key in headings]) for at, each in records])


def as_cell(value: Any) -> str:
    """A JSON value as text."""
    if isinstance(value, dict) and "choices" in value:
        return as_cell(value["choices"])
    if isinstance(value, list):
        return LIST_SEPARATOR.join(dict.fromkeys(filter(None, map(as_cell, value))))
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value)


def has_headings(row: list[str], *choices: Iterable[str]) -> bool:
    """Whether the row has one heading from each of the ``choices``."""
    return not any(map(set(map(plain_heading, row)).isdisjoint, choices))


def plain_heading(heading: str) -> str:
    """A heading in lower case, without spaces and punctuation."""
    return "".join(filter(str.isalnum, text_key(heading).lower()))


def _text(file: Path, place: str) -> str:
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise FewsightError(f"{place}: the file is over the limit of {_MAX_BYTES // 10**6} MB for a table.")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FewsightError(f"{place}: this is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise FewsightError(f"{place}: cannot be read: {error.strerror}.") from None


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _rows(lines: list[str], skipped: int, separator: str) -> Iterator[Row]:
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True)
    return (Row(f"line {skipped + reader.line_num}", [cell.strip() for cell in row]) for row in reader)


def _table(place: str, rows: Iterator[Row], extra_cells: bool) -> Table:
    headings, kept = next(rows).cells, []
    for where, cells in rows:
        if any(cells[len(headings) :]) and not extra_cells:
            raise FewsightError(
                f"{place}, {where}: {len(cells)} cells under {len(headings)} headings. "
                "Put quotes around a path or label that holds the separator."
            )
        cells = (cells + [""] * len(headings))[: len(headings)]
        if any(cells) and cells != headings:
            kept.append(Row(where, cells))
    if not kept:
        raise FewsightError(f"{place}: there are no rows under the header.")
    return Table(place, headings, kept)


def _parsed(text: str, place: str, lines_before: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise FewsightError(f"{place}, line {lines_before + error.lineno}: this is not JSON: {error.msg}.") from None
    except RecursionError:
        raise FewsightError(f"{place}: the JSON is nested too deeply.") from None


def _records(content: Any) -> list[Any]:
    """One record for each photo, or none if the content has no known shape."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else []
    if content.keys() >= {"images", "annotations", "categories"}:
        with suppress(KeyError, TypeError):
            names = {category["id"]: category["name"] for category in content["categories"]}
            records = {image["id"]: {"path": image["file_name"], "label": []} for image in content["images"]}
            for annotation in content["annotations"]:
                records[annotation["image_id"]]["label"].append(names[annotation["category_id"]])
            return list(records.values())
    if all(is_image(PurePath(key)) and not isinstance(value, dict) for key, value in content.items()):
        return [{"path": path, "label": label} for path, label in content.items()]
    return []


def _flat_task(record: dict[str, Any]) -> dict[str, Any]:
    """Flatten a Label Studio task to its data and one column for each question. Other records are unchanged."""
    with suppress(KeyError, TypeError, AttributeError):
        answers: dict[str, list[Any]] = {}
        for annotation in record["annotations"]:
            for result in [] if annotation.get("was_cancelled") else annotation["result"]:
                if "choices" in result["value"]:
                    answers.setdefault(result.get("from_name", "choice"), []).extend(result["value"]["choices"])
        return record["data"] | answers
    return record
