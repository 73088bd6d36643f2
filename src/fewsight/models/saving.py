"""Writing model files outside ``train``.

Making a head for a user's own training loop, and saving what that loop trained.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from fewsight.core.errors import FewsightError, UsageError, some
from fewsight.core.features import FeatureShape
from fewsight.core.recipe import Data, Part, Preprocessing, Recipe
from fewsight.core.settings import SettingError, check
from fewsight.data.pixel_rule import NEW_RULE
from fewsight.methods import HEADS, Head
from fewsight.models.backbones import BACKBONES, Backbone
from fewsight.models.backbones.own import OwnBackbone, registered_name
from fewsight.models.card import ModelCard, RunRecord
from fewsight.models.encoder import Encoder
from fewsight.models.network import FewShotModel, build_head, complete_recipe
from fewsight.models.weights import (
    MODEL_FORMAT,
    Weights,
    fits,
    library_versions,
    load_weights,
    model_file,
    plugin_digests,
    write_model,
)


def write_outside_model(
    path: Path,
    model: FewShotModel,
    recipe: Recipe,
    *,
    made_by: Literal["import", "own loop"],
    train_classes: Iterable[str] | None,
    steps: int = 0,
    command: str = "",
) -> None:
    """Save a model that ``train`` did not make, as a file that opens wherever a run folder does.

    The backbone, head and data tables of ``recipe`` must rebuild the model; that is checked before anything is
    written. If ``train_classes`` is None, results say that the training classes are unknown.
    """
    recipe = complete_recipe(recipe)
    with torch.random.fork_rng([]):
        rebuilt = FewShotModel.from_recipe(recipe)
    load_weights(rebuilt, _floats_as(torch.float32, model.state_dict()), path)
    record = RunRecord(
        command=command,
        recipe=recipe.model_copy(update={"train": recipe.train.model_copy(update={"steps": steps})}),
        overrides={},
        seed=0,
        classes={"train": [] if train_classes is None else [str(name) for name in train_classes]},
        fingerprints={},
        versions=library_versions(),
        hardware="unknown",
        precision="float32",
        threads=1,
        pixel_rule=NEW_RULE,
        made_by=made_by,
        pretrained=model.encoder.backbone.pretrained,
        plugins=plugin_digests(recipe),
        unknown_classes=train_classes is None,
    )
    card = ModelCard(run=record, step=steps, steps_done=steps, seconds=0, validation_accuracy=None)
    write_model(path, card, rebuilt.state_dict(), {})


def save_half_precision(source: str | Path, out: str | Path) -> None:
    """Copy a model into one file of half the size, to be shared or to start a later run from.

    Args:
        source: A run folder, a model file or a shipped model's name.
        out: The file to write, such as ``"link-1.safetensors"``.

    Example:
        ```python
        fewsight.save_half_precision("runs/link-1", "link-1.safetensors")
        ```
    """
    card, tensors = MODEL_FORMAT.read(model_file(source))
    halves = _floats_as(torch.float16, tensors)
    if too_large := [name for name, value in halves.items() if not value.isfinite().all()]:
        raise FewsightError(f"{source}: the values of {some(too_large, 3)} are too large for half precision.")
    MODEL_FORMAT.write(Path(out), card, halves)


def _floats_as(dtype: torch.dtype, weights: Weights) -> Weights:
    return {name: value.to(dtype) if value.is_floating_point() else value for name, value in weights.items()}


def make_head(
    name: str,
    shape: FeatureShape | tuple[int, int, int],
    *,
    backbone: nn.Module | None = None,
    image_size: int | None = None,
    **settings: Any,
) -> Head:
    """Make a registered head, to be trained in a loop of your own.

    Args:
        name: The method, as `fewsight list methods` names it.
        shape: The channels, height and width of the backbone's map. For vectors, it is `FeatureShape(C, 1, 1)`.
        backbone: Your network. Only a head that runs it itself needs it, such as MAML. It is not copied, and its
            parameters do not become the head's.
        image_size: The side of the images, if `backbone` is given.
        **settings: The method's settings, as in a recipe's `[head]` table.

    Returns:
        A module in training mode, for `score_episode` and `episode_losses`.

    Example:
        ```python
        head = fewsight.make_head("qpn", fewsight.FeatureShape(64, 8, 8), neighbours=3)
        ```
    """
    try:
        head = build_head(Part(name=name, **settings), FeatureShape(*shape))
    except SettingError as error:
        raise UsageError(str(error)) from None
    if backbone is not None:
        if image_size is None:
            raise UsageError("make_head needs image_size beside backbone.")
        encoder = Encoder(_as_backbone(backbone), Preprocessing(image_size=image_size))
        _require_shape(head, encoder)
        head.bind(encoder)
    return head


def save_model(
    path: str | Path,
    backbone: nn.Module,
    head: Head,
    *,
    image_size: int,
    mean: Sequence[float],
    std: Sequence[float],
    train_classes: Iterable[str] | None = None,
    steps: int = 0,
    backbone_settings: Mapping[str, Any] | None = None,
    **preprocessing: Any,
) -> None:
    """Save a backbone and a head that you trained yourself, as a model that opens wherever a run folder does.

    The file holds no code, so the backbone's class must be registered with `register_backbone`, here and wherever the
    file is opened. Before anything is written, the backbone is rebuilt from its name and must give the same features.

    Args:
        path: The file to write, such as `"mine.safetensors"`.
        backbone: The trained network.
        head: The trained head.
        image_size: The side of the images that the network sees.
        mean: What your loop subtracts from each channel, for pixels from 0 to 1.
        std: What it then divides each channel by.
        train_classes: The names of the training classes, by which `evaluate` and `compare` notice a leak. Without
            them, results say that the training classes are unknown.
        steps: How many steps it was trained for.
        backbone_settings: The arguments with which the backbone was built. Add its `name` if it was registered as a
            function.
        **preprocessing: Other keys of a recipe's `[data]` table, such as `crop_fraction=0.875`.

    Example:
        ```python
        fewsight.save_model("mine.safetensors", backbone, head, image_size=32, mean=[0.5] * 3, std=[0.25] * 3)
        fewsight.evaluate("mine.safetensors", "data/cifar_fs")
        ```
    """
    trained = _as_backbone(backbone)
    try:
        recipe = Recipe(
            backbone=_backbone_part(trained, backbone_settings or {}),
            head=Part(name=_method_of(head), **head.settings.model_dump(mode="json")),
            data=check(Data, {"image_size": image_size, "mean": mean, "std": std} | preprocessing, "data."),
        )
        with torch.random.fork_rng([]):
            model = FewShotModel.from_recipe(recipe).eval()
    except SettingError as error:
        raise UsageError(str(error)) from None
    _load_backbone(model.encoder.backbone, trained, image_size)
    _require_shape(head, model.encoder)
    model.head.load_state_dict(head.state_dict())
    write_outside_model(Path(path), model, recipe, made_by="own loop", train_classes=train_classes, steps=steps)


def _as_backbone(module: nn.Module) -> Backbone:
    return module if isinstance(module, Backbone) else OwnBackbone(module)


def _require_shape(head: Head, encoder: Encoder) -> None:
    if encoder.shape != head.shape:
        raise FewsightError(
            f"The head is made for maps of shape {list(head.shape)}, but at {encoder.preprocessing.image_size} px the "
            f"backbone gives {list(encoder.shape)}."
        )


def _method_of(head: Head) -> str:
    for name, registered in HEADS.items():
        if registered is type(head):
            return name
    raise FewsightError(f"The head's class, {type(head).__name__}, must be registered with register_head.")


def _backbone_part(backbone: Backbone, settings: Mapping[str, Any]) -> Part:
    network = backbone.network if isinstance(backbone, OwnBackbone) else backbone
    name = registered_name(network) or next((name for name, kind in BACKBONES.items() if kind is type(network)), None)
    table = {"name": name} | backbone.settings.model_dump(mode="json") | dict(settings)
    if table["name"] is None:
        raise FewsightError(
            f"The backbone's class, {type(network).__name__}, must be registered with register_backbone. If a "
            'registered function built it, pass backbone_settings={"name": ...}.'
        )
    return Part(**table)


@torch.no_grad()
def _load_backbone(rebuilt: Backbone, trained: Backbone, image_size: int) -> None:
    """A setting that shapes no weight, such as a stride, shows only in the features."""
    if fits(rebuilt, trained.state_dict()):
        rebuilt.load_state_dict(trained.state_dict())
        pixels = torch.randn(2, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
        found, expected = rebuilt(pixels).grid, deepcopy(trained).cpu().float().eval()(pixels).grid
        if found.shape == expected.shape and (found - expected).norm() <= 1e-3 * expected.norm():
            return
    raise FewsightError(
        "Built again from its name, the backbone is not the one that was trained. "
        "Pass the arguments that it was built with as backbone_settings."
    )
