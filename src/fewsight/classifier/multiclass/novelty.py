"""What every way of telling unknown photos has in common.

Novelty when too few photos can be held out, and in classifiers of format version 1.

How well a photo fits each of the classes that it is most like, in M ways.

Novelty as a poor fit to every class.

The labelled photos show what a stranger looks like: a held-out photo is one, to all the classes but its own. The
measures are weighed so as to tell those two cases apart.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # its subpackages load at first use, so only a fit waits for them
import torch
from torch import Tensor
from torch.nn import functional as F

from fewsight.classifier.copies import Copies
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.multiclass.cross_validation import FOLDS, assign_folds
from fewsight.classifier.multiclass.ensemble import Embeddings, Member
from fewsight.classifier.multiclass.members import POOLED, Pooled, Regions, of_backbone, whiten
from fewsight.classifier.similarity import familiarity
from fewsight.methods import State
from fewsight.methods.ops.vectors import chunks, unit

NOVELTIES = "novelties"
"""In a calibration: the novelties of labelled photos that were held out, from which any rejection rate follows."""

SMALLEST_DISTANCE = 1e-6  # under it, a cosine distance is rounding
_MAX_LEAN = 10


class NoveltyScorer:
    """Gives each photo a novelty from 0 up, which is higher for a stranger one."""

    readers: Sequence[Member] = ()
    """The experts whose embeddings it needs, beside the pooled vectors."""

    def novelty(self, queries: Embeddings) -> Tensor:
        """``queries`` [Q, *F] -> [Q]."""
        raise NotImplementedError

    def tensors(self) -> list[Tensor]:
        """Those that it compares a photo with, which are nearly all of its size."""
        raise NotImplementedError


def lean(to_known: Tensor, to_negative: Tensor) -> Tensor:
    """The factor by which novelty grows where the nearest negative is nearer than the nearest labelled photo."""
    return (to_known / to_negative.clamp_min(SMALLEST_DISTANCE)).clamp(1, _MAX_LEAN)


_NEAREST_LEAN_POWER = 3  # the threshold is far out here, since a held-out photo has only other classes to be like


class NearestPhoto(NoveltyScorer):
    """The cosine distance from the first backbone's pooled vector to that of the nearest labelled photo."""

    def __init__(self, gallery: Gallery, negatives: Gallery, view: int) -> None:
        self.known = unit(gallery.tensors[POOLED][:, view].float())
        self.negatives = unit(negatives.tensors[POOLED][:, view].float()) if negatives.entries else None

    def novelty(self, queries: Embeddings) -> Tensor:
        pooled = queries[POOLED].float()
        distance = (1 - familiarity(self.known, pooled)).clamp_min(0)
        if self.negatives is None:
            return distance
        return distance * lean(distance, 1 - familiarity(self.negatives, pooled)) ** _NEAREST_LEAN_POWER

    def tensors(self) -> list[Tensor]:
        return [self.known] if self.negatives is None else [self.known, self.negatives]


_SHORTLIST = 3
_MAX_PHOTOS_A_CLASS = 8  # whose regions are matched
_QUERIES_AT_ONCE = 16
_REGIONS_PRIOR = 0.25
_LEAN_POWER = 3


class Measured(NamedTuple):
    """Each query's S nearest ``classes`` [Q, S], its ``values`` [Q, S, M] for them, and its ``lean`` [Q]."""

    classes: Tensor
    values: Tensor
    lean: Tensor


class Measures:
    """For each backbone, the whitened and the plain cosine with a class's mean; then its regions' matches, both ways.

    A higher value is a better fit.

    Args:
        rows: The labelled photos to learn from, whose ``labels`` [n] are sorted and cover every class.
        regions: The state of the regions expert, fitted on the whole gallery; None if the classifier has none.
    """

    def __init__(
        self,
        gallery: Gallery,
        negatives: Gallery,
        rows: Tensor,
        labels: Tensor,
        view: int,
        backbones: int,
        regions: State | None,
    ) -> None:
        keys = [of_backbone(POOLED, number) for number in range(backbones)]
        self.spaces = {key: _Space(gallery.tensors[key][rows], labels) for key in keys}
        self.regions = _RegionMatches(regions, gallery, view, rows, labels) if regions else None
        self.reads = [*keys, Regions.reads] if regions else keys
        self.photos_and_negatives = [
            self._joint({key: photos.tensors[key][some, view] for key in keys})
            for photos, some in ((gallery, rows), (negatives, slice(None)))
            if negatives.entries
        ]

    @property
    def prior(self) -> Tensor:
        """How much each measure counts [M], before any photo has been held out."""
        pooled = [1 / len(self.spaces)] * 2 * len(self.spaces)
        return torch.tensor(pooled + [_REGIONS_PRIOR / len(self.spaces)] * (2 if self.regions else 0))

    def __call__(self, queries: Embeddings) -> Measured:
        values = torch.cat([space.measure(queries[key]) for key, space in self.spaces.items()], dim=-1)
        classes = values[..., ::2].sum(-1).topk(min(_SHORTLIST, values.shape[1])).indices
        values = values.gather(1, classes[..., None].expand(-1, -1, values.shape[2]))
        if self.regions:
            values = torch.cat([values, self.regions.measure(queries[Regions.reads].float(), classes)], dim=-1)
        if not self.photos_and_negatives:
            return Measured(classes, values, torch.ones_like(values[:, 0, 0]))
        vectors = self._joint(queries)
        distances = [1 - (vectors @ others.T).amax(1) for others in self.photos_and_negatives]
        return Measured(classes, values, lean(*distances) ** _LEAN_POWER)

    def tensors(self) -> list[Tensor]:
        regions = [self.regions.state["regions"]] if self.regions else []
        return [*(space.means for space in self.spaces.values()), *regions, *self.photos_and_negatives]

    def _joint(self, photos: Embeddings) -> Tensor:
        """All backbones' whitened vectors as one unit vector."""
        return unit(torch.cat([space.whiten(photos[key]) for key, space in self.spaces.items()], dim=-1))


