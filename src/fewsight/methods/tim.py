"""The head of TIM."""

import math
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.descent import adam
from fewsight.methods.ops.vectors import class_means, list_shots, unit
from fewsight.methods.shared import CountOrZero, VectorHead, VectorSettings


class TIMSettings(VectorSettings):
    solver: Literal["gd", "adm"] = "gd"
    steps: CountOrZero = 1000
    rate: PositiveFloat = 1e-4
    rounds: CountOrZero = 150
    scale: PositiveFloat = 15.0
    shot_weight: PositiveFloat = 0.1
    conditional_weight: NonNegativeFloat = 0.1


@register_head("tim")
class TIM(VectorHead):
    """Information maximisation: class weights are fitted so that the query predictions are confident and balanced.

    Boudiaf et al., "Transductive Information Maximization for Few-Shot Learning" (2020).
    https://arxiv.org/abs/2008.11297

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        solver: `gd` for gradient descent, or `adm` for alternating updates.
        steps: The Adam steps of `gd`.
        rate: Their learning rate.
        rounds: The rounds of `adm`.
        scale: Multiplies the logits.
        shot_weight: The weight of the shots' cross-entropy.
        conditional_weight: The weight of the queries' conditional entropy.
    """

    Settings: ClassVar[Any] = TIMSettings
    traits = Traits(transductive=True, classwise=False)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        shots, labels = list_shots(unit(support.detach()), mask)
        return {"shots": shots, "labels": labels, "prototypes": class_means(unit(support.detach()), mask)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        queries, weights = unit(queries), state["prototypes"]
        if queries.shape[1] > 1:  # class balance means nothing for a single query
            # The class axis comes second, as torch's softmax is slow along a short last one.
            points, labels = torch.cat([state["shots"], queries.detach()], 1).mT.contiguous(), state["labels"].mT
            weights = self._adapt(weights, points, labels)
        return self._logits(weights, queries.mT).mT

    def _adapt(self, weights: Tensor, points: Tensor, labels: Tensor) -> Tensor:
        """``weights`` [E, N, D], fitted to ``points`` [E, D, n + Q] of which the first have ``labels`` [E, N, n]."""
        settings = self.settings
        if settings.solver == "gd":
            return adam(weights, partial(self._objective, points=points, labels=labels), settings.steps, settings.rate)
        for _ in range(settings.rounds):
            weights = self._alternate(weights, points, labels)
        return weights

    def _logits(self, weights: Tensor, points: Tensor) -> Tensor:
        """[E, N, D] and [E, D, n] -> minus half the squared distances [E, N, n], scaled, up to a constant."""
        return self.settings.scale * (weights @ points - weights.square().sum(-1, keepdim=True) / 2)

    def _objective(self, weights: Tensor, points: Tensor, labels: Tensor) -> Tensor:
        log_probabilities, shots = self._logits(weights, points).log_softmax(1), labels.shape[2]
        cross_entropy = -(log_probabilities[..., :shots] * labels).sum((1, 2)) / labels.sum((1, 2))
        marginal, conditional = entropies(log_probabilities[..., shots:])
        information = marginal - self.settings.conditional_weight * conditional
        return (self.settings.shot_weight * cross_entropy - information).sum()

    def _alternate(self, weights: Tensor, points: Tensor, labels: Tensor) -> Tensor:
        shots, power = labels.shape[2], 1 + self.settings.conditional_weight
        probabilities = self._logits(weights, points).softmax(1)
        sharp = probabilities[..., shots:] ** power
        sharp = sharp * (sharp.sum(2, keepdim=True) + 1e-20).rsqrt()
        targets = torch.cat([labels, sharp / sharp.sum(1, keepdim=True)], 2)
        query_shares = (labels.sum((1, 2), keepdim=True) / sharp.shape[2]).expand(-1, -1, sharp.shape[2])
        shares = torch.cat([labels.sum(1, keepdim=True) * self.settings.shot_weight / power, query_shares], 2)
        targets, probabilities = shares * targets, shares * probabilities
        moved = (targets - probabilities) @ points.mT + probabilities.sum(2, keepdim=True) * weights
        return moved / targets.sum(2, keepdim=True)


def entropies(log_probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """The marginal and the conditional entropy, both [E], of log-probabilities [E, N, Q]."""
    mean = log_probabilities.logsumexp(2) - math.log(log_probabilities.shape[2])
    return -(mean.exp() * mean).sum(1), -(log_probabilities.exp() * log_probabilities).sum(1).mean(1)
