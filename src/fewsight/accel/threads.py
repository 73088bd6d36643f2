"""Compiling Numba kernels, and running them in parallel on as many threads as torch uses."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

_MULTIPLY_ADDS_PER_JOB = 2**24  # about half a millisecond: enough to pay for waking a thread


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a kernel that releases the GIL. It is cached on disk if Numba has somewhere to write."""
    try:
        return njit(function, nogil=True, cache=True)
    except RuntimeError:  # a read-only install and no writable home
        return njit(function, nogil=True)


def empty_maps(like: Tensor, count: int, height: int, width: int, channels: int) -> tuple[Tensor, Tensor]:
    """New channels-last maps [B, C, H, W], and their view [B, H, W, C] for a kernel to fill.

    Autograd forbids changing in place a view that a custom function returns, and a following layer may do just that.
    """
    maps = torch.empty(count, channels, height, width, dtype=like.dtype, memory_format=torch.channels_last)
    return maps, maps.permute(0, 2, 3, 1)


def arrays(*tensors: Tensor) -> list[np.ndarray]:
    """Tensors as contiguous NumPy arrays. NumPy has no bfloat16, so those are viewed as uint16."""
    plain = (tensor.detach().contiguous() for tensor in tensors)
    return [(tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy() for tensor in plain]


def parallel_for(
    kernel: Callable[..., None], arguments: Sequence[Any], items: int, cost: int, multiple: int = 1
) -> None:
    """Call ``kernel(*arguments, start, stop)`` in parallel over ``range(items)``. An item has ``cost`` multiply-adds.

    Each thread, including this one, takes the next chunk when it is free. So a thread that loses its core to another
    process delays only the chunk that it has started. Chunks start at multiples of ``multiple``.
    """
    threads = torch.get_num_threads()
    min_size = max(_MULTIPLY_ADDS_PER_JOB // max(1, cost), items // (16 * threads))
    size = multiple * (min_size // multiple + 1)
    if threads == 1 or items <= size:
        kernel(*arguments, 0, items)
        return
    starts = iter(range(0, items, size))

    def work() -> None:
        for start in starts:
            kernel(*arguments, start, min(start + size, items))

    others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    work()
    for other in others:
        if not other.cancel():
            other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A plain thread pool, since Numba's would load a second OpenMP runtime. A forked process needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fewsight-kernel")
