"""The classifier's presets beside linear probes, on the same draws, with all of a set's classes at once.

    python benchmarks/classifier_accuracy.py waste=data/waste:6:20 birds=data/birds:50:10

All backbones are pretrained. A draw fits on 1 or 5 photos of every class and tests on the rest, and an accuracy is the
percentage of right answers, averaged over classes. Each probe is logistic regression (C = 100) on a backbone's unit
pooled vector: DINOv2's of the central square, and SigLIP 2's of the whole photo. "Codes" replace the class names by
text such as "A 17", and "no names" is that classifier with the names' weight at zero.

The calibration error is the mean gap between an answer's probability and how often such answers are right, in 15 bins.
"By chance alone" is what it would be if the same answers were right exactly as often as they say.

A pool of unlabelled photos makes the fit transductive; its gain is measured on other photos. In the unbalanced pool,
each class has a random number of photos, often none, and a fifth of the photos come from another set.

This also writes the figures that `fewsight list backbones` shows.
"""

import json
import time
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from draws import are_right, embedded, fit, open_backbones, predict, with_texts
from measuring import ROOT, command_line, save_result
from photo_sets import PhotoSet, photo_set, shuffled_classes, slice_each, split
from PIL import ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from fewsight.classifier.gallery import POOLED, Gallery
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.text import prompt_for
from fewsight.classifier.photos import as_photos
from fewsight.classifier.prediction import Prediction
from fewsight.classifier.presets import PRESETS, TEXT_BACKBONE
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime
from fewsight.core.files import write_json
from fewsight.methods.ops.vectors import unit
from fewsight.models.cache import EmbeddingCache, cache_key

DINO_PROBE, SIGLIP_PROBE = "Probe on DINOv2-small", "Probe on SigLIP 2"
WITH_CODES, WITHOUT_NAMES = "best, with codes for names", "best, with no names"
CALIBRATED, BINS = ("default", "best"), 15
UNRELATED_PER_SET, MAX_UNLABELLED_PER_CLASS = 120, 10
Figures = dict[str, float]
Outcomes = tuple[np.ndarray, np.ndarray]  # each test photo's probability, and whether it is right


class Choice(NamedTuple):
    """An entry of `fewsight list backbones`. ``megabytes`` is the size of its download."""

    backbones: tuple[str, ...]
    use: str
    megabytes: int
    framing: str = "auto"


CHOICES = {
    "fast": Choice(PRESETS["fast"], "--preset fast, DINOv2-small at 112 px", 88),
    "default": Choice(PRESETS["default"], "--preset default, DINOv2-small", 88),
    "SigLIP 2": Choice((TEXT_BACKBONE,), "SigLIP 2 with the class names, on the whole photo", 1535, "whole"),
    "best": Choice(PRESETS["best"], "--preset best, DINOv2-small and SigLIP 2 with the class names", 1623),
}


class EmbeddedSet(NamedTuple):
    """One set as each of ``CHOICES`` and each probe embeds it, and samples of the other sets."""

    photos: PhotoSet
    data: dict[str, TrainingData]
    probes: dict[str, np.ndarray]
    unrelated: list[Gallery]


def codes(count: int) -> list[str]:
    return [f"{'ABCDE'[number % 5]} {17 + number}" for number in range(count)]


def sample_of(photos: PhotoSet) -> PhotoSet:
    rows = np.random.default_rng(0).permutation(len(photos.paths))[:UNRELATED_PER_SET]
    return PhotoSet(photos.name, [photos.paths[row] for row in rows], [photos.labels[row] for row in rows])


def central_vectors(data: TrainingData, photos: PhotoSet) -> torch.Tensor:
    """The pooled vectors [n, C] of the central squares. None of the classifier's framings is that square."""
    backbone, size, vectors = data.backbones[0], (data.embedder.image_size,) * 2, []
    squares = np.stack([ImageOps.fit(data.embedder.picture(photo), size) for photo in as_photos(photos.paths)])
    with EmbeddingCache() as cache:
        for batch in torch.from_numpy(squares).split(backbone.encoder.batch_size):
            keys = [cache_key(f"{backbone.identity} probe", square.tobytes()) for square in batch.numpy()]
            found = cache.through(keys, lambda rows, batch=batch: {POOLED: backbone.encoder(batch[rows]).pooled})
            vectors.append(found[POOLED])
    return torch.cat(vectors)


