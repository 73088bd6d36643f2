"""The probability from which a heap's photos can be sorted, so that a chosen share of the sorted ones is right."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import expit, log_expit, logit

from fewsight.classifier.findings import Findings
from fewsight.core.errors import counted, some

_SHIFTS = np.linspace(-6, 6, 601)
_PRIOR_STD = 0.3  # of the error in the probabilities' log-odds
# In log-odds. The held-out photos flatter the probabilities a little, since those were fitted to them.
_MARGIN, _UNTESTED_MARGIN = 0.2, 1.0
_BANDS = 5
_RISK = 0.05


def lowest_probability(probabilities: np.ndarray, findings: Findings, target: float) -> float | None:
    """The threshold that sorts the most answers [n] whose mean chance of being right is ``target``. None sorts none.

    An answer that is more likely wrong than right is not sorted, however many sure ones would make up for it.
    """
    if _is_out_of_reach(findings, target):
        return None
    shift = _cautious_shift(findings) - _MARGIN if findings.tested else -_UNTESTED_MARGIN
    ranked = np.sort(probabilities[probabilities >= min(0.5, target)])[::-1]
    means = expit(_log_odds(ranked) + shift).cumsum() / np.arange(1, len(ranked) + 1)
    ends_a_tie = np.diff(ranked, append=-1) < 0
    enough = ranked[(means >= target) & ends_a_tie]
    return float(enough[-1]) if len(enough) else None


def reasons_for_doubt(findings: Findings, target: float) -> Iterator[str]:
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

    The sure answers get two more, as in Laplace's rule, of which one is wrong as often as any answer is.
    """
    if findings.accuracy is None:
        return False
    least = math.floor(target * _BANDS) / _BANDS
    sure = sum(band.tested for band in findings.reliability if band.probability >= least)
    return (1 - findings.accuracy / 100) / (sure + 2) > 1 - target


def _cautious_shift(findings: Findings) -> float:
    """What the held-out answers add to the log-odds: the posterior's mean, less one standard deviation."""
    log_posterior = -((_SHIFTS / _PRIOR_STD) ** 2) / 2
    for band in findings.reliability:
        odds = _log_odds(np.array(band.probability)) + _SHIFTS
        log_posterior += band.right * log_expit(odds) + (band.tested - band.right) * log_expit(-odds)
    weights = np.exp(log_posterior - log_posterior.max())
    mean = np.average(_SHIFTS, weights=weights)
    return float(mean - np.average((_SHIFTS - mean) ** 2, weights=weights) ** 0.5)


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(1e-6, 1 - 1e-6))
