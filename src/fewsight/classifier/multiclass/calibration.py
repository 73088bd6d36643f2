"""Choosing the framing and the ensemble weights by the likelihood of held-out photos.

One fit does two jobs: the weights' proportions combine the members, and their size calibrates the probabilities.
"""

from typing import NamedTuple

import numpy as np
import scipy  # its subpackages load at first use, so only a fit waits for them
import torch
from torch import Tensor

from fewsight.classifier.gallery import POOLED, Embeddings, of_backbone
from fewsight.classifier.multiclass.cross_validation import HeldOut
from fewsight.classifier.multiclass.members import Member
from fewsight.methods.ops.vectors import unit

MIN_TO_CHOOSE_FRAMING = 30
_MIN_RECOGNISED_SHARE, _MAX_TO_RECOGNISE = 0.9, 1000
_MIN_TO_COMPARE, _FULL_AGREEMENT = 5, 0.95
_MIN_AGREEMENT, _PSEUDO_ERRORS = 0.7, 0.25  # both chosen with each test set left out in turn
_MAX_SHARPENING = 1.2


class Weighting(NamedTuple):
    """The number of the queries' framing, and the ``weights`` [members] that turn scores into logits."""

    view: int
    weights: Tensor


def default_weights(members: list[Member]) -> Weighting:
    return Weighting(0, torch.tensor([member.weight for member in members]))


def weights_without_holdout(members: list[Member], photos: Embeddings) -> Weighting:
    """The framing and weights when no photo can be held out, from the ``photos`` [n, V, *F].

    A member that reads every patch sees the subject if that fills the photo, as a surface does, and else the
    background. Only in the first case does it find the same photos similar as the pooled vector does, and it then
    takes over a part of the others' weight.
    """
    view, weights = _view_without_holdout(photos[POOLED]), default_weights(members).weights
    gains = torch.zeros(len(members))
    for number, member in enumerate(members):
        if member.weight_if_agreeing and len(photos[POOLED]) >= _MIN_TO_COMPARE:
            pooled = photos[of_backbone(POOLED, member.backbone)]
            agreement = _pair_similarities(photos[member.reads]) @ _pair_similarities(pooled)
            share = (agreement - _MIN_AGREEMENT) / (_FULL_AGREEMENT - _MIN_AGREEMENT)
            gains[number] = member.weight_if_agreeing * share.clamp(0, 1)
    if gains.any():
        cosines = torch.tensor([member.learns_from_unlabelled for member in members])  # their scores share a scale
        weights[cosines] = (weights + gains)[cosines] * weights[cosines].sum() / (weights + gains)[cosines].sum()
    return Weighting(view, weights)


def _pair_similarities(embedded: Tensor) -> Tensor:
    """The cosines of all pairs of photos [n, V, C], scaled so that a dot product of two is their correlation."""
    vectors = unit(embedded[:_MAX_TO_RECOGNISE].float()).mean(1)
    vectors = unit(vectors - vectors.mean(0))
    cosines = (vectors @ vectors.T)[~torch.eye(len(vectors), dtype=torch.bool)]
    return unit(cosines - cosines.mean())


def _view_without_holdout(pooled: Tensor) -> int:
    """The queries' framing when no photo can be held out, from the photos' vectors [n, V, C].

    The centre usually does better. It is taken only if enough photos show that it keeps what tells them apart: nearly
    every photo's centre must be nearer to its own whole than to another's.
    """
    if pooled.shape[1] == 1 or len(pooled) < MIN_TO_CHOOSE_FRAMING:
        return 0
    vectors = unit(pooled[:_MAX_TO_RECOGNISE].float())
    whole, centre = unit(vectors - vectors.mean(0)).unbind(1)
    recognised = (centre @ whole.T).argmax(1) == torch.arange(len(vectors))
    return 1 if recognised.float().mean() >= _MIN_RECOGNISED_SHARE else 0


def choose_weights(members: list[Member], scores: Tensor, labels: Tensor) -> Weighting:
    """The best of the V framings, from held-out ``scores`` [V, H, N, members]. With few photos it is the first."""
    views = len(scores) if len(labels) >= MIN_TO_CHOOSE_FRAMING else 1
    fits = [_fit_weights(members, scores[view], labels) for view in range(views)]
    best = min(range(views), key=lambda view: fits[view][0])
    return Weighting(best, fits[best][1])


def out_of_fold_probabilities(members: list[Member], held: HeldOut) -> Tensor:
    """Probabilities [H, N]. Each fold uses weights chosen on the others, so that the estimate is not optimistic."""
    probabilities = torch.empty(held.scores.shape[1:3])
    for fold in held.folds.unique():
        asked = held.folds == fold
        others = held.scores[:, ~asked], held.labels[~asked]
        view, weights = default_weights(members) if asked.all() else choose_weights(members, *others)
        probabilities[asked] = (held.scores[view, asked] @ weights).softmax(1)
    return probabilities


def sharpening(held: HeldOut, counts: Tensor) -> float:
    """How much surer the final fit may be than the folds' were, because its classes have more photos.

    A new photo's variance about the mean of k others is proportional to 1 + 1/k.
    """
    ratio = float(((1 + 1 / held.shots) / (1 + 1 / counts[held.labels])).mean())
    return min(ratio, _MAX_SHARPENING)


def _fit_weights(members: list[Member], scores: Tensor, labels: Tensor) -> tuple[float, Tensor]:
    """The most probable non-negative weights under a normal prior, and their loss. ``scores`` [H, N, members]."""
    spreads = scores.std((0, 1)).clamp_min(1e-6).tolist()
    priors = [
        (member.weight, member.prior_std) if member.prior_std else (2 / spread, 3 / spread)
        for member, spread in zip(members, spreads, strict=True)
    ]
    centre, prior_std = torch.tensor(priors).T
    # Platt's softened targets: H right answers do not show that the next is right. His rule adds one wrong answer,
    # which on top of the prior leaves easy tasks too unsure, so this adds a quarter of one.
    # Scores have zero mean over the classes, so the softened part drops out of this sum.
    softened = _PSEUDO_ERRORS * scores.shape[1] / (scores.shape[1] - 1) / (len(labels) + 2)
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
        loss_and_gradient, np.zeros(len(members)), jac=True, bounds=bounds, options={"ftol": 1e-6}
    )
    # Never all zero: even with no signal in the folds, the members' ranking is better than a tie.
    return best.fun, torch.maximum(centre + prior_std * torch.from_numpy(best.x).float(), centre / 1000)
