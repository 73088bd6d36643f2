"""The four-layer network of Vinyals et al. (2016), and its deeper, wider and unpadded kin."""

from itertools import pairwise
from typing import Literal

from pydantic import Field, PositiveInt, ValidationInfo, field_validator
from torch import nn

from fewsight.core.features import FeatureShape
from fewsight.core.recipe import later_key
from fewsight.core.settings import Settings
from fewsight.models.backbones.base import BACKBONES, Blocks, DropBlock, Width, rectifier


class Conv4Settings(Settings):
    width: Width = 64
    widths: tuple[Width, ...] = Field((), max_length=16)
    pool_after: tuple[PositiveInt, ...] = (1, 2, 3, 4)
    unpadded: tuple[PositiveInt, ...] = ()
    leak: float = Field(0.0, ge=0, lt=1)
    dropout: float = Field(0.0, ge=0, lt=1)
    dropout_from: PositiveInt = 1
    final_pool: int = Field(1, ge=1, le=4096)
    final_pool_kind: Literal["average", "max"] = later_key("average")

    @field_validator("pool_after", "unpadded")
    @classmethod
    def _blocks_exist(cls, blocks: tuple[int, ...], others: ValidationInfo) -> tuple[int, ...]:
        if max(blocks, default=0) > (most := max(4, len(others.data.get("widths", ())))):
            raise ValueError(f"blocks are numbered from 1 to {most}")
        return blocks


@BACKBONES.register("conv4")
class Conv4(Blocks):
    """Four blocks of 3 × 3 convolution, BatchNorm and ReLU. Depth, widths, padding and pooling are settings."""

    Settings = Conv4Settings

    def __init__(self, settings: Conv4Settings) -> None:
        super().__init__(settings)
        self.widths = settings.widths or (settings.width,) * 4
        self.blocks = nn.ModuleList(
            _block(number, in_channels, out_channels, settings)
            for number, (in_channels, out_channels) in enumerate(pairwise((3, *self.widths)), start=1)
        )
        if settings.final_pool > 1:
            pool = nn.MaxPool2d if settings.final_pool_kind == "max" else nn.AvgPool2d
            self.blocks[-1].add_module("final_pool", pool(settings.final_pool))

    def output_shape(self, image_size: int) -> FeatureShape:
        side = image_size
        for number in range(1, len(self.widths) + 1):
            if number in self.settings.unpadded:
                side = max(0, side - 2)
            if number in self.settings.pool_after:
                side //= 2
        side //= self.settings.final_pool
        return FeatureShape(self.widths[-1], side, side)


def _block(number: int, in_channels: int, out_channels: int, settings: Conv4Settings) -> nn.Sequential:
    padding, block = 0 if number in settings.unpadded else 1, nn.Sequential()
    block.add_module("conv", nn.Conv2d(in_channels, out_channels, 3, padding=padding, bias=False))
    block.add_module("norm", nn.BatchNorm2d(out_channels))
    if number in settings.pool_after:  # pooling first gives the same values, and the activation a quarter of the work
        block.add_module("pool", nn.MaxPool2d(2))
    block.add_module("activation", rectifier(settings.leak))
    if settings.dropout and number >= settings.dropout_from:
        block.add_module("dropout", DropBlock(settings.dropout))
    return block
