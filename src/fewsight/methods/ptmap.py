"""The head of PT-MAP."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fewsight.core.features import Features
from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.vectors import list_shots, squared_distances, unit
from fewsight.methods.shared import CosineLayer, CountOrZero, VectorHead, VectorSettings

_TOLERANCE, _MAX_ITERATIONS = 1e-6, 1000


class PTMAPSettings(VectorSettings):
    power: PositiveFloat = 0.5
    centre: bool = True
    sharpness: PositiveFloat = 10.0
    rate: PositiveFloat = 0.2
    rounds: CountOrZero = 20
    base_scale: PositiveFloat = 2.0


@register_head("ptmap")
class PTMAP(VectorHead):
    """A power transform, then class centres refined by optimal transport. Assumes balanced queries.

    Hu et al., "Leveraging the Feature Distribution in Transfer-based Few-Shot Learning" (2021).
    https://arxiv.org/abs/2006.03806

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        power: The exponent of the power transform.
        centre: Whether shots and queries are each centred on their own mean.
        sharpness: λ, which multiplies the transport costs.
        rate: How far the class centres move in each round.
        rounds: The number of rounds.
        base_scale: Multiplies the cosines of the base classifier.
    """

    Settings = PTMAPSettings
    traits = Traits(transductive=True, classwise=False)

    def base_classifier(self, classes: int) -> nn.Module:
        return CosineLayer(self.width, classes, self.settings.base_scale)  # its backbone is trained as S2M2's

    def embed(self, features: Features) -> Tensor:
        """Negative values, which the method does not expect, count as zero."""
        return unit((self.vectors(features).relu() + 1e-6) ** self.settings.power)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        shots, labels = list_shots(support, mask)
        mean = shots.sum(1, keepdim=True) / labels.sum((1, 2), keepdim=True)
        if not self.settings.centre:
            mean = torch.zeros_like(mean)
        return {"sums": labels.mT @ unit(shots - mean), "counts": labels.sum(1)[..., None], "mean": mean}

    def score(self, state: State, queries: Tensor) -> Tensor:
        """The logarithm of the transport plan. A single query has no batch to be centred on or balanced with."""
        settings = self.settings
        centres, alone = state["sums"] / state["counts"], queries.shape[1] == 1
        if settings.centre:
            queries = queries - (state["mean"] if alone else queries.mean(1, keepdim=True))
        queries = unit(queries)
        if alone:
            return -settings.sharpness * squared_distances(queries, centres)
        for _ in range(settings.rounds):
            plan = balanced(-settings.sharpness * squared_distances(centres, queries.detach())).exp()
            estimate = (state["sums"] + plan @ queries.detach()) / (state["counts"] + plan.sum(2, keepdim=True))
            centres = centres + settings.rate * (estimate - centres)
        return balanced(-settings.sharpness * squared_distances(centres, queries)).mT


def balanced(logits: Tensor) -> Tensor:
    """Sinkhorn's scaling of exp(logits) [E, N, Q], as logarithms: each query adds up to 1, and each class to Q / N."""
    logits = logits.log_softmax(1)
    with torch.no_grad():
        plan, share = logits.exp().contiguous() + 1e-30, logits.shape[2] / logits.shape[1]
        scales, unconverged = torch.ones_like(plan[..., :1]), torch.ones_like(plan[:, :1, :1], dtype=torch.bool)
        for _ in range(_MAX_ITERATIONS):
            new = share / (plan / (plan * scales).sum(1, keepdim=True)).sum(2, keepdim=True)
            # Each episode stops by itself.
            unconverged &= (new / scales - 1).abs().amax(1, keepdim=True) > _TOLERANCE
            scales = new.where(unconverged, scales)
            if not unconverged.any():
                break
    return (logits + scales.log()).log_softmax(1)
