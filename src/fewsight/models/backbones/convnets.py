"""The built-in backbones. Every layer is a module of its own, so that ``accel`` can find and fuse neighbours.

- Conv-4 (Vinyals et al., 2016), with deeper, wider and unpadded variants.
- ResNet-12 (Oreshkin et al., 2018), by default at the widths of Lee et al. (2019).
- ResNet-18 and ResNet-34 (He et al., 2016), and ResNet-25 (Sun et al., 2019).
- The wide residual network (Zagoruyko and Komodakis, 2016).
"""

from collections import OrderedDict
from itertools import pairwise
from math import ceil
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt, ValidationInfo, field_validator
from torch import Tensor, nn

from fewsight.core.features import FeatureShape
from fewsight.core.recipe import added_field
from fewsight.core.settings import Settings
from fewsight.models.backbones.base import BACKBONES, Blocks, DropBlock

Width = Annotated[int, Field(ge=1, le=4096)]
Depth = Annotated[int, Field(ge=1, le=64)]


def residual_conv(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Conv2d:
    """A padded convolution without a bias, initialised as in residual networks."""
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return conv


def rectifier(leak: float) -> nn.Module:
    return nn.LeakyReLU(leak) if leak else nn.ReLU()


def conv_norm(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, activation: nn.Module | None = None
) -> nn.Sequential:
    """A convolution, BatchNorm, and the activation if there is one."""
    layers = nn.Sequential(residual_conv(in_channels, out_channels, kernel_size, stride), nn.BatchNorm2d(out_channels))
    return layers if activation is None else layers.append(activation)


class Conv4Settings(Settings):
    width: Width = 64
    widths: tuple[Width, ...] = Field((), max_length=16)
    pool_after: tuple[PositiveInt, ...] = (1, 2, 3, 4)
    unpadded: tuple[PositiveInt, ...] = ()
    leak: float = Field(0.0, ge=0, lt=1)
    dropout: float = Field(0.0, ge=0, lt=1)
    dropout_from: PositiveInt = 1
    final_pool: int = Field(1, ge=1, le=4096)
    final_pool_kind: Literal["average", "max"] = added_field("average")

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
            _conv4_block(number, in_channels, out_channels, settings)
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


def _conv4_block(number: int, in_channels: int, out_channels: int, settings: Conv4Settings) -> nn.Sequential:
    padding, block = 0 if number in settings.unpadded else 1, nn.Sequential()
    block.add_module("conv", nn.Conv2d(in_channels, out_channels, 3, padding=padding, bias=False))
    block.add_module("norm", nn.BatchNorm2d(out_channels))
    if number in settings.pool_after:  # pooling first gives the same values, and the activation a quarter of the work
        block.add_module("pool", nn.MaxPool2d(2))
    block.add_module("activation", rectifier(settings.leak))
    if settings.dropout and number >= settings.dropout_from:
        block.add_module("dropout", DropBlock(settings.dropout))
    return block


class ResNet12Settings(Settings):
    widths: tuple[Width, Width, Width, Width] = (64, 160, 320, 640)
    pool_after: tuple[Literal[1, 2, 3, 4], ...] = (1, 2, 3, 4)
    leak: float = Field(0.1, ge=0, lt=1)
    dropout: float = Field(0.0, ge=0, lt=1)
    drop_block: PositiveInt = 1


@BACKBONES.register("resnet12")
class ResNet12(Blocks):
    """Four residual blocks of three 3 × 3 convolutions, each ending in max-pooling."""

    Settings = ResNet12Settings

    def __init__(self, settings: ResNet12Settings) -> None:
        super().__init__(settings)
        self.blocks = nn.ModuleList(
            _ResNet12Block(number, in_channels, out_channels, settings)
            for number, (in_channels, out_channels) in enumerate(pairwise((3, *settings.widths)), start=1)
        )

    def output_shape(self, image_size: int) -> FeatureShape:
        side = image_size >> len(set(self.settings.pool_after))
        return FeatureShape(self.settings.widths[-1], side, side)


class _ResNet12Block(nn.Module):
    def __init__(self, number: int, in_channels: int, out_channels: int, settings: ResNet12Settings) -> None:
        super().__init__()
        self.first = conv_norm(in_channels, out_channels, 3, activation=rectifier(settings.leak))
        self.second = conv_norm(out_channels, out_channels, 3, activation=rectifier(settings.leak))
        self.third = conv_norm(out_channels, out_channels, 3)
        self.shortcut = conv_norm(in_channels, out_channels, 1)
        self.pool = nn.MaxPool2d(2) if number in settings.pool_after else nn.Identity()
        self.activation = rectifier(settings.leak)
        self.dropout = DropBlock(settings.dropout, settings.drop_block if number > 2 else 1)

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.third(self.second(self.first(maps))) + self.shortcut(maps)
        return self.dropout(self.activation(self.pool(maps)))


class ResNetSettings(Settings):
    widths: tuple[Width, Width, Width, Width] = (64, 128, 256, 512)
    stem: Literal["small", "large"] = "small"
    depths: tuple[Depth, Depth, Depth, Depth] | None = added_field(None)


@BACKBONES.register("resnet18")
class ResNet18(Blocks):
    """Four groups of two basic blocks. The small stem is for 32 or 84 px, the large one for 224 px."""

    Settings = ResNetSettings
    depths: ClassVar[tuple[int, ...]] = (2, 2, 2, 2)

    def __init__(self, settings: ResNetSettings) -> None:
        super().__init__(settings)
        in_channels, self.blocks = settings.widths[0], nn.ModuleList()
        stem: list[nn.Module] = [conv_norm(3, in_channels, 3, activation=nn.ReLU())]
        if settings.stem == "large":
            stem = [conv_norm(3, in_channels, 7, stride=2, activation=nn.ReLU()), nn.MaxPool2d(3, stride=2, padding=1)]
        for number, (width, depth) in enumerate(zip(settings.widths, settings.depths or self.depths, strict=True)):
            first = [_BasicBlock(in_channels, width, 2)] if number else [*stem, _BasicBlock(in_channels, width, 1)]
            self.blocks.append(nn.Sequential(*first, *(_BasicBlock(width, width, 1) for _ in range(depth - 1))))
            in_channels = width

    def output_shape(self, image_size: int) -> FeatureShape:
        side = ceil(image_size / (32 if self.settings.stem == "large" else 8))
        return FeatureShape(self.settings.widths[-1], side, side)


@BACKBONES.register("resnet34")
class ResNet34(ResNet18):
    """As resnet18, with groups of 3, 4, 6 and 3 blocks."""

    depths = (3, 4, 6, 3)


class ResNet25Settings(Settings):
    widths: tuple[Width, Width, Width] = (160, 320, 640)


@BACKBONES.register("resnet25")
class ResNet25(Blocks):
    """Meta-transfer learning's network: a stem, then three groups of four basic blocks that each halve the map."""

    Settings = ResNet25Settings

    def __init__(self, settings: ResNet25Settings) -> None:
        super().__init__(settings)
        stem_width = ceil(settings.widths[0] / 2)
        self.blocks = nn.ModuleList([conv_norm(3, stem_width, 3, activation=nn.ReLU())])
        for in_channels, width in pairwise((stem_width, *settings.widths)):
            self.blocks.append(
                nn.Sequential(_BasicBlock(in_channels, width, 2), *(_BasicBlock(width, width, 1) for _ in range(3)))
            )

    def output_shape(self, image_size: int) -> FeatureShape:
        side = ceil(image_size / 8)
        return FeatureShape(self.settings.widths[-1], side, side)


class _BasicBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.first = conv_norm(in_channels, out_channels, 3, stride, activation=nn.ReLU())
        self.second = conv_norm(out_channels, out_channels, 3)
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(in_channels, out_channels, 1, stride)
        self.activation = nn.ReLU()

    def forward(self, maps: Tensor) -> Tensor:
        return self.activation(self.second(self.first(maps)) + self.shortcut(maps))


class WideResNetSettings(Settings):
    blocks_per_group: int = Field(4, ge=1, le=32)
    widening: int = Field(10, ge=1, le=64)
    dropout: float = Field(0.0, ge=0, lt=1)


@BACKBONES.register("wrn28-10")
class WideResNet(Blocks):
    """WRN-28-10: three groups of pre-activation blocks. Its features are never negative."""

    Settings = WideResNetSettings

    def __init__(self, settings: WideResNetSettings) -> None:
        super().__init__(settings)
        in_channels, self.blocks = 16, nn.ModuleList()
        for number in range(3):
            width = 16 * 2**number * settings.widening
            first = _WideBlock(in_channels, width, 2 if number else 1, settings.dropout)
            rest = [_WideBlock(width, width, 1, settings.dropout) for _ in range(settings.blocks_per_group - 1)]
            stem = [] if number else [residual_conv(3, in_channels, 3)]
            self.blocks.append(nn.Sequential(*stem, first, *rest))
            in_channels = width
        self.blocks.append(_norm_relu(in_channels))

    def output_shape(self, image_size: int) -> FeatureShape:
        side = ceil(image_size / 4)
        return FeatureShape(64 * self.settings.widening, side, side)


def _norm_relu(channels: int) -> nn.Sequential:
    return nn.Sequential(OrderedDict(norm=nn.BatchNorm2d(channels), relu=nn.ReLU()))


class _WideBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.activation = _norm_relu(in_channels)
        self.first = residual_conv(in_channels, out_channels, 3, stride)
        self.norm, self.relu, self.dropout = nn.BatchNorm2d(out_channels), nn.ReLU(), DropBlock(dropout)
        self.second = residual_conv(out_channels, out_channels, 3)
        self.shortcut = None if in_channels == out_channels else residual_conv(in_channels, out_channels, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        active = self.activation(maps)
        residual = self.second(self.dropout(self.relu(self.norm(self.first(active)))))
        return residual + (maps if self.shortcut is None else self.shortcut(active))
