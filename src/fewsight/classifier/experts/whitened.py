"""Cosines to class means, after shrinking the directions in which photos of one class differ."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fewsight.classifier.experts.base import Expert
from fewsight.core.features import Features, FeatureShape
from fewsight.heads import State
from fewsight.heads.mlcn import MLCN, MLCNSettings
from fewsight.ops.vectors import unit
from fewsight.ops.whitening import principal_axes

_MOST_DIRECTIONS = 384  # wider vectors repeat themselves, so the ridge does not shrink with them


class _Whitened(Expert):
    """Linear discriminant analysis with a ridge, compared by cosine. A second framing counts as another photo."""

    prior_std, fits_one_framing = 4.0, False
    learns_from_unlabelled = learns_from_turns = True
    ridge = 0.3
    """As a share of the mean variance of a direction."""

    def fit(self, support: Tensor, labels: Tensor, classes: int) -> State:
        vectors, labels = unit(support.float()).flatten(0, 1), labels.repeat_interleave(support.shape[1])
        centre = vectors.mean(0)
        vectors -= centre
        sums = vectors.new_zeros(classes, vectors.shape[1]).index_add_(0, labels, vectors)
        means = sums / torch.bincount(labels)[:, None]
        ridge = self.ridge * vectors.square().sum(1).mean() / min(vectors.shape[1], _MOST_DIRECTIONS)
        axes, variances = principal_axes(vectors.sub_(means[labels]))
        state = {"centre": centre, "axes": axes, "shrink": 1 - (1 + variances / ridge).rsqrt()}
        return state | {"means": whiten(state, means)}

    def amend(self, state: State, support: Tensor, labels: Tensor, places: Tensor) -> State:
        """The whitening is kept, and only the changed classes get new means."""
        changed, means = places < 0, state["means"][places]
        vectors = unit(support[changed[labels]].float()).mean(1) - state["centre"]
        sums = torch.zeros_like(means).index_add_(0, labels[changed[labels]], vectors)
        means[changed] = whiten(state, sums[changed])
        return state | {"means": means}

    def adapt(self, state: State, shots: Tensor, unlabelled: Tensor, shares: Tensor, kept: float) -> State:
        vectors = whiten(state, unit(unlabelled.float()).mean(1) - state["centre"])
        means = unit(shots[:, None] * state["means"] + shares.T @ vectors)
        return state | {"means": means.lerp(state["means"], kept)}

    def score(self, state: State, queries: Tensor, lead: Tensor) -> Tensor:
        return whiten(state, unit(queries) - state["centre"]) @ state["means"].T

    def compare(self, state: State, query: Tensor, photos: Tensor) -> Tensor:
        return whiten(state, unit(photos) - state["centre"]) @ whiten(state, unit(query) - state["centre"])


def whiten(state: State, vectors: Tensor) -> Tensor:
    return unit(vectors - (vectors @ state["axes"].T * state["shrink"]) @ state["axes"])


class Pooled(_Whitened):
    """The pooled vector."""

    name, weight = "pooled", 6.0


class Branches(_Whitened):
    """MLCN's self- and pattern-correlation vectors."""

    name = reads = "branches"
    weight = 0.5

    def __init__(self, shape: FeatureShape) -> None:
        self.mlcn = MLCN(shape, MLCNSettings())

    def embed(self, features: Features) -> Tensor:
        return unit(self.mlcn.pooled_branches(features)).flatten(1)


class Extremes(_Whitened):
    """Each channel's highest and lowest value anywhere in the photo, which keep a small detail that a mean loses."""

    name = reads = "extremes"
    weight, weight_if_agreeing = 0.0, 4.0

    def embed(self, features: Features) -> Tensor:
        return unit(torch.cat([features.grid.amax((2, 3)), features.grid.amin((2, 3))], dim=1))


class Texture(_Whitened):
    """The mean of an earlier layer."""

    name = reads = "texture"
    weight, weight_if_agreeing, ridge = 0.0, 3.0, 0.1

    def embed(self, features: Features) -> Tensor:
        return unit(_earlier(features).mean((2, 3)))


class Layout(_Whitened):
    """An earlier layer's means over the four quarters of the photo."""

    name = reads = "layout"
    weight = 0.0
    learns_from_turns = False  # a turn moves the quarters

    def embed(self, features: Features) -> Tensor:
        return unit(F.adaptive_avg_pool2d(_earlier(features).cpu(), 2).flatten(1))


def _earlier(features: Features) -> Tensor:
    return features.grid if features.earlier is None else features.earlier