class _Space:
    """One backbone's pooled vectors [n, V, C], with the directions shrunk in which photos of one class differ."""

    def __init__(self, support: Tensor, labels: Tensor) -> None:
        counts = torch.bincount(labels)
        self.state = Pooled().fit(support, labels, len(counts))
        sums = torch.zeros(len(counts), support.shape[-1]).index_add_(0, labels, unit(support.float()).mean(1))
        self.means = unit(sums)

    def whiten(self, pooled: Tensor) -> Tensor:
        return whiten(self.state, unit(pooled.float()) - self.state["centre"])

    def measure(self, pooled: Tensor) -> Tensor:
        """[Q, C] -> [Q, N, 2]. The whitened cosine tells like classes apart, and the plain one what is far from all."""
        return torch.stack([self.whiten(pooled) @ self.state["means"].T, unit(pooled.float()) @ self.means.T], dim=-1)


class _RegionMatches:
    def __init__(self, state: State, gallery: Gallery, view: int, rows: Tensor, labels: Tensor) -> None:
        self.state, self.foreground = state, _foreground(gallery.tensors[Regions.reads][:, view])
        # Each class's photos [N, K], of which a small class repeats some.
        counts = torch.bincount(labels)[:, None]
        slots = torch.arange(min(int(counts.max()), _MAX_PHOTOS_A_CLASS))
        self.photos = rows[counts.cumsum(0) - counts + slots % counts]

    def measure(self, queries: Tensor, classes: Tensor) -> Tensor:
        """[Q, T, C + 1] and [Q, S] -> [Q, S, 2]."""
        pairs = zip(chunks(queries, _QUERIES_AT_ONCE), chunks(self.photos[classes], _QUERIES_AT_ONCE), strict=True)
        return torch.cat([self._match(some, photos) for some, photos in pairs])

    def _match(self, queries: Tensor, photos: Tensor) -> Tensor:
        """How much of the query a class's ``photos`` [Q, S, K] explain, and how much of them the query does."""
        theirs = self.state["regions"][photos].float().flatten(1, 3)
        cosines = (Regions().directions(self.state, queries) @ theirs.mT).unflatten(2, (photos.shape[1], -1))
        explained = (cosines.amax(3) * _foreground(queries)[..., None]).sum(1)
        present = (cosines.amax(1) * self.foreground[photos].flatten(2)).sum(2) / photos.shape[2]
        return torch.stack([explained, present], dim=-1)


def _foreground(embedded: Tensor) -> Tensor:
    """Regions [n, T, C + 1] -> each one's share of its photo's foreground [n, T]."""
    shares = embedded[..., -1].float()
    return shares / shares.sum(1, keepdim=True)


_MAX_HELD_OUT = 1000
_MIN_SHOTS, _MIN_SHARE = 3, 0.75  # of the classes; with fewer photos, the nearest one does as well
_PRIOR_SUM, _PRIOR_STD, _MIN_OF_PRIOR = 3, 0.4, 0.1
_MIN_SPREAD = 0.02  # as a share of a measure's size, so that like photos do not make rounding look strange
_PHOTOS_FOR_HALF_AN_OFFSET = 15
_TAIL = 0.95


class ClassFit(NoveltyScorer):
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
    if classes < 2 or (counts >= _MIN_SHOTS).sum() < _MIN_SHARE * classes:
        return {}
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_MAX_HELD_OUT]]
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
    spreads = best.std(0).maximum(_MIN_SPREAD * best.mean(0).abs()).clamp_min(1e-6)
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

    bounds = [*((_MIN_OF_PRIOR * weight, None) for weight in prior.tolist()), (None, None)]
    return torch.from_numpy(scipy.optimize.minimize(loss_and_gradient, centre, jac=True, bounds=bounds).x[:-1]).float()
