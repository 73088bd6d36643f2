"""The schema of a training recipe, and the division of a run's steps into stages.

docs/recipes.md explains each key.
"""

from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
)
from pydantic_core import PydanticCustomError

from fewsight.core.errors import FewsightError
from fewsight.core.settings import USER_INPUT, Settings

Fraction = Annotated[float, Field(gt=0, le=1)]
_MAX_STEPS = 10**8


def _at_most(limit: int) -> AfterValidator:
    """An upper limit that applies only to user input, so that runs stored before the limit existed still open."""

    def within(count: int, info: ValidationInfo) -> int:
        if count > limit and info.context == USER_INPUT:
            raise PydanticCustomError("too_large", f"Input should be at most {limit:,}")
        return count

    return AfterValidator(within)


StepCount = Annotated[NonNegativeInt, _at_most(_MAX_STEPS)]


def added_field(default: Any, **constraints: Any) -> Any:
    """A field for a key that was added after a release. Its ``default`` must give the released behaviour.

    A key at its default is left out of every dump, so recipe digests, and the folder names made from them, do not
    change.
    """
    return Field(default, exclude_if=lambda value: value == default, **constraints)


class Preprocessing(Settings):
    """Resizing, cropping and normalisation of a network's input."""

    image_size: int = Field(32, ge=1, le=4096)
    crop_fraction: float = Field(1.0, ge=0.25, le=1)
    resize: Literal["short_side", "stretch"] = "short_side"
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)

    @property
    def decoded_size(self) -> int:
        """The side of the stored square image. The network sees a crop of side ``image_size`` from it."""
        return round(self.image_size / self.crop_fraction)


class Data(Preprocessing):
    """The recipe's ``[data]`` table: preprocessing, and how to split a folder that has no splits."""

    split_seed: NonNegativeInt = 0
    val_share: float = Field(0.16, ge=0, lt=0.5)
    test_share: float = Field(0.2, ge=0, lt=0.5)

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.model_dump(include=set(Preprocessing.model_fields)))


class Augment(Settings):
    """The recipe's ``[augment]`` table."""

    crop: Literal["centre", "shift", "resized", "resized_from_file"] = "shift"
    shift: float = Field(0.125, ge=0, le=0.5)
    smallest_area: Fraction = 0.08
    flip: bool = True
    jitter: float = Field(0.0, ge=0, le=1)
    erase: float = Field(0.0, ge=0, le=1)

    @property
    def changes_images(self) -> bool:
        return self.crop != "centre" or self.flip or self.jitter > 0 or self.erase > 0


NO_AUGMENTATION = Augment(crop="centre", flip=False)


class Part(Settings):
    """The ``[backbone]`` or ``[head]`` table. Keys other than ``name`` are checked against that class's settings."""

    model_config = ConfigDict(extra="allow")

    name: str


class Train(Settings):
    """The recipe's ``[train]`` table."""

    steps: StepCount = 1000
    start_from: str = added_field("")
    schedule_steps: StepCount = added_field(0)
    schedule_start: StepCount | None = added_field(None)
    episodes_per_step: Annotated[PositiveInt, _at_most(10_000)] = 1
    ways: Annotated[int, Field(ge=2), _at_most(100_000)] = 5
    shots: Annotated[PositiveInt, _at_most(100_000)] = 1
    queries: Annotated[PositiveInt, _at_most(100_000)] = 15
    base_batch: Annotated[NonNegativeInt, _at_most(1_000_000)] = 0
    base_pass: Literal["shared", "separate"] = "shared"
    base_on_queries: bool = False
    base_weight: PositiveFloat = 1.0
    averaging: float = Field(0.0, ge=0, lt=1)
    validate_every: StepCount = 500
    validation_episodes: Annotated[PositiveInt, _at_most(100_000)] = 200
    checkpoint_every: Annotated[PositiveInt, _at_most(_MAX_STEPS)] = 100

    @property
    def schedule_length(self) -> int:
        """The number of steps that the stages and the learning rate schedule span."""
        return self.schedule_steps or self.steps

    @property
    def ends_schedule(self) -> bool:
        """Whether this run reaches the end of its schedule, or leaves the rest to a later run."""
        return (self.schedule_start or 0) + self.steps >= self.schedule_length


