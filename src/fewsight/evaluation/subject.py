"""A model that is about to be tested, and what its results must say of it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from fewsight.accel import reusing_memory, sharing_cores
from fewsight.data.decoded import decode_classes
from fewsight.data.episodes import Episodes
from fewsight.data.folders import ClassFiles
from fewsight.data.labelled import LabelledData
from fewsight.data.pixel_rule import NEW_RULE
from fewsight.data.prepared import prepared_dataset
from fewsight.data.splits import knows_classes
from fewsight.data.text import text_key
from fewsight.evaluation.live import live_model
from fewsight.evaluation.mistakes import worst_episodes
from fewsight.evaluation.profile import Profile
from fewsight.evaluation.protocol import Protocol
from fewsight.evaluation.result import Evaluation, summarise
from fewsight.evaluation.runner import predict_episodes
from fewsight.model.card import ModelCard
from fewsight.model.encoders import open_source
from fewsight.model.network import FewShotModel
from fewsight.model.untrained import warn_if_untrained
from fewsight.runtime import ranks
from fewsight.runtime.device import Runtime
from fewsight.runtime.progress import log


class Subject:
    """``recorded`` are the classes of the model's own run, by split. Only a model file has a ``card``."""

    def __init__(
        self,
        model: str | Path | nn.Module,
        head: str | None,
        overrides: Mapping[str, Any] | None = None,
        spare_head: str | None = None,
    ) -> None:
        """``spare_head`` is for a backbone that has none."""
        self.card: ModelCard | None = None
        if isinstance(model, nn.Module):
            head = head or (None if isinstance(model, FewShotModel) else spare_head)
            self.name, self.network = type(model).__name__, live_model(model, head, overrides)
        else:
            source = open_source(model)
            head = head or (None if source.card else spare_head)
            self.name, self.card, self.network = str(model), source.card, source.with_head(head, overrides)
        self.pretrained = self.card.pretrained if self.card else self.network.encoder.backbone.pretrained
        self.unknown_classes = self.card.unknown_classes if self.card else isinstance(model, nn.Module)
        self.recorded = self.card.run.classes if self.card else {"train": []}
        if self.card:
            train = self.card.run.recipe.train
            if (done := (train.schedule_start or 0) + self.card.steps_done) < train.schedule_length:
                log.warning(f"{self.name}: the run is unfinished, at step {done} of {train.schedule_length}.")
        self.untrained = warn_if_untrained(self.name, self.card, self.network)

    def seen(self, classes: ClassFiles) -> list[str]:
        """Those of ``classes`` that any run in the model's chain was trained on."""
        return classes_among(classes.files, self.card.run.classes_in_chain("train") if self.card else [])

    def test(
        self,
        source: LabelledData,
        split: str,
        classes: ClassFiles,
        protocol: Protocol,
        episodes: Episodes,
        runtime: Runtime,
    ) -> Evaluation:
        network, card, dataset = self.network, self.card, prepared_dataset(source.folder)
        rule = ranks.on_every_rank(lambda: classes.pixel_rule(card.run.pixel_rule if card else NEW_RULE))
        images = ranks.on_every_rank(lambda: decode_classes(classes, network.encoder.preprocessing, rule))
        ranks.require_agreement([images.fingerprint, protocol], "images and episodes")
        network.run_on(runtime)
        trained_here = card if card and card.run.made_by == "train" else None
        with reusing_memory(), sharing_cores():
            answers = predict_episodes(network, images, episodes, keep=True)
        return summarise(
            answers,
            episodes,
            protocol,
            images,
            transductive=network.head.traits.transductive,
            pretrained=self.pretrained,
            unknown_classes=self.unknown_classes,
            untrained=self.untrained,
            training_steps=trained_here.total_steps if trained_here else None,
            training_seconds=round(trained_here.total_seconds, 1) if trained_here else None,
            model=self.name,
            method=network.method,
            data=source.name,
            images_digest=images.content,
            split=split,
            precision=runtime.precision,
            seen_classes=self.seen(classes),
            cross_domain=self._cross_domain(source, classes),
            benchmark=dataset and dataset.benchmark,
            data_mark=dataset and dataset.mark,
            worst_episodes=worst_episodes(images, classes.paths, episodes, answers),
            profile=Profile.of(network, card, rule),
        )

    def _cross_domain(self, source: LabelledData, classes: ClassFiles) -> bool:
        if self.card is None or not self.card.run.classes_in_chain("train"):
            return False
        return not any(knows_classes(source, classes, card.run.classes) for card in self.card.chain)


def classes_among(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Those of ``names`` that stand for one of the ``known`` classes."""
    identities = set(map(_identity, known))
    return [name for name in names if _identity(name) in identities]


def _identity(name: str) -> str:
    """Stanford Dogs' "n02085620-Chihuahua" is ImageNet's "n02085620"."""
    return name[:9] if re.match(r"n\d{8}-", name) else text_key(name)
