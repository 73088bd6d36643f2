"""A model that is about to be tested, and what its results must say of it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeGuard

from torch import nn

from fewsight.accel import reusing_memory, sharing_cores
from fewsight.classifier.presets import choose_backbones
from fewsight.core import ranks
from fewsight.core.device import Runtime
from fewsight.core.errors import UsageError
from fewsight.core.progress import log
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import ClassFiles
from fewsight.data.labelled import LabelledData
from fewsight.data.names import text_key
from fewsight.data.pixel_rule import NEW_RULE
from fewsight.data.splits import knows_classes
from fewsight.evaluation.feature_cache import with_cached_features
from fewsight.evaluation.plan import EvaluationPlan
from fewsight.evaluation.predictors import HeadPredictor, Predictor, Profile, live_backbone, live_model
from fewsight.evaluation.result import Evaluation, benchmark_fields, summarise, worst_episodes
from fewsight.methods import HEADS
from fewsight.models.card import ModelCard
from fewsight.models.loading import LoadedBackbone, load_backbone
from fewsight.models.network import FewShotModel
from fewsight.models.weights import warn_if_untrained

Model = str | Path | nn.Module
_PRESET = "preset:"
_CLASSIFIER_HEADS = ("auto", "probe")


class EvaluatedModel:
    """``recorded`` are the classes of the model's own run, by split. Only a model file has a ``card``."""

    def __init__(
        self, model: Model, head: str | None, overrides: Mapping[str, Any] | None = None, spare_head: str | None = None
    ) -> None:
        """``spare_head`` is for a backbone that has none."""
        self.card: ModelCard | None = None
        self.predictor: Predictor
        if isinstance(model, nn.Module):
            head = head or (None if isinstance(model, FewShotModel) else spare_head)
            self.name, self.predictor = type(model).__name__, _live_predictor(model, head, overrides)
        else:
            preset = str(model).removeprefix(_PRESET) if str(model).startswith(_PRESET) else None
            names = choose_backbones([], preset) if preset is not None else [str(model)]
            sources = [with_cached_features(load_backbone(name)) for name in names]
            head = head or ("auto" if preset else None if sources[0].card else spare_head)
            self.name, self.card, self.predictor = str(model), sources[0].card, _predictor(sources, head, overrides)
        self.pretrained = self.card.pretrained if self.card else self.predictor.encoders[0].backbone.pretrained
        self.unknown_classes = self.card.unknown_classes if self.card else isinstance(model, nn.Module)
        self.recorded = self.card.run.classes if self.card else {"train": []}
        if self.card:
            train = self.card.run.recipe.train
            if (done := (train.schedule_start or 0) + self.card.steps_done) < train.schedule_length:
                log.warning(f"{self.name}: the run is unfinished, at step {done} of {train.schedule_length}.")
        network = self.predictor.network if isinstance(self.predictor, HeadPredictor) else None
        self.untrained = warn_if_untrained(self.name, self.card, network)

    def seen(self, classes: ClassFiles) -> list[str]:
        """Those of ``classes`` that any run in the model's chain was trained on."""
        return classes_among(classes.files, self.card.run.classes_in_chain("train") if self.card else [])

    def test(self, plan: EvaluationPlan, runtime: Runtime) -> list[Evaluation]:
        """One result for each of the plan's tests."""
        predictor, card, source, classes = self.predictor, self.card, plan.source, plan.classes
        # First, so that the text tower has left the memory before the images enter it.
        ranks.on_every_rank(lambda: predictor.read_names(list(classes.files)))
        rule = ranks.on_every_rank(lambda: classes.pixel_rule(card.run.pixel_rule if card else NEW_RULE))
        images = ranks.on_every_rank(lambda: decode_classes(classes, predictor.preprocessing, rule))
        ranks.require_agreement([images.fingerprint, [test.protocol for test in plan.tests]], "images and episodes")
        trained_here = card if card and card.run.made_by == "train" else None
        with reusing_memory(), sharing_cores():
            answers = predictor.predict(images, [test.episodes for test in plan.tests], runtime)
        facts = {
            "transductive": predictor.transductive,
            "reads_names": predictor.reads_names,
            "pretrained": self.pretrained,
            "unknown_classes": self.unknown_classes,
            "untrained": self.untrained,
            "training_steps": trained_here.total_steps if trained_here else None,
            "training_seconds": round(trained_here.total_seconds, 1) if trained_here else None,
            "model": self.name,
            "method": predictor.method,
            "data": source.name,
            "images_digest": images.content,
            "split": plan.split,
            "division_seed": plan.tests[0].protocol.seed if plan.divided else None,
            "precision": predictor.encoders[0].runtime.precision,
            "seen_classes": self.seen(classes),
            "cross_domain": self._cross_domain(source, classes),
            **benchmark_fields(source.folder, predictor.preprocessing.image_size),
            "profile": Profile.of(predictor, card, rule),
        }
        results = []
        for own, (protocol, episodes) in zip(answers, plan.tests, strict=True):
            worst = worst_episodes(images, classes.paths, episodes, own)
            results.append(summarise(own, episodes, protocol, images, worst_episodes=worst, **facts))
        return results

    def _cross_domain(self, source: LabelledData, classes: ClassFiles) -> bool:
        if self.card is None or not self.card.run.classes_in_chain("train"):
            return False
        return not any(knows_classes(source, classes, card.run.classes) for card in self.card.chain)


def _is_the_classifiers(head: str | None) -> TypeGuard[str]:
    return head in _CLASSIFIER_HEADS and head not in HEADS  # a plugin's head may have taken the name


def _classifier_predictor(sources: list[LoadedBackbone], head: str, overrides: Mapping[str, Any] | None) -> Predictor:
    from fewsight.evaluation.classifier_predictor import ClassifierPredictor  # the classifier is slow to import

    return ClassifierPredictor(sources, head, overrides)


def _predictor(sources: list[LoadedBackbone], head: str | None, overrides: Mapping[str, Any] | None) -> Predictor:
    if _is_the_classifiers(head):
        return _classifier_predictor(sources, head, overrides)
    if len(sources) > 1:
        raise UsageError(f"The head '{head}' takes one backbone. For several, use the head 'auto' or 'probe'.")
    return HeadPredictor(sources[0].with_head(head, overrides), sources[0])


def _live_predictor(module: nn.Module, head: str | None, overrides: Mapping[str, Any] | None) -> Predictor:
    if _is_the_classifiers(head):
        source, overrides = live_backbone(module, overrides)
        return _classifier_predictor([source], head, overrides)
    return HeadPredictor(live_model(module, head, overrides))


def classes_among(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Those of ``names`` that stand for one of the ``known`` classes."""
    identities = set(map(_identity, known))
    return [name for name in names if _identity(name) in identities]


def _identity(name: str) -> str:
    """Stanford Dogs' "n02085620-Chihuahua" is ImageNet's "n02085620"."""
    return name[:9] if re.match(r"n\d{8}-", name) else text_key(name)
