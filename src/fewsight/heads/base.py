"""The interface of every method.

E episodes, N classes, K shot slots, Q queries; F is the shape of one image's embedding.
"""

from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar, Literal, Protocol

from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.config.schema import Stage
from fewsight.core.errors import FewsightError
from fewsight.core.features import Features, FeatureShape
from fewsight.core.registry import Registry
from fewsight.core.settings import Settings

State = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What callers may assume about a head."""

    transductive: bool = False
    """A query's scores depend on the other queries: they are never chunked, and results say so."""
    classwise: bool = True
    """A class's score depends on no other class, so classes can be scored a few at a time."""
    needs_training: bool = False
    """The head has weights of its own, and is of no use until they are trained."""
    reads_pixels: bool = False
    """The head runs the network itself, so ready features are of no use to it."""
    most_ways: int | None = None
    """The head has weights for this many classes, and takes no more."""
    ordered: bool = False
    """Scores depend on the order of the classes or of their shots."""


class Network(Protocol):
    """The backbone, for a head that runs it itself."""

    def weights(self) -> dict[str, Tensor]: ...

    def run(
        self,
        pixels: Tensor,
        weights: dict[str, Tensor] | None = None,
        statistics: slice | None = None,
        second_order: bool = False,
    ) -> Features:
        """``weights`` stand in for the network's own. BatchNorm takes its ``statistics`` from these of the images."""


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """One training step's episodes. The first four fields are the arguments of ``Head.losses``."""

    support: Tensor
    mask: Tensor
    queries: Tensor
    targets: Tensor
    support_pixels: Tensor
    """[E, N, K, 3, S, S]."""
    classes: Tensor
    """Each way's number among the base classes [E, N]."""
    base_classifier: nn.Module
    progress: float
    """From 0 to 1 through the stage."""


class Head(nn.Module):
    """A few-shot method on top of a backbone. Override ``fit`` and ``score``; keep no episode on ``self``.

    The first line of a subclass's docstring is its entry in ``fewsight list methods``.
    """

    Settings: ClassVar[type[Settings]] = Settings
    uses_base_classifier: ClassVar[bool] = False
    """``training_losses`` needs one, even without an ordinary batch."""
    observes_base: Literal["never", "before_episodes", "after_training"] = "never"
    """When training calls ``observe_base``."""
    trained_into_the_backbone: ClassVar[bool] = False
    """The method is mostly how its backbone is trained, so on another backbone it would be a different one."""
    divisible: ClassVar[bool] = True
    """Processes may divide a step's episodes. Not so if ``training_losses`` draws random numbers for them."""

    def __init__(self, shape: FeatureShape, settings: Any) -> None:
        super().__init__()
        self.shape = shape
        self.settings = settings

    @property
    def traits(self) -> Traits:
        return self.traits_with()

    def traits_with(self, **changes: Any) -> Traits:
        """The traits that follow from the head's weights and from what it reads, with some others."""
        found = {"needs_training": any(True for _ in self.parameters()), "reads_pixels": self.reads != "features"}
        return Traits(**found | changes)

    @property
    def reads(self) -> Literal["features", "both", "pixels"]:
        """What ``embed`` needs. For "pixels" alone, the backbone is not run before it."""
        return "features"

    def bind(self, network: Network) -> None:
        """Called once, after the constructor."""
        self._network = (network,)  # in a tuple, so that its weights do not count as the head's

    @property
    def network(self) -> Network:
        return self._network[0]

    @property
    def averages_over_queries(self) -> bool:
        """Whether each loss is a mean over the queries, so that processes can divide those between them."""
        return type(self).losses is Head.losses and type(self).training_losses is Head.training_losses

    def embed(self, features: Features) -> Tensor:
        """All the work that depends on one image alone: features of B images -> [B, *F]."""
        return features.pooled

    def fit(self, support: Tensor, mask: Tensor) -> State:
        """``support`` [E, N, K, *F] -> all that ``score`` needs to know of it.

        ``mask`` [E, N, K] is true for real shots, of which each class has at least one.
        """
        raise NotImplementedError

    def score(self, state: State, queries: Tensor) -> Tensor:
        """``queries`` [E, Q, *F] -> logits [E, Q, N]."""
        raise NotImplementedError

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Named, weighted losses, which training adds up. ``targets`` [E, Q] are each query's way."""
        return {"episode": episode_loss(self(support, mask, queries), targets)}

    def training_losses(self, lesson: Lesson) -> dict[str, Tensor]:
        """Override this in place of ``losses`` for a loss that needs more than the episodes."""
        return self.losses(lesson.support, lesson.mask, lesson.queries, lesson.targets)

    def base_input(self, features: Features) -> Tensor:
        """What the base classifier reads of B images."""
        return features.pooled

    def base_classifier(self, classes: int) -> nn.Module:
        """A new layer from ``base_input`` to logits over all training classes. Only training keeps it."""
        return nn.Linear(self.shape.channels, classes)

    def base_loss(
        self, classifier: nn.Module, inputs: Tensor, labels: Tensor, stage: Stage, taught: Tensor | None
    ) -> Tensor:
        """The loss of an ordinary batch. ``taught`` is what the stage's teacher makes of it, if there is one."""
        return F.cross_entropy(stage.sharpness * classifier(inputs), labels, label_smoothing=stage.label_smoothing)

    def observe_base(self, means: Tensor) -> None:
        """``means`` [classes, *F] are the training classes' mean embeddings."""

    def forward(self, support: Tensor, mask: Tensor, queries: Tensor) -> Tensor:
        return self.score(self.fit(support, mask), queries)

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        """About the size of ``score``'s largest tensor for one query and one class. Chunks are cut by it."""
        return shots * prod(embedding)


def pixels_of(features: Features) -> Tensor:
    if features.pixels is None:
        raise FewsightError("This head needs the images themselves, and not only their features.")
    return features.pixels


def episode_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy of logits [E, Q, N] against targets [E, Q]."""
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


HEADS: Registry[type[Head]] = Registry("method")
register_head = HEADS.register
