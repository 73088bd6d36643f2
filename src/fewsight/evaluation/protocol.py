"""The size and the kind of the episodes that a model is tested on.

The all-way protocol: a few shots of every class from the training images, and all the test images as queries.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewsight.core.errors import FewsightError, UsageError, counted, some
from fewsight.core.progress import log
from fewsight.data.episodes import (
    EMPTY,
    Episodes,
    ProtocolName,
    Stream,
    check_seed,
    draw_all_way,
    draw_episodes,
    draw_unbalanced,
)
from fewsight.data.folders import ClassFiles, Folder
from fewsight.data.labelled import WHOLE, LabelledData, split_folders
from fewsight.data.names import text_key
from fewsight.data.splits import divide_images

MAX_IMAGE_DRAWS = 10**8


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
        if self.episodes * self.ways * (self.shots + self.queries) > MAX_IMAGE_DRAWS:
            raise UsageError(f"episodes × ways × (shots + queries) is over the limit of {MAX_IMAGE_DRAWS:,}.")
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


CURVE = (1, 2, 4, 8, 16)


def all_images(source: LabelledData, tested: ClassFiles) -> ClassFiles:
    """Each class's training images, and then its ``tested`` ones. A plain folder holds both already."""
    if not source.splits:
        return tested
    train = source.classes("train")
    if train is tested:
        raise UsageError("The all-way protocol takes its shots from 'train', so --split must be test or val.")
    own = {text_key(name): files for name, files in tested.files.items() if files}
    known = set(map(text_key, train.files))
    if not own:
        raise FewsightError(f"{tested.place}: there are no images to test on.")
    if strangers := [name for name in own if name not in known]:
        raise FewsightError(
            f"{source}: the all-way protocol needs the same classes on both sides, and {train.place} lacks "
            f"{counted(len(strangers), 'class')}: {some(strangers)}. To divide the images of the tested classes "
            f"into shots and queries, name {tested.place} alone."
        )
    if shared := set(train.paths) & set(tested.paths):
        raise FewsightError(f"{source}: {counted(len(shared), 'image')} would be both learned from and tested on.")
    if untested := [name for name in train.files if text_key(name) not in own]:
        log.warning(f"{tested.place}: no images of {some(untested)}, so those can only be wrong answers.")
    files = {name: paths + own.get(text_key(name), []) for name, paths in train.files.items()}
    return replace(tested, folder=source.folder, place=source.name, files=files, rows=[])


def draw_curve(
    source: LabelledData, classes: ClassFiles, shots: Sequence[int], draws: int, seed: int
) -> list[Episodes]:
    """For each number of ``shots``, episodes of ``all_images``. With none, for those of ``CURVE`` that fit."""
    classes.require_ways(2)
    counts = np.array(classes.counts)
    if source.splits:
        train = source.classes("train")
        shots = shots or _fitting(train, min(train.counts))
        train.require_images(max(shots), "for shots")
        starts = np.cumsum(counts) - counts
        is_query = np.arange(counts.sum()) >= (starts + train.counts).repeat(counts)
    else:
        shots = shots or _fitting(classes, min(counts - counts // 2))
        classes.require_images(max(shots) + 1, f"{max(shots)} for shots and at least 1 to test on")
        is_query = divide_images(classes, max(shots), seed)
        log.info(
            f"{classes.place}: seed {seed} divides the images into {(~is_query).sum():,} to draw shots from and "
            f"{is_query.sum():,} to test on."
        )
    if (~is_query).sum() == max(shots) * len(counts):
        log.warning(
            f"{classes.place}: at {counted(max(shots), 'shot')}, every draw takes all the images that there are to "
            "learn from. So the draws are alike, and their interval says nothing."
        )
    return [draw_all_way(counts, is_query, range(draws), count, seed) for count in shots]


def warn_if_made_for_all_way(source: LabelledData, split: str, tested: ClassFiles) -> None:
    """For the other protocols. A large training set is not listed, so classes are taken from its folders' names."""
    if split == "train" or "train" not in source.splits:
        return
    names: list[str] = []
    with suppress(FewsightError, KeyError):  # a fault in the training images is no reason to stop a test
        if WHOLE in source.parts:
            names = list(source.classes("train").files)
        else:
            names = [each.name for each in split_folders(Folder(source.folder))["train"].folders]
    if set(map(text_key, tested.files)) <= set(map(text_key, names)):
        log.warning(
            f"{source}: train and {split} have the same classes, but this protocol takes its shots from {split} too. "
            "To learn from train and test on all classes at once, use --protocol all-way."
        )


def _fitting(classes: ClassFiles, most: int) -> list[int]:
    shots = [count for count in CURVE if count <= max(1, most)]
    if len(shots) < len(CURVE):
        log.info(f"{classes.place}: the smallest class ends the curve at {counted(shots[-1], 'shot')}.")
    return shots
