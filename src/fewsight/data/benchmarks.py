"""The standard benchmarks, and the record that ``prepare`` leaves in a prepared folder.

Each benchmark has a file in standards/, with its class split, its counts and its known public copies.
"""

import re
import tomllib
from functools import cached_property
from pathlib import Path

from fewsight.core.errors import UsageError, suggest
from fewsight.core.formats import FileFormat
from fewsight.core.settings import Settings

DATASET_FILE = "dataset.json"
_STANDARDS = Path(__file__).parent / "standards"


class Benchmark(Settings):
    """A standard benchmark: its class split, its counts, and the forms in which it is distributed.

    ``expected`` names the forms that ``prepare`` reads. ``cropped`` is None where there are no boxes to crop to.
    """

    name: str
    description: str
    credit: str
    expected: str
    classes: dict[str, list[str]]
    images: int
    min_image_size: int
    """No standard form has a smaller median shorter side, in pixels, and none is JPEG at just this size."""
    known_copies: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """How each known public copy differs from the original, by its digest."""
    images_per_class: int | None = None
    images_per_split: dict[str, int] = {}  # noqa: RUF012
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


class DataCopy(Settings):
    """Which copy of a benchmark a result was measured on.

    ``image_size`` is the median of the images' shorter sides, in pixels. ``digest`` covers every image and its class,
    but not the files' names or order. Both are None for a folder that was prepared before they were recorded.
    """

    benchmark: str
    image_size: int | None
    digest: str | None
    differences: list[str]
    """From the standard, in the counts or in the images."""

    @property
    def description(self) -> str:
        """One or two sentences, to stand beside a result."""
        if self.digest:
            text = f"This copy of {self.benchmark} has images of {self.image_size} px and the digest {self.digest}."
        else:
            text = f"This copy of {self.benchmark} has no recorded image size or digest: `fewsight prepare` adds them."
        return f"{text} It differs from the standard: {'; '.join(self.differences)}." if self.differences else text


class PreparedDataset(DataCopy):
    """A prepared benchmark. ``classes`` and ``images`` are counts by split, before any rotation.

    ``cropped`` is None if the source had no boxes, and its images were taken as they were.
    """

    credit: str
    classes: dict[str, int]
    images: dict[str, int]
    cropped: bool | None
    rotations: bool
    partial: bool
    known_copy: bool
    """It is one of the benchmark's known public copies."""
    mark: str | None
    """The label of every result on it, if it has ``differences``: "partial data" or "64 px copy", for example."""

    @property
    def data_copy(self) -> DataCopy:
        return DataCopy(**self.model_dump(include=set(DataCopy.model_fields)))


DATASET_FORMAT = FileFormat("dataset", 2, PreparedDataset)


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


def prepared_dataset(root: Path) -> PreparedDataset | None:
    """The record of a prepared folder, or None for any other. Other tools also write files of this name."""
    file = root / DATASET_FILE
    if not file.is_file():
        return None
    with file.open("rb") as opened:
        return DATASET_FORMAT.read_json(file) if b"fewsight-dataset" in opened.read(4096) else None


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
    """A name without case and punctuation."""
    return "".join(filter(str.isalnum, name.lower()))
