"""Column scalings and learning rates at which plain descent is stable."""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset, MaxAccumulator
from steepest.datasets.matrix import EMPTY_ARRAY
from steepest.errors import DivergenceError, Message, OptionName
from steepest.formulas.losses import SoftmaxLoss, SquaredLoss
from steepest.formulas.update_rules import MomentumRule, NesterovRule
from steepest.kernels.columns import update_max_squares
from steepest.kernels.rows import Array, RowBlock, ScaledRows
from steepest.kernels.vectors import allocate_padded
from steepest.linear.objective import Objective, evaluate_loss_and_gradient
from steepest.linear.scaling import AffineScaling, ColumnMoments
from steepest.optimize.loop import round_down_rate
from steepest.optimize.rules import select_update_rule
from steepest.options.losses import LOSS_REGISTRY

MAX_SCALED_ENTRY = 8.0  # at unit variance, a rare column's entries would limit every column's rate
SAMPLE_ENTRY_COUNT = 2**18
POWER_ITERATIONS = 12


class CurvatureEstimate(NamedTuple):
    """A quadratic model of the loss as a function of the score."""

    curvature: float  # a surrogate if the loss is nonsmooth
    score_distance: float  # to the model's minimum


def estimate_null_curvature(objective: Objective, output_count: int) -> CurvatureEstimate:
    """Estimate the curvature at the intercept-only model."""
    params = np.zeros((output_count, objective.dataset.column_count + 1))
    params[:, -1] = objective.null_score
    sums = evaluate_loss_and_gradient(objective.dataset, objective.loss, objective.loss, params)
    means = sums.loss / objective.total_weight, sums.squared_derivatives / objective.total_weight
    return estimate_curvature(objective, output_count, *means)


def estimate_curvature(
    objective: Objective, output_count: int, mean_loss: float, mean_squared_derivative: float
) -> CurvatureEstimate:
    loss, score = objective.loss, objective.null_score
    if not (mean_loss > 0 and mean_squared_derivative > 0):
        return CurvatureEstimate(2.0, 1.0)
    curvature = mean_squared_derivative / (2 * mean_loss)  # exact for a squared loss
    if isinstance(loss, SoftmaxLoss):
        curvature = 0.5
    elif objective.options.loss == "log_loss":
        curvature = 0.25
    elif isinstance(loss, SquaredLoss):
        curvature = 2 * loss.factor
    elif LOSS_REGISTRY[objective.options.loss].has_log_link:

        def compute_max_curvature(partition: InMemoryDataset) -> float:
            y: Any = partition.y  # the scalar formulas of these losses broadcast
            saturated = loss.compute_second_derivative(y, np.log(np.maximum(y, math.exp(score))))
            return float(np.maximum(loss.compute_second_derivative(y, score), saturated).max())

        curvature = max(curvature, objective.dataset.compute_max(compute_max_curvature))
    return CurvatureEstimate(curvature, math.sqrt(2 * mean_loss / (output_count * curvature)))


def _compute_max_squares(dataset: Dataset, scaling: AffineScaling) -> tuple[Array, float]:
    """Return each scaled column's largest squared value, and the largest squared row norm."""
    padded_scaling, column_count = scaling.get_padded_scaling(), dataset.column_count

    def measure_block(block: RowBlock) -> list[MaxAccumulator]:
        squares = allocate_padded(column_count)
        norm = update_max_squares(ScaledRows(block.X, *padded_scaling), len(block.y), squares)
        return [MaxAccumulator(squares), MaxAccumulator(norm)]

    max_squares, max_squared_norm = dataset.sum_blocks(measure_block, result_size=column_count)
    return max_squares.value[:column_count], float(max_squared_norm.value)


def _equilibrate_columns(
    objective: Objective, moments: ColumnMoments, curvature: float, max_squares: Array
) -> AffineScaling:
    """Return a scaling in which the columns have similar curvature, including their penalty's."""
    options = objective.options
    scaling = AffineScaling.create_standardization(moments, options.fit_intercept)
    scale = scaling.scale
    squares = _compute_max_squares(objective.dataset, scaling)[0] / scale**2
    np.maximum(max_squares, squares, out=max_squares)
    l2 = objective.problem.scale_penalty(scale, moments.compute_deviation()).l2[:-1]
    relative_curvature = np.maximum(max_squares * (scale / MAX_SCALED_ENTRY) ** 2, 1.0)
    relative_curvature += l2 / curvature
    return scaling._replace(scale=scale / np.sqrt(relative_curvature))


