"""Compiling Numba kernels, and running them on tensors on torch's number of threads."""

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
    """A kernel that releases the interpreter's lock. It is kept on disk if Numba has somewhere to write."""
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
    """Contiguous views for a kernel. NumPy has no bfloat16, so that comes as its bits."""
    plain = (tensor.detach().contiguous() for tensor in tensors)
    return [(tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy() for tensor in plain]


def share_out(kernel: Callable[..., None], arguments: Sequence[Any], items: int, cost: int, multiple: int = 1) -> None:
    """Call ``kernel(*arguments, start, stop)`` over ranges of items, each worth ``cost`` multiply-adds.

    Each thread, this one too, takes the next range when it is free. So one that has lost its core to another process
    holds up no more than the range that it has begun.
    """
    threads = torch.get_num_threads()
    least = max(_MULTIPLY_ADDS_PER_JOB // max(1, cost), items // (16 * threads))
    size = multiple * (least // multiple + 1)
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
    """Plain threads, since Numba's pool brings a second OpenMP runtime. A forked process needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fewsight-kernel")
