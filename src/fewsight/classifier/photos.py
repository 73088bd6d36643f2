"""How a labelled photo is known, in a gallery and in a file.

The forms in which users hand over photos.

The photos of a heap, without the copies that sorting it has made.
"""

import os
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fewsight.core.errors import FewsightError, counted, some
from fewsight.core.progress import log
from fewsight.core.recipe import Preprocessing
from fewsight.data.archives import is_archive, unpacked
from fewsight.data.folders import ClassFiles, Folder, is_image
from fewsight.data.images import ImageLike as ImageLike
from fewsight.data.images import fit_rule, read_image, unwrapped
from fewsight.data.label_files import ChosenColumns
from fewsight.data.labelled import WHOLE, LabelledData, open_data
from fewsight.data.listed import has_label_file
from fewsight.data.names import RECORD, UNKNOWN, UNSURE, text_key
from fewsight.data.pixel_rule import NEW_RULE, PixelRule

SIGNATURE, SKETCH = "signature", "sketch"


class SupportPhoto(NamedTuple):
    """One labelled photo. ``id`` is a digest of its pixels at the backbone's size."""

    name: str
    label: Any
    id: str


FRAMINGS = {"whole": 1.0, "centre": 0.72}  # the share of each side that is kept
GOOD = "good"  # the one class, for photos that come without a label
_MIN_NEEDED_SIZE = 224  # below it, the JPEG decoder's shortcut would show in the probabilities


@dataclass(frozen=True)
class Photo:
    """An image, and the name by which reports and ``update`` know it."""

    name: str
    image: ImageLike

    def picture(self, needed_size: int | None = None, rule: PixelRule = NEW_RULE) -> Image.Image:
        """Upright RGB; a JPEG far larger than ``needed_size`` comes smaller. Raises ``ImageError``."""
        name = Path(self.image) if isinstance(self.image, str | os.PathLike) else self.name
        return read_image(self.image, needed_size and max(needed_size, _MIN_NEEDED_SIZE), rule, name)


def rule_for(photos: Iterable[Photo], rule: PixelRule = NEW_RULE) -> PixelRule:
    """The classifier's rule once it has these photos too."""
    return fit_rule((photo.image for photo in photos), rule)


def input_crops(picture: Image.Image, preprocessing: Preprocessing, framings: Sequence[str]) -> np.ndarray:
    """The picture in each framing, stretched to the backbone's input: uint8 [V, S, S, 3]."""
    size, resample = preprocessing.image_size, Image.Resampling[preprocessing.interpolation.upper()]
    boxes = (framing_box(framing, *picture.size) for framing in framings)
    return np.stack([np.asarray(picture.resize((size, size), resample, box)) for box in boxes])


def framing_box(framing: str, width: int, height: int) -> tuple[float, float, float, float]:
    margin = (1 - FRAMINGS[framing]) / 2
    return margin * width, margin * height, (1 - margin) * width, (1 - margin) * height


def column_values(values: Any) -> Any:
    """The plain values of a table of one column, or of an Arrow array. Anything else is given back."""
    if hasattr(values, "column_names") or hasattr(values, "columns"):  # Arrow and Hugging Face; pandas and Polars
        names = list(getattr(values, "column_names", None) or values.columns)
        if len(names) != 1:
            raise FewsightError(f"Expected one column, but the table has {len(names)}: {some(map(str, names))}.")
        values = values[names[0]]
    if isinstance(values, np.ndarray) and values.shape[1:] == (1,):
        return values[:, 0]
    return values.to_pylist() if hasattr(values, "to_pylist") else values


def as_photos(images: Iterable[Any], taken: Container[str] = ()) -> list[Photo]:
    """Paths are named as given; images in memory are numbered, past the names that are ``taken``."""
    one_array = isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (3, 4)
    one_file = isinstance(images, str | bytes | os.PathLike | Image.Image) or hasattr(images, "readinto")
    one_record = isinstance(images, Mapping) and ("bytes" in images or "path" in images)
    if one_array or one_file or one_record:
        raise FewsightError("Expected a list of images. For a single image, write [image].")
    free = (name for name in map("image {}".format, count()) if name not in taken)
    plain = map(unwrapped, column_values(images))
    return [Photo(os.fspath(image) if isinstance(image, str | os.PathLike) else next(free), image) for image in plain]


