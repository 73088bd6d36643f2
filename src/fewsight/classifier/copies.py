"""Finding the photos of a class that are one photo: its altered copies, and the frames of one burst.

Classes are never compared with each other, since a class may be an orientation or a colour.
"""

import io
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewsight.classifier.alignment import SIDE, align, make_sketch, search
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.photos import SIGNATURE, SKETCH
from fewsight.classifier.similarity import connected_groups, identical_groups
from fewsight.core.progress import track
from fewsight.methods.ops.vectors import unit

_SEARCHED, _ALIGNED = 32, 5  # for each photo: the others of its class that are searched, and the warps refined
_SEARCHED_AGAIN = 16
_ROWS_AT_ONCE = 32
_MIN_ROUGH_CORRELATION = 0.3
_MIN_AGREEMENT = 0.9
_MIN_AGREEMENT_IF_STILL = 0.95  # a fixed camera's background agrees whatever stands before it
_MIN_AGREEMENT_IF_BLANK = 0.98  # two drawings of one simple shape have nothing else in which to differ
_MIN_SLOPE_AGREEMENT = 0.8  # one product on two tables has the same outline, but not the same grain around it
_STILL = 2 / SIDE  # one pixel of a sketch
_RECOLOURED = 4  # levels of 255, in the mean of a channel


class Copies(NamedTuple):
    """``groups`` [n] has a number that the copies of one photo share, and ``distinct`` [n] marks one photo of each.

    The classes in ``fixed_camera``, by number, look like one scene throughout. Their frames count as different
    photos, or nothing of a rig that shows like parts could be tested.
    """

    groups: Tensor
    distinct: Tensor
    fixed_camera: list[int]


def with_sketches(gallery: Gallery) -> Gallery:
    """Files of version 1 have no sketches. They get blank ones, which a search fills in as far as it needs them."""
    if SKETCH in gallery.tensors or not gallery.entries:
        return gallery
    blanks = torch.zeros(len(gallery.entries), SIDE, SIDE, dtype=torch.uint8)
    return replace(gallery, tensors=gallery.tensors | {SKETCH: blanks})


def links_by_class(gallery: Gallery, links: Tensor) -> dict[tuple[str, ...], Tensor]:
    """The rows of ``links`` [n, 2] for each class, under the ids of its photos."""
    return {_ids(gallery, rows): links[rows] for rows in _class_rows(gallery)}


def link_copies(gallery: Gallery, duplicates: Tensor, known: dict[tuple[str, ...], Tensor]) -> Tensor:
    """Each photo's group within its class [n, 2]: by every likeness, and by only those that no fixed camera explains.

    A class whose photos are ``known``, from ``links_by_class``, is not searched again.
    """
    classes, identical = _class_rows(gallery), identical_groups(gallery)
    candidates = _candidates(gallery, identical, [rows for rows in classes if _ids(gallery, rows) not in known])
    gallery = _sketched(gallery, candidates[:, 0])
    links = torch.stack([_within_classes(gallery, duplicates), _within_classes(gallery, identical)], dim=1)
    links = _with_matches(gallery, links, candidates)
    links = _with_matches(gallery, links, _stray_pairs(links[:, 0], classes, candidates))
    for rows in classes:
        links[rows] = known.get(_ids(gallery, rows), links[rows] - links[rows].amin(0))
    return links


def group_copies(gallery: Gallery, links: Tensor) -> Copies:
    numbers, fixed_camera = links[:, 0].clone(), []
    for rows in _class_rows(gallery):
        by_any, by_alteration = links[rows].T
        if len(by_any.unique()) == 1 < len(by_alteration.unique()):
            numbers[rows] = by_alteration
            fixed_camera.append(int(gallery.labels[rows[0]]))
    groups = _within_classes(gallery, numbers)
    # The photo nearest to its group's mean stands for it. That is mostly the one from which the others were made.
    vectors = unit(gallery.tensors[POOLED][:, 0].float())
    centrality = (vectors * torch.zeros_like(vectors).index_add_(0, groups, vectors)[groups]).sum(1)
    order = centrality.argsort(descending=True, stable=True)
    distinct = torch.zeros(len(groups), dtype=torch.bool)
    distinct[order[np.unique(groups[order].numpy(), return_index=True)[1]]] = True
    return Copies(groups, distinct, fixed_camera)


def _sketched(gallery: Gallery, rows: Tensor) -> Gallery:
    """The blank sketches among ``rows`` come from the thumbnails. A photo without one matches nothing."""
    sketches = gallery.tensors[SKETCH].clone()
    for row in rows[sketches[rows].flatten(1).amax(1) == 0].tolist():
        if thumbnail := gallery.thumbnails.get(gallery.entries[row].id):
            sketches[row] = torch.tensor(make_sketch(Image.open(io.BytesIO(thumbnail), formats=["JPEG"])))
    return replace(gallery, tensors=gallery.tensors | {SKETCH: sketches})


def _with_matches(gallery: Gallery, links: Tensor, candidates: Tensor) -> Tensor:
    """The ``links`` [n, 2], after joining the copies among the ``candidates`` [m, 1 + K]."""
    pairs, altered = _matching_pairs(gallery, candidates)
    return torch.stack([connected_groups(pairs, links[:, 0]), connected_groups(pairs[altered], links[:, 1])], dim=1)


