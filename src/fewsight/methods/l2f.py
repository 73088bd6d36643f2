"""The head of L2F."""

from typing import Any

import torch

from fewsight.methods.base import Network, register_head
from fewsight.methods.maml import LAYER, MAML, MAMLSettings, Weights
from fewsight.methods.shared import CountOrZero, mlp


class L2FSettings(MAMLSettings):
    test_steps: CountOrZero = 5


@register_head("l2f")
class L2F(MAML):
    """Learning to forget: MAML that first attenuates each initial weight tensor, based on the episode's gradient.

    Baik et al., "Learning to Forget for Meta-Learning" (2020).
    https://arxiv.org/abs/1906.05895

    It has the settings of `MAML`.
    """

    Settings = L2FSettings

    def bind(self, network: Network) -> None:
        super().bind(network)
        tensors = len(self._without_norms())
        self.attenuator = mlp(tensors, tensors, tensors)

    def starting_weights(self, gradients: Any) -> Weights:
        weights = self._without_norms()
        means = torch.stack([gradient.mean() for gradient in gradients(weights).values()])
        attenuation = self.attenuator(means).sigmoid()
        return {name: factor * weight for factor, (name, weight) in zip(attenuation, weights.items(), strict=True)}

    def _without_norms(self) -> Weights:
        weights = super().starting_weights(None)
        return {name: weight for name, weight in weights.items() if weight.dim() > 1 or name.startswith(LAYER)}
