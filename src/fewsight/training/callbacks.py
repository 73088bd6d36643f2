"""What a run tells its watchers after each step, and the watcher that writes TensorBoard files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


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


Watcher = Callable[[TrainingStep], object]


@contextmanager
def tensorboard_watcher(folder: Path) -> Iterator[Watcher]:
    """Curves are drawn against ``total_steps``, so those of a chain join up."""
    from torch.utils.tensorboard import SummaryWriter  # an extra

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
