"""Sampling episodes and base batches, as pure functions of a seed and an index.

The randomness comes from a hash, not from a stateful generator. So episode 17 is the same whatever was drawn before it,
in any batch, process or NumPy version, and a resumed run needs only its step number.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Sampler, default_collate

from fewsight.core.errors import FewsightError, UsageError, counted, some

ProtocolName = Literal["episodes", "all-way", "variable"]
EMPTY = -1


class Stream(IntEnum):
    """Independent random streams derived from one seed."""

    EVALUATION = 0
    TRAINING = 1
    BASE_BATCH = 2
    STEP = 3
    IMBALANCE = 4
    ALL_WAY = 5
    VARIABLE = 6


class VariableSizes(NamedTuple):
    """The bounds of Meta-Dataset's episodes (Triantafillou et al., 2020)."""

    min_ways: int = 5
    max_ways: int = 50
    max_queries: int = 10
    max_support: int = 500
    max_contribution: int = 100  # of one class to the size of the support set
    max_weight: float = 2.0  # by which a class's share of the shots is multiplied or divided


VARIABLE = VariableSizes()


class Episodes(NamedTuple):
    """A batch of episodes: image indices ``support`` [E, N, K] and ``queries`` [E, Q], and ``targets`` [E, Q].

    A target is the query's way. If episodes differ in size, the smaller ones are padded with ``EMPTY``.
    """

    support: Tensor
    queries: Tensor
    targets: Tensor

    @property
    def ragged(self) -> bool:
        """Whether any episode is padded."""
        return bool((self.support[..., -1] == EMPTY).any() or (self.queries[:, -1] == EMPTY).any())

    @property
    def images(self) -> Tensor:
        """The sorted indices [n] of all images that the episodes use."""
        used = np.zeros(int(max(self.support.max(), self.queries.max())) + 2, bool)  # the last stands for EMPTY
        used[self.support.numpy()] = used[self.queries.numpy()] = True
        return torch.from_numpy(np.flatnonzero(used[:-1]))

    def one(self, number: int) -> "Episodes":
        """One episode as a batch of size 1, without padding."""
        filled, has_query = self.support[number] != EMPTY, self.queries[number] != EMPTY
        support = self.support[number, filled[:, 0], : int(filled.sum(1).max())]
        return Episodes(support[None], self.queries[number, has_query][None], self.targets[number, has_query][None])

    def renumbered(self, images: Tensor) -> "Episodes":
        """These episodes with each image index replaced by its position in the sorted ``images`` [n]."""
        positions = images.new_zeros(int(images[-1]) + 1).index_copy(0, images, torch.arange(len(images)))
        return Episodes(index_padded(positions, self.support), index_padded(positions, self.queries), self.targets)


def index_padded(table: Tensor, index: Tensor) -> Tensor:
    """``table[index]``, where ``EMPTY`` maps to ``EMPTY``."""
    return torch.cat([table, table.new_tensor([EMPTY])])[index]


def padded(parts: Sequence[Tensor]) -> Tensor:
    """Stack tensors of different sizes, padding each with ``EMPTY``."""
    stacked = torch.full((len(parts), *np.max([part.shape for part in parts], 0)), EMPTY)
    for slot, part in zip(stacked, parts, strict=True):
        slot[tuple(map(slice, part.shape))] = part
    return stacked


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise UsageError(f"The seed must be from 0 to 2**63 - 1, not {seed}.")


