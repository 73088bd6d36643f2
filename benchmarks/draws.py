"""Fitting many classifiers on draws from one set of photos, which is embedded once, through the embedding cache."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from photo_sets import PhotoSet

from fewsight.classifier.classifier import empty_data
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.kinds import fit_model
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.text import prompt_for
from fewsight.classifier.photos import as_photos
from fewsight.classifier.prediction import Prediction
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime


def open_backbones(backbones: Sequence[str], **config: Any) -> TrainingData:
    """Training data with no photos yet, on the CPU."""
    return empty_data(backbones, ClassifierConfig(thumbnails=False, **config), Runtime.choose("cpu"))


def embedded(data: TrainingData, photos: PhotoSet) -> TrainingData:
    """The data with the whole set as its gallery, row for row, and with the text vectors of its classes' names."""
    embedding = data.embedder.embed_gallery(
        as_photos(photos.paths), photos.labels, Gallery(), skip_unreadable=False, cache=True
    )
    return with_texts(replace(data, gallery=embedding.gallery), [prompt_for(each, None) for each in set(photos.labels)])


def with_texts(data: TrainingData, prompts: list[str]) -> TrainingData:
    """The data with the vectors of these prompts too, so that no fit has to load the text encoder."""
    if data.text_reader is None:
        return data
    vectors = data.backbones[data.text_reader].cached_texts(prompts)
    return replace(data, text_vectors={**data.text_vectors, **dict(zip(prompts, vectors, strict=True))})


def fit(whole: TrainingData, rows: list[int], **changes: Any) -> FittedModel:
    """A model of the photos at ``rows`` of the gallery. ``changes`` are other fields of the training data."""
    return fit_model(replace(whole, gallery=whole.gallery.select(rows), **changes))


def predict(model: FittedModel, gallery: Gallery) -> list[Prediction]:
    return model.predict(gallery.queries(model.view))


def are_right(answers: list[Prediction], gallery: Gallery) -> np.ndarray:
    return np.array([answer.label == entry.label for answer, entry in zip(answers, gallery.entries, strict=True)])
