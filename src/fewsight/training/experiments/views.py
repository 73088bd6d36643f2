"""Copies of a data set that show only each image's foreground, or only its background."""

import math
import re
import shutil
from pathlib import Path

from fewsight.core.errors import FewsightError, counted
from fewsight.core.files import PARTIAL_SUFFIX, short_digest
from fewsight.core.progress import log, track
from fewsight.core.recipe import Data
from fewsight.data.images import read_image
from fewsight.data.label_files import PATH_COLUMNS
from fewsight.data.splits import training_splits
from fewsight.data.tables import read_columns

Edges = tuple[int, int, int, int]

_COLUMNS = {
    "path": PATH_COLUMNS,
    "x": ("x", "left"),
    "y": ("y", "top"),
    "width": ("width", "w"),
    "height": ("height", "h"),
}
_MIN_SIDE = 8  # pixels
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def read_boxes(file: Path) -> dict[str, list[float]]:
    """Left, top, width and height in pixels, by the last two parts of the image's path without its suffix."""
    if not file.is_file():
        raise FewsightError(f"{file}: there is no such file.")
    rows, boxes = read_columns(file, _COLUMNS), dict[str, list[float]]()
    with_commas = [cell for row in rows for cell in row[1:] if "," in cell]
    if with_commas and all(map(_MAYBE_THOUSANDS.fullmatch, with_commas)):
        raise FewsightError(
            f"{file}: the comma in {with_commas[0]} may mark thousands or decimals. Write the numbers without commas."
        )
    for name, *cells in rows:
        try:
            box = [float(cell.replace(",", ".")) for cell in cells]
        except ValueError:
            box = [math.nan]
        if not all(map(math.isfinite, box)):
            raise FewsightError(f"{file}: the box of {name} must be four numbers, not {', '.join(cells)}.")
        if boxes.setdefault(_key(Path(name.replace("\\", "/"))), box) != box:
            raise FewsightError(f"{file}: {name} has two different boxes. Keep one for each image.")
    return boxes


def views_folder(data: Path, boxes: dict[str, list[float]], out: Path) -> Path:
    return out / "views" / short_digest([str(data.resolve()), boxes])


def make_views(data: Path, boxes: dict[str, list[float]], source: Path, folder: Path) -> None:
    """Write ``folder/{foreground,background}/<split>/<class>/``. Both have the same images and episodes."""
    if folder.exists():
        return
    partial, left_out = folder.with_suffix(PARTIAL_SUFFIX), 0
    shutil.rmtree(partial, ignore_errors=True)
    splits = training_splits(data, Data()).items()
    images = [
        (Path(split, name), path) for split, part in splits for name, paths in part.files.items() for path in paths
    ]
    with track("Cropping", len(images)) as advance:
        for number, (home, path) in enumerate(images):
            if _key(path) not in boxes:
                raise FewsightError(f"{source}: there is no box for {path}.")
            image = read_image(path)
            parts = regions(boxes[_key(path)], *image.size)
            if not parts:
                left_out += 1
            for view, edges in parts.items():
                (partial / view / home).mkdir(parents=True, exist_ok=True)
                image.crop(edges).save(partial / view / home / f"{number:07}.png", compress_level=1)
            advance(1)
    if left_out == len(images):
        raise FewsightError(
            f"{source}: no box leaves {_MIN_SIDE} pixels both inside and beside it. Are they in pixels?"
        )
    log.info(f"Left out {counted(left_out, 'image')} with under {_MIN_SIDE} pixels of foreground or background.")
    partial.replace(folder)


def regions(box: list[float], width: int, height: int) -> dict[str, Edges]:
    """The box, and the largest rectangle beside it. Neither, if one of them is too thin."""
    left, right = (min(max(round(x), 0), width) for x in (box[0], box[0] + box[2]))
    top, bottom = (min(max(round(y), 0), height) for y in (box[1], box[1] + box[3]))
    beside = [(0, 0, left, height), (right, 0, width, height), (0, 0, width, top), (0, bottom, width, height)]
    found = {"foreground": (left, top, right, bottom), "background": max(beside, key=lambda e: math.prod(_sides(e)))}
    return found if all(min(_sides(edges)) >= _MIN_SIDE for edges in found.values()) else {}


def _sides(edges: Edges) -> tuple[int, int]:
    return edges[2] - edges[0], edges[3] - edges[1]


def _key(path: Path) -> str:
    return f"{path.parent.name}/{path.stem}"
