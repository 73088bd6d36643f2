"""From a recipe and labelled images to a run folder."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fewsight.accel import reusing_memory, sharing_cores
from fewsight.core import ranks
from fewsight.core.device import Runtime, repeatable
from fewsight.core.errors import UsageError, counted, require_extra
from fewsight.core.progress import log
from fewsight.core.recipe import Recipe
from fewsight.data.decoded import ImageSet
from fewsight.data.labelled import DataLike, open_data
from fewsight.data.splits import training_splits
from fewsight.models.card import RunRecord
from fewsight.models.network import FewShotModel, with_base_classes
from fewsight.models.weights import library_versions, plugin_digests, warn_of_changed_plugins
from fewsight.training.callbacks import Watcher, tensorboard_watcher
from fewsight.training.checks import decode_splits, require_a_possible_step, warn_of_flawed_data
from fewsight.training.frozen_features import FrozenFeatures, frozen_features
from fewsight.training.loop import Trainer
from fewsight.training.objective import Objective
from fewsight.training.record import RunRequest, require_same_data, require_same_plan
from fewsight.training.run_folder import RunFolder
from fewsight.training.start import Start, place_in_schedule
from fewsight.training.validation import Validation, require_bounded_validation


@dataclass(frozen=True, kw_only=True)
class TrainedRun:
    """What ``train`` did.

    Attributes:
        folder: The run folder, which ``evaluate`` takes.
        steps: The steps that the run has done so far.
        best_step: The step after which the kept weights were taken.
        validation_accuracy: The accuracy of those weights in percent, if they were validated.
        seconds: The time that the run has trained for, over all the times that it was resumed.
        total_steps: ``steps``, with those of the runs that this one started from.
        total_seconds: ``seconds``, with those of the runs that this one started from.
    """

    folder: Path
    steps: int
    best_step: int
    validation_accuracy: float | None
    seconds: float
    total_steps: int
    total_seconds: float


def train(
    recipe: str | Path,
    data: DataLike,
    out: str | Path,
    *,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    device: str = "auto",
    precision: str = "auto",
    minutes: float | None = None,
    callback: Watcher | None = None,
    tensorboard: bool = False,
    label_column: str | None = None,
    path_column: str | None = None,
) -> TrainedRun:
    """Train a model from a recipe, and keep it in a run folder.

    Under ``torchrun``, every process makes this same call.

    Args:
        recipe: The name of a built-in recipe, or a TOML file.
        data: The labelled images: a folder, an archive, a label file, a torch or Hugging Face data set, or a
            mapping from ``"train"``, ``"val"`` and ``"test"`` to data sets. Data without splits is divided by class.
        out: A new or empty folder for the run.
        seed: Decides the first weights, the episodes and the augmentation. It is 0 by default.
        overrides: Recipe keys to change, such as ``{"train.steps": 3000, "train.start_from": "runs/base"}``.
        resume: Continue the run in ``out``. It remembers its seed, overrides, columns, precision and threads.
        device: ``"auto"``, ``"cpu"``, ``"mps"``, ``"cuda"`` or ``"cuda:N"``.
        precision: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        minutes: Save and stop after this long, so that the run can be resumed later.
        callback: Called with a ``TrainingStep`` for each step, in order, in the first process. On a GPU, the calls
            come up to 20 steps late, so that the device is not kept waiting.
        tensorboard: Also write the curves as TensorBoard files, in ``out/tensorboard``.
        label_column: The column that holds the labels, if that is not plain.
        path_column: The column that holds the images, if that is not plain.

    Returns:
        The run's folder, its steps and time, and its best validation accuracy.

    Example:
        ```python
        run = fewsight.train("mlcn-conv4-cpu", "data/cifar_fs", "runs/mlcn", overrides={"train.steps": 3000})
        print(fewsight.evaluate(run.folder, "data/cifar_fs"))
        ```
    """
    if minutes is not None and not minutes > 0:
        raise UsageError(f"--minutes must be above 0, not {minutes}.")
    if tensorboard:
        require_extra("tensorboard", "Writing TensorBoard files", "tensorboard")
    deadline = time.monotonic() + 60 * (minutes or math.inf)
    ranks.init_process_group()
    folder = RunFolder(Path(out))
    earlier = ranks.on_rank_zero(lambda: folder.earlier_record(resume))
    request = RunRequest.of(recipe, out, seed, overrides, label_column, path_column, earlier)
    plan = request.plan(earlier)
    require_bounded_validation(plan.train)
    start = ranks.on_rank_zero(lambda: _read_start(plan, folder))
    if earlier and earlier.origins:
        plan = place_in_schedule(plan, earlier.origins[-1].card)
    else:
        plan = place_in_schedule(plan, start.card if start else None)
    runtime = Runtime.choose(device, earlier.precision if earlier and precision == "auto" else precision)

    source = ranks.on_every_rank(lambda: open_data(data, request.label_column, request.path_column))
    splits = ranks.on_every_rank(lambda: training_splits(source, plan.data))
    plan = with_base_classes(plan, len(splits["train"].files))
    if earlier:
        require_same_plan(earlier, plan, request.seed, folder.path)
        warn_of_changed_plugins(folder.path, earlier)
    needs_first_weights = ranks.on_rank_zero(lambda: not (start or folder.checkpoint_file.exists()))
    trial = _trial_model(plan, runtime, needs_first_weights)
    if earlier:
        origins, rule = earlier.origins, earlier.pixel_rule
    elif start:
        origins, rule = start.origins(trial, plan), splits["train"].pixel_rule(start.card.run.pixel_rule)
    else:
        origins, rule = [], splits["train"].pixel_rule()
    warn_of_flawed_data(source, splits, origins)
    images = ranks.on_every_rank(lambda: decode_splits(source, splits, plan, rule, runtime))
    fingerprints = {split: decoded.fingerprint for split, decoded in images.items()}
    ranks.require_agreement([plan, request.seed, runtime.precision, fingerprints], "recipe, seed, precision and images")
    if earlier:
        require_same_data(earlier, fingerprints, source.name, folder.path)
    record = earlier or RunRecord(
        command=request.command_line(source.name),
        recipe=plan,
        overrides=request.overrides,
        seed=request.seed,
        label_column=request.label_column,
        path_column=request.path_column,
        classes={split: list(classes.files) for split, classes in splits.items()},
        fingerprints=fingerprints,
        pixel_rule=rule,
        origins=origins,
        pretrained=trial.encoder.backbone.pretrained,
        versions=library_versions(),
        plugins=plugin_digests(plan),
        hardware=runtime.describe(),
        precision=runtime.precision,
        threads=torch.get_num_threads(),
        processes=ranks.world_size(),
    )
    del trial

    threads = record.threads if record.processes == ranks.world_size() else torch.get_num_threads()
    with repeatable(runtime.device, threads), reusing_memory(), sharing_cores(), ExitStack() as held:
        torch.manual_seed(record.seed)
        model = _new_model(record.recipe, runtime, needs_first_weights)
        frozen = frozen_features(model, plan, images)
        objective = _objective(model, record, images["train"], frozen.get("train"))
        if start:
            start.load_into(objective, record.origins[-1])
        validation = Validation(images["val"], plan.train, frozen.get("val")) if "val" in images else None
        ranks.on_rank_zero(lambda: held.enter_context(folder.claimed(record, new=earlier is None)))
        watchers = [callback] if callback and ranks.rank() == 0 else []
        if tensorboard and ranks.rank() == 0:
            watchers.insert(0, held.enter_context(tensorboard_watcher(folder.path / "tensorboard")))
        progress = Trainer(objective, validation, record, folder, deadline, watchers).run()
    return TrainedRun(
        folder=folder.path,
        steps=progress.step,
        best_step=progress.best_step,
        validation_accuracy=progress.best_accuracy,
        seconds=progress.seconds,
        total_steps=record.earlier_steps + progress.step,
        total_seconds=record.earlier_seconds + progress.seconds,
    )


def _read_start(recipe: Recipe, folder: RunFolder) -> Start | None:
    """Once a run has a checkpoint, it no longer needs the model that it started from."""
    needed = recipe.train.start_from and not folder.checkpoint_file.exists()
    return Start.read(recipe.train.start_from) if needed else None


def _new_model(recipe: Recipe, runtime: Runtime, load_pretrained: bool) -> FewShotModel:
    model = FewShotModel.from_recipe(recipe)
    if load_pretrained:
        model.encoder.backbone.load_pretrained()
    model.run_on(runtime)
    return model


def _trial_model(recipe: Recipe, runtime: Runtime, load_pretrained: bool) -> FewShotModel:
    """A model that is built only so that a recipe which cannot work is refused before any image is decoded."""
    with torch.random.fork_rng([]):
        model = _new_model(recipe, runtime, load_pretrained)
        model.require_ways(recipe.train.ways)
        require_a_possible_step(model, recipe)
    return model


def _objective(model: FewShotModel, record: RunRecord, images: ImageSet, frozen: FrozenFeatures | None) -> Objective:
    runtime, weights = model.encoder.runtime, sum(weight.numel() for weight in model.parameters())
    learning = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    size = counted(weights, "parameter") + (f", {learning:,} of which learn" if learning < weights else "")
    log.info(
        f"Training {model.method} on {record.recipe.backbone.name} ({size}) with "
        f"{'the cached features of ' if frozen else ''}{counted(len(images.pixels), 'image')} of "
        f"{counted(len(images.classes), 'class')}, on {runtime.device} in {runtime.precision}."
    )
    return Objective(model, images, record.recipe, record.seed, record.earlier_steps, frozen).to(runtime.device)
