"""From what the user asked for to the episodes. All that can be refused is refused here, before any image is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import torch

from fewsight.core import ranks
from fewsight.core.errors import UsageError, suggest
from fewsight.data.episode_file import EPISODES_FORMAT, check_episodes_destination, listed_episodes, write_episodes
from fewsight.data.episodes import VARIABLE, Episodes, ProtocolName, draw_variable
from fewsight.data.folders import ClassFiles
from fewsight.data.labelled import LabelledData
from fewsight.evaluation.protocol import MAX_IMAGE_DRAWS, Protocol, all_images, draw_curve, warn_if_made_for_all_way

_USUAL_EPISODES = {"episodes": 2000, "all-way": 5, "variable": 600}
_USUAL_WAYS, _USUAL_QUERIES = 5, 15
_DECIDED_BY_PROTOCOL = {
    "episodes": (),
    "all-way": ("ways", "queries", "imbalance"),
    "variable": ("ways", "shots", "queries", "imbalance"),
}


class Test(NamedTuple):
    protocol: Protocol
    episodes: Episodes


@dataclass(frozen=True)
class EvaluationPlan:
    """A test for each number of shots. Their episodes hold the numbers of the images of ``classes``."""

    source: LabelledData
    split: str
    classes: ClassFiles
    tests: list[Test]

    @property
    def ways(self) -> int:
        """Of the largest episode."""
        return self.tests[0].episodes.support.shape[1]

    @property
    def divided(self) -> bool:
        """Whether the seed, and not the data's own splits, chose the images that are tested."""
        return self.tests[0].protocol.protocol == "all-way" and not self.source.splits

    def narrowed(self) -> "EvaluationPlan":
        """Without the images that no episode uses, which may be most of a training set."""
        used = torch.cat([test.episodes.images for test in self.tests]).unique()
        kept = torch.zeros(len(self.classes.paths), dtype=torch.bool).index_fill(0, used, True)
        pairs = zip(self.classes.files.items(), kept.split(self.classes.counts), strict=True)
        files = {name: list(compress(paths, own.tolist())) for (name, paths), own in pairs}
        tests = [Test(protocol, episodes.renumbered(used)) for protocol, episodes in self.tests]
        return replace(self, classes=replace(self.classes, files=files, rows=[]), tests=tests)

    def save(self, path: str | Path | None) -> None:
        """Write the list of episodes, if a ``path`` is given."""

        def write(file: Path) -> None:
            ((protocol, episodes),) = self.tests
            check_episodes_destination(file)
            write_episodes(file, episodes, self.classes, protocol.protocol, protocol.seed, protocol.imbalance)

        if path is not None:
            ranks.on_rank_zero(lambda: write(Path(path)))


@dataclass(frozen=True, kw_only=True)
class EpisodeRequest:
    """The options of ``evaluate`` that choose its episodes. What is not given is left to the protocol."""

    protocol: str = "episodes"
    split: str = "test"
    ways: int | None = None
    shots: Sequence[int] | None = None
    queries: int | None = None
    episodes: int | None = None
    seed: int = 0
    imbalance: float | None = None
    save_episodes: str | Path | None = None
    replay: str | Path | None = None

    def __post_init__(self) -> None:
        if self.protocol not in get_args(ProtocolName):
            raise UsageError(f"There is no protocol '{self.protocol}'. {suggest(self.protocol, _USUAL_EPISODES)}")
        for option in _DECIDED_BY_PROTOCOL[self.protocol]:
            if getattr(self, option) is not None:
                raise UsageError(f"--{option} does not go with --protocol {self.protocol}, which decides that itself.")
        if self.is_curve and (self.save_episodes or self.replay):
            raise UsageError("A list of episodes is of one number of shots. Give --shots one value.")
        self._fixed_sizes()  # which checks the numbers
        most = MAX_IMAGE_DRAWS // (VARIABLE.max_ways * VARIABLE.max_support)
        if self.protocol == "variable" and self._count > most:
            raise UsageError(f"--episodes is over the variable protocol's limit of {most:,}.")

    @property
    def is_curve(self) -> bool:
        """Whether several numbers of shots are asked for, even if the data then allows only one."""
        return len(self.shots) > 1 if self.shots else self.protocol == "all-way" and self.replay is None

    def plan(self, source: LabelledData, classes: ClassFiles) -> EvaluationPlan:
        """``classes`` are those of the split that is tested. A list to replay brings its own protocol."""
        listed = None if self.replay is None else EPISODES_FORMAT.read_json(Path(self.replay))
        all_way = (listed or self).protocol == "all-way"
        if all_way:
            classes = all_images(source, classes)
        if listed is None or self.replay is None:
            tests = self._draw(source, classes)
        else:
            episodes = listed_episodes(Path(self.replay), listed, classes)
            tests = [Test(Protocol.of(episodes, listed.protocol, listed.seed, listed.imbalance), episodes)]
        if not all_way:
            warn_if_made_for_all_way(source, self.split, classes)
        plan = EvaluationPlan(source, self.split, classes, tests)
        return plan.narrowed() if all_way else plan

    @property
    def _count(self) -> int:
        return _USUAL_EPISODES[self.protocol] if self.episodes is None else self.episodes

    def _fixed_sizes(self) -> list[Protocol]:
        ways = _USUAL_WAYS if self.ways is None else self.ways
        queries = _USUAL_QUERIES if self.queries is None else self.queries
        return [Protocol(ways, shots, queries, self._count, self.seed, self.imbalance) for shots in self.shots or [1]]

    def _draw(self, source: LabelledData, classes: ClassFiles) -> list[Test]:
        counts = np.array(classes.counts)
        if self.protocol == "all-way":
            if self._count * counts.sum() > MAX_IMAGE_DRAWS:
                raise UsageError(f"episodes × images is over the limit of {MAX_IMAGE_DRAWS:,}.")
            curve = draw_curve(source, classes, self.shots or [], self._count, self.seed)
            return [Test(Protocol.of(episodes, "all-way", self.seed), episodes) for episodes in curve]
        if self.protocol == "variable":
            classes.require_episodes(VARIABLE.min_ways, 1, 1)
            episodes = draw_variable(counts, range(self._count), self.seed)
            return [Test(Protocol.of(episodes, "variable", self.seed), episodes)]
        for size in self._fixed_sizes():
            classes.require_episodes(size.ways, size.shots, size.queries)
        return [Test(size, size.draw(counts)) for size in self._fixed_sizes()]
