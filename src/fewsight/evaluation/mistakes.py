"""Where an evaluation went wrong: classes, pairs of classes and episodes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewsight.data.decoded import ClassSet
from fewsight.data.episodes import EMPTY, Episodes, looked_up

_MOST_CONFUSIONS = 100
_WORST_EPISODES = 3


@dataclass(frozen=True)
class Confusion:
    """``count`` queries of ``label`` were taken for another class, of the ``met`` in episodes that had both."""

    label: str
    taken_for: str
    count: int
    met: int


class Way(NamedTuple):
    """One class of an episode. ``mistakes`` are the wrongly answered of its ``queries``, each with that answer."""

    label: str
    shots: list[Path]
    queries: int
    mistakes: list[tuple[Path, str]]


class BadEpisode(NamedTuple):
    number: int
    accuracy: float
    ways: list[Way]


def episode_accuracies(episodes: Episodes, answers: Tensor) -> np.ndarray:
    """In percent. ``answers`` [E, Q] are the predicted ways, here and below."""
    asked = episodes.targets != EMPTY
    return 100 * (((answers == episodes.targets) & asked).sum(1).double() / asked.sum(1)).numpy()


def class_accuracy(images: ClassSet, episodes: Episodes, answers: Tensor) -> dict[str, float]:
    real = episodes.targets != EMPTY
    labels = images.labels[episodes.queries[real]]
    asked = torch.bincount(labels, minlength=len(images.classes)).tolist()
    right = torch.bincount(labels[(answers == episodes.targets)[real]], minlength=len(images.classes)).tolist()
    return {name: 100 * r / a for name, r, a in zip(images.classes, right, asked, strict=True) if a}


def confusions(images: ClassSet, episodes: Episodes, answers: Tensor) -> list[Confusion]:
    """The commonest mistakes first."""
    ways, total = looked_up(images.labels, episodes.support[..., 0]), len(images.classes)  # [E, N]
    targets, real = episodes.targets.clamp_min(0), episodes.targets != EMPTY
    codes = ways.gather(1, targets) * total + ways.gather(1, answers.clamp_min(0))
    pairs, counts = np.unique(codes.numpy()[(answers != episodes.targets).numpy()], return_counts=True)
    query_counts = torch.zeros_like(ways).scatter_add_(1, targets, real.long()).numpy()
    commonest = np.argsort(-counts, kind="stable")[:_MOST_CONFUSIONS]
    among = cache(lambda label: ways.numpy() == label)
    beside = cache(lambda label: among(label).any(1))
    queries = cache(lambda label: query_counts.sum(1, where=among(label)))
    found = []
    for place in commonest:
        own, other = divmod(int(pairs[place]), total)
        met = int(queries(own)[beside(other)].sum())
        found.append(Confusion(images.classes[own], images.classes[other], int(counts[place]), met))
    return found


def worst_episodes(images: ClassSet, paths: list[Path], episodes: Episodes, answers: Tensor) -> list[BadEpisode]:
    """``paths`` are the files of the set's images, in its order."""
    accuracies, labels, worst = episode_accuracies(episodes, answers), images.labels, []
    for number in accuracies.argsort(kind="stable")[:_WORST_EPISODES].tolist():
        (support,), (queries,), (targets,) = episodes.one(number)
        counts = targets.bincount(minlength=len(support)).tolist()
        ways = [
            Way(images.classes[labels[shots[0]]], [paths[shot] for shot in shots if shot != EMPTY], count, [])
            for shots, count in zip(support.tolist(), counts, strict=True)
        ]
        rows = torch.stack([queries, targets, answers[number, : len(queries)]], 1)
        for image, target, answer in rows.tolist():
            if answer != target:
                ways[target].mistakes.append((paths[image], ways[answer].label))
        worst.append(BadEpisode(number, float(accuracies[number]), ways))
    return worst
