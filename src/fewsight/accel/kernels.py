"""Replacing a network's layers with fused kernels for the duration of one call.

Each function in ``KERNELS`` gets the network's next layers and their input [B, C, H, W]. It computes the first few of
those layers, or returns None if it does not apply or would be slower. Numba is slow to import, so it is imported late.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from math import ceil
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fewsight.accel.dispatch import enabled, has_hooks, is_patched

_MIN_CHANNELS = 32  # the widest vector of any kernel
_MAX_THREADS = 4  # with more, torch's convolutions parallelise better
_MIN_TILES = 48  # with fewer, Winograd's weight transform costs more than it saves
_MIN_TILE_COVERAGE = 0.75
_MIN_VALUES = 2**19  # on smaller maps, the fused norm's call overhead exceeds what it saves

Layers = Sequence[Any]


class Requirements(NamedTuple):
    """The arguments of ``accelerated``."""

    second_order: bool
    calls_batch_norm: bool


class Step(NamedTuple):
    """A kernel's ``result``, and the number of ``layers`` that it computed."""

    result: Tensor
    layers: int


@contextmanager
def accelerated(network: nn.Module, *, second_order: bool = False, calls_batch_norm: bool = False) -> Iterator[None]:
    """Within the block, run the supported layers of ``network`` with fused kernels.

    Adjacent layers of an ``nn.Sequential`` may be fused, but never a layer that has a hook, so every hook fires.
    As with ``torch.func.functional_call``, no other thread may use the network meanwhile.

    Args:
        network: Any module.
        second_order: The gradient will be differentiated again.
        calls_batch_norm: Every BatchNorm layer must call ``F.batch_norm``, because the caller intercepts it.
    """
    with ExitStack() as undo:
        modules = list(network.modules()) if enabled() else []
        if modules and not any(map(is_patched, modules)):
            requirements = Requirements(second_order, calls_batch_norm)
            for module in modules:
                if type(module) in FIRST_LAYERS or type(module).forward is nn.Sequential.forward:
                    run = _run_sequence if isinstance(module, nn.Sequential) else _run_layer
                    vars(module)["forward"] = partial(run, module, requirements)
                    undo.callback(vars(module).pop, "forward", None)
        yield


def first_block(layers: Layers, pixels: Tensor, requirements: Requirements) -> Step | None:
    """Convolution of an image, BatchNorm, pooling and activation."""
    if pixels.shape[1] != 3 or pixels.requires_grad or len(layers) < 3:
        return None
    conv, norm, tail = layers[0], layers[1], _tail(layers[2:])
    if not (
        _supports_convolution(conv, pixels, requirements) and _uses_batch_statistics(norm, requirements) and tail.pool
    ):
        return None
    if conv.bias is not None or min(pixels.shape[2:]) < 2:
        return None
    from fewsight.accel.first_block import convolve_norm_pool

    result, mean, variance = convolve_norm_pool(pixels, conv.weight, norm.weight, norm.bias, norm.eps, tail.slope)
    _update_running_statistics(norm, mean, variance, pixels[:, 0].numel())
    return Step(result, 2 + tail.layers)


def winograd(layers: Layers, maps: Tensor, requirements: Requirements) -> Step | None:
    """A convolution in training, if the maps give enough 4 × 4 tiles and cover at least 75% of their area."""
    conv, (count, channels, height, width) = layers[0], maps.shape
    if requirements.second_order or not conv.training or not _supports_convolution(conv, maps, requirements):
        return None
    tiles = ceil(height / 4) * ceil(width / 4)
    if channels < _MIN_CHANNELS or count * tiles < _MIN_TILES or height * width < _MIN_TILE_COVERAGE * 16 * tiles:
        return None
    from fewsight.accel.winograd import Winograd

    result = Winograd.apply(maps, conv.weight)
    return Step(result if conv.bias is None else result + conv.bias[:, None, None], 1)


def fused_norm(layers: Layers, maps: Tensor, requirements: Requirements) -> Step | None:
    """BatchNorm, with the pooling and the activation that may follow it."""
    norm = layers[0]
    if (
        requirements.second_order
        or not _uses_batch_statistics(norm, requirements)
        or not _is_channels_last_on_cpu(maps)
    ):
        return None
    supported = maps.dtype in (torch.float32, torch.bfloat16) and norm.weight.dtype == torch.float32
    large = maps.numel() >= _MIN_VALUES and maps.shape[1] >= _MIN_CHANNELS and min(maps.shape[2:]) >= 2
    if not supported or not large or maps.shape[1] != len(norm.weight):
        return None
    from fewsight.accel.fused_norm import NormPoolActivate

    tail = _tail(layers[1:])
    result, mean, variance = NormPoolActivate.apply(maps, norm.weight, norm.bias, norm.eps, tail.pool, tail.slope)
    _update_running_statistics(norm, mean, variance, maps[:, 0].numel())
    return Step(result, 1 + tail.layers)


