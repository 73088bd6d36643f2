"""Training a model from a recipe and labelled images into a run folder."""

import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fewsight.accel import reusing_memory, sharing_cores
from fewsight.core import ranks
from fewsight.core.device import repeatable
from fewsight.core.errors import UsageError, counted, require_extra
from fewsight.core.progress import log
from fewsight.data.labelled import DataLike
from fewsight.models.network import FewShotModel
from fewsight.training.frozen_features import frozen_features
from fewsight.training.loop import Callback, Trainer, tensorboard_callback
from fewsight.training.objective import Objective
from fewsight.training.preparation import PreparedRun, RunRequest, new_run, resumed_run
from fewsight.training.run_folder import RunFolder
from fewsight.training.validation import Validation


@dataclass(frozen=True, kw_only=True)
class TrainedRun:
    """The result of ``train``.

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
    callback: Callback | None = None,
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
        seed: Decides the initial weights, the episodes and the augmentation. It is 0 by default.
        overrides: Recipe keys to change, such as ``{"train.steps": 3000, "train.start_from": "runs/base"}``.
        resume: Continue the run in ``out``. It remembers its seed, overrides, columns, precision and threads.
        device: ``"auto"``, ``"cpu"``, ``"mps"``, ``"cuda"`` or ``"cuda:N"``.
        precision: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        minutes: Save and stop after this long, so that the run can be resumed later.
        callback: Called with a ``TrainingStep`` for each step, in order, in the first process. On a GPU, the calls
            come up to 20 steps late, so that the device is not kept waiting.
        tensorboard: Also write the curves as TensorBoard files, in ``out/tensorboard``.
        label_column: The column that holds the labels, if it cannot be guessed.
        path_column: The column that holds the images, if it cannot be guessed.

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
    request = RunRequest(
        recipe=recipe,
        data=data,
        out=out,
        seed=seed,
        overrides=overrides or {},
        device=device,
        precision=precision,
        label_column=label_column,
        path_column=path_column,
    )
    folder = RunFolder(Path(out))
    record = ranks.on_rank_zero(lambda: folder.earlier_record(resume))
    run = resumed_run(request, record, folder) if record else new_run(request)
    with _repeatable(run), reusing_memory(), sharing_cores(), ExitStack() as held:
        objective, validation = _objective_and_validation(run)
        ranks.on_rank_zero(lambda: held.enter_context(folder.claimed(run.record, new=record is None)))
        callbacks = [callback] if callback and ranks.rank() == 0 else []
        if tensorboard and ranks.rank() == 0:
            callbacks.insert(0, held.enter_context(tensorboard_callback(folder.path / "tensorboard")))
        progress = Trainer(objective, validation, run.record, folder, deadline, callbacks).run()
    return TrainedRun(
        folder=folder.path,
        steps=progress.step,
        best_step=progress.best_step,
        validation_accuracy=progress.best_accuracy,
        seconds=progress.seconds,
        total_steps=run.record.earlier_steps + progress.step,
        total_seconds=run.record.earlier_seconds + progress.seconds,
    )


def _repeatable(run: PreparedRun) -> AbstractContextManager[object]:
    """Deterministic execution. Sums depend on the number of threads, so a resumed run takes the number that it had."""
    same_processes = run.record.processes == ranks.world_size()
    return repeatable(run.runtime.device, run.record.threads if same_processes else torch.get_num_threads())


def _objective_and_validation(run: PreparedRun) -> tuple[Objective, Validation | None]:
    """The model with its losses, at its initial weights. The trainer replaces those if there is a checkpoint."""
    record, recipe, images = run.record, run.record.recipe, run.images
    torch.manual_seed(record.seed)
    model = run.build_model()
    frozen = frozen_features(model, recipe, images)
    _log_start(model, run, cached="train" in frozen)
    objective = Objective(model, images["train"], recipe, record.seed, record.earlier_steps, frozen.get("train"))
    objective.to(run.runtime.device)
    if run.start:
        run.start.load_into(objective, record.origins[-1])
    return objective, Validation(images["val"], recipe.train, frozen.get("val")) if "val" in images else None


def _log_start(model: FewShotModel, run: PreparedRun, cached: bool) -> None:
    images, weights = run.images["train"], sum(weight.numel() for weight in model.parameters())
    trainable = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    size = counted(weights, "parameter") + (f", {trainable:,} of them trainable" if trainable < weights else "")
    log.info(
        f"Training {model.method} on {run.record.recipe.backbone.name} ({size}) with "
        f"{'the cached features of ' if cached else ''}{counted(len(images.pixels), 'image')} of "
        f"{counted(len(images.classes), 'class')}, on {run.runtime.device} in {run.runtime.precision}."
    )