def _estimate_max_eigenvalue(objective: Objective) -> float:
    """Estimate the largest eigenvalue of the mean of x x', by power iteration on a sample."""
    dataset, scaling, rng = objective.dataset, objective.scaling, np.random.default_rng(0)
    sample_size = max(SAMPLE_ENTRY_COUNT * dataset.row_count // max(dataset.entry_count, 1), 200)
    sample = dataset.sample_rows(sample_size, rng) if sample_size < dataset.row_count else dataset
    sample = sample.map_lazily(
        lambda p: p.replace_vectors(y=np.zeros(p.row_count), offset=EMPTY_ARRAY)
    )
    weight, loss = sample.total_weight or 1.0, SquaredLoss(0.5)
    vector = rng.standard_normal((1, sample.column_count + 1)) * scaling.active_mask
    for _ in range(POWER_ITERATIONS):
        sums = evaluate_loss_and_gradient(sample, loss, loss, scaling.params_to_raw(vector))
        vector = scaling.gradient_from_raw(sums.gradient / weight)
        norm = float(np.linalg.norm(vector))
        vector /= norm or 1.0
    return norm


def compute_stable_rate(
    objective: Objective, estimate: CurvatureEstimate, batch_size: int, unseen_norm: float = 0.0
) -> float:
    """Return a rate, in `objective.scaling`, at which no batch's step overshoots.

    `unseen_norm` is the squared row norm to assume for rows outside the dataset.
    """
    dataset, optimizer = objective.dataset, objective.options.optimizer
    max_norm = _compute_max_squares(dataset, objective.scaling)[1] + 1
    if optimizer in ("adagrad", "rmsprop", "adam"):  # their step length equals the rate
        rate = estimate.score_distance / math.sqrt(max(max_norm, unseen_norm))
        return rate if optimizer == "adagrad" else rate * min(0.3, 0.03 * math.sqrt(batch_size))
    max_weight = dataset.compute_max(lambda p: p.get_row_weights().max())
    max_norm *= max_weight * dataset.row_count / objective.total_weight
    # A batch has the curvature of the full dataset, plus a fraction of its largest row's.
    noise = max_norm * (1 / batch_size - 1 / dataset.row_count) if batch_size > 1 else max_norm
    eigenvalue = _estimate_max_eigenvalue(objective) if batch_size > 1 else 0.0
    rule = select_update_rule(objective.options)
    gain = round(1 / (1 - rule.decay), 9) if isinstance(rule, MomentumRule | NesterovRule) else 1
    smoothness = estimate.curvature * (eigenvalue + gain * max(noise, unseen_norm / batch_size))
    return float(1 / (smoothness + objective.penalty.l2.max() or 1.0))


def get_batch_size(objective: Objective) -> int:
    size, row_count = objective.options.batch_size, objective.dataset.row_count
    return row_count if size == "full" else min(int(size or 1), row_count)


def apply_step_scaling(
    objective: Objective,
    moments: ColumnMoments | None,
    estimate: CurvatureEstimate | None,
    max_squares: Array,
) -> Objective:
    """Restate `objective` in the coordinates of the steps.

    With `estimate`, the rate is derived from the data, and `max_squares` is updated in place.
    """
    options = objective.options
    scaling = AffineScaling.create_identity(objective.dataset.column_count, options.fit_intercept)
    if moments and estimate:
        scaling = _equilibrate_columns(objective, moments, estimate.curvature, max_squares)
    elif moments and options.standardize:
        shift = moments.compute_centering(options.fit_intercept)[0]
        scaling = scaling._replace(shift=shift, scale=1 / moments.compute_deviation())
    return objective.change_scaling(scaling, moments)


def raise_divergence(objective: Objective, output_count: int, symptom: str) -> NoReturn:
    """Raise a `DivergenceError` with a rate that is stable in `objective.scaling`."""
    estimate = estimate_null_curvature(objective, output_count)
    eta0 = round_down_rate(compute_stable_rate(objective, estimate, get_batch_size(objective)))
    advice = Message(t"{OptionName('eta0', eta0)}")
    if objective.options.schedule == "optimal":
        advice = Message(t"{OptionName('learning_rate', 'constant')}, {advice}")
    if not objective.options.standardize:
        advice = Message(t"{advice} or {OptionName('standardize', True)}")
    raise DivergenceError(
        t"Descent diverged: {symptom}. The learning rate is too large for these columns. "
        t"Use {advice}, or leave the rate unset to have one chosen.",
        eta0,
    )
