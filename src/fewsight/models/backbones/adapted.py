"""A pretrained network as a recipe trains it: frozen but for its last blocks, with an adapter behind it."""

import math
from functools import partial
from typing import Any, Self

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import SettingError, Settings
from fewsight.models.backbones.pretrained import Pretrained, main_blocks


class AdaptedSettings(Settings):
    revision: str = ""
    tuned_blocks: int = Field(0, ge=0)
    adapter_width: int = Field(0, ge=0, le=4096)
    pool: int = Field(1, ge=1, le=64)
    pooled_weight: NonNegativeFloat = 0.0


class Adapted(Pretrained):
    """Its ``state_dict`` holds only the weights that can learn. The others come from the hub, or from ``files``.

    Args:
        network: The pretrained backbone, which becomes a part of this one.
        settings: The keys of a recipe's ``[backbone]`` table.
        image_size: The side of the images that it will see.
        files: The files of a model that came from a folder, which the run's model file then keeps.
    """

    Settings = AdaptedSettings
    network: Any

    def __init__(
        self, network: Pretrained, settings: AdaptedSettings, image_size: int, files: dict[str, bytes]
    ) -> None:
        super().__init__(network)
        self.settings, self.files = settings, files
        width = channels = network.output_shape(image_size).channels
        if settings.adapter_width or settings.pooled_weight:  # some networks project after pooling
            width = network(torch.zeros(1, 3, image_size, image_size)).pooled.shape[1]
        if settings.pooled_weight and width != channels:
            problem = f"this model's pooled vector has {width} values, so it cannot be added to {channels} channels."
            raise SettingError("backbone.pooled_weight", problem)
        tuned = _unfreeze(network, settings.tuned_blocks)
        self.frozen_names = [f"network.{name}" for name in network.state_dict() if name not in tuned]
        self.pooled_adapter, self.grid_adapter = (
            Adapter(size, settings.adapter_width) if settings.adapter_width else nn.Identity()
            for size in (width, channels)
        )
        self.register_state_dict_post_hook(_leave_out_frozen)
        self.register_load_state_dict_pre_hook(_keep_frozen)

    def train(self, mode: bool = True) -> Self:
        """The network keeps its BatchNorm statistics and has no dropout, as a few images would only disturb it."""
        super().train(mode)
        self.network.eval()
        return self

    def output_shape(self, image_size: int) -> FeatureShape:
        channels, *sides = self.network.output_shape(image_size)
        return FeatureShape(channels, *(math.ceil(side / self.settings.pool) for side in sides))

    def forward(self, pixels: Tensor) -> Features:
        return self.adapt(self.pool_maps(self.network(pixels)))

    def pool_maps(self, features: Features) -> Features:
        """The network's own ``features``, with smaller maps. Without tuned blocks, training never changes these."""
        if self.settings.pool == 1:
            return features
        pool = partial(F.avg_pool2d, kernel_size=self.settings.pool, ceil_mode=True)
        return Features(
            features.pooled, pool(features.grid), None if features.earlier is None else pool(features.earlier)
        )

    def adapt(self, features: Features) -> Features:
        """From what ``pool_maps`` gives to what the head reads."""
        pooled = self.pooled_adapter(features.pooled)
        grid = self.grid_adapter(features.grid.movedim(1, 3)).movedim(3, 1)
        if self.settings.pooled_weight:
            grid = grid + self.settings.pooled_weight * pooled[:, :, None, None]
        return Features(pooled, grid, features.earlier, features.pixels)


class Adapter(nn.Module):
    """A residual bottleneck that starts as the identity, after Houlsby et al. (2019). [..., C] -> the same."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.norm, self.down, self.up = nn.LayerNorm(channels), nn.Linear(channels, width), nn.Linear(width, channels)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors + self.up(F.gelu(self.down(self.norm(vectors))))


def _unfreeze(network: nn.Module, count: int) -> set[str]:
    """Let the last ``count`` blocks learn, with the layers after them. Gives the names of those weights."""
    if not count:
        return set()
    blocks = main_blocks(network)
    if count > len(blocks):
        raise SettingError("backbone.tuned_blocks", f"this model has {len(blocks)} blocks, not {count}.")
    weights, first = dict(network.named_parameters()), next(blocks[-count].parameters())
    names = list(weights)[[weight is first for weight in weights.values()].index(True) :]
    for name in names:
        weights[name].requires_grad_()
    return set(names)


def _leave_out_frozen(backbone: Adapted, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in backbone.frozen_names:
        del state[prefix + name]


def _keep_frozen(backbone: Adapted, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    own = backbone.network.state_dict(prefix="network.")
    for name in backbone.frozen_names:
        state.setdefault(prefix + name, own[name])
