"""Fitting and scoring all of the ensemble's members together."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from fewsight.classifier.embedding import MAX_TURNED_PHOTOS, TURNS
from fewsight.classifier.gallery import POOLED, Embeddings, Gallery, turned
from fewsight.classifier.multiclass.members import Member
from fewsight.core.progress import log
from fewsight.methods import State
from fewsight.methods.ops.vectors import unit

_MIN_RECOGNISED_SHARE = 0.8  # of all turned copies, for a turn to count as harmless
_SELF_TRAINING_ROUNDS = 6
_LABELLED_SHARE = 0.4  # of a self-trained score; it protects a class that the unlabelled photos lack
_MIN_SHARPNESS = 15  # the weight of a cosine in soft assignments; with less, the class means run together


@dataclass(frozen=True)
class Ensemble:
    """Fitted members. ``states`` and ``weights`` are by member name."""

    members: list[Member]
    states: dict[str, State]
    weights: dict[str, float]

    @cached_property
    def active(self) -> list[Member]:
        """The members that affect the answer: by their weight, or through the shortlist of a later member."""
        return [member for member in self.members if self.weights[member.name] or member.weight]

    def logits(self, queries: Embeddings, classes: int) -> Tensor:
        """``queries`` [Q, *F] -> [Q, N]."""
        if not self.members:
            return torch.zeros(queries[POOLED].shape[0], classes)
        weights = torch.tensor([self.weights[member.name] for member in self.active])
        return score_members(self.active, self.states, queries, classes) @ weights

    def self_trained(self, shots: Tensor, unlabelled: Gallery, view: int) -> Self:
        """After soft k-means on the ``unlabelled`` photos, anchored to the classes' labelled ``shots`` [N].

        No class is assumed to have any share of the unlabelled photos.
        """
        photos, queries = unlabelled.tensors, unlabelled.queries(view)
        weights = {member: self.weights[member.name] for member in self.members if member.reads in photos}
        learners = [member for member, weight in weights.items() if member.learns_from_unlabelled and weight]
        sharpened = torch.tensor(list(weights.values())) * max(1, _MIN_SHARPNESS / sum(weights[m] for m in learners))
        states = self.states
        for kept in [0.0] * (_SELF_TRAINING_ROUNDS - 1) + [_LABELLED_SHARE]:
            shares = (score_members(list(weights), states, queries, len(shots)) @ sharpened).softmax(1)
            adapted = {m.name: m.adapt(self.states[m.name], shots, photos[m.reads], shares, kept) for m in learners}
            states = self.states | adapted
        return replace(self, states=states)


def fit_members(members: list[Member], photos: Embeddings, labels: Tensor, rows: Tensor, view: int) -> dict[str, State]:
    """Each member's state from the photos [n, V, *F] at ``rows``, for queries in framing number ``view``."""
    classes = int(labels.max()) + 1
    harmless = harmless_turns(photos, labels, rows)[labels[rows]] if _has_turns(photos) else None

    def support(member: Member) -> Tensor:
        upright = photos[member.reads][rows].roll(-view, 1)
        if harmless is None or not member.learns_from_turns:
            return upright
        # Where a turn is not harmless the upright photo stands in, so that every photo counts the same.
        copies = torch.where(harmless[..., None], photos[turned(member.reads)][rows], upright[:, :1])
        return torch.cat([upright, copies[:, harmless.any(0)]], dim=1)

    return {member.name: member.fit(support(member), labels[rows], classes) for member in members}


def score_members(members: list[Member], states: dict[str, State], queries: Embeddings, classes: int) -> Tensor:
    """Scores [Q, N, members] for queries [Q, *F], with zero mean over the classes."""
    lead, scores = torch.zeros(queries[POOLED].shape[0], classes), []
    for member in members:
        scores.append(member.score(states[member.name], queries[member.reads].float(), lead))
        lead = lead + member.weight * scores[-1]
    stacked = torch.stack(scores, dim=-1)
    return stacked - stacked.mean(1, keepdim=True)


def harmless_turns(photos: Embeddings, labels: Tensor, rows: Tensor) -> Tensor:
    """Whether each class may learn from each flip or rotation [N, T], judged by the ``photos`` at ``rows``.

    A turned copy is recognised if the nearest upright photo, which may be its original, is of its own class. A turn
    is refused for a class most of whose copies are not, as with a left and a right arrow. If that happens to many
    copies it is refused for all, since the direction in which they move would be discounted for every class.
    """
    upright, labels = unit(photos[POOLED][rows, 0].float()), labels[rows]
    centre = upright.mean(0)
    cosines = (unit(photos[turned(POOLED)][rows].float()) - centre) @ unit(upright - centre).T  # [n, T, n]
    recognised = (labels[cosines.argmax(2)] == labels[:, None]).float()
    counts = torch.bincount(labels)[:, None]
    by_class = recognised.new_zeros(len(counts), len(TURNS)).index_add_(0, labels, recognised) / counts
    return (by_class > 0.5) & (recognised.mean(0) >= _MIN_RECOGNISED_SHARE)


def log_turns(gallery: Gallery) -> None:
    if _has_turns(gallery.tensors):
        harmless = harmless_turns(gallery.tensors, gallery.labels, torch.arange(len(gallery.labels)))
        counts = (f"{name} {count:,}" for name, count in zip(TURNS, harmless.sum(0).tolist(), strict=True))
        log.info(f"Classes that learn from each turn, of {len(harmless):,}: {', '.join(counts)}.")


def _has_turns(photos: Embeddings) -> bool:
    return turned(POOLED) in photos and len(photos[POOLED]) <= MAX_TURNED_PHOTOS
