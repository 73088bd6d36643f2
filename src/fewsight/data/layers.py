"""From an opened image, through its colour, alpha and profile, to 8-bit sRGB."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

from fewsight.data import image_files
from fewsight.data.image_errors import ImageError
from fewsight.data.pixel_rule import FEWEST_LEVELS, PixelRule, opacity_levels


class Decoded(NamedTuple):
    """``remarks`` are what the user should hear. ``by_rule`` says that another pixel rule may give another picture."""

    picture: Image.Image
    remarks: list[str]
    by_rule: bool


@dataclass
class Layers:
    """An upright image before the pixel rule. ``colour`` is 8-bit, or else deep values [H, W, 1 or 3]."""

    colour: Image.Image | np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None
    pages: int = 1
    lost_bits: bool = False


def file_layers(image: Image.Image, rule: PixelRule) -> Layers:
    profile, pages, bits = image.info.get("icc_profile"), image_files.page_count(image), image_files.stored_bits(image)
    deep_colour, clear = image_files.has_deep_colour(image), image.info.get("transparency")
    if deep_colour and rule.version > 1:
        layers = _deep_layers(image_files.deep_colour(image), clear, rule)
    elif image_files.has_deep_grey(image) and rule.version > 1:
        layers = _deep_layers(np.asarray(image_files.upright(image))[..., None], clear, rule)
    elif image_files.has_deep_grey(image):
        values = np.asarray(image_files.upright(image))
        grey = np.rint(np.nan_to_num(values * np.float32(255 if image.mode == "F" else 1 / 257))).clip(0, 255)
        if clear is not None:
            grey[values == clear] = 255
        layers = Layers(Image.fromarray(grey.astype(np.uint8)).convert("RGB"), lost_bits=True)
    else:
        layers = _plain_layers(image_files.upright(image), lost_bits=deep_colour or bits > 8)
    layers.profile, layers.pages = profile, pages
    return layers


def array_layers(array: np.ndarray, name: str | Path, rule: PixelRule) -> Layers:
    deep = array.dtype != np.uint8
    if deep and rule.version > 1:
        return _deep_layers(array, None, rule)
    if deep:
        white = 1 if array.dtype.kind in "fb" else 65535 if array.dtype == np.uint16 else 255
        if not 0 <= array.min() <= array.max() <= white:
            raise ImageError(name, f"an array of {array.dtype} must hold numbers from 0 to {white}")
        array = np.rint(array * np.float32(255 / white)).astype(np.uint8)
    return _plain_layers(_pillow_image(array), lost_bits=deep)


def _plain_layers(image: Image.Image, lost_bits: bool) -> Layers:
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = np.asarray(image.getchannel("A"))
    return Layers(image.convert("CMYK" if image.mode == "CMYK" else "RGB"), alpha, lost_bits=lost_bits)


def _deep_layers(array: np.ndarray, clear: object, rule: PixelRule) -> Layers:
    """From [H, W, 1 to 4], where an even number of channels ends in alpha. Pixels equal to ``clear`` do not show."""
    values, alpha = array.astype(np.result_type(array.dtype, np.float32)), None
    if values.shape[2] % 2 == 0:
        values, alpha = values[..., :-1], rule.opacity(opacity_levels(values[..., -1]))
    elif clear is not None:
        alpha = rule.opacity(np.where((values == clear).all(2), 0, 255).astype(np.uint8))
    values[~(np.abs(values) < 1e30)] = np.nan  # infinities, and the largest float as a mark for no data
    if alpha is not None:
        values[alpha == 0] = np.nan
    return Layers(values, alpha)


def flattened(layers: Layers, rule: PixelRule) -> Decoded:
    colour, remarks, by_rule = layers.colour, [], False
    if layers.pages > 1:
        remarks.append(f"only the first of its {layers.pages} pages is used")
    if isinstance(colour, np.ndarray):
        levels, remark = rule.levels(colour)
        colour, by_rule = _pillow_image(levels).convert("RGB"), True
        remarks += filter(None, [remark])
    picture = _to_srgb(colour, layers.profile)
    hides_some = layers.alpha is not None and layers.alpha.min() < 255
    if layers.alpha is not None and hides_some:
        alpha = rule.opacity(layers.alpha)
        behind = rule.background(np.asarray(picture), alpha)
        picture = Image.composite(picture, Image.new("RGB", picture.size, behind), Image.fromarray(alpha))
        by_rule = by_rule or behind != "white" or alpha is not layers.alpha
    if (layers.lost_bits or hides_some) and np.ptp(np.asarray(picture), axis=(0, 1)).max() < FEWEST_LEVELS:
        cause = "once it is cut to 8 bits" if layers.lost_bits else "on its background"
        advice = ", by this model's older way of reading images; a new one keeps its contrast"
        remarks.append(f"it is nearly blank {cause}{advice if rule.version == 1 else ''}")
    return Decoded(picture, remarks, by_rule)


def _pillow_image(array: np.ndarray) -> Image.Image:
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        try:
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
            return converted or image
        except ImageCms.PyCMSError:
            pass  # viewers also ignore a profile that is broken or does not fit the pixels
    return image if image.mode == "RGB" else image.convert("RGB")
