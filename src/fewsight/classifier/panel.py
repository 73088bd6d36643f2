"""Fitting and asking all of a classifier's experts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fewsight.classifier.experts import Expert
from fewsight.classifier.experts.base import POOLED, of_backbone
from fewsight.classifier.turns import harmless_turns, has_turns, turn, turned, with_turns
from fewsight.core.errors import FewsightError
from fewsight.core.features import Features
from fewsight.heads import State
from fewsight.model.encoders import Source
from fewsight.ops.vectors import unit

Embeddings = dict[str, Tensor]


def embed(sources: Sequence[Source], experts: list[Expert], squares: Sequence[Tensor]) -> Embeddings:
    """Each backbone's uint8 [B, S, S, 3] -> what the experts read [B, *F], on the CPU in half precision."""
    features = [source.encoder(own) for source, own in zip(sources, squares, strict=True)]
    halves = {key: value.half() for key, value in embed_features(experts, features).items()}
    if not all(value.isfinite().all() for value in halves.values()):
        raise FewsightError("The backbone gives values that are NaN or too large for half precision.")
    return halves


def embed_turns(sources: Sequence[Source], experts: list[Expert], squares: Sequence[Tensor]) -> Embeddings:
    """The same for each photo's mirrored and turned copies [B, T, *F], as far as the experts learn from them."""
    learners = [expert for expert in experts if expert.learns_from_turns]
    each = [embed(sources, learners, batch) for batch in zip(*(turn(own).unbind(1) for own in squares), strict=True)]
    return {turned(key): torch.stack([embedded[key] for embedded in each], dim=1) for key in each[0]}


def embed_features(experts: list[Expert], features: Sequence[Features]) -> Embeddings:
    """Each backbone's features -> what the experts read [B, *F], on the CPU in full precision."""
    embeddings = {of_backbone(POOLED, number): own.pooled for number, own in enumerate(features)}
    embeddings |= {expert.reads: expert.embed(features[expert.backbone]) for expert in experts}
    return {key: value.cpu() for key, value in embeddings.items()}


def joint_vector(embeddings: Embeddings, backbones: int) -> Tensor:
    """All backbones' pooled vectors [..., C] side by side, each counting the same, as one unit vector."""
    return unit(torch.cat([unit(embeddings[of_backbone(POOLED, n)].float()) for n in range(backbones)], dim=-1))


def fit_experts(experts: list[Expert], photos: Embeddings, labels: Tensor, rows: Tensor, view: int) -> dict[str, State]:
    """Each expert's state from the photos [n, V, *F] at ``rows``, for queries in framing number ``view``."""
    classes = int(labels.max()) + 1
    harmless = harmless_turns(photos, labels, rows)[labels[rows]] if has_turns(photos) else None

    def support(expert: Expert) -> Tensor:
        upright = photos[expert.reads][rows].roll(-view, 1)
        if harmless is None or not expert.learns_from_turns:
            return upright
        return with_turns(upright, photos[turned(expert.reads)][rows], harmless)

    return {expert.name: expert.fit(support(expert), labels[rows], classes) for expert in experts}


def ask_experts(experts: list[Expert], states: dict[str, State], queries: Embeddings, classes: int) -> Tensor:
    """Scores [Q, N, experts] for queries [Q, *F]."""
    lead, scores = torch.zeros(queries[POOLED].shape[0], classes), []
    for expert in experts:
        scores.append(expert.score(states[expert.name], queries[expert.reads].float(), lead))
        lead = lead + expert.weight * scores[-1]
    stacked = torch.stack(scores, dim=-1)
    return stacked - stacked.mean(1, keepdim=True)
