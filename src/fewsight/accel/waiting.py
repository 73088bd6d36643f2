"""Letting torch's idle threads sleep, without changing any setting of the process."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from fewsight.accel.switch import enabled

_VALUES = 2**17  # torch leaves a smaller tensor to one thread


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
