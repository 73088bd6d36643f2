"""The head of Versa."""

import math

import torch
from torch import Tensor, nn

from fewsight.core.features import Features, FeatureShape
from fewsight.methods.base import State, Traits, pixels_of, register_head
from fewsight.methods.ops.vectors import class_means, fixed_uniform
from fewsight.methods.shared import VectorHead, VectorSettings, Width, embed_by_episode, mlp


class VersaSettings(VectorSettings):
    hidden_width: Width = 256
    samples: Width = 10
    log_variance: float = 0.0
    batch_statistics: bool = False


@register_head("versa")
class Versa(VectorHead):
    """Amortised inference: MLPs map each class's mean to a Gaussian over its classifier's weights.

    Gordon et al., "Meta-Learning Probabilistic Inference for Prediction" (2019).
    https://arxiv.org/abs/1805.09921

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        hidden_width: The width of the inference networks.
        samples: The number of sampled logits that are averaged.
        log_variance: Added to the predicted log-variances, which sets where they start.
        batch_statistics: Whether BatchNorm uses the episode's statistics in evaluation too, which is transductive.
    """

    Settings = VersaSettings

    def __init__(self, shape: FeatureShape, settings: VersaSettings) -> None:
        super().__init__(shape, settings)
        outputs = {"weight": self.width, "weight_log_variance": self.width, "bias": 1, "bias_log_variance": 1}
        hidden = [settings.hidden_width] * 2
        self.inference = nn.ModuleDict(
            {name: mlp(self.width, *hidden, size, activation=nn.ELU) for name, size in outputs.items()}
        )

    @property
    def traits(self) -> Traits:
        batched = self.settings.batch_statistics
        return self.traits_with(
            transductive=batched,
            classwise=False,
            ordered=True,
            reads_pixels=batched,
            reads_features=not batched,
            divisible=False,
        )

    def embed(self, features: Features) -> Tensor:
        return pixels_of(features) if self.settings.batch_statistics else self.vectors(features)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        means = class_means(self._vectors(support, mask), mask)
        # Outside training, every query gets the same draws, so that its answer can be repeated.
        uniform = fixed_uniform(means, mask.shape[1], self.settings.samples)
        noise = torch.special.ndtri(uniform).T.expand(len(means), -1, -1)
        return {name: network(means) for name, network in self.inference.items()} | {"noise": noise}

    def score(self, state: State, queries: Tensor) -> Tensor:
        """The logarithm of the mean softmax over the samples."""
        mean, variance = (moment[:, :, None] for moment in self.moments(state, self._vectors(queries, None)))
        noise = state["noise"][:, None]  # [E, 1, samples, N]
        if self.training:
            noise = torch.randn_like(mean + noise)
        return (mean + (variance + 1e-12).sqrt() * noise).log_softmax(-1).logsumexp(2) - math.log(noise.shape[2])

    def moments(self, state: State, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance [E, Q, N] of the logits."""
        weight, bias = (
            (state[f"{name}_log_variance"] + self.settings.log_variance).exp() for name in ("weight", "bias")
        )
        return vectors @ state["weight"].mT + state["bias"].mT, vectors.square() @ weight.mT + bias.mT

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return self.settings.samples

    def _vectors(self, embedded: Tensor, mask: Tensor | None) -> Tensor:
        if not self.settings.batch_statistics:
            return embedded
        return embed_by_episode(self.network, embedded, mask, self.vectors)
