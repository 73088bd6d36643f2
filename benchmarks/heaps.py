"""What `sort` and `suggest` achieve with the default preset, with all of a set's classes at once.

    python benchmarks/heaps.py sort waste=data/waste:6:20 birds=data/birds:50:10
    python benchmarks/heaps.py suggest waste=data/waste:6:20 birds=data/birds:50:10

Each set is NAME=FOLDER:CLASSES:PHOTOS. Each photo is embedded once, and the commands' rules run on the answers.
"""

import argparse
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import estimate, save_result
from photo_sets import cache_features, photo_set
from scipy.stats import t

from fewsight.classifier.classifier import empty_draft
from fewsight.classifier.embedding import embed_photos
from fewsight.classifier.findings import Findings
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.model import FittedModel, Prediction
from fewsight.classifier.multiclass.fitting import fit_model
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.photos import as_photos
from fewsight.classifier.presets import PRESETS
from fewsight.classifier.sorting.cutoff import lowest_probability
from fewsight.classifier.suggest import doubt_of, labelled_vectors, most_informative
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime
from fewsight.methods.ops.vectors import unit

TARGETS, SORT_SHOTS = (0.95, 0.8), 5
HEAP_SHARE, LABELS_A_CLASS = 0.6, 2
FEW_CLASSES = 10


def shuffled_classes(whole: TrainingData, random: np.random.Generator) -> list[list[int]]:
    labels = whole.gallery.labels.numpy()
    return [random.permutation(np.flatnonzero(labels == label)).tolist() for label in np.unique(labels)]


def fit(whole: TrainingData, rows: list[int]) -> FittedModel:
    return fit_model(replace(whole, gallery=whole.gallery.select(rows)))


def ask(fitted: FittedModel, whole: TrainingData, rows: list[int]) -> tuple[list[Prediction], np.ndarray]:
    """The answers, and whether each is right."""
    tensors, entries = whole.gallery.tensors, whole.gallery.entries
    queries = {key: value[rows, fitted.view] for key, value in tensors.items() if value.is_floating_point()}
    answers = fitted.answer(queries, fitted.choices.rejection_rate)
    return answers, np.array([answer.label == entries[row].label for answer, row in zip(answers, rows, strict=True)])


def heap_answers(whole: TrainingData, seed: int) -> tuple[Findings, list[Prediction], np.ndarray]:
    classes = shuffled_classes(whole, np.random.default_rng(seed))
    fitted = fit(whole, [row for rows in classes for row in rows[:SORT_SHOTS]])
    return fitted.findings, *ask(fitted, whole, [row for rows in classes for row in rows[SORT_SHOTS:]])


def sort_draw(whole: TrainingData, seed: int) -> list[list[int]]:
    """For each target, the photos in the heap, and those that are right, sorted, both, and sorted in hindsight."""
    findings, answers, right = heap_answers(whole, seed)
    probabilities, known = np.array([a.probability for a in answers]), np.array([not a.unknown for a in answers])
    counts, tallies = np.arange(1, len(right) + 1), []
    for target in TARGETS:
        lowest = lowest_probability(probabilities[known], findings, target)
        placed = known & (probabilities >= (np.inf if lowest is None else lowest))
        hindsight = counts[right[np.argsort(-probabilities)].cumsum() >= target * counts].max(initial=0)
        tallies.append([len(right), right.sum(), placed.sum(), (placed & right).sum(), hindsight])
    return tallies


def sort_row(each: np.ndarray) -> dict[str, Any]:
    """From [draws, 5]."""
    photos, right, placed, placed_right, hindsight = each.sum(0).tolist()
    return {
        "Accuracy on all (%)": 100 * right / photos,
        "Sorted (%)": 100 * placed / photos,
        "Right, of the sorted (%)": 100 * placed_right / placed if placed else None,
        "In the worst draw (%)": min((100 * draw[3] / draw[2] for draw in each.tolist() if draw[2]), default=None),
        "Sorted in hindsight (%)": 100 * hindsight / photos,
        "Share of hindsight (%)": 100 * placed / hindsight if hindsight else None,
    }


def suggest_draw(whole: TrainingData, seed: int) -> list[float]:
    """The accuracy at one shot, with photos chosen at random, and with the suggested ones, all on the same others."""
    random = np.random.default_rng(seed)
    classes, support, heap, tested = shuffled_classes(whole, random), [], [], []
    for first, *rest in classes:
        cut = round(HEAP_SHARE * len(rest))
        support, heap, tested = [*support, first], heap + rest[:cut], tested + rest[cut:]
    fitted, count = fit(whole, support), LABELS_A_CLASS * len(classes)
    doubts = [doubt_of(sorted(a.probabilities, reverse=True), a.unknown) for a in ask(fitted, whole, heap)[0]]
    vectors = unit(whole.gallery.tensors[POOLED][heap, fitted.view].float())
    suggested = islice(most_informative(vectors, torch.tensor(doubts), labelled_vectors(fitted)), count)
    grown = [
        fit(whole, support + [heap[n] for n in chosen]) for chosen in (random.permutation(len(heap))[:count], suggested)
    ]
    return [100 * ask(each, whole, tested)[1].mean() for each in (fitted, *grown)]


def suggest_row(accuracies: np.ndarray) -> dict[str, Any]:
    """From [draws, 3]."""
    gains, draws = accuracies[:, 2] - accuracies[:, 1], len(accuracies)
    row = dict(zip(["1 shot (%)", "Random (%)", "Suggested (%)"], accuracies.mean(0).tolist(), strict=True))
    return row | {"Gain in points": estimate(gains.mean(), t.ppf(0.975, draws - 1) * gains.std(ddof=1) / draws**0.5)}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["sort", "suggest"])
    parser.add_argument("sets", nargs="+", type=photo_set)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--more-draws", type=int, default=20, help="for sets of few classes, whose draws vary most")
    parser.add_argument("--cache", type=Path, default=Path("runs/embeddings"), help="delete it when embedding changes")
    arguments = parser.parse_args()
    runtime, draws = Runtime.choose("cpu"), arguments.draws
    empty = empty_draft(PRESETS["default"], ClassifierConfig(thumbnails=False), runtime)
    cache_features(empty.source.encoder, arguments.cache / "dinov2-small")
    draw, results = sort_draw if arguments.command == "sort" else suggest_draw, {}
    for photos in arguments.sets:
        whole = replace(empty, gallery=embed_photos(empty, as_photos(photos.paths), photos.labels))
        count = max(draws, arguments.more_draws) if len(whole.classes) <= FEW_CLASSES else draws
        results[photos.name] = np.array([draw(whole, seed) for seed in range(count)])
        print(photos.name, results[photos.name].mean(0).round(1).tolist(), flush=True)
    first = [(name, each[:draws]) for name, each in results.items()]
    longer = [(name, each) for name, each in results.items() if len(each) > draws]
    if arguments.command == "sort":
        rows = [
            {"Target (%)": round(100 * target), "Set": name, "Draws": len(each)} | sort_row(each[:, number])
            for number, target in enumerate(TARGETS)
            for name, each in (results.items() if number else first + longer)
        ]
    else:
        mean = ("Mean of the sets", np.mean([each for _, each in first], axis=0))
        rows = [{"Set": name, "Draws": len(each)} | suggest_row(each) for name, each in [*first, mean, *longer]]
    budget = f"pretrained DINOv2-small in {runtime.precision}; the seeds count from 0"
    save_result(f"heap-{arguments.command}", rows, budget=budget)


if __name__ == "__main__":
    main()
