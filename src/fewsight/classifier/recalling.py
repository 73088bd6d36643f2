"""Labelled photos that were in a heap before. The cache has one of their framings, so only the other is embedded."""

import os
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.utils.data import default_collate

from fewsight.classifier.cache import stored
from fewsight.classifier.multiclass.ensemble import Embeddings, Member, embed
from fewsight.classifier.photos import Photo
from fewsight.classifier.training_data import TrainingData


class RecallingEmbedder:
    def __init__(self, draft: TrainingData, experts: list[Member]) -> None:
        self.draft, self.experts = draft, experts

    def __call__(self, photos: Sequence[Photo], squares: Sequence[Tensor]) -> Embeddings:
        """What ``embed`` gives for each backbone's ``squares`` [B · V, S, S, 3] of the B photos."""
        # Only a classifier that has been fitted can have seen a heap. A fine-tuned backbone sees every framing too.
        recalls = self.draft.gallery.entries and not self.draft.choices.fine_tune
        if recalls and all(isinstance(photo.image, str | os.PathLike) for photo in photos):
            for view, identity in enumerate(self._identities):
                if found := stored(photos, identity):
                    return self._completed(default_collate(found), view, squares[0].unflatten(0, (len(photos), -1)))
        return embed(self.draft.sources, self.experts, squares)

    @cached_property
    def _identities(self) -> list[str]:
        return [self.draft.embedding_identity(self.experts, framing) for framing in self.draft.choices.framings]

    def _completed(self, known: Embeddings, view: int, squares: Tensor) -> Embeddings:
        """Only the first backbone sees several framings, as ``squares`` [B, V, S, S, 3]."""
        first, experts = self.draft.sources[:1], [expert for expert in self.experts if expert.backbone == 0]
        views = [known if n == view else embed(first, experts, [own]) for n, own in enumerate(squares.unbind(1))]
        return {key: torch.stack([(known | each)[key] for each in views], dim=1).flatten(0, 1) for key in known}
