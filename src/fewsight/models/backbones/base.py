"""The base classes and the registry of backbones, and DropBlock."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import wrap_torch_function

from fewsight.core.features import Features, FeatureShape
from fewsight.core.registry import Registry
from fewsight.core.settings import Settings

MIXUP_PLACES = 4  # the input, and after each of the first three blocks
_VECTOR_FLOATS = 16  # with AVX-512


class Backbone(nn.Module):
    """A network from pixels to features.

    The first line of a subclass's docstring is its entry in ``fewsight list backbones``.
    """

    Settings: ClassVar[type[Settings]] = Settings
    pretrained: bool = False
    """It starts from weights that were trained elsewhere, on classes that fewsight does not know."""

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings

    def output_shape(self, image_size: int) -> FeatureShape:
        raise NotImplementedError

    def forward(self, pixels: Tensor) -> Features:
        """Normalised pixels [B, 3, S, S] -> pooled [B, C] and grid [B, C, H, W]."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        """Load the weights that training starts from. Reopening a trained model does not call this."""

    def takes_channels_last(self, image_size: int) -> bool:
        """Whether it works in the channels-last memory format, in which convolutions are quicker.

        In that layout, the backward pass of a narrow, strided 1 × 1 convolution corrupts memory on a CPU (torch 2.14).
        """
        pointwise = (layer for layer in self.modules() if isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1))
        return not any(max(conv.stride) > 1 and conv.in_channels < _VECTOR_FLOATS for conv in pointwise)

    def mixup_places(self, image_size: int) -> list[nn.Module]:
        """The modules whose input manifold mixup may blend between images, from the first."""
        return [self]


class Blocks(Backbone):
    """A sequence of blocks, whose last map is averaged. Mixup can act between any two."""

    blocks: nn.ModuleList

    def forward(self, pixels: Tensor) -> Features:
        earlier = grid = pixels
        for block in self.blocks:
            earlier, grid = grid, block(grid)
        return Features(grid.mean((2, 3)), grid, earlier)

    def mixup_places(self, image_size: int) -> list[nn.Module]:
        return list(self.blocks)


BACKBONES: Registry[type[Backbone]] = Registry("backbone")


class DropBlock(nn.Module):
    """DropBlock (Ghiasi et al., 2018) in training. With a ``block_size`` of 1 it is dropout."""

    def __init__(self, rate: float, block_size: int = 1) -> None:
        super().__init__()
        self.rate, self.block_size = rate, block_size

    def forward(self, maps: Tensor) -> Tensor:
        return drop_block(maps, self.rate, self.block_size) if self.training and self.rate else maps

    def extra_repr(self) -> str:
        return f"rate={self.rate}, block_size={self.block_size}"


@wrap_torch_function(lambda maps, *_: (maps,))  # so that a transform can intercept it, as it can F.dropout
def drop_block(maps: Tensor, rate: float, block_size: int) -> Tensor:
    """Zero about ``rate`` of the values of [B, C, H, W], in squares of that side, and keep the expected sum."""
    count, channels, height, width = maps.shape
    side = min(block_size, height, width)
    rows, columns = height - side + 1, width - side + 1
    chance = rate * height * width / (side**2 * rows * columns)
    corners = (torch.rand(count, channels, rows, columns, device=maps.device) < chance).float()
    if side == 1:
        return maps * ((1 - corners) / (1 - rate)).to(maps.dtype)
    kept = 1 - F.max_pool2d(F.pad(corners, [side - 1] * 4), side, stride=1)
    return maps * (kept / kept.mean((1, 2, 3), keepdim=True).clamp_min(0.01)).to(maps.dtype)
