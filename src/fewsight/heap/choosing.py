"""The order in which to label a heap: each next photo stands for the most doubt that no label covers yet.

This is greedy facility location with the photos weighted by the classifier's doubt, as in uncertainty herding.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fewsight.ops.vectors import unit

MOST_CHOSEN = 2000
_MOST_COMPARED = 3000
_FARTHEST_SHARE = 0.1
_ROWS_AT_ONCE = 1024


def doubt_of(best: Sequence[float], unknown: bool) -> float:
    """From 0 to 1, given a photo's two highest probabilities, in order."""
    return 1.0 if unknown or len(best) < 2 else 1 - float(best[0] - best[1])


def most_informative(vectors: Tensor, doubts: Tensor, labelled: Tensor | None = None) -> Iterator[int]:
    """The rows of a heap's ``vectors`` [n, C], the one most worth labelling first. Each is worked out when asked for.

    ``doubts`` [n] are from ``doubt_of``, and ``labelled`` [m, C] are the vectors of the photos that have a label.
    Of a heap of over 3,000 photos, only that many are ever given.
    """
    labelled = vectors[:0] if labelled is None else labelled
    centre = (vectors.sum(0, dtype=torch.float32) + labelled.sum(0)) / (len(vectors) + len(labelled))
    covered, known = torch.zeros(len(vectors)), unit(labelled - centre)
    if len(known):
        covered = torch.cat([_likeness(unit(part - centre), known).amax(1) for part in vectors.split(_ROWS_AT_ONCE)])
    rows = _compared(covered)
    heap, covered = unit(vectors[rows] - centre), covered[rows]
    # With few labels a sure answer is often wrong, so a sure photo still counts half.
    likeness, weights = _likeness(heap, heap), 1 + doubts[rows].float()
    gains = (likeness - covered).clamp_min_(0) @ weights
    for _ in range(len(rows)):
        best = int(gains.argmax())
        yield int(rows[best])
        nearer = (likeness[best] > covered).nonzero()[:, 0]
        old, new = covered[nearer], likeness[best, nearer]
        gains -= weights[nearer] @ (likeness[nearer].minimum(new[:, None]) - old[:, None]).clamp_min_(0)
        covered[nearer], gains[best] = new, -torch.inf


def _likeness(first: Tensor, second: Tensor) -> Tensor:
    """A Gaussian kernel [A, B] of unit vectors [A, C] and [B, C]."""
    return (first @ second.T).sub_(1).exp_()


def _compared(covered: Tensor) -> Tensor:
    """The rows of a sample. Those that are the least ``covered`` are always in it, or a rare class could be missed."""
    if len(covered) <= _MOST_COMPARED:
        return torch.arange(len(covered))
    keys = torch.rand(len(covered), generator=torch.Generator().manual_seed(0))
    keys[covered.argsort()[: int(_FARTHEST_SHARE * _MOST_COMPARED)]] = -1
    return keys.argsort()[:_MOST_COMPARED]
