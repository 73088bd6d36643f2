"""The head of MLCN, and its three ways of weighting an image's M descriptors of C values.

docs/mlcn.md maps each equation to its function and gives the choices that the paper leaves open.
"""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, Traits, episode_loss, register_head
from fewsight.methods.ops.vectors import class_means, cosine, standardise, unit, zero_masked
from fewsight.methods.shared import Count, Width

_SUMMARIES = 2  # the self- and the pattern-correlation vector, stored after an image's descriptors


class MLCNSettings(Settings):
    centring: Literal["position", "support", "episode", "base", "none"] = "position"
    temperature: PositiveFloat = 0.5

    self_correlation: bool = True
    self_weight: NonNegativeFloat = 1.0
    self_temperature: PositiveFloat = 1.0
    self_standardise: bool = False

    cross_correlation: bool = True
    cross_weight: NonNegativeFloat = 0.5
    cross_temperature: PositiveFloat = 0.5
    cross_standardise: bool = False

    pattern_correlation: bool = True
    pattern_weight: NonNegativeFloat = 0.25
    pattern_components: Width = 5
    pattern_concentration: PositiveFloat = 25.0
    pattern_rounds: Count = 3
    pattern_attended: bool = False


@register_head("mlcn")
class MLCN(Head):
    """Multi-level correlation network: self-, cross- and pattern-correlation pooling, compared by cosine.

    Dang et al., "Multi-Level Correlation Network For Few-Shot Image Classification" (2023).
    https://arxiv.org/abs/2412.03159

    Args:
        centring: The mean that is subtracted from a map: that of each `position`, of the `support` set, of the whole
            `episode` (transductive), of the `base` classes, or `none`.
        temperature: τ, which divides the cosines.
        self_correlation: Whether the self-correlation branch is on.
        self_weight: Its weight, α.
        self_temperature: Divides the logits of its attention.
        self_standardise: Whether those logits are standardised first.
        cross_correlation: Whether the cross-correlation branch is on.
        cross_weight: Its weight, β.
        cross_temperature: Divides the logits of its attention.
        cross_standardise: Whether those logits are standardised first.
        pattern_correlation: Whether the pattern-correlation branch is on.
        pattern_weight: Its weight, γ.
        pattern_components: The components of each image's mixture.
        pattern_concentration: Multiplies the cosines to the components' means.
        pattern_rounds: The rounds in which the mixture is fitted.
        pattern_attended: Whether the other branches' attention is the mixture's prior.
    """

    Settings = MLCNSettings
    settings: MLCNSettings
    centre: Tensor

    def __init__(self, shape: FeatureShape, settings: MLCNSettings) -> None:
        super().__init__(shape, settings)
        if settings.centring == "base":
            self.register_buffer("centre", torch.zeros(shape.channels))

    @property
    def traits(self) -> Traits:
        return Traits(
            transductive=self.settings.centring == "episode",
            classwise=self._centres_each_image,
            observes_base="after_training" if self.settings.centring == "base" else "never",
            averages_over_queries=True,
        )

    @property
    def branch_weights(self) -> dict[str, float]:
        """α, β and γ of eq. 13, for the branches that are on."""
        settings = self.settings
        branches = {
            "self": (settings.self_correlation, settings.self_weight),
            "cross": (settings.cross_correlation, settings.cross_weight),
            "pattern": (settings.pattern_correlation, settings.pattern_weight),
        }
        return {name: weight for name, (enabled, weight) in branches.items() if enabled and weight > 0}

    @property
    def _centres_each_image(self) -> bool:
        return self.settings.centring in ("position", "base", "none")

    def embed(self, features: Features) -> Tensor:
        """-> [B, M + 2, C]: centred descriptors and their summaries. [B, M, C] if centring needs an episode."""
        descriptors = features.descriptors
        if self.settings.centring == "position":
            descriptors = descriptors - descriptors.mean(-1, keepdim=True)
        elif self.settings.centring == "base":
            # The mean is known only after training, which meanwhile centres each position.
            descriptors = descriptors - (descriptors.mean(-1, keepdim=True) if self.training else self.centre)
        return self._summarise(descriptors) if self._centres_each_image else descriptors

    def observe_base(self, means: Tensor) -> None:
        self.centre += means[:, :-_SUMMARIES].mean((0, 1))  # they were embedded with the old centre subtracted

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"support": zero_masked(support, mask), "mask": mask}

    def score(self, state: State, queries: Tensor) -> Tensor:
        weights = self.branch_weights or {"average": 1.0}
        cosines = self.branch_cosines(state, queries)
        return torch.stack([weights[name] * cosines[name] for name in weights]).sum(0) / self.settings.temperature

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Eq. 3, 6 and 11, weighted as in eq. 13. Eq. 12 belongs to training."""
        cosines = self.branch_cosines(self.fit(support, mask), queries)
        return {
            name: weight * episode_loss(cosines[name] / self.settings.temperature, targets)
            for name, weight in self.branch_weights.items()
        }

    def branch_cosines(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        """Cosines [E, Q, N] by branch; with no branch on, those of average-pooled features."""
        settings = self.settings
        branches, mask = self.branch_weights, state["mask"]
        support, queries = self._centre_episode(state["support"], mask, queries)
        support_maps, query_maps = support[..., :-_SUMMARIES, :], queries[..., :-_SUMMARIES, :]

        def to_prototypes(query_vectors: Tensor, support_vectors: Tensor) -> Tensor:
            return unit(query_vectors) @ unit(class_means(support_vectors, mask)).mT

        if not branches:
            return {"average": to_prototypes(query_maps.mean(-2), support_maps.mean(-2))}
        cosines, cross = {}, None
        if "self" in branches:
            cosines["self"] = to_prototypes(queries[..., -2, :], support[..., -2, :])
        if "cross" in branches:
            cross = cross_weights(query_maps, support_maps, settings.cross_temperature, settings.cross_standardise)
            cosines["cross"] = pair_cosines(query_maps, support_maps, mask, cross)
        if "pattern" in branches and settings.pattern_attended and cross is not None:
            # Cross attention differs from pair to pair, so each pair gets its own mixtures.
            weights = (
                self._pattern_weights(query_maps[:, :, None, None], cross[0]),
                self._pattern_weights(support_maps[:, None], cross[1]),
            )
            cosines["pattern"] = pair_cosines(query_maps, support_maps, mask, weights)
        elif "pattern" in branches:
            cosines["pattern"] = to_prototypes(queries[..., -1, :], support[..., -1, :])
        return cosines

    def branch_attention(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        """The weight [E, Q, N, M] that each branch gives to a query's positions, when it meets each class."""
        settings = self.settings
        branches, mask = self.branch_weights, state["mask"]
        support, queries = (
            side[..., :-_SUMMARIES, :] for side in self._centre_episode(state["support"], mask, queries)
        )
        maps, weights, cross = queries[:, :, None, None], {}, None
        if "self" in branches:
            weights["self"] = self.self_attention(maps).mean(-1)
        if "cross" in branches:
            cross, _ = cross_weights(queries, support, settings.cross_temperature, settings.cross_standardise)
            weights["cross"] = cross
        if "pattern" in branches:
            weights["pattern"] = self._pattern_weights(maps, cross if settings.pattern_attended else None)
        shares = (mask / mask.sum(-1, keepdim=True))[:, None, :, :, None]
        return {name: (shares * values).sum(3) for name, values in weights.items()}

    def explain_scores(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        """One for each branch's loss, as in the paper's Figure 3."""
        cosines = self.branch_cosines(state, queries)
        return {f"{name}-correlation loss": cosines[name] / self.settings.temperature for name in self.branch_weights}

    def explain_attention(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        return {
            f"{name}-correlation": weights.unflatten(-1, self.shape[1:])
            for name, weights in self.branch_attention(state, queries).items()
        }

    def pooled_branches(self, features: Features) -> Tensor:
        """The two vectors [B, 2, C] that need no other image: z of eq. 2 and p of eq. 11."""
        return self.embed(features)[:, -_SUMMARIES:]

    def self_attention(self, descriptors: Tensor) -> Tensor:
        """Eq. 1: for each channel, weights over the positions. [..., M, C] -> the same."""
        return attention(descriptors, -2, self.settings.self_temperature, self.settings.self_standardise)

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return max(shots * self.shape.positions**2, self.shape.channels)

    def _centre_episode(self, support: Tensor, mask: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        if self._centres_each_image:
            return support, queries
        total, images = support.mean(3).sum((1, 2)), mask.sum((1, 2))[:, None]
        if self.settings.centring == "episode":
            total, images = total + queries.mean(2).sum(1), images + queries.shape[1]
        mean = (total / images)[:, None, None]  # [E, 1, 1, C]
        return self._summarise(support - mean[:, None]), self._summarise(queries - mean)

    def _summarise(self, descriptors: Tensor) -> Tensor:
        """[..., M, C] -> [..., M + 2, C], with z of eq. 2 and p of eq. 11 added (zeros for a branch that is off)."""
        z = p = torch.zeros_like(descriptors[..., :1, :])
        if "self" in self.branch_weights:
            z = (self.self_attention(descriptors) * descriptors).mean(-2, keepdim=True)
        if "pattern" in self.branch_weights:
            p = self._pattern_weights(descriptors)[..., None, :] @ descriptors
        return torch.cat([descriptors, z, p], dim=-2)

    @torch.no_grad()
    def _pattern_weights(self, descriptors: Tensor, cross: Tensor | None = None) -> Tensor:
        """[..., M, C] -> [..., M]. If attended, the prior is the sum of the other branches' attention."""
        settings = self.settings
        prior = cross
        if settings.pattern_attended and "self" in self.branch_weights:
            own = self.self_attention(descriptors).mean(-1)
            prior = own if cross is None else own + cross
        return pattern_weights(
            descriptors, settings.pattern_components, settings.pattern_concentration, settings.pattern_rounds, prior
        )


def attention(values: Tensor, dim: int, temperature: float, standardised: bool) -> Tensor:
    """A softmax over the positions along ``dim``: eq. 1 on features, and the inner part of eq. 4 on cosines."""
    return ((standardise(values, dim) if standardised else values) / temperature).softmax(dim)


def cross_weights(queries: Tensor, support: Tensor, temperature: float, standardised: bool) -> tuple[Tensor, Tensor]:
    """Eq. 4 for every pair of a query [E, Q, M, C] and a support image [E, N, K, M, C].

    Gives the query's weights and the support image's, both [E, Q, N, K, M].
    """
    episodes, count, positions, _ = queries.shape
    cosines = unit(queries).flatten(1, 2) @ unit(support).flatten(1, 3).mT
    cosines = cosines.view(episodes, count, positions, *support.shape[1:4])  # [E, Q, M, N, K, M]
    query_weights = attention(cosines, 2, temperature, standardised).mean(-1).permute(0, 1, 3, 4, 2)
    return query_weights, attention(cosines, -1, temperature, standardised).mean(2)


def pair_cosines(queries: Tensor, support: Tensor, mask: Tensor, weights: tuple[Tensor, Tensor]) -> Tensor:
    """Eq. 5 and the cosine of eq. 6: pool both sides of each pair, average over shots, compare. -> [E, Q, N].

    The weights are those of ``cross_weights``. Constant factors are left out, since a cosine ignores them.
    """
    query_weights, support_weights = (side * mask[:, None, :, :, None] for side in weights)
    pooled_query = query_weights.sum(3) @ queries  # [E, Q, N, C]
    pooled_support = support_weights.flatten(3).transpose(1, 2) @ support.flatten(2, 3)  # [E, N, Q, C]
    return cosine(pooled_query, pooled_support.transpose(1, 2))


@torch.no_grad()
def pattern_weights(
    descriptors: Tensor, components: int, concentration: float, rounds: int, prior: Tensor | None = None
) -> Tensor:
    """Eq. 7–10: fit a mixture to each image's descriptors [..., M, C].

    Gives weights [..., M] whose sum with the descriptors is the mean of the component means. They carry no
    gradient, which is the paper's first-order approximation. ``prior`` [..., M] scales each descriptor's part in
    every mean, and may add axes.
    """
    positions = descriptors.shape[-2]
    # A mean is a weighted sum of descriptors, so the rounds need only their M × M products.
    gram = descriptors @ descriptors.mT
    lengths = gram.diagonal(dim1=-2, dim2=-1).sqrt()[..., None, :]
    starts = torch.linspace(0, positions - 1, min(components, positions), device=gram.device).round().long()
    shares = torch.eye(positions, dtype=gram.dtype, device=gram.device)[starts]  # [components, M]
    for _ in range(rounds):
        products = shares @ gram
        mean_lengths = (products * shares).sum(-1, keepdim=True).clamp_min(0).sqrt()
        cosines = products / (mean_lengths * lengths).clamp_min(1e-12)
        log_responsibility = (concentration * cosines).log_softmax(-2)
        if prior is not None:
            log_responsibility = log_responsibility + prior.clamp_min(1e-30).log()[..., None, :]
        shares = log_responsibility.softmax(-1)
    return shares.mean(-2)
