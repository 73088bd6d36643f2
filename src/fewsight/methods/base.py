"""The interface of every method: ``Head``, its ``Traits``, and the inputs of its hooks.

Shapes are written with E episodes, N classes, K shot slots and Q queries. F is the shape of one image's embedding.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import wraps
from inspect import isfunction
from math import prod
from typing import Any, ClassVar, Literal, Protocol, Self, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.errors import FewsightError
from fewsight.core.features import Features, FeatureShape
from fewsight.core.recipe import Stage
from fewsight.core.registry import Registry
from fewsight.core.settings import Settings
from fewsight.methods.ops.regions import Region, grid_regions

State = dict[str, Tensor]
Method = TypeVar("Method", bound=Callable[..., Any])
HeadClass = TypeVar("HeadClass", bound="type[Head]")

HEADS: "Registry[type[Head]]" = Registry("method")
TEMPLATE = "a photo of {}."
_DEVICE_TYPES = ("cpu", "cuda", "mps")
_FULL_PRECISION_HOOKS = (
    "embed",
    "fit",
    "fit_with_names",
    "score",
    "losses",
    "training_losses",
    "base_input",
    "base_loss",
)
# Attributes that used to declare traits. Ignoring one would change a head's training in silence, so they are refused.
_REMOVED_FLAGS = {
    "uses_base_classifier": "uses_base_classifier=...",
    "observes_base": "observes_base=...",
    "trained_into_the_backbone": "trained_into_the_backbone=...",
    "divisible": "divisible=...",
    "averages_over_queries": "averages_over_queries=...",
    "reads": "reads_pixels=..., reads_features=...",
}


def without_autocast(method: Method) -> Method:
    """Run `method` with autocast switched off, and with its half-precision arguments converted to float32.

    Heads are cheap beside the backbone, and their solvers, kernels and distances are unreliable in half precision.
    """

    @wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        for device_type in _DEVICE_TYPES:
            if torch.is_autocast_enabled(device_type):
                with torch.autocast(device_type, enabled=False):
                    return run(*map(full_precision, args), **full_precision(kwargs))
        return method(*args, **kwargs)

    return cast(Method, run)


def full_precision(value: Any) -> Any:
    """`value` with its half-precision tensors as float32, also inside a dict or a dataclass."""
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in (torch.float16, torch.bfloat16) else value
    if isinstance(value, dict):
        return {name: full_precision(item) for name, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):  # Features, Lesson and ClassTexts
        return replace(value, **full_precision(vars(value)))
    return value


@dataclass(frozen=True)
class ClassTexts:
    """Text embeddings of the class names, from the text encoder of a model such as CLIP or SigLIP.

    Args:
        vectors: One unit vector for each class, in the space of the pooled image vectors. `Head.fit_with_names` gets
            [E, N, C], and `score_episode` takes [N, C].
        scale: What the model multiplies the cosine of an image and a text by. CLIP's is 100.

    Example:
        ```python
        head = fewsight.make_head("zeroshot", fewsight.FeatureShape(8, 1, 1))
        texts = fewsight.ClassTexts(F.normalize(torch.randn(2, 8)), scale=100.0)
        logits = fewsight.score_episode(head, torch.randn(2, 8), ["bolt", "nut"], torch.randn(5, 8), texts)
        ```
    """

    vectors: Tensor
    scale: float = 100.0

    def of(self, index: Any) -> Self:
        """The texts at `vectors[index]`, such as those of each episode's classes."""
        return replace(self, vectors=self.vectors[index])

    def to(self, target: Any) -> Self:
        """The same texts on another device, or in another type."""
        return replace(self, vectors=self.vectors.to(target))


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What training, evaluation and the classifier may assume about a head.

    A head declares them as `traits`: a class attribute, or a property if they depend on its settings. The contract
    suite checks the traits that describe scores.

    Args:
        transductive: A query's scores depend on the other queries. Queries are then never scored in chunks, results
            are marked, and the head cannot be exported.
        classwise: A class's score depends on no other class, so classes can be scored a few at a time.
        ordered: Scores depend on the order of the classes or of their shots.
        most_ways: The head has weights for this many classes and refuses more. `None` sets no limit.
        needs_training: The head is of no use until its own weights are trained, so it cannot be put on a backbone
            that was trained without it.
        trained_into_the_backbone: The method is mostly a way to train the backbone, so users are warned when they
            put its head on another one.
        needs_names: The head learns from its classes' names, so it is fitted by `fit_with_names`, on a backbone that
            has a text encoder. It has no recipe.
        reads_pixels: The head runs the backbone itself, through `Head.network`, so precomputed features are not enough.
        reads_features: `embed` uses the backbone's output. If it does not, the backbone is not run before `embed`,
            which gets only the pixels.
        uses_base_classifier: `training_losses` uses `Lesson.base_classifier`, so training builds one even if the
            recipe has no base batch.
        observes_base: When training calls `observe_base` with the base classes' mean embeddings.
        divisible: Several processes may divide a step's episodes between them. Declare `False` if the losses draw
            random numbers for all episodes at once, or run the backbone on them.
        averages_over_queries: Each loss is a mean over the queries, so processes may divide those too. `None` means
            that this holds unless the head overrides `losses` or `training_losses`.
        support_passes: About how many times a training step runs the backbone on each support image. It serves only
            to estimate the cost of an experiment.

    Example:
        ```python
        class Propagation(fewsight.Head):
            traits = fewsight.Traits(transductive=True, classwise=False)
        ```
    """

    transductive: bool = False
    classwise: bool = True
    ordered: bool = False
    most_ways: int | None = None
    needs_training: bool = False
    trained_into_the_backbone: bool = False
    needs_names: bool = False
    reads_pixels: bool = False
    reads_features: bool = True
    uses_base_classifier: bool = False
    observes_base: Literal["never", "before_episodes", "after_training"] = "never"
    divisible: bool = True
    averages_over_queries: bool | None = None
    support_passes: int = 1


class Network(Protocol):
    """The backbone's interface for a head that runs the backbone itself."""

    def weights(self) -> dict[str, Tensor]:
        """The backbone's parameters by name."""

    def run(
        self,
        pixels: Tensor,
        weights: dict[str, Tensor] | None = None,
        statistics: slice | None = None,
        second_order: bool = False,
    ) -> Features:
        """The features of normalised `pixels` [B, 3, S, S].

        `weights` replace the network's own. With `statistics`, BatchNorm uses the statistics of that slice of images.
        `second_order` says that the result will be differentiated twice.
        """


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """The episodes of one training step, as `Head.training_losses` receives them.

    Args:
        support: The shots' embeddings [E, N, K, *F].
        mask: True for the real shots [E, N, K].
        queries: The queries' embeddings [E, Q, *F].
        targets: Each query's class index, from 0 to N − 1 [E, Q].
        support_pixels: The shots as the backbone's normalised input [E, N, K, 3, S, S].
        classes: Each class's index among the base classes [E, N].
        base_classifier: The layer that `Head.base_classifier` made.
        progress: How far the current stage of training has come, from 0 to 1.

    Example:
        ```python
        class WithGlobalLoss(fewsight.Head):
            traits = fewsight.Traits(uses_base_classifier=True)

            def training_losses(self, lesson: fewsight.Lesson):
                logits = lesson.base_classifier(lesson.queries).flatten(0, 1)
                labels = lesson.classes.gather(1, lesson.targets).flatten()
                return super().training_losses(lesson) | {"global": F.cross_entropy(logits, labels)}
        ```
    """

    support: Tensor
    mask: Tensor
    queries: Tensor
    targets: Tensor
    support_pixels: Tensor
    classes: Tensor
    base_classifier: nn.Module
    progress: float


