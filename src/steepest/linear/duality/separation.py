"""Detection of an objective without a minimiser (Albert and Anderson 1984).

The logistic loss, softmax and the deviance of a zero count decrease towards an asymptote. No
minimiser exists if some direction of the unpenalised parameters moves some rows along their
asymptotes and leaves the other rows' losses unchanged. Near the infimum those rows have almost no
loss, and the direction is the part of the parameters that the other rows do not determine.
"""

from typing import NamedTuple

import numpy as np

from steepest.formulas.losses import LogisticLoss, Loss, PoissonLoss, SoftmaxLoss, TweedieLoss
from steepest.kernels.rows import Array
from steepest.linear.duality.design import Design
from steepest.linear.duality.differencing import create_design
from steepest.linear.duality.normal_equations import NormalEquations
from steepest.linear.duality.row_duals import Curvature, ExponentialDuals
from steepest.linear.objective import Objective, Point, sum_losses

MAX_PROJECTIONS = 10
SCORE_TOLERANCE = 1e-5  # a smaller change of a score counts as none
NULL_SPACE_TOLERANCE = 1e-10  # of an eigenvalue, relative to the diagonal
LIMIT_DISTANCE = 1e6  # a change of a score after which its derivative underflows


class Separation(NamedTuple):
    """A direction of recession, and the limit of the scores along it."""

    columns: Array  # whose coefficients diverge; empty if only an intercept does
    design: Design
    limit_scores: Array
    loss_decrease: float


def has_asymptote(loss: Loss) -> bool:
    return isinstance(loss, (LogisticLoss, SoftmaxLoss, PoissonLoss, TweedieLoss))


def find_separation(
    objective: Objective, point: Point, gap: float, rng: np.random.Generator
) -> Separation | None:
    """Search among the rows whose weighted derivative is at most `gap`."""
    dataset, params = objective.dataset, objective.get_raw_params(point)
    sample_size = max(2000, 20 * dataset.column_count, dataset.row_count // 64)
    if 3 * sample_size < dataset.row_count or not objective.can_hold_scores(len(params)):
        # Usually the other rows of a sample already determine every parameter.
        sample = dataset.sample_rows(
            min(sample_size, objective.count_sample_rows(len(params))), rng
        )
        search = _DirectionSearch(objective, create_design(objective, sample), params, gap)
        change = search.project_params() / np.append(objective.scaling.scale, 1.0)
        if search.saturated_mask.mean() < 1 and not np.abs(change).max() > SCORE_TOLERANCE:
            return None
    return _DirectionSearch(objective, create_design(objective, dataset), params, gap).run_search()


class _DirectionSearch:
    def __init__(self, objective: Objective, design: Design, params: Array, gap: float) -> None:
        self.objective, self.design, self.params, loss = objective, design, params, objective.loss
        l2, l1, self.lower_bound = objective.raw_penalty
        is_free = (l2 == 0) & (l1 == 0) & design.active_mask
        self.free_mask = is_free & (params > self.lower_bound)
        self.scores, self.is_weighted = design.compute_scores(params), design.weights > 0
        derivatives = ExponentialDuals(loss, design, self.scores).values
        self.saturated_mask = np.abs(derivatives) * design.weights <= gap
        self.signs = design.y if isinstance(loss, LogisticLoss) else -1.0
        if isinstance(loss, SoftmaxLoss):
            self.saturated_mask &= design.y != np.arange(len(params))
        elif not isinstance(loss, LogisticLoss):
            self.saturated_mask &= design.y == 0

    def project_params(self) -> Array:
        """Project the free parameters onto the null space of the unsaturated rows."""
        weights = 1.0 * (~self.saturated_mask & self.is_weighted)
        counts = np.maximum(weights.sum(axis=1, keepdims=True), 1)
        curvature = Curvature(weights, weights / counts if len(self.params) > 1 else None)
        equations = NormalEquations(self.design, len(self.params))
        equations.factorize_system(curvature, np.where(self.free_mask, 0.0, np.inf))
        # A parameter that no unsaturated row depends on is in the null space.
        direction: Array = self.params * self.free_mask
        for _ in range(2):
            scores = curvature.multiply_scores(self.design.multiply_params(direction))
            direction -= equations.solve_system(self.design.combine_rows(scores), 1e-16)[0]
        if len(direction) > 1:  # softmax is invariant to a common change of all classes
            is_shiftable = self.free_mask.all(axis=0) & (self.lower_bound < 0)
            direction -= np.median(direction, axis=0) * is_shiftable
        return direction

    def run_search(self) -> Separation | None:
        design, loss = self.design, self.objective.loss
        for _ in range(MAX_PROJECTIONS):
            if not (self.saturated_mask & self.is_weighted).any():
                return None
            direction = self.project_params()
            change = design.multiply_params(direction)
            if len(direction) > 1:
                change -= np.take_along_axis(change, design.y.astype(int), 1)
            margins = self.signs * change * self.is_weighted
            if not margins[self.saturated_mask].max() > 1:
                return None
            is_violated = self.saturated_mask & (margins < -SCORE_TOLERANCE)
            sizes = direction / np.append(self.objective.scaling.scale, 1.0)
            is_infeasible = sizes < self.lower_bound - SCORE_TOLERANCE
            if not (is_violated.any() or is_infeasible.any()):
                break
            self.saturated_mask &= ~is_violated
            self.free_mask &= ~is_infeasible
        else:
            return None
        if np.abs(margins[~self.saturated_mask]).max(initial=0) > SCORE_TOLERANCE:
            return None
        limit = self.scores + self.signs * LIMIT_DISTANCE * (margins > SCORE_TOLERANCE)
        y, weights = design.loss_vectors
        before, after = (sum_losses(loss, y, weights, z.ravel()) for z in (self.scores, limit))
        sizes = np.abs(sizes[:, :-1]).max(axis=0)
        columns = np.flatnonzero(sizes > max(1e-3 * sizes.max(initial=0), SCORE_TOLERANCE))
        return Separation(columns[np.argsort(-sizes[columns])], design, limit, before - after)
