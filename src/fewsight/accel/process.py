"""Temporary tuning of glibc's allocator and OpenMP's threads, without changing any process-wide setting."""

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
_OUTERMOST = Lock()  # nested calls use the outermost call's reservation
_PARALLEL_SIZE = 2**17  # torch fills a smaller tensor on one thread


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Within the block, new tensors reuse the memory pages of freed ones.

    glibc returns large blocks to the kernel, so every step page-faults its activations in again. For Conv-4 on a CPU
    that takes about as long as the arithmetic. ``mallopt`` would prevent it, but cannot be undone.

    However, glibc looks for free space in its heap before it asks the kernel, and shrinks the heap only from the top.
    So we allocate many blocks and free all but the last. Pages that are never touched use no memory.
    """
    if not enabled("allocator") or platform.libc_ver()[0] != "glibc" or not _OUTERMOST.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    libc.free(libc.malloc(_BLOCK_BYTES))  # once a block of some size has been freed, the next come from the heap
    size = min(_MAX_BYTES, psutil.virtual_memory().total // 2)
    *reserved, last = (libc.malloc(_BLOCK_BYTES) for _ in range(1 + size // _BLOCK_BYTES))
    for block in reserved:
        libc.free(block)
    try:
        yield
    finally:
        libc.free(last)
        libc.malloc_trim(0)
        _OUTERMOST.release()


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Within the block, torch's idle threads sleep instead of spinning.

    GNU OpenMP's threads spin for milliseconds after every operation. That takes cores from our kernels' threads and,
    when another process is running, from the very thread that they wait for. ``OMP_WAIT_POLICY`` would prevent it, but
    is read only when torch is imported.

    However, OpenMP also stops spinning when it has more threads than there are CPUs, and it creates a team for each
    thread that calls it. So we keep a second, idle team. This has no effect if torch uses half of the CPUs or fewer.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="fewsight-idle") as idle:
        if enabled("waiting") and torch.get_num_threads() > 1:
            idle.submit(torch.ones, _PARALLEL_SIZE).result()
        yield
