"""The few-shot model, which is preprocessing, backbone and head as one module, and building it from a recipe."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from fewsight.core.device import Runtime
from fewsight.core.errors import FewsightError, UsageError
from fewsight.core.features import Features, FeatureShape
from fewsight.core.recipe import Optimizer, Part, Recipe
from fewsight.core.registry import Registry
from fewsight.core.settings import SettingError, check
from fewsight.methods import HEADS, Head
from fewsight.methods.base import refuse_removed_flags
from fewsight.models.backbones import BACKBONES, Backbone
from fewsight.models.backbones.base import Blocks
from fewsight.models.encoder import Encoder
from fewsight.models.pretrained import Adapted, adapted_settings, build_adapted, is_pretrained

_ANY_SHAPE = FeatureShape(64, 5, 5)


class FewShotModel(nn.Module):
    """An encoder and a head. ``method`` is the head's registered name."""

    def __init__(self, encoder: Encoder, head: Part) -> None:
        super().__init__()
        self.encoder = encoder
        self.method = head.name
        self.head = build_head(head, encoder.shape)
        self.head.bind(encoder)

    @classmethod
    def from_recipe(cls, recipe: Recipe, backbone_files: dict[str, bytes] | None = None) -> "FewShotModel":
        """Build the model. ``backbone_files`` are those of a pretrained backbone, if a model file keeps them."""
        backbone: Backbone
        if is_pretrained(recipe.backbone):
            backbone = build_adapted(recipe.backbone, recipe.data.image_size, backbone_files or {})
        else:
            backbone = build_backbone(recipe.backbone)
        return cls(Encoder(backbone, recipe.data.preprocessing), recipe.head)

    @classmethod
    def sketch(cls, recipe: Recipe) -> "FewShotModel":
        """A model for reading sizes and traits: on the meta device, unless the backbone is read from files."""
        with torch.random.fork_rng([]) if is_pretrained(recipe.backbone) else torch.device("meta"):
            return cls.from_recipe(recipe).eval()

    @property
    def backbone_files(self) -> dict[str, bytes]:
        """What its model file must keep of a pretrained backbone that is not on the hub."""
        return self.encoder.backbone.files if isinstance(self.encoder.backbone, Adapted) else {}

    @property
    def device(self) -> torch.device:
        return self.encoder.runtime.device

    def run_on(self, runtime: Runtime) -> None:
        self.encoder.run_on(runtime)
        runtime.place(self.head)

    def require_ways(self, ways: int) -> None:
        require_ways(self.head, self.method, ways)

    def embed(self, images: Tensor) -> Tensor:
        """Square images [B, S, S, 3] from 0 to 255 -> the head's embeddings [B, *F]."""
        pixels = self.encoder.normalise(images)
        reads_features = self.head.traits.reads_features
        return self.head.embed(self.encoder.run(pixels) if reads_features else Features.of_pixels(pixels))

    def folded(self) -> "FewShotModel":
        """A copy for inference with BatchNorm folded into the convolutions, or this model if that is not possible."""
        encoder = self.encoder.folded() if self.head.traits.reads_features else self.encoder
        if encoder is self.encoder:
            return self
        head = copy(self.head)
        Head.bind(head, encoder)  # not the head's own ``bind``, which may make new layers
        return deepcopy(self, {id(self.encoder): encoder, id(self.head): head})


def build_head(part: Part, shape: FeatureShape) -> Head:
    head_class, settings = _resolve(HEADS, part, "head")
    head = head_class(shape, settings)
    refuse_removed_flags(head_class.__name__, vars(head))  # those that its constructor set
    return head


def head_part(part: Part, overrides: Mapping[str, Any] | None) -> Part:
    """``part`` with the settings that are given as "head.KEY"."""
    changes = {key.removeprefix("head."): value for key, value in (overrides or {}).items()}
    if others := [key for key in overrides or {} if not key.startswith("head.") or key == "head.name"]:
        raise UsageError(f"--set {others[0]}: only the head's settings can change here, as in head.temperature=2.")
    changed = Part(**part.model_dump() | changes)
    try:
        _resolve(HEADS, changed, "head")
    except SettingError as error:
        raise UsageError(f"--set {error}" if part.name in HEADS else str(error).partition(": ")[2]) from None
    return changed


