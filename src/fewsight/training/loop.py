"""The training loop, and the callbacks that it calls after each step."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from fewsight.core import ranks
from fewsight.core.device import seed_generators
from fewsight.core.errors import FewsightError
from fewsight.core.progress import log, track
from fewsight.core.recipe import Optimizer
from fewsight.data.episodes import step_seed
from fewsight.models.card import RunRecord
from fewsight.models.weights import Weights, load_weights
from fewsight.training.objective import Objective
from fewsight.training.optimizer import (
    WeightAverage,
    build_optimizer,
    copied_weights,
    learning_rate,
    optimizer_tensors,
    restore_optimizer,
)
from fewsight.training.run_folder import HistoryEntry, Progress, RunFolder
from fewsight.training.validation import Validation

_GPU_STEPS_BETWEEN_READS = 20  # reading a loss makes the host wait for the device


@dataclass(frozen=True, kw_only=True)
class TrainingStep:
    """What the ``callback`` of ``train`` is given after each step.

    Args:
        step: How many steps this run has done, so the first call has 1.
        total_steps: The same count, with the steps of the runs that this one started from.
        losses: Each weighted loss by its name. Training minimises their sum.
        learning_rate: The rate of this step, before ``optimizer.backbone_factor``.
        validation_accuracy: In percent, if the model was validated after this step.

    Example:
        ```python
        fewsight.train("protonet-conv4-cpu", "data/cifar_fs", "runs/a", callback=lambda s: print(s.step, s.losses))
        ```
    """

    step: int
    total_steps: int
    losses: dict[str, float]
    learning_rate: float
    validation_accuracy: float | None = None


Callback = Callable[[TrainingStep], object]


class Trainer:
    """Trains a run from its checkpoint to its last step.

    All randomness in a step follows from the seed and the step's number, so no generator state is saved.
    """

    def __init__(
        self,
        objective: Objective,
        validation: Validation | None,
        record: RunRecord,
        folder: RunFolder,
        deadline: float = math.inf,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """At the ``deadline``, by ``time.monotonic``, the run is saved and left unfinished."""
        self.objective, self.validation, self.record, self.folder = objective, validation, record, folder
        self.deadline, self.callbacks = deadline, callbacks
        self.settings = record.recipe.train
        self.optimizer = self._new_optimizer(record.recipe.optimizer)
        self.compute_losses: Callable[[int], dict[str, Tensor]] = objective
        self.progress = Progress()
        self.best: Weights = {}
        self.best_training_only: Weights = {}
        self.average = WeightAverage(objective.model, self.settings.averaging)
        self.pending_losses: list[dict[str, Tensor]] = []
        self.losses: list[dict[str, float]] = []  # since the last checkpoint
        self.clock = time.monotonic()

    def run(self) -> Progress:
        self._restore()
        if not self.settings.steps:
            self.objective.observe_base_classes("after_training")
        self._save()
        if ranks.world_size() > 1:
            # Buffers stay equal by themselves, since batch statistics are shared.
            self.compute_losses = DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=True
            )
        read_every = 1 if self.objective.model.device.type == "cpu" else _GPU_STEPS_BETWEEN_READS
        progress, steps = self.progress, self.settings.steps
        with _deferred_interrupt() as interrupted, track("Training", steps, progress.step) as advance:
            while progress.step < steps:
                self._step()
                stop = ranks.any_rank(interrupted.is_set() or time.monotonic() > self.deadline)
                save = stop or self._checkpoint_is_due()
                if not save and len(self.pending_losses) < read_every:
                    continue
                losses = self._read_losses()
                advance(len(losses), f"loss {fmean(sum(each.values()) for each in self.losses[-50:]):.3f}")
                accuracy = self._checkpoint() if save else None
                self._call_callbacks(losses, accuracy)
                if stop and progress.step < steps:
                    log.warning(f"Stopped and saved at step {progress.step}. Add --resume to continue.")
                    if interrupted.is_set():
                        raise KeyboardInterrupt
                    break
        return progress

    def _validation_is_due(self) -> bool:
        step, settings = self.progress.step, self.settings
        # Only the last stage is validated: earlier ones are pretraining, whose weights are never the ones to keep.
        if self.validation is None or self.objective.span(step - 1) is not self.objective.spans[-1]:
            return False
        return step == settings.steps or step % settings.validate_every == 0

    def _checkpoint_is_due(self) -> bool:
        step, settings = self.progress.step, self.settings
        ends = step in (settings.steps, self.objective.span(step - 1).steps.stop)
        return ends or step % settings.checkpoint_every == 0 or self._validation_is_due()

    def _learning_rate(self, step: int) -> float:
        _, steps, settings = self.objective.span(step)
        return learning_rate(settings, step - steps.start, len(steps))

    def _call_callbacks(self, losses: list[dict[str, float]], accuracy: float | None) -> None:
        """Report the latest steps' ``losses``, and the ``accuracy`` that was measured after the last of them."""
        for step, of_step in enumerate(losses, start=self.progress.step - len(losses) + 1):
            for callback in self.callbacks:
                callback(
                    TrainingStep(
                        step=step,
                        total_steps=self.record.earlier_steps + step,
                        losses=dict(of_step),
                        learning_rate=self._learning_rate(step - 1),
                        validation_accuracy=accuracy if step == self.progress.step else None,
                    )
                )

    def _new_optimizer(self, settings: Optimizer) -> torch.optim.Optimizer:
        return build_optimizer(self.objective.model.encoder, self.objective, settings)

    def _step(self) -> None:
        step = self.progress.step
        stage, steps, settings = span = self.objective.span(step)
        seed_generators(self.objective.model.device, step_seed(self.record.seed, self.record.earlier_steps + step))
        if step == steps.start:
            self.objective.begin(span)
        if step in (0, steps.start):
            self.optimizer = self._new_optimizer(settings)
        self.objective.set_modes(stage)
        for group in self.optimizer.param_groups:
            group["lr"] = group["factor"] * self._learning_rate(step)
        losses = self.compute_losses(step)
        self.optimizer.zero_grad()
        total = torch.stack(list(losses.values())).sum()
        if not total.requires_grad:
            raise FewsightError(
                f"Nothing can learn from step {step + 1}: the backbone is frozen, and the head has no weights."
            )
        total.backward()
        if stage.freeze == "backbone":
            self.objective.model.encoder.zero_grad()  # without a gradient, a weight is not decayed either
        if settings.clip_value:
            torch.nn.utils.clip_grad_value_(self.objective.parameters(), settings.clip_value)
        if settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.objective.parameters(), settings.clip_norm)
        self.optimizer.step()
        self.pending_losses.append({name: loss.detach() for name, loss in losses.items()})
        self.progress.step += 1
        self.average.update(self.progress.step - max(0, steps.start))

    def _read_losses(self) -> list[dict[str, float]]:
        """Fetch and check the losses that are still on the device."""
        for step, losses in enumerate(self.pending_losses, start=self.progress.step - len(self.pending_losses) + 1):
            means = ranks.all_reduce(torch.stack(list(losses.values()))) / ranks.world_size()
            self.losses.append(dict(zip(losses, means.tolist(), strict=True)))
            if not math.isfinite(sum(self.losses[-1].values())):
                raise self._diverged(f"the loss is NaN or infinite at step {step}")
        read = self.losses[-len(self.pending_losses) :]
        self.pending_losses.clear()
        return read

    def _checkpoint(self) -> float | None:
        """Extend the history, keep the weights if they are the best, and save. Gives the accuracy, if it was due."""
        progress, validate, accuracy = self.progress, self._validation_is_due(), None
        if not all(tensor.isfinite().all() for tensor in self.objective.state_dict().values()):
            raise self._diverged(f"the weights are NaN or infinite at step {progress.step}")
        with self.average.applied():
            if validate or progress.step == self.settings.steps:
                self.objective.observe_base_classes("after_training")
            if validate and self.validation is not None:
                accuracy = self.validation(self.objective.model)
        if accuracy is not None:
            # The next run of a schedule must go on from the last weights, whether or not they are the best.
            if progress.best_accuracy is None or accuracy >= progress.best_accuracy or not self.settings.ends_schedule:
                progress.best_accuracy = accuracy
                self._keep_as_best()
            log.info(f"Step {progress.step}: validation {accuracy:.2f}% (best {progress.best_accuracy:.2f}%)")
        means = {name: fmean(losses[name] for losses in self.losses) for name in self.losses[0]}
        progress.history.append(HistoryEntry(step=progress.step, losses=means, validation_accuracy=accuracy))
        self.losses.clear()
        self._save()
        return accuracy

    def _keep_as_best(self) -> None:
        self.progress.best_step = self.progress.step
        with self.average.applied():
            self.best = copied_weights(self.objective.model)
        self.best_training_only = {
            f"{name}.{key}": value
            for name, layer in self.objective.training_only_layers()
            if name != "teacher" or not self.settings.ends_schedule
            for key, value in copied_weights(layer).items()
        }

    def _save(self) -> None:
        if self.progress.best_accuracy is None:
            self._keep_as_best()  # until something is validated, the latest weights are the best guess
        now = time.monotonic()
        self.progress.seconds += now - self.clock
        self.clock = now
        groups = {
            "latest": self.objective.state_dict(),
            "best": self.best,
            "best_training_only": self.best_training_only,
            "average": self.average.weights,
            "optimizer": optimizer_tensors(self.optimizer),
        }
        files = self.objective.model.backbone_files
        ranks.on_rank_zero(lambda: self.folder.save(self.record, self.progress, groups, files))

    def _restore(self) -> None:
        if checkpoint := ranks.on_rank_zero(self.folder.load):
            self.progress, groups = checkpoint
            load_weights(self.objective, groups.get("latest", {}), self.folder.checkpoint_file)
            if self.progress.step:
                self.optimizer = self._new_optimizer(self.objective.span(self.progress.step - 1).optimizer)
            restore_optimizer(self.optimizer, groups.get("optimizer", {}))
            self.best, self.average.weights = groups["best"], groups.get("average", {})
            self.best_training_only = groups.get("best_training_only", {})
            log.info(f"Resuming at step {self.progress.step} of {self.settings.steps}.")

    def _diverged(self, what: str) -> FewsightError:
        saved = self.progress.history[-1].step if self.progress.history else 0
        return FewsightError(
            f"{self.folder.path}: {what}. The checkpoint from step {saved} is intact. "
            "Start a new run with a lower optimizer.learning_rate, or optimizer.clip_norm."
        )


@contextmanager
def tensorboard_callback(folder: Path) -> Iterator[Callback]:
    """A callback that writes TensorBoard files. Curves are drawn against ``total_steps``, so a chain's join up."""
    from torch.utils.tensorboard import SummaryWriter  # an optional dependency

    writer = None

    def write(report: TrainingStep) -> None:
        nonlocal writer
        # After a crash, the steps since the last checkpoint are done again, and their old points must go.
        writer = writer or SummaryWriter(str(folder), purge_step=report.total_steps)
        scalars = {f"loss/{name}": loss for name, loss in report.losses.items()}
        scalars |= {"loss": sum(report.losses.values()), "learning_rate": report.learning_rate}
        if report.validation_accuracy is not None:
            scalars["validation_accuracy"] = report.validation_accuracy
        for tag, value in scalars.items():
            writer.add_scalar(tag, value, report.total_steps)

    try:
        yield write
    finally:
        if writer is not None:
            writer.close()


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into an event, so that the step can finish and be saved. A second one acts at once."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def note(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
