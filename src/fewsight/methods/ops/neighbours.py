"""Nearest-neighbour search among each class's local descriptors, without storing the whole similarity matrix."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from fewsight.accel import fused_search
from fewsight.methods.ops.vectors import chunks

_CHUNK_FLOATS = 2**24
_CUDA_CHUNK_FLOATS = 2**28

Search = Callable[[Tensor, Tensor, int, Tensor], tuple[Tensor, Tensor]]


def nearest_descriptors(query: Tensor, support: Tensor, k: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """For every query descriptor, each class's ``k`` largest dot products, best first.

    The three tensors may all carry a leading episode axis, which the results then have too.

    Args:
        query: Descriptors [Q, C].
        support: Each class's descriptors [N, M, C].
        k: How many neighbours to find, from 1 to M.
        mask: Booleans [N, M] that are true where a descriptor is real. By default all are.

    Returns:
        ``similarity`` and ``index``, both [N, Q, k]. A class with fewer than ``k`` real descriptors fills its last
        places with -inf and some index in range. ``similarity`` has the gradient of a dense ``matmul`` and ``topk``.

    Example:
        ```python
        import torch
        from fewsight.ops import nearest_descriptors

        similarity, index = nearest_descriptors(torch.randn(441, 64), torch.randn(5, 2205, 64), k=3)
        ```
    """
    _check(query, support, k, mask)
    if query.dim() == 2:
        similarity, index = nearest_descriptors(query[None], support[None], k, None if mask is None else mask[None])
        return similarity[0], index[0]
    if mask is None:
        mask = support.new_ones(support.shape[:-1], dtype=torch.bool)
    dtype = torch.promote_types(torch.result_type(query, support), torch.float32)
    query, support = query.to(dtype), support.to(dtype)
    if kernel := fused_search(support):
        problem = (query, support, k, mask)
        return kernel.run(*problem) if kernel.has_gradient else with_gradient(kernel.run, *problem)
    with torch.autocast(query.device.type, enabled=False):
        return chunked_search(query, support, k, mask)


def chunked_search(query: Tensor, support: Tensor, k: int, mask: Tensor) -> tuple[Tensor, Tensor]:
    """``nearest_descriptors`` in plain torch, a few queries at a time. The episode axis is required."""
    return with_gradient(_search_in_chunks, query, support, k, mask)


def _search_in_chunks(query: Tensor, support: Tensor, k: int, mask: Tensor) -> tuple[Tensor, Tensor]:
    floats = _CUDA_CHUNK_FLOATS if query.is_cuda else _CHUNK_FLOATS
    pieces = chunks(query, max(1, floats // mask.numel()), dim=1)
    found = [(chunk[:, None] @ support.mT).masked_fill(~mask[:, :, None], -torch.inf).topk(k) for chunk in pieces]
    return torch.cat([values for values, _ in found], dim=2), torch.cat([places for _, places in found], dim=2)


def with_gradient(search: Search, query: Tensor, support: Tensor, k: int, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Run a search that has no gradient of its own, and make its similarities differentiable."""
    support = support.masked_fill(~mask[..., None], 0)
    with torch.no_grad():
        similarity, index = search(query, support, k, mask)
    if torch.is_grad_enabled() and (query.requires_grad or support.requires_grad):
        # Only the chosen products have a gradient, so only they are computed again.
        chosen = F.embedding(_flat_index(index, support), support.flatten(0, 2))  # [E, N, Q, k, C]
        again = (chosen * query[:, None, :, None]).sum(-1)
        similarity = again.masked_fill(similarity.isneginf(), -torch.inf)
    return similarity, index


def mix_descriptors(support: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of chosen descriptors, without gathering them first.

    ``support`` [E, N, M, C], ``index`` and ``weights`` [E, N, Q, k] -> [E, N, Q, C].
    """
    if torch.compiler.is_compiling():  # in ONNX, embedding_bag becomes a loop over the bags
        return (F.embedding(_flat_index(index, support), support.flatten(0, 2)) * weights[..., None]).sum(-2)
    sums = F.embedding_bag(
        _flat_index(index, support).flatten(0, 2),
        support.flatten(0, 2),
        per_sample_weights=weights.flatten(0, 2),
        mode="sum",
    )
    return sums.unflatten(0, index.shape[:3])


def _flat_index(index: Tensor, support: Tensor) -> Tensor:
    """Positions within a class [E, N, Q, k] as rows of ``support.flatten(0, 2)``."""
    episodes, classes, size, _ = support.shape
    starts = torch.arange(episodes * classes, device=index.device) * size
    return index + starts.view(episodes, classes, 1, 1)


def _check(query: Tensor, support: Tensor, k: int, mask: Tensor | None) -> None:
    if (
        query.dim() not in (2, 3)
        or support.dim() != query.dim() + 1
        or support.shape[:-3] != query.shape[:-2]
        or support.shape[-1] != query.shape[-1]
    ):
        raise ValueError(
            f"Expected query [Q, C] and support [N, M, C], or both with an episode axis; "
            f"got {list(query.shape)} and {list(support.shape)}."
        )
    if mask is not None and (mask.shape != support.shape[:-1] or mask.dtype != torch.bool):
        raise ValueError(f"Expected a boolean mask {list(support.shape[:-1])}; got {mask.dtype} {list(mask.shape)}.")
    if not 1 <= k <= support.shape[-2]:
        raise ValueError(f"k must be from 1 to the {support.shape[-2]} descriptors of a class; got {k}.")
