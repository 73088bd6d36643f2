"""Sets of labelled photos, as the scripts take them on their command lines."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewsight.data.folders import list_classes


class PhotoSet(NamedTuple):
    name: str
    paths: list[Path]
    labels: list[str]


def photo_set(text: str) -> PhotoSet:
    """From NAME=FOLDER:CLASSES:PHOTOS: the first classes of a folder, with at most that many photos of each."""
    name, where = text.split("=", 1)
    folder, classes, photos = where.rsplit(":", 2)
    random, paths, labels = np.random.default_rng(0), [], []
    for label, files in list(list_classes(Path(folder)).files.items())[: int(classes)]:
        chosen = [files[place] for place in random.permutation(len(files))[: int(photos)]]
        paths += chosen
        labels += [label] * len(chosen)
    return PhotoSet(name, paths, labels)


def shuffled_classes(photos: PhotoSet, random: np.random.Generator) -> list[list[int]]:
    """The rows of each class, in a random order."""
    labels = np.array(photos.labels)
    return [random.permutation(np.flatnonzero(labels == label)).tolist() for label in dict.fromkeys(photos.labels)]


def slice_each(classes: list[list[int]], start: int, stop: int | None) -> list[int]:
    """The rows ``start`` to ``stop`` of every class, as one list."""
    return [row for rows in classes for row in rows[start:stop]]


def split(photos: PhotoSet, shots: int, seed: int) -> tuple[list[int], list[int]]:
    """The rows to fit on, and the rest."""
    classes = shuffled_classes(photos, np.random.default_rng(seed))
    return slice_each(classes, 0, shots), slice_each(classes, shots, None)
