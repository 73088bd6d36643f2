"""The exact optimal transport between small sets."""

import numpy as np
import torch
from torch import Tensor

from fewsight.accel import enabled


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