def embed(opened: dict[str, TrainingData], photos: PhotoSet, unrelated: list[Gallery]) -> EmbeddedSet:
    data = {name: embedded(empty, photos) for name, empty in opened.items()}
    data["best"] = with_texts(data["best"], [prompt_for(None, code) for code in codes(len(set(photos.labels)))])
    probes = {
        DINO_PROBE: central_vectors(data["default"], photos),
        SIGLIP_PROBE: data["SigLIP 2"].gallery.tensors[POOLED][:, 0],
    }
    return EmbeddedSet(photos, data, {name: unit(each.float()).numpy() for name, each in probes.items()}, unrelated)


def accuracy(answers: list[Prediction], queries: Gallery) -> float:
    return 100 * balanced_accuracy_score([entry.label for entry in queries.entries], [each.label for each in answers])


def accuracy_of(model: FittedModel, queries: Gallery) -> float:
    return accuracy(predict(model, queries), queries)


def flagged(answers: list[Prediction]) -> float:
    return 100 * np.mean([answer.unknown for answer in answers])


def labelled_draw(photos: EmbeddedSet, shots: int, seed: int) -> tuple[Figures, dict[str, Outcomes]]:
    (support, tested), labels = split(photos.photos, shots, seed), np.array(photos.photos.labels)
    figures, outcomes = {}, {}
    for name, vectors in photos.probes.items():
        probe = LogisticRegression(C=100, max_iter=1000).fit(vectors[support], labels[support])
        figures[name] = 100 * balanced_accuracy_score(labels[tested], probe.predict(vectors[tested]))
    for name, data in photos.data.items():
        model, queries = fit(data, support), data.gallery.select(tested)
        answers = predict(model, queries)
        figures[name] = accuracy(answers, queries)
        outcomes[name] = np.array([answer.probability for answer in answers]), are_right(answers, queries)
        if name == "default" and shots > 1:
            thirds = (other.select(list(range(0, len(other.entries), 3))) for other in photos.unrelated)
            figures["known classes flagged unknown (%)"] = flagged(answers)
            figures["other sets flagged unknown, the lowest (%)"] = min(flagged(predict(model, g)) for g in thirds)
    return figures | without_names(photos.data["best"], support, tested, seed), outcomes


def without_names(data: TrainingData, support: list[int], tested: list[int], seed: int) -> Figures:
    shuffled = np.random.default_rng(seed).permutation(codes(len(data.classes))).tolist()
    coded = fit(data, support, descriptions=dict(zip(data.classes, shuffled, strict=True)))
    silenced = replace(coded, ensemble=replace(coded.ensemble, weights=coded.ensemble.weights | {"names": 0.0}))
    queries = data.gallery.select(tested)
    return {WITH_CODES: accuracy_of(coded, queries), WITHOUT_NAMES: accuracy_of(silenced, queries)}