class Optimizer(Settings):
    """The recipe's ``[optimizer]`` table."""

    name: Literal["sgd", "adam", "rmsprop", "muon"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    momentum: float = Field(0.9, ge=0, lt=1)
    beta2: float = Field(0.999, ge=0, lt=1)
    backbone_factor: PositiveFloat = 1.0
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 0.0
    clip_value: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "steps", "constant"] = "cosine"
    warmup: float = Field(0.0, ge=0, lt=1)
    milestones: tuple[Fraction, ...] = ()
    decay: Fraction = 0.5
    first_decay: Fraction | None = None


class Stage(Settings):
    """One stage of a run. ``optimizer`` and ``augment`` override keys of the recipe's tables of those names."""

    share: PositiveFloat = 1.0
    episodes: bool = True
    batch: bool = True
    freeze: Literal["nothing", "statistics", "backbone"] = "nothing"
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    sharpness: PositiveFloat = 1.0
    rotated: float = Field(0.0, ge=0, le=1)
    turned_classes: float = added_field(0.0, ge=0, le=0.75)
    mixup: NonNegativeFloat = 0.0
    teacher: Literal["none", "copy", "distil"] = "none"
    distil_weight: Fraction = 0.5
    distil_temperature: PositiveFloat = 4.0
    optimizer: dict[str, Any] = Field(default_factory=dict)
    augment: dict[str, Any] = added_field({})


class ExperimentSettings(Settings):
    """How ``fewsight experiment`` adapts the recipe to a table, as the method's paper does. ``train`` ignores it."""

    one_model: bool = False
    epochs: int | None = Field(None, ge=1, le=1_000_000)
    at_shots: dict[PositiveInt, dict[str, Any]] = Field(default_factory=dict)
    choose: dict[str, list[Any]] = Field(default_factory=dict)


class Recipe(Settings):
    """A complete training configuration."""

    description: str = ""
    backbone: Part
    head: Part
    data: Data = Data()
    augment: Augment = Augment()
    train: Train = Train()
    optimizer: Optimizer = Optimizer()
    stages: tuple[Stage, ...] = Field((), max_length=100)
    experiment: ExperimentSettings = Field(ExperimentSettings(), exclude=True)


class Span(NamedTuple):
    """A stage with its steps and optimiser settings.

    ``steps`` count from this run's first step. If the run covers only part of its schedule, they can lie outside it.
    """

    stage: Stage
    steps: range
    optimizer: Optimizer


def stage_augment(recipe: Recipe, stage: Stage) -> Augment:
    """The recipe's augmentation, with the stage's overrides."""
    return Augment(**recipe.augment.model_dump() | stage.augment) if stage.augment else recipe.augment


def usable_stages(recipe: Recipe) -> list[Stage]:
    """The stages that have a loss. If ``train.base_batch`` is 0, stages that use only the base batch are dropped."""
    stages = list(recipe.stages or [Stage()])
    if not recipe.train.base_batch:
        stages = [stage.model_copy(update={"batch": False}) for stage in stages]
    if usable := [stage for stage in stages if stage.episodes or stage.batch]:
        return usable
    raise FewsightError("The recipe has no loss: it trains on the base batch alone, and train.base_batch is 0.")


def plan_stages(recipe: Recipe) -> list[Span]:
    """The stages that get at least one step of the schedule."""
    stages = usable_stages(recipe)
    ends = [0, *accumulate(stage.share for stage in stages)]
    length, first = recipe.train.schedule_length, recipe.train.schedule_start or 0
    edges = pairwise(round(length * end / ends[-1]) - first for end in ends)
    return [
        Span(stage, range(start, stop), Optimizer(**recipe.optimizer.model_dump() | stage.optimizer))
        for stage, (start, stop) in zip(stages, edges, strict=True)
        if stop > start
    ]
