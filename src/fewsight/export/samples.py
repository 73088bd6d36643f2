"""The pictures that an exported file is calibrated and checked on."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageOps

from fewsight.classifier.fitted import Fitted
from fewsight.classifier.gallery import SIGNATURE
from fewsight.classifier.inputs import Photo
from fewsight.classifier.thumbnails import shrunk
from fewsight.core.errors import FewsightError, printable
from fewsight.data.images import ImageError
from fewsight.runtime.progress import log

Item = TypeVar("Item")

_TRIALS = ((1, 301, 187), (2, 24, 40), (5, 240, 320))  # batch, height, width
_MOST_CALIBRATED, _MOST_COMPARED = 24, 200
_MOST_COPIES, _FEWEST_COPIES = 100, 32
_LONGEST_SIDE = 640


class Samples(NamedTuple):
    """uint8 pictures [H, W, 3]."""

    calibration: list[np.ndarray]
    comparison: list[np.ndarray]


def trial_batches(fitted: Fitted) -> Iterator[list[Image.Image]]:
    """Labelled photos, as far as the file keeps them, at several sizes; and noise, which should be unknown."""
    gallery, random = fitted.gallery, np.random.default_rng(0)

    def picture(row: int) -> Image.Image:
        thumbnail = gallery.thumbnails.get(gallery.entries[row].id)
        return _opened(thumbnail) if thumbnail else Image.fromarray(gallery.tensors[SIGNATURE][row].numpy())

    for count, height, width in _TRIALS:
        pictures = [
            Image.fromarray(noise) for noise in random.integers(256, size=(count, height, width, 3), dtype=np.uint8)
        ]
        if gallery.entries:
            rows = random.integers(len(gallery.entries), size=count - 1 if count > 2 else count)
            pictures[: len(rows)] = [picture(row).resize((width, height)) for row in rows]
        yield pictures


def own_samples(fitted: Fitted) -> Samples:
    """The classifier knows its own photos too well to change its mind on them, so altered copies are compared."""
    pictures = [_opened(each) for each in _spread(list(fitted.gallery.thumbnails.values()), _MOST_COPIES)]
    if not pictures:
        raise FewsightError("This classifier keeps no thumbnails to calibrate on. Name some photos with --photos.")
    random = np.random.default_rng(0)
    copies = [_altered(pictures[n % len(pictures)], random) for n in range(max(len(pictures), _FEWEST_COPIES))]
    return Samples(list(map(np.asarray, _spread(pictures, _MOST_CALIBRATED))), list(map(np.asarray, copies)))


def given_samples(fitted: Fitted, photos: Sequence[Photo]) -> Samples:
    """An unreadable photo is passed over."""
    pictures = []
    for photo in _spread(photos, _MOST_COMPARED):
        try:
            pictures.append(np.asarray(shrunk(fitted.picture(photo), _LONGEST_SIDE)))
        except ImageError as error:
            log.warning(printable(f"Skipped {error}"))
    if not pictures:
        raise FewsightError("None of the photos to calibrate on can be read.")
    return Samples(_spread(pictures, _MOST_CALIBRATED), pictures)


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spaced ones, since neighbours are often of one class."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _opened(thumbnail: bytes) -> Image.Image:
    return Image.open(io.BytesIO(thumbnail), formats=["JPEG"]).convert("RGB")


def _altered(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Mirrored, and cut by up to a fifth at each edge."""
    left, top, right, bottom = (random.uniform(0, 0.2, 4) * np.tile(picture.size, 2)).astype(int).tolist()
    return ImageOps.mirror(ImageOps.crop(picture, (left, top, right, bottom)))
