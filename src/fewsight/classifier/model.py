"""A fitted classifier, and answering with it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.utils.data import default_collate

from fewsight.accel import reusing_memory
from fewsight.classifier.cache import Embed, cached
from fewsight.classifier.findings import Findings
from fewsight.classifier.header import untrained_caution
from fewsight.classifier.known import NOVELTIES, NoveltyScorer
from fewsight.classifier.multiclass.ensemble import Embeddings, Member, embed, score_members
from fewsight.classifier.multiclass.head import HeadMember
from fewsight.classifier.multiclass.members import POOLED, of_backbone
from fewsight.classifier.multiclass.text import ZeroShot
from fewsight.classifier.one_class import NewPatches
from fewsight.classifier.photos import Photo
from fewsight.classifier.prediction import Prediction
from fewsight.classifier.similarity import rejection_threshold
from fewsight.classifier.training_data import TrainingData
from fewsight.core.progress import log, track
from fewsight.data.images import ImageError
from fewsight.methods import State
from fewsight.models.weights import Untrained, untrained_part

_BATCHES_DECODED_AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class FittedModel(TrainingData):
    """New photos are seen in ``framing``. ``weights`` and ``states`` are by expert.

    ``familiarities`` are the cosines of the distinct labelled photos with their nearest others. Any rejection rate
    follows from them, unless there is a calibration of the detector in ``unknown``.
    ``copy_links`` [n, 2] spare the next fit a search for copies in the classes that have not changed.
    """

    experts: list[Member]
    states: dict[str, State]
    weights: dict[str, float]
    framing: str
    familiarities: Tensor
    copy_links: Tensor | None
    findings: Findings
    unknown: State = field(default_factory=dict)

    @property
    def calibrated(self) -> bool:
        return self.findings.tested > 0

    @property
    def untrained(self) -> Untrained | None:
        """The part of the backbone's model that this classifier uses and that still has random weights, if any."""
        card, expert = self.source.card, next(iter(self.experts), None)
        if isinstance(expert, HeadMember):
            return untrained_part(card, expert.model)
        return "model" if card and not card.backbone_trained else None

    def warn_if_untrained(self) -> None:
        if self.untrained:
            log.warning(untrained_caution(self.untrained, self.source.name))

    @property
    def view(self) -> int:
        """The place of ``framing`` among the gallery's."""
        return self.choices.framings.index(self.framing)

    @cached_property
    def columns(self) -> list[int]:
        """Each class's place in the experts' states, after which come the classes that have no photo.

        The states and the gallery's rows keep the order that the classes had at the fit, which a rename can change.
        """
        fitted_order = dict.fromkeys(entry.label for entry in self.gallery.entries)
        places = {label: place for place, label in enumerate([*fitted_order, *self.described_only])}
        return [places[label] for label in self.classes]

    @cached_property
    def detector(self) -> NoveltyScorer | None:
        """What tells unknown photos; None if there is no labelled photo to compare them with."""
        return self.known_photos(self.view, self.states).detector(self.unknown) if self.gallery.entries else None

    @cached_property
    def zero_shot(self) -> ZeroShot | None:
        if not self.described_only or self.text_reader is None:
            return None
        labels = [*self.described_only, *dict.fromkeys(entry.label for entry in self.gallery.entries)]
        vectors = self.vectors_of(labels) * (self.sources[self.text_reader].text_scale or 1)
        described, reads = len(self.described_only), of_backbone(POOLED, self.text_reader)
        zero_shot = ZeroShot(vectors[:described], vectors[described:], reads)
        if not self.gallery.entries:
            return zero_shot
        return zero_shot.calibrated_on(self.gallery.tensors[reads][:, self.view].float())

    @cached_property
    def consulted(self) -> list[Member]:
        """The experts that have a say in the answer or in the shortlist."""
        return [expert for expert in self.experts if self.weights[expert.name] or expert.weight]

    def readers(self, experts: list[Member]) -> list[Member]:
        """These experts, and any others whose embeddings the detector needs."""
        read = {expert.reads for expert in experts}
        return [*experts, *(e for e in (self.detector.readers if self.detector else ()) if e.reads not in read)]

    def classify(
        self, photos: Sequence[Photo], rejection_rate: float, cache: bool = False
    ) -> Iterator[Prediction | ImageError]:
        """One outcome for each photo, in order, a block at a time. With ``cache``, files are embedded only once."""
        return (outcome for outcome, _ in self.classify_and_embed(photos, rejection_rate, cache))

    def classify_and_embed(
        self, photos: Sequence[Photo], rejection_rate: float, cache: bool = False
    ) -> Iterator[tuple[Prediction | ImageError, Embeddings]]:
        """The same, each with the photo's embeddings [*F], of which an unreadable photo has none."""
        block = _BATCHES_DECODED_AT_ONCE * self.source.encoder.batch_size
        # Decoding and the network take turns: side by side they would fight over the same cores.
        with ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(torch.get_num_threads()))
            embed_each: Embed = partial(self._embed_each, pool)
            if cache and not self.choices.one_class:  # whose patches would take 0.4 MB a photo, or more
                embed_each = stack.enter_context(
                    cached(embed_each, self.embedding_identity(self.readers(self.experts), self.framing))
                )
            stack.enter_context(reusing_memory())
            advance = stack.enter_context(track("Classifying", len(photos)))
            for start in range(0, len(photos), block):
                outcomes = embed_each(photos[start : start + block])
                read = [outcome for outcome in outcomes if not isinstance(outcome, ImageError)]
                answers = iter(self.answer(default_collate(read), rejection_rate) if read else [])
                for outcome in outcomes:
                    yield (outcome, {}) if isinstance(outcome, ImageError) else (next(answers), outcome)
                advance(len(outcomes))

    @torch.no_grad()
    def answer(self, queries: Embeddings, rejection_rate: float) -> list[Prediction]:
        """For photos that are already embedded [Q, *F], in this classifier's framing."""
        logits, classes = self.logits(queries), self.classes
        novelties, threshold = self.novelty(queries, logits).tolist(), self.threshold(rejection_rate)
        return [
            Prediction(classes[row.argmax()], float(row.max()), novelty > threshold, row, novelty)
            for row, novelty in zip(logits.double().softmax(1).numpy(), novelties, strict=True)
        ]

    def logits(self, queries: Embeddings) -> Tensor:
        """[Q, N], in the order of ``classes``."""
        photographed = len(self.gallery.classes)
        if self.experts:
            weights = torch.tensor([self.weights[expert.name] for expert in self.consulted])
            logits = score_members(self.consulted, self.states, queries, photographed) @ weights
        else:
            logits = torch.zeros(queries[POOLED].shape[0], photographed)
        if self.zero_shot:
            logits = self.zero_shot.extend(logits, queries[self.zero_shot.reads].float())
        return logits[:, self.columns]

    def novelty(self, queries: Embeddings, logits: Tensor) -> Tensor:
        """How strange each photo is [Q]. It is 0 where the answer is a class with no photo, as nothing can show it."""
        if not self.detector:
            return torch.zeros_like(logits[:, 0])
        novelty = self.detector.novelty(queries)
        if not self.zero_shot:
            return novelty
        return novelty * (torch.tensor(self.columns)[logits.argmax(1)] < len(self.gallery.classes))

    def novelty_map(self, queries: Embeddings) -> Tensor:
        """With one class, how new each patch of the whole photo is [Q, H, W], on the scale of ``novelty``."""
        assert isinstance(self.detector, NewPatches)
        return self.detector.map(queries)

    def threshold(self, rejection_rate: float) -> float:
        """The novelty above which a photo is unknown. It is infinite if none ever is."""
        if not self.unknown:
            return 1 - rejection_threshold(self.familiarities, rejection_rate)
        scale = float(self.unknown[NOVELTIES].mean())  # so that the allowance for rounding is a share of it
        return -scale * rejection_threshold(-self.unknown[NOVELTIES] / scale, rejection_rate)

    @torch.no_grad()
    def embed(self, squares: Sequence[list[Tensor]]) -> Embeddings:
        """From the ``squares`` of each of Q photos, in this classifier's framing: [Q, *F]."""
        batches = (torch.cat(own).split(self.source.encoder.batch_size) for own in zip(*squares, strict=True))
        readers = self.readers(self.experts)
        embedded = [embed(self.sources, readers, batch) for batch in zip(*batches, strict=True)]
        return {key: torch.cat([batch[key] for batch in embedded]) for key in embedded[0]}

    def _embed_each(self, pool: ThreadPoolExecutor, photos: Sequence[Photo]) -> list[Embeddings | ImageError]:
        decoded = list(pool.map(self._decode, photos))
        squares = [outcome for outcome in decoded if not isinstance(outcome, ImageError)]
        embedded = self.embed(squares) if squares else {}
        rows = (dict(zip(embedded, row, strict=True)) for row in zip(*embedded.values(), strict=True))
        return [outcome if isinstance(outcome, ImageError) else next(rows) for outcome in decoded]

    def _decode(self, photo: Photo) -> list[Tensor] | ImageError:
        try:
            return self.squares(self.picture(photo), [self.framing])
        except ImageError as error:
            return error
