"""Learning from unlabelled photos: each class's mean moves towards those that the classifier gives to it."""

import torch

from fewsight.classifier.gallery import Gallery
from fewsight.classifier.multiclass.calibration import Weighting
from fewsight.classifier.multiclass.ensemble import Member, score_members
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.similarity import familiarity, rejection_threshold
from fewsight.methods import State
from fewsight.methods.ops.vectors import unit

KEPT = 0.4
"""The labelled photos' own share of the result. It protects a class that the heap lacks, which draws in others'."""
_ROUNDS = 6
_MIN_SHARPNESS = 15  # the weight of a cosine when photos are shared out; with less, the means run together
_STRANGER_RATE = 0.05


def self_train(
    experts: list[Member],
    states: dict[str, State],
    mix: Weighting,
    gallery: Gallery,
    familiarities: torch.Tensor,
    unlabelled: Gallery,
) -> dict[str, State]:
    """The experts' new states, by soft k-means that starts from the labelled photos and stays anchored to them.

    No class is assumed to have any share of the ``unlabelled`` photos. Those that would be flagged unknown, going
    by the labelled photos' ``familiarities``, are left out, and so are those that have been labelled since.
    """
    known, pooled = (photos.tensors[POOLED][:, mix.view].float() for photos in (gallery, unlabelled))
    familiar = familiarity(unit(known), pooled) >= rejection_threshold(familiarities, _STRANGER_RATE)
    labelled = {entry.id for entry in gallery.entries}
    rows = [row for row, entry in enumerate(unlabelled.entries) if familiar[row] and entry.id not in labelled]
    if not rows:
        return states
    photos, shots = unlabelled.select(rows).tensors, torch.bincount(gallery.labels)
    queries = {key: value[:, mix.view] for key, value in photos.items()}
    weights = {e: weight for e, weight in zip(experts, mix.weights.tolist(), strict=True) if e.reads in photos}
    learners = [expert for expert, weight in weights.items() if expert.learns_from_unlabelled and weight]
    sharpened = torch.tensor(list(weights.values())) * max(1, _MIN_SHARPNESS / sum(weights[e] for e in learners))
    adapted = states
    for kept in [0.0] * (_ROUNDS - 1) + [KEPT]:
        shares = (score_members(list(weights), adapted, queries, len(shots)) @ sharpened).softmax(1)
        adapted = states | {e.name: e.adapt(states[e.name], shots, photos[e.reads], shares, kept) for e in learners}
    return adapted
