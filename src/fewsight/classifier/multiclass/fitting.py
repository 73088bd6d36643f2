"""From labelled photos to a fitted classifier, at first and after every change."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from threadpoolctl import threadpool_limits

from fewsight.classifier.amending import amend
from fewsight.classifier.copies import group_copies, link_copies, links_by_class, with_sketches
from fewsight.classifier.findings import findings_without_photos
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.calibration import (
    Weighting,
    choose_weights,
    out_of_fold_probabilities,
    sharpening,
    weights_without_holdout,
)
from fewsight.classifier.multiclass.cross_validation import build_findings, hold_out
from fewsight.classifier.multiclass.ensemble import Member, ensemble_members, fit_members
from fewsight.classifier.multiclass.head import HeadMember
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.multiclass.text import Names, text_vectors_for
from fewsight.classifier.self_training import self_train
from fewsight.classifier.similarity import duplicate_groups, held_out_familiarity
from fewsight.classifier.training_data import TrainingData
from fewsight.classifier.turns import report_turns
from fewsight.core.errors import FewsightError, some
from fewsight.methods import ClassTexts
from fewsight.methods.ops.vectors import unit

AnyDraft = TypeVar("AnyDraft", bound=TrainingData)

MAX_CLASSES = 10_000
MAX_PHOTOS = 100_000
MAX_WITH_ONE_CLASS = 1000  # photos, whose patches take 0.4 MB each


def check_labels(labels: Sequence[Hashable], described: Collection[Hashable] = ()) -> None:
    """The limits of a classifier, which can be checked before any photo is opened."""
    classes = {*labels, *described}
    if len(classes) < 2:
        have = f"only one, {next(iter(classes))!r}" if classes else "none"
        raise FewsightError(
            f"A classifier needs at least 2 classes, and {'there is' if described else 'these photos give'} {have}."
        )
    check_size(len(classes), len(labels))


def check_draft(draft: TrainingData) -> None:
    if not draft.choices.one_class:
        check_labels([entry.label for entry in draft.gallery.entries], draft.descriptions)
    elif not draft.can_be_fitted:
        raise FewsightError("Inspection needs at least 2 different good photos, and 16 is a good start.")


def check_one_class(labels: Iterable[Hashable], photos: int) -> None:
    """The limits of a one-class classifier. ``photos`` counts the negatives too."""
    if len(classes := dict.fromkeys(labels)) > 1:
        raise FewsightError(
            f"A one-class classifier takes good photos only, and these are {len(classes):,} classes: "
            f"{some(map(str, classes))}. Photos of defects can be given as negatives."
        )
    if photos > MAX_WITH_ONE_CLASS:
        raise FewsightError(f"There are {photos:,} photos, over the limit of {MAX_WITH_ONE_CLASS:,} for one class.")


def check_size(classes: int, photos: int) -> None:
    for count, most, noun in ((classes, MAX_CLASSES, "classes"), (photos, MAX_PHOTOS, "photos")):
        if count > most:
            raise FewsightError(f"There are {count:,} {noun}, over the limit of {most:,}.")


def refit(edited: TrainingData, previous: TrainingData) -> TrainingData:
    """The classifier for ``edited``, or a draft while it has too few classes or photos.

    The fit of ``previous`` is kept if its photos are still grouped as they were, whatever the classes are now called,
    unless their names are evidence.
    """
    if not edited.can_be_fitted:
        return edited
    same_evidence = (edited.prompts, edited.unlabelled.entries) == (previous.prompts, previous.unlabelled.entries)
    same_evidence &= edited.negatives.entries == previous.negatives.entries
    if isinstance(previous, FittedModel) and same_evidence and (names := _renaming(previous.gallery, edited.gallery)):
        names |= {label: label for label in edited.described_only}
        return replace(previous, **vars(edited), findings=previous.findings.renamed(names))
    return fit_model(edited, previous)


def _renaming(old: Gallery, new: Gallery) -> dict[Any, Any] | None:
    """Each class's new label; None if the galleries differ in more than that."""
    if [(entry.id, entry.name) for entry in old.entries] != [(entry.id, entry.name) for entry in new.entries]:
        return None
    pairs = {(first.label, second.label) for first, second in zip(old.entries, new.entries, strict=True)}
    one_to_one = len(pairs) == len(old.classes) == len(new.classes)
    return dict(pairs) if one_to_one and old.tensors.keys() <= new.tensors.keys() else None


