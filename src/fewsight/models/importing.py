"""Turning a checkpoint of another few-shot library into a model file."""

import argparse
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fewsight.core.errors import FewsightError, UsageError, counted, some, suggest
from fewsight.core.progress import log
from fewsight.core.recipe import Recipe
from fewsight.core.recipe_files import recipe_from_table
from fewsight.models import foreign
from fewsight.models.network import FewShotModel, complete_recipe
from fewsight.models.weights import Weights, under, write_outside_model

_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True, kw_only=True)
class ImportedWeights:
    """What ``import_weights`` wrote.

    Attributes:
        file: The model file.
        backbone: The ``[backbone]`` table that the weights fit, for a recipe that starts from them.
        data: The ``[data]`` table with the image size and normalisation that they expect.
        unmatched: The checkpoint's keys that were not used, such as those of a classification layer.
    """

    file: Path
    backbone: dict[str, Any]
    data: dict[str, Any]
    unmatched: list[str]


def import_weights(
    checkpoint: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    library: str,
    prefix: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> ImportedWeights:
    """Convert the ResNet-12 or Conv-4 backbone of another library's checkpoint into a model file.

    The model has ProtoNet's head, and prepares images as that library does. Its results are marked, because nothing
    says which classes it was trained on. No code from the checkpoint is run.

    Args:
        checkpoint: A file that ``torch.save`` wrote, or a ``state_dict``.
        out: The new model file.
        library: ``"rfs"``, ``"feat"``, ``"libfewshot"`` or ``"easyfsl"``.
        prefix: What the backbone's keys start with, if the checkpoint holds more than one network.
        overrides: What weights cannot tell, such as ``{"data.image_size": 32}`` or ``{"backbone.leak": 0.2}``.

    Returns:
        The file, the settings that were written into it, and the keys that were not used.

    Example:
        ```python
        imported = fewsight.import_weights("mini_distilled.pth", "rfs.safetensors", library="rfs")
        print(fewsight.evaluate(imported.file, "data/mini_imagenet", head="rfs"))
        ```
    """
    if library not in foreign.LIBRARIES:
        raise UsageError(f"There is no library '{library}'. {suggest(library, foreign.LIBRARIES)}")
    if Path(out).exists():
        raise FewsightError(f"{out}: this already exists. Choose another --out.")
    name = "the state_dict" if isinstance(checkpoint, Mapping) else str(checkpoint)
    tensors = _tensors_in(checkpoint if isinstance(checkpoint, Mapping) else _load(Path(checkpoint)))
    prefix = _backbone_prefix(name, tensors, library, prefix)
    theirs = under(prefix, tensors)
    layout = foreign.layout(library, theirs)
    recipe = _recipe(name, library, layout, dict(overrides or {}))
    with torch.random.fork_rng([]):
        model = FewShotModel.from_recipe(recipe)
    used = _copy_weights(name, theirs, layout, model.encoder.backbone)
    unmatched = [key for key in tensors if not (key.startswith(prefix) and key.removeprefix(prefix) in used)]
    # A classification layer can be left behind, but more layers inside the blocks make another network.
    blocks = tuple(prefix + conv.partition(".")[0] + "." for conv, _ in layout.layers.values())
    if inside := [key for key in unmatched if key.startswith(blocks)]:
        raise FewsightError(f"{name}: the network has layers that {recipe.backbone.name} lacks: {some(inside)}.")
    if unmatched:
        log.info(f"{name}: {counted(len(unmatched), 'key')} did not match the backbone: {some(unmatched, 20)}.")
    command = shlex.join(["fewsight", "import-weights", name, "--library", library, "--out", str(out)])
    write_outside_model(Path(out), model, recipe, made_by="import", train_classes=None, command=command)
    return ImportedWeights(
        file=Path(out),
        backbone=recipe.backbone.model_dump(mode="json"),
        data=recipe.data.preprocessing.model_dump(mode="json"),
        unmatched=unmatched,
    )


def _load(path: Path) -> Any:
    if not path.is_file():
        raise FewsightError(f"{path}: there is no such file.")
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # RFS saves its options beside the weights
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch has no one error for a file that it cannot read
        raise FewsightError(
            f"{path}: the file is damaged, is no checkpoint, or holds objects that could run code when opened. "
            "Save the weights alone, with torch.save(model.state_dict(), FILE)."
        ) from error


def _tensors_in(content: Any, prefix: str = "") -> Weights:
    """The tensors of nested tables, under dotted keys."""
    found: Weights = {}
    for key, value in content.items() if isinstance(content, Mapping) else ():
        found |= {f"{prefix}{key}": value} if isinstance(value, Tensor) else _tensors_in(value, f"{prefix}{key}.")
    return found


def _backbone_prefix(name: str, tensors: Weights, library: str, chosen: str | None) -> str:
    ends = foreign.first_weight(library)
    found = [key.removesuffix(end) for key in tensors for end in ends if f".{key}".endswith(f".{end}")]
    if not found:
        keys = f"Its keys are {some(tensors)}." if tensors else "It holds no named tensors."
        raise FewsightError(f"{name}: there is no ResNet-12 or Conv-4 of {library} in it. {keys}")
    matching = [prefix for prefix in found if chosen is None or prefix.rstrip(".") == chosen.rstrip(".")]
    if len(matching) != 1:
        raise UsageError(f"{name}: choose a network with --prefix. The file has {', '.join(map(repr, found))}.")
    return matching[0]


def _recipe(name: str, library: str, layout: foreign.Layout, overrides: dict[str, Any]) -> Recipe:
    for key in overrides:
        if not key.startswith(("data.", "backbone.", "head.")) or key.endswith(".name"):
            raise UsageError(f"--set {key}: only settings of data, backbone and head can change here.")
    # LibFewShot's ProtoNet compares Conv-4's whole map.
    features = "flat" if (library, layout.backbone["name"]) == ("libfewshot", "conv4") else "pooled"
    table = {"backbone": dict(layout.backbone), "head": {"name": "protonet", "features": features}}
    size = recipe_from_table(table | {"data": {"image_size": 84}}, overrides, complete_recipe, name).data.image_size
    data = foreign.preprocessing(library, layout.backbone["name"], size)
    return recipe_from_table(table | {"data": data}, overrides, complete_recipe, name)


def _copy_weights(name: str, theirs: Weights, layout: foreign.Layout, backbone: nn.Module) -> set[str]:
    """Gives the keys that were used."""
    keys, optional, (our_conv, our_norm) = {}, set(), layout.our_names
    for ours, (conv, norm) in layout.layers.items():
        keys[f"{ours}.{our_conv}.weight"] = f"{conv}.weight"
        keys |= {f"{ours}.{our_norm}.{part}": f"{norm}.{part}" for part in _NORM_TENSORS}
        optional |= {f"{conv}.bias", f"{norm}.num_batches_tracked"}
    state = backbone.state_dict()
    if missing := [key for key in keys.values() if key not in theirs]:
        raise FewsightError(
            f"{name}: {counted(len(missing), 'key')} of the network cannot be found: {some(missing, 20)}."
        )
    if misshapen := [key for ours, key in keys.items() if ours not in state or theirs[key].shape != state[ours].shape]:
        raise FewsightError(f"{name}: the shapes of these do not fit {layout.backbone['name']}: {some(misshapen)}.")
    if broken := [key for key in keys.values() if not theirs[key].isfinite().all()]:
        raise FewsightError(f"{name}: these hold NaN or infinite values: {some(broken)}.")
    state |= {ours: theirs[key].float() for ours, key in keys.items()}
    for ours, (conv, _) in layout.layers.items():
        # Our convolutions have no bias. Before BatchNorm, one only shifts the mean that is taken away.
        mean = f"{ours}.{our_norm}.running_mean"
        state[mean] = state[mean] - theirs.get(f"{conv}.bias", 0)
    backbone.load_state_dict(state)
    return optional | set(keys.values())
