"""Fused nearest-neighbour search for float32 on a CPU.

Each vector lane holds one query. A block of queries is multiplied with 6 support descriptors at a time, with the sums
in registers, and each sum goes straight into that lane's list of the k best. After the first few hundred descriptors
hardly any sum enters a list, so nearly all the time goes to multiply-adds.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from fewsight.accel.simd import LANES, ROWS, any_lane, greater, load, multiply_add, repeat, scratch, select, store
from fewsight.accel.threads import arrays, compiled, parallel_for


class FusedSearch(torch.autograd.Function):
    """query [E, Q, C], support [E, N, M, C], k, mask [E, N, M] -> similarity and index [E, N, Q, k]."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, support: Tensor, k: int, mask: Tensor) -> tuple[Tensor, Tensor]:
        episodes, queries, channels = query.shape
        _, classes, size, _ = support.shape
        similarity = query.new_empty(episodes, classes, queries, k)
        index = torch.empty_like(similarity, dtype=torch.int64)
        # Each class's usable rows come first, so the kernel never touches a masked one.
        rows = torch.argsort(~mask, dim=-1, stable=True)
        arguments = arrays(query, support, rows, mask.sum(-1), similarity, index)
        parallel_for(_search, arguments, episodes * queries, classes * size * channels, multiple=LANES)
        ctx.save_for_backward(query, support, index, similarity)
        ctx.mark_non_differentiable(index)
        return similarity, index

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None, None]:
        query, support, index, similarity = ctx.saved_tensors
        query_grad, support_grad = query.new_zeros(query.shape), support.new_zeros(support.shape)
        upstream = upstream.masked_fill(similarity.isneginf(), 0)
        # One thread: a fixed order of additions makes a resumed run match an uninterrupted one.
        _accumulate_gradients(*arrays(query, support, index, upstream, query_grad, support_grad))
        return query_grad, support_grad, None, None


@njit(inline="always")
def _insert(best: Any, best_index: Any, k: int, sums: Any, position: int) -> None:
    """Insert ``sums`` into each lane's sorted list ``best`` [k, LANES]. Earlier positions win ties."""
    slot, here = (k - 1) * LANES, repeat(np.float32(position))
    value, at = load(best, slot), load(best_index, slot)
    wins = greater(sums, value)
    while slot > 0:
        value_above, at_above = load(best, slot - LANES), load(best_index, slot - LANES)
        wins_above = greater(sums, value_above)
        store(best, slot, select(wins_above, value_above, select(wins, sums, value)))
        store(best_index, slot, select(wins_above, at_above, select(wins, here, at)))
        slot, value, at, wins = slot - LANES, value_above, at_above, wins_above
    store(best, 0, select(wins, sums, value))
    store(best_index, 0, select(wins, here, at))


@compiled
def _search(
    query: Any, support: Any, rows: Any, counts: Any, similarity: Any, index: Any, start: int, stop: int
) -> None:
    """Fill in the results of queries ``start`` to ``stop``, counted through all episodes."""
    _, queries, channels = query.shape
    classes, k = support.shape[1], similarity.shape[3]
    query_block, sums = scratch(channels * LANES), scratch(ROWS * LANES)
    best, best_index = scratch(k * LANES), scratch(k * LANES)
    while start < stop:
        e, first = divmod(start, queries)
        width = min(LANES, queries - first, stop - start)
        start += width
        for lane in range(width):
            for c in range(channels):
                query_block[c * LANES + lane] = query[e, first + lane, c]
        for n in range(classes):
            best[:] = -np.inf
            best_index[:] = 0
            last = counts[e, n] - 1
            for m in range(0, last + 1, ROWS):
                # Past the end, the last row is multiplied again, and those sums are dropped.
                r0, r1 = np.uintp(rows[e, n, m]), np.uintp(rows[e, n, min(m + 1, last)])
                r2, r3 = np.uintp(rows[e, n, min(m + 2, last)]), np.uintp(rows[e, n, min(m + 3, last)])
                r4, r5 = np.uintp(rows[e, n, min(m + 4, last)]), np.uintp(rows[e, n, min(m + 5, last)])
                s0 = s1 = s2 = s3 = s4 = s5 = repeat(np.float32(0))
                for c in range(channels):
                    values = load(query_block, c * LANES)
                    s0 = multiply_add(values, repeat(support[e, n, r0, c]), s0)
                    s1 = multiply_add(values, repeat(support[e, n, r1, c]), s1)
                    s2 = multiply_add(values, repeat(support[e, n, r2, c]), s2)
                    s3 = multiply_add(values, repeat(support[e, n, r3, c]), s3)
                    s4 = multiply_add(values, repeat(support[e, n, r4, c]), s4)
                    s5 = multiply_add(values, repeat(support[e, n, r5, c]), s5)
                store(sums, 0, s0)
                store(sums, LANES, s1)
                store(sums, 2 * LANES, s2)
                store(sums, 3 * LANES, s3)
                store(sums, 4 * LANES, s4)
                store(sums, 5 * LANES, s5)
                for row in range(min(ROWS, last + 1 - m)):
                    # Tested out here: entering _insert costs reference counts on its arrays.
                    if any_lane(greater(load(sums, row * LANES), load(best, (k - 1) * LANES))):
                        _insert(best, best_index, k, load(sums, row * LANES), m + row)
            for lane in range(width):
                for j in range(k):
                    similarity[e, n, first + lane, j] = best[j * LANES + lane]
                    index[e, n, first + lane, j] = rows[e, n, np.uintp(best_index[j * LANES + lane])]


@compiled
def _accumulate_gradients(
    query: Any, support: Any, index: Any, upstream: Any, query_grad: Any, support_grad: Any
) -> None:
    """Add the gradient of each chosen dot product to its two descriptors."""
    episodes, classes, queries, k = index.shape
    for e in range(episodes):
        for q in range(queries):
            for n in range(classes):
                for j in range(k):
                    weight, m = upstream[e, n, q, j], np.uintp(index[e, n, q, j])
                    if weight == 0:  # an unfilled slot may point at a masked row full of NaN
                        continue
                    for c in range(query.shape[2]):
                        query_grad[e, q, c] += weight * support[e, n, m, c]
                    for c in range(query.shape[2]):
                        support_grad[e, n, m, c] += weight * query[e, q, c]
