"""Choosing how a linear layer rounds its inputs and weights to 8 bits.

A transformer's activations have a few channels, and a few tokens, that are tens of times the rest. One step size
for them all moves DINOv2's features by about 15%. So each token gets its own step when the file runs, and part of
each channel's range moves into the weights beforehand, as in SmoothQuant (Xiao et al., 2023).

T tokens, K input channels, N output channels.
"""

from typing import NamedTuple

import numpy as np

_MIGRATIONS = (0.25, 0.5, 0.75)  # SmoothQuant's α
_ZERO_POINTS = (128, 64, 32, 16)  # what follows a GELU is seldom negative, and gains a bit from a low one
TINY = 1e-12


class Rounding(NamedTuple):
    """The inputs are divided by ``smoothing`` [K] and the weights multiplied by it. An input of 0 becomes ``zero``."""

    smoothing: np.ndarray
    zero: int


def choose_rounding(tokens: np.ndarray, weights: np.ndarray) -> Rounding:
    """The one that adds the least noise to ``tokens`` [T, K] times ``weights`` [K, N]."""
    ranges, reach = np.abs(tokens).max(0), np.abs(weights).max(1)
    # A channel that is silent in these photos may not be in others.
    ranges, reach = (np.maximum(each, 0.1 * each.mean() + TINY) for each in (ranges, reach))
    token_power, weight_power = np.square(tokens).mean(0), np.square(weights).sum(1)
    candidates = []
    for migration in _MIGRATIONS:
        smoothing = ranges**migration / reach ** (1 - migration)
        smoothed = tokens / smoothing
        highs, lows = smoothed.max(1), smoothed.min(1)
        # Rounding adds noise of variance step² / 12, which the other factor's power multiplies.
        from_weights = np.square(_steps(weights * smoothing[:, None], 0)).sum() * (token_power / smoothing**2).sum()
        for zero in _ZERO_POINTS:
            steps = np.maximum(highs / (255 - zero), lows / -zero)
            from_tokens = np.square(steps).mean() * (weight_power * smoothing**2).sum()
            candidates.append((from_weights + from_tokens, Rounding(smoothing, zero)))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def to_int8(values: np.ndarray, axis: int | tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Integers and float32 steps, whose product is near ``values``. Along ``axis`` the values share a step."""
    steps = _steps(values.astype(np.float32), axis)
    return np.rint(values / steps).astype(np.int8), steps


def _steps(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    return np.maximum(np.abs(values).max(axis, keepdims=True) / 127, TINY)
