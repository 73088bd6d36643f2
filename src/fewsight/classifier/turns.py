"""Mirrored and turned copies of the labelled photos, which count as more photos where they are harmless.

A gallery keeps their embeddings [n, T, *F] beside the upright ones, under the key that ``turned`` gives.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.multiclass.members import POOLED
from fewsight.core.errors import UsageError
from fewsight.core.progress import log
from fewsight.methods.ops.vectors import unit

TURNS = ("mirror", "half turn", "quarter turn")
MAX_TURNED = 1000  # more photos show the variety themselves
_MIN_RECOGNISED_SHARE = 0.8


def check_turns(choices: ClassifierConfig) -> None:
    if choices.turns and (choices.head != "auto" or choices.one_class):
        raise UsageError("Only the head 'auto', with two or more classes, can learn from mirrored and turned copies.")


def turned(key: str) -> str:
    return f"{key}-turned"


def has_turns(photos: Mapping[str, Tensor]) -> bool:
    return turned(POOLED) in photos and len(photos[POOLED]) <= MAX_TURNED


def turn(squares: Tensor) -> Tensor:
    """[B, S, S, 3] -> [B, T, S, S, 3], in the order of ``TURNS``."""
    return torch.stack([squares.flip(2), squares.flip(1, 2), squares.rot90(1, (1, 2))], dim=1)


def harmless_turns(photos: Mapping[str, Tensor], labels: Tensor, rows: Tensor) -> Tensor:
    """Whether each class may learn from each turn [N, T], going by the ``photos`` at ``rows`` and all ``labels``.

    A turned copy is recognised if the nearest upright photo, which may be its original, is of its own class. A turn
    is refused for a class most of whose copies are not, as with a left and a right arrow. If that befalls many
    copies it is refused for all, since the direction in which they move would be discounted for every class.
    """
    upright, labels = unit(photos[POOLED][rows, 0].float()), labels[rows]
    centre = upright.mean(0)
    cosines = (unit(photos[turned(POOLED)][rows].float()) - centre) @ unit(upright - centre).T  # [n, T, n]
    recognised = (labels[cosines.argmax(2)] == labels[:, None]).float()
    counts = torch.bincount(labels)[:, None]
    by_class = recognised.new_zeros(len(counts), len(TURNS)).index_add_(0, labels, recognised) / counts
    return (by_class > 0.5) & (recognised.mean(0) >= _MIN_RECOGNISED_SHARE)


def with_turns(support: Tensor, copies: Tensor, harmless: Tensor) -> Tensor:
    """``support`` [n, V, *F], then those of its ``copies`` [n, T, *F] that are ``harmless`` [n, T] for some photo.

    Where one is not, the upright photo stands in, so that every photo counts the same.
    """
    copies = torch.where(harmless[..., None], copies, support[:, :1])
    return torch.cat([support, copies[:, harmless.any(0)]], dim=1)


def report_turns(gallery: Gallery) -> None:
    if has_turns(gallery.tensors):
        harmless = harmless_turns(gallery.tensors, gallery.labels, torch.arange(len(gallery.labels)))
        counts = (f"{name} {count:,}" for name, count in zip(TURNS, harmless.sum(0).tolist(), strict=True))
        log.info(f"Classes that learn from each turn, of {len(harmless):,}: {', '.join(counts)}.")
