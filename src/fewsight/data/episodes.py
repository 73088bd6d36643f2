"""Episodes and batches as pure functions of a seed and a number.

The randomness is a hash, not a generator with a state. So episode 17 is the same whatever was drawn before it,
in any batch, process or NumPy version, and a resumed run needs only its step.
"""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewsight.core.errors import UsageError


class Stream(IntEnum):
    """Separate uses of one seed."""

    EVALUATION = 0
    TRAINING = 1
    BASE_BATCH = 2
    STEP = 3
    IMBALANCE = 4


class Episodes(NamedTuple):
    """Image numbers ``support`` [E, N, K] and ``queries`` [E, Q]; each query's way in ``targets`` [E, Q]."""

    support: Tensor
    queries: Tensor
    targets: Tensor


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise UsageError(f"The seed must be from 0 to 2**63 - 1, not {seed}.")


def draw_episodes(
    counts: np.ndarray, numbers: range, ways: int, shots: int, queries: int, seed: int, stream: Stream
) -> Episodes:
    """The episodes with these numbers, from images stored class after class, ``counts`` [classes] of each.

    Queries are drawn before shots, so a 1-shot and a 5-shot evaluation classify the same images.
    """
    keys = _mix(_mix(_key(seed, stream), np.arange(numbers.start, numbers.stop, numbers.step)), 0)
    classes = _distinct(keys, np.full(keys.shape, len(counts)), ways)
    class_keys = _mix(_mix(keys, 2**32)[:, None], np.arange(ways))
    starts = np.cumsum(counts) - counts
    images = torch.from_numpy(starts[classes][..., None] + _distinct(class_keys, counts[classes], queries + shots))
    targets = torch.arange(ways).repeat_interleave(queries).expand(len(numbers), -1)
    return Episodes(images[..., queries:], images[..., :queries].flatten(1), targets)


def draw_unbalanced(
    counts: np.ndarray, numbers: range, ways: int, shots: int, queries: int, seed: int, concentration: float
) -> Episodes:
    """Evaluation episodes whose ways × queries are spread over the classes in Dirichlet proportions.

    That is the protocol of Veilleux et al. (2021). No class gives more images than the smallest one could.
    """
    total, rows = ways * queries, np.arange(len(numbers))
    most = min(total, int(counts.min()) - shots)
    support, pool, _ = draw_episodes(counts, numbers, ways, shots, most, seed, Stream.EVALUATION)
    keys = _mix(_key(seed, Stream.IMBALANCE), np.arange(numbers.start, numbers.stop, numbers.step))
    taken, places = np.zeros((len(rows), ways), np.int64), np.empty((len(rows), total), np.int64)
    for turn in range(total):  # Pólya's urn: a class that was drawn is the likelier to be drawn again
        edges = np.cumsum(np.where(taken < most, concentration + taken, 0), axis=1)
        uniform = (_mix(keys, turn) >> np.uint64(12)) / 2**52
        way = (edges <= uniform[:, None] * edges[:, -1:]).sum(1)
        places[:, turn] = way * most + taken[rows, way]
        taken[rows, way] += 1
    chosen = torch.from_numpy(np.sort(places))
    return Episodes(support, pool.gather(1, chosen), chosen // most)


def draw_batch(images: int, size: int, step: int, seed: int) -> Tensor:
    """Image numbers [size] for an ordinary batch. Every image comes once before any comes again."""
    epochs, places = np.divmod(np.arange(step * size, (step + 1) * size), images)
    parts = [_shuffled(images, seed, int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)]
    return torch.from_numpy(np.concatenate([np.empty(0, np.int64), *parts]))


def step_seed(seed: int, step: int) -> int:
    """A seed for torch's generators, for one step's augmentation and dropout."""
    return int(_mix(_key(seed, Stream.STEP), step)[0])


@lru_cache(maxsize=2)
def _shuffled(images: int, seed: int, epoch: int) -> np.ndarray:
    return np.argsort(_mix(_mix(_key(seed, Stream.BASE_BATCH), epoch), np.arange(images)), kind="stable")


def _distinct(keys: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """For each key [...], ``count`` different numbers below its size: [..., count]."""
    turns = np.arange(count).reshape(-1, *[1] * keys.ndim)
    picks = (_mix(keys, turns) % (sizes - turns).astype(np.uint64)).astype(np.int64)
    # Each pick is a rank among the numbers still free at its turn; step over those taken earlier.
    for turn in reversed(range(count - 1)):
        later = picks[turn + 1 :]
        later += later >= picks[turn]  # several times quicker than a masked addition
    return np.ascontiguousarray(np.moveaxis(picks, 0, -1))


def _key(seed: int, stream: Stream) -> np.ndarray:
    return _mix(_mix(np.zeros(1, np.uint64), seed), int(stream))


def _mix(key: np.ndarray, counter: np.ndarray | int) -> np.ndarray:
    """Output number ``counter`` of the SplitMix64 sequence that starts at ``key``."""
    x = key + (np.atleast_1d(counter).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
