"""The regions of a feature map, and QPN's layers that make regions at several scales."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import FeatureShape

_PAPER_SIDE = 21
_PAPER_LEVELS = (10, 7, 5, 3, 2, 1)


class Region(NamedTuple):
    """Where a descriptor comes from: left, top, right and bottom as fractions of the map, and its scale in words."""

    box: tuple[float, float, float, float]
    scale: str


def grid_regions(side: int, window: int = 1, scale: str | None = None) -> list[Region]:
    """The cells of a square map, row by row, each widened to ``window`` cells."""
    spans = [(max(0, cell - window // 2) / side, min(side, cell + window // 2 + 1) / side) for cell in range(side)]
    return [Region((x[0], y[0], x[1], y[1]), scale or f"{side} × {side} grid") for y in spans for x in spans]


class ChannelSpatialAttention(nn.Module):
    """Eq. 2–3: a gate for each channel, then one for each position. [B, M, C] -> the same."""

    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        hidden = max(1, channels // reduction)
        self.channel = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))
        self.spatial = nn.Linear(2, 1)  # a 1 × 1 convolution

    def forward(self, descriptors: Tensor) -> Tensor:
        gate = self.channel(descriptors.max(1).values) + self.channel(descriptors.mean(1))
        descriptors = descriptors * gate.sigmoid()[:, None]
        squeezed = torch.stack([descriptors.max(2).values, descriptors.mean(2)], dim=-1)
        return descriptors * self.spatial(squeezed).sigmoid()


def pooling_matrix(shape: FeatureShape, side: int) -> Tensor:
    """Adaptive average pooling of descriptors [..., M, C] to a smaller square, as a matrix [side², M].

    Unlike torch's function, a product with it is deterministic on CUDA, and runs on MPS for any two sizes.
    """
    one_hot = torch.eye(shape.positions, dtype=torch.float64).view(-1, shape.height, shape.width)
    return F.adaptive_avg_pool2d(one_hot, side).flatten(1).T.float()


def hierarchy_levels(side: int) -> list[int]:
    """The sides of the pooled copies: the paper's for a side of 21, and in proportion for others."""
    scaled = {max(1, round(level * side / _PAPER_SIDE)) for level in _PAPER_LEVELS}
    return sorted(scaled - {side}, reverse=True)


class Hierarchy(nn.Module):
    """Section 3.5: the map followed by its average-pooled copies. [B, M, C] -> [B, T, C]."""

    pooling: Tensor

    def __init__(self, shape: FeatureShape) -> None:
        super().__init__()
        levels = [pooling_matrix(shape, side) for side in hierarchy_levels(shape.height)]
        self.register_buffer("pooling", torch.cat([torch.empty(0, shape.positions), *levels]), persistent=False)
        self.regions = [cell for side in (shape.height, *hierarchy_levels(shape.height)) for cell in grid_regions(side)]

    def forward(self, descriptors: Tensor) -> Tensor:
        return torch.cat([descriptors, self.pooling @ descriptors], dim=1)


class Inception(nn.Module):
    """Table 5's learned alternative: 1 × 1, 3 × 3, 5 × 5 and max-pooled views. [B, M, C] -> [B, 4·M, C]."""

    def __init__(self, shape: FeatureShape) -> None:
        super().__init__()
        self.shape, channels = shape, shape.channels
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, channels, kernel, padding=kernel // 2, bias=False),
                nn.BatchNorm2d(channels),
                nn.LeakyReLU(0.2),
            )
            for kernel in (1, 3, 5)
        ).append(nn.MaxPool2d(3, stride=1, padding=1))
        views = ((1, "1 × 1 filter"), (3, "3 × 3 filter"), (5, "5 × 5 filter"), (3, "3 × 3 maximum"))
        self.regions = [cell for view in views for cell in grid_regions(shape.height, *view)]

    def forward(self, descriptors: Tensor) -> Tensor:
        grid = descriptors.mT.unflatten(2, (self.shape.height, self.shape.width))
        return torch.cat([branch(grid).flatten(2).mT for branch in self.branches], dim=1)
