"""Keeping freed tensors' memory with the process, without changing any setting of its allocator.

Letting torch's idle threads sleep, without changing any setting of the process.
"""

import ctypes
import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock

import psutil
import torch

from fewsight.accel.dispatch import enabled

_MAX_BYTES = 2**32
_BLOCK_BYTES = 30 * 2**20  # glibc never extends its heap for a block of over 32 MiB
_OUTERMOST = Lock()  # one stretch serves the blocks within it too
_VALUES = 2**17  # torch leaves a smaller tensor to one thread


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Within the block, a new tensor takes the pages of a freed one.

    glibc hands large blocks back to the kernel, so every step faults its activations in again, page by page. For
    Conv-4 on a CPU that takes about as long as the arithmetic. ``mallopt`` would stop it, but cannot be undone.

    However, glibc looks for free room in its heap before it asks the kernel, and shrinks the heap only from the top.
    So we allocate a long stretch, and free all but its last block. Pages that are never touched cost no memory.
    """
    if not enabled("allocator") or platform.libc_ver()[0] != "glibc" or not _OUTERMOST.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    libc.free(libc.malloc(_BLOCK_BYTES))  # once a block of some size has been freed, the next come from the heap
    size = min(_MAX_BYTES, psutil.virtual_memory().total // 2)
    *stretch, last = (libc.malloc(_BLOCK_BYTES) for _ in range(1 + size // _BLOCK_BYTES))
    for block in stretch:
        libc.free(block)
    try:
        yield
    finally:
        libc.free(last)
        libc.malloc_trim(0)
        _OUTERMOST.release()


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Within the block, a thread of torch's that waits for another gives up its core.

    GNU OpenMP's threads spin for milliseconds after every operation. That takes the cores from our kernels' threads
    and, beside another process, from the very thread that is waited for. ``OMP_WAIT_POLICY`` would stop it, but is
    read only when torch is imported.

    However, OpenMP also stops spinning while it has more threads than there are CPUs, and gives a team to each thread
    that calls it. So we keep a second team, which sleeps. Where half of the CPUs are spare, the spinning goes on.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="fewsight-idle") as idle:
        if enabled("waiting") and torch.get_num_threads() > 1:
            idle.submit(torch.ones, _VALUES).result()
        yield
