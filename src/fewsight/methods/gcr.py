"""The head of GCR.

The paper also trains on the novel classes' shots, through a generator. That is outside the usual protocol, so here a
novel class's row of the table is the mean of its shots, which is how the paper initialises it.
"""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fewsight.core.features import FeatureShape
from fewsight.methods.base import Lesson, State, Traits, episode_loss, register_head
from fewsight.methods.ops.vectors import class_means, squared_distances
from fewsight.methods.shared import Count, VectorHead, VectorSettings, Width


class GCRSettings(VectorSettings):
    base_classes: Count = 64
    hidden_width: Width = 512
    temperature: PositiveFloat = 1.0
    registration_temperature: PositiveFloat = 1.0


@register_head("gcr")
class GCR(VectorHead):
    """Global class representations: prototypes are rebuilt from a table of classes. Trains on base classes only.

    Li, Luo et al., "Few-Shot Learning with Global Class Representations" (2019).
    https://arxiv.org/abs/1908.05257

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        base_classes: The rows of the table. Training fills this in.
        hidden_width: The width of the space in which a class is registered.
        temperature: Divides the logits.
        registration_temperature: Divides the logits of the registration.
    """

    Settings = GCRSettings
    traits = Traits(needs_training=True, classwise=False, observes_base="before_episodes")

    def __init__(self, shape: FeatureShape, settings: GCRSettings) -> None:
        super().__init__(shape, settings)
        hidden = settings.hidden_width
        self.table = nn.Parameter(torch.randn(settings.base_classes, self.width))
        self.of_episode: nn.Module = nn.Sequential(nn.Linear(self.width, hidden), nn.BatchNorm1d(hidden), nn.ReLU())
        self.of_table: nn.Module = nn.Sequential(nn.Linear(self.width, hidden), nn.BatchNorm1d(hidden), nn.ReLU())
        self.of_table.load_state_dict(self.of_episode.state_dict())  # so that a mean starts nearest to its own row

    @torch.no_grad()
    def observe_base(self, means: Tensor) -> None:
        self.table.copy_(means)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        means = class_means(support, mask)
        table = torch.cat([self.table.expand(len(means), -1, -1), means], 1)
        return {"prototypes": self.register(means, table).softmax(-1) @ table}

    def register(self, means: Tensor, table: Tensor) -> Tensor:
        """Logits [E, N, rows] of each class's mean for the rows of a table [E or 1, rows, D]."""
        projected = self.of_episode(means.flatten(0, 1)).unflatten(0, means.shape[:2])
        rows = self.of_table(table.flatten(0, 1)).unflatten(0, table.shape[:2])
        return -squared_distances(projected, rows) / self.settings.registration_temperature

    def score(self, state: State, queries: Tensor) -> Tensor:
        return -squared_distances(queries, state["prototypes"]) / self.settings.temperature

    def training_losses(self, lesson: Lesson) -> dict[str, Tensor]:
        registration = self.register(class_means(lesson.support, lesson.mask), self.table[None])
        logits = self.score({"prototypes": registration.softmax(-1) @ self.table}, lesson.queries)
        return {
            "episode": episode_loss(logits, lesson.targets),
            "registration": episode_loss(registration, lesson.classes),
        }
