"""From an experiment's rows to the runs that they need, and what those will cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from fewsight.config.recipes import read_recipe
from fewsight.config.schema import Data, Recipe
from fewsight.data.benchmarks import benchmarks
from fewsight.data.folders import list_classes, subfolders
from fewsight.data.images import read_image
from fewsight.data.prepared import prepared_dataset
from fewsight.data.splits import split_folders, training_splits
from fewsight.experiments.definition import Budget, Row
from fewsight.model.network import FewShotModel, complete_recipe
from fewsight.runtime.cache import short_digest
from fewsight.training.stages import plan_stages

_CPU_STEPS = {32: 3000, 84: 1500}  # by image size
_LARGEST_SMALL_IMAGE = 48
_MLCN_EPOCHS = 100
# Measured for a thread of a CPU without bfloat16, and a guess for the others.
_FLOPS = {"cpu": 50e9, "cuda": 20e12, "mps": 1e12}


@dataclass(frozen=True)
class Material:
    """The data to train on. ``listing`` is a digest of its classes and their sizes."""

    root: Path
    name: str
    listing: str
    training_images: int
    image_size: int

    @classmethod
    def of(cls, root: Path) -> "Material":
        splits = training_splits(root, Data())
        counts = {split: {name: len(files) for name, files in part.files.items()} for split, part in splits.items()}
        small = min(read_image(splits["train"].paths[0]).size) <= _LARGEST_SMALL_IMAGE
        return cls(root, data_name(root), short_digest(counts), len(splits["train"].paths), 32 if small else 84)


def data_name(root: Path) -> str:
    """A benchmark's name only if the folder has all of its classes and images."""
    if dataset := prepared_dataset(root):
        return f"{dataset.benchmark} ({dataset.mark})" if dataset.mark else dataset.benchmark
    splits, known = (
        {split: list_classes(folder).files for split, folder in split_folders(root).items() if subfolders(folder)},
        benchmarks(),
    )
    total = sum(len(files) for classes in splits.values() for files in classes.values())
    for name, standard in known.items():
        if total == standard.images and all(set(c) == splits.get(s, {}).keys() for s, c in standard.classes.items()):
            return name
    folder = root.resolve().name
    return f"{folder} (not the standard set)" if folder in known else folder


@dataclass(frozen=True)
class Run:
    """One training. Rows and experiments that need the same one get the same ``folder``."""

    recipe: str
    overrides: dict[str, Any]
    resolved: Recipe
    seed: int
    data: Path
    folder: Path


def plan_run(
    row: Row, budget: Budget, seed: int, material: Material, data: Path, changes: Mapping[str, Any], out: Path
) -> Run:
    """``data`` is the ``material``, or a view of it. ``changes`` come last."""
    name, overrides = f"{row.method}-paper", row.both | row.paper
    if budget == "cpu":
        size = {"data.image_size": material.image_size, "train.steps": _CPU_STEPS[material.image_size]}
        name, overrides = f"{row.method}-conv4-cpu", size | row.both | row.cpu
    elif row.method == "mlcn":  # whose paper counts in epochs
        overrides["train.steps"] = _MLCN_EPOCHS * material.training_images // 64
    overrides |= changes
    if row.length != 1:
        overrides["train.steps"] = round(row.length * read_recipe(name, overrides, complete_recipe).train.steps)
    resolved = read_recipe(name, overrides, complete_recipe)
    view = data.parts[-2:] if data != material.root else None
    # Runs that were stored before a key existed keep their folder, as long as it is unused.
    unused: dict[str, Any] = {"description": True, "train": set() if resolved.train.averaging else {"averaging"}}
    key = short_digest([resolved.model_dump(mode="json", exclude=unused), material.listing, view])
    return Run(name, overrides, resolved, seed, data, out / "runs" / f"{row.method}-{key[:10]}-seed{seed}")


def estimated_seconds(recipe: Recipe, device: torch.device) -> float:
    """Of training, from the backbone's arithmetic alone. A backward pass counts as two forward ones."""
    side, train, counter = recipe.data.image_size, recipe.train, FlopCounterMode(display=False)
    with torch.device("meta"):
        backbone = FewShotModel.from_recipe(recipe).encoder.backbone.eval()
        with counter:
            backbone(torch.empty(1, 3, side, side))
    head = recipe.head.model_dump()
    passes = 1 + head["order"] * head["steps"] if "order" in head else 1  # MAML's inner loop
    in_episodes = train.episodes_per_step * train.ways * (passes * train.shots + train.queries)
    images = sum(
        len(steps) * (stage.episodes * in_episodes + stage.batch * train.base_batch * max(1, 4 * stage.rotated))
        for stage, steps, _ in plan_stages(recipe)
    )
    rate = _FLOPS[device.type] * (torch.get_num_threads() if device.type == "cpu" else 1)
    return 3 * counter.get_total_flops() * images / rate
