"""Choosing a head's setting on its own shots, where its paper uses a labelled validation set."""

from collections.abc import Callable, Iterable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

Folds = Annotated[int, Field(ge=0, le=100)]
Candidates = Callable[[Tensor, Tensor], Iterable[Tensor]]


def real_shots_first(support: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """``support`` [E, N, K, C] and its mask, with each class's empty slots moved to the end and set to zero."""
    order = (~mask).long().argsort(dim=2, stable=True)
    mask = mask.gather(2, order)
    return support.take_along_dim(order[..., None], 2).where(mask[..., None], 0), mask


def cross_validate(candidates: Candidates, shots: Tensor, mask: Tensor, folds: int, preference: Tensor) -> Tensor:
    """The number [E] of the candidate that labels the most held-out shots rightly.

    ``shots`` and ``mask`` are as ``real_shots_first`` gives them. Fold f holds out every ``folds``-th shot of each
    class, from its f-th on, but never a class's only one. ``candidates(kept, queries)`` learns from the shots that
    are ``kept`` [E, N, K], and gives logits [E, Q, N] for each of S candidates. Of those that do equally well, as
    all do if nothing can be held out, the one with the highest ``preference`` [S] is chosen.
    """
    episodes, ways, slots = mask.shape
    right = torch.zeros(episodes, len(preference), dtype=torch.long, device=mask.device)
    step, truth = max(folds, 2), torch.arange(ways, device=mask.device)[:, None]
    for fold in range(min(folds, slots) if slots > 1 else 0):
        held = mask[..., fold::step] & (mask.sum(2, keepdim=True) > 1)
        kept = mask.clone()
        kept[..., fold::step] &= ~held
        for number, logits in enumerate(candidates(kept, shots[:, :, fold::step].flatten(1, 2))):
            right[:, number] += ((logits.argmax(2).view(held.shape) == truth) & held).sum((1, 2))
    best = right == right.amax(1, keepdim=True)
    return preference.to(mask.device).where(best, -torch.inf).argmax(1)
