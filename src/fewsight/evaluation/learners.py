"""What can be tested on episodes, and the usual case: a network with a head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from fewsight.backbones.encoder import Encoder
from fewsight.config.schema import Preprocessing
from fewsight.core.settings import Settings
from fewsight.data.decoded import ImageSet
from fewsight.data.episodes import Episodes
from fewsight.evaluation.runner import predict_each
from fewsight.heads import ClassTexts
from fewsight.model.class_texts import class_texts
from fewsight.model.encoders import Source
from fewsight.model.network import FewShotModel
from fewsight.runtime.device import Runtime


class Learner(Protocol):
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
class HeadLearner:
    """``source`` reads the classes' names, for a head that needs them. A module in memory has none."""

    network: FewShotModel
    source: Source | None = None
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