def draw_episodes(
    counts: np.ndarray, numbers: range, ways: int, shots: int, queries: int, seed: int, stream: Stream
) -> Episodes:
    """Sample the episodes with these ``numbers``. Images are stored class by class, with class sizes ``counts``.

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
    max_per_class = min(total, int(counts.min()) - shots)
    support, pool, _ = draw_episodes(counts, numbers, ways, shots, max_per_class, seed, Stream.EVALUATION)
    keys = _mix(_key(seed, Stream.IMBALANCE), np.arange(numbers.start, numbers.stop, numbers.step))
    taken, positions = np.zeros((len(rows), ways), np.int64), np.empty((len(rows), total), np.int64)
    for draw in range(total):  # Pólya's urn: a class that was drawn is more likely to be drawn again
        edges = np.cumsum(np.where(taken < max_per_class, concentration + taken, 0), axis=1)
        way = (edges <= _uniform(_mix(keys, draw))[:, None] * edges[:, -1:]).sum(1)
        positions[:, draw] = way * max_per_class + taken[rows, way]
        taken[rows, way] += 1
    chosen = torch.from_numpy(np.sort(positions))
    return Episodes(support, pool.gather(1, chosen), chosen // max_per_class)


def draw_all_way(counts: np.ndarray, is_query: np.ndarray, numbers: range, shots: int, seed: int) -> Episodes:
    """Episodes with all classes. The images that ``is_query`` [n] marks are the queries; shots come from the rest.

    An episode's first k shots are the same for any ``shots``, so the points of a curve are paired.
    """
    labels = np.arange(len(counts)).repeat(counts)
    pools = np.split(np.flatnonzero(~is_query), np.cumsum(np.bincount(labels[~is_query]))[:-1])
    keys = _mix(_mix(_key(seed, Stream.ALL_WAY), np.array(numbers))[:, None], np.arange(len(counts)))  # [E, N]
    support = np.stack([pool[_permutations(keys[:, way], len(pool))[:, :shots]] for way, pool in enumerate(pools)], 1)
    queries, targets = (torch.from_numpy(part) for part in (np.flatnonzero(is_query), labels[is_query]))
    return Episodes(torch.from_numpy(support), queries.expand(len(numbers), -1), targets.expand(len(numbers), -1))


def draw_variable(counts: np.ndarray, numbers: range, seed: int) -> Episodes:
    """Episodes whose ways and shots vary as Meta-Dataset's do on a set without a hierarchy of classes."""
    starts, drawn = np.cumsum(counts) - counts, []
    for number in numbers:
        keys = _mix(_mix(_key(seed, Stream.VARIABLE), number), np.arange(5))
        ways_key, classes_key, size_key, weights_key, images_key = keys[:, None]
        choices = min(VARIABLE.max_ways, len(counts)) - VARIABLE.min_ways + 1
        ways = VARIABLE.min_ways + int(choices * _uniform(ways_key)[0])
        classes = _permutations(classes_key, len(counts))[0, :ways]
        sizes = counts[classes]
        queries = min(VARIABLE.max_queries, sizes.min() // 2)
        contributions = (1 - _uniform(size_key)) * np.minimum(VARIABLE.max_contribution, sizes - queries)
        total = min(VARIABLE.max_support, np.ceil(contributions).sum())
        weights = sizes * VARIABLE.max_weight ** (2 * _uniform(_mix(weights_key, np.arange(ways))) - 1)
        shots = np.minimum(1 + (weights / weights.sum() * (total - ways)).astype(int), sizes - queries)
        images = [
            torch.from_numpy(
                starts[label] + _permutations(_mix(images_key, way), counts[label])[0, : queries + shots[way]]
            )
            for way, label in enumerate(classes)
        ]
        support, query_rows = padded([own[queries:] for own in images]), torch.cat([own[:queries] for own in images])
        drawn.append((support, query_rows, torch.arange(ways).repeat_interleave(int(queries))))
    return Episodes(*map(padded, zip(*drawn, strict=True)))


def draw_batch(images: int, size: int, step: int, seed: int) -> Tensor:
    """Image indices [size] of a step's base batch. Each epoch is a random permutation of all ``images``."""
    epochs, positions = np.divmod(np.arange(step * size, (step + 1) * size), images)
    parts = [_shuffled(images, seed, int(epoch))[positions[epochs == epoch]] for epoch in np.unique(epochs)]
    return torch.from_numpy(np.concatenate([np.empty(0, np.int64), *parts]))


def step_seed(seed: int, step: int) -> int:
    """A seed for torch's generators, for one step's augmentation and dropout."""
    return int(_mix(_key(seed, Stream.STEP), step)[0])


class Episode(NamedTuple):
    """One episode from a ``DataLoader``. Its labels are ways, from 0 to N − 1."""

    support: Tensor
    support_labels: Tensor
    queries: Tensor
    query_labels: Tensor
    classes: Tensor
    """Each way's index [N] in the data set's sorted labels."""


class EpisodeSampler(Sampler[list[int]]):
    """A batch sampler whose batches are episodes: first the shots, class after class, and then the queries.

    Each pass over it draws new episodes. They depend only on the seed and on their numbers, so with the same seed and
    the same order of images they are the episodes that `train` draws. To resume a loop, set `next_episode`.

    Args:
        labels: The label of each item of the data set. Labels are numbers or strings.
        ways: The classes in an episode.
        shots: The support images of each class.
        queries: The queries of each class.
        episodes: The episodes in one pass.
        seed: The random seed.

    Attributes:
        classes: The sorted labels.
        next_episode: The number of the episode with which the next pass starts.

    Example:
        ```python
        sampler = fewsight.EpisodeSampler(dataset.targets, ways=5, shots=1, queries=15, episodes=100)
        loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.collate)
        for support, support_labels, queries, query_labels, classes in loader:
            ...
        ```
    """

    def __init__(
        self,
        labels: Sequence[Any] | np.ndarray | Tensor,
        *,
        ways: int = 5,
        shots: int = 1,
        queries: int = 15,
        episodes: int = 100,
        seed: int = 0,
    ) -> None:
        check_seed(seed)
        sizes = {"ways": (ways, 2), "shots": (shots, 1), "queries": (queries, 1), "episodes": (episodes, 1)}
        for name, (value, minimum) in sizes.items():
            if value < minimum:
                raise UsageError(f"{name} must be at least {minimum}, not {value}.")
        classes, numbers = encode_labels(labels)
        self.classes, self.next_episode = classes, 0
        self._size, self._episodes, self._seed = (ways, shots, queries), episodes, seed
        self._counts, self._by_class = np.bincount(numbers), np.argsort(numbers, kind="stable")
        if len(classes) < ways:
            raise FewsightError(f"{ways} ways need {ways} classes, but the labels name only {len(classes)}.")
        counts = zip(classes, self._counts, strict=True)
        if short := [f"{label!r} has {count}" for label, count in counts if count < shots + queries]:
            raise FewsightError(
                f"Too few images in {counted(len(short), 'class')}: {some(short)}. Each class needs "
                f"{shots + queries} ({shots} for shots and {queries} for queries)."
            )

    def __len__(self) -> int:
        return self._episodes

    def __iter__(self) -> Iterator[list[int]]:
        first = self.next_episode
        self.next_episode += self._episodes
        for number in range(first, first + self._episodes):
            drawn = draw_episodes(self._counts, range(number, number + 1), *self._size, self._seed, Stream.TRAINING)
            yield self._by_class[torch.cat([drawn.support.flatten(), drawn.queries.flatten()]).numpy()].tolist()

    def collate(self, items: Sequence[tuple[Any, Any]]) -> Episode:
        """The loader's `collate_fn`, for a data set of (image, label) pairs.

        Returns:
            The named tuple `(support, support_labels, queries, query_labels, classes)`. The labels are renumbered
            from 0 to N − 1, and `classes` [N] holds each one's index in the sampler's `classes`.
        """
        ways, shots, queries = self._size
        images, labels = default_collate([item[0] for item in items]), torch.arange(ways)
        first_shots = items[: ways * shots : shots]
        return Episode(
            support=images[: ways * shots],
            support_labels=labels.repeat_interleave(shots),
            queries=images[ways * shots :],
            query_labels=labels.repeat_interleave(queries),
            classes=torch.tensor([self._class_index(item[1]) for item in first_shots]),
        )

    def _class_index(self, label: Any) -> int:
        if label not in self.classes:
            raise FewsightError(f"The data set gave the label {label!r}, which is not among the sampler's labels.")
        return self.classes.index(label)


def encode_labels(labels: Sequence[Any] | np.ndarray | Tensor) -> tuple[list[Any], np.ndarray]:
    """The sorted distinct labels, and each label's index among them."""
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if values.ndim != 1:
        raise FewsightError(f"Labels must be a flat list with one for each image, not of shape {list(values.shape)}.")
    classes, numbers = np.unique(values, return_inverse=True)
    return classes.tolist(), numbers


@lru_cache(maxsize=2)
def _shuffled(images: int, seed: int, epoch: int) -> np.ndarray:
    return _permutations(_mix(_key(seed, Stream.BASE_BATCH), epoch), images)[0]


def _permutations(keys: np.ndarray, size: int) -> np.ndarray:
    """For each key [n], a random permutation of ``range(size)``: [n, size]."""
    return np.argsort(_mix(keys[:, None], np.arange(size)), kind="stable")


def _uniform(keys: np.ndarray) -> np.ndarray:
    """Keys as uniform numbers in [0, 1)."""
    return (keys >> np.uint64(12)) / 2**52


def _distinct(keys: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """For each key [...], ``count`` samples without replacement from ``range(size)``: [..., count]."""
    draws = np.arange(count).reshape(-1, *[1] * keys.ndim)
    picks = (_mix(keys, draws) % (sizes - draws).astype(np.uint64)).astype(np.int64)
    # Each pick is a rank among the numbers not yet drawn, so skip over the earlier picks.
    for draw in reversed(range(count - 1)):
        later = picks[draw + 1 :]
        later += later >= picks[draw]  # several times quicker than a masked addition
    return np.ascontiguousarray(np.moveaxis(picks, 0, -1))


def _key(seed: int, stream: Stream) -> np.ndarray:
    return _mix(_mix(np.zeros(1, np.uint64), seed), int(stream))


def _mix(key: np.ndarray, counter: np.ndarray | int) -> np.ndarray:
    """Output number ``counter`` of the SplitMix64 sequence that starts at ``key``."""
    x = key + (np.atleast_1d(counter).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