KERNELS: list[Callable[[Layers, Tensor, Requirements], Step | None]] = [first_block, winograd, fused_norm]
"""The kernels, in the order in which they are tried."""

FIRST_LAYERS = (nn.Conv2d, nn.BatchNorm2d)
"""The layers at which a kernel can start. A subclass may compute anything, so only exact types match."""


def _run_layer(layer: nn.Module, requirements: Requirements, input: Tensor) -> Tensor:
    step = _first_step([layer], input, requirements)
    return type(layer).forward(layer, input) if step is None else step.result


def _run_sequence(sequence: Any, requirements: Requirements, input: Tensor) -> Tensor:
    layers = list(sequence)
    while layers:
        step = _first_step(list(takewhile(lambda layer: not has_hooks(layer), layers)), input, requirements)
        input, done = step or (layers[0](input), 1)
        del layers[:done]
    return input


def _first_step(layers: Sequence[nn.Module], maps: Tensor, requirements: Requirements) -> Step | None:
    """The result of the first kernel that applies to the start of ``layers``."""
    if not layers or type(layers[0]) not in FIRST_LAYERS or type(maps) is not Tensor or maps.dim() != 4:
        return None
    steps = (kernel(layers, maps, requirements) for kernel in KERNELS if enabled(kernel.__name__))
    return next(filter(None, steps), None)


class _Tail(NamedTuple):
    """The layers after a BatchNorm: 2 × 2 max-pooling, a (Leaky)ReLU, both or neither. Slope 1 is no activation."""

    pool: bool
    slope: float
    layers: int


def _tail(layers: Layers) -> _Tail:
    pool, slope, count = False, 1.0, 0
    for layer in layers[:2]:
        if not pool and is_halving_pool(layer):
            pool = True
        elif slope == 1 and type(layer) is nn.ReLU:
            slope = 0.0
        elif slope == 1 and type(layer) is nn.LeakyReLU and layer.negative_slope >= 0:
            slope = layer.negative_slope
        else:
            break
        count += 1
    return _Tail(pool, slope, count)


def is_halving_pool(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.MaxPool2d
        and all(size in (2, (2, 2)) for size in (layer.kernel_size, layer.stride))
        and (layer.padding, layer.dilation, layer.ceil_mode, layer.return_indices) == (0, 1, False, False)
    )


def _is_channels_last_on_cpu(maps: Tensor) -> bool:
    """Whether the input has the kernels' output layout. A network in the default layout may rely on it in ``view``."""
    return maps.is_cpu and maps.numel() > 0 and maps.is_contiguous(memory_format=torch.channels_last)


def _supports_convolution(conv: nn.Module, maps: Tensor, requirements: Requirements) -> bool:
    """Whether the convolution kernels apply: a padded 3 × 3 convolution in float32, on a few x86 cores.

    torch's bfloat16 is as fast, except for second derivatives, which pass over the unpooled map many times.
    """
    return (
        type(conv) is nn.Conv2d
        and _is_channels_last_on_cpu(maps)
        and maps.dtype == conv.weight.dtype == torch.float32
        and (requirements.second_order or not torch.is_autocast_enabled("cpu"))
        and conv.weight.shape[1:] == (maps.shape[1], 3, 3)
        and (conv.stride, conv.padding, conv.dilation) == ((1, 1), (1, 1), (1, 1))
        and (conv.groups, conv.padding_mode) == (1, "zeros")
        and conv.out_channels >= _MIN_CHANNELS
        and torch.get_num_threads() <= _MAX_THREADS
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


def _uses_batch_statistics(norm: nn.Module, requirements: Requirements) -> bool:
    if type(norm) is not nn.BatchNorm2d or requirements.calls_batch_norm or norm.weight is None or norm.bias is None:
        return False
    return norm.training or norm.running_mean is None


@torch.no_grad()
def _update_running_statistics(norm: Any, mean: Tensor, variance: Tensor, values: int) -> None:
    """Update them as BatchNorm does, from the batch's mean and biased variance [C] over ``values`` values."""
    if norm.running_mean is None or not norm.track_running_stats:
        return
    norm.num_batches_tracked.add_(1)
    momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    # .data skips autograd's version check, which fails if torch's own layer has used these buffers in this step.
    norm.running_mean.data.lerp_(mean, momentum)
    norm.running_var.data.lerp_(variance * (values / max(1, values - 1)), momentum)