def with_choices(classifier: AnyDraft, rejection_rate: float | None = None, thumbnails: bool | None = None) -> AnyDraft:
    """Change what needs no new fit; None leaves a choice as it is. Turning thumbnails off drops all of them."""
    asked = {"rejection_rate": rejection_rate, "thumbnails": thumbnails}
    choices = classifier.choices.model_copy(update={name: value for name, value in asked.items() if value is not None})
    gallery = classifier.gallery if choices.thumbnails else replace(classifier.gallery, thumbnails={})
    return replace(classifier, choices=choices, gallery=gallery)


@torch.no_grad()
def fit_model(draft: TrainingData, previous: TrainingData | None = None) -> FittedModel:
    """A classifier for photos that are already embedded."""
    draft = replace(draft, gallery=with_sketches(draft.gallery).in_order())
    if draft.text_reader is not None:
        reader, needed = draft.sources[draft.text_reader], bool(draft.descriptions) or draft.choices.head != "auto"
        draft = replace(
            draft, text_vectors=text_vectors_for(reader, draft.prompts.values(), draft.text_vectors, needed)
        )
    if not draft.gallery.entries:
        return _without_photos(draft)
    gallery, experts = draft.gallery, _useful_experts(draft)
    labels, classes = gallery.labels, len(gallery.classes)
    # NumPy's and SciPy's threads spin after each small product, and take the cores from torch's.
    with threadpool_limits({"libscipy_openblas": 1, "libopenblas": 1}):
        if isinstance(previous, FittedModel) and (amended := amend(draft, experts, previous)):
            return amended
        known_links = {}
        if isinstance(previous, FittedModel) and previous.copy_links is not None:
            known_links = links_by_class(previous.gallery, previous.copy_links)
        duplicates = duplicate_groups(gallery)
        links = link_copies(gallery, duplicates, known_links)
        copies = group_copies(gallery, links)
        held = hold_out(experts, gallery, copies) if experts else None
        if held:
            view, weights = choose_weights(experts, held.scores, held.labels)
            weights = weights * sharpening(held, torch.bincount(labels[copies.distinct]))
            probabilities = out_of_fold_probabilities(experts, held)
        else:
            view, weights = weights_without_holdout(experts, gallery.tensors)
            probabilities = torch.empty(0, classes)
        states = fit_members(experts, gallery.tensors, labels, torch.arange(len(labels)), view)
        unknown = draft.known_photos(view, states).calibrate(copies)
    report_turns(gallery)
    vectors, distinct = unit(gallery.tensors[POOLED][:, view].float()), copies.distinct.nonzero()[:, 0]
    familiarities = held_out_familiarity(vectors, distinct, torch.stack([duplicates, copies.groups]))
    if experts and draft.unlabelled.entries:
        states = self_train(experts, states, Weighting(view, weights), gallery, familiarities, draft.unlabelled)
    return FittedModel(
        **vars(draft),
        experts=experts,
        states=states,
        weights={expert.name: weight for expert, weight in zip(experts, weights.tolist(), strict=True)},
        framing=draft.choices.framings[view],
        familiarities=familiarities,
        copy_links=links,
        findings=build_findings(gallery, duplicates, copies, held, probabilities, draft.described_only),
        unknown=unknown,
    )


def _useful_experts(draft: TrainingData) -> list[Member]:
    """There are none while fewer than two classes have photos."""
    gallery, classes = draft.gallery, draft.gallery.classes
    experts = []
    for expert in ensemble_members(draft.choices.head, draft.sources) if len(classes) > 1 else []:
        if isinstance(expert, HeadMember) and draft.text_reader is not None:
            expert.texts = ClassTexts(draft.vectors_of(classes), draft.source.text_scale or 1)
        if not isinstance(expert, Names):
            if expert.reads in gallery.tensors and expert.worth_fitting(len(gallery.entries), len(classes)):
                experts.append(expert)
        elif draft.text_vectors:
            experts.append(expert.weighed(draft.vectors_of(classes), gallery.tensors[expert.reads], gallery.labels))
    return experts


def _without_photos(draft: TrainingData) -> FittedModel:
    return FittedModel(
        **vars(draft),
        experts=[],
        states={},
        weights={},
        framing=draft.choices.framings[0],
        familiarities=torch.empty(0),
        copy_links=None,
        findings=findings_without_photos(draft.described_only),
    )
