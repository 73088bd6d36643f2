"""Decoding one image, in any form, to upright 8-bit sRGB, and scaling it to a square."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import IO, Any, TypeVar

import numpy as np
from PIL import Image

from fewsight.config.schema import Preprocessing
from fewsight.core.errors import FewsightError
from fewsight.data import image_files
from fewsight.data.image_errors import ImageError as ImageError
from fewsight.data.image_errors import ImageTooLarge as ImageTooLarge
from fewsight.data.image_files import MAX_PIXELS
from fewsight.data.layers import Decoded, array_layers, file_layers, flattened
from fewsight.data.pixel_rule import NEW_RULE, PixelRule
from fewsight.runtime.progress import log

Result = TypeVar("Result")
ImageLike = str | os.PathLike[str] | bytes | IO[bytes] | Mapping[str, Any] | Image.Image | np.ndarray

_CHANNELS = (1, 3, 4)
_TOO_LARGE = f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels"
_LOADING = Lock()  # a caller may list one Pillow image or open file twice, and two threads must not read it at once


def read_image(
    image: ImageLike, needed_size: int | None = None, rule: PixelRule = NEW_RULE, name: str | Path | None = None
) -> Image.Image:
    """The image as upright 8-bit sRGB. With ``needed_size``, a much larger JPEG is decoded at a lower scale.

    Messages call it by its ``name``, which is by default its path.
    """
    name = name or str(image)
    decoded = decode_image(image, name, needed_size, rule)
    for remark in decoded.remarks:
        log.warning(f"{name}: {remark}.")
    return decoded.picture


def decode_image(
    image: ImageLike, name: str | Path, needed_size: int | None = None, rule: PixelRule = NEW_RULE
) -> Decoded:
    """As ``read_image``, but the remarks are left to the caller."""
    with _opened(image, name) as opened:
        if isinstance(opened, np.ndarray):
            layers = array_layers(opened, name, rule)
        else:
            if needed_size and opened is not image:
                # Three times what is needed: the resampling filter then hides the JPEG decoder's coarser one.
                opened.draft(None, (3 * needed_size, 3 * needed_size))
            layers = file_layers(opened, rule)
    return flattened(layers, rule)


def fit_rule(images: Iterable[ImageLike], rule: PixelRule = NEW_RULE) -> PixelRule:
    """The rule, settled by the deep ones among the images. Unreadable ones are left for their decoding to report."""

    def deep_values() -> Iterator[np.ndarray]:
        for image in images:
            layers = None
            with suppress(ImageError), _opened(image, "") as opened:
                if isinstance(opened, np.ndarray):
                    layers = array_layers(opened, "", rule)
                elif image_files.has_deep_grey(opened) or image_files.has_deep_colour(opened):
                    layers = file_layers(opened, rule)
            if layers and isinstance(layers.colour, np.ndarray):
                yield layers.colour

    return rule.fitted_to(deep_values())


def to_square(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """An RGB image as uint8 [S, S, 3], where S is the decoded size."""
    width, height = image.size
    box = None
    if preprocessing.resize == "short_side":
        side = min(width, height)
        box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    size = preprocessing.decoded_size
    return np.asarray(image.resize((size, size), Image.Resampling[preprocessing.interpolation.upper()], box))


def all_readable(outcomes: list[Result | ImageError], most_shown: int | None = None) -> list[Result]:
    """The results, or one error that names all the images that gave none."""
    errors = [outcome for outcome in outcomes if isinstance(outcome, ImageError)]
    if len(errors) == 1:
        raise errors[0]
    if errors:
        lines = [f"  {error}" for error in errors[:most_shown]]
        if len(errors) > len(lines):
            lines.append(f"  and {len(errors) - len(lines)} more")
        raise FewsightError("\n".join([f"{len(errors)} images cannot be read:", *lines]))
    return [outcome for outcome in outcomes if not isinstance(outcome, ImageError)]


def unwrapped(image: Any) -> Any:
    """The bytes of an open file, or what Hugging Face's ``{"bytes", "path"}`` holds. Any other form stays."""
    if isinstance(image, Mapping):
        return image.get("bytes") or image.get("path") or image
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if hasattr(image, "read") and not getattr(image, "closed", False):
        with _LOADING:
            if image.seekable():
                image.seek(0)
            return image.read()
    return image


def as_pixels(image: Any, name: str | Path) -> np.ndarray:
    """An array or a tensor of real numbers as [H, W, 1, 3 or 4]. It may have no channels, or have them first."""
    array = np.asarray(image.detach().cpu() if hasattr(image, "detach") else image)
    if array.ndim == 3 and array.shape[2] not in _CHANNELS and array.shape[0] in _CHANNELS:
        array = array.transpose(1, 2, 0)
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)):
        raise ImageError(name, f"expected an array [height, width] or [height, width, 3], not {list(array.shape)}")
    if array.dtype.kind not in "fbiu":
        raise ImageError(name, f"expected an array of numbers, not of {array.dtype}")
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise ImageTooLarge(name, _TOO_LARGE)
    return np.atleast_3d(array)


@contextmanager
def _opened(image: Any, name: str | Path) -> Iterator[Image.Image | np.ndarray]:
    """A Pillow image that may not be decoded yet, or an array. Whatever fails meanwhile is an ``ImageError``."""
    with _failing_as(name):
        image = unwrapped(image)
        if isinstance(image, str | os.PathLike) and Path(image).suffix == ".npy":
            yield as_pixels(np.load(image, mmap_mode="r", allow_pickle=False), name)
        elif isinstance(image, str | os.PathLike | bytes):
            with io.BytesIO(image) if isinstance(image, bytes) else Path(image).open("rb") as file:
                yield _within_limit(_content(file if file.seekable() else io.BytesIO(file.read()), name))
        elif isinstance(image, Image.Image):
            with _LOADING:
                yield _within_limit(image)
        elif hasattr(image, "__array__"):
            yield as_pixels(image, name)
        else:
            raise ImageError(name, f"expected a path, bytes, a PIL image or an array, not {type(image).__name__}")


def _content(file: IO[bytes], name: str | Path) -> Image.Image:
    if image := image_files.open_file(file):
        return image
    raise ImageError(name, image_files.why_unopened(file, name))


def _within_limit(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


@contextmanager
def _failing_as(name: str | Path) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageTooLarge(name, _TOO_LARGE) from None
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise ImageError(name, f"cannot be read: {error.strerror}") from None
    except Exception as error:  # each of Pillow's decoders fails in ways of its own
        raise ImageError(name, f"the image is truncated or damaged ({str(error).strip()})") from None
