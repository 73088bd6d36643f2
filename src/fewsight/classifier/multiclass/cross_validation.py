"""Scoring the user's photos with experts that did not see them.

From a fit's held-out answers to its findings.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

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
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.multiclass.ensemble import Member, fit_members, score_members
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.photos import SupportPhoto
from fewsight.core.progress import track

FOLDS = 5
_NEVER = -1
_MAX_SCORES = 2_000_000  # photos × classes; past it, a sample of the photos is scored
_MIN_SCORED = 500


class HeldOut(NamedTuple):
    """H photos: their ``rows`` in the gallery, ``labels``, ``folds`` [H] and ``scores`` [V, H, N, experts].

    ``shots`` [H] counts the distinct photos that each one's class had left.
    """

    rows: Tensor
    labels: Tensor
    folds: Tensor
    shots: Tensor
    scores: Tensor


def assign_folds(labels: Tensor, groups: Tensor) -> Tensor:
    """Each photo's fold [n], for sorted labels. A group of copies shares a fold, and a class's only one is in none.

    Every class loses its first photo in the first fold, and so on, which keeps the classes' sizes in step.
    """
    folds = []
    for own in groups.split(torch.bincount(labels).tolist()):
        order = {group: place for place, group in enumerate(dict.fromkeys(own.tolist()))}
        folds += [order[group] % FOLDS if len(order) > 1 else _NEVER for group in own.tolist()]
    return torch.tensor(folds)


def hold_out(experts: list[Member], gallery: Gallery, copies: Copies) -> HeldOut | None:
    """Scores for one photo of each group of copies. None if no class has two different photos.

    An expert that has a ``stand_in`` is given that one's scores, and so ends with the same weight.
    """
    tested = [expert for expert in experts if not expert.stand_in]
    held = _hold_out(tested, gallery, copies)
    if held is None or len(tested) == len(experts):
        return held
    names = [expert.name for expert in tested]
    return held._replace(scores=held.scores[..., [names.index(e.stand_in or e.name) for e in experts]])


def _hold_out(experts: list[Member], gallery: Gallery, copies: Copies) -> HeldOut | None:
    labels, classes = gallery.labels, len(gallery.classes)
    folds = assign_folds(labels, copies.groups)
    rows = (copies.distinct & (folds != _NEVER)).nonzero()[:, 0]
    if not len(rows):
        return None
    most = max(_MIN_SCORED, _MAX_SCORES // classes)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most].sort().values]
    views, used = gallery.tensors[POOLED].shape[1], folds[rows].unique().tolist()
    scores, shots = torch.empty(views, len(rows), classes, len(experts)), torch.empty(len(rows))
    with track("Cross-validating", len(used) * views) as advance:
        for fold in used:
            asked, kept = folds[rows] == fold, (folds != fold).nonzero()[:, 0]
            shots[asked] = torch.bincount(labels[kept[copies.distinct[kept]]])[labels[rows[asked]]].float()
            states = fit_members(experts, gallery.tensors, labels, kept, 0)
            for view in range(views):
                if view:
                    states |= fit_members(
                        [e for e in experts if e.fits_one_framing], gallery.tensors, labels, kept, view
                    )
                queries = {
                    key: gallery.tensors[key][rows[asked], view] for key in {POOLED, *(e.reads for e in experts)}
                }
                scores[view, asked] = score_members(experts, states, queries, classes)
                advance(1)
    return HeldOut(rows, labels[rows], folds[rows], shots, scores)


_SUSPECT_ODDS = 5  # how much likelier than its own another class must be
_BANDS = 5


def build_findings(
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
