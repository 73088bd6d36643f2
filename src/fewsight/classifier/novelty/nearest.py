"""Novelty when too few photos can be held out, and in classifiers of format version 1."""

from torch import Tensor

from fewsight.classifier.experts.base import POOLED
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.likeness import familiarity
from fewsight.classifier.novelty.base import Detector, lean
from fewsight.classifier.panel import Embeddings
from fewsight.ops.vectors import unit

_LEAN_POWER = 3  # the threshold is far out here, since a held-out photo has only other classes to be like


class NearestPhoto(Detector):
    """The cosine distance from the first backbone's pooled vector to that of the nearest labelled photo."""

    def __init__(self, gallery: Gallery, negatives: Gallery, view: int) -> None:
        self.known = unit(gallery.tensors[POOLED][:, view].float())
        self.negatives = unit(negatives.tensors[POOLED][:, view].float()) if negatives.entries else None

    def novelty(self, queries: Embeddings) -> Tensor:
        pooled = queries[POOLED].float()
        distance = (1 - familiarity(self.known, pooled)).clamp_min(0)
        if self.negatives is None:
            return distance
        return distance * lean(distance, 1 - familiarity(self.negatives, pooled)) ** _LEAN_POWER

    def tensors(self) -> list[Tensor]:
        return [self.known] if self.negatives is None else [self.known, self.negatives]