def unlabelled_draw(photos: EmbeddedSet, seed: int) -> Figures:
    """The points that each pool of unlabelled photos adds to the default classifier at 1 shot."""
    random, data = np.random.default_rng(seed), photos.data["default"]
    classes, other = shuffled_classes(photos.photos, random), photos.unrelated[seed % len(photos.unrelated)]
    size, support = min(MAX_UNLABELLED_PER_CLASS, min(map(len, classes)) - 3), slice_each(classes, 0, 1)
    unbalanced = [row for rows in classes for row in rows[1 : 1 + int((size + 1) * random.random() ** 2)]]
    unrelated = other.select(random.permutation(len(other.entries))[: len(unbalanced) // 4].tolist())
    alone, figures = fit(data, support), {"Photos a class in the balanced pool": size}
    for name, rows, added in (
        ("Gain from a balanced pool", slice_each(classes, 1, 1 + size), Gallery()),
        ("Gain from an unbalanced pool with unrelated photos", unbalanced, unrelated),
    ):
        model = fit(data, support, unlabelled=Gallery.of([data.gallery.select(rows), added]))
        queries = data.gallery.select(sorted({*slice_each(classes, 1, None)} - {*rows}))
        figures[name] = accuracy_of(model, queries) - accuracy_of(alone, queries)
    return figures


def calibration_error(probabilities: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
    return np.abs(np.bincount(bins, probabilities - right)).sum() / len(right)


def calibration(draws: list[Outcomes]) -> Figures:
    random, together = np.random.default_rng(0), map(np.concatenate, zip(*draws, strict=True))
    by_chance = [calibration_error(own, random.random(len(own)) < own) for own, _ in draws for _ in range(50)]
    return {
        "calibration error": np.mean([calibration_error(*draw) for draw in draws]),
        "calibration error by chance alone": np.mean(by_chance),
        "calibration error of all draws together": calibration_error(*together),
    }


def measure(photos: EmbeddedSet, draws: int) -> dict[int, Figures]:
    """One set's means over the draws, by the number of shots."""
    one = [labelled_draw(photos, 1, seed)[0] | unlabelled_draw(photos, seed) for seed in range(draws)]
    five, outcomes = zip(*(labelled_draw(photos, 5, seed) for seed in range(draws)), strict=True)
    results = {
        shots: {name: float(np.mean([draw[name] for draw in own])) for name in own[0]}
        for shots, own in ((1, one), (5, five))
    }
    for means in results.values():
        means["default, less the DINOv2 probe"] = means["default"] - means[DINO_PROBE]
        means["best, less the DINOv2 probe"] = means["best"] - means[DINO_PROBE]
        means["best, less the better probe"] = means["best"] - max(means[DINO_PROBE], means[SIGLIP_PROBE])
    for choice in CALIBRATED:
        errors = calibration([draw[choice] for draw in outcomes])
        results[5] |= {f"{choice}: {name}": float(error) for name, error in errors.items()}
    print(photos.photos.name, json.dumps(results), flush=True)
    return results


def backbone_seconds(data: TrainingData) -> float:
    """The CPU time of a batch of 16 images through all the backbones."""
    for _ in range(2):  # the first round prepares the kernels
        started = time.process_time()
        for encoder in (backbone.encoder for backbone in data.backbones):
            size = encoder.preprocessing.image_size
            encoder(torch.zeros(16, size, size, 3, dtype=torch.uint8))
    return time.process_time() - started


def publish(results: dict[str, dict[int, Figures]], seconds: dict[str, float], draws: int) -> None:
    def row(shots: int, figure: str) -> dict[str, Any]:
        cells = {name: own[shots][figure] for name, own in results.items()}
        return {"Shots": shots, "": figure} | cells | {"Mean": float(np.mean(list(cells.values())))}

    def rows_with(shots: int, *words: str) -> list[dict[str, Any]]:
        figures = next(iter(results.values()))[shots]
        return [row(shots, figure) for word in words for figure in figures if word in figure]

    accuracies = [DINO_PROBE, SIGLIP_PROBE, *CHOICES, WITH_CODES, WITHOUT_NAMES]
    tables = {
        "classifier-presets": [
            each for k in (1, 5) for each in [*(row(k, figure) for figure in accuracies), *rows_with(k, ", less the")]
        ],
        "classifier-calibration": rows_with(5, "calibration", "flagged"),
        "classifier-unlabelled": rows_with(1, "pool"),
    }
    for name, rows in tables.items():
        save_result(name, rows, budget=f"{draws} draws, in {Runtime.choose('cpu').precision}", seeds=range(draws))
    listed = [
        {
            "name": choice.backbones[0] if len(choice.backbones) == 1 else name,
            "backbones": choice.backbones,
            "use": choice.use,
            "accuracy_1_shot": round(row(1, name)["Mean"], 1),
            "accuracy_5_shots": round(row(5, name)["Mean"], 1),
            "sets": len(results),
            "relative_speed": round(seconds["default"] / seconds[name], 2),
            "megabytes": choice.megabytes,
            "licence": "Apache-2.0",
        }
        for name, choice in CHOICES.items()
    ]
    write_json(ROOT / "src/fewsight/classifier/backbones.json", listed)


@torch.no_grad()
def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("sets", nargs="+", type=photo_set, metavar="NAME=FOLDER:CLASSES:PHOTOS")
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    if len(arguments.sets) < 2:
        parser.error("Give at least two sets, since each serves as the others' unrelated photos.")
    warnings.filterwarnings("ignore", "The number of unique classes")
    opened = {name: open_backbones(choice.backbones, framing=choice.framing) for name, choice in CHOICES.items()}
    samples = {photos.name: embedded(opened["default"], sample_of(photos)).gallery for photos in arguments.sets}
    results = {}
    for photos in arguments.sets:
        unrelated = [sample for name, sample in samples.items() if name != photos.name]
        results[photos.name] = measure(embed(opened, photos, unrelated), arguments.draws)
    publish(results, {name: backbone_seconds(data) for name, data in opened.items()}, arguments.draws)


if __name__ == "__main__":
    main()
