"""The recipe that an experiment's row trains at each budget, and an estimate of its training time."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from fewsight.core.files import short_digest
from fewsight.core.recipe import Data, Recipe, plan_stages
from fewsight.core.recipe_files import read_recipe
from fewsight.core.settings import flatten
from fewsight.data.images import read_image
from fewsight.data.labelled import open_data
from fewsight.data.splits import training_splits
from fewsight.evaluation.result import data_name
from fewsight.models.network import FewShotModel, complete_recipe
from fewsight.models.pretrained import adapted_settings, is_pretrained, pin_backbone
from fewsight.training.experiments.definition import Budget, Row

_MAX_SMALL_IMAGE_SIZE = 48

_RECIPE_SUFFIXES = {"cpu": "conv4-cpu", "paper": "paper"}
_CPU_STEPS = {32: 3000, 84: 1500}  # by image size
# Measured for a thread of a CPU without bfloat16, and a guess for the others.
_FLOPS = {"cpu": 50e9, "cuda": 20e12, "mps": 1e12}
_ROTATIONS = 4


@dataclass(frozen=True)
class DataSummary:
    """What an experiment needs to know of its training data, without decoding it.

    ``listing`` is a digest of its classes and their sizes. ``image_size`` is the one that the cpu budget uses.
    """

    root: Path
    name: str
    listing: str
    training_images: int
    image_size: int

    @classmethod
    def of(cls, root: Path) -> "DataSummary":
        source = open_data(root)
        splits = training_splits(source, Data())
        if source.splits:  # stored runs are named by a digest of the splits in this order
            splits = dict(sorted(splits.items()))
        counts = {split: {name: len(files) for name, files in part.files.items()} for split, part in splits.items()}
        small = min(read_image(splits["train"].paths[0]).size) <= _MAX_SMALL_IMAGE_SIZE
        return cls(root, data_name(root), short_digest(counts), len(splits["train"].paths), 32 if small else 84)


@dataclass(frozen=True)
class RowRecipe:
    """The recipe of a row's runs: ``source`` with ``overrides`` gives ``resolved``.

    ``test_overrides`` are head settings for testing alone, and ``choices`` those that validation picks for a test.
    """

    source: str
    overrides: dict[str, Any]
    resolved: Recipe
    test_overrides: dict[str, Any]
    choices: dict[str, list[Any]]


def row_recipe(row: Row, budget: Budget, shots: int, data: DataSummary, changes: Mapping[str, Any]) -> RowRecipe:
    """The recipe of the row's model that is tested at ``shots``. The budget comes first, and ``changes`` last."""
    source, test_overrides = row.recipe or f"{row.method}-{_RECIPE_SUFFIXES[budget]}", row.test
    if budget == "paper":
        source = row.paper_recipe or source
        own = row.both | row.paper | dict(changes)
        overrides, when_testing = _as_published(source, shots, data, other_head="head.name" in own)
        test_overrides = {key: value for key, value in when_testing.items() if key not in own} | row.test
    else:
        own = row.both | row.cpu | dict(changes)
        short_run = {"data.image_size": data.image_size, "train.steps": _CPU_STEPS[data.image_size]}
        overrides = {} if row.recipe else short_run
    overrides |= own
    if row.length != 1:
        overrides["train.steps"] = round(row.length * read_recipe(source, overrides, complete_recipe).train.steps)
    resolved, choices = read_recipe(source, overrides, lambda recipe: pin_backbone(complete_recipe(recipe))), {}
    if budget == "paper" and "head.name" not in own and row.test_head is None:
        choices = {key: values for key, values in resolved.experiment.choose.items() if key not in own | row.test}
    return RowRecipe(source, overrides, resolved, test_overrides, choices)


def _as_published(
    source: str, shots: int, data: DataSummary, other_head: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the recipe's [experiment] table changes at this number of shots: for training, and for testing."""
    recipe = read_recipe(source, {}, complete_recipe)
    settings, train = recipe.experiment, recipe.train
    changes = flatten(settings.at_shots.get(shots, {}))
    of_head = {key: value for key, value in changes.items() if key.startswith("head.") and not other_head}
    training = {key: value for key, value in changes.items() if not key.startswith("head.")}
    if settings.epochs:
        batch = train.base_batch or train.episodes_per_step * train.ways * (train.shots + train.queries)
        training = {"train.steps": settings.epochs * data.training_images // batch} | training
    if settings.one_model:
        return training, of_head
    return {"train.shots": shots} | training | of_head, {}


def estimated_seconds(recipe: Recipe, device: torch.device) -> float:
    """A rough training time, from the backbone's arithmetic alone. A backward pass counts as two forward ones."""
    side, train, counter = recipe.data.image_size, recipe.train, FlopCounterMode(display=False)
    model = FewShotModel.sketch(recipe)
    with counter:
        model.encoder.backbone(torch.zeros(1, 3, side, side, device=model.encoder.mean.device))
    per_class = model.head.traits.support_passes * train.shots + train.queries
    images = 0.0
    for stage, span, _ in plan_stages(recipe):
        steps = range(max(span.start, 0), min(span.stop, train.steps))  # a run may cover a part of its schedule
        if stage.episodes:
            images += len(steps) * train.episodes_per_step * train.ways * per_class
        if stage.batch:
            images += len(steps) * train.base_batch * max(1, _ROTATIONS * stage.rotated)
    if is_pretrained(recipe.backbone) and not adapted_settings(recipe.backbone).tuned_blocks:
        images = images / 3 if recipe.augment.changes_images else 0  # it runs forward only, or its features are cached
    rate = _FLOPS[device.type] * (torch.get_num_threads() if device.type == "cpu" else 1)
    return 3 * counter.get_total_flops() * images / rate
