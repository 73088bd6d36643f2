"""The model file: weights, the recipe that rebuilds the network, and a record of its training."""

from pathlib import Path

import torch
from torch import Tensor, nn

from fewsight.config.checking import SettingError
from fewsight.core.errors import FewsightError, UsageError, some
from fewsight.model.card import MODEL_FORMAT, ModelCard
from fewsight.model.network import FewShotModel
from fewsight.model.provenance import warn_of_changed_plugins

Weights = dict[str, Tensor]

MODEL_FILE = "model.safetensors"
_TRAINING_ONLY = "training/"  # before the names of layers that only a later run needs, such as the base classifier
_BACKBONE_FILE = "backbone/"  # before the names of a pretrained backbone's files, which are kept as bytes


def write_model(
    path: Path,
    card: ModelCard,
    weights: Weights,
    training_only: Weights,
    backbone_files: dict[str, bytes] | None = None,
) -> None:
    tensors = weights | {_TRAINING_ONLY + name: value for name, value in training_only.items()}
    for name, content in (backbone_files or {}).items():
        tensors[_BACKBONE_FILE + name] = torch.frombuffer(bytearray(content), dtype=torch.uint8)
    MODEL_FORMAT.write(path, card, tensors)


def read_weights(path: Path) -> tuple[ModelCard, Weights, Weights]:
    """The card, the model's weights, and those of the layers that only training needs."""
    card, tensors = MODEL_FORMAT.read(path)
    return card, _of_the_model(tensors), under(_TRAINING_ONLY, tensors)


def read_model(path: Path) -> tuple[FewShotModel, ModelCard]:
    card, tensors = MODEL_FORMAT.read(path)
    files = {name: content.numpy().tobytes() for name, content in under(_BACKBONE_FILE, tensors).items()}
    try:
        with torch.random.fork_rng([]):  # the initial weights are thrown away; so is their use of the generator
            model = FewShotModel.from_recipe(card.run.recipe, files)
    except (SettingError, UsageError) as error:
        raise FewsightError(f"{path}: {error}") from None
    warn_of_changed_plugins(path, card.run)
    load_weights(model, _of_the_model(tensors), path)
    return model.eval(), card


def load_weights(module: nn.Module, weights: Weights, path: Path) -> None:
    # The first release's checksum does not cover types, and torch would convert any type in silence.
    expected = module.state_dict()
    if changed := [name for name in expected if name in weights and not _is_stored_type(weights[name], expected[name])]:
        raise FewsightError(f"{path}: the file is damaged: the type of {some(changed, 3)} has been changed.")
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise FewsightError(f"{path}: the weights do not fit the network that it describes: {cause}") from None


def under(prefix: str, weights: Weights) -> Weights:
    """The weights whose names start with ``prefix``, without it."""
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def fits(module: nn.Module, weights: Weights) -> bool:
    """Whether ``weights`` have exactly the names and shapes of the module's own."""
    return _shapes(module.state_dict()) == _shapes(weights)


def _of_the_model(tensors: Weights) -> Weights:
    return {name: value for name, value in tensors.items() if not name.startswith((_TRAINING_ONLY, _BACKBONE_FILE))}


def _shapes(weights: Weights) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}


def _is_stored_type(found: Tensor, expected: Tensor) -> bool:
    halved = expected.is_floating_point() and found.dtype == torch.float16
    return halved or found.dtype == expected.dtype
