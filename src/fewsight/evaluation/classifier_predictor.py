"""The classifier that ``fit`` makes, as something to be tested on episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fewsight.classifier.embedding import embed_photos
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.multiclass.ensemble import ensemble_members
from fewsight.classifier.multiclass.fitting import check_size, fit_model
from fewsight.classifier.multiclass.text import prompt_for, text_vectors_for
from fewsight.classifier.photos import Photo
from fewsight.classifier.training_data import TrainingData
from fewsight.core import ranks
from fewsight.core.device import Runtime
from fewsight.core.errors import UsageError
from fewsight.core.memory import scratch_tensor
from fewsight.core.progress import quietly, track
from fewsight.core.settings import SettingError, check
from fewsight.data.decoded import ImageSet
from fewsight.data.episodes import EMPTY, Episodes, padded
from fewsight.evaluation.feature_cache import CachingEncoder
from fewsight.models.loading import LoadedBackbone

_PHOTOS_AT_ONCE = 64  # few enough that no expert declines to embed them
_QUERIES_AT_ONCE = 256


class ClassifierPredictor:
    """Fits a classifier on each episode's shots, from photos that are embedded once."""

    transductive = False

    def __init__(
        self, sources: Sequence[LoadedBackbone], method: str, overrides: Mapping[str, Any] | None = None
    ) -> None:
        if others := [key for key in overrides or {} if key != "head.framing"]:
            raise UsageError(f"--set {others[0]}: the only setting of the head '{method}' is head.framing.")
        framing = {key.removeprefix("head."): value for key, value in (overrides or {}).items()}
        try:
            self.settings = check(ClassifierConfig, {"head": method, "thumbnails": False} | framing, "head.")
        except SettingError as error:
            raise UsageError(f"--set {error}") from None
        self.method, self.draft = method, TrainingData(sources=tuple(sources), choices=self.settings)
        self.encoders = [source.encoder for source in sources]
        self.preprocessing = self.encoders[0].preprocessing.model_copy(update={"resize": "stretch", "crop_fraction": 1})
        self.reads_names = self.draft.text_reader is not None

    def require_ways(self, ways: int) -> None:
        check_size(ways, 0)

    def read_names(self, classes: list[str]) -> None:
        if (reader := self.draft.text_reader) is not None:
            prompts = [prompt_for(label, None) for label in classes]
            vectors = text_vectors_for(self.draft.sources[reader], prompts, {}, needed=True)
            self.draft = replace(self.draft, text_vectors=vectors)

    @torch.no_grad()
    def predict(self, images: ImageSet, tests: Sequence[Episodes], runtime: Runtime) -> list[Tensor]:
        """For each test, the predicted way [E, Q] of every query."""
        used = torch.cat([episodes.images for episodes in tests]).unique()
        for source in self.draft.sources:
            source.run_classifier_on(runtime)
            if isinstance(source.encoder, CachingEncoder):
                source.encoder.expect(len(used) * len(self.settings.framings))
        photos = [Photo(str(images.paths[row]), images.paths[row]) for row in used.tolist()]
        labels = [images.classes[label] for label in images.labels[used].tolist()]
        draft = replace(self.draft, pixel_rule=images.rule)
        draft = replace(draft, gallery=ranks.on_every_rank(lambda: gallery_of(draft, photos, labels)))
        answers = [classify_episodes(draft, episodes.renumbered(used)) for episodes in tests]
        for encoder in self.encoders:
            encoder.cpu()
        return answers


def classify_episodes(draft: TrainingData, episodes: Episodes) -> Tensor:
    """The predicted way [E, Q], for episodes of the rows of the ``draft``'s gallery. Each process takes its share."""

    def classify_own() -> list[Tensor]:
        numbers, answers = range(len(episodes.support))[ranks.shard(len(episodes.support))], []
        with track("Fitting", len(numbers)) as advance:
            for number in numbers:
                (support,), (queries,), _ = episodes.one(number)
                with quietly():
                    answers.append(_classify(draft, support, queries))
                advance(1)
        return answers

    return padded([answers for own in ranks.gather_results(classify_own) for answers in own])


def _classify(draft: TrainingData, support: Tensor, queries: Tensor) -> Tensor:
    """The predicted way [Q] of ``queries`` [Q], from ``support`` [N, K]."""
    gallery, shots = draft.gallery, draft.gallery.select(support[support != EMPTY].tolist())
    experts = ensemble_members(draft.choices.head, draft.sources)
    declined = {expert.reads for expert in experts if not expert.worth_embedding(len(shots.entries))}  # as in ``fit``
    shots = replace(shots, tensors={key: values for key, values in shots.tensors.items() if key not in declined})
    fitted = fit_model(replace(draft, gallery=shots))
    way_of = {gallery.entries[row].label: way for way, row in enumerate(support[:, 0].tolist())}
    embeddings = {key: values for key, values in gallery.tensors.items() if values.is_floating_point()}
    best = [
        fitted.logits({key: values[rows, fitted.view] for key, values in embeddings.items()}).argmax(1)
        for rows in queries.split(_QUERIES_AT_ONCE)
    ]
    return torch.tensor([way_of[label] for label in fitted.classes])[torch.cat(best)]


def gallery_of(draft: TrainingData, photos: list[Photo], labels: list[str]) -> Gallery:
    """Unlike a classifier's own gallery, this one may be too large for the memory."""
    entries, tensors = [], dict[str, Tensor]()
    with track("Embedding", len(photos)) as advance:
        for start in range(0, len(photos), _PHOTOS_AT_ONCE):
            rows = slice(start, start + _PHOTOS_AT_ONCE)
            with quietly():
                part = embed_photos(draft, photos[rows], labels[rows])
            for key, values in part.tensors.items():
                if key not in tensors:
                    tensors[key] = scratch_tensor((len(photos), *values.shape[1:]), values)
                tensors[key][rows] = values
            entries += part.entries
            advance(len(part.entries))
    return Gallery(entries, tensors)
