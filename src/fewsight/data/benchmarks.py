"""The standard benchmarks. Each has a file in standards/, with its class split and its counts.

The note that ``prepare`` leaves beside its splits.
"""

import re
import tomllib
from functools import cached_property
from pathlib import Path

from fewsight.core.errors import UsageError, suggest
from fewsight.core.formats import FileFormat
from fewsight.core.settings import Settings

_STANDARDS = Path(__file__).parent / "standards"


class Benchmark(Settings):
    """``expected`` names the forms that ``prepare`` reads. ``cropped`` is None where there are no boxes to crop to."""

    name: str
    description: str
    credit: str
    expected: str
    classes: dict[str, list[str]]
    images: int
    images_per_class: int | None = None
    images_per_split: dict[str, int] = {}  # noqa: RUF012 (pydantic copies defaults)
    downloads: dict[str, str] = {}  # noqa: RUF012
    numbered: tuple[str, ...] = ()
    pickle_prefix: str | None = None
    cropped: bool | None = None
    rotations: bool = False

    @cached_property
    def split_of(self) -> dict[str, str]:
        return {name: split for split, names in self.classes.items() for name in names}

    def find(self, label: str) -> str | None:
        """The class that a folder or a label stands for, however it is punctuated."""
        return self._spellings.get(_plain(label))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        spellings = {str(number): name for number, name in enumerate(self.numbered, start=1)}
        for name in self.split_of:
            # "n02085620-Chihuahua" may be either half, and "001.Black_footed_Albatross" may lack its number.
            halves = re.fullmatch(r"(?:(n\d{8})-|\d{3}\.)(.+)", name)
            spellings |= {_plain(form): name for form in (name, *(halves.groups() if halves else ())) if form}
        return spellings


def benchmarks() -> dict[str, Benchmark]:
    return {path.stem: _read(path) for path in sorted(_STANDARDS.glob("*.toml"))}


def benchmark_named(name: str) -> Benchmark:
    known = benchmarks()
    for benchmark in known.values():
        if _plain(benchmark.name) == _plain(name):
            return benchmark
    if _plain(name) in ("cub", "cub200", "cub2002011"):
        splits = ", ".join(each for each in known if each.startswith("cub-"))
        raise UsageError(f"CUB has several splits, which share few test classes. Name one of: {splits}.")
    raise UsageError(f"There is no benchmark '{name}'. {suggest(name, known)}")


def _read(path: Path) -> Benchmark:
    table = tomllib.loads(path.read_text(encoding="utf-8"))

    def names(entry: str | int) -> list[str]:
        """An entry is a name, a place from 1 in ``numbered``, or a range such as "Latin/character01..26"."""
        if isinstance(entry, int):
            return [table["numbered"][entry - 1]]
        if span := re.fullmatch(r"(.*)(\d\d)\.\.(\d\d)", entry):
            return [f"{span[1]}{number:02}" for number in range(int(span[2]), int(span[3]) + 1)]
        return [entry]

    classes = {
        split: [name for entry in entries for name in names(entry)] for split, entries in table["classes"].items()
    }
    return Benchmark(**table | {"name": path.stem, "classes": classes})


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


DATASET_FILE = "dataset.json"


class PreparedDataset(Settings):
    """A prepared benchmark. ``classes`` and ``images`` are counts by split, before any rotation.

    ``cropped`` is None if the source had no boxes, and its images were taken as they were.
    """

    benchmark: str
    credit: str
    classes: dict[str, int]
    images: dict[str, int]
    cropped: bool | None
    rotations: bool
    partial: bool
    differences: list[str]
    """From the standard counts."""

    @property
    def mark(self) -> str | None:
        """What must be said of a result on these images."""
        return "partial data" if self.partial else "non-standard data" if self.differences else None


DATASET_FORMAT = FileFormat("dataset", 1, PreparedDataset)


def prepared_dataset(root: Path) -> PreparedDataset | None:
    """None for a folder that ``prepare`` did not make. Other tools also write files of this name."""
    file = root / DATASET_FILE
    if not file.is_file():
        return None
    with file.open("rb") as opened:
        return DATASET_FORMAT.read_json(file) if b"fewsight-dataset" in opened.read(4096) else None
