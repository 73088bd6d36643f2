"""Source layouts in which each image is a file: class folders, CSV lists and Stanford Cars' annotations."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from fewsight.core.errors import FewsightError, counted, some
from fewsight.core.progress import log
from fewsight.data.benchmarks import Benchmark
from fewsight.data.folders import is_image
from fewsight.data.label_files import LABEL_COLUMNS, PATH_COLUMNS
from fewsight.data.preparing.sources import SourceFile, SourceImage, reading
from fewsight.data.tables import read_columns

Box = tuple[float, float, float, float]

_LISTS = ("train.csv", "val.csv", "validation.csv", "test.csv")
_CAR_POOLS = {
    "cars_annos.mat": "car_ims",
    "cars_train_annos.mat": "cars_train",
    "cars_test_annos_withlabels.mat": "cars_test",
}


def in_class_folders(files: list[SourceFile], benchmark: Benchmark) -> Iterator[SourceImage]:
    @cache
    def class_of(folder: Path) -> str | None:
        """A folder's class. Omniglot's classes are two folders deep, as is a car with a slash in its name."""
        return benchmark.find(folder.parent.name + folder.name) or benchmark.find(folder.name)

    for file in _images(files):
        if label := class_of(file.path.absolute().parent):
            yield SourceImage(label, file.path.name, file.path, file.name)


def listed_in_csv(files: list[SourceFile], benchmark: Benchmark) -> Iterator[SourceImage]:
    """The images that CSV lists name. A class's split comes from the benchmark, whichever list names it."""
    images = defaultdict(list)
    for image in _images(files):
        images[image.path.name].append(image)
    by_position = _imagenet_by_position(files)
    for listing in (file for file in files if file.path.name.lower() in _LISTS):
        if _is_bare_list(listing):
            continue
        missing = []
        for name, label in read_columns(listing.path, {"path": PATH_COLUMNS, "label": LABEL_COLUMNS}, extra_cells=True):
            if (known := benchmark.find(label)) is None:
                raise FewsightError(f"{listing.name}: {label!r} is no class of {benchmark.name}.")
            tail = "/" + name.replace("\\", "/").removeprefix("./")
            found = images.get(tail.rpartition("/")[2], [])
            found = [image for image in found if image.path.as_posix().endswith(tail)] or found
            found = [image for image in found if benchmark.find(image.path.parent.name) == known] or found
            if found:
                yield SourceImage(known, found[0].path.name, found[0].path, found[0].name)
            elif original := by_position.get(PurePosixPath(tail).stem):
                yield SourceImage(known, PurePosixPath(tail).name, original.path, original.name)
            else:
                missing.append(name)
        if missing:
            log.warning(
                f"{listing.name}: lists {counted(len(missing), 'image')} that the source lacks: {some(missing, 3)}."
            )


def annotated_cars(files: list[SourceFile], benchmark: Benchmark) -> Iterator[SourceImage]:
    for file in (file for file in files if file.path.name in _CAR_POOLS and benchmark.numbered):
        from scipy.io import loadmat

        pool = _CAR_POOLS[file.path.name]
        images = {image.path.name: image for image in _images(files) if image.path.absolute().parent.name == pool}
        with reading(file, "Stanford Cars' annotations"):
            rows = loadmat(file.path, squeeze_me=True)["annotations"].reshape(-1)
            names = rows["relative_im_path" if pool == "car_ims" else "fname"]
            classes = dict(enumerate(benchmark.numbered, start=1))
            labels = {
                str(name).rpartition("/")[2]: classes[int(n)] for name, n in zip(names, rows["class"], strict=True)
            }
        for name in sorted(labels.keys() & images.keys()):
            yield SourceImage(labels[name], f"{pool}-{name}", images[name].path, images[name].name)


def bird_boxes(files: list[SourceFile]) -> dict[str, Box]:
    """CUB's bounding boxes as left, top, width and height, by the stem of the image's name."""
    tables = {file.path.name: file for file in files if file.path.name in ("images.txt", "bounding_boxes.txt")}
    if len(tables) < 2:
        return {}
    with reading(tables["images.txt"], "lines of an id and a path"):
        stems = {number: Path(name).stem for number, name in _lines(tables["images.txt"])}
    with reading(tables["bounding_boxes.txt"], "lines of an id from images.txt and x, y, width and height"):
        rows = _lines(tables["bounding_boxes.txt"])
        return {stems[number]: (float(x), float(y), float(w), float(h)) for number, x, y, w, h in rows}


def _imagenet_by_position(files: list[SourceFile]) -> dict[str, SourceFile]:
    """ImageNet's own files under Ravi and Larochelle's names, in which "n0153282900000005" is a class's fifth.

    They count from 1, through the files in the order of their numbers.
    """
    classes: dict[str, dict[int, SourceFile]] = defaultdict(dict)
    for image in _images(files):
        if match := re.fullmatch(r"(n\d{8})_(\d+)", image.path.stem):
            classes[match[1]].setdefault(int(match[2]), image)
    return {
        f"{name}{position:08}": images[number]
        for name, images in classes.items()
        for position, number in enumerate(sorted(images), start=1)
    }


def _lines(file: SourceFile) -> list[list[str]]:
    return [line.split() for line in file.path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def _is_bare_list(listing: SourceFile) -> bool:
    """Whether a list is like TIM's, which have no header, have numbers as labels, and come with class folders."""
    with listing.path.open("rb") as file:
        return file.readline(1000).rpartition(b",")[2].strip().isdigit()


def _images(files: list[SourceFile]) -> Iterator[SourceFile]:
    return (file for file in files if is_image(file.path))
