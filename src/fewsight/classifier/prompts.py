"""The words for each class, their vectors, and answering with a class that has only words."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from fewsight.core.errors import FewsightError
from fewsight.model.class_texts import plain_words
from fewsight.model.encoders import Source
from fewsight.ops.vectors import unit
from fewsight.runtime.progress import log

_LABELLED_SHARE_KEPT = 0.9  # of the labelled photos, which no class without photos may take


def prompt_for(label: Any, description: str | None) -> str:
    """Without a description, the label in plain words: "017.Cardinal", "hex_nut" and "HexNut" lose their markup."""
    return f"a photo of {(description or plain_words(label)).strip().rstrip('.')}."


def text_vectors_for(
    source: Source, prompts: Collection[str], known: Mapping[str, Tensor], needed: bool
) -> dict[str, Tensor]:
    """Each prompt's unit vector [C]. Only a new prompt loads the text tower.

    If that cannot be had, and the vectors are not ``needed``, the result is empty.
    """
    if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in known]:
        try:
            known = {**known, **dict(zip(new, source.embed_texts(new), strict=True))}
        except FewsightError as error:
            if needed:
                raise
            log.warning(f"The classes' names are left out of the evidence. {error}")
            return {}
    return {prompt: known[prompt] for prompt in prompts}


@dataclass(frozen=True)
class ZeroShot:
    """The U classes that have a description and no photo, beside the N that have photos.

    Text alone decides whether a photo is of one of the U. Otherwise the experts choose among the N as usual.
    ``described`` [U, C] and ``photographed`` [N, C] are text vectors, times the model's own scale. ``reads`` names
    the photos' vectors that they are compared with.
    """

    described: Tensor
    photographed: Tensor
    reads: str
    handicap: float = 0.0

    def calibrated_on(self, support: Tensor) -> Self:
        """Hold the U classes back if they would take the labelled photos [n, C], as they do from a mere code."""
        handicap = self._log_odds(support).amax(1).quantile(_LABELLED_SHARE_KEPT).clamp_min(0)
        return replace(self, handicap=handicap.item())

    def extend(self, logits: Tensor, pooled: Tensor) -> Tensor:
        """The experts' ``logits`` [Q, N] and the photos' vectors [Q, C] -> [Q, N + U]."""
        if not len(self.photographed):
            return unit(pooled) @ self.described.T
        return torch.cat([logits.log_softmax(1), self._log_odds(pooled) - self.handicap], dim=1)

    def _log_odds(self, pooled: Tensor) -> Tensor:
        """Of each described class against all the photographed ones: [Q, U]."""
        vectors = unit(pooled)
        return vectors @ self.described.T - (vectors @ self.photographed.T).logsumexp(1, keepdim=True)
