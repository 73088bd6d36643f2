"""The vision transformer of DINOv2 and SigLIP, in torch alone.

Importing the transformers library takes several times as long as importing torch, so the recommended backbones do
without it. ``vit_files.py`` reads their weights.
"""

from dataclasses import dataclass
from math import isqrt

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.backbones.pretrained import EARLIER_DEPTH, Pretrained, tokens_to_grid
from fewsight.core.features import Features, FeatureShape


@dataclass(frozen=True)
class Architecture:
    """``side`` counts the patches along one edge of the images that the positions were learnt for."""

    width: int
    depth: int
    heads: int
    mlp_width: int
    patch: int
    side: int
    eps: float
    gelu: str
    class_token: bool
    """DINOv2 has one, and scales each branch. SigLIP has neither, and pools by attention."""


class VisionTransformer(Pretrained):
    """It gives what ``HuggingFaceBackbone`` gives for the same files."""

    def __init__(self, network: "Network", text_scale: float | None) -> None:
        super().__init__(network)
        self.architecture, self._text_scale = network.architecture, text_scale

    @property
    def text_scale(self) -> float | None:
        return self._text_scale

    def output_shape(self, image_size: int) -> FeatureShape:
        side = image_size // self.architecture.patch
        if not side:
            raise ValueError(f"an image of {image_size} px is smaller than one of its patches")
        return FeatureShape(self.architecture.width, side, side)

    def forward(self, pixels: Tensor) -> Features:
        return self.network(pixels)


class Network(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, width, patch = architecture, architecture.width, architecture.patch
        self.patches = nn.Conv2d(3, width, patch, stride=patch)
        self.positions = nn.Parameter(torch.empty(1, architecture.class_token + architecture.side**2, width))
        self.class_token = nn.Parameter(torch.empty(1, 1, width)) if architecture.class_token else None
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.depth))
        self.norm = nn.LayerNorm(width, architecture.eps)
        self.pooling = None if architecture.class_token else AttentionPooling(architecture)

    def forward(self, pixels: Tensor) -> Features:
        """Normalised pixels [B, 3, S, S] -> their features."""
        patches = self.patches(pixels)
        tokens = patches.flatten(2).mT
        if self.class_token is not None:
            tokens = torch.cat([self.class_token.expand(tokens.shape[0], -1, -1), tokens], dim=1)
        earlier = tokens = tokens + self._positions(patches.shape[-1])
        for number, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if number == int(EARLIER_DEPTH * len(self.blocks)):
                earlier = tokens
        tokens = self.norm(tokens)
        pooled = tokens[:, 0] if self.pooling is None else self.pooling(tokens)
        return Features(pooled, tokens_to_grid(tokens), tokens_to_grid(self.norm(earlier)))

    def _positions(self, side: int) -> Tensor:
        """[1, T, C] for a grid of this side, interpolated if they were learnt for another."""
        if side == isqrt(self.positions.shape[1]):
            return self.positions
        grid = F.interpolate(tokens_to_grid(self.positions), (side, side), mode="bicubic")
        return torch.cat([self.positions[:, : int(self.architecture.class_token)], grid.flatten(2).mT], dim=1)


class Block(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, scaled = architecture.width, architecture.class_token
        self.norm1, self.norm2 = (nn.LayerNorm(width, architecture.eps) for _ in range(2))
        self.attention, self.mlp = SelfAttention(width, architecture.heads), _mlp(architecture)
        self.scale1, self.scale2 = (LayerScale(width) if scaled else nn.Identity() for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, T, C] -> the same."""
        tokens = tokens + self.scale1(self.attention(self.norm1(tokens)))
        return tokens + self.scale2(self.mlp(self.norm2(tokens)))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.qkv, self.projection = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(tokens).chunk(3, dim=-1)
        return self.projection(_attend(query, key, value, self.heads))


class AttentionPooling(nn.Module):
    """One learnt ``probe`` attends to all the tokens."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, self.heads = architecture.width, architecture.heads
        self.probe = nn.Parameter(torch.empty(1, 1, width))
        self.query, self.kv = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.projection, self.norm = nn.Linear(width, width), nn.LayerNorm(width, architecture.eps)
        self.mlp = _mlp(architecture)

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, T, C] -> [B, C]."""
        query = self.query(self.probe.expand(tokens.shape[0], -1, -1))
        key, value = self.kv(tokens).chunk(2, dim=-1)
        pooled = self.projection(_attend(query, key, value, self.heads))
        return (pooled + self.mlp(self.norm(pooled)))[:, 0]


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * self.weight


def _mlp(architecture: Architecture) -> nn.Sequential:
    width, inner = architecture.width, architecture.mlp_width
    return nn.Sequential(nn.Linear(width, inner), nn.GELU(architecture.gelu), nn.Linear(inner, width))


def _attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Queries [B, Q, C], and keys and values [B, T, C] -> [B, Q, C]."""
    query, key, value = (each.unflatten(2, (heads, -1)).transpose(1, 2) for each in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
