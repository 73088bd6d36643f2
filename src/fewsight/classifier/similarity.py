"""Comparing photos with each other: duplicates, and how familiar a new photo must be."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # its subpackages load at first use, so only a fit waits for them
import torch
from torch import Tensor

from fewsight.classifier.gallery import Gallery
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.photos import SIGNATURE, SupportPhoto
from fewsight.methods.ops.vectors import unit

_ROWS_AT_ONCE = 512
_DUPLICATE_CANDIDATES = 4
DUPLICATE_COSINE = 0.9
# In levels of 255 on the 16 × 16 signature. Rescaling a photo or saving it again stays within these.
_DUPLICATE_MEAN_DIFFERENCE = 1.5
_DUPLICATE_LARGEST_DIFFERENCE = 12


def identical_groups(gallery: Gallery) -> Tensor:
    """A number [n] that photos with the same pixels share."""
    return torch.from_numpy(np.unique([entry.id for entry in gallery.entries], return_inverse=True)[1])


def duplicate_groups(gallery: Gallery, sought: Tensor | None = None) -> Tensor:
    """A number [n] that copies of one photo share, also when rescaled or saved again.

    With a mask ``sought`` [n], two photos that are both outside it are not compared.
    """
    vectors, signatures = unit(gallery.tensors[POOLED][:, 0].float()), gallery.tensors[SIGNATURE].flatten(1)
    pairs, searched = [], torch.arange(len(vectors)) if sought is None else sought.nonzero()[:, 0]
    for rows in searched.split(_ROWS_AT_ONCE):
        cosines, others = (vectors[rows] @ vectors.T).topk(min(_DUPLICATE_CANDIDATES, len(vectors)))
        same = (cosines > DUPLICATE_COSINE) & same_signature(signatures[rows, None], signatures[others])
        pairs.append(torch.stack([rows[:, None].expand_as(others)[same], others[same]], dim=1))
    return connected_groups(torch.cat(pairs), identical_groups(gallery))


def same_signature(first: Tensor, second: Tensor) -> Tensor:
    """Whether flat signatures [..., D] are those of one photo [...]."""
    difference = (first.float() - second).abs()
    return (difference.mean(-1) <= _DUPLICATE_MEAN_DIFFERENCE) & (difference.amax(-1) <= _DUPLICATE_LARGEST_DIFFERENCE)


def connected_groups(pairs: Tensor, groups: Tensor) -> Tensor:
    """The ``groups`` [n], which are numbered from 0, after joining those of each of the ``pairs`` of rows [P, 2]."""
    ends = groups[pairs].T.numpy()
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(ends)), shape=(len(groups),) * 2)
    return torch.from_numpy(scipy.sparse.csgraph.connected_components(graph, directed=False)[1]).long()[groups]


def lookalikes(gallery: Gallery, ids: Sequence[str], label: Any) -> list[SupportPhoto]:
    """For each of the photos with these ``ids``, the nearest of the class ``label``; each once."""
    entries, pooled = gallery.entries, gallery.tensors[POOLED][:, 0]
    rivals = [row for row, entry in enumerate(entries) if entry.label == label]
    if not rivals:  # a class that has only a description
        return []
    rows = {entry.id: row for row, entry in enumerate(entries) if entry.id in ids}
    nearest = (pooled[[rows[digest] for digest in ids]].float() @ unit(pooled[rivals].float()).T).argmax(1)
    return [entries[rivals[place]] for place in dict.fromkeys(nearest.tolist())]


def familiarity(known: Tensor, queries: Tensor) -> Tensor:
    """The cosine [Q] of each pooled query [Q, C] with the nearest of the unit vectors ``known`` [n, C]."""
    return (unit(queries) @ known.T).amax(1)


def held_out_familiarity(known: Tensor, asked: Tensor, groups: Tensor) -> Tensor:
    """The familiarities of the photos at the rows ``asked`` [m], sorted: [m], or fewer if some have no others.

    Each is compared with the photos that share none of its ``groups`` [kinds, n].
    """
    nearest = [
        (known[rows] @ known.T).masked_fill((groups[:, rows, None] == groups[:, None]).any(0), -torch.inf).amax(1)
        for rows in asked.split(_ROWS_AT_ONCE)
    ]
    values = torch.cat(nearest).sort().values
    return values[values.isfinite()]


def rejection_threshold(held_out: Tensor, rate: float) -> float:
    """The familiarity under which a share ``rate`` of new photos of the known classes should fall."""
    values, count = held_out.double().numpy(), len(held_out)
    if rate == 0 or count < 2:
        return -math.inf
    threshold = np.quantile(values, rate, method="weibull")  # the conformal quantile, at rank rate · (n + 1)
    if rate * (count + 1) < 3:
        # So far into the tail there are too few photos to count, and a normal prediction bound is safer.
        spread = values.std(ddof=1) * math.sqrt(1 + 1 / count)
        threshold = min(threshold, values.mean() + scipy.special.stdtrit(count - 1, rate) * spread)
    return float(threshold) - 1e-3  # the rounding of half precision