def labelled_photos(
    source: Path,
    label_column: str | None = None,
    path_column: str | None = None,
    known: Iterable[Any] = (),
    split: str = "train",
) -> tuple[list[Photo], list[Any]]:
    """The photos and labels of a folder, an archive or a label file; of its ``split``, if it has splits.

    A label that looks like one of the ``known`` classes is given as that class.
    """
    # A label from Python may be 7, where a file can only say "7". A text comes last, and so wins.
    classes_named = {text_key(str(label)): label for label in sorted(known, key=lambda each: isinstance(each, str))}
    classes = _chosen_part(open_data(source, label_column, path_column, classes_named), split)
    if empty := [name for name, paths in classes.files.items() if not paths]:
        log.warning(f"{classes.place}: left out, having no images: {some(empty)}.")
    rows = classes.labelled()
    if (classes.folder / RECORD).exists() and (left := [name for name in (UNSURE, UNKNOWN) if name in classes.files]):
        log.info(f"{classes.place}: passing over {' and '.join(left)}, where `fewsight sort` left photos of no class.")
        rows = [row for row in rows if row.label not in left]
    labels = [text_key(row.label) for row in rows]
    names = sorted(set(labels))
    log.info(f"{classes.place}: {counted(len(rows), 'photo')} in {counted(len(names), 'class')}: {some(names, 8)}.")
    return [Photo(row.name, row.path) for row in rows], [classes_named.get(label, label) for label in labels]


def good_photos(
    source: Path,
    label_column: str | None = None,
    path_column: str | None = None,
    label: Any = GOOD,
    split: str = "train",
) -> tuple[list[Photo], list[Any]]:
    """The same for a one-class classifier, which also takes loose photos, as ``label``: one, a folder or an archive."""
    if source.is_file() and is_image(source):
        return loose_photos([str(source)]), [label]
    if source.is_dir() or is_archive(source):
        folder = Folder(source if source.is_dir() else unpacked(source), str(source))
        if any(map(is_image, folder.files)) and not has_label_file(folder, ChosenColumns(label_column, path_column)):
            if inner := [each.name for each in folder.folders if each.has_images]:
                raise FewsightError(
                    f"{source}: it holds both photos and folders of them ({some(inner)}). Keep the good photos in a "
                    "folder of their own, and name that."
                )
            photos = loose_photos([str(source)])
            return photos, [label] * len(photos)
    return labelled_photos(source, label_column, path_column, [] if label == GOOD else [label], split)


def loose_photos(paths: Iterable[str]) -> list[Photo]:
    """Files as given, and the images below folders and inside archives, in order."""
    photos = []
    for name in paths:
        path = Path(name)
        if not (path.is_dir() or is_archive(path)):
            photos.append(Photo(name, name))
            continue
        folder = Folder(path if path.is_dir() else unpacked(path), str(path))
        if not folder.images:
            raise FewsightError(f"{name}: the {'folder' if path.is_dir() else 'archive'} holds no images.")
        photos += [Photo(folder.place_of(file), str(file)) for file in folder.images]
    return photos


def _chosen_part(data: LabelledData, split: str) -> ClassFiles:
    if not data.splits:
        return data.classes()
    if split == "train" and WHOLE in data.parts:
        log.warning(f"{data}: all its rows are used, also those that it marks as {' or '.join(data.splits[1:])}.")
        return data.classes()
    if split == "test" and split not in data.splits and "val" in data.splits:
        split = "val"
    classes, others = data.classes(split), [other for other in data.splits if other != split]
    for other in others:
        theirs = None
        with suppress(FewsightError):  # a fault in a split that is not used stops nothing
            theirs = data.classes(other).files
        # A few-shot benchmark has other classes in each split, and any of them may be the one that is meant.
        if theirs and set(map(text_key, theirs)).isdisjoint(map(text_key, classes.files)):
            raise FewsightError(f"{data}: this holds splits, not classes. Name one, such as {classes.place}.")
    if others:
        log.info(f"{data}: using the {split} split, and passing over {' and '.join(others)}.")
    return classes


def unlabelled_photos(paths: Iterable[str], outputs: Collection[Path] = ()) -> list[Photo]:
    """Each file once. Those in ``outputs`` are passed over, and so is a sorted folder that lies below a path."""
    real, is_sorted = cache(Path.resolve), cache(lambda folder: (folder / RECORD).exists())
    outputs = set(map(real, outputs))

    @cache
    def is_output(folder: Path, named: Path) -> bool:
        below = (each for each in (folder, *folder.parents) if named in each.parents)
        return any(map(is_sorted, below)) or not outputs.isdisjoint([real(folder), *real(folder).parents])

    photos: dict[tuple[Path, str], Photo] = {}
    passed_over = []
    for path in paths:
        for photo in loose_photos([path]):
            file = file_of(photo)
            if is_output(file.parent, Path(path)):
                passed_over.append(photo.name)
            else:
                photos.setdefault((real(file.parent), file.name), photo)
    if passed_over and not photos:
        raise FewsightError(
            f"All of these photos are in sorted folders already: {some(passed_over, 3)}. "
            "To sort them again, name their own folder, and a new one to sort into."
        )
    if passed_over:
        log.info(f"Passed over {counted(len(passed_over), 'photo')} in sorted folders, such as {passed_over[0]}.")
    return list(photos.values())


def file_of(photo: Photo) -> Path:
    assert isinstance(photo.image, str | os.PathLike)
    return Path(photo.image)
