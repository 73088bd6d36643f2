"""The ensemble's members: simple classifiers, each on one kind of embedding.

Shapes are written with n photos in V framings, N classes and Q queries. Unlike a head, a member takes a flat list of
photos with labels, so that one large class does not pad ten thousand small ones.
"""

import warnings
from math import isqrt
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from fewsight.classifier.embedding import Extractor
from fewsight.classifier.gallery import of_backbone
from fewsight.classifier.model import RegionVectors
from fewsight.core.features import Features
from fewsight.methods import State
from fewsight.methods.ops.regions import grid_regions
from fewsight.methods.ops.vectors import chunks, cosine, principal_axes, standardise, unit

_MAX_DIRECTIONS = 384  # wider vectors are redundant, so the ridge does not shrink with their width
_SIDE = 8
_DIRECTIONS = 128
_FOREGROUND_SHARPNESS = 1.5
_SHORTLIST = 8
_MAX_PHOTOS_PER_CLASS = 16
_QUERIES_AT_ONCE = 4


class Member(Extractor):
    name: str
    weight: float = 1.0
    """Its weight when there are no photos to hold out, and the centre of the prior when there are."""
    weight_if_agreeing: float = 0.0
    """What its weight gains when none can be held out, if it finds the same photos similar as the pooled vector."""
    prior_std: float | None = None
    """The prior's standard deviation; None if the scale of its scores is not known beforehand."""
    fits_one_framing: bool = True
    """It learns from the queries' framing alone, so it is fitted again for each framing."""
    learns_from_unlabelled: bool = False
    """It has ``adapt``, and so its embeddings are kept for unlabelled photos too."""

    def on(self, backbone: int) -> Self:
        self.name = of_backbone(self.name, backbone)
        return super().on(backbone)

    def fit(self, support: Tensor, labels: Tensor, classes: int) -> State:
        """Half-precision ``support`` [n, V, *F], with the queries' framing first; sorted ``labels`` [n]."""
        raise NotImplementedError

    def refit(self, state: State, support: Tensor, labels: Tensor, places: Tensor) -> State:
        """An incremental ``fit``, from an earlier ``state`` that was fitted on almost the same photos.

        ``places`` [N] has each class's number in that state, or -1 if the class is new or its photos have changed.
        """
        return self.fit(support, labels, len(places))

    def adapt(self, state: State, shots: Tensor, unlabelled: Tensor, shares: Tensor, kept: float) -> State:
        """A state fitted on ``shots`` [N], once each ``unlabelled`` [U, V, *F] joins by its ``shares`` [U, N].

        The share ``kept`` of each score still comes from the labelled photos alone.
        """
        raise NotImplementedError

    def score(self, state: State, queries: Tensor, lead: Tensor) -> Tensor:
        """``queries`` [Q, *F] -> [Q, N]. ``lead`` [Q, N] is the weighted sum of the earlier members' scores."""
        raise NotImplementedError

    def compare(self, state: State, query: Tensor, photos: Tensor) -> Tensor:
        """The similarity [n] of ``query`` [*F] to each of ``photos`` [n, *F], as this member measures it."""
        return unit(photos) @ unit(query)

    def explain_scores(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        """Named logits [Q, N] of this member's parts, each of which gets a Grad-CAM map."""
        return {}

    def explain_attention(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        """Named weights [Q, N, H, W] of a query's positions."""
        return {}

    def explain_regions(self, state: State, embedded: Tensor) -> RegionVectors | None:
        """The regions of photos [n, *F], if this member matches regions."""
        return None


class Whitened(Member):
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
        ridge = self.ridge * vectors.square().sum(1).mean() / min(vectors.shape[1], _MAX_DIRECTIONS)
        axes, variances = principal_axes(vectors.sub_(means[labels]))
        state = {"centre": centre, "axes": axes, "shrink": 1 - (1 + variances / ridge).rsqrt()}
        return state | {"means": whiten(state, means)}

    def refit(self, state: State, support: Tensor, labels: Tensor, places: Tensor) -> State:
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


class Pooled(Whitened):
    """Whitened prototypes of the pooled vector."""

    name, weight = "pooled", 8.0  # at 1 shot, the mean probability then equals the accuracy on our six sets


class Extremes(Whitened):
    """Each channel's highest and lowest value anywhere in the photo, which keep a small detail that a mean loses."""

    name = reads = "extremes"
    weight, weight_if_agreeing = 0.0, 16 / 3

    def embed(self, features: Features) -> Tensor:
        return unit(torch.cat([features.grid.amax((2, 3)), features.grid.amin((2, 3))], dim=1))


class Texture(Whitened):
    """The mean of an earlier layer."""

    name = reads = "texture"
    weight, weight_if_agreeing, ridge = 0.0, 4.0, 0.1

    def embed(self, features: Features) -> Tensor:
        return unit(earlier_layer(features).mean((2, 3)))


class Layout(Whitened):
    """An earlier layer's means over the four quarters of the photo, for classes that differ in where things are."""

    name = reads = "layout"
    weight = 0.0
    learns_from_turns = False  # a turn moves the quarters

    def embed(self, features: Features) -> Tensor:
        return unit(F.adaptive_avg_pool2d(earlier_layer(features).cpu(), 2).flatten(1))


def earlier_layer(features: Features) -> Tensor:
    return features.grid if features.earlier is None else features.earlier


class Probe(Member):
    """Logistic regression with C = 100 on the unit pooled vector. It is the only member of the head "probe"."""

    name = "probe"

    def fit(self, support: Tensor, labels: Tensor, classes: int) -> State:
        return self._solve(support, labels, classes)

    def refit(self, state: State, support: Tensor, labels: Tensor, places: Tensor) -> State:
        """The solver starts from the unchanged classes' weights."""
        start = torch.cat([state["weights"], state["bias"][:, None]], dim=1)[places] * (places >= 0)[:, None]
        return self._solve(support, labels, len(places), start if len(places) > 2 else None)

    def _solve(self, support: Tensor, labels: Tensor, classes: int, start: Tensor | None = None) -> State:
        """``start`` [N, C + 1] has each class's weights, then its bias."""
        from sklearn.linear_model import LogisticRegression  # slow to import, and predicting does without it

        # Balanced, because how many photos someone took says little about how common the class is.
        model = LogisticRegression(C=100, class_weight="balanced", max_iter=300, warm_start=start is not None)
        if start is not None:
            model.coef_, model.intercept_ = start[:, :-1].numpy(), start[:, -1].numpy()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # few photos a class is the point
            model.fit(unit(support[:, 0].float()).numpy(), labels.numpy())
        weights, bias = torch.from_numpy(model.coef_).float(), torch.from_numpy(model.intercept_).float()
        if classes == 2:
            weights, bias = torch.cat([-weights, weights]) / 2, torch.cat([-bias, bias]) / 2
        return {"weights": weights, "bias": bias}

    def score(self, state: State, queries: Tensor, lead: Tensor) -> Tensor:
        return unit(queries) @ state["weights"].T + state["bias"]


class Regions(Member):
    """Each of a query's T regions finds its best match within a class: QPN's generator with one neighbour.

    In place of QPN's MLP, the relation map is averaged with more weight on the foreground.
    """

    name = reads = "regions"
    weight, prior_std = 2.0, 8.0
    max_photos = 1000  # regions take about 100 kB a photo

    def embed(self, features: Features) -> Tensor:
        """-> [B, T, C + 1]: each region, then its share of the foreground."""
        # The foreground is what looks like the pooled vector.
        same_space = features.pooled.shape[1] == features.grid.shape[1]  # some networks widen after pooling
        pooled = features.pooled if same_space else features.grid.mean((2, 3))
        similarity = cosine(features.descriptors, pooled[:, None])
        foreground = (_FOREGROUND_SHARPNESS * standardise(similarity, 1)).softmax(1)
        maps = torch.cat([features.grid, foreground.view_as(features.grid[:, :1])], dim=1).cpu()
        return F.adaptive_avg_pool2d(maps, min(_SIDE, maps.shape[2])).flatten(2).mT

    def fit(self, support: Tensor, labels: Tensor, classes: int) -> State:
        regions = support[:, 0, :, :-1].float()
        centre = regions.mean((0, 1))
        regions = unit(regions - centre)
        axes, variances = principal_axes(regions.flatten(0, 1))
        ridge = variances.sum() / regions.shape[-1]
        projection = (axes / (variances + ridge).sqrt()[:, None])[:_DIRECTIONS].T
        # Each class's photos [N, K]. A small class repeats some, which leaves its best matches as they are.
        counts = torch.bincount(labels)[:, None]
        slots = torch.arange(min(int(counts.max()), _MAX_PHOTOS_PER_CLASS))
        photos = counts.cumsum(0) - counts + slots % counts
        return {
            "centre": centre,
            "projection": projection,
            "regions": unit(regions @ projection).half(),
            "photos": photos,
        }

    def score(self, state: State, queries: Tensor, lead: Tensor) -> Tensor:
        shortlist = lead.topk(min(_SHORTLIST, lead.shape[1])).indices
        pairs = zip(chunks(queries, _QUERIES_AT_ONCE), chunks(shortlist, _QUERIES_AT_ONCE), strict=True)
        matches = torch.cat(
            [self._match(state, some, state["regions"][state["photos"][classes]].float()) for some, classes in pairs]
        )
        # A class that was not looked at gets the lowest score of those that were.
        return matches.amin(1, keepdim=True).expand_as(lead).scatter(1, shortlist, matches)

    def compare(self, state: State, query: Tensor, photos: Tensor) -> Tensor:
        return self._match(state, query[None], self.directions(state, photos)[None, :, None])[0]

    def explain_regions(self, state: State, embedded: Tensor) -> RegionVectors:
        boxes = grid_regions(isqrt(embedded.shape[1]))
        return RegionVectors(boxes, self.directions(state, embedded), embedded[..., -1])

    def directions(self, state: State, embedded: Tensor) -> Tensor:
        """Regions [..., T, C + 1] as the unit vectors [..., T, D] that are matched."""
        return unit((embedded[..., :-1] - state["centre"]) @ state["projection"])

    def _match(self, state: State, queries: Tensor, candidates: Tensor) -> Tensor:
        """[Q, T, C + 1] against the directions [Q, S, K, T, D] of S classes -> [Q, S]."""
        cosines, foreground = self.directions(state, queries) @ candidates.flatten(1, 3).mT, queries[..., -1:]
        relation = cosines.unflatten(2, (candidates.shape[1], -1)).amax(-1)  # [Q, T, S]
        return (relation * foreground).sum(1) / foreground.sum(1)
