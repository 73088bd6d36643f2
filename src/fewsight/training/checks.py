"""Checks on a run's model and data before it trains, and the decoding of its images."""

from copy import deepcopy

import torch
from torch import Tensor

from fewsight.core import ranks
from fewsight.core.device import Runtime
from fewsight.core.errors import FewsightError, counted, some
from fewsight.core.memory import require_memory
from fewsight.core.progress import log
from fewsight.core.recipe import Recipe, usable_stages
from fewsight.data.benchmarks import prepared_dataset
from fewsight.data.decoded import ImageSet, decode_classes
from fewsight.data.folders import ClassFiles
from fewsight.data.labelled import LabelledData
from fewsight.data.pixel_rule import PixelRule
from fewsight.evaluation.evaluated_model import classes_among
from fewsight.models.backbones.base import Blocks
from fewsight.models.card import Origin
from fewsight.models.encoder import Encoder
from fewsight.models.network import FewShotModel
from fewsight.models.pretrained import Adapted
from fewsight.training.validation import validation_ways

_PROBE_IMAGES, _MAX_PROBE_SIZE = 2, 96


def require_a_possible_step(model: FewShotModel, recipe: Recipe) -> None:
    _require_something_to_learn(model, recipe)
    _require_memory_for_step(model, recipe)


def warn_of_flawed_data(source: LabelledData, splits: dict[str, ClassFiles], origins: list[Origin]) -> None:
    """Warn if the data differs from its benchmark, or if this run or an earlier one trains on held-out classes."""
    if (dataset := prepared_dataset(source.folder)) and dataset.mark:
        log.warning(f"{source} ({dataset.mark}): {dataset.description}")
    inherited = [name for origin in origins for name in origin.card.run.classes["train"]]
    for split in sorted(splits.keys() - {"train"}):
        if shared := classes_among(splits[split].files, splits["train"].files):
            problem = f"the train and {split} splits share {counted(len(shared), 'class')}"
        elif shared := classes_among(splits[split].files, inherited):
            problem = f"{origins[-1].source} has learned {counted(len(shared), 'class')} of the {split} split"
        else:
            continue
        log.warning(f"{source}: {problem} ({some(shared)}), so {split} accuracy will not measure unseen classes.")


def decode_splits(
    source: LabelledData, splits: dict[str, ClassFiles], recipe: Recipe, rule: PixelRule, runtime: Runtime
) -> dict[str, ImageSet]:
    """Decode the splits that the run needs, after checking that they are large enough for its episodes."""
    settings, needed = recipe.train, ["train"]
    if any(stage.episodes for stage in usable_stages(recipe)):
        splits["train"].require_episodes(settings.ways, settings.shots, settings.queries)
    else:
        splits["train"].require_episodes(ways=2, shots=1, queries=0)
    if settings.validate_every and settings.steps:
        if "val" not in splits:
            raise FewsightError(
                f"{source}: there are no validation classes. Add a 'val' folder, or --set train.validate_every=0."
            )
        ways = validation_ways(settings, len(splits["val"].files))
        splits["val"].require_episodes(ways, settings.shots, settings.queries)
        if ways < settings.ways:
            log.warning(f"{splits['val'].place}: validating with {ways} ways, as there are no more classes.")
        needed.append("val")
    preprocessing = recipe.data.preprocessing
    return {split: decode_classes(splits[split], preprocessing, rule).cached_on(runtime.device) for split in needed}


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


def _require_memory_for_step(model: FewShotModel, recipe: Recipe) -> None:
    """Refuse a step that cannot fit in memory. The estimate is the saved activations, which is below the peak."""
    train, stages = recipe.train, usable_stages(recipe)
    episode_queries = train.episodes_per_step * train.ways * train.queries
    episode_images = episode_queries + train.episodes_per_step * train.ways * train.shots
    images = max((episode_images if each.episodes else 0) + (train.base_batch if each.batch else 0) for each in stages)
    queries = episode_queries if any(stage.episodes for stage in stages) else 0
    size = images * _activation_bytes_per_image(model.encoder)
    size += 4 * queries * train.ways * model.head.working_floats(train.shots, (model.encoder.shape.channels,))
    require_memory(
        size // ranks.world_size(),
        model.device,
        f"A step of {counted(images, 'image')} at {model.encoder.preprocessing.image_size} px",
        "Lower train.ways, train.queries, train.episodes_per_step or train.base_batch, or use more devices.",
    )


def _activation_bytes_per_image(encoder: Encoder) -> int:
    """The bytes that the backward pass keeps for one image.

    A built-in backbone is measured on small images and scaled by area. A user's network may take only one size.
    """
    size = encoder.preprocessing.image_size
    side = min(size, _MAX_PROBE_SIZE) if isinstance(encoder.backbone, Blocks) else size
    kept = {}

    def note(tensor: Tensor) -> None:
        if tensor.dim() >= 3 and len(tensor) == _PROBE_IMAGES:
            kept[tensor.untyped_storage().data_ptr()] = tensor

    pixels = torch.zeros(_PROBE_IMAGES, side, side, 3, device=encoder.runtime.device).permute(0, 3, 1, 2)
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: nothing):
        deepcopy(encoder).train().run(pixels)
    return sum(tensor.nbytes for tensor in kept.values()) * size**2 // (side**2 * _PROBE_IMAGES)
