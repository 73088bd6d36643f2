"""The size and the kind of the episodes that a model is tested on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewsight.core.errors import UsageError
from fewsight.data.episodes import (
    EMPTY,
    Episodes,
    ProtocolName,
    Stream,
    check_seed,
    draw_episodes,
    draw_unbalanced,
)

MOST_IMAGE_DRAWS = 10**8


@dataclass(frozen=True)
class Protocol:
    """``queries`` counts for each class. Where a size is not the same throughout, it is the rounded mean."""

    ways: int
    shots: int
    queries: int
    episodes: int
    seed: int
    imbalance: float | None = None
    protocol: ProtocolName = "episodes"

    def __post_init__(self) -> None:
        for name, least in (("ways", 2), ("shots", 1), ("queries", 1), ("episodes", 2)):
            if getattr(self, name) < least:
                raise UsageError(f"--{name} must be at least {least}, not {getattr(self, name)}.")
        if self.episodes * self.ways * (self.shots + self.queries) > MOST_IMAGE_DRAWS:
            raise UsageError(f"episodes × ways × (shots + queries) is over the limit of {MOST_IMAGE_DRAWS:,}.")
        if self.imbalance is not None and not 0 < self.imbalance < np.inf:
            raise UsageError(f"--imbalance must be a number above 0, such as 2, not {self.imbalance}.")
        check_seed(self.seed)

    @classmethod
    def of(cls, episodes: Episodes, protocol: ProtocolName, seed: int, imbalance: float | None = None) -> Self:
        """The description of ``episodes`` that are already drawn."""
        parts = (episodes.support[..., 0], episodes.support, episodes.queries)
        count, (ways, shots, queries) = len(episodes.support), (int((part != EMPTY).sum()) for part in parts)
        sizes = round(ways / count), round(shots / ways), max(1, round(queries / ways))
        return cls(*sizes, count, seed, imbalance, protocol)

    def draw(self, counts: np.ndarray) -> Episodes:
        """Episodes of just this size, from images that are stored class after class, ``counts`` [classes] of each."""
        size = (counts, range(self.episodes), self.ways, self.shots, self.queries, self.seed)
        if self.imbalance is None:
            return draw_episodes(*size, Stream.EVALUATION)
        return draw_unbalanced(*size, self.imbalance)
