"""Fused BatchNorm, 2 × 2 max-pooling and LeakyReLU for training on a CPU.

Run separately, they pass over the unpooled map about 10 times, and take longer than the convolution. Fused, they take
3 passes. The sign of a channel's gamma determines whether pooling selects its largest or smallest input, so pooling
happens in the same pass as the statistics, and only the pooled values are normalised.

Maps are [B, H, W, C], float32 or bfloat16, with at least ``LANES`` channels. If C is not a multiple of ``LANES``, the
last vector of channels overlaps the one before, and writes the same values again.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewsight.accel.simd import (
    LANES,
    add,
    equals,
    greater,
    leaky,
    load,
    multiply,
    multiply_add,
    repeat,
    select,
    store,
    subtract,
)
from fewsight.accel.threads import arrays, compiled, empty_maps, parallel_for

_COST = 16  # of reading and writing one value, in multiply-adds


class NormPoolActivate(torch.autograd.Function):
    """maps [B, C, H, W], gamma and bias [C] -> the result, and the batch's mean and biased variance [C]."""

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, gamma: Tensor, bias: Tensor, epsilon: float, pool: bool, slope: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        maps = maps.permute(0, 2, 3, 1).contiguous()
        count, height, width, channels = maps.shape
        pooled = maps.new_empty(count, height // 2, width // 2, channels) if pool else maps
        # Sums are shifted by one value of the channel, so that a large mean does not cancel the variance's digits.
        pivot, sums = maps[0, 0, 0].float(), gamma.new_empty(count, 2, channels)
        _run(_statistics_and_pool, maps, pooled, torch.where(gamma < 0, -1.0, 1.0), pivot, sums, option=pool)
        offset, square = sums.sum(0, dtype=torch.float64) / (count * height * width)
        mean, variance = (pivot + offset).float(), (square - offset * offset).clamp_min(0).float()
        inverse = (variance + epsilon).rsqrt()
        affine = torch.stack([mean, gamma * inverse, bias])
        result, to_fill = empty_maps(pooled, *pooled.shape)
        _run(_activate, pooled, affine, to_fill, option=np.float32(slope))
        ctx.save_for_backward(maps, pooled, affine, inverse)
        ctx.slope = np.float32(slope)
        ctx.mark_non_differentiable(mean, variance)
        return result, mean, variance

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        maps, pooled, affine, inverse = ctx.saved_tensors
        upstream = upstream.permute(0, 2, 3, 1).contiguous()
        sums = affine.new_empty(len(maps), 2, maps.shape[3])
        _run(_sum_gradients, pooled, upstream, affine, sums, option=ctx.slope)
        bias_grad, centred = sums.sum(0)
        # Through the mean and the variance, every value gets a gradient that is linear in it.
        line = torch.stack([bias_grad, centred * inverse * inverse]) * (-affine[1] / maps[..., 0].numel())
        maps_grad = torch.empty_like(maps)
        _run(_input_gradient, maps, pooled, upstream, affine, line, maps_grad, option=ctx.slope)
        return maps_grad.permute(0, 3, 1, 2), centred * inverse, bias_grad, None, None, None


def _run(kernel: Any, *tensors: Tensor, option: Any) -> None:
    parallel_for(kernel, [*arrays(*tensors), option], len(tensors[0]), _COST * tensors[0][0].numel())


@compiled
def _statistics_and_pool(
    maps: Any, pooled: Any, signs: Any, pivots: Any, sums: Any, pool: bool, start: int, stop: int
) -> None:
    _, height, width, channels = maps.shape
    for b in range(start, stop):
        for block in range(0, channels, LANES):
            c = min(block, channels - LANES)
            sign, pivot = load(signs, c), load(pivots, c)
            total = squares = repeat(np.float32(0))
            for y in range(height):
                row = (b * height + y) * width * channels + c
                for x in range(width):
                    value = subtract(load(maps, row + x * channels), pivot)
                    total, squares = add(total, value), multiply_add(value, value, squares)
                if pool and y % 2:
                    out = (b * (height // 2) + y // 2) * (width // 2) * channels + c
                    for x in range(width // 2):
                        at = row + 2 * x * channels
                        best = multiply(load(maps, at), sign)
                        for step in (channels, -width * channels, channels - width * channels):
                            value = multiply(load(maps, at + step), sign)
                            best = select(greater(value, best), value, best)
                        store(pooled, out + x * channels, multiply(best, sign))
            store(sums, 2 * b * channels + c, total)
            store(sums, (2 * b + 1) * channels + c, squares)


@compiled
def _activate(pooled: Any, affine: Any, result: Any, slope: Any, start: int, stop: int) -> None:
    _, height, width, channels = pooled.shape
    size = height * width * channels
    for b in range(start, stop):
        for block in range(0, channels, LANES):
            c = min(block, channels - LANES)
            mean, scale, bias = load(affine, c), load(affine, channels + c), load(affine, 2 * channels + c)
            for at in range(b * size + c, (b + 1) * size, channels):
                normalised = multiply_add(subtract(load(pooled, at), mean), scale, bias)
                store(result, at, leaky(normalised, normalised, slope))


@compiled
def _sum_gradients(pooled: Any, upstream: Any, affine: Any, sums: Any, slope: Any, start: int, stop: int) -> None:
    _, height, width, channels = pooled.shape
    size = height * width * channels
    for b in range(start, stop):
        for block in range(0, channels, LANES):
            c = min(block, channels - LANES)
            mean, scale, bias = load(affine, c), load(affine, channels + c), load(affine, 2 * channels + c)
            total = weighted = repeat(np.float32(0))
            for at in range(b * size + c, (b + 1) * size, channels):
                centred = subtract(load(pooled, at), mean)
                gradient = leaky(load(upstream, at), multiply_add(centred, scale, bias), slope)
                total, weighted = add(total, gradient), multiply_add(gradient, centred, weighted)
            store(sums, 2 * b * channels + c, total)
            store(sums, (2 * b + 1) * channels + c, weighted)


@compiled
def _input_gradient(
    maps: Any, pooled: Any, upstream: Any, affine: Any, line: Any, result: Any, slope: Any, start: int, stop: int
) -> None:
    _, height, width, channels = maps.shape
    _, rows, columns, _ = pooled.shape
    zero, down = repeat(np.float32(0)), width * channels
    for b in range(start, stop):
        for row in range(rows):
            for block in range(0, channels, LANES):
                c = min(block, channels - LANES)
                mean, scale, bias = load(affine, c), load(affine, channels + c), load(affine, 2 * channels + c)
                intercept, factor = load(line, c), load(line, channels + c)
                for column in range(columns):
                    pooled_at = ((b * rows + row) * columns + column) * channels + c
                    maximum = load(pooled, pooled_at)
                    centred = subtract(maximum, mean)
                    gradient = multiply(
                        leaky(load(upstream, pooled_at), multiply_add(centred, scale, bias), slope), scale
                    )
                    if rows == height:
                        store(result, pooled_at, add(multiply_add(centred, factor, intercept), gradient))
                        continue
                    corner = (b * height + 2 * row) * down + 2 * column * channels + c
                    for at in (corner, corner + channels, corner + down, corner + down + channels):
                        value = load(maps, at)
                        shared, is_max = multiply_add(subtract(value, mean), factor, intercept), equals(value, maximum)
                        store(result, at, select(is_max, add(shared, gradient), shared))
                        gradient = select(is_max, zero, gradient)  # on a tie the first gets it, as in torch
        if rows < height and (height % 2 or width % 2):
            _edge_gradient(maps, affine, line, result, b)


@compiled
def _edge_gradient(maps: Any, affine: Any, line: Any, result: Any, b: int) -> None:
    """The gradient of an odd last row or column, which is in no pooling window but counts in the statistics."""
    _, height, width, channels = maps.shape
    for y in range(height):
        for x in range(width - width % 2 if y < height - height % 2 else 0, width):
            for block in range(0, channels, LANES):
                c = min(block, channels - LANES)
                at = ((b * height + y) * width + x) * channels + c
                centred = subtract(load(maps, at), load(affine, c))
                store(result, at, multiply_add(centred, load(line, channels + c), load(line, c)))
