"""The rows nearest a breakpoint of a piecewise loss, and the tangents of the other rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import Dataset, Sums
from steepest.formulas.losses import Loss, PiecewiseLoss
from steepest.kernels.passes import StatisticsBuffers, score_rows, write_derivatives
from steepest.kernels.rows import Array
from steepest.kernels.vectors import copy_padded
from steepest.linear.objective import (
    NO_SUMS,
    Objective,
    PassAccumulator,
    PassSums,
    Point,
    ScoredBlock,
    evaluate_loss_and_gradient,
)


def compute_derivatives(loss: Loss, y: Array, scores: Array) -> Array:
    write_derivatives(loss, y, scores, derivatives := np.empty(len(y)))
    return derivatives


@dataclass
class TopKRows:
    """The `count` rows of highest priority among `row_count`. `+` appends the following rows."""

    count: int
    row_count: int
    indices: Array
    priorities: Array

    def __post_init__(self) -> None:
        if len(self.indices) > self.count:
            top = np.argpartition(self.priorities, -self.count)[-self.count :]
            self.indices, self.priorities = self.indices[top], self.priorities[top]

    def __add__(self, other: TopKRows) -> TopKRows:
        indices = np.concatenate([self.indices, self.row_count + other.indices])
        priorities = np.concatenate([self.priorities, other.priorities])
        return TopKRows(self.count, self.row_count + other.row_count, indices, priorities)

    def extend_indices(self, indices: Array) -> Array:
        """Return `indices` and the top other rows, up to `count` in total."""
        ranked = self.indices[np.argsort(-self.priorities, kind="stable")]
        return np.union1d(indices, ranked[~np.isin(ranked, indices)][: self.count - len(indices)])


class ActiveSetSelector(PassAccumulator):
    """Ranks the rows by their distance to a breakpoint, divided by their norm.

    Rows whose derivative at `candidate` differs from the one in this pass rank first.
    """

    def __init__(self, objective: Objective, count: int, candidate: Array | None = None) -> None:
        self.exact_loss, self.padded_scaling = objective.piecewise_loss, objective.padded_scaling
        self.candidate = None if candidate is None else objective.scaling.params_to_raw(candidate)
        self.count, self.result_size = count, 8 * count

    def create_buffers(self, row_count: int) -> StatisticsBuffers:
        return StatisticsBuffers(*self.padded_scaling, squared_norms=np.empty(row_count))

    def sum_block(self, block: ScoredBlock) -> Sums:
        (X, y, weights, offset), loss, scores, buffers = block
        exact = self.exact_loss
        priorities = -exact.compute_breakpoint_distance(y, scores) / np.sqrt(buffers.squared_norms)
        if self.candidate is not None:
            coef, bias = copy_padded(self.candidate[:, :-1]), self.candidate[:, -1].copy()
            score_rows(X, 0, offset, coef, bias, new_scores := np.empty(len(y)))
            change = compute_derivatives(exact, y, new_scores)
            change -= compute_derivatives(loss, y, scores)
            violation = np.abs(change) * exact.compute_breakpoint_distance(y, new_scores)
            priorities = np.where(violation > 0, violation, priorities)
        indices = np.flatnonzero(weights) if len(weights) else np.arange(len(y))
        return [TopKRows(self.count, len(y), indices, priorities[indices])]


class LinearLowerBound(NamedTuple):
    """The tangents of the rows' losses, with the derivatives of `smoothed_loss` at `params`."""

    objective: Objective
    smoothed_loss: PiecewiseLoss
    params: Array

    def run_pass(self, dataset: Dataset, accumulator: PassAccumulator = NO_SUMS) -> PassSums:
        loss, raw_params = self.smoothed_loss, self.objective.scaling.params_to_raw(self.params)
        return evaluate_loss_and_gradient(dataset, loss, loss, raw_params, accumulator)

    def sum_inactive_rows(self, total: PassSums, active_rows: Dataset) -> tuple[Array, float]:
        """Return the raw gradient of the other rows' tangents, and their value at `params`."""
        objective, active = self.objective, self.run_pass(active_rows)
        squares = total.squared_derivatives - active.squared_derivatives
        if not squares > 1e-13 * total.squared_derivatives:  # their derivatives are all zero
            return np.zeros(self.params.shape), 0.0
        exact_loss = objective.piecewise_loss
        excess = self.smoothed_loss.smoothing_parameter - exact_loss.smoothing_parameter
        value = (total.loss - active.loss + excess * squares / 2) / objective.total_weight
        gradient = (total.gradient - active.gradient) / objective.total_weight
        return gradient * objective.scaling.active_mask, value

    def compute_inactive_gap(
        self, point: Point, active_rows: Dataset, gradient: Array, value: float
    ) -> float:
        """Return the other rows' loss at `point` minus their tangents, with its rounding error."""
        objective, scaling, loss = self.objective, self.objective.scaling, self.objective.loss
        active = evaluate_loss_and_gradient(
            active_rows, loss, loss, scaling.params_to_raw(point.params)
        )
        other_loss = point.objective - objective.penalty.compute_value(point.params)
        other_loss -= active.loss / objective.total_weight
        value += float(np.vdot(gradient, scaling.params_to_raw(point.params - self.params)))
        return max(other_loss - value, 0.0) + 1e-15 * point.objective
