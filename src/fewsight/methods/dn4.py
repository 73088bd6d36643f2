"""The head of DN4."""

from math import prod

from pydantic import PositiveFloat
from torch import Tensor

from fewsight.core.features import Features
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, register_head
from fewsight.methods.ops.neighbours import nearest_descriptors
from fewsight.methods.ops.vectors import pool_shots, unit
from fewsight.methods.shared import Count


class DN4Settings(Settings):
    neighbours: Count = 3
    temperature: PositiveFloat = 1.0


@register_head("dn4")
class DN4(Head):
    """Deep nearest-neighbour network: each query descriptor's best cosines within a class, summed.

    Li et al., "Revisiting Local Descriptor based Image-to-Class Measure for Few-shot Learning" (2019).
    https://arxiv.org/abs/1903.12290

    Args:
        neighbours: k, the number of cosines that are summed for each query descriptor.
        temperature: Divides the logits.
    """

    Settings = DN4Settings

    def embed(self, features: Features) -> Tensor:
        """-> unit descriptors [B, M, C]."""
        return unit(features.descriptors)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        descriptors, real = pool_shots(support, mask)
        return {"descriptors": descriptors, "real": real}

    def score(self, state: State, queries: Tensor) -> Tensor:
        k = self.settings.neighbours
        found = min(k, state["descriptors"].shape[2])
        cosines, _ = nearest_descriptors(queries.flatten(1, 2), state["descriptors"], found, state["real"])
        # A class with fewer than k descriptors is scored by the mean of those it has, times k.
        missing = cosines.isneginf()
        sums = cosines.masked_fill(missing, 0).sum(-1) * (k / (~missing).sum(-1).to(cosines.dtype))
        return sums.unflatten(2, queries.shape[1:3]).sum(-1).mT / self.settings.temperature

    def explain_regions(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return prod(embedding)
