"""The default classifier's constants beside other values, each chosen with one set left out at a time.

classifier_accuracy.py runs this on its own draws.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from classifier_bench import Heaps, fit, queries_of, split
from photo_sets import PhotoSet
from sklearn.metrics import balanced_accuracy_score
from torch import Tensor
from torch.nn.functional import cross_entropy

from fewsight.classifier import self_training
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.multiclass import calibration, fitting
from fewsight.classifier.multiclass.cross_validation import hold_out
from fewsight.classifier.multiclass.ensemble import score_members
from fewsight.classifier.training_data import TrainingData

ACCURACY, LIKELIHOOD, GAIN = "accuracy at 1 shot", "100 × log-likelihood at 2 and 5 shots", "gain from both heaps"


class Setting(NamedTuple):
    module: Any
    name: str
    values: tuple[float, ...]
    measure: str


SETTINGS = [
    Setting(calibration, "MIN_AGREEMENT", (0.3, 0.5, 0.7, 0.9), ACCURACY),
    Setting(calibration, "SHARPENING_POWER", (0.0, 1.0, 2.0, 3.0), LIKELIHOOD),
    Setting(calibration, "DOUBT", (0.0, 0.25, 0.5, 1.0), LIKELIHOOD),
    Setting(self_training, "KEPT", (0.0, 0.2, 0.4, 0.6), GAIN),
]
Trials = dict[tuple[str, float], float]


def try_settings(draft: TrainingData, gallery: Gallery, heaps: Heaps, photos: PhotoSet, seed: int) -> Trials:
    """One draw's figure for each setting's name and value, while the other settings keep theirs. Higher is better."""
    one, *more = (_logits_of(draft, gallery, photos, shots, seed) for shots in (1, 2, 5))

    def accuracy() -> float:
        logits, labels = one()
        return 100 * balanced_accuracy_score(labels, logits.argmax(1))

    def gain() -> float:
        return np.mean(list(heaps.gains().values()))

    measures = {ACCURACY: accuracy, LIKELIHOOD: lambda: -100 * np.mean([cross_entropy(*f()) for f in more]), GAIN: gain}
    trials = Trials()
    for setting in SETTINGS:
        for value in setting.values:
            with patch.object(setting.module, setting.name, value):
                trials[setting.name, value] = float(measures[setting.measure]())
    return trials


def _logits_of(
    draft: TrainingData, gallery: Gallery, photos: PhotoSet, shots: int, seed: int
) -> Callable[[], tuple[Tensor, Tensor]]:
    """A function that weighs one fit's experts by the settings of the moment, and gives test logits and labels."""
    support, asked = map(gallery.select, split(photos, shots, seed))
    results = []
    with patch.object(fitting, "hold_out", lambda *given: results.append(hold_out(*given)) or results[0]):
        fitted = fit(draft, support)
    (held,), experts = results, fitted.experts
    scores = score_members(experts, fitted.states, queries_of(fitted, asked), len(fitted.classes))

    def logits() -> tuple[Tensor, Tensor]:
        if held is None:
            return scores @ calibration.weights_without_holdout(experts, fitted.gallery.tensors).weights, asked.labels
        weights = calibration.choose_weights(experts, held.scores[fitted.view][None], held.labels).weights
        return scores @ weights * calibration.sharpening(held, torch.bincount(support.labels)), asked.labels

    return logits


def leave_one_out(by_set: Mapping[str, Trials]) -> list[dict[str, Any]]:
    """For each setting: the value that the other sets choose for each set, and what it and our value score there."""
    rows = []
    for setting in SETTINGS:
        figures = np.array([[trials[setting.name, value] for value in setting.values] for trials in by_set.values()])
        chosen, ours = (figures.sum(0) - figures).argmax(1), getattr(setting.module, setting.name)
        rows.append(
            {"Setting": f"`{setting.name}`", "Measure": setting.measure}
            | {"Each value's mean": "; ".join(map("{:g}: {:.1f}".format, setting.values, figures.mean(0)))}
            | {f"Chosen without {name}": f"{setting.values[n]:g}" for name, n in zip(by_set, chosen, strict=True)}
            | {"Mean on the sets left out": float(figures[range(len(chosen)), chosen].mean()), "Ours": f"{ours:g}"}
        )
    return rows