def _matching_pairs(gallery: Gallery, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs of rows [P, 2] that show the same pixels, and whether one of each was moved or recoloured [P]."""
    sketches, colours = gallery.tensors[SKETCH], gallery.tensors[SIGNATURE].flatten(1, 2).float().mean(1)
    found = [(torch.empty(0, 2, dtype=torch.long), torch.empty(0, dtype=torch.bool))]
    with track("Looking for copies", len(candidates)) as advance:
        for start in range(0, len(candidates), _ROWS_AT_ONCE):
            table = candidates[start : start + _ROWS_AT_ONCE]
            pairs, warps = _promising_pairs(sketches, table[:, 0], table[:, 1:])
            if len(pairs):
                agreement, slopes, movement = align(sketches[pairs[:, 0]], sketches[pairs[:, 1]], warps)
                moved = movement > _STILL
                recoloured = colours[pairs].diff(dim=1).abs().amax((1, 2)) > _RECOLOURED
                same = (agreement >= _least_agreement(sketches[pairs], moved)) & (slopes >= _MIN_SLOPE_AGREEMENT)
                found.append((pairs[same], (moved | recoloured)[same]))
            advance(len(table))
    return torch.cat([pairs for pairs, _ in found]), torch.cat([altered for _, altered in found])


def _candidates(gallery: Gallery, identical: Tensor, classes: list[Tensor]) -> Tensor:
    """[m, 1 + K]: a row of the gallery, then those of its class that are nearest to it, padded with itself."""
    tables = []
    for rows in classes:
        rows = rows[np.unique(identical[rows].numpy(), return_index=True)[1]]  # the same pixels need no search
        vectors, count = unit(gallery.tensors[POOLED][rows, 0].float()), min(len(rows) - 1, _SEARCHED)
        for some in torch.arange(len(rows)).split(_ROWS_AT_ONCE) if count else ():
            nearest = (vectors[some] @ vectors.T).scatter(1, some[:, None], -torch.inf).topk(count).indices
            tables.append(rows[torch.cat([some[:, None], nearest], dim=1)])
    width = max((table.shape[1] for table in tables), default=1)
    padded = [torch.cat([table, table[:, :1].expand(-1, width - table.shape[1])], dim=1) for table in tables]
    return torch.cat([torch.empty(0, width, dtype=torch.long), *padded])


def _stray_pairs(groups: Tensor, classes: list[Tensor], candidates: Tensor) -> Tensor:
    """Pairs of rows [P, 2] for a second search, in which each pair has warps of its own refined, both ways round.

    A stray is a photo whose group is at most half the size that is usual in its class. It is likely to be a copy whose
    rough warp lost to those of other photos, and even a few of those, left in the wrong folds, inflate the estimate.
    """
    sizes, stray = torch.bincount(groups)[groups], torch.zeros(len(groups), dtype=torch.bool)
    for rows in classes:
        stray[rows] = 2 * sizes[rows] <= sizes[rows].median()
    table = candidates[stray[candidates[:, 0]], : 1 + _SEARCHED_AGAIN]
    pairs = torch.stack(torch.broadcast_tensors(table[:, :1], table[:, 1:]), dim=2).flatten(0, 1)
    pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
    return torch.cat([pairs, pairs.flip(1)])


def _promising_pairs(sketches: Tensor, rows: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Of ``rows`` [m] with their ``others`` [m, K], the pairs [P, 2] worth a close look, and their warps [P, 2, 3]."""
    correlations, warps = search(sketches[rows], sketches[others])
    correlations = correlations.masked_fill((others == rows[:, None])[..., None], -1)
    best, places = correlations.flatten(1).topk(_ALIGNED)
    first, rank = (best > _MIN_ROUGH_CORRELATION).nonzero().T
    second, symmetry = torch.unravel_index(places[first, rank], correlations.shape[1:])
    return torch.stack([rows[first], others[first, second]], dim=1), warps[first, second, symmetry]


def _least_agreement(sketches: Tensor, moved: Tensor) -> Tensor:
    """For pairs of ``sketches`` [P, 2, SIDE, SIDE]. It rises with the share of both that is plain white or black."""
    blank = ((sketches < 4) | (sketches > 251)).float().mean((2, 3)).amin(1)
    least = torch.where(moved, _MIN_AGREEMENT, _MIN_AGREEMENT_IF_STILL)
    return least + blank * (_MIN_AGREEMENT_IF_BLANK - least)


def _class_rows(gallery: Gallery) -> list[Tensor]:
    return list(gallery.labels.argsort(stable=True).split(torch.bincount(gallery.labels).tolist()))


def _ids(gallery: Gallery, rows: Tensor) -> tuple[str, ...]:
    return tuple(gallery.entries[row].id for row in rows.tolist())


def _within_classes(gallery: Gallery, groups: Tensor) -> Tensor:
    """The ``groups`` [n], split so that none spans two classes, and numbered from 0."""
    return (gallery.labels * (groups.max() + 1) + groups).unique(return_inverse=True)[1]
