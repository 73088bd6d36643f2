"""The head of LP++."""

from collections.abc import Iterator

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from fewsight.methods.base import ClassTexts, State, Traits, register_head
from fewsight.methods.ops.vectors import list_shots, unit
from fewsight.methods.shared import Count
from fewsight.methods.zeroshot import Folds, ZeroShot, ZeroShotSettings, cross_validate, real_shots_first

_MOMENTUM = 0.9
_STEPS_PER_BLEND_STEP = 10
_TINY = 1e-12


class LPPlusPlusSettings(ZeroShotSettings):
    steps: Count = 300
    text_weight: NonNegativeFloat = 250.0
    folds: Folds = 5


@register_head("lpplusplus")
class LPPlusPlus(ZeroShot):
    """LP++: a linear probe in which a class's weights are a learned vector plus a learned multiple of its text's.

    Huang et al., "LP++: A Surprisingly Strong Linear Probe for Few-Shot CLIP" (2024).
    https://arxiv.org/abs/2404.02285

    It also has the settings of `ZeroShot`.

    Args:
        steps: The number of full-batch gradient steps. The learning rates follow from the shots.
        text_weight: The multiples start at this times the mean cosine of a shot with its own class's text.
        folds: The number of cross-validation folds on the shots for early stopping; 0 turns that off.
    """

    Settings = LPPlusPlusSettings

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits(needs_names=True, classwise=False, ordered=self.settings.folds > 0)

    def fit_with_names(self, support: Tensor, mask: Tensor, texts: ClassTexts) -> State:
        shots, mask = real_shots_first(unit(support.detach()), mask)

        def candidates(kept: Tensor, queries: Tensor) -> Iterator[Tensor]:
            return (queries @ weights.mT + bias for weights, bias in self._descend(shots, kept, texts.vectors))

        # Ties go to the latest step.
        stop = cross_validate(candidates, shots, mask, self.settings.folds, torch.arange(0.0, self.settings.steps))
        path = self._descend(shots, mask, texts.vectors)
        weights, bias = next(path)
        for step, (later_weights, later_bias) in enumerate(path, start=1):
            going = (step <= stop)[:, None, None]
            weights, bias = later_weights.where(going, weights), later_bias.where(going, bias)
        return {"weights": weights, "bias": bias}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return super().score(state, queries) + state["bias"]

    def _descend(self, shots: Tensor, mask: Tensor, texts: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The whole weights [E, N, C] and the biases [E, 1, N] after each step."""
        points, labels = list_shots(shots, mask)
        count, cosines = labels.sum((1, 2), keepdim=True), points @ texts.mT
        # The rates are the inverses of bounds on the loss's curvature.
        gram = points @ points.mT if points.shape[1] < points.shape[2] else points.mT @ points
        rate = 4 * count / torch.linalg.eigvalsh(gram)[:, -1, None, None].clamp_min(_TINY)
        blend_rate = count / (4 * cosines.square().sum(1, keepdim=True).amax(2, keepdim=True)).clamp_min(_TINY)

        own_cosines = (cosines * labels).sum(1, keepdim=True) / labels.sum(1, keepdim=True)
        blend = self.settings.text_weight * own_cosines.mean(2, keepdim=True).expand_as(own_cosines)
        vectors, bias = labels.mT @ points, torch.zeros_like(blend)
        vector_velocity, bias_velocity, blend_gradient = map(torch.zeros_like, (vectors, bias, blend))
        shares, weights = labels.sum(2, keepdim=True) / count, vectors + blend.mT * texts
        for step in range(1, self.settings.steps + 1):
            errors = shares * ((points @ weights.mT + bias).softmax(2) - labels)
            vector_velocity = _MOMENTUM * vector_velocity + errors.mT @ points
            bias_velocity = _MOMENTUM * bias_velocity + errors.sum(1, keepdim=True)
            vectors, bias = vectors - rate * vector_velocity, bias - rate * bias_velocity
            # As in the authors' code, this sum is never reset.
            blend_gradient = blend_gradient + (errors * cosines).sum(1, keepdim=True)
            if step % _STEPS_PER_BLEND_STEP == 0:
                blend = blend - blend_rate * blend_gradient
            weights = vectors + blend.mT * texts
            yield weights, bias
