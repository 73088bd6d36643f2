"""Every key of a recipe. docs/recipes.md explains them."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fewsight.core.settings import Settings

Share = Annotated[float, Field(gt=0, le=1)]


class Preprocessing(Settings):
    """How an image becomes a network's input."""

    image_size: int = Field(32, ge=1, le=4096)
    crop_fraction: float = Field(1.0, ge=0.25, le=1)
    resize: Literal["short_side", "stretch"] = "short_side"
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)

    @property
    def decoded_size(self) -> int:
        """The side of the square that is kept of each image; the network sees ``image_size`` of it."""
        return round(self.image_size / self.crop_fraction)


class Data(Preprocessing):
    split_seed: NonNegativeInt = 0
    val_share: float = Field(0.16, ge=0, lt=0.5)
    test_share: float = Field(0.2, ge=0, lt=0.5)

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.model_dump(include=set(Preprocessing.model_fields)))


class Augment(Settings):
    crop: Literal["centre", "shift", "resized"] = "shift"
    shift: float = Field(0.125, ge=0, le=0.5)
    smallest_area: Share = 0.08
    flip: bool = True
    jitter: float = Field(0.0, ge=0, le=1)
    erase: float = Field(0.0, ge=0, le=1)


class Part(Settings):
    """A registered backbone or head. Its other keys are checked against that class's own settings."""

    model_config = ConfigDict(extra="allow")

    name: str


class Train(Settings):
    steps: NonNegativeInt = 1000
    episodes_per_step: PositiveInt = 1
    ways: int = Field(5, ge=2)
    shots: PositiveInt = 1
    queries: PositiveInt = 15
    base_batch: NonNegativeInt = 0
    base_pass: Literal["shared", "separate"] = "shared"
    base_on_queries: bool = False
    base_weight: PositiveFloat = 1.0
    averaging: float = Field(0.0, ge=0, lt=1)
    validate_every: NonNegativeInt = 500
    validation_episodes: PositiveInt = 200
    checkpoint_every: PositiveInt = 100


class Optimizer(Settings):
    name: Literal["sgd", "adam", "rmsprop", "muon"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    momentum: float = Field(0.9, ge=0, lt=1)
    beta2: float = Field(0.999, ge=0, lt=1)
    backbone_factor: PositiveFloat = 1.0
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 0.0
    clip_value: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "steps"] = "cosine"
    warmup: float = Field(0.0, ge=0, lt=1)
    milestones: tuple[Share, ...] = ()
    decay: Share = 0.5
    first_decay: Share | None = None


class Stage(Settings):
    """A part of the run. ``optimizer`` holds the keys that differ from the recipe's own table."""

    share: PositiveFloat = 1.0
    episodes: bool = True
    batch: bool = True
    freeze: Literal["nothing", "statistics", "backbone"] = "nothing"
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    sharpness: PositiveFloat = 1.0
    rotated: float = Field(0.0, ge=0, le=1)
    mixup: NonNegativeFloat = 0.0
    teacher: Literal["none", "copy", "distil"] = "none"
    distil_weight: Share = 0.5
    distil_temperature: PositiveFloat = 4.0
    optimizer: dict[str, Any] = Field(default_factory=dict)


class Recipe(Settings):
    description: str = ""
    backbone: Part
    head: Part
    data: Data = Data()
    augment: Augment = Augment()
    train: Train = Train()
    optimizer: Optimizer = Optimizer()
    stages: tuple[Stage, ...] = ()
