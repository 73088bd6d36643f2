"""A registered head as the ensemble's only member: the photos are one episode's support set."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from fewsight.classifier.model import RegionVectors
from fewsight.classifier.multiclass.members import Member
from fewsight.core.errors import FewsightError
from fewsight.core.features import Features
from fewsight.methods import HEADS, ClassTexts, State
from fewsight.methods.ops.vectors import chunks, unit
from fewsight.models.network import FewShotModel

_MAX_SUPPORT_FLOATS = 2**28
_CHUNK_FLOATS = 2**24
_SIZE = "fewsight.floats_per_query"


class HeadMember(Member):
    name = reads = "head"

    def __init__(self, model: FewShotModel) -> None:
        self.model, self.head = model, model.head
        self.texts: ClassTexts | None = None
        """The classes' text vectors [N, C], which a head that needs names must be given before it is fitted."""

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def identity(self) -> object:
        return [self.model.method, HEADS.plugins_of(self.model.method)]

    def embed(self, features: Features) -> Tensor:
        return self.head.embed(features)

    @torch.no_grad()
    def check_size(self, counts: Counter[Any]) -> None:
        classes, shots, side = len(counts), max(counts.values()), self.model.encoder.preprocessing.image_size
        self.model.require_ways(classes)
        size = classes * shots * self.embed(self.model.encoder(torch.zeros(1, side, side, 3))).numel()
        if size > _MAX_SUPPORT_FLOATS:
            raise FewsightError(
                f"This head needs {4 * size / 2**30:.1f} GiB for {classes:,} classes of up to {shots:,} photos, over "
                f"the limit of {4 * _MAX_SUPPORT_FLOATS // 2**30} GiB. Use --head auto, which has no such limit."
            )

    def fit(self, support: Tensor, labels: Tensor, classes: int) -> State:
        self.model.require_ways(classes)
        counts, embedding = torch.bincount(labels), tuple(support.shape[2:])
        shots = int(counts.max())
        mask = torch.arange(shots) < counts[:, None]
        padded = torch.zeros(classes, shots, *embedding)
        padded[mask] = support[:, 0].float()
        episode = padded[None].to(self.device), mask[None].to(self.device)
        if self.texts is None:
            state = self.head.fit(*episode)
        else:
            state = self.head.fit_with_names(*episode, self.texts.of(None).to(self.device))
        size = torch.tensor(classes * self.head.working_floats(shots, embedding))
        return {name: tensor.cpu() for name, tensor in state.items()} | {_SIZE: size}

    def score(self, state: State, queries: Tensor, lead: Tensor) -> Tensor:
        # A photo's answer must not depend on the photos sent with it, so a transductive head sees one at a time.
        alone = self.head.traits.transductive or torch.compiler.is_compiling()  # a trace cannot read the size
        size = 1 if alone else max(1, _CHUNK_FLOATS // int(state[_SIZE]))
        own = self.head_state(state)
        return torch.cat(
            [self.head.score(own, chunk[None].to(self.device))[0] for chunk in chunks(queries, size)]
        ).cpu()

    def compare(self, state: State, query: Tensor, photos: Tensor) -> Tensor:
        """The head's score for each photo as a class of its own; if it needs rivals or names, their cosine."""
        if not self.head.traits.classwise or self.head.traits.needs_names:
            return super().compare(state, query.flatten(), photos.flatten(1))
        alone = self.fit(photos[:, None], torch.arange(len(photos)), len(photos))
        return self.score(alone, query[None], torch.zeros(1, len(photos)))[0]

    def explain_scores(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        parts = self.head.explain_scores(self.head_state(state), queries[None].to(self.device))
        return {name: logits[0].cpu() for name, logits in parts.items()}

    def explain_attention(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        maps = self.head.explain_attention(self.head_state(state), queries[None].to(self.device))
        return {name: weights[0].cpu() for name, weights in maps.items()}

    def explain_regions(self, state: State, embedded: Tensor) -> RegionVectors | None:
        vectors = self.head.explain_regions(embedded)
        if vectors is None:
            return None
        return RegionVectors(self.head.region_boxes(), unit(vectors), torch.ones(vectors.shape[:2]))

    def head_state(self, state: State) -> State:
        return {name: tensor.to(self.device) for name, tensor in state.items() if name != _SIZE}
