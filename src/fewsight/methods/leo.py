"""The head of LEO."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from fewsight.core.features import FeatureShape
from fewsight.methods.base import State, Traits, episode_loss, register_head
from fewsight.methods.ops.vectors import class_means, identity_like, list_shots, unit
from fewsight.methods.shared import CountOrZero, VectorHead, VectorSettings, Width, mlp, soft_cross_entropy


class LEOSettings(VectorSettings):
    code_width: Width = 64
    code_steps: CountOrZero = 5
    code_rate: PositiveFloat = 1.0
    steps: CountOrZero = 5
    rate: PositiveFloat = 0.001
    dropout: float = Field(0.31, ge=0, lt=1)
    kl_weight: NonNegativeFloat = 0.76
    drift_weight: NonNegativeFloat = 5.8e-6
    size_weight: NonNegativeFloat = 3.6e-10
    orthogonality_weight: NonNegativeFloat = 0.19


@register_head("leo")
class LEO(VectorHead):
    """Latent embedding optimisation: gradient steps on a short code, from which a classifier is decoded.

    Rusu et al., "Meta-Learning with Latent Embedding Optimization" (2019).
    https://arxiv.org/abs/1807.05960

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        code_width: The length of a class's latent code.
        code_steps: The gradient steps on the codes.
        code_rate: The initial value of their learned step size.
        steps: The gradient steps on the decoded weights.
        rate: The initial value of their learned step size.
        dropout: The dropout rate of the features.
        kl_weight: β, the weight of the codes' KL divergence.
        drift_weight: γ, the weight of the distance that the codes move.
        size_weight: λ₁, the weight of the L2 penalty.
        orthogonality_weight: λ₂, the weight of the decoder's orthogonality penalty.
    """

    Settings = LEOSettings
    traits = Traits(needs_training=True, classwise=False)

    def __init__(self, shape: FeatureShape, settings: LEOSettings) -> None:
        super().__init__(shape, settings)
        code = settings.code_width
        self.encoder = nn.Linear(self.width, code, bias=False)
        self.decoder = nn.Linear(code, 2 * self.width, bias=False)
        self.relation, self.dropout = mlp(*[2 * code] * 4, bias=False), nn.Dropout(settings.dropout)
        self.code_rates = nn.Parameter(torch.full((code,), settings.code_rate))
        self.rates = nn.Parameter(torch.full((self.width,), settings.rate))
        for matrix in self._matrices():
            nn.init.xavier_uniform_(matrix)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"weights": self._adapt(support, mask)[0]}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return self.dropout(queries) @ state["weights"].mT

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        weights, divergence, drift = self._adapt(support, mask)
        directions = unit(self.decoder.weight.T)
        cosines = directions @ directions.T
        size = torch.stack([matrix.square().sum() for matrix in self._matrices()]).sum() / 2
        return {
            "episode": episode_loss(self.score({"weights": weights}, queries), targets),
            "divergence": settings.kl_weight * divergence,
            "drift": settings.drift_weight * drift,
            "size": settings.size_weight * size,
            "orthogonality": settings.orthogonality_weight * (cosines - identity_like(cosines)).square().mean(),
        }

    def encode(self, support: Tensor, mask: Tensor) -> Tensor:
        """The mean and scale [E, N, 2 × code] of each class's code, from all pairs of shots."""
        codes, real = self.encoder(self.dropout(list_shots(support, mask)[0])), mask.flatten(1).to(support.dtype)
        related = [  # a class at a time, since all pairs together would be large
            self.relation(torch.cat(torch.broadcast_tensors(own[:, :, None], codes[:, None]), -1))
            .mul(real[:, None, :, None])
            .sum(2)
            for own in codes.split(mask.shape[2], dim=1)
        ]
        return class_means(torch.stack(related, 1), mask) / real.sum(1)[:, None, None]

    def decode(self, codes: Tensor) -> Tensor:
        return self._sample(self.decoder(codes), (2 / (self.width + codes.shape[1])) ** 0.5)[0]

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return shots**2 * self.settings.code_width // 4

    def _adapt(self, support: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The classifier's weights [E, N, D], the codes' KL divergence, and how far they moved."""
        shots, labels = list_shots(support, mask)
        meta_training = torch.is_grad_enabled()

        def gradient(weights: Tensor, inputs: Tensor) -> Tensor:
            losses = soft_cross_entropy(self.score({"weights": weights}, shots), labels)
            return torch.autograd.grad((losses.sum(1) / mask.sum((1, 2))).sum(), inputs, create_graph=meta_training)[0]

        start, log_density = self._sample(self.encode(support, mask), 0.0)
        with torch.enable_grad():
            codes = start if start.requires_grad else start.detach().requires_grad_()
            for _ in range(self.settings.code_steps):
                codes = codes - self.code_rates * gradient(self.decode(codes), codes)
            weights = self.decode(codes)
            for _ in range(self.settings.steps):
                weights = weights - self.rates * gradient(weights, weights)
        divergence, drift = (log_density + start.square() / 2).mean(), (codes.detach() - start).square().mean()
        return weights if meta_training else weights.detach(), divergence, drift

    def _sample(self, halves: Tensor, offset: float) -> tuple[Tensor, Tensor]:
        """A sample in training, and otherwise the mean; with its log density up to a constant."""
        mean, spread = halves.chunk(2, dim=-1)
        deviation = (spread.clamp_max(20).exp() - 1 + offset).clamp_min(1e-10)
        noise = torch.randn_like(mean) if self.training else torch.zeros_like(mean)
        return mean + deviation * noise, -deviation.log() - noise.square() / 2

    def _matrices(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.dim() == 2]
