"""Dual coordinate ascent on sparse rows, for many classes in one sweep.

The method is that of Shalev-Shwartz and Zhang (2013). It needs an L2 weight on every column. The
intercepts have a proximal term that is centred on their values after the previous sweep.
"""

import math
from collections.abc import Iterator

import numpy as np

from steepest.datasets.threads import map_ordered
from steepest.formulas.losses import SoftmaxLoss
from steepest.kernels.coordinate_descent import JointDualState, run_joint_dual_steps
from steepest.kernels.rows import Array, ScaledRows
from steepest.kernels.sgd import shuffle_indices
from steepest.linear.driver import DualStart, LinearSolver
from steepest.linear.duality.certificate import Candidate
from steepest.linear.objective import Objective
from steepest.linear.passes import allocate_outputs, is_large_pass, transpose_into
from steepest.linear.solvers.dual_ascent import (
    INTERCEPT_FRACTION,
    estimate_sensitivity,
    has_small_sensitivity,
    has_stalled,
)
from steepest.linear.stopping import StoppingCriterion
from steepest.optimize.loop import IterationState

MAX_STALLED_SWEEPS = 12  # in which the gap has not halved
MAX_SWEEPS = 40  # between two evaluations
GROUP_CLASSES = 8  # one AVX2 register


def supports_joint_sweeps(objective: Objective, class_count: int) -> bool:
    # A fit sweeps several times, so it justifies compiling at a smaller size than a pass does.
    return is_large_pass(objective.dataset, 8 * class_count) and has_small_sensitivity(objective)


class JointDualAscent:
    """Sweeps for the classes from `first_class` on. They only propose a point, so use float32."""

    def __init__(
        self, objective: Objective, intercept: Array, first_class: int, rng: np.random.Generator
    ) -> None:
        rows, standard, count = (
            objective.dataset.materialize_rows(),
            objective.scaling,
            len(intercept),
        )
        self.objective, self.rng, self.gaps = objective, rng, list[float]()
        self.block = rows.replace_vectors(y=rows.y - first_class).to_block()
        self.stride = rows.get_max_rows_per_call(math.ceil(count / GROUP_CLASSES))
        # Steps use coordinates, if possible the raw ones, in which every L2 weight is `unit`.
        unit, _, standardize, columns = objective.problem.penalty
        self.scaling = standard._replace(scale=np.ones(rows.column_count))
        if standardize or columns or standard.shift.any():
            scale = standard.scale * np.sqrt(unit / objective.penalty.l2[:-1])
            self.scaling = standard._replace(scale=scale)
            X = ScaledRows(self.block.X, *self.scaling.get_padded_scaling())
            self.block = self.block._replace(X=X)
        duals = np.zeros((rows.row_count, count), np.float32)
        if isinstance(objective.loss, SoftmaxLoss):
            duals[np.arange(len(duals)), rows.y.astype(int)] = 1
        self.loss = (
            objective.loss if isinstance(objective.loss, SoftmaxLoss) else objective.piecewise_loss
        )
        self.state = JointDualState(
            duals,
            allocate_outputs(rows.column_count, count, np.float32),
            intercept.copy(),
            1 / (unit * objective.total_weight),
            INTERCEPT_FRACTION * estimate_sensitivity(objective) * standard.active_mask[-1],
        )
        self.order, self.intercept = np.arange(len(duals)), intercept.copy()

    @property
    def is_stalled(self) -> bool:
        return has_stalled(self.gaps, MAX_STALLED_SWEEPS)

    @property
    def expected_gap(self) -> float:
        """A sweep measures each row's gap before its step, so the result's gap is smaller."""
        previous, last = [0.0, *self.gaps][-2:]
        return last * math.sqrt(min(4 * last / previous, 1.0)) if previous > 0 < last else last

    def sweep_until(self, criterion: StoppingCriterion, gap_factor: float) -> None:
        """Stop once `gap_factor` times the expected gap meets `criterion`."""
        for _ in range(MAX_SWEEPS):
            tolerance = criterion.compute_dual_tolerance(self._sweep_rows())
            if gap_factor * self.expected_gap <= tolerance or self.is_stalled:
                return

    def _sweep_rows(self) -> float:
        """Step on every row in a random order, and return an estimate of the objective."""
        state, order, totals = self.state, self.order, np.zeros(2)
        buffers = np.empty(state.coef.shape[1], np.float32), np.empty((2, len(state.intercept)))
        shuffle_indices(order, self.rng.integers(2**64, dtype=np.uint64))
        for start in range(0, len(order), self.stride):
            indices = order[start : start + self.stride]
            totals += run_joint_dual_steps(self.block, indices, self.loss, state, *buffers)
        shift, self.intercept = state.intercept - self.intercept, state.intercept.copy()
        state.intercept[:] += shift
        totals[0] += float(np.vdot(state.coef, state.coef)) / (2 * state.step_scale)
        value, gap = totals / self.objective.total_weight
        self.gaps.append(float(gap))
        return float(value)

    def get_params(self) -> Array:
        """Return the parameters after the last sweep, in the objective's coordinates."""
        count, standard = len(self.intercept), self.objective.scaling
        params = np.empty((count, len(standard.active_mask)))
        transpose_into(self.state.coef[: len(standard.scale), :count], params[:, :-1])
        params[:, :-1] *= self.scaling.scale / standard.scale * standard.active_mask[:-1]
        params[:, -1] = self.intercept
        return params


