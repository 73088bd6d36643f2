"""The head of FRN."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from fewsight.core.features import Features, FeatureShape
from fewsight.core.recipe import added_field
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, Traits, episode_loss, register_head
from fewsight.methods.ops.vectors import identity_like, pool_shots, solve, unit


class FRNSettings(Settings):
    divide_by_root: bool = True
    scale: PositiveFloat = 1.0
    overlap_weight: NonNegativeFloat = 0.03
    shared_scale: bool = added_field(False)


@register_head("frn")
class FRN(Head):
    """Feature map reconstruction: how well ridge regression reconstructs a query's map from a class's descriptors.

    Wertheimer et al., "Few-Shot Classification with Feature Map Reconstruction Networks" (2021).
    https://arxiv.org/abs/2012.01506

    Args:
        divide_by_root: Whether descriptors are divided by the square root of the number of channels.
        scale: The initial value of γ, the learned factor of the logits.
        overlap_weight: The weight of the loss that makes the classes' descriptors orthogonal.
        shared_scale: Whether pretraining learns that same γ, as in the authors' code, or one of its own.
    """

    Settings = FRNSettings
    traits = Traits(needs_training=False)  # its three scalars work at their initial values

    def __init__(self, shape: FeatureShape, settings: FRNSettings) -> None:
        super().__init__(shape, settings)
        self.alpha, self.beta = nn.Parameter(torch.tensor(0.0)), nn.Parameter(torch.tensor(0.0))
        self.gamma = nn.Parameter(torch.tensor(settings.scale))

    def embed(self, features: Features) -> Tensor:
        """-> descriptors [B, M, C]."""
        descriptors = features.descriptors
        return descriptors / self.shape.channels**0.5 if self.settings.divide_by_root else descriptors

    def base_input(self, features: Features) -> Tensor:
        return self.embed(features)

    def base_classifier(self, classes: int) -> nn.Module:
        gamma = self.gamma if self.settings.shared_scale else nn.Parameter(torch.tensor(self.settings.scale))
        return _LearnedMaps(classes, self.shape, gamma)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        descriptors, real = pool_shots(support, mask)
        penalty = real.sum(-1).to(support.dtype)[..., None, None] / self.shape.channels * self.alpha.exp() + 1e-6
        return reconstruction(descriptors, penalty, self.beta.exp())

    def score(self, state: State, queries: Tensor) -> Tensor:
        return -self.gamma * errors(state, queries)

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        descriptors = pool_shots(support, mask)[0]
        descriptors = unit(descriptors.flatten(1)).view_as(descriptors)  # as released: by the whole episode's length
        scatter = (descriptors.mT @ descriptors).flatten(2)
        return {
            "episode": episode_loss(self(support, mask, queries), targets),
            "overlap": self.settings.overlap_weight * (scatter @ scatter.mT).triu(1).sum((1, 2)).mean(),
        }

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return self.shape.positions * self.shape.channels


def reconstruction(descriptors: Tensor, penalty: Tensor | float, gain: Tensor | float) -> State:
    """Ridge regression on [E, N, rows, C], by the smaller system. A query's error is ‖q‖² − (left q)·(right q)."""
    rows, channels = descriptors.shape[2:]
    gram = descriptors @ descriptors.mT if rows < channels else descriptors.mT @ descriptors
    if rows >= channels:
        hat = gain * solve(gram + penalty * identity_like(gram), gram)
        return {"left": hat, "right": 2 * identity_like(hat) - hat}
    left = gain * solve(gram + penalty * identity_like(gram), descriptors)
    return {"left": left, "right": 2 * descriptors - gram @ left}


def errors(state: State, queries: Tensor) -> Tensor:
    """The mean squared error [E, Q, N] of reconstructing the descriptors [E, Q, M, C]."""
    left, right = (queries.flatten(1, 2) @ state[side].flatten(1, 2).mT for side in ("left", "right"))
    explained = (left * right).unflatten(2, state["left"].shape[1:3]).sum(-1).unflatten(1, queries.shape[1:3])
    return (queries.square().sum(-1, keepdim=True) - explained).mean(2)


class _LearnedMaps(nn.Module):
    """Pretraining's classifier: a learned map stands in for each base class's shots."""

    def __init__(self, classes: int, shape: FeatureShape, gamma: nn.Parameter) -> None:
        super().__init__()
        self.maps = nn.Parameter(torch.randn(classes, shape.positions, shape.channels) / shape.channels**0.5)
        self.gamma = gamma

    def forward(self, descriptors: Tensor) -> Tensor:
        _, positions, channels = self.maps.shape
        state = reconstruction(self.maps[None], positions / channels + 1e-6, 1.0)
        return -self.gamma * errors(state, descriptors[None])[0]
