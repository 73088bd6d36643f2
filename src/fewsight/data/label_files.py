"""Finding the path, label and split columns of a label file."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from fewsight.core.errors import FewsightError, UsageError, some, suggest
from fewsight.data.folders import is_image
from fewsight.data.names import split_named
from fewsight.data.tables import (
    JSON_SUFFIXES,
    LIST_SEPARATOR,
    NoHeader,
    Row,
    Table,
    as_cell,
    has_headings,
    plain_heading,
    read_csv,
    read_json,
)

PATH_COLUMNS = ("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "photo")
LABEL_COLUMNS = ("label", "class", "classname", "category")
_ID_COLUMNS = ("filepaths", "filenames", "img", "imgname", "imageid", "imgid", "idcode", "id", "name")
_OTHER_LABEL_COLUMNS = ("labels", "labelname", "choice", "choices", "classes", "target", "classid", "labelid")
_SPLIT_COLUMNS = ("split", "set", "subset", "dataset", "partition")
# Columns that tools export beside the labels.
_METADATA_COLUMNS = {
    *("width", "height", "size", "license", "licence", "author", "source", "url", "date", "text", "caption"),
    *("annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "index", "unnamed0", ""),
    *("note", "notes", "remark", "remarks", "comment", "comments", "description"),
}
_BOOLEANS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_NO_CLASS = ("unlabeled", "unlabelled")  # Roboflow's column for photos that have none


@dataclass(frozen=True)
class ChosenColumns:
    """The headings that the user named with ``--label-column`` and ``--path-column``."""

    label: str | None = None
    path: str | None = None


class LabelRow(NamedTuple):
    """A row of a label file. ``label`` is None for a photo that a tool exported without one."""

    name: str
    label: str | None
    split: str | None


class LabelFile:
    """A table with a column that names photos. Raises ``NoHeader`` for any other file."""

    def __init__(self, file: Path, place: str, chosen: ChosenColumns) -> None:
        self.file, self.place, self.chosen = file, place, chosen
        self.is_json = file.suffix.lower() in JSON_SUFFIXES
        self.table = read_json(file, place) if self.is_json else self._read_csv()
        self.path_column = self._path_column()

    @property
    def is_predictions(self) -> bool:
        """Whether ``fewsight predict`` wrote it."""
        return has_headings(self.table.headings, ["probability"], ["unknown"])

    def named_labels(self) -> list[int]:
        """The column whose heading marks it as the labels, or else the one-hot class columns, or else none."""
        if self.chosen.label is not None:
            return [self._named(self.chosen.label)]
        if (found := self.table.find(LABEL_COLUMNS)) is not None and found != self.path_column:
            return [found]
        found = self.table.find(_OTHER_LABEL_COLUMNS)
        one_hot = [n for n in self._other_columns() if all(cell.lower() in _BOOLEANS for cell in self.table.column(n))]
        if len(one_hot) > 1 and set(self.possible_labels()) <= set(one_hot):
            # "target" may be the labels, or one class among the others.
            one_each = all(len(self._hot_labels(row, one_hot)) == 1 for row in self.table.rows)
            if found is None or (found in one_hot and one_each):
                return one_hot
        return [] if found is None else [found]

    def possible_labels(self) -> list[int]:
        """The columns that could hold classes: those whose values repeat."""
        return [n for n in self._other_columns() if 1 < len(set(self.table.column(n))) < len(self.table.rows)]

    def label_columns(self) -> list[int]:
        """The ``named_labels``, or else the only column that has no other use."""
        if named := self.named_labels():
            return named
        if len(others := self._other_columns()) == 1:
            return others
        invalid = [(row, n) for row in self.table.rows for n in others if row.cells[n].lower() not in _BOOLEANS]
        if (
            invalid
            and 2 * len(invalid) < len(others) * len(self.table.rows)
            and len({row.where for row, _ in invalid}) == 1
        ):
            row, number = invalid[0]
            raise FewsightError(
                f"{self.place}, {row.where}: expected 0 or 1 under {self.table.headings[number]!r}, "
                f"not {row.cells[number]!r}."
            )
        raise FewsightError(
            f"{self.place}: it is not clear which column holds the classes. Name one with --label-column: "
            f"{some([heading for n, heading in enumerate(self.table.headings) if n != self.path_column], 12)}."
        )

    def describe(self, columns: list[int]) -> str:
        headings = [repr(self.table.headings[number]) for number in columns]
        return f"the {'column' if len(columns) == 1 else 'columns'} {some(headings)} of {self.file.name}"

    def rows(self, columns: list[int]) -> list[LabelRow]:
        names = [self.table.cell(row, self.path_column, "path") for row in self.table.rows]
        return list(map(LabelRow, names, [self._label(row, columns) for row in self.table.rows], self._splits()))

    def _label(self, row: Row, columns: list[int]) -> str | None:
        if len(columns) > 1:
            labels = [label for label in self._hot_labels(row, columns) if label.lower() not in _NO_CLASS]
        elif row.cells[columns[0]] or not self._may_lack_labels():
            labels = list(
                filter(None, _parse_list_cell(self.table.cell(row, columns[0], "label")).split(LIST_SEPARATOR))
            )
        else:
            labels = []
        if len(labels) > 1:
            raise FewsightError(
                f"{self.place}, {row.where}: {row.cells[self.path_column]} has several labels ({some(labels)}), but "
                "a photo belongs to one class. Keep one of them, or name one column with --label-column."
            )
        return labels[0] if labels else None

    def _may_lack_labels(self) -> bool:
        """Whether empty labels are expected, as from a tool or ``fewsight suggest``. Otherwise they are errors."""
        return self.is_json or has_headings(self.table.headings, ["choice", "annotator", "annotationid", "guess"])

    def _splits(self) -> list[str | None]:
        for number, heading in enumerate(self.table.headings):
            if plain_heading(heading) in _SPLIT_COLUMNS and all(map(split_named, set(self.table.column(number)))):
                return list(map(split_named, self.table.column(number)))
        return [None] * len(self.table.rows)

    def _hot_labels(self, row: Row, columns: list[int]) -> list[str]:
        return [self.table.headings[number] for number in columns if _BOOLEANS[row.cells[number].lower()]]

    def _other_columns(self) -> list[int]:
        """The columns that are not empty and have no known use."""
        taken, others = {*_METADATA_COLUMNS, *_SPLIT_COLUMNS, *_ID_COLUMNS, *PATH_COLUMNS}, []
        for number, heading in enumerate(self.table.headings):
            cells = self.table.column(number)
            # In a table of zeros and ones, a class may be called "text" or "date" too.
            is_class = bool(heading) and set(cells) == {"0", "1"} and len(cells) > 2
            if number != self.path_column and any(cells) and (is_class or plain_heading(heading) not in taken):
                others.append(number)
        return others

    def _read_csv(self) -> Table:
        paths = [plain_heading(self.chosen.path)] if self.chosen.path else [*PATH_COLUMNS, *_ID_COLUMNS]
        labels = [plain_heading(self.chosen.label)] if self.chosen.label else [*LABEL_COLUMNS, *_OTHER_LABEL_COLUMNS]

        def is_plausible(row: list[str], next_row: list[str]) -> bool:
            if len(list(filter(None, row))) < 2 or any(map(_names_an_image, row)):
                return False
            above_photos = len(next_row) > 1 and any(map(_names_an_image, next_row)) and not any(map(str.isdigit, row))
            return above_photos or has_headings(row, paths)

        tests = [lambda row, _: has_headings(row, paths, labels), is_plausible]
        return read_csv(self.file, self.place, tests, [self.chosen.path or "path", self.chosen.label or "label"])

    def _path_column(self) -> int:
        if self.chosen.path is not None:
            return self._named(self.chosen.path)
        first = self.table.rows[0].cells
        named, like_images = self.table.find(PATH_COLUMNS), [n for n, c in enumerate(first) if _names_an_image(c)]
        if named is not None and (named in like_images or not like_images):
            return named
        # For example a photo and its mask, in either order.
        if len({PurePath(first[number]).name for number in like_images}) > 1:
            headings = [self.table.headings[number] for number in like_images]
            raise FewsightError(
                f"{self.place}: several columns name images. Choose with --path-column: {some(headings)}."
            )
        if like_images:
            return max(like_images, key=lambda number: len(first[number]))
        if (found := self.table.find(_ID_COLUMNS)) is not None:
            return found
        raise NoHeader(
            f"{self.place}: no column names the photos. Choose with --path-column: {some(self.table.headings)}."
        )

    def _named(self, heading: str) -> int:
        if heading in self.table.headings:
            return self.table.headings.index(heading)
        if (found := self.table.find([plain_heading(heading)])) is None:
            raise UsageError(f"{self.place}: there is no column '{heading}'. {suggest(heading, self.table.headings)}")
        return found


def _names_an_image(cell: str) -> bool:
    return is_image(PurePath(re.sub(r"\?(?!d=).*", "", cell)))


def _parse_list_cell(cell: str) -> str:
    """The items of a list in a cell, written as ``{"choices": ["a"]}`` or ``['a']``. Other text is unchanged."""
    if cell.startswith(('{"choices"', '["', "['")) or cell == "[]":
        with suppress(ValueError, SyntaxError, RecursionError):
            return as_cell(ast.literal_eval(cell) if cell.startswith("['") else json.loads(cell))
    return cell
