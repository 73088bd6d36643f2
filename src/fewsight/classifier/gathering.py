"""From a fit's held-out answers to its findings."""

from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor

from fewsight.classifier.copies import Copies
from fewsight.classifier.findings import (
    Band,
    ClassResult,
    Confusion,
    Findings,
    Suspect,
    contradictions_among,
    findings_without_photos,
    totals,
)
from fewsight.classifier.folds import HeldOut
from fewsight.classifier.gallery import Gallery, SupportPhoto

_SUSPECT_ODDS = 5  # how much likelier than its own another class must be
_BANDS = 5


def gather_findings(
    gallery: Gallery,
    duplicates: Tensor,
    copies: Copies,
    held: HeldOut | None,
    probabilities: Tensor,
    described_only: list[Any],
) -> Findings:
    """``duplicates`` [n] numbers the groups of those; ``probabilities`` [H, N] are those of the held-out photos."""
    classes = gallery.classes
    answered = defaultdict(list)  # the ids of the held-out photos, by their class and their answer
    truth = held.labels.tolist() if held else []
    if held:
        for row, label, answer in zip(held.rows.tolist(), truth, probabilities.argmax(1).tolist(), strict=True):
            answered[label, answer].append(gallery.entries[row].id)
    tested = Counter(truth)
    results = [
        ClassResult(label=classes[n], photos=photos, tested=tested[n], right=len(answered.get((n, n), ())))
        for n, photos in enumerate(torch.bincount(gallery.labels).tolist())
    ]
    results += findings_without_photos(described_only).classes
    confusions = [
        Confusion(label=classes[n], taken_for=classes[m], count=len(ids), ids=tuple(ids))
        for (n, m), ids in answered.items()
        if n != m
    ]
    alike = _grouped(gallery, duplicates)
    return Findings(
        photos=len(gallery.entries),
        distinct_photos=int(copies.distinct.sum()),
        **totals(results),
        fixed_camera=[classes[n] for n in copies.fixed_camera],
        confusions=sorted(confusions, key=lambda confusion: -confusion.count),
        copies=[[photo.id for photo in group] for group in _grouped(gallery, copies.groups)],
        duplicates=[[photo.name for photo in group] for group in alike],
        duplicate_ids=[[photo.id for photo in group] for group in alike],
        contradictions=contradictions_among(alike),
        suspects=_suspects(gallery, held, probabilities) if held else [],
        reliability=reliability_bands(probabilities.amax(1), probabilities.argmax(1) == held.labels) if held else (),
    )


def _grouped(gallery: Gallery, groups: Tensor) -> list[list[SupportPhoto]]:
    """The groups that have several photos, all sorted by name."""
    members = defaultdict(list)
    for entry, group in sorted(zip(gallery.entries, groups.tolist(), strict=True), key=lambda pair: pair[0].name):
        members[group].append(entry)
    return [photos for photos in members.values() if len(photos) > 1]


def reliability_bands(best: Tensor, right: Tensor) -> tuple[Band, ...]:
    """From each answer's probability [n], and whether it was ``right`` [n]."""
    bands = (best * _BANDS).long().clamp(max=_BANDS - 1)
    return tuple(
        Band(
            probability=best[inside].mean().item(),
            tested=int(inside.sum()),
            right=int(right[inside].sum()),
        )
        for inside in bands.unique()[:, None] == bands
    )


def _suspects(gallery: Gallery, held: HeldOut, probabilities: Tensor) -> list[Suspect]:
    own = probabilities.gather(1, held.labels[:, None])[:, 0]
    best, answers = probabilities.max(1)
    return [
        Suspect(
            name=gallery.entries[held.rows[place]].name,
            label=gallery.classes[held.labels[place]],
            looks_like=gallery.classes[answers[place]],
            probability=best[place].item(),
            own_probability=own[place].item(),
            id=gallery.entries[held.rows[place]].id,
        )
        for place in (own / best).argsort(stable=True).tolist()
        if best[place] > _SUSPECT_ODDS * own[place]
    ]
