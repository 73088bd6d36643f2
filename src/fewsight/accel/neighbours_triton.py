"""Fused nearest-neighbour search on a GPU. It has run only in Triton's interpreter, so it is opt-in.

Each program holds a block of queries and their k best matches so far, and scans one class's descriptors a tile at a
time. A tile's best entries replace the worst of each list, until no list can be improved.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

QUERY_BLOCK, TILE, CHANNEL_BLOCK = 64, 64, 32


def triton_search(query: Tensor, support: Tensor, k: int, mask: Tensor) -> tuple[Tensor, Tensor]:
    """float32 ``query`` [E, Q, C], ``support`` [E, N, M, C], ``mask`` [E, N, M] -> two [E, N, Q, k], no gradient."""
    episodes, queries, channels = query.shape
    _, classes, size, _ = support.shape
    similarity = query.new_empty(episodes, classes, queries, k)
    index = torch.empty_like(similarity, dtype=torch.int64)
    inputs = (query.contiguous(), support.contiguous(), mask.to(torch.int8).contiguous())
    grid = (episodes * classes * triton.cdiv(queries, QUERY_BLOCK),)
    if similarity.numel():
        blocks = (k, triton.next_power_of_2(k), QUERY_BLOCK, TILE, CHANNEL_BLOCK)
        search[grid](*inputs, similarity, index, queries, classes, size, channels, *blocks)
    similarity, order = similarity.sort(descending=True)
    return similarity.masked_fill(similarity.isposinf(), torch.nan), index.gather(-1, order)


@triton.jit
def search(  # type: ignore[no-untyped-def]
    query,
    support,
    mask,
    similarity,
    index,
    queries,
    classes,
    size,
    channels: tl.constexpr,
    k: tl.constexpr,
    slots: tl.constexpr,
    block: tl.constexpr,
    tile: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    blocks = tl.cdiv(queries, block)
    pair = (tl.program_id(0) // blocks).to(tl.int64)  # episode × classes + class
    rows = tl.program_id(0) % blocks * block + tl.arange(0, block)
    slot, column = tl.arange(0, slots)[None, :], tl.arange(0, tile)
    # Slots past k hold +inf, so they are never the worst.
    best = tl.where(slot < k, -float("inf"), float("inf")) + tl.zeros((block, slots), tl.float32)
    best_index = tl.zeros((block, slots), tl.int32)
    start = 0
    while start < size:
        at = start + column
        valid = tl.load(mask + pair * size + at, at < size, 0) != 0
        sums = tl.zeros((block, tile), tl.float32)
        for first in range(0, channels, depth):
            c = first + tl.arange(0, depth)
            left = query + (pair // classes * queries + rows[:, None]) * channels + c[None, :]
            right = support + (pair * size + at[None, :]) * channels + c[:, None]
            a = tl.load(left, (rows[:, None] < queries) & (c[None, :] < channels), 0.0)
            b = tl.load(right, valid[None, :] & (c[:, None] < channels), 0.0)
            sums = tl.dot(a, b, sums, input_precision="tf32x3")  # float32's accuracy, on tensor cores
        sums = tl.where(sums == sums, sums, float("inf"))  # NaN ranks first, as in topk
        sums = tl.where(valid[None, :], sums, -float("inf"))
        top, worst = tl.max(sums, 1), tl.min(best, 1)
        while tl.max((top > worst).to(tl.int32), 0) > 0:
            winner = tl.argmax(sums, 1)
            replaced = (top > worst)[:, None] & (slot == tl.argmin(best, 1)[:, None])
            best = tl.where(replaced, top[:, None], best)
            best_index = tl.where(replaced, start + winner[:, None], best_index)
            sums = tl.where(column[None, :] == winner[:, None], -float("inf"), sums)
            top, worst = tl.max(sums, 1), tl.min(best, 1)
        start += tile
    out, wanted = (pair * queries + rows[:, None]) * k + slot, (rows[:, None] < queries) & (slot < k)
    tl.store(similarity + out, best, wanted)
    tl.store(index + out, best_index.to(tl.int64), wanted)
