"""The order in which to label a heap: each next photo stands for the most doubt that no label covers yet.

This is greedy facility location with the photos weighted by the classifier's doubt, as in uncertainty herding.

The photos of a heap that are most worth labelling next.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.ensemble import joint_vector
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.photos import Photo
from fewsight.classifier.prediction import Prediction
from fewsight.classifier.recognising import DuplicateLookup
from fewsight.core.errors import UsageError
from fewsight.data.images import ImageError
from fewsight.methods.ops.vectors import unit

MAX_CHOSEN = 2000
_MAX_COMPARED = 3000
_FARTHEST_SHARE = 0.1
_ROWS_AT_ONCE = 1024


def doubt_of(best: Sequence[float], unknown: bool) -> float:
    """From 0 to 1, given a photo's two highest probabilities, in order."""
    return 1.0 if unknown or len(best) < 2 else 1 - float(best[0] - best[1])


def most_informative(vectors: Tensor, doubts: Tensor, labelled: Tensor | None = None) -> Iterator[int]:
    """The rows of a heap's ``vectors`` [n, C], the one most worth labelling first. Each is worked out when asked for.

    ``doubts`` [n] are from ``doubt_of``, and ``labelled`` [m, C] are the vectors of the photos that have a label.
    Of a heap of over 3,000 photos, only that many are ever given.
    """
    labelled = vectors[:0] if labelled is None else labelled
    centre = (vectors.sum(0, dtype=torch.float32) + labelled.sum(0)) / (len(vectors) + len(labelled))
    covered, known = torch.zeros(len(vectors)), unit(labelled - centre)
    if len(known):
        covered = torch.cat([_likeness(unit(part - centre), known).amax(1) for part in vectors.split(_ROWS_AT_ONCE)])
    rows = _compared(covered)
    heap, covered = unit(vectors[rows] - centre), covered[rows]
    # With few labels a sure answer is often wrong, so a sure photo still counts half.
    likeness, weights = _likeness(heap, heap), 1 + doubts[rows].float()
    gains = (likeness - covered).clamp_min_(0) @ weights
    for _ in range(len(rows)):
        best = int(gains.argmax())
        yield int(rows[best])
        nearer = (likeness[best] > covered).nonzero()[:, 0]
        old, new = covered[nearer], likeness[best, nearer]
        gains -= weights[nearer] @ (likeness[nearer].minimum(new[:, None]) - old[:, None]).clamp_min_(0)
        covered[nearer], gains[best] = new, -torch.inf


def _likeness(first: Tensor, second: Tensor) -> Tensor:
    """A Gaussian kernel [A, B] of unit vectors [A, C] and [B, C]."""
    return (first @ second.T).sub_(1).exp_()


def _compared(covered: Tensor) -> Tensor:
    """The rows of a sample. Those that are the least ``covered`` are always in it, or a rare class could be missed."""
    if len(covered) <= _MAX_COMPARED:
        return torch.arange(len(covered))
    keys = torch.rand(len(covered), generator=torch.Generator().manual_seed(0))
    keys[covered.argsort()[: int(_FARTHEST_SHARE * _MAX_COMPARED)]] = -1
    return keys.argsort()[:_MAX_COMPARED]


Reason = Literal["new", "unsure", "varied"]

_SURE = 0.8


@dataclass(frozen=True)
class Suggestion:
    """A photo that is worth labelling.

    Attributes:
        index: Its place among the heap's photos.
        path: Its path, or a name such as "image 3" if it came from memory.
        guess: The classifier's best class for it.
        probability: That class's probability, from 0 to 1.
        novelty: How strange it is, as in a ``Prediction``.
        reason: "new" if it is flagged unknown, and so may show a new class; "unsure" if its probability is under
            80%; and else "varied": it stands for a part of the heap that the labelled photos cover badly.

    Example:
        ```python
        paths = [suggestion.path for suggestion in classifier.suggest("heap/", count=10)]
        classifier.update(paths, [input(f"What is {path}? ") for path in paths])
        ```
    """

    index: int
    path: str
    guess: Any
    probability: float
    novelty: float
    reason: Reason


class Suggestions(NamedTuple):
    chosen: list[Suggestion]
    unreadable: list[ImageError]


def suggest_photos(fitted: FittedModel, photos: Sequence[Photo], count: int = 20, cache: bool = True) -> Suggestions:
    """At most ``count`` photos, the best first, and none that the classifier already has."""
    if count < 1 or min(count, len(photos)) > MAX_CHOSEN:
        raise UsageError(f"From 1 to {MAX_CHOSEN:,} photos can be suggested at a time, not {count:,}.")
    backbones, one_class = len(fitted.sources), fitted.choices.one_class
    candidates, doubts, vectors, pooled, unreadable = [], [], [], [], []
    outcomes = fitted.classify_and_embed(photos, fitted.choices.rejection_rate, cache)
    for index, (answer, embeddings) in enumerate(outcomes):
        name = photos[index].name
        if isinstance(answer, ImageError):
            unreadable.append(ImageError(name, answer.cause))
            continue
        candidates.append(Suggestion(index, name, answer.label, answer.probability, answer.novelty, _reason(answer)))
        doubts.append(doubt_of(np.sort(answer.probabilities)[:-3:-1].tolist(), answer.unknown))
        vectors.append(joint_vector(embeddings, backbones).half())
        pooled.append(embeddings[POOLED].clone())
    if not candidates:
        return Suggestions([], unreadable)
    if one_class:
        order = iter(sorted(range(len(candidates)), key=lambda row: -candidates[row].novelty))
    else:
        order = most_informative(torch.stack(vectors), torch.tensor(doubts), labelled_vectors(fitted))
    recogniser = DuplicateLookup(fitted)
    new = (row for row in order if not recogniser.original(photos[candidates[row].index], pooled[row]))
    return Suggestions([candidates[row] for row in islice(new, min(count, len(candidates)))], unreadable)


def labelled_vectors(fitted: FittedModel) -> torch.Tensor | None:
    """The ``joint_vector`` [m, C] of each labelled photo and each negative; None if there is none."""
    galleries = [gallery for gallery in (fitted.gallery, fitted.negatives) if gallery.entries]
    vectors = [joint_vector(gallery.tensors, len(fitted.sources))[:, fitted.view] for gallery in galleries]
    return torch.cat(vectors) if vectors else None


def _reason(answer: Prediction) -> Reason:
    return "new" if answer.unknown else "unsure" if answer.probability < _SURE else "varied"
