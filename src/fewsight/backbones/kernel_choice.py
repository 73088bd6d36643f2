"""When a training step on a CPU is quicker in fewsight's own kernels than in torch's."""

import torch
from torch import Tensor, nn

_FEWEST_CHANNELS = 32  # the widest vector of any kernel
_MOST_THREADS = 4  # torch's convolutions share work more finely
_FEWEST_TILES = 48  # to pay for transforming the weights
_LEAST_FILLING = 0.75


def suits_fused_norm(maps: Tensor, norm: nn.BatchNorm2d) -> bool:
    usual = maps.dtype in (torch.float32, torch.bfloat16) and norm.weight.dtype == torch.float32
    return usual and maps.is_cpu and maps.shape[1] >= _FEWEST_CHANNELS and not torch.compiler.is_compiling()


def suits_kernels(maps: Tensor, conv: nn.Conv2d, second_order: bool = False) -> bool:
    """What both convolution kernels need: a padded 3 × 3 convolution in float32, on a few x86 cores.

    torch's bfloat16 is as quick, except in second derivatives, which go over the unpooled map many times.
    """
    return (
        maps.is_cpu
        and maps.dtype == conv.weight.dtype == torch.float32
        and (second_order or not torch.is_autocast_enabled("cpu"))
        and not torch.compiler.is_compiling()
        and (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (1, 1), (1, 1))
        and conv.out_channels >= _FEWEST_CHANNELS
        and torch.get_num_threads() <= _MOST_THREADS
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


def is_image(maps: Tensor) -> bool:
    return maps.shape[1] == 3 and not maps.requires_grad


def fills_tiles(maps: Tensor) -> bool:
    """Whether maps [B, C, H, W] are large enough for Winograd's 4 × 4 tiles, and leave little of them empty."""
    count, channels, height, width = maps.shape
    tiles = -(-height // 4) * -(-width // 4)
    enough = channels >= _FEWEST_CHANNELS and count * tiles >= _FEWEST_TILES
    return enough and height * width >= _LEAST_FILLING * 16 * tiles
