"""The head of MTL."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fewsight.core.features import Features, FeatureShape
from fewsight.core.recipe import added_field
from fewsight.methods.base import Network, State, Traits, pixels_of, register_head
from fewsight.methods.ops.vectors import list_shots
from fewsight.methods.shared import CountOrZero, VectorHead, VectorSettings, Ways


class MTLSettings(VectorSettings):
    ways: Ways = 5
    steps: CountOrZero = 100
    rate: PositiveFloat = 0.01
    layer_rate_factor: float = added_field(1.0, gt=0)


@register_head("mtl")
class MTL(VectorHead):
    """Meta-transfer learning: scales and shifts on a frozen backbone, and a last layer from a learned initialisation.

    Sun et al., "Meta-Transfer Learning for Few-Shot Learning" (2019), without its hard-task sampling.
    https://arxiv.org/abs/1812.02391

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        ways: The outputs of the last layer. Training fills this in.
        steps: The gradient steps that fit the last layer to the shots.
        rate: Their learning rate.
        layer_rate_factor: How many times faster Adam moves the last layer's initial weights than the scales and shifts.
    """

    Settings = MTLSettings

    def __init__(self, shape: FeatureShape, settings: MTLSettings) -> None:
        super().__init__(shape, settings)
        self.layer = nn.Linear(self.width, settings.ways)
        # Adam's steps do not depend on a gradient's size, so a weight stored n times smaller moves n times faster.
        for parameter in self.layer.parameters():
            parameter.data /= settings.layer_rate_factor

    def bind(self, network: Network) -> None:
        """Our convolutions have no bias, so the shifts go to those of their BatchNorm layers."""
        super().bind(network)
        weights = network.weights()
        self.scaled = [name for name, weight in weights.items() if weight.dim() == 4]
        self.shifted = [name for name in weights if name.endswith("bias")]
        self.scales = nn.ParameterList(torch.ones(*weights[name].shape[:2], 1, 1) for name in self.scaled)
        self.shifts = nn.ParameterList(torch.zeros(weights[name].shape) for name in self.shifted)

    @property
    def traits(self) -> Traits:
        # Not divisible, since BatchNorm's statistics may be those of all episodes.
        return self.traits_with(
            classwise=False,
            ordered=True,
            most_ways=self.settings.ways,
            reads_pixels=True,
            reads_features=False,
            divisible=False,
        )

    def embed(self, features: Features) -> Tensor:
        weights = {name: weight.detach() for name, weight in self.network.weights().items()}
        weights |= {name: weights[name] * scale for name, scale in zip(self.scaled, self.scales, strict=True)}
        weights |= {name: weights[name] + shift for name, shift in zip(self.shifted, self.shifts, strict=True)}
        return self.vectors(self.network.run(pixels_of(features), weights))

    def fit(self, support: Tensor, mask: Tensor) -> State:
        """First-order gradient descent. Its steps are weighted sums of shots, so only the weights are tracked."""
        (shots, labels), ways = list_shots(support.detach(), mask), mask.shape[1]
        factor = self.settings.layer_rate_factor
        weight, bias = factor * self.layer.weight[:ways].T, factor * self.layer.bias[:ways]
        with torch.no_grad():
            rates = self.settings.rate * labels.sum(-1, keepdim=True) / labels.sum((1, 2), keepdim=True)
            start, gram, moves = shots @ weight + bias, shots @ shots.mT + 1, torch.zeros_like(labels)
            for _ in range(self.settings.steps):
                moves += rates * (labels - (start + gram @ moves).softmax(-1))
        return {"weights": weight + shots.mT @ moves, "biases": bias + moves.sum(1, keepdim=True)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return queries @ state["weights"] + state["biases"]
