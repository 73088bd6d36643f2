"""The head of zero-shot CLIP, and the cross-validation that the heads which build on it share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from fewsight.core.settings import Settings
from fewsight.methods.base import TEMPLATE, ClassTexts, Head, State, Traits, register_head
from fewsight.methods.ops.vectors import unit

Folds = Annotated[int, Field(ge=0, le=100)]
Candidates = Callable[[Tensor, Tensor], Iterable[Tensor]]


class ZeroShotSettings(Settings):
    templates: tuple[Annotated[str, Field(pattern=r"\{\}")], ...] = Field((TEMPLATE,), min_length=1, max_length=100)


@register_head("zeroshot")
class ZeroShot(Head):
    """Zero-shot classifier: the cosine to the text embedding of each class name. It ignores the shots.

    Radford et al., "Learning Transferable Visual Models From Natural Language Supervision" (2021).
    https://arxiv.org/abs/2103.00020

    Args:
        templates: Prompts in which `{}` stands for the class name. Their embeddings are averaged.
    """

    Settings: ClassVar[Any] = ZeroShotSettings
    traits = Traits(needs_names=True)

    @property
    def templates(self) -> Sequence[str]:
        return self.settings.templates

    def fit_with_names(self, support: Tensor, mask: Tensor, texts: ClassTexts) -> State:
        return {"weights": texts.scale * texts.vectors}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return unit(queries) @ state["weights"].mT

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return 1


def real_shots_first(support: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """``support`` [E, N, K, C] and its mask, with each class's empty slots moved to the end and set to zero."""
    order = (~mask).long().argsort(dim=2, stable=True)
    mask = mask.gather(2, order)
    return support.take_along_dim(order[..., None], 2).where(mask[..., None], 0), mask


def cross_validate(candidates: Candidates, shots: Tensor, mask: Tensor, folds: int, preference: Tensor) -> Tensor:
    """The index [E] of the candidate that classifies the most held-out shots correctly.

    This chooses a setting on the shots themselves, where the papers use a labelled validation set.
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
