"""The stopping criterion of an automatic fit, and the estimate of its convergence rate."""

import math
from functools import cached_property

import numpy as np

from steepest.datasets.dataset import InMemoryDataset, Sums
from steepest.formulas.losses import (
    GammaLoss,
    PinballLoss,
    PoissonLoss,
    SquaredLoss,
    TweedieLoss,
    is_nonsmooth,
    is_piecewise,
)
from steepest.kernels.rows import Array
from steepest.linear.objective import Objective, Point
from steepest.options.linear_fields import DEFAULT_TOL
from steepest.options.losses import LOSS_REGISTRY

MAX_FULL_PRECISION_COST = 2**19  # of a pass
MAX_FULL_PRECISION_ROWS = 2000  # with a nonsmooth loss
MIN_FAST_REDUCTION = 30  # a step that divides the predicted decrease by less is slow
MAX_STALLED_ITERATIONS = 5
ZERO_FRACTION = 1e-12
TARGET_SAMPLE_SIZE = 500
MIN_TIGHTENING, MIN_TIGHTENING_WITHOUT_FALLBACK = 1e-3, 1e-9


class StoppingCriterion:
    """The optimality gap that counts as converged, and the smaller gaps that solvers aim for."""

    tightening = 1.0  # multiplies the solvers' target gaps after the certificate has failed

    def __init__(self, objective: Objective, output_count: int, is_coarse: bool = False) -> None:
        """A subproblem that `is_coarse` is solved only to the order of its sampling error."""
        self.objective, self.output_count, self.is_coarse = objective, output_count, is_coarse
        dataset, loss, tol = objective.dataset, objective.loss, objective.options.tol
        self.is_piecewise, self.is_nonsmooth = is_piecewise(loss), is_nonsmooth(loss)
        self.tol = (tol or DEFAULT_TOL) * (10 if self.is_nonsmooth else 1)
        self.tol_ratio = (tol or DEFAULT_TOL) / DEFAULT_TOL
        is_small = dataset.pass_cost * output_count <= MAX_FULL_PRECISION_COST
        is_small &= not self.is_nonsmooth or dataset.row_count <= MAX_FULL_PRECISION_ROWS
        self.full_precision = (is_small or not tol) and not is_coarse

    def can_tighten(self) -> bool:
        """Whether a solver should resume with smaller target gaps, instead of handing over."""
        has_fallback = self.objective.has_cheap_fallback(self.output_count)
        limit = MIN_TIGHTENING if has_fallback else MIN_TIGHTENING_WITHOUT_FALLBACK
        return self.tightening > limit and not self.full_precision

    def compute_tolerances(
        self, point: Point, curvature: float, is_bound: bool = False
    ) -> tuple[float, float]:
        """Return the target gaps for the remaining descent and for the smoothing error.

        An error of one standard error in one coefficient adds dispersion / (2 * row_count) to the
        objective, where the dispersion is the mean squared derivative over the mean `curvature`.
        A gap that `is_bound`, not an estimate, needs a smaller safety factor.
        """
        value, param_count = self.compute_scale(point.objective), point.params.size
        if self.full_precision:
            return 1e-24 * value, 1e-7 * self.tightening * value
        dispersion = point.mean_squared_derivative / (curvature * len(point.params) or math.inf)
        dispersion = 2 * value if self.is_piecewise else dispersion
        unit_gap = dispersion / (2 * self.objective.dataset.row_count)
        if self.is_coarse:
            limit = 0.01 * value
            return min(0.1 * param_count * unit_gap, limit), min(param_count * unit_gap, limit)
        # A piecewise loss spreads its gap evenly over the coefficients; another loss may not.
        multiplicity = max(1.0, param_count / (4 if self.is_piecewise else 20))
        tolerance = min(
            self.tol * value / (3 if self.is_nonsmooth else 1.5 if is_bound else 10),
            0.01 * unit_gap * multiplicity * self.tol_ratio,
        )
        return self.tightening * tolerance, self.tightening * tolerance

    def compute_dual_tolerance(self, value: float) -> float:
        precision = 1e-7 if self.full_precision else self.tol * 0.9
        return precision * self.tightening * self.compute_scale(value)

    def is_gap_negligible(self, value: float, gap: float, precision: float) -> bool:
        limit = min(precision, self.tol / 3) * self.tightening * self.compute_scale(value)
        return gap <= limit or self.is_zero(value)

    def compute_scale(self, value: float) -> float:
        """Return the part of the objective `value` that the model can change.

        Under a robust loss, a huge target adds a constant, so a typical row's loss is the limit.
        """
        loss = self.objective.loss
        if not isinstance(loss, PinballLoss):
            return value
        return min(value, 4 * min(loss.left_weight, loss.right_weight) * self._target_sizes[0])

    def compute_max_gap(self, value: float) -> float:
        """Return the largest gap that counts as converged."""
        return max(self.tol * self.compute_scale(value), self._zero_threshold)

    def accepts_gap(self, value: float, gap: float) -> bool:
        return gap <= self.tol * self.compute_scale(value) or gap <= self._zero_threshold

    def is_zero(self, value: float) -> bool:
        return value <= self._zero_threshold

    @cached_property
    def _zero_threshold(self) -> float:
        """A negligible fraction of a typical row's loss without a model, or its rounding error."""
        loss = self.objective.loss
        if self.objective.problem.class_count:
            return ZERO_FRACTION
        spread, magnitude = self._target_sizes
        if isinstance(loss, (PoissonLoss, GammaLoss, TweedieLoss)):
            return float(ZERO_FRACTION * magnitude ** (2 - loss.power))
        if self.is_nonsmooth:
            return ZERO_FRACTION * max(spread, 0.1 * magnitude)
        assert isinstance(loss, (SquaredLoss, PinballLoss))
        slope = min(spread, loss.left_weight) if isinstance(loss, PinballLoss) else spread
        return max(ZERO_FRACTION * spread * slope, 1e-26 * magnitude**2)

    @cached_property
    def _target_sizes(self) -> tuple[float, float]:
        """The medians of the targets' nonzero deviations and of their nonzero magnitudes."""
        dataset = self.objective.dataset
        stride = 1 + dataset.row_count // TARGET_SAMPLE_SIZE
        has_log_link = LOSS_REGISTRY[self.objective.options.loss].has_log_link

        def sample_targets(p: InMemoryDataset) -> Sums:
            targets = p.y[::stride]
            if len(p.offset) and not has_log_link:
                targets = targets - p.offset[::stride]
            return [(targets[p.weights[::stride] > 0] if len(p.weights) else targets).tolist()]

        targets = np.sort(dataset.sum_partitions(sample_targets)[0] or [0.0])
        magnitude = _compute_nonzero_median(targets) or 1.0
        spread = _compute_nonzero_median(targets - targets[len(targets) // 2])
        return max(spread, 1e-9 * magnitude), magnitude


def _compute_nonzero_median(values: Array) -> float:
    magnitudes = np.sort(np.abs(values[values != 0]))
    return float(magnitudes[(len(magnitudes) - 1) // 2]) if len(magnitudes) else 0.0


class ConvergenceMonitor:
    """Estimates the convergence rate from objective values and predicted decreases."""

    def __init__(self, assume_fast: bool = False) -> None:
        self.values: list[float] = []
        self._predictions: list[float] = []
        self.predicted_decrease = math.inf if assume_fast else 0.0
        self.is_slow, self._stalled_iterations = not assume_fast, 0
        self._min_value = self._min_prediction = math.inf

    def record_step(self, value: float, predicted_decrease: float) -> None:
        self.is_slow = not predicted_decrease * MIN_FAST_REDUCTION < self.predicted_decrease
        if value < self._min_value * (1 - 1e-14) or predicted_decrease < self._min_prediction / 2:
            self._stalled_iterations = 0
        else:
            self._stalled_iterations += 1
        self._min_value = min(self._min_value, value)
        self._min_prediction = min(self._min_prediction, predicted_decrease)
        self.predicted_decrease = predicted_decrease
        self.values.append(value)
        self._predictions.append(predicted_decrease)

    def estimate_remaining_steps(self, factor: float) -> float:
        """Return the steps that divide the gap by `factor`, at the rate of the last third."""
        window = min(max(4, len(self.values) // 3), len(self.values) - 1)
        if not (window and factor > 1 and self.predicted_decrease > 0):
            return math.inf
        reduction = self._predictions[-window - 1] / self.predicted_decrease
        return window * math.log(factor) / math.log(reduction) if reduction > 1 else math.inf

    @property
    def is_stalled(self) -> bool:
        """Whether rounding errors dominate the steps."""
        return self._stalled_iterations >= MAX_STALLED_ITERATIONS or not self.predicted_decrease > 0

    def compute_recent_decrease(self, window: int = 0) -> float:
        values, window = self.values, max(window, 4)
        return values[-window - 1] - values[-1] if len(values) > window else math.inf
