"""Choosing the framing and the experts' weights by the likelihood of held-out photos.

One fit does both jobs: the weights' proportions are the mix, and their size is the calibration.
"""

from typing import NamedTuple

import numpy as np
import scipy  # its subpackages load at first use, so only a fit waits for them
import torch
from torch import Tensor

from fewsight.classifier.multiclass.cross_validation import HeldOut
from fewsight.classifier.multiclass.ensemble import Embeddings, Member
from fewsight.classifier.multiclass.members import POOLED, of_backbone
from fewsight.methods.ops.vectors import unit

_MIN_TO_CHOOSE_FRAMING = 30
_MIN_RECOGNISED_SHARE, _MAX_TO_RECOGNISE = 0.9, 1000
_MIN_TO_COMPARE, _FULL_AGREEMENT = 5, 0.95
# benchmarks/classifier_settings.py sets these beside other values.
MIN_AGREEMENT, SHARPENING_POWER, DOUBT = 0.7, 1.0, 0.25
_MAX_SHARPENING = 1.2


class Weighting(NamedTuple):
    """The number of the queries' framing, and the ``weights`` [experts] that turn scores into logits."""

    view: int
    weights: Tensor


def default_weights(experts: list[Member]) -> Weighting:
    return Weighting(0, torch.tensor([expert.weight for expert in experts]))


def weights_without_holdout(experts: list[Member], photos: Embeddings) -> Weighting:
    """When no photo can be held out, from the ``photos`` [n, V, *F].

    An expert that reads every patch sees the subject if that fills the photo, as a surface does, and else the
    background. Only in the first case does it find the same photos alike as the pooled vector does, and it then
    takes over a part of the others' weight.
    """
    view, weights = _view_without_test(photos[POOLED]), default_weights(experts).weights
    gains = torch.zeros(len(experts))
    for number, expert in enumerate(experts):
        if expert.weight_if_agreeing and len(photos[POOLED]) >= _MIN_TO_COMPARE:
            agreement = _likenesses(photos[expert.reads]) @ _likenesses(photos[of_backbone(POOLED, expert.backbone)])
            share = (agreement - MIN_AGREEMENT) / (_FULL_AGREEMENT - MIN_AGREEMENT)
            gains[number] = expert.weight_if_agreeing * share.clamp(0, 1)
    if gains.any():
        cosines = torch.tensor([expert.learns_from_unlabelled for expert in experts])  # their scores share a scale
        weights[cosines] = (weights + gains)[cosines] * weights[cosines].sum() / (weights + gains)[cosines].sum()
    return Weighting(view, weights)


def _likenesses(embedded: Tensor) -> Tensor:
    """The cosines of all pairs of photos [n, V, C], scaled so that a dot product of two is their correlation."""
    vectors = unit(embedded[:_MAX_TO_RECOGNISE].float()).mean(1)
    vectors = unit(vectors - vectors.mean(0))
    cosines = (vectors @ vectors.T)[~torch.eye(len(vectors), dtype=torch.bool)]
    return unit(cosines - cosines.mean())


def _view_without_test(pooled: Tensor) -> int:
    """The queries' framing when no photo can be held out, from the photos' vectors [n, V, C].

    The centre usually does better. It is taken only if enough photos show that it keeps what tells them apart: nearly
    every photo's centre must be nearer to its own whole than to another's.
    """
    if pooled.shape[1] == 1 or len(pooled) < _MIN_TO_CHOOSE_FRAMING:
        return 0
    vectors = unit(pooled[:_MAX_TO_RECOGNISE].float())
    whole, centre = unit(vectors - vectors.mean(0)).unbind(1)
    recognised = (centre @ whole.T).argmax(1) == torch.arange(len(vectors))
    return 1 if recognised.float().mean() >= _MIN_RECOGNISED_SHARE else 0


def choose_weights(experts: list[Member], scores: Tensor, labels: Tensor) -> Weighting:
    """From held-out ``scores`` [V, H, N, experts]. Cropping is a risk, so it takes enough photos to justify it."""
    views = len(scores) if len(labels) >= _MIN_TO_CHOOSE_FRAMING else 1
    fits = [_fit_weights(experts, scores[view], labels) for view in range(views)]
    best = min(range(views), key=lambda view: fits[view][0])
    return Weighting(best, fits[best][1])


def out_of_fold_probabilities(experts: list[Member], held: HeldOut) -> Tensor:
    """[H, N]. Each fold is scored with a mix chosen on the others, so the choice does not flatter the estimate."""
    probabilities = torch.empty(held.scores.shape[1:3])
    for fold in held.folds.unique():
        asked = held.folds == fold
        view, weights = (
            default_weights(experts)
            if asked.all()
            else choose_weights(experts, held.scores[:, ~asked], held.labels[~asked])
        )
        probabilities[asked] = (held.scores[view, asked] @ weights).softmax(1)
    return probabilities


def sharpening(held: HeldOut, counts: Tensor) -> float:
    """How much surer the final fit may be than the folds' were, because its classes have more photos.

    A new photo's variance about the mean of k others is proportional to 1 + 1/k.
    """
    ratio = float(((1 + 1 / held.shots) / (1 + 1 / counts[held.labels])).mean())
    return min(ratio**SHARPENING_POWER, _MAX_SHARPENING)


def _fit_weights(experts: list[Member], scores: Tensor, labels: Tensor) -> tuple[float, Tensor]:
    """The most probable non-negative weights under a normal prior, and their loss. ``scores`` [H, N, experts]."""
    spreads = scores.std((0, 1)).clamp_min(1e-6).tolist()
    priors = [
        (e.weight, e.prior_std) if e.prior_std else (2 / spread, 3 / spread)
        for e, spread in zip(experts, spreads, strict=True)
    ]
    centre, prior_std = torch.tensor(priors).T
    # Platt's softened targets: H right answers do not show that the next is right. His rule adds one wrong answer,
    # which on top of the prior leaves easy tasks too unsure, so this adds DOUBT of one.
    # Scores have zero mean over the classes, so the softened part drops out of this sum.
    softened = DOUBT * scores.shape[1] / (scores.shape[1] - 1) / (len(labels) + 2)
    wanted = (1 - softened) * scores[torch.arange(len(labels)), labels].sum(0)
    flat = scores.flatten(0, 1)

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        weights = centre + prior_std * torch.from_numpy(steps).float()
        logits = (flat @ weights).view(scores.shape[:2])
        normalisers = logits.logsumexp(1, keepdim=True)
        loss = normalisers.double().sum() - wanted.double() @ weights.double()
        gradient = prior_std * ((logits - normalisers).exp().flatten() @ flat - wanted)
        return loss.item() + steps @ steps / 2, gradient.double().numpy() + steps

    bounds = [(lowest, None) for lowest in (-centre / prior_std).tolist()]
    best = scipy.optimize.minimize(
        loss_and_gradient, np.zeros(len(experts)), jac=True, bounds=bounds, options={"ftol": 1e-6}
    )
    # Never all zero: even with no signal in the folds, the experts' ranking is better than a tie.
    return best.fun, torch.maximum(centre + prior_std * torch.from_numpy(best.x).float(), centre / 1000)
