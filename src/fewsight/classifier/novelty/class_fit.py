"""Novelty as a poor fit to every class.

The labelled photos show what a stranger looks like: a held-out photo is one, to all the classes but its own. The
measures are weighed so as to tell those two cases apart.
"""

import math
from collections.abc import Callable

import numpy as np
import scipy  # its subpackages load at first use, so only a fit waits for them
import torch
from torch import Tensor
from torch.nn import functional as F

from fewsight.classifier.copies import Copies
from fewsight.classifier.experts.regions import Regions
from fewsight.classifier.folds import FOLDS, assign_folds
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.novelty.base import NOVELTIES, Detector
from fewsight.classifier.novelty.measures import Measured, Measures
from fewsight.classifier.panel import Embeddings
from fewsight.heads import State

_MOST_HELD_OUT = 1000
_FEWEST_SHOTS, _LEAST_SHARE = 3, 0.75  # of the classes; with fewer photos, the nearest one does as well
_PRIOR_SUM, _PRIOR_STD, _LEAST_OF_PRIOR = 3, 0.4, 0.1
_LEAST_SPREAD = 0.02  # as a share of a measure's size, so that like photos do not make rounding look strange
_PHOTOS_FOR_HALF_AN_OFFSET = 15
_TAIL = 0.95


class ClassFit(Detector):
    """A typical photo of a known class gets 1.

    The ``calibration`` has the measures' ``weights`` [M], the ``level`` of a typical photo's weighted sum, and by how
    much each class's own photos exceed that, in ``offsets`` [N]. A lean towards the negatives counts as far as it
    exceeds the ``usual_lean``.
    """

    def __init__(self, measures: Measures, calibration: State) -> None:
        self.measures, self.calibration = measures, calibration
        self.readers = [Regions()] if measures.regions else []

    def novelty(self, queries: Embeddings) -> Tensor:
        measured = self.measures(queries)
        offsets = self.calibration["offsets"][measured.classes]
        lean = (measured.lean / self.calibration["usual_lean"]).clamp_min(1)
        return _novelty(_fits(measured, self.calibration) - offsets) * lean

    def tensors(self) -> list[Tensor]:
        return self.measures.tensors()


