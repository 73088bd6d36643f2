"""A small change to a large classifier, at a cost that follows the change.

Cross-validation fits every expert many times to choose a framing, a few weights and a threshold, which a few photos
among thousands hardly move. So those are kept, the experts are amended, and only the new photos are tested.
"""

from dataclasses import replace

import torch
from torch import Tensor

from fewsight.classifier.copies import Copies, group_copies, link_copies, links_by_class
from fewsight.classifier.findings import with_earlier_results
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.calibration import Weighting
from fewsight.classifier.multiclass.cross_validation import HeldOut, assign_folds, build_findings
from fewsight.classifier.multiclass.ensemble import Member, score_members
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.multiclass.novelty import with_classes_moved
from fewsight.classifier.self_training import self_train
from fewsight.classifier.similarity import duplicate_groups
from fewsight.classifier.training_data import TrainingData
from fewsight.methods import State

ALWAYS_IN_FULL = 1000  # photos
MAX_AMENDED = 0.02  # of the photos, in all the changes since the last full fit


def amend(draft: TrainingData, experts: list[Member], previous: FittedModel) -> FittedModel | None:
    """``previous`` with the photos of ``draft``, whose gallery is in order. None if that calls for a full fit."""
    gallery, experts = draft.gallery, [expert for expert in experts if expert.name in previous.weights]
    had, has = set(previous.gallery.entries), set(gallery.entries)
    amended = previous.findings.amended + len(had ^ has)
    small = len(had) > ALWAYS_IN_FULL and amended <= MAX_AMENDED * len(had)
    if not (small and 0 < len(experts) == len(previous.experts) and draft.descriptions == previous.descriptions):
        return None
    if draft.negatives.entries != previous.negatives.entries:
        return None

    touched, labels = {entry.label for entry in had ^ has}, gallery.labels
    columns = dict(zip(previous.classes, previous.columns, strict=True))
    places = torch.tensor([-1 if label in touched else columns[label] for label in gallery.classes])
    if previous.unlabelled.entries:  # they have moved every class
        places.fill_(-1)

    def states_from(rows: Tensor) -> dict[str, State]:
        support = {key: gallery.tensors[key][rows].roll(-previous.view, 1) for key in {e.reads for e in experts}}
        return {e.name: e.amend(previous.states[e.name], support[e.reads], labels[rows], places) for e in experts}

    new = torch.tensor([entry not in had for entry in gallery.entries])
    doubled = {name for names in previous.findings.duplicates for name in names}
    duplicates = duplicate_groups(gallery, new | torch.tensor([entry.name in doubled for entry in gallery.entries]))
    links = link_copies(gallery, duplicates, _known_links(previous))
    copies, mix = (
        group_copies(gallery, links),
        Weighting(previous.view, torch.tensor([previous.weights[e.name] for e in experts])),
    )

    folds = _folds_of_new_photos(gallery, copies, new)
    rows = (copies.distinct & (folds >= 0)).nonzero()[:, 0]
    scores = torch.empty(len(rows), len(places), len(experts))
    for fold in folds[rows].unique():
        asked = folds[rows] == fold
        queries = {key: gallery.tensors[key][rows[asked], mix.view] for key in {POOLED, *(e.reads for e in experts)}}
        scores[asked] = score_members(experts, states_from((folds != fold).nonzero()[:, 0]), queries, len(places))
    held = HeldOut(rows, labels[rows], folds[rows], torch.empty(0), scores[None]) if len(rows) else None
    found = build_findings(gallery, duplicates, copies, held, (scores @ mix.weights).softmax(1), draft.described_only)

    states = states_from(torch.arange(len(labels)))
    if draft.unlabelled.entries:
        states = self_train(experts, states, mix, gallery, previous.familiarities, draft.unlabelled)
    return replace(
        previous,
        **vars(draft),
        experts=experts,
        states=states,
        unknown=with_classes_moved(previous.unknown, places),
        copy_links=None if previous.copy_links is None else links,
        findings=with_earlier_results(found, previous.findings, had - has).model_copy(update={"amended": amended}),
    )


def _known_links(previous: FittedModel) -> dict[tuple[str, ...], Tensor]:
    """A file of version 1 was never searched for copies. Its unchanged classes wait for the next full fit."""
    links = previous.copy_links
    if links is None:
        links = torch.arange(len(previous.gallery.entries))[:, None].expand(-1, 2)
    return links_by_class(previous.gallery, links)


def _folds_of_new_photos(gallery: Gallery, copies: Copies, new: Tensor) -> Tensor:
    """Each photo's fold [n], or -1. A ``new`` photo [n] that is a copy of an old one cannot be tested."""
    unseen, folds = ~torch.isin(copies.groups, copies.groups[~new]), torch.full_like(gallery.labels, -1)
    if unseen.any():
        labels = gallery.labels[unseen]
        own = assign_folds(labels.unique(return_inverse=True)[1], copies.groups[unseen])
        # A class's only new photo can be held out if the class has an old one.
        folds[unseen] = torch.where(torch.isin(labels, gallery.labels[~unseen]), own.clamp_min(0), own)
    return folds
