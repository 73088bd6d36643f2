"""A moving average of a model's weights, which is validated and kept in place of the latest ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


class Average:
    """Of weights and BatchNorm's statistics alike. With a ``decay`` of 0 it holds nothing and changes nothing."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.weights: dict[str, Tensor] = {}

    def update(self, steps: int) -> None:
        """After that many steps of a stage. Until the decay takes over, this is their plain mean."""
        if self.decay and steps == 1:
            self.weights = copied_weights(self.model)
        elif self.decay:
            for name, latest in self.model.state_dict().items():
                mean = self.weights[name] = self.weights[name].to(latest.device)
                if latest.is_floating_point():
                    mean.lerp_(latest, max(1 - self.decay, 1 / steps))

    @contextmanager
    def in_the_model(self) -> Iterator[None]:
        """What the model learns of the base classes meanwhile stays with the average."""
        if not self.weights:
            yield
            return
        latest = copied_weights(self.model)
        self.model.load_state_dict(self.weights)
        yield
        self.weights = copied_weights(self.model)
        self.model.load_state_dict(latest)


def copied_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}
