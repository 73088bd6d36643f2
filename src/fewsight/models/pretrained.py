"""A recipe whose backbone is a pretrained model from the hub or from a folder."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from fewsight.core.errors import FewsightError
from fewsight.core.recipe import NO_AUGMENTATION, Data, Part, Recipe
from fewsight.core.settings import SettingError, check
from fewsight.models.backbones import BACKBONES
from fewsight.models.backbones.adapted import Adapted, AdaptedSettings
from fewsight.models.backbones.pretrained import Pretrained

if TYPE_CHECKING:
    from fewsight.models.loading import LoadedBackbone

_LIBRARIES = ("hf:", "timm:")
_OF_FILES = "sha256:"  # before the revision of a model from a folder


def is_pretrained(part: Part) -> bool:
    """Whether the table names such a model, and not a registered backbone."""
    looks_so = part.name.startswith(_LIBRARIES) or Path(part.name, "model.safetensors").is_file()
    return looks_so and part.name not in BACKBONES.complete()


def adapted_settings(part: Part) -> AdaptedSettings:
    return check(AdaptedSettings, part.model_extra or {}, "backbone.")


def pin_backbone(recipe: Recipe, earlier: Recipe | None = None) -> Recipe:
    """Write in a pretrained backbone's revision, and the keys that follow from it, so that the recipe stands alone.

    The keys of ``[data]`` that the recipe leaves out are the model's own. If it has no ``[augment]`` and the network is
    frozen, there is no augmentation. A run that is resumed keeps the revision of its ``earlier`` recipe.
    """
    if not is_pretrained(recipe.backbone):
        return recipe
    name, settings = recipe.backbone.name, adapted_settings(recipe.backbone)
    if earlier and earlier.backbone.name == name and not settings.revision:
        settings = settings.model_copy(update={"revision": adapted_settings(earlier.backbone).revision})
    source = _open(name, settings.revision, {})
    own = source.encoder.preprocessing
    data = Data(**own.model_dump() | recipe.data.model_dump(exclude_unset=True))
    if name.endswith(f":{own.image_size}px") and data.image_size != own.image_size:
        raise SettingError("data.image_size", f"it is {data.image_size}, but {name} names another size.")
    pinned = {
        # The prefix tells a folder from a registered name once the folder is gone.
        "backbone": Part(
            name=name if name.startswith(_LIBRARIES) else f"hf:{name}",
            **settings.model_dump() | {"revision": _revision(source)},
        ),
        "data": data,
        "augment": recipe.augment if recipe.augment.model_fields_set or settings.tuned_blocks else NO_AUGMENTATION,
    }
    return recipe.model_copy(update=pinned)


def build_adapted(part: Part, image_size: int, files: dict[str, bytes]) -> Adapted:
    """From the ``files`` that a model file keeps, if there are any, and else from where the table's name says."""
    settings = adapted_settings(part)
    source = _open(part.name, settings.revision, files)
    network = source.encoder.backbone
    assert isinstance(network, Pretrained)
    try:
        network.output_shape(image_size)
    except (RuntimeError, ValueError, AssertionError) as error:  # each library has its own way to refuse a size
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise SettingError("data.image_size", f"{part.name} cannot take {image_size} px: {cause}.") from None
    return Adapted(network, settings, image_size, source.network_files)


def _open(name: str, revision: str, files: dict[str, bytes]) -> "LoadedBackbone":
    from fewsight.models.loading import (
        load_backbone,  # which open runs, and so import this module
        reload_backbone,
    )

    if files:
        return reload_backbone(name, None, files)
    of_folder = revision.startswith(_OF_FILES)
    source = reload_backbone(name, revision, {}) if revision and not of_folder else load_backbone(name)
    if source.card:
        raise SettingError("backbone.name", f"{name} is a model that fewsight trained. Name it as train.start_from.")
    if of_folder and _revision(source) != revision:
        raise FewsightError(f"{name}: the folder no longer holds the model that backbone.revision records.")
    return source


def _revision(source: "LoadedBackbone") -> str:
    """The hub's commit, or a digest of the folder's files."""
    digest = hashlib.sha256()
    for _, content in sorted(source.network_files.items()):
        digest.update(content)
    return source.revision or _OF_FILES + digest.hexdigest()