def require_ways(head: Head, method: str, ways: int) -> None:
    max_ways = head.traits.most_ways
    if max_ways is not None and ways > max_ways:
        raise FewsightError(
            f"This '{method}' model has weights for {max_ways} classes, so it cannot tell {ways} apart. "
            f"Train one with --set train.ways={ways}."
        )


def needs_names(head: Part) -> bool:
    """The ``needs_names`` trait of a head that has not been built."""
    head_class, settings = _resolve(HEADS, head, "head")
    if head_class.fit_with_names is Head.fit_with_names:
        return False
    with torch.random.fork_rng([]):
        return head_class(_ANY_SHAPE, settings).traits.needs_names


def require_no_names(head: Head, method: str, backbone: str = "this backbone") -> None:
    """Refuse a head that needs class names, on a backbone with no text encoder."""
    if head.traits.needs_names:
        raise FewsightError(
            f"The head '{method}' needs the classes' names, and {backbone} reads no text. "
            "Use a model that does, such as hf:google/siglip2-base-patch16-224."
        )


def complete_recipe(recipe: Recipe) -> Recipe:
    """Check the backbone's and head's keys, and write in their defaults so that a saved recipe stands alone.

    A pretrained backbone is not opened here. What depends on it is left to ``pin_backbone``.
    """
    parts = {"backbone": _complete_backbone(recipe), "head": _complete_head(recipe)}
    for number, stage in enumerate(recipe.stages):
        check(Optimizer, recipe.optimizer.model_dump() | stage.optimizer, f"stages.{number}.optimizer.")
    return recipe.model_copy(update=parts)


def _complete_backbone(recipe: Recipe) -> Part:
    part = recipe.backbone
    if is_pretrained(part):
        return Part(name=part.name, **adapted_settings(part).model_dump(mode="json"))
    if "/" in part.name and part.name not in BACKBONES.complete():
        problem = f"{part.name} is no folder with a model.safetensors. For a model on the hub, write hf:{part.name}."
        raise SettingError("backbone.name", problem)
    backbone_class, settings = _resolve(BACKBONES, part, "backbone")
    # A built-in backbone needs no memory to tell its shape, but a user's is run, and may not work without values.
    with torch.device("meta") if issubclass(backbone_class, Blocks) else torch.random.fork_rng([]):
        shape = backbone_class(settings).output_shape(recipe.data.image_size)
    if not shape.positions:
        raise SettingError("data.image_size", f"{recipe.data.image_size} px is too small for this backbone.")
    return Part(name=part.name, **settings.model_dump(mode="json"))


def _complete_head(recipe: Recipe) -> Part:
    part = recipe.head
    if "ways" in _resolve(HEADS, part, "head")[0].Settings.model_fields:
        part = Part(**{"ways": recipe.train.ways} | part.model_dump())
    if needs_names(part):
        raise SettingError(
            "head.name",
            f"the head '{part.name}' needs the classes' names, and a model that fewsight trains reads no text. "
            f"It needs no training: try `fewsight evaluate hf:google/siglip2-base-patch16-224 --head {part.name}`.",
        )
    return Part(name=part.name, **_resolve(HEADS, part, "head")[1].model_dump(mode="json"))


def with_base_classes(recipe: Recipe, count: int) -> Recipe:
    """The recipe with ``head.base_classes`` filled in, if the head has that setting."""
    head = recipe.head.model_dump()
    return (
        recipe.model_copy(update={"head": Part(**head | {"base_classes": count})}) if "base_classes" in head else recipe
    )


def build_backbone(part: Part) -> Backbone:
    backbone_class, settings = _resolve(BACKBONES, part, "backbone")
    return backbone_class(settings)


def _resolve(registry: Registry[Any], part: Part, table: str) -> tuple[Any, Any]:
    """The registered class, and the part's other keys as that class's settings."""
    try:
        registered = registry[part.name]
    except UsageError as error:
        raise SettingError(f"{table}.name", str(error)) from None
    return registered, check(registered.Settings, part.model_extra or {}, f"{table}.")
