"""The head of Gaussian discriminant analysis beside CLIP."""

from collections.abc import Iterator

from pydantic import PositiveFloat
from torch import Tensor

from fewsight.methods.base import ClassTexts, State, Traits, register_head
from fewsight.methods.ops.vectors import class_means, identity_like, solve, unit, zero_masked
from fewsight.methods.zeroshot import Folds, ZeroShot, ZeroShotSettings, cross_validate, real_shots_first

_ALPHA_POWERS = range(-6, 7)  # cross-validation tries these powers of √10 as factors of the settings' α
_NO_SPREAD = 1e-8


class GDASettings(ZeroShotSettings):
    alpha: PositiveFloat = 0.1
    folds: Folds = 5


@register_head("gda")
class GDA(ZeroShot):
    """Zero-shot scores, plus linear discriminant analysis of the shots with a shrunk covariance.

    Wang et al., "A Hard-to-Beat Baseline for Training-free CLIP-based Adaptation" (2024).
    https://arxiv.org/abs/2402.04087

    It also has the settings of `ZeroShot`.

    Args:
        alpha: The weight of the discriminant.
        folds: The number of cross-validation folds on the shots for choosing α; 0 turns that off.
    """

    Settings = GDASettings

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits(needs_names=True, classwise=False, ordered=self.settings.folds > 0)

    def fit_with_names(self, support: Tensor, mask: Tensor, texts: ClassTexts) -> State:
        shots, mask = real_shots_first(unit(support), mask)
        names, powers = texts.scale * texts.vectors, shots.new_tensor(_ALPHA_POWERS)
        grid = self.settings.alpha * 10 ** (powers / 2)

        def candidates(kept: Tensor, queries: Tensor) -> Iterator[Tensor]:
            weights, bias = _discriminant(shots, kept)
            by_names, by_shots = queries @ names.mT, queries @ weights.mT + bias
            return (by_names + alpha * by_shots for alpha in grid)

        # Ties go to the value nearest to the configured one.
        alpha = grid[cross_validate(candidates, shots, mask, self.settings.folds, -powers.abs()), None, None]
        weights, bias = _discriminant(shots, mask)
        return {"weights": names + alpha * weights, "bias": alpha * bias}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return super().score(state, queries) + state["bias"]


def _discriminant(shots: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Weights [E, N, C] and biases [E, 1, N], under the precision C · (scatter + tr(scatter) / (n − 1) · I)⁻¹."""
    means = class_means(shots, mask)
    centre = means.mean(1, keepdim=True)
    within = zero_masked(shots - means[:, :, None], mask).flatten(1, 2)
    overall = zero_masked(shots - centre[:, :, None], mask).flatten(1, 2)
    # With one shot a class there is no within-class scatter, so the total scatter replaces it.
    rows = within.where(within.square().sum((1, 2), keepdim=True) > _NO_SPREAD, overall)
    ridge = rows.square().sum((1, 2), keepdim=True).clamp_min(_NO_SPREAD) / (mask.sum((1, 2), keepdim=True) - 1)
    # Measuring from the centre changes all of a query's scores alike, and keeps them small enough for float32.
    offsets, (count, width) = means - centre, rows.shape[1:]
    if count < width:  # Woodbury's identity reduces the system to one row for each shot
        gram = rows @ rows.mT
        weights = (offsets - solve(gram + ridge * identity_like(gram), rows @ offsets.mT).mT @ rows) / ridge
    else:
        scatter = rows.mT @ rows
        weights = solve(scatter + ridge * identity_like(scatter), offsets.mT).mT
    return width * weights, -width * (weights * (means + centre)).sum(2)[:, None] / 2