def compute_dual_starts(
    objective: Objective, class_count: int, rng: np.random.Generator
) -> list[DualStart]:
    """Return a start for each class against the rest. Groups of classes run in parallel."""
    objective = objective.replace_dataset(objective.dataset.materialize_rows())
    criterion, first_classes = StoppingCriterion(objective, 1), range(0, class_count, GROUP_CLASSES)
    rngs, starts = rng.spawn(len(first_classes)), list[DualStart]()

    def solve_group(first_class: int) -> Iterator[DualStart]:
        count = min(GROUP_CLASSES, class_count - first_class)
        intercept = np.full(count, -1.0 * objective.scaling.active_mask[-1])
        ascent = JointDualAscent(
            objective, intercept, first_class, rngs[first_class // GROUP_CLASSES]
        )
        ascent.sweep_until(criterion, 1.0)
        return map(DualStart, ascent.get_params()[:, None], ascent.state.duals.T, strict=True)

    map_ordered(solve_group, first_classes, starts.extend, objective.dataset.n_jobs)
    return starts


class SoftmaxDualSolver(LinearSolver):
    """Each epoch sweeps the rows until the gap is expected to be small, then runs a pass."""

    name = "dual"

    def __init__(self, objective: Objective, rng: np.random.Generator, start: Candidate) -> None:
        self.objective, self.point, self.best_point = objective, start.point, start.point
        self.criterion = StoppingCriterion(objective, len(start.point.params))
        self.ascent = JointDualAscent(objective, objective.fit_class_priors(start.point), 0, rng)
        self.gap_factor = 1.0

    def get_handover(self) -> Candidate:
        return Candidate(self.best_point)

    def can_resume(self) -> bool:
        return self.criterion.tightening == 1

    def iterate_steps(self) -> Iterator[IterationState]:
        objective, ascent = self.objective, self.ascent
        while True:
            ascent.sweep_until(self.criterion, self.gap_factor)
            params = ascent.get_params()
            params -= params.mean(axis=0)  # the loss is invariant to that, and its optimum is zero
            self.point = point = objective.evaluate_at(params)
            self.best_point = min(self.best_point, point, key=lambda point: point.objective)
            self.gap = self._estimate_gap()
            yield objective.create_state(point, 1.0, self.gap)
            if self.gap <= self.criterion.compute_dual_tolerance(point.objective):
                return
            if ascent.is_stalled or not ascent.expected_gap > 0:
                self.handover_reason = f"the gap has not halved in {MAX_STALLED_SWEEPS} sweeps"
                return
            self.gap_factor = 2 * self.gap / ascent.expected_gap

    def _estimate_gap(self) -> float:
        """Return the bound from strong convexity, plus a Newton decrement for the intercepts."""
        gradient = self.point.gradient
        curvature = self.point.mean_squared_derivative / len(gradient) or math.inf
        weights = np.append(self.objective.penalty.l2[:-1], curvature)
        return float(np.sum(np.einsum("kj,kj->j", gradient, gradient) / weights)) / 2
