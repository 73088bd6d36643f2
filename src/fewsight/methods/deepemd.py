"""The head of DeepEMD, and its exact solver for optimal transport between small sets."""

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from fewsight.accel import enabled
from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, Traits, register_head
from fewsight.methods.ops.descent import damped_descent, mini_batches, take_rows
from fewsight.methods.ops.regions import pooling_matrix
from fewsight.methods.ops.vectors import class_means, list_shots, unit
from fewsight.methods.shared import Count, CountOrZero, soft_cross_entropy


class DeepEMDSettings(Settings):
    scale: PositiveFloat = 12.5
    largest_side: Count = 5
    passes: CountOrZero = 100
    batch: CountOrZero = 4
    rate: PositiveFloat = 0.1


@register_head("deepemd")
class DeepEMD(Head):
    """Earth mover's distance between two maps, solved exactly. With several shots, the class maps are fitted.

    Zhang et al., "DeepEMD: Few-Shot Image Classification with Differentiable Earth Mover's Distance" (2020).
    https://arxiv.org/abs/2003.06777

    Args:
        scale: Multiplies the logits.
        largest_side: A larger map is pooled down to this side.
        passes: The SGD epochs that fit the class maps to several shots; 0 keeps their mean.
        batch: The shots in each step of that fit; 0 takes all.
        rate: The learning rate of that fit.
    """

    Settings = DeepEMDSettings
    pooling: Tensor

    def __init__(self, shape: FeatureShape, settings: DeepEMDSettings) -> None:
        super().__init__(shape, settings)
        if shape.height > settings.largest_side:
            self.register_buffer("pooling", pooling_matrix(shape, settings.largest_side), persistent=False)

    @property
    def traits(self) -> Traits:
        fitted = self.settings.passes > 0
        return Traits(classwise=not fitted, ordered=fitted and self.settings.batch > 0)

    def embed(self, features: Features) -> Tensor:
        """-> descriptors [B, M, C]."""
        if self.shape.height <= self.settings.largest_side:
            return features.descriptors
        return self.pooling @ features.descriptors

    def fit(self, support: Tensor, mask: Tensor) -> State:
        settings = self.settings
        means = class_means(support, mask)
        if mask.shape[2] == 1 or not settings.passes:
            return {"maps": means}
        shots, labels = list_shots(support.detach(), mask)

        def losses(weights: list[Tensor], batch: Tensor) -> Tensor:
            logits = self.score({"maps": weights[0]}, take_rows(shots, batch))
            return soft_cross_entropy(logits, take_rows(labels, batch))

        batches = mini_batches(labels.sum(-1), settings.batch, settings.passes)
        (fitted,) = damped_descent([means], losses, batches, settings.rate)
        several_shots = (mask.sum(-1) > 1).any(1).view(-1, 1, 1, 1)
        # The fitted values, with the gradient of the means.
        return {"maps": torch.where(several_shots, means + (fitted - means.detach()), means)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        maps = state["maps"]
        centred = [unit(side - side.mean(-1, keepdim=True)) for side in (queries, maps)]
        cosines = torch.einsum("eqic,enjc->eqnij", *centred)
        with torch.no_grad():
            supply = _masses(torch.einsum("eqic,enc->eqni", queries, maps.mean(2)))
            demand = _masses(torch.einsum("enjc,eqc->eqnj", maps, queries.mean(2)))
        # With the flow held constant, the cosines' gradient is exact and the masses get none.
        return self.settings.scale * (optimal_flow(1 - cosines, supply, demand) * cosines).sum((3, 4))

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return 4 * min(self.shape.height, self.settings.largest_side) ** 4


def _masses(products: Tensor) -> Tensor:
    """The positions' weights. They sum to 1, where the paper's sum to M and its score is divided by M."""
    masses = products.relu() + 1e-3
    return masses / masses.sum(-1, keepdim=True)


def optimal_flow(cost: Tensor, supply: Tensor, demand: Tensor) -> Tensor:
    """The cheapest flow [..., A, B] with row sums ``supply`` [..., A] and column sums ``demand`` [..., B].

    The two must have the same total. It is solved on the CPU, and has no gradient.
    """
    rows, columns = cost.shape[-2:]
    flat = (cost.reshape(-1, rows, columns), supply.reshape(-1, rows), demand.reshape(-1, columns))
    problems = [part.detach().cpu().double().contiguous().numpy() for part in flat]
    if enabled("transport"):
        from fewsight.accel.transport import shortest_path_flows  # Numba is slow to import

        flow = shortest_path_flows(*problems)
    else:
        flow = np.stack([_linear_programme(*problem) for problem in zip(*problems, strict=True)])
    return torch.from_numpy(flow).to(cost.dtype).to(cost.device).view(cost.shape)


def _linear_programme(cost: np.ndarray, supply: np.ndarray, demand: np.ndarray) -> np.ndarray:
    from scipy.optimize import linprog  # slow to import

    if not np.isfinite(cost.sum() + supply.sum() + demand.sum()):
        return np.full(cost.shape, np.nan)
    rows, columns = cost.shape
    sums = np.vstack([np.eye(rows).repeat(columns, axis=1), np.tile(np.eye(columns), rows)])
    totals = np.concatenate([supply, demand * (supply.sum() / demand.sum())])  # the two differ by rounding
    return linprog(cost.ravel(), A_eq=sums, b_eq=totals).x.reshape(cost.shape)
