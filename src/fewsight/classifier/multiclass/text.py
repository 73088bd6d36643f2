"""Using the classes' names and descriptions, with a backbone that reads text."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fewsight.classifier.gallery import POOLED, of_backbone
from fewsight.classifier.multiclass.members import Member
from fewsight.core.errors import FewsightError
from fewsight.core.progress import log
from fewsight.methods import State
from fewsight.methods.ops.vectors import unit
from fewsight.models.loading import LoadedBackbone, plain_words

_SHARPNESSES = torch.linspace(0, 5, 21)  # the weights that are tried, in standard deviations of the cosines
_SHARE = 0.8  # of the weight that the names would deserve alone, since the photos say some of the same
_MAX_COSINES = 1_000_000
_LABELLED_SHARE_KEPT = 0.9  # of the labelled photos, which no class without photos may take


class Names(Member):
    """The cosine of a photo with each class's text, less that of the mean photo, which some texts favour."""

    name = "names"
    fits_one_framing = False
    vectors: Tensor

    def __init__(self, backbone: int) -> None:
        self.backbone, self.reads = backbone, of_backbone(POOLED, backbone)

    def with_texts(self, vectors: Tensor, support: Tensor, labels: Tensor) -> Self:
        """Take the classes' unit text ``vectors`` [N, C], and set the weight by how well they label the ``support``.

        Names learn nothing from a photo, so every photo can test them, even with one a class. The weight is the
        posterior mean under a prior that gives even odds to names that mean nothing, such as part numbers.
        """
        self.vectors = vectors
        state = self.fit(support, labels, len(vectors))
        sample = slice(None, None, math.ceil(len(labels) * len(vectors) / _MAX_COSINES))
        cosines = self.score(state, support[sample, 0].float(), torch.empty(0))
        weights = _SHARPNESSES / cosines.var(1, correction=0).mean().sqrt().clamp_min(1e-3)
        losses = torch.stack([cross_entropy(weight * cosines, labels[sample], reduction="sum") for weight in weights])
        log_prior = torch.where(weights == 0, math.log(len(weights) - 1), 0)
        self.weight = max(_SHARE * float((log_prior - losses).softmax(0) @ weights), 1e-3)
        self.prior_std = self.weight / 2
        return self

    def fit(self, support: Tensor, labels: Tensor, classes: int) -> State:
        shares = 1 / (classes * torch.bincount(labels)[labels])  # each class counts the same in the mean
        return {"vectors": self.vectors, "centre": shares @ unit(support[:, 0].float())}

    def score(self, state: State, queries: Tensor, lead: Tensor) -> Tensor:
        return (unit(queries) - state["centre"]) @ state["vectors"].T

    def compare(self, state: State, query: Tensor, photos: Tensor) -> Tensor:
        return torch.zeros(len(photos))  # no labelled photo has a part in this score


def prompt_for(label: Any, description: str | None) -> str:
    """Without a description, the label in plain words: "017.Cardinal", "hex_nut" and "HexNut" lose their markup."""
    return f"a photo of {(description or plain_words(label)).strip().rstrip('.')}."


def text_vectors_for(
    backbone: LoadedBackbone, prompts: Collection[str], known: Mapping[str, Tensor], needed: bool
) -> dict[str, Tensor]:
    """Each prompt's unit vector [C]. Only a new prompt loads the text tower.

    If that cannot be had, and the vectors are not ``needed``, the result is empty.
    """
    if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in known]:
        try:
            known = {**known, **dict(zip(new, backbone.embed_texts(new), strict=True))}
        except FewsightError as error:
            if needed:
                raise
            log.warning(f"The classes' names are not used. {error}")
            return {}
    return {prompt: known[prompt] for prompt in prompts}


@dataclass(frozen=True)
class ZeroShot:
    """The U classes that have a description and no photo, beside the N that have photos.

    Text alone decides whether a photo is of one of the U. Otherwise the members choose among the N as usual.
    ``described`` [U, C] and ``photographed`` [N, C] are text vectors, times the model's own scale. ``reads`` names
    the photos' vectors that they are compared with.
    """

    described: Tensor
    photographed: Tensor
    reads: str
    penalty: float = 0.0

    def calibrated_on(self, support: Tensor) -> Self:
        """Penalise the U classes if they would take the labelled photos [n, C], as from a class named by a code."""
        penalty = self._log_odds(support).amax(1).quantile(_LABELLED_SHARE_KEPT).clamp_min(0)
        return replace(self, penalty=penalty.item())

    def extend(self, logits: Tensor, pooled: Tensor) -> Tensor:
        """The members' ``logits`` [Q, N] and the photos' vectors [Q, C] -> [Q, N + U]."""
        if not len(self.photographed):
            return unit(pooled) @ self.described.T
        return torch.cat([logits.log_softmax(1), self._log_odds(pooled) - self.penalty], dim=1)

    def _log_odds(self, pooled: Tensor) -> Tensor:
        """Of each described class against all the photographed ones: [Q, U]."""
        vectors = unit(pooled)
        return vectors @ self.described.T - (vectors @ self.photographed.T).logsumexp(1, keepdim=True)
