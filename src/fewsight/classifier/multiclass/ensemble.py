"""The kinds of evidence that a classifier weighs, and which of them each ``--head`` uses.

Fitting and asking all of a classifier's experts.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fewsight.classifier.legacy import is_adapted
from fewsight.classifier.multiclass.head import HeadMember
from fewsight.classifier.multiclass.members import (
    POOLED,
    Branches,
    Extremes,
    Layout,
    Member,
    Pooled,
    Probe,
    Regions,
    Texture,
    of_backbone,
)
from fewsight.classifier.multiclass.text import Names
from fewsight.classifier.turns import harmless_turns, has_turns, turn, turned, with_turns
from fewsight.core.errors import FewsightError, UsageError, suggest
from fewsight.core.features import Features
from fewsight.core.recipe import Part
from fewsight.methods import HEADS, State
from fewsight.methods.ops.vectors import unit
from fewsight.models.loading import LoadedBackbone
from fewsight.models.network import needs_names


def ensemble_members(head: str, sources: Sequence[LoadedBackbone]) -> list[Member]:
    if head == "auto":
        return _panel(sources)
    if head == "probe":
        return [Probe(alone=True).on(number) for number in range(len(sources))]
    if head not in HEADS and head not in HEADS.complete():
        advice = "If it is your own, load it with --plugin."
        raise UsageError(f"There is no head '{head}'. {suggest(head, ['auto', 'probe', *HEADS])} {advice}")
    if len(sources) > 1:
        raise UsageError(f"The head '{head}' takes one backbone. For several, use the head 'auto' or 'probe'.")
    model = sources[0].with_head(head)
    model.run_on(sources[0].encoder.runtime)
    return [HeadMember(model)]


def reads_names(head: str) -> bool:
    """Whether this ``--head`` learns from the classes' names and descriptions, on a backbone that reads text."""
    return head == "auto" or (head != "probe" and head in HEADS and needs_names(Part(name=head)))


def text_reader(sources: Sequence[LoadedBackbone]) -> int | None:
    """The number of the first backbone that can read text."""
    return next((number for number, source in enumerate(sources) if source.text_scale is not None), None)


def _panel(sources: Sequence[LoadedBackbone]) -> list[Member]:
    frozen, experts = sum(not is_adapted(source) for source in sources), list[Member]()
    for number, source in enumerate(sources):
        own: list[Member] = [Probe(), Pooled(), Texture(), Layout()]
        if number == 0 or is_adapted(source):
            own[2:2] = [Branches(source.encoder.shape), Extremes()]
        for expert in own:
            expert.weight /= frozen**0.5  # backbones often agree, so two are not twice the evidence
            expert.weight_if_agreeing /= frozen**0.5
            expert.stand_in = expert.name if is_adapted(source) else None
            experts.append(expert.on(number))
    paired = {expert.stand_in for expert in experts}
    for expert in experts:
        if expert.prior_std and (expert.stand_in or expert.name in paired):  # the two share the prior of one
            expert.weight, expert.prior_std = expert.weight / 2, expert.prior_std / 2**0.5
            expert.weight_if_agreeing /= 2
    experts.append(Regions())  # matched only for the classes that those before it put first
    reader = text_reader(sources)
    return experts if reader is None else [*experts, Names(reader)]


Embeddings = dict[str, Tensor]


def embed(sources: Sequence[LoadedBackbone], experts: list[Member], squares: Sequence[Tensor]) -> Embeddings:
    """Each backbone's uint8 [B, S, S, 3] -> what the experts read [B, *F], on the CPU in half precision."""
    features = [source.encoder(own) for source, own in zip(sources, squares, strict=True)]
    halves = {key: value.half() for key, value in embed_features(experts, features).items()}
    if not all(value.isfinite().all() for value in halves.values()):
        raise FewsightError("The backbone gives values that are NaN or too large for half precision.")
    return halves


def embed_turns(sources: Sequence[LoadedBackbone], experts: list[Member], squares: Sequence[Tensor]) -> Embeddings:
    """The same for each photo's mirrored and turned copies [B, T, *F], as far as the experts learn from them."""
    learners = [expert for expert in experts if expert.learns_from_turns]
    each = [embed(sources, learners, batch) for batch in zip(*(turn(own).unbind(1) for own in squares), strict=True)]
    return {turned(key): torch.stack([embedded[key] for embedded in each], dim=1) for key in each[0]}


def embed_features(experts: list[Member], features: Sequence[Features]) -> Embeddings:
    """Each backbone's features -> what the experts read [B, *F], on the CPU in full precision."""
    embeddings = {of_backbone(POOLED, number): own.pooled for number, own in enumerate(features)}
    embeddings |= {expert.reads: expert.embed(features[expert.backbone]) for expert in experts}
    return {key: value.cpu() for key, value in embeddings.items()}


def joint_vector(embeddings: Embeddings, backbones: int) -> Tensor:
    """All backbones' pooled vectors [..., C] side by side, each counting the same, as one unit vector."""
    return unit(torch.cat([unit(embeddings[of_backbone(POOLED, n)].float()) for n in range(backbones)], dim=-1))


def fit_members(experts: list[Member], photos: Embeddings, labels: Tensor, rows: Tensor, view: int) -> dict[str, State]:
    """Each expert's state from the photos [n, V, *F] at ``rows``, for queries in framing number ``view``."""
    classes = int(labels.max()) + 1
    harmless = harmless_turns(photos, labels, rows)[labels[rows]] if has_turns(photos) else None

    def support(expert: Member) -> Tensor:
        upright = photos[expert.reads][rows].roll(-view, 1)
        if harmless is None or not expert.learns_from_turns:
            return upright
        return with_turns(upright, photos[turned(expert.reads)][rows], harmless)

    return {expert.name: expert.fit(support(expert), labels[rows], classes) for expert in experts}


def score_members(experts: list[Member], states: dict[str, State], queries: Embeddings, classes: int) -> Tensor:
    """Scores [Q, N, experts] for queries [Q, *F]."""
    lead, scores = torch.zeros(queries[POOLED].shape[0], classes), []
    for expert in experts:
        scores.append(expert.score(states[expert.name], queries[expert.reads].float(), lead))
        lead = lead + expert.weight * scores[-1]
    stacked = torch.stack(scores, dim=-1)
    return stacked - stacked.mean(1, keepdim=True)
