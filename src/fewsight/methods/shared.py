"""Types for the counts in a head's settings. Their limits refuse a mistyped value before it takes all the memory.

Heads that see one vector for each image.

Running the backbone on one episode's images at a time, with their own BatchNorm statistics.

Choosing a head's setting on its own shots, where its paper uses a labelled validation set.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, Network

Count = Annotated[int, Field(ge=1, le=1_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=1_000_000)]
Width = Annotated[int, Field(ge=1, le=16_384)]
Ways = Annotated[int, Field(ge=2, le=4096)]


class VectorSettings(Settings):
    features: Literal["pooled", "flat", "max"] = "pooled"


class VectorHead(Head):
    """``width`` is the vectors' length, D. The base classifier reads the same vectors."""

    Settings: ClassVar[Any] = VectorSettings

    def __init__(self, shape: FeatureShape, settings: Any) -> None:
        super().__init__(shape, settings)
        self.width = shape.channels * (shape.positions if settings.features == "flat" else 1)

    def vectors(self, features: Features) -> Tensor:
        """-> [B, D]."""
        if self.settings.features == "pooled":
            return features.pooled
        return features.descriptors.flatten(1) if self.settings.features == "flat" else features.grid.amax((2, 3))

    def embed(self, features: Features) -> Tensor:
        return self.vectors(features)

    def base_input(self, features: Features) -> Tensor:
        return self.vectors(features)

    def base_classifier(self, classes: int) -> nn.Module:
        return nn.Linear(self.width, classes)

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return shots


ALL = slice(None)


def embed_by_episode(
    network: Network, pixels: Tensor, mask: Tensor | None, embed: Callable[[Features], Tensor]
) -> Tensor:
    """Queries [E, Q, 3, S, S], or shots [E, N, K, 3, S, S] with their mask -> the same axes and [*F]."""
    if mask is None:
        return torch.stack([embed(network.run(images, statistics=ALL)) for images in pixels])
    real = torch.cat(
        [embed(network.run(images[kept], statistics=ALL)) for images, kept in zip(pixels, mask, strict=True)]
    )
    return real.new_zeros(*mask.shape, *real.shape[1:]).index_put((mask,), real)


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
