"""Exact optimal transport between small sets, by successive shortest paths."""

from typing import Any

import numpy as np

from fewsight.accel.threads import compiled, parallel_for

_TOLERANCE = 1e-12


def shortest_path_flows(cost: np.ndarray, supply: np.ndarray, demand: np.ndarray) -> np.ndarray:
    """The flows [P, A, B] for contiguous float64 ``cost`` [P, A, B], ``supply`` [P, A] and ``demand`` [P, B]."""
    count, rows, columns = cost.shape
    flow = np.zeros(cost.shape)
    parallel_for(_solve_all, [cost, supply.copy(), demand.copy(), flow], count, 100 * rows * rows * columns)
    return flow


@compiled
def _solve_all(cost: Any, supply: Any, demand: Any, flow: Any, start: int, stop: int) -> None:
    for p in range(start, stop):
        if np.isfinite(cost[p].sum() + supply[p].sum() + demand[p].sum()):
            _solve(cost[p], supply[p], demand[p], flow[p])
        else:
            flow[p] = np.nan


@compiled
def _solve(cost: Any, supply: Any, demand: Any, flow: Any) -> None:
    """Solve one problem. The dual potentials keep every reduced cost non-negative, and zero on edges with flow."""
    rows, columns = cost.shape
    row_potential, potential = np.zeros(rows), np.zeros(columns)
    row_distance, distance, settled = np.empty(rows), np.empty(columns), np.empty(columns, np.bool_)
    previous_row, previous_column = np.empty(columns, np.int64), np.empty(rows, np.int64)
    for source in range(rows):
        while supply[source] > _TOLERANCE:
            # Dijkstra, forwards along any edge and backwards along those with flow, to a column with unmet demand.
            row_distance[:], distance[:], settled[:] = np.inf, np.inf, False
            end, reach = -1, 0.0
            while end < 0 or demand[end] <= _TOLERANCE:
                for i in range(rows):
                    if row_distance[i] == np.inf and (i == source if end < 0 else flow[i, end] > 0):
                        row_distance[i], previous_column[i] = reach, end
                        for j in range(columns):
                            through = reach + cost[i, j] - row_potential[i] - potential[j]
                            if through < distance[j] and not settled[j]:
                                distance[j], previous_row[j] = through, i
                end, reach = -1, np.inf
                for j in range(columns):
                    if distance[j] < reach and not settled[j]:
                        end, reach = j, distance[j]
                if end < 0:
                    return  # only the rounding error between total supply and total demand remains
                settled[end] = True
            for i in range(rows):
                if row_distance[i] < np.inf:
                    row_potential[i] += reach - row_distance[i]
            for j in range(columns):
                if settled[j]:
                    potential[j] -= reach - distance[j]
            amount, i = min(supply[source], demand[end]), previous_row[end]
            while i != source:
                amount = min(amount, flow[i, previous_column[i]])
                i = previous_row[previous_column[i]]
            supply[source] -= amount
            demand[end] -= amount
            while end >= 0:
                i = previous_row[end]
                flow[i, end] += amount
                end = previous_column[i]
                if end >= 0:
                    flow[i, end] -= amount
