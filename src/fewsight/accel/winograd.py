"""A padded 3 × 3 convolution and its gradients with a quarter of the multiplications, for float32 training on a CPU.

This is F(4 × 4, 3 × 3) of Lavin and Gray (2016). A 4 × 4 tile of the result is Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A, of the
6 × 6 patch x around it, so the sum over channels becomes one matrix product at each of 36 points. Tiles are taken a
group at a time, and their points never leave the cache.

Maps are [B, H, W, C], with at least ``LANES`` channels. If C is not a multiple of that, the last vector of
channels overlaps the one before.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from fewsight.accel.simd import LANES, ROWS, channel_vectors, linear_map, load, product, repeat, scratch, store
from fewsight.accel.threads import arrays, compiled, empty_maps, parallel_for

_AT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], float)
_BT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    float,
)
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TAPS_TO_POINTS = torch.from_numpy(np.kron(_G, _G)).float()  # [36, 9]
_times_bt, _times_at, _times_a = linear_map(_BT), linear_map(_AT), linear_map(_AT.T)

_POINTS, _GROUP = 36, 8 * ROWS
_GAP = 16  # between two points' matrices, which would otherwise all fall in the same sets of the cache
_PLANE = _GROUP * LANES + _GAP
_LINE = 6 * LANES


class Winograd(torch.autograd.Function):
    """maps [B, C, H, W] and weights [D, C, 3, 3] -> [B, D, H, W]."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weights: Tensor) -> Tensor:
        maps = maps.permute(0, 2, 3, 1).contiguous()
        ctx.save_for_backward(maps, weights)
        return _convolution(maps, weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        maps, weights = ctx.saved_tensors
        upstream, (for_maps, for_weights) = upstream.permute(0, 2, 3, 1).contiguous(), ctx.needs_input_grad
        return (
            _convolution(upstream, weights.flip(2, 3).transpose(0, 1)) if for_maps else None,
            _weight_gradient(maps, upstream, weights) if for_weights else None,
        )


def _tiles(maps: Tensor) -> int:
    return len(maps) * -(-maps.shape[1] // 4) * -(-maps.shape[2] // 4)


def _convolution(maps: Tensor, weights: Tensor) -> Tensor:
    out_channels, in_channels = weights.shape[:2]
    parts = channel_vectors(out_channels)
    taps = torch.stack([weights[part].permute(2, 3, 1, 0) for part in parts])  # [V, 3, 3, C, LANES]
    points = _TAPS_TO_POINTS.expand(len(taps), -1, -1).bmm(taps.reshape(len(taps), 9, -1))
    count, height, width, _ = maps.shape
    result, to_fill = empty_maps(maps, count, height, width, out_channels)
    parallel_for(_convolve, arrays(maps, points, to_fill), _tiles(maps), _POINTS * in_channels * out_channels, _GROUP)
    return result


def _weight_gradient(maps: Tensor, upstream: Tensor, weights: Tensor) -> Tensor:
    """The gradient of the weights. Each thread sums a fixed range of tiles, so the result is deterministic."""
    (out_channels, in_channels), tiles = weights.shape[:2], _tiles(maps)
    parts, splits = channel_vectors(out_channels), max(1, min(torch.get_num_threads(), tiles // _GROUP))
    sums = maps.new_empty(splits, len(parts), _POINTS, -(-in_channels // ROWS) * ROWS * LANES)
    parallel_for(
        _correlate,
        [*arrays(maps, upstream, sums), tiles],
        splits,
        tiles // splits * _POINTS * in_channels * out_channels,
    )
    taps = _TAPS_TO_POINTS.T.expand(splits * len(parts), -1, -1).bmm(sums.flatten(0, 1))
    taps = taps.view(splits, len(parts), 3, 3, -1, LANES).sum(0)
    gradient = torch.empty_like(weights)
    for part, own in zip(parts, taps, strict=True):
        gradient[part] = own[:, :, :in_channels].permute(3, 2, 0, 1)
    return gradient


@njit(inline="always")
def _corner(maps: Any, tile: int) -> tuple[int, int, int]:
    """A tile's image index, top row and left column."""
    rows, columns = (maps.shape[1] + 3) // 4, (maps.shape[2] + 3) // 4
    return tile // (rows * columns), tile // columns % rows * 4, tile % columns * 4


@njit(inline="always")
def _load_patch(maps: Any, b: int, top: int, left: int, c: int, side: int, patch: Any) -> None:
    _, height, width, channels = maps.shape
    for y in range(top, top + side):
        for x in range(left, left + side):
            value = repeat(np.float32(0))
            if 0 <= y < height and 0 <= x < width:
                value = load(maps, ((b * height + y) * width + x) * channels + c)
            store(patch, (y - top) * _LINE + (x - left) * LANES, value)


@compiled
def _patches_to_points(maps: Any, first: int, count: int, patch: Any, points: Any) -> None:
    """Bᵀ x B of a group of tiles, as points [36, group, C]."""
    channels = maps.shape[3]
    plane = _GROUP * channels + _GAP
    for tile in range(count):
        b, top, left = _corner(maps, first + tile)
        for block in range(0, channels, LANES):
            c = min(block, channels - LANES)
            _load_patch(maps, b, top - 1, left - 1, c, 6, patch)
            for x in range(6):
                _times_bt(patch, x * LANES, _LINE, patch, x * LANES, _LINE)
            for y in range(6):
                _times_bt(patch, y * _LINE, LANES, points, 6 * y * plane + tile * channels + c, plane)


@compiled
def _convolve(maps: Any, weights: Any, result: Any, start: int, stop: int) -> None:
    """``weights`` are [vectors, 36, C · LANES]."""
    in_channels, (_, height, width, out_channels) = maps.shape[3], result.shape
    plane = _GROUP * in_channels + _GAP
    patch, points, sums = scratch(_POINTS * LANES), scratch(_POINTS * plane), scratch(_POINTS * _PLANE)
    for first in range(start, stop, _GROUP):
        count = min(_GROUP, stop - first)
        _patches_to_points(maps, first, count, patch, points)
        for vector in range(len(weights)):
            own, c = weights[vector].reshape(-1), min(vector * LANES, out_channels - LANES)
            for p in range(_POINTS):
                in_points, in_own = (p * plane, in_channels, 1), (p * in_channels * LANES, LANES)
                product(points, in_points, own, in_own, sums, p * _PLANE, count, in_channels, False)
            for tile in range(count):
                b, top, left = _corner(maps, first + tile)
                for x in range(6):
                    _times_at(sums, x * _PLANE + tile * LANES, 6 * _PLANE, patch, x * LANES, _LINE)
                for y in range(min(4, height - top)):
                    _times_at(patch, y * _LINE, LANES, patch, y * _LINE, LANES)
                    for x in range(min(4, width - left)):
                        at = ((b * height + top + y) * width + left + x) * out_channels + c
                        store(result, at, load(patch, y * _LINE + x * LANES))


@compiled
def _correlate(maps: Any, upstream: Any, sums: Any, tiles: int, start: int, stop: int) -> None:
    """The gradient of G w Gᵀ, as sums [splits, vectors, 36, C · LANES] with C rounded up to ``ROWS``."""
    in_channels, out_channels, (splits, vectors, _, size) = maps.shape[3], upstream.shape[3], sums.shape
    plane = _GROUP * in_channels + _GAP
    patch, points, gradients = scratch(_POINTS * LANES), scratch(_POINTS * plane), scratch(_POINTS * _PLANE)
    for part in range(start, stop):
        begin, end = part * tiles // splits, (part + 1) * tiles // splits
        for first in range(begin, end, _GROUP):
            count = min(_GROUP, end - first)
            _patches_to_points(maps, first, count, patch, points)
            for vector in range(vectors):
                for tile in range(count):
                    b, top, left = _corner(maps, first + tile)
                    _load_patch(upstream, b, top, left, min(vector * LANES, out_channels - LANES), 4, patch)
                    for x in range(4):
                        _times_a(patch, x * LANES, _LINE, patch, x * LANES, _LINE)
                    for y in range(6):
                        _times_a(patch, y * _LINE, LANES, gradients, 6 * y * _PLANE + tile * LANES, _PLANE)
                own = sums[part, vector].reshape(-1)
                for p in range(_POINTS):
                    in_points, in_gradients = (p * plane, 1, in_channels), (p * _PLANE, LANES)
                    product(
                        points, in_points, gradients, in_gradients, own, p * size, in_channels, count, first > begin
                    )
