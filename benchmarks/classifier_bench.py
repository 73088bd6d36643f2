"""What the classifier's accuracy benchmarks share: embedded sets, draws, fits and measures."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from photo_sets import PhotoSet, cache_features
from sklearn.metrics import balanced_accuracy_score

from fewsight.classifier.classifier import empty_draft
from fewsight.classifier.embedding import embed_photos
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.model import FittedModel, Prediction
from fewsight.classifier.multiclass import fitting
from fewsight.classifier.multiclass.ensemble import Embeddings
from fewsight.classifier.multiclass.members import Probe, Regions, _Whitened
from fewsight.classifier.photos import as_photos
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime

BINS = 15
MAX_UNLABELLED_A_CLASS = 10
Figures = dict[str, float]


def cached_draft(backbones: Sequence[str], cache: Path) -> tuple[TrainingData, dict[str, float]]:
    """A classifier without photos whose backbones keep their features in ``cache``, and each one's seconds a photo."""
    draft, seconds = empty_draft(backbones, ClassifierConfig(thumbnails=False), Runtime.choose("cpu")), {}
    for name, source in zip(backbones, draft.sources, strict=True):
        size = source.encoder.preprocessing.image_size
        for _ in range(2):  # the first call prepares the kernels
            started = time.process_time()
            source.encoder(torch.zeros(4, size, size, 3, dtype=torch.uint8))
        seconds[name] = (time.process_time() - started) / 4
        cache_features(source.encoder, cache / name.split("/")[1].partition(":")[0])
    return draft, seconds


def gallery_of(draft: TrainingData, photos: PhotoSet) -> Gallery:
    return embed_photos(draft, as_photos(photos.paths), photos.labels)


@contextmanager
def sharing_fits() -> Iterator[None]:
    """An expert that meets the same photos again, as in two presets with one backbone, is not fitted again.

    Nor are the same photos searched for copies again.
    """
    link_copies, links = fitting.link_copies, {}

    def remembered_links(gallery: Gallery, *others: Any) -> torch.Tensor:
        key = tuple(gallery.entries)
        if key not in links:
            links[key] = link_copies(gallery, *others)
        return links[key]

    def remembering(fit: Callable[..., Any]) -> Callable[..., Any]:
        states = {}

        def remembered(expert: Any, support: torch.Tensor, labels: torch.Tensor, classes: int) -> Any:
            one_framing = expert.fits_one_framing or torch.equal(support[:, 0], support[:, -1])
            seen = support[:, :1] if one_framing else support
            content = seen[..., :8].numpy().tobytes() + labels.numpy().tobytes()  # a few channels tell photos apart
            key = type(expert), seen.shape, hashlib.sha256(content).digest()
            if key not in states:
                states[key] = fit(expert, seen, labels, classes)
            return states[key]

        return remembered

    with ExitStack() as stack, patch.object(fitting, "link_copies", remembered_links):
        for kind in (Probe, Regions, _Whitened):
            stack.enter_context(patch.object(kind, "fit", remembering(kind.fit)))
        yield


def fit(draft: TrainingData, gallery: Gallery, **changes: Any) -> FittedModel:
    return fitting.fit_model(replace(draft, gallery=gallery, **changes))


def queries_of(fitted: FittedModel, gallery: Gallery) -> Embeddings:
    return {key: value[:, fitted.view] for key, value in gallery.tensors.items() if value.is_floating_point()}


def ask(fitted: FittedModel, gallery: Gallery) -> list[Prediction]:
    return fitted.answer(queries_of(fitted, gallery), fitted.choices.rejection_rate)


def accuracy(fitted: FittedModel, gallery: Gallery, answers: list[Prediction] | None = None) -> float:
    truth = [entry.label for entry in gallery.entries]
    return 100 * balanced_accuracy_score(truth, [answer.label for answer in answers or ask(fitted, gallery)])


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def shuffled_classes(photos: PhotoSet, random: np.random.Generator) -> list[list[int]]:
    labels = np.array(photos.labels)
    return [random.permutation(np.flatnonzero(labels == label)).tolist() for label in dict.fromkeys(photos.labels)]


def part(classes: list[list[int]], start: int, stop: int | None) -> list[int]:
    return [row for rows in classes for row in rows[start:stop]]


def split(photos: PhotoSet, shots: int, seed: int) -> tuple[list[int], list[int]]:
    """The rows to fit on, and the rest."""
    classes = shuffled_classes(photos, np.random.default_rng(seed))
    return part(classes, 0, shots), part(classes, shots, None)


class Heaps:
    """One shot, and two heaps. The uneven one has none of some classes, and a fifth of it is ``strangers``."""

    def __init__(self, draft: TrainingData, gallery: Gallery, strangers: Gallery, photos: PhotoSet, seed: int) -> None:
        random = np.random.default_rng(seed)
        classes = shuffled_classes(photos, random)
        self.size = min(MAX_UNLABELLED_A_CLASS, min(map(len, classes)) - 3)
        uneven = [row for rows in classes for row in rows[1 : 1 + int((self.size + 1) * random.random() ** 2)]]
        added = strangers.select(random.permutation(len(strangers.entries))[: len(uneven) // 4].tolist())
        self.alone, self.trials = fit(draft, gallery.select(part(classes, 0, 1))), {}
        for name, rows, others in (
            ("Gain from an even heap", part(classes, 1, 1 + self.size), Gallery()),
            ("Gain from an uneven heap with strangers", uneven, added),
        ):
            heap = gallery.select(rows).joined(others)
            heap = replace(heap, tensors={key: value for key, value in heap.tensors.items() if value.dim() == 3})
            asked = gallery.select(sorted({*part(classes, 1, None)} - {*rows}))
            self.trials[name] = heap, asked, accuracy(self.alone, asked)

    def gains(self) -> Figures:
        """The points that each heap adds, on the photos that are not in it."""
        return {
            name: accuracy(fit(self.alone.as_draft(), self.alone.gallery, unlabelled=heap), asked) - before
            for name, (heap, asked, before) in self.trials.items()
        }
