"""The probability from which photos can be sorted, so that a chosen share of the sorted ones is right."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy  # its subpackages load at first use

from fewsight.classifier.findings import BANDS, Findings, wilson_interval
from fewsight.core.errors import counted, some

_MIN_MARGIN, _SAMPLING_MARGIN, _WIDEST_MARGIN = 0.1, 3.8, 1.0
_RISK = 0.05


def min_probability(probabilities: np.ndarray, findings: Findings, target: float) -> float | None:
    """The threshold that sorts the most answers [n] whose mean chance of being right is ``target``. None sorts none.

    An answer that is more likely wrong than right is not sorted, however many sure ones would make up for it.
    """
    if _is_out_of_reach(findings, target):
        return None
    ranked = np.sort(probabilities[probabilities >= min(0.5, target)])[::-1]
    means = scipy.special.expit(_log_odds(ranked) - _margin(findings)).cumsum() / np.arange(1, len(ranked) + 1)
    ends_a_tie = np.diff(ranked, append=-1) < 0
    enough = ranked[(means >= target) & ends_a_tie]
    return float(enough[-1]) if len(enough) else None


def cautions(findings: Findings, target: float) -> Iterator[str]:
    """Why the held-out photos cannot vouch for the target, if they cannot."""
    if target == 0:
        return
    cannot = f"An accuracy of {100 * target:g}% cannot be promised"
    # With fewer, a classifier that misses the target would too often get them all right.
    needed = math.ceil(math.log(_RISK) / math.log(target))
    if not findings.tested:
        yield f"{cannot}: no photo could be held out at the fit, so the probabilities are uncalibrated."
        return
    if _is_out_of_reach(findings, target):
        yield f"{cannot}: {findings.accuracy:.0f}% of the held-out photos were right, and too few of them were sure."
        return
    if findings.tested < needed:
        yield f"{cannot}: only {counted(findings.tested, 'photo')} could be held out, and it takes at least {needed}."
    if findings.untested:
        yield f"{cannot} for these classes, of which no photo was held out: {some(map(str, findings.untested))}."
    if findings.fixed_camera:
        yield f"{cannot} in other scenes than the one that the photos of {some(map(str, findings.fixed_camera))} show."


def _is_out_of_reach(findings: Findings, target: float) -> bool:
    """Whether so few held-out answers were sure, and so many wrong, that a high probability may be luck.

    The rule is empirical. It stops a classifier that is right half the time, and seldom one that is right 7 in 10.
    """
    if findings.accuracy is None or not findings.reliability:
        return False
    lowest = math.floor(target * BANDS) / BANDS
    sure = sum(band.tested for band in findings.reliability if band.probability >= lowest)
    return 2 * (1 - findings.accuracy / 100) ** 2 / (sure + 2) > 1 - target


def _margin(findings: Findings) -> float:
    """The safety margin, in log-odds. Lucky held-out photos never narrow it, since the calibration counted them."""
    bands = findings.reliability
    tested = sum(band.tested for band in bands)
    if not tested:
        return _WIDEST_MARGIN
    stated = sum(band.probability * band.tested for band in bands) / tested
    _, most_right = wilson_interval(sum(band.right for band in bands), tested)
    overstated = max(0, _log_odds(stated) - _log_odds(most_right / 100))
    return overstated + min(_WIDEST_MARGIN, _MIN_MARGIN + _SAMPLING_MARGIN / math.sqrt(tested))


def _log_odds(probabilities: np.ndarray | float) -> Any:
    return scipy.special.logit(np.clip(probabilities, 1e-6, 1 - 1e-6))
