"""How deep values (16 bits, signed, floats) and transparency become the 8-bit colour that a backbone sees."""

from collections.abc import Iterable
from statistics import median
from typing import Literal

import numpy as np

from fewsight.core.settings import Settings

Range = tuple[float, float]

MIN_LEVELS = 16  # of 255: a picture with less contrast than this is nearly blank
_FULL_SCALES = (1, 255, 65535)
_OVERSHOOT = 0.02  # of the full scale: resampling leaves floats a little outside it
_EIGHT_BIT_STEPS = (257, 256, 1 / 255)  # what programs multiply 8-bit levels by
_NO_DATA = (0, 65535, -32768, 32767, -9999)  # what cameras and maps put where they measured nothing
_NEARLY_WHITE = 224
_MIN_INK = 0.05  # the share of a drawing that must show against white


class PixelRule(Settings):
    """The rule that a classifier or a run keeps, so that later images are read as its own were.

    Version 1 divides by the type's full scale and puts white behind everything. Version 2 is ``settled`` once it has
    seen deep images. If those used only a little of their scale, ``window`` holds their lowest and highest value.
    """

    version: Literal[1, 2] = 2
    settled: bool = False
    window: Range | None = None

    def fitted_to(self, images: Iterable[np.ndarray]) -> "PixelRule":
        """The rule settled by these deep images, each [H, W, C]. A settled rule, or version 1, does not change."""
        if self.settled or self.version == 1:
            return self
        found = (_value_range(values) for values in images if original_levels(values) is None)
        ranges = [each for each in found if each]
        if not ranges:
            return self
        window = min(low for low, _ in ranges), max(high for _, high in ranges)
        scale = _full_scale(*window)
        # In 16 bits, a quarter of the scale is all that a sensor of 14 bits fills.
        enough = 1 / 4 if scale == 65535 else MIN_LEVELS / 255
        photographs = (
            scale is not None
            and all(_full_scale(*each) == scale for each in ranges)
            and median(high - low for low, high in ranges) > enough * scale
        )
        return PixelRule(settled=True, window=None if photographs or window[0] == window[1] else window)

    def levels(self, values: np.ndarray) -> tuple[np.ndarray, str | None]:
        """Floats [H, W, C], with NaN where there is nothing, as uint8; and a remark, if the user should hear one."""
        if (original := original_levels(values)) is not None:
            return original, None
        if (found := _value_range(values)) is None:
            return np.zeros(values.shape, np.uint8), "it holds no finite value, so it is black"
        low, high = found
        scale, remark = _full_scale(low, high), None
        if self.window is None and scale and (high == low or high - low >= scale * MIN_LEVELS / 255):
            return _rounded(255 * _position(values, (0, scale))), None
        window = self.window or ((0, scale) if scale else found)
        if self.window is None:
            remark = f"its values ({low:g} to {high:g}) were stretched, unlike those of the labelled images"
        elif high < window[0] or low > window[1]:
            remark = (
                f"its values ({low:g} to {high:g}) lie outside those of the labelled images ({window[0]:g} to "
                f"{window[1]:g}), so it keeps its pattern but not its level"
            )
        # The image's own range keeps its contrast, and the shared window keeps warm apart from hot.
        return _rounded(127.5 * (_position(values, found) + _position(values, window))), remark

    def background(self, colour: np.ndarray, alpha: np.ndarray) -> str:
        """What to put behind ``colour``, uint8 [H, W, 3]: white, unless nearly all that shows is white too."""
        if self.version == 1:
            return "white"
        ink = alpha.sum(where=colour.min(2) < _NEARLY_WHITE)
        return "black" if ink < _MIN_INK * alpha.sum() else "white"

    def opacity(self, alpha: np.ndarray) -> np.ndarray:
        """uint8 [H, W]. A channel that would hide everything was left unfilled, or holds a mask of 0 and 1."""
        top = int(alpha.max())
        if self.version == 1 or top >= MIN_LEVELS:
            return alpha
        return alpha * np.uint8(255 // top) if top else np.full_like(alpha, 255)


NEW_RULE = PixelRule()
FIRST_RULE = PixelRule(version=1)
"""The rule of classifiers and runs that record none."""


def opacity_levels(alpha: np.ndarray) -> np.ndarray:
    """An alpha channel of any type, as uint8."""
    top = float(np.nan_to_num(alpha).max())
    return _rounded(255 * _position(alpha, (0, _full_scale(0, top) or top)))


def original_levels(values: np.ndarray) -> np.ndarray | None:
    """The 8-bit image from which these values were made, if they were."""

    def on_grid(part: np.ndarray, step: float) -> bool:
        levels = part / step
        return not (np.abs(levels - np.rint(levels).clip(0, 255)) > 1e-3).any()

    for step in _EIGHT_BIT_STEPS:
        # A glance at a few pixels settles it for most images.
        glance = on_grid(values[::16, ::16], step)
        if glance and on_grid(values, step) and _highest(values) - _lowest(values) > step / 2:
            return _rounded(values / step)
    return None


def _value_range(values: np.ndarray) -> Range | None:
    """The lowest and highest value, without dead pixels and no-data marks. None if no value is finite."""
    measured = np.where(np.isin(values, _NO_DATA), np.nan, values)
    low, high = _lowest(measured), _highest(measured)
    if high > low:
        reach = 4 * (high - low)
        values = np.where((values < low - reach) | (values > high + reach), np.nan, values)
    # A value counts if a whole square of 2 × 2 pixels reaches it.
    corners = [values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:]]
    low, high = _lowest(np.maximum.reduce(corners)), _highest(np.minimum.reduce(corners))
    if not high > low:  # thin lines on a flat ground
        low, high = _lowest(values), _highest(values)
    return (low, high) if high >= low else None


def _full_scale(low: float, high: float) -> int | None:
    """The value of white, if the range fits a usual scale."""
    for top in _FULL_SCALES:
        overshoot = _OVERSHOOT * min(top, 255)
        if -overshoot <= low and high <= top + overshoot:
            return top
    return None


def _position(values: np.ndarray, between: Range) -> np.ndarray:
    """From 0 to 1."""
    low, high = between
    return ((values - low) / (high - low)).clip(0, 1) if high > low else np.full_like(values, 0.5)


def _rounded(levels: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(levels)).astype(np.uint8)


def _lowest(values: np.ndarray) -> float:
    return float(np.fmin.reduce(values, axis=None, initial=np.inf))


def _highest(values: np.ndarray) -> float:
    return float(np.fmax.reduce(values, axis=None, initial=-np.inf))
