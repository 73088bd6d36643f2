"""What can be tested on episodes, and the usual case: a network with a head.

A module that is in memory, as a model to be tested.

What an evaluation remembers of its model, so that a later comparison can tell whether it is fair.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from fewsight.core.device import Runtime
from fewsight.core.progress import log
from fewsight.core.recipe import Part, Preprocessing
from fewsight.core.settings import Settings, check
from fewsight.data.decoded import ImageSet
from fewsight.data.episodes import Episodes
from fewsight.data.pixel_rule import PixelRule
from fewsight.evaluation.runner import predict_each
from fewsight.methods import ClassTexts
from fewsight.models.backbones.own import OwnBackbone
from fewsight.models.card import ModelCard
from fewsight.models.encoder import Encoder
from fewsight.models.loading import LoadedBackbone, class_texts
from fewsight.models.network import FewShotModel, head_part
from fewsight.models.weights import load_weights


class Predictor(Protocol):
    """What a test needs of a network with a head, or of the classifier that ``fit`` makes."""

    @property
    def method(self) -> str: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def encoders(self) -> list[Encoder]: ...
    @property
    def preprocessing(self) -> Preprocessing: ...
    @property
    def transductive(self) -> bool: ...
    @property
    def reads_names(self) -> bool: ...
    def require_ways(self, ways: int) -> None: ...
    def read_names(self, classes: list[str]) -> None: ...
    def predict(self, images: ImageSet, tests: Sequence[Episodes], runtime: Runtime) -> list[Tensor]: ...


@dataclass
class HeadPredictor:
    """``source`` reads the classes' names, for a head that needs them. A module in memory has none."""

    network: FewShotModel
    source: LoadedBackbone | None = None
    texts: ClassTexts | None = None

    @property
    def method(self) -> str:
        return self.network.method

    @property
    def settings(self) -> Settings:
        return self.network.head.settings

    @property
    def encoders(self) -> list[Encoder]:
        return [self.network.encoder]

    @property
    def preprocessing(self) -> Preprocessing:
        return self.network.encoder.preprocessing

    @property
    def transductive(self) -> bool:
        return self.network.head.traits.transductive

    @property
    def reads_names(self) -> bool:
        return self.network.head.traits.needs_names

    def require_ways(self, ways: int) -> None:
        self.network.require_ways(ways)

    def read_names(self, classes: list[str]) -> None:
        if self.source and self.reads_names:
            self.texts = class_texts(self.source, self.network.head, classes)

    def predict(self, images: ImageSet, tests: Sequence[Episodes], runtime: Runtime) -> list[Tensor]:
        """For each test, the predicted way [E, Q] of every query."""
        self.network.run_on(runtime)
        answers = predict_each(self.network, images, tests, keep=True, texts=self.texts)
        self.network.cpu()  # to leave the device to the next one
        return answers


def live_backbone(module: nn.Module, overrides: Mapping[str, Any] | None) -> tuple[LoadedBackbone, dict[str, Any]]:
    """A copy of the module's backbone, and the ``overrides`` that are left for its head.

    For a plain backbone, the "data.KEY" ones say how images are prepared.
    """
    name, overrides = type(module).__name__, dict(overrides or {})
    if isinstance(module, FewShotModel):
        return LoadedBackbone(name, deepcopy(module.encoder).float().eval(), None, {}), overrides
    data = {key.removeprefix("data."): overrides.pop(key) for key in list(overrides) if key.startswith("data.")}
    preprocessing = check(Preprocessing, data, "data.")
    if "image_size" not in data:
        log.warning(
            f"{name} is given images of {preprocessing.image_size} px. If it was trained at another size, "
            "say so, as in overrides={'data.image_size': 84}."
        )
    return LoadedBackbone(
        name, Encoder(OwnBackbone(deepcopy(module).float().eval()), preprocessing), None, {}
    ), overrides


def live_model(module: nn.Module, head: str | None, overrides: Mapping[str, Any] | None) -> FewShotModel:
    """A copy of what ``load_model`` gave, or of a plain backbone, so the caller's keeps its device and its mode."""
    if not isinstance(module, FewShotModel) or head not in (None, module.method):
        source, overrides = live_backbone(module, overrides)
        return source.with_head(head, overrides)
    copy = deepcopy(module).float().eval()
    if not overrides:
        return copy
    with torch.random.fork_rng([]):
        part = head_part(Part(name=copy.method, **copy.head.settings.model_dump()), overrides)
        changed = FewShotModel(copy.encoder, part).eval()
    load_weights(changed.head, copy.head.state_dict(), Path(type(module).__name__))
    return changed


@dataclass(frozen=True)
class Profile:
    """``backbone`` is a description. A pretrained backbone or a live module has no ``card``."""

    card: ModelCard | None
    backbone: str
    preprocessing: Preprocessing
    pixel_rule: PixelRule
    head_settings: Settings

    @classmethod
    def of(cls, predictor: Predictor, card: ModelCard | None, pixel_rule: PixelRule) -> "Profile":
        name = card.run.recipe.backbone.name if card else "a network"
        backbone = ", and ".join(f"{name} with {_size(encoder)}" for encoder in predictor.encoders)
        return cls(card, backbone, predictor.preprocessing, pixel_rule, predictor.settings)


def _size(encoder: Encoder) -> str:
    weights, (channels, height, width) = sum(weight.numel() for weight in encoder.parameters()), encoder.shape
    return f"{weights:,} weights and a map of {channels} × {height} × {width}"
