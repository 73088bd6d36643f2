"""How well a photo fits each of the classes that it is most like, in M ways."""

from typing import NamedTuple

import torch
from torch import Tensor

from fewsight.classifier.experts.base import POOLED, of_backbone
from fewsight.classifier.experts.regions import Regions
from fewsight.classifier.experts.whitened import Pooled, whiten
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.novelty.base import lean
from fewsight.classifier.panel import Embeddings
from fewsight.heads import State
from fewsight.ops.vectors import chunks, unit

_SHORTLIST = 3
_MOST_PHOTOS_A_CLASS = 8  # whose regions are matched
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
        slots = torch.arange(min(int(counts.max()), _MOST_PHOTOS_A_CLASS))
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
