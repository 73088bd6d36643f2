"""The photos of a heap that are most worth labelling next."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from fewsight.classifier.experts.base import POOLED
from fewsight.classifier.fitted import Fitted
from fewsight.classifier.inputs import Photo
from fewsight.classifier.panel import joint_vector
from fewsight.classifier.prediction import Prediction
from fewsight.classifier.recognising import Recogniser
from fewsight.core.errors import UsageError
from fewsight.data.images import ImageError
from fewsight.heap.choosing import MOST_CHOSEN, doubt_of, most_informative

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


def suggest_photos(fitted: Fitted, photos: Sequence[Photo], count: int = 20, cache: bool = True) -> Suggestions:
    """At most ``count`` photos, the best first, and none that the classifier already has."""
    if count < 1 or min(count, len(photos)) > MOST_CHOSEN:
        raise UsageError(f"From 1 to {MOST_CHOSEN:,} photos can be suggested at a time, not {count:,}.")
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
    recogniser = Recogniser(fitted)
    new = (row for row in order if not recogniser.original(photos[candidates[row].index], pooled[row]))
    return Suggestions([candidates[row] for row in islice(new, min(count, len(candidates)))], unreadable)


def labelled_vectors(fitted: Fitted) -> torch.Tensor | None:
    """The ``joint_vector`` [m, C] of each labelled photo and each negative; None if there is none."""
    galleries = [gallery for gallery in (fitted.gallery, fitted.negatives) if gallery.entries]
    vectors = [joint_vector(gallery.tensors, len(fitted.sources))[:, fitted.view] for gallery in galleries]
    return torch.cat(vectors) if vectors else None


def _reason(answer: Prediction) -> Reason:
    return "new" if answer.unknown else "unsure" if answer.probability < _SURE else "varied"
