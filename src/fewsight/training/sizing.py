"""Refusing a step that cannot be taken, before any image is decoded."""

from copy import deepcopy

import torch
from torch import Tensor

from fewsight.backbones.adapted import Adapted
from fewsight.backbones.base import Blocks
from fewsight.backbones.encoder import Encoder
from fewsight.config.schema import Recipe
from fewsight.config.stages import usable_stages
from fewsight.core.errors import FewsightError, counted
from fewsight.model.network import FewShotModel
from fewsight.runtime import ranks
from fewsight.runtime.memory import require_memory
from fewsight.runtime.progress import log

_PROBE_IMAGES, _LARGEST_PROBE = 2, 96


def require_a_possible_step(model: FewShotModel, recipe: Recipe) -> None:
    _require_something_to_learn(model, recipe)
    _require_room(model, recipe)


def _require_something_to_learn(model: FewShotModel, recipe: Recipe) -> None:
    train = recipe.train
    has_base_classifier = train.base_batch or train.base_on_queries or model.head.traits.uses_base_classifier
    if not train.steps or any(weight.requires_grad for weight in model.parameters()):
        return
    problem = (
        f"the backbone '{recipe.backbone.name}' and the head '{model.method}' have no weight that requires a gradient."
    )
    if isinstance(model.encoder.backbone, Adapted):
        problem += " Give it some with --set backbone.adapter_width=64 or --set backbone.tuned_blocks=2."
    problem += " To evaluate them as they are, make a run with --set train.steps=0."
    if not has_base_classifier:
        raise FewsightError(f"Nothing can learn: {problem}")
    log.warning(f"Only the base-class layer can learn, which no test uses: {problem}")


def _require_room(model: FewShotModel, recipe: Recipe) -> None:
    """The estimate is what the backward pass must keep, which is less than the peak."""
    train, stages = recipe.train, usable_stages(recipe)
    episode_queries = train.episodes_per_step * train.ways * train.queries
    episode_images = episode_queries + train.episodes_per_step * train.ways * train.shots
    images = max((episode_images if each.episodes else 0) + (train.base_batch if each.batch else 0) for each in stages)
    queries = episode_queries if any(stage.episodes for stage in stages) else 0
    size = images * _kept_per_image(model.encoder)
    size += 4 * queries * train.ways * model.head.working_floats(train.shots, (model.encoder.shape.channels,))
    require_memory(
        size // ranks.world_size(),
        model.device,
        f"A step of {counted(images, 'image')} at {model.encoder.preprocessing.image_size} px",
        "Lower train.ways, train.queries, train.episodes_per_step or train.base_batch, or use more devices.",
    )


def _kept_per_image(encoder: Encoder) -> int:
    """Measured on a copy with small images, and scaled by their area. A user's network may take only one size."""
    size = encoder.preprocessing.image_size
    side = min(size, _LARGEST_PROBE) if isinstance(encoder.backbone, Blocks) else size
    kept = {}

    def note(tensor: Tensor) -> None:
        if tensor.dim() >= 3 and len(tensor) == _PROBE_IMAGES:
            kept[tensor.untyped_storage().data_ptr()] = tensor

    pixels = torch.zeros(_PROBE_IMAGES, side, side, 3, device=encoder.runtime.device).permute(0, 3, 1, 2)
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: nothing):
        deepcopy(encoder).train().run(pixels)
    return sum(tensor.nbytes for tensor in kept.values()) * size**2 // (side**2 * _PROBE_IMAGES)
