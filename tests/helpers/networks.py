"""Plain modules such as users write, and a way to see which kernels ran."""

import pytest
import torch
from torch import nn

from fewsight.models.backbones import BACKBONES

on_x86 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="the convolution kernels are for x86"
)

TINY = {
    "conv4": {"width": 4},
    "resnet12": {"widths": (4, 4, 4, 4)},
    "resnet18": {"widths": (4, 4, 4, 4)},
    "resnet25": {"widths": (4, 4, 4)},
    "wrn28-10": {"blocks_per_group": 1, "widening": 1},
}


def built_in(name, **settings):
    return BACKBONES[name](BACKBONES[name].Settings(**TINY[name] | settings))


def kernels_behind(result):
    """The kernels that autograd recorded on the way to ``result``."""
    names = ("_Pooled", "Winograd", "NormPoolActivate")
    seen, waiting = set(), [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {name for name in names for node in seen if node.name().startswith(name)}


def random_norm(channels):
    return with_random_norms(nn.BatchNorm2d(channels))


def with_random_norms(network):
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean):
                nn.init.normal_(values)  # some gains are negative
            nn.init.uniform_(norm.running_var, 0.5, 2)
    return network


class Maps(nn.Module):
    """Residual, with functional activations, an in-place sum, a layer that is never used, and a frozen stem."""

    def __init__(self, width=8, dropout=0.0):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU()).requires_grad_(False)
        self.conv, self.norm = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.last = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.MaxPool2d(2), nn.Dropout(dropout))
        self.unused = nn.Linear(width, 10)

    def forward(self, pixels):
        maps = self.stem(pixels)
        residual = self.norm(self.conv(maps))
        residual += maps
        return self.last(residual.relu())


class Vectors(nn.Module):
    """It flattens with ``view``, which fails on channels-last maps."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.linear, self.norm = nn.Linear(32, 12), nn.BatchNorm1d(12)

    def forward(self, pixels):
        return self.norm(self.linear(self.body(pixels).view(len(pixels), -1)))


def timm_resnet():
    """A narrow one, which gives a list of maps."""
    timm = pytest.importorskip("timm")
    return timm.create_model("test_resnet", features_only=True, output_stride=8, channels=(8, 8, 4, 8))
