"""Scoring the user's photos with experts that did not see them."""

from typing import NamedTuple

import torch
from torch import Tensor

from fewsight.classifier.copies import Copies
from fewsight.classifier.experts import Expert
from fewsight.classifier.experts.base import POOLED
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.panel import ask_experts, fit_experts
from fewsight.runtime.progress import track

FOLDS = 5
_NEVER = -1
_MOST_SCORES = 2_000_000  # photos × classes; past it, a sample of the photos is scored
_FEWEST_SCORED = 500


class HeldOut(NamedTuple):
    """H photos: their ``rows`` in the gallery, ``labels``, ``folds`` [H] and ``scores`` [V, H, N, experts].

    ``shots`` [H] counts the distinct photos that each one's class had left.
    """

    rows: Tensor
    labels: Tensor
    folds: Tensor
    shots: Tensor
    scores: Tensor


def assign_folds(labels: Tensor, groups: Tensor) -> Tensor:
    """Each photo's fold [n], for sorted labels. A group of copies shares a fold, and a class's only one is in none.

    Every class loses its first photo in the first fold, and so on, which keeps the classes' sizes in step.
    """
    folds = []
    for own in groups.split(torch.bincount(labels).tolist()):
        order = {group: place for place, group in enumerate(dict.fromkeys(own.tolist()))}
        folds += [order[group] % FOLDS if len(order) > 1 else _NEVER for group in own.tolist()]
    return torch.tensor(folds)


def hold_out(experts: list[Expert], gallery: Gallery, copies: Copies) -> HeldOut | None:
    """Scores for one photo of each group of copies. None if no class has two different photos.

    An expert that has a ``stand_in`` is given that one's scores, and so ends with the same weight.
    """
    tested = [expert for expert in experts if not expert.stand_in]
    held = _hold_out(tested, gallery, copies)
    if held is None or len(tested) == len(experts):
        return held
    names = [expert.name for expert in tested]
    return held._replace(scores=held.scores[..., [names.index(e.stand_in or e.name) for e in experts]])


def _hold_out(experts: list[Expert], gallery: Gallery, copies: Copies) -> HeldOut | None:
    labels, classes = gallery.labels, len(gallery.classes)
    folds = assign_folds(labels, copies.groups)
    rows = (copies.distinct & (folds != _NEVER)).nonzero()[:, 0]
    if not len(rows):
        return None
    most = max(_FEWEST_SCORED, _MOST_SCORES // classes)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most].sort().values]
    views, used = gallery.tensors[POOLED].shape[1], folds[rows].unique().tolist()
    scores, shots = torch.empty(views, len(rows), classes, len(experts)), torch.empty(len(rows))
    with track("Cross-validating", len(used) * views) as advance:
        for fold in used:
            asked, kept = folds[rows] == fold, (folds != fold).nonzero()[:, 0]
            shots[asked] = torch.bincount(labels[kept[copies.distinct[kept]]])[labels[rows[asked]]].float()
            states = fit_experts(experts, gallery.tensors, labels, kept, 0)
            for view in range(views):
                if view:
                    states |= fit_experts(
                        [e for e in experts if e.fits_one_framing], gallery.tensors, labels, kept, view
                    )
                queries = {
                    key: gallery.tensors[key][rows[asked], view] for key in {POOLED, *(e.reads for e in experts)}
                }
                scores[view, asked] = ask_experts(experts, states, queries, classes)
                advance(1)
    return HeldOut(rows, labels[rows], folds[rows], shots, scores)
