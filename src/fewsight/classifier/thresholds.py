"""The threshold of the unknown flag, and how negatives raise a photo's novelty. All kinds of classifier share these."""

import math

import numpy as np
import scipy  # its subpackages load at first use
from torch import Tensor

MIN_DISTANCE = 1e-6  # a smaller cosine distance is rounding
_MAX_NEGATIVE_FACTOR = 10


def lower_threshold(held_out: Tensor, rate: float) -> float:
    """The value that a share ``rate`` of new photos should fall under, given the values [n] of held-out photos."""
    values, count = held_out.double().numpy(), len(held_out)
    if rate == 0 or count < 2:
        return -math.inf
    threshold = np.quantile(values, rate, method="weibull")  # the conformal quantile, at rank rate · (n + 1)
    if rate * (count + 1) < 3:
        # So far into the tail there are too few photos to count, and a normal prediction bound is safer.
        spread = values.std(ddof=1) * math.sqrt(1 + 1 / count)
        threshold = min(threshold, values.mean() + scipy.special.stdtrit(count - 1, rate) * spread)
    return float(threshold) - 1e-3  # the rounding of half precision


def novelty_threshold(held_out: Tensor, rate: float) -> float:
    """The novelty that a share ``rate`` of new photos should exceed, given the novelties [n] of held-out photos."""
    scale = float(held_out.mean())  # so that the allowance for rounding is a share of it
    return -scale * lower_threshold(-held_out / scale, rate)


def negative_factor(to_known: Tensor, to_negative: Tensor) -> Tensor:
    """The factor on a novelty, from the distances to the nearest labelled photo and to the nearest negative."""
    return (to_known / to_negative.clamp_min(MIN_DISTANCE)).clamp(1, _MAX_NEGATIVE_FACTOR)
