"""The head of RelationNet."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.errors import FewsightError
from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, Traits, pixels_of, register_head
from fewsight.methods.ops.vectors import class_means, zero_masked
from fewsight.methods.shared import Width, embed_by_episode, relation_mlp


class RelationNetSettings(Settings):
    shots: Literal["sum", "mean"] = "sum"
    padding: bool = True
    filters: Width = 64
    hidden_width: Width = 8
    batch_statistics: bool = False


@register_head("relationnet")
class RelationNet(Head):
    """Relation network: a small convolutional network compares a query's map with each class's.

    Sung et al., "Learning to Compare: Relation Network for Few-Shot Learning" (2018).
    https://arxiv.org/abs/1711.06025

    Args:
        shots: Whether a class's map is the `sum` or the `mean` of its shots'.
        padding: Whether the convolutions are padded, which small maps need.
        filters: The channels of the convolutions.
        hidden_width: The width of the last hidden layer.
        batch_statistics: Whether BatchNorm uses the episode's statistics in evaluation too, which is transductive.
    """

    Settings = RelationNetSettings

    def __init__(self, shape: FeatureShape, settings: RelationNetSettings) -> None:
        super().__init__(shape, settings)
        filters, side = settings.filters, shape.height
        padding = 1 if settings.padding else 0
        self.first = nn.Conv2d(2 * shape.channels, filters, 3, padding=padding)
        layers: list[nn.Module] = []
        for number in range(2):
            side += 2 * padding - 2
            if side < 1:
                raise FewsightError(f"A map of side {shape.height} is too small for RelationNet. Set head.padding.")
            if number > 0:
                layers += [nn.Conv2d(filters, filters, 3, padding=padding)]
            layers += [nn.BatchNorm2d(filters, track_running_stats=not settings.batch_statistics)]
            layers += [nn.MaxPool2d(min(2, side)), nn.ReLU()]
            side //= min(2, side)
        self.rest = nn.Sequential(*layers, nn.Flatten(), relation_mlp(filters * side**2, settings.hidden_width))

    @property
    def traits(self) -> Traits:
        batched = self.settings.batch_statistics
        return self.traits_with(
            transductive=batched, classwise=not batched, reads_pixels=batched, reads_features=not batched
        )

    def embed(self, features: Features) -> Tensor:
        """-> the map [B, C, H, W], or the pixels if it depends on the other images."""
        return pixels_of(features) if self.settings.batch_statistics else features.grid

    def fit(self, support: Tensor, mask: Tensor) -> State:
        support = self._maps(support, mask)
        maps = zero_masked(support, mask).sum(2) if self.settings.shots == "sum" else class_means(support, mask)
        return {"classes": self._half_of_first(maps, 0)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        """The relations before their sigmoid."""
        pairs = self._half_of_first(self._maps(queries, None), 1)[:, :, None] + state["classes"][:, None]
        maps = pairs.flatten(1, 2).movedim(-1, 2)  # [E, Q·N, filters, H, W]
        if self.settings.batch_statistics:
            return torch.stack([self.rest(episode) for episode in maps]).view(pairs.shape[:3])
        return self.rest(maps.flatten(0, 1)).view(pairs.shape[:3])

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        relations = self(support, mask, queries).sigmoid()
        return {"episode": F.mse_loss(relations, F.one_hot(targets, mask.shape[1]).to(relations.dtype))}

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return self.settings.filters * self.shape.positions

    def _maps(self, embedded: Tensor, mask: Tensor | None) -> Tensor:
        if not self.settings.batch_statistics:
            return embedded
        return embed_by_episode(self.network, embedded, mask, lambda features: features.grid)

    def _half_of_first(self, maps: Tensor, half: int) -> Tensor:
        """One map's part [E, n, H, W, filters] of the first convolution. It is linear, so a pair adds two parts."""
        weight = self.first.weight.chunk(2, dim=1)[half]
        bias = self.first.bias if half == 0 else None
        return (
            F.conv2d(maps.flatten(0, 1), weight, bias, padding=self.first.padding)
            .movedim(1, -1)
            .unflatten(0, maps.shape[:2])
        )
