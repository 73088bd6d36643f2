"""The head of RENet."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, Lesson, State, Traits, episode_loss, register_head
from fewsight.methods.mlcn import pair_cosines
from fewsight.methods.ops.vectors import unit, zero_masked
from fewsight.methods.shared import Width, along_last_axis

_WINDOW = 5


class RENetSettings(Settings):
    hidden_width: Width = 64
    filters: Width = 16
    attention_temperature: PositiveFloat = 5.0
    temperature: PositiveFloat = 0.2
    episode_weight: PositiveFloat = 0.25


@register_head("renet")
class RENet(Head):
    """Relational embedding network: self-correlation within an image, and learned cross-correlation between two.

    Kang et al., "Relational Embedding for Few-Shot Classification" (2021).
    https://arxiv.org/abs/2108.09666

    Args:
        hidden_width: The channels of the self-correlation block and of the projection.
        filters: The channels of the 4-D convolutions.
        attention_temperature: γ, which divides the attention's logits.
        temperature: Divides the logits.
        episode_weight: λ, the weight of the episode loss beside the base-class loss.
    """

    Settings = RENetSettings
    traits = Traits(needs_training=True, uses_base_classifier=True)

    def __init__(self, shape: FeatureShape, settings: RENetSettings) -> None:
        super().__init__(shape, settings)
        channels, hidden = shape.channels, settings.hidden_width
        self.self_correlation = nn.Sequential(
            *(*_conv_norm(channels, hidden, 1), nn.ReLU()),
            *(*_conv_norm(hidden, hidden, 3), nn.ReLU()),
            *(*_conv_norm(hidden, hidden, 3), nn.ReLU()),
            *_conv_norm(hidden, channels, 1),
        )
        self.projection, self.projection_norm = nn.Linear(channels, hidden, bias=False), nn.BatchNorm1d(hidden)
        side = shape.height
        self.refine = nn.Sequential(_Conv4d(1, settings.filters, side), nn.ReLU(), _Conv4d(settings.filters, 1, side))

    def embed(self, features: Features) -> Tensor:
        """-> [B, M, C + hidden]: each centred descriptor, then its unit projection."""
        descriptors = self._represent(features.grid)
        centred = descriptors - descriptors.mean(-1, keepdim=True)
        return torch.cat([centred, unit(along_last_axis(self.projection_norm, self.projection(centred)).relu())], -1)

    def base_input(self, features: Features) -> Tensor:
        return self._represent(features.grid).mean(1)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"support": zero_masked(support, mask), "mask": mask}

    def score(self, state: State, queries: Tensor) -> Tensor:
        support, channels = state["support"], self.shape.channels
        weights = self.attention(support, queries)
        cosines = pair_cosines(queries[..., :channels], support[..., :channels], state["mask"], weights)
        return cosines / self.settings.temperature

    def attention(self, support: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """The weights [E, Q, N, K, M] of the query's positions and of the shot's. Each set adds up to M."""
        channels = self.shape.channels
        cosines = torch.einsum("eqic,enkjc->eqnkij", queries[..., channels:], support[..., channels:])
        both = self.refine(torch.stack([cosines, cosines.mT]).flatten(0, 4)[..., None]).view(2, *cosines.shape)
        refined = both[0] + both[1].mT

        def row_weights(values: Tensor) -> Tensor:
            centred = values - values.mean(-2, keepdim=True)
            variance = centred.square().sum(-2, keepdim=True) / max(1, values.shape[-2] - 1)
            return (centred * (variance + 1e-5).rsqrt() / self.settings.attention_temperature).softmax(-2).sum(-1)

        return row_weights(refined), row_weights(refined.mT)

    def training_losses(self, lesson: Lesson) -> dict[str, Tensor]:
        logits = self(lesson.support, lesson.mask, lesson.queries)
        base_logits = lesson.base_classifier(lesson.queries[..., : self.shape.channels].mean(2))
        return {
            "episode": self.settings.episode_weight * episode_loss(logits, lesson.targets),
            "global": episode_loss(base_logits, lesson.classes.gather(1, lesson.targets)),
        }

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return 2 * shots * self.settings.filters * self.shape.positions**2

    def _represent(self, grid: Tensor) -> Tensor:
        """The map [B, C, H, W] plus what its self-correlation adds, as descriptors [B, M, C]."""
        directions = unit(grid.relu().movedim(1, -1))
        padded = F.pad(directions, (0, 0, *[_WINDOW // 2] * 4))
        windows = padded.unfold(1, _WINDOW, 1).unfold(2, _WINDOW, 1).movedim(3, -1)  # [B, H, W, 5, 5, C]
        products = (windows * directions[:, :, :, None, None]).flatten(0, 2).movedim(-1, 1)
        descriptors = grid.flatten(2).mT
        return (descriptors + self.self_correlation(products).view(descriptors.shape)).relu()


class _Conv4d(nn.Module):
    """A 3 × 3 convolution over each image's axes in turn, then a projection: [P, M, M, in] -> [P, M, M, out]."""

    def __init__(self, in_channels: int, out_channels: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.first = nn.Sequential(*_conv_norm(in_channels, in_channels, 3, padding=1), nn.ReLU())
        self.second = nn.Sequential(
            *_conv_norm(in_channels, in_channels, 3, padding=1), *_conv_norm(in_channels, out_channels, 1)
        )

    def forward(self, pairs: Tensor) -> Tensor:
        for layers in (self.first, self.second):
            maps = pairs.transpose(1, 2).reshape(-1, self.side, self.side, pairs.shape[-1]).movedim(-1, 1)
            pairs = layers(maps).movedim(1, -1).flatten(1, 2).unflatten(0, (-1, self.side**2))
        return pairs


def _conv_norm(in_channels: int, out_channels: int, kernel: int, padding: int = 0) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(in_channels, out_channels, kernel, padding=padding, bias=False), nn.BatchNorm2d(out_channels)
