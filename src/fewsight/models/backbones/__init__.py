"""Networks from pixels to features. Importing a module here registers its backbones."""

from fewsight.models.backbones import convnets
from fewsight.models.backbones.base import BACKBONES, Backbone
from fewsight.models.backbones.own import register_backbone

__all__ = ["BACKBONES", "Backbone", "convnets", "register_backbone"]