class Head(nn.Module):
    """A few-shot method on top of a backbone.

    A subclass overrides `fit` and `score`; every other hook is optional. It keeps nothing of an episode on `self`, and
    takes a batch of episodes at once. Shapes are written with E episodes, N classes, K shot slots and Q queries, and F
    is the shape of one image's embedding. Under `torch.autocast`, a head's hooks still run in float32.

    The first line of a subclass's docstring is its entry in `fewsight list methods`.

    Args:
        shape: The size of the backbone's map for one image.
        settings: An instance of the class's `Settings`, whose fields are the keys of a recipe's `[head]` table.

    Example:
        ```python
        @fewsight.register_head("dot")
        class Dot(fewsight.Head):
            def fit(self, support, mask):
                sums = support.where(mask[..., None], 0).sum(2)
                return {"means": sums / mask.sum(2, keepdim=True)}

            def score(self, state, queries):
                return queries @ state["means"].mT


        fewsight.check_head("dot")
        ```
    """

    Settings: ClassVar[type[Settings]] = Settings

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        refuse_removed_flags(cls.__name__, dir(cls))
        for name in _FULL_PRECISION_HOOKS:
            if isfunction(hook := vars(cls).get(name)):
                setattr(cls, name, without_autocast(hook))

    def __init__(self, shape: FeatureShape, settings: Any) -> None:
        super().__init__()
        self.shape = shape
        self.settings = settings

    @property
    def traits(self) -> Traits:
        """The head's traits. Override this with a `Traits` object, or with a property that gives one."""
        return self.traits_with()

    def traits_with(self, **changes: Any) -> Traits:
        """`Traits(**changes)`, in which `needs_training` holds by default if the head has any parameter."""
        return replace(Traits(needs_training=any(True for _ in self.parameters())), **changes)

    def bind(self, network: Network) -> None:
        """Receive the backbone. This is called once, after the constructor."""
        self._network = (network,)  # in a tuple, so that its weights do not count as the head's

    @property
    def network(self) -> Network:
        """The backbone, for a head that `reads_pixels`: `network.run(pixels)` gives `Features`."""
        return self._network[0]

    def embed(self, features: Features) -> Tensor:
        """Embed each image by itself. Evaluation does this once, and reuses the result in all episodes.

        Args:
            features: The backbone's output for B images.

        Returns:
            The embeddings [B, *F]. By default they are the pooled vectors.
        """
        return features.pooled

    def fit(self, support: Tensor, mask: Tensor) -> State:
        """Learn the classes of each episode.

        Args:
            support: The shots' embeddings [E, N, K, *F]. An empty slot may hold anything, even NaN.
            mask: True for the real shots [E, N, K]. Each class has at least one.

        Returns:
            Named tensors that hold all that `score` needs to know of the shots.
        """
        if self.traits.needs_names:
            raise FewsightError(f"{type(self).__name__} needs the text vectors of its classes' names.")
        raise NotImplementedError

    def fit_with_names(self, support: Tensor, mask: Tensor, texts: ClassTexts) -> State:
        """Override this in place of `fit`, and declare `needs_names`, to learn from the classes' names too.

        Args:
            support: As for `fit`.
            mask: As for `fit`.
            texts: The unit text vectors of each episode's classes [E, N, C], and the model's scale.
        """
        return self.fit(support, mask)

    @property
    def templates(self) -> Sequence[str]:
        """The prompt templates whose mean embedding represents a class in an evaluation. `{}` marks its name."""
        return (TEMPLATE,)

    def score(self, state: State, queries: Tensor) -> Tensor:
        """Score queries against the classes.

        Args:
            state: What `fit` returned.
            queries: The queries' embeddings [E, Q, *F].

        Returns:
            Logits [E, Q, N].
        """
        raise NotImplementedError

    @without_autocast
    def forward(self, support: Tensor, mask: Tensor, queries: Tensor, texts: ClassTexts | None = None) -> Tensor:
        """`fit`, or `fit_with_names` if there are `texts`; then `score`."""
        state = self.fit(support, mask) if texts is None else self.fit_with_names(support, mask, texts)
        return self.score(state, queries)

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        """About the size of `score`'s largest tensor for one query and one class. It sets the size of query chunks."""
        return shots * prod(embedding)

    # Training

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Named, weighted losses, which training adds up. `targets` [E, Q] are the queries' class indices."""
        return {"episode": episode_loss(self(support, mask, queries), targets)}

    def training_losses(self, lesson: Lesson) -> dict[str, Tensor]:
        """Override this in place of `losses` for a loss that needs more than the episodes."""
        return self.losses(lesson.support, lesson.mask, lesson.queries, lesson.targets)

    def base_input(self, features: Features) -> Tensor:
        """The base classifier's input for B images."""
        return features.pooled

    def base_classifier(self, classes: int) -> nn.Module:
        """A new layer from `base_input` to logits over all base classes. Only training uses it."""
        return nn.Linear(self.shape.channels, classes)

    @without_autocast
    def base_loss(
        self, classifier: nn.Module, inputs: Tensor, labels: Tensor, stage: Stage, teacher_logits: Tensor | None
    ) -> Tensor:
        """The loss of a base batch. `teacher_logits` are those of the stage's teacher, if it has one."""
        return F.cross_entropy(stage.sharpness * classifier(inputs), labels, label_smoothing=stage.label_smoothing)

    def observe_base(self, means: Tensor) -> None:
        """Receive the base classes' mean embeddings [classes, *F], at the moment that `traits.observes_base` names."""

    # Explanations

    def explain_scores(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        """Named logits [E, Q, N] of the head's parts. An explanation shows a Grad-CAM map of each."""
        return {}

    def explain_attention(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        """Named weights [E, Q, N, H, W] of a query's positions, for each class. An explanation shows them as maps."""
        return {}

    def explain_regions(self, embeddings: Tensor) -> Tensor | None:
        """The vectors [B, T, D] of T regions of each image, if the head matches regions.

        An explanation then draws lines between the regions whose cosines are highest.
        """
        return None

    def region_boxes(self) -> list[Region]:
        """Where those T regions lie: for each, its box and a name for its scale. By default, the map's cells.

        A box is (left, top, right, bottom), as fractions of the image's side.
        """
        return grid_regions(self.shape.height)


def refuse_removed_flags(head: str, attributes: Collection[str]) -> None:
    if flags := [spelling for flag, spelling in _REMOVED_FLAGS.items() if flag in attributes]:
        raise FewsightError(
            f"{head} declares traits as separate attributes, which fewsight no longer reads. "
            f"Replace them with traits = fewsight.Traits({', '.join(flags)})."
        )


def pixels_of(features: Features) -> Tensor:
    """The backbone's input, for a head that runs the backbone itself."""
    if features.pixels is None:
        raise FewsightError("This head needs the images themselves, and not only their features.")
    return features.pixels


def episode_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy of logits [E, Q, N] against targets [E, Q]."""
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def register_head(name: str) -> Callable[[HeadClass], HeadClass]:
    """Give a `Head` subclass the name by which recipes, commands and saved models refer to it.

    Registering a name again replaces the earlier class, so a notebook's cell can be run twice.

    Args:
        name: The method's name, as in `--set head.name=NAME`.

    Returns:
        A class decorator.

    Raises:
        FewsightError: If a built-in method has that name.

    Example:
        ```python
        @fewsight.register_head("medoid")
        class Medoid(fewsight.Head): ...
        ```
    """

    def decorate(head_class: HeadClass) -> HeadClass:
        HEADS.add(name, head_class, defined_as=head_class)
        return head_class

    return decorate


def score_in_chunks(
    head: Head, state: State, queries: Tensor, size: int, fetch: Callable[[Tensor], Tensor] = lambda chunk: chunk
) -> Tensor:
    """``head.score`` on at most ``size`` queries at a time, unless the head needs to see them all."""
    chunks: Iterable[Tensor] = [queries] if head.traits.transductive else queries.split(size, dim=1)
    return torch.cat([head.score(state, fetch(chunk)) for chunk in chunks], dim=1)