def calibrate_class_fit(gallery: Gallery, copies: Copies, learn: Callable[[Tensor], Measures], view: int) -> State:
    """Empty if too few photos can be held out. ``learn`` gives the measures of some rows of the gallery."""
    labels, classes = gallery.labels, len(gallery.classes)
    folds = assign_folds(labels, copies.groups)
    rows = (copies.distinct & (folds >= 0)).nonzero()[:, 0]
    counts = torch.bincount(labels[copies.distinct])
    if classes < 2 or (counts >= _FEWEST_SHOTS).sum() < _LEAST_SHARE * classes:
        return {}
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_MOST_HELD_OUT]]
    rows = rows[folds[rows].argsort(stable=True)]

    def hold_out(also: Tensor) -> tuple[Measured, float, Tensor]:
        """Each fold, learnt without it and those ``also`` [n] in it; the mean of 1 / shots; and the prior."""
        parts, shots = [], []
        for fold in folds[rows].unique():
            kept, asked = (folds != fold) & (also != fold), rows[folds[rows] == fold]
            measures = learn(kept.nonzero()[:, 0])
            parts.append(measures({key: gallery.tensors[key][asked, view] for key in measures.reads}))
            shots.append(torch.bincount(labels[kept & copies.distinct])[labels[asked]])
        return Measured(*map(torch.cat, zip(*parts, strict=True))), float((1 / torch.cat(shots)).mean()), measures.prior

    held, scarcity, prior = hold_out(folds)
    calibration = _weigh(held, labels[rows], prior)
    fits = _fits(held, calibration)

    # The final classes have more photos than the folds', so new photos will fit better. Holding out two folds at a
    # time shows by how much: the loss grows with 1 / shots. The threshold lies among the worse half.
    shots = counts[labels]
    fewer, greater_scarcity, _ = hold_out(torch.where(shots > 2, (folds + 1) % shots.clamp(max=FOLDS), folds))
    losses = fits.amax(1).sort().values - _fits(fewer, calibration).amax(1).sort().values
    reach = (scarcity - float((1 / shots[rows]).mean())) / max(greater_scarcity - scarcity, 1e-6)
    gain = max(0.0, float(losses[: len(rows) // 2].mean())) * min(reach, 1)

    offsets, without_itself = _offsets(fits, held.classes, labels[rows], classes)
    plain = _novelty(fits - without_itself + gain)
    # Where labelled photos lean towards the negatives too, the threshold would rise, and let other strangers pass.
    usual_lean = (_tail(plain * held.lean) / _tail(plain)).clamp_min(1)
    novelties = plain * (held.lean / usual_lean).clamp_min(1)
    return calibration | {"offsets": offsets, "usual_lean": usual_lean, NOVELTIES: novelties}


def with_classes_moved(calibration: State, places: Tensor) -> State:
    """For classes that stood at ``places`` [N]. One that is new or has changed is at -1, and gets no offset."""
    return calibration and calibration | {"offsets": calibration["offsets"][places] * (places >= 0)}


def _tail(novelties: Tensor) -> Tensor:
    """The value that about 5% of new photos will exceed; of under 20 values, the largest."""
    return novelties.quantile(_TAIL, interpolation="higher")


def _weigh(held: Measured, labels: Tensor, prior: Tensor) -> State:
    best, own = held.values.amax(1), held.classes == labels[:, None]
    spreads = best.std(0).maximum(_LEAST_SPREAD * best.mean(0).abs()).clamp_min(1e-6)
    weights = _fit_weights((held.values - best.mean(0)) / spreads, own, _PRIOR_SUM * prior / prior.sum())
    weights = weights / spreads
    weights = weights / (held.values @ weights).amax(1).std().clamp_min(1)
    return {"weights": weights, "level": (held.values @ weights).amax(1).mean()}


def _fits(measured: Measured, calibration: State) -> Tensor:
    """[Q, S], in standard deviations of the held-out photos' best fits, from their mean."""
    return measured.values @ calibration["weights"] - calibration["level"]


def _offsets(fits: Tensor, nearest: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Each class's offset [N], and those of each photo's ``nearest`` classes [H, S] as they would be without it.

    A tight class needs a better fit than a varied one. Few photos show that badly, so the offsets are shrunk.
    """
    excess, own = fits.amax(1), nearest == labels[:, None]
    sums = torch.zeros(classes).index_add_(0, labels, excess)
    counts = torch.bincount(labels, minlength=classes) + _PHOTOS_FOR_HALF_AN_OFFSET
    return sums / counts, (sums[nearest] - own * excess[:, None]) / (counts[nearest] - own.long())


def _novelty(fits: Tensor) -> Tensor:
    return F.softplus(-fits.amax(1) / 2) / math.log(2)


def _fit_weights(values: Tensor, own: Tensor, prior: Tensor) -> Tensor:
    """Logistic regression of each photo's best class against its best that is not its ``own`` [H, S].

    The weights [M] of the standardised ``values`` [H, S, M] have a normal prior, and stay positive.
    """
    fits, photos = values @ prior, torch.arange(len(values))
    known, strange = values[photos, fits.argmax(1)], values[photos, fits.masked_fill(own, -torch.inf).argmax(1)]
    signed = torch.cat([F.pad(known, (0, 1), value=1), -F.pad(strange, (0, 1), value=1)]).double().numpy()
    centre, precision = np.append(prior, 0), np.append(np.full(len(prior), _PRIOR_STD**-2), 0)  # then the bias

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins, pull = signed @ weights, precision * (weights - centre)
        loss = np.logaddexp(0, -margins).sum() + pull @ (weights - centre) / 2
        return loss, pull - scipy.special.expit(-margins) @ signed

    bounds = [*((_LEAST_OF_PRIOR * weight, None) for weight in prior.tolist()), (None, None)]
    return torch.from_numpy(scipy.optimize.minimize(loss_and_gradient, centre, jac=True, bounds=bounds).x[:-1]).float()
