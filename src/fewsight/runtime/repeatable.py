"""Settings under which the same steps give the same bits."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fewsight.runtime.device import full_float32


@contextmanager
def repeatable(device: torch.device, threads: int) -> Iterator[None]:
    """Fix what decides the order of additions, and give the caller's settings and random state back after."""
    threads_earlier = torch.get_num_threads()
    strict_earlier = torch.are_deterministic_algorithms_enabled()
    warn_earlier = torch.is_deterministic_algorithms_warn_only_enabled()
    cuda = device.type == "cuda"
    torch.set_num_threads(threads)
    if cuda:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.random.fork_rng([device] if cuda else []), full_float32(device):
            yield
    finally:
        torch.set_num_threads(threads_earlier)
        if cuda:
            torch.use_deterministic_algorithms(strict_earlier, warn_only=warn_earlier)


def seed_generators(device: torch.device, seed: int) -> None:
    """On the CPU, only its own generator: seeding the devices that are not in use takes a millisecond."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
