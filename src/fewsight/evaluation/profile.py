"""What an evaluation remembers of its model, so that a later comparison can tell whether it is fair."""

from dataclasses import dataclass

from fewsight.backbones.encoder import Encoder
from fewsight.config.schema import Preprocessing
from fewsight.core.settings import Settings
from fewsight.data.pixel_rule import PixelRule
from fewsight.evaluation.learners import Learner
from fewsight.model.card import ModelCard


@dataclass(frozen=True)
class Profile:
    """``backbone`` is a description. A pretrained backbone or a live module has no ``card``."""

    card: ModelCard | None
    backbone: str
    preprocessing: Preprocessing
    pixel_rule: PixelRule
    head_settings: Settings

    @classmethod
    def of(cls, learner: Learner, card: ModelCard | None, pixel_rule: PixelRule) -> "Profile":
        name = card.run.recipe.backbone.name if card else "a network"
        backbone = ", and ".join(f"{name} with {_size(encoder)}" for encoder in learner.encoders)
        return cls(card, backbone, learner.preprocessing, pixel_rule, learner.settings)


def _size(encoder: Encoder) -> str:
    weights, (channels, height, width) = sum(weight.numel() for weight in encoder.parameters()), encoder.shape
    return f"{weights:,} weights and a map of {channels} × {height} × {width}"
