"""The head of MixtFSL."""

import math

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.recipe import Stage
from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.descent import adam, take_rows
from fewsight.methods.ops.vectors import list_shots, unit
from fewsight.methods.shared import CountOrZero, VectorHead, VectorSettings, Width, soft_cross_entropy, starting_weights


class MixtFSLSettings(VectorSettings):
    components: Width = 15
    base_temperature: PositiveFloat = 0.025
    base_margin: NonNegativeFloat = 0.01
    temperature: PositiveFloat = 0.2
    margin: NonNegativeFloat = 0.001
    steps: CountOrZero = 200
    rate: PositiveFloat = 1e-3


class Mixture(nn.Linear):
    """Cosines [B, classes × components] to all components, class after class."""

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(unit(input), unit(self.weight))


@register_head("mixtfsl")
class MixtFSL(VectorHead):
    """Training with several learned components for each base class, then a cosine layer fitted to the shots.

    Afrasiyabi et al., "Mixture-based Feature Space Learning for Few-shot Image Classification" (2021).
    https://openaccess.thecvf.com/content/ICCV2021/papers/Afrasiyabi_Mixture-Based_Feature_Space_Learning_for_Few-Shot_Image_Classification_ICCV_2021_paper.pdf

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        components: The components of each base class.
        base_temperature: Divides the cosines in training.
        base_margin: The angular margin in training.
        temperature: Divides the cosines of the layer that is fitted to the shots.
        margin: The angular margin of that fit.
        steps: The Adam steps of that fit.
        rate: The learning rate of that fit.
    """

    Settings = MixtFSLSettings
    traits = Traits(classwise=False, ordered=True, trained_into_the_backbone=True)

    def base_classifier(self, classes: int) -> nn.Module:
        return Mixture(self.width, classes * self.settings.components, bias=False)

    def base_loss(
        self, classifier: nn.Module, inputs: Tensor, labels: Tensor, stage: Stage, teacher_logits: Tensor | None
    ) -> Tensor:
        """Without a teacher, the paper's first stage; with one, which makes the assignments, its second."""
        settings = self.settings
        cosines = classifier(inputs)
        nearest = self.assign(cosines if teacher_logits is None else teacher_logits, labels)
        assigned = F.one_hot(nearest, cosines.shape[1])

        def loss(cosines: Tensor, one_hot: Tensor, excluded: Tensor | None = None) -> Tensor:
            logits = _with_margin(cosines, one_hot, settings.base_margin) * stage.sharpness / settings.base_temperature
            if excluded is not None:
                logits = logits.masked_fill(excluded, -1e9)
            return soft_cross_entropy(logits, one_hot).mean()

        if teacher_logits is not None:
            return loss(cosines, assigned)
        components = unit(classifier.get_parameter("weight").detach()).unflatten(0, (-1, settings.components))
        centres = unit(components.mean(1))
        assignment_loss = loss(cosines, assigned, excluded=assigned.sum(0) == 0)
        return assignment_loss + loss(unit(inputs) @ centres.T, F.one_hot(labels, len(centres)))

    def assign(self, cosines: Tensor, labels: Tensor) -> Tensor:
        """The nearest component [B] among those of each image's own class."""
        own = take_rows(cosines.unflatten(1, (-1, self.settings.components)), labels[:, None])[:, 0]
        return labels * self.settings.components + own.argmax(-1)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        settings = self.settings
        shots, labels = list_shots(unit(support.detach()), mask)

        def loss(weights: Tensor) -> Tensor:
            logits = _with_margin(shots @ unit(weights).mT, labels, settings.margin) / settings.temperature
            return (soft_cross_entropy(logits, labels).sum(1) / mask.sum((1, 2))).sum()

        return {"directions": unit(adam(starting_weights(labels, self.width), loss, settings.steps, settings.rate))}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return unit(queries) @ state["directions"].mT / self.settings.temperature


def _with_margin(cosines: Tensor, one_hot: Tensor, margin: float) -> Tensor:
    """Add an angular margin to the true class, where its angle is under 90°."""
    widened = cosines * math.cos(margin) - (1 - cosines.square()).clamp_min(1e-7).sqrt() * math.sin(margin)
    return torch.where((one_hot > 0) & (cosines > 0), widened, cosines)
