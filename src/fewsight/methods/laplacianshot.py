"""The head of LaplacianShot."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.bdcspn import shift_to_shots
from fewsight.methods.ops.vectors import identity_like, list_shots, squared_distances, unit
from fewsight.methods.shared import CountOrZero
from fewsight.methods.simpleshot import SimpleShot, SimpleShotSettings


class LaplacianShotSettings(SimpleShotSettings):
    rectify: bool = True
    neighbours: CountOrZero = 2
    smoothness: NonNegativeFloat = 0.7
    rounds: CountOrZero = 20


@register_head("laplacianshot")
class LaplacianShot(SimpleShot):
    """The nearest rectified prototype, with neighbouring queries drawn to the same class.

    Ziko et al., "Laplacian Regularized Few-Shot Learning" (2020).
    https://arxiv.org/abs/2006.15486

    It also has the settings of `SimpleShot`.

    Args:
        rectify: Whether the queries are shifted and the prototypes rectified first.
        neighbours: The number of other queries to which each query is linked.
        smoothness: λ, the weight of the neighbours' votes.
        rounds: The number of updates.
    """

    Settings = LaplacianShotSettings
    traits = Traits(transductive=True, classwise=False, observes_base="after_training")

    def fit(self, support: Tensor, mask: Tensor) -> State:
        shots, labels = list_shots(self.transformed(support), mask)
        return super().fit(support, mask) | {"shots": shots, "labels": labels}

    def score(self, state: State, queries: Tensor) -> Tensor:
        queries, prototypes = self.transformed(queries), state["prototypes"]
        if self.settings.rectify:
            queries = shift_to_shots(state, queries)
            prototypes = _rectified(state, queries)
        logits = unary = -squared_distances(queries, prototypes)
        graph = self.graph(queries)
        for _ in range(self.settings.rounds):
            logits = unary + self.settings.smoothness * graph @ logits.softmax(-1)
        return logits

    def graph(self, queries: Tensor) -> Tensor:
        """[E, Q, Q], with ones at each query's nearest others."""
        distances = squared_distances(queries, queries)
        distances = distances.masked_fill(identity_like(distances) > 0, torch.inf)
        nearest = distances.topk(min(self.settings.neighbours, queries.shape[1] - 1), largest=False).indices
        return torch.zeros_like(distances).scatter(-1, nearest, 1.0)


def _rectified(state: State, queries: Tensor) -> Tensor:
    """Each prototype becomes the mean of the points nearest to it, each times its softmax over the classes."""
    points, prototypes = torch.cat([state["shots"], queries], 1), state["prototypes"]
    real = F.pad(state["labels"].sum(-1, keepdim=True), (0, 0, 0, queries.shape[1]), value=1)
    cosines = unit(points) @ unit(prototypes).mT
    members = F.one_hot(cosines.argmax(-1), prototypes.shape[1]) * real
    counts = members.sum(1)[..., None]
    return torch.where(counts > 0, (members * (10 * cosines).softmax(-1)).mT @ points / counts.clamp_min(1), prototypes)
