"""The pixel rule: how high-bit-depth values (16-bit, signed, float) and transparency are converted to 8-bit RGB."""

from collections.abc import Iterable
from statistics import median
from typing import Literal

import numpy as np

from fewsight.core.settings import Settings

Range = tuple[float, float]

MIN_CONTRAST = 16  # of 255: a picture with less contrast than this is nearly blank
_FULL_SCALES = (1, 255, 65535)
_OVERSHOOT = 0.02  # of the full scale: resampling leaves floats a little outside it
_EIGHT_BIT_STEPS = (257, 256, 1 / 255)  # what programs multiply 8-bit levels by
_NO_DATA = (0, 65535, -32768, 32767, -9999)  # the usual no-data values of sensors and maps
_NEARLY_WHITE = 224
_MIN_VISIBLE_FRACTION = 0.05  # of the opaque pixels, which must be visible against white


class PixelRule(Settings):
    """The conversion to 8 bits that a classifier or a run stores, so that later images are read like its own.

    Version 1 divides by the dtype's full scale and uses a white background. Version 2 is ``settled`` once it has been
    fitted to high-bit-depth images. If those use only a small part of their scale, ``window`` is their value range.
    """

    version: Literal[1, 2] = 2
    settled: bool = False
    window: Range | None = None

    def fit(self, images: Iterable[np.ndarray]) -> "PixelRule":
        """The rule fitted to high-bit-depth images, each [H, W, C]. A settled rule, or version 1, does not change."""
        if self.settled or self.version == 1:
            return self
        found = (_value_range(values) for values in images if original_8_bit(values) is None)
        ranges = [each for each in found if each]
        if not ranges:
            return self
        window = min(low for low, _ in ranges), max(high for _, high in ranges)
        scale = _full_scale(*window)
        # A 14-bit sensor fills only 1/4 of the 16-bit scale.
        min_fraction = 1 / 4 if scale == 65535 else MIN_CONTRAST / 255
        uses_full_scale = (
            scale is not None
            and all(_full_scale(*each) == scale for each in ranges)
            and median(high - low for low, high in ranges) > min_fraction * scale
        )
        return PixelRule(settled=True, window=None if uses_full_scale or window[0] == window[1] else window)

    def to_uint8(self, values: np.ndarray) -> tuple[np.ndarray, str | None]:
        """Convert floats [H, W, C], with NaN for missing values, to uint8. Also returns a warning, if there is one."""
        if (original := original_8_bit(values)) is not None:
            return original, None
        if (found := _value_range(values)) is None:
            return np.zeros(values.shape, np.uint8), "it holds no finite value, so it is black"
        low, high = found
        scale, warning = _full_scale(low, high), None
        if self.window is None and scale and (high == low or high - low >= scale * MIN_CONTRAST / 255):
            return _rounded(255 * _normalised(values, (0, scale))), None
        window = self.window or ((0, scale) if scale else found)
        if self.window is None:
            warning = f"its values ({low:g} to {high:g}) were stretched, unlike those of the labelled images"
        elif high < window[0] or low > window[1]:
            warning = (
                f"its values ({low:g} to {high:g}) lie outside those of the labelled images ({window[0]:g} to "
                f"{window[1]:g}), so it keeps its pattern but not its level"
            )
        # Average two scalings: the image's own range keeps contrast, and the shared window keeps absolute level.
        return _rounded(127.5 * (_normalised(values, found) + _normalised(values, window))), warning

    def background(self, colour: np.ndarray, alpha: np.ndarray) -> str:
        """The background for ``colour``, uint8 [H, W, 3]: white, or black if nearly all opaque pixels are white."""
        if self.version == 1:
            return "white"
        visible = alpha.sum(where=colour.min(2) < _NEARLY_WHITE)
        return "black" if visible < _MIN_VISIBLE_FRACTION * alpha.sum() else "white"

    def opacity(self, alpha: np.ndarray) -> np.ndarray:
        """Alpha as uint8 [H, W]. An alpha channel that would hide everything is taken as unused, or as a 0/1 mask."""
        top = int(alpha.max())
        if self.version == 1 or top >= MIN_CONTRAST:
            return alpha
        return alpha * np.uint8(255 // top) if top else np.full_like(alpha, 255)


DEFAULT_RULE = PixelRule()
"""The rule for stored classifiers and runs of format version 1, which record none."""


def alpha_to_uint8(alpha: np.ndarray) -> np.ndarray:
    """An alpha channel of any type, as uint8."""
    top = float(np.nan_to_num(alpha).max())
    return _rounded(255 * _normalised(alpha, (0, _full_scale(0, top) or top)))


def original_8_bit(values: np.ndarray) -> np.ndarray | None:
    """The 8-bit image of which these values are a scaled copy, or None if they are not one."""

    def on_grid(part: np.ndarray, step: float) -> bool:
        levels = part / step
        return not (np.abs(levels - np.rint(levels).clip(0, 255)) > 1e-3).any()

    for step in _EIGHT_BIT_STEPS:
        # Checking a few pixels first rules out most images quickly.
        sample_on_grid = on_grid(values[::16, ::16], step)
        if sample_on_grid and on_grid(values, step) and _highest(values) - _lowest(values) > step / 2:
            return _rounded(values / step)
    return None


def _value_range(values: np.ndarray) -> Range | None:
    """The lowest and highest value, without dead pixels and no-data marks. None if no value is finite."""
    measured = np.where(np.isin(values, _NO_DATA), np.nan, values)
    low, high = _lowest(measured), _highest(measured)
    if high > low:
        margin = 4 * (high - low)
        values = np.where((values < low - margin) | (values > high + margin), np.nan, values)
    # Ignore isolated pixels: a value counts only if a whole 2 × 2 block reaches it.
    corners = [values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:]]
    low, high = _lowest(np.maximum.reduce(corners)), _highest(np.minimum.reduce(corners))
    if not high > low:  # thin lines on a flat background
        low, high = _lowest(values), _highest(values)
    return (low, high) if high >= low else None


def _full_scale(low: float, high: float) -> int | None:
    """The value of white, if the range fits a usual scale."""
    for top in _FULL_SCALES:
        overshoot = _OVERSHOOT * min(top, 255)
        if -overshoot <= low and high <= top + overshoot:
            return top
    return None


def _normalised(values: np.ndarray, between: Range) -> np.ndarray:
    """Map the range ``between`` linearly to [0, 1], and clip."""
    low, high = between
    return ((values - low) / (high - low)).clip(0, 1) if high > low else np.full_like(values, 0.5)


def _rounded(levels: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(levels)).astype(np.uint8)


def _lowest(values: np.ndarray) -> float:
    return float(np.fmin.reduce(values, axis=None, initial=np.inf))


def _highest(values: np.ndarray) -> float:
    return float(np.fmax.reduce(values, axis=None, initial=-np.inf))
