"""Conv-4's first block as one float32 training step on a CPU, without ever storing the unpooled map.

That map is the largest in the network, yet each of its values is a linear function of a patch of 27 inputs. So its
mean and variance follow from the patches' 27 × 27 covariance, and BatchNorm is folded into the weights before the
convolution runs. Autograd differentiates the folding; the pixels get no gradient.

Channels are taken ``LANES`` at a time, and the last vector may overlap the one before.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn import functional as F

from fewsight.accel.simd import (
    LANES,
    ROWS,
    channel_vectors,
    equals,
    greater,
    leaky,
    load,
    product,
    repeat,
    scratch,
    select,
    store,
)
from fewsight.accel.threads import arrays, compiled, parallel_for

_TERMS = 28  # 3 × 3 × 3 inputs, and a 1 for the bias
_PADDED_TERMS = -(-_TERMS // ROWS) * ROWS
_PATCH = 32  # the stride of one patch: a whole number of vectors


def convolve_norm_pool(
    pixels: Tensor, weights: Tensor, gamma: Tensor, bias: Tensor, epsilon: float, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Padded convolution, BatchNorm, 2 × 2 max-pooling and LeakyReLU.

    pixels [B, 3, H, W], weights [C, 3, 3, 3] -> the result, and the convolution's mean and biased variance [C].
    """
    count, _, height, width = pixels.shape
    # Patches are copied a vector at a time, which reads on past the last row.
    padded = F.pad(pixels.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1 + -(-LANES // (3 * width)))).contiguous()
    products = pixels.new_empty(count, _PATCH // LANES, _PADDED_TERMS, LANES)
    parallel_for(_multiply_patches, [*arrays(padded, products), height], count, height * width * _PATCH * _PADDED_TERMS)
    moments = products.sum(0, dtype=torch.float64).transpose(0, 1).flatten(1)[:_TERMS, :_TERMS]
    moments = moments / (count * height * width)
    centre, taps = moments[-1, :-1], weights.permute(2, 3, 1, 0).flatten(0, 2).double()
    covariance = moments[:-1, :-1] - centre.outer(centre)
    mean, variance = centre @ taps, (covariance @ taps * taps).sum(0).clamp_min(0)
    scale = gamma * (variance + epsilon).rsqrt()
    folded = torch.cat([taps * scale, (bias - mean * scale)[None]]).float()
    argmax = pixels.new_empty(count, height // 2, width // 2, len(weights), dtype=torch.bfloat16)
    result = _Pooled.apply(folded, padded, argmax, slope, False).permute(0, 3, 1, 2)
    return result, mean.detach().float(), variance.detach().float()


class _Pooled(torch.autograd.Function):
    """Padded pixels and weights [28, C] -> the pooled and activated convolution [B, H / 2, W / 2, C].

    It fills in the pooling's ``argmax``, of that shape, unless it is ``known``. For a fixed argmax it is linear in the
    weights, and it and ``_Gradient`` are each other's derivative, to any order.
    """

    @staticmethod
    def forward(ctx: Any, weights: Tensor, padded: Tensor, argmax: Tensor, slope: float, known: bool) -> Tensor:
        result = torch.empty_like(argmax, dtype=torch.float32)
        vectors = torch.stack([weights[:, part] for part in channel_vectors(weights.shape[1])])
        arguments = [*arrays(padded, vectors, result, argmax), np.float32(slope), known]
        parallel_for(_convolve_and_pool, arguments, len(padded), 4 * _TERMS * result[0].numel())
        ctx.save_for_backward(padded, argmax)
        ctx.slope = slope
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _Gradient.apply(upstream, *ctx.saved_tensors, ctx.slope), None, None, None, None


class _Gradient(torch.autograd.Function):
    """The gradient [28, C] of ``_Pooled`` with respect to its weights."""

    @staticmethod
    def forward(ctx: Any, upstream: Tensor, padded: Tensor, argmax: Tensor, slope: float) -> Tensor:
        parts = channel_vectors(upstream.shape[3])
        sums = padded.new_empty(len(padded), len(parts), _PADDED_TERMS, LANES)
        arguments = [*arrays(padded, upstream, argmax, sums), np.float32(slope)]
        parallel_for(_correlate, arguments, len(padded), 4 * _TERMS * upstream[0].numel())
        gradient = padded.new_empty(_TERMS, upstream.shape[3])
        for part, own in zip(parts, sums.sum(0), strict=True):
            gradient[:, part] = own[:_TERMS]
        ctx.save_for_backward(padded, argmax)
        ctx.slope = slope
        return gradient

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _Pooled.apply(upstream, *ctx.saved_tensors, ctx.slope, True), None, None, None


@compiled
def _copy_patches(padded: Any, b: int, top: int, rows: int, patches: Any) -> None:
    """Copy the 3 × 3 patches of ``rows`` image rows. Each store's surplus lanes are overwritten or never read."""
    _, height, width, _ = padded.shape
    to = 0
    for y in range(top, top + rows):
        for x in range(width - 2):
            for line in range(3):
                store(patches, to + 9 * line, load(padded, ((b * height + y + line) * width + x) * 3))
            patches[to + _TERMS - 1] = 1
            to += _PATCH


@compiled
def _multiply_patches(padded: Any, products: Any, height: int, start: int, stop: int) -> None:
    width = padded.shape[2] - 2
    patches, flat = scratch((2 * width + 1) * _PATCH), products.reshape(-1)
    for b in range(start, stop):
        for top in range(0, height, 2):
            rows = min(2, height - top)
            _copy_patches(padded, b, top, rows, patches)
            for c in range(0, _PATCH, LANES):
                to = (b * _PATCH + c) * _PADDED_TERMS
                product(patches, (0, 1, _PATCH), patches, (c, _PATCH), flat, to, _TERMS, rows * width, top > 0)


@compiled
def _convolve_and_pool(
    padded: Any, weights: Any, result: Any, argmax: Any, slope: Any, known: bool, start: int, stop: int
) -> None:
    """Convolve, pool and activate. ``argmax`` is the position in the window, 1 to 4, with the sign of the maximum."""
    width, (_, rows, columns, channels) = padded.shape[2] - 2, result.shape
    patches, values = scratch((2 * width + ROWS) * _PATCH), scratch((2 * width + ROWS) * LANES)
    flat = weights.reshape(-1)
    for b in range(start, stop):
        for row in range(rows):
            _copy_patches(padded, b, 2 * row, 2, patches)
            for vector in range(len(weights)):
                product(
                    patches, (0, _PATCH, 1), flat, (vector * _TERMS * LANES, LANES), values, 0, 2 * width, _TERMS, False
                )
                for column in range(columns):
                    at = ((b * rows + row) * columns + column) * channels + min(vector * LANES, channels - LANES)
                    best, position = load(values, 2 * column * LANES), repeat(np.float32(1))
                    signed = load(argmax, at) if known else position
                    for other in range(1, 4):
                        value = load(values, (other // 2 * width + 2 * column + other % 2) * LANES)
                        number = repeat(np.float32(other + 1))
                        is_max = equals(_absolute(signed), number) if known else greater(value, best)
                        best, position = select(is_max, value, best), select(is_max, number, position)
                    if not known:
                        signed = leaky(position, best, np.float32(-1))
                        store(argmax, at, signed)
                    store(result, at, leaky(best, signed, slope))


@njit(inline="always")
def _absolute(values: Any) -> Any:
    return leaky(values, values, np.float32(-1))


@compiled
def _correlate(padded: Any, upstream: Any, argmax: Any, sums: Any, slope: Any, start: int, stop: int) -> None:
    """Each image's gradient of the weights, as sums [B, vectors, terms, LANES]."""
    width, (_, rows, columns, channels), vectors = padded.shape[2] - 2, upstream.shape, sums.shape[1]
    patches, gradients, flat = scratch((2 * width + 1) * _PATCH), scratch(2 * width * LANES), sums.reshape(-1)
    for b in range(start, stop):
        for row in range(rows):
            _copy_patches(padded, b, 2 * row, 2, patches)
            for vector in range(vectors):
                for column in range(columns):
                    at = ((b * rows + row) * columns + column) * channels + min(vector * LANES, channels - LANES)
                    signed = load(argmax, at)
                    gradient, position = leaky(load(upstream, at), signed, slope), _absolute(signed)
                    for other in range(4):
                        is_max = equals(position, repeat(np.float32(other + 1)))
                        routed = select(is_max, gradient, repeat(np.float32(0)))
                        store(gradients, (other // 2 * width + 2 * column + other % 2) * LANES, routed)
                to = (b * vectors + vector) * _PADDED_TERMS * LANES
                product(patches, (0, 1, _PATCH), gradients, (0, LANES), flat, to, _TERMS, 2 * width, row > 0)
