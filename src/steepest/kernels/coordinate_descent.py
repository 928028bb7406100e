"""Coordinate descent on an L1-penalised quadratic, and on the dual problem."""

from typing import NamedTuple

import numpy as np

from steepest.formulas.elementary import log
from steepest.formulas.losses import Loss, PiecewiseLoss, SoftmaxLoss, compute_softmax
from steepest.formulas.penalties import soft_threshold
from steepest.kernels.caching import compile_kernel
from steepest.kernels.outputs import (
    add_outer_product,
    flush_to_zero,
    write_row_products,
)
from steepest.kernels.passes import dispatch_on_loss
from steepest.kernels.rows import Array, RowBlock, add_row, dot_row, get_entry_or, sum_squares
from steepest.kernels.sgd import PREFETCH_DISTANCE, prefetch_rows
from steepest.kernels.vectors import prefetch_entry


@compile_kernel
def run_coordinate_descent(
    hessian: Array, l1: Array, lower_bound: Array, sweep_count: int, params: Array, gradient: Array
) -> None:
    """Run cyclic coordinate descent, updating `params` and `gradient` in place."""
    for _ in range(sweep_count):
        for j in range(len(params)):
            row = hessian[j]
            threshold = l1[j] / row[j]
            shrunk = soft_threshold(params[j] - gradient[j] / row[j], threshold, threshold)
            updated = max(shrunk, lower_bound[j])
            delta, params[j] = updated - params[j], updated
            if delta != 0:
                for k in range(len(params)):
                    gradient[k] += delta * row[k]


class DualAscentState(NamedTuple):
    """The primal variables that dual ascent maintains. The intercept is the last entry."""

    step_scale: float
    intercept_scaling: float  # the squared value of the intercept's constant column
    dual_image: Array  # changes by -step_scale * weight * row per unit of a row's dual variable
    weights: Array  # `dual_image` soft-thresholded; the same array if `threshold` is empty
    threshold: Array
    lower_bound: Array


@compile_kernel
def run_dual_steps(
    block: RowBlock, order: Array, loss: PiecewiseLoss, state: DualAscentState, duals: Array
) -> None:
    """Optimise the dual variable of each row in `order`, one at a time (Hsieh et al., 2008)."""
    X, y, row_weights, offset = block
    step_scale, intercept_scaling, dual_image, weights, threshold, lower_bound = state
    for n in range(len(order)):
        prefetch_rows(block, order, n)
        prefetch_entry(duals, order[min(n + PREFETCH_DISTANCE, len(order) - 1)])
        i = order[n]
        row_scale = step_scale * get_entry_or(row_weights, i, 1.0)
        score = dot_row(X, i, weights) + dual_image[-1] + get_entry_or(offset, i, 0.0)
        curvature = row_scale * (sum_squares(X, i) + intercept_scaling)
        envelope = loss.add_smoothing(curvature)
        delta = envelope.compute_derivative(y[i], score + curvature * duals[i]) - duals[i]
        if delta != 0:
            duals[i] += delta
            add_row(X, i, -row_scale * delta, dual_image)
            dual_image[-1] -= row_scale * delta * intercept_scaling
            if len(threshold):
                for k in X.get_entry_range(i):
                    j = X.get_entry(i, k)[0]
                    shrunk = soft_threshold(dual_image[j], threshold[j], threshold[j])
                    weights[j] = max(shrunk, lower_bound[j])


class JointDualState(NamedTuple):
    """The dual variables of several classes, and the primal variables that they imply."""

    duals: Array  # the losses' derivatives, or for softmax the class probabilities
    coef: Array  # transposed; changes by -step_scale * weight * row per unit of a dual variable
    intercept: Array
    step_scale: float
    intercept_step_scale: float


def _write_binary_steps(
    loss: PiecewiseLoss, label: float, sensitivity: float, duals: Array, scratch: Array
) -> tuple[float, float]:
    """Replace the scores in `scratch[0]` by the changes of a row's `duals`.

    Return the row's loss and its Fenchel-Young gap, both before the step.
    """
    scores, envelope, value, bound = scratch[0], loss.add_smoothing(sensitivity), 0.0, 0.0
    for k in range(len(duals)):
        score, dual = scores[k], np.float64(duals[k])
        target = 1.0 if label == k else -1.0
        value += loss.compute_value(target, score)
        bound += dual * score - loss.compute_conjugate(target, dual)
        scores[k] = envelope.compute_derivative(target, score + sensitivity * dual) - dual
    return value, value - bound


def _write_softmax_steps(
    loss: SoftmaxLoss, label: float, sensitivity: float, duals: Array, scratch: Array
) -> tuple[float, float]:
    # A Newton step. A class's curvature is the larger of its dual and its probability, which bounds
    # the exponential's slope between them, so the step does not overshoot.
    steps, gains, gain_sum, step_sum, gap = scratch[0], scratch[1], 0.0, 0.0, 0.0
    compute_softmax(steps, len(steps), steps)
    value = -log(max(steps[int(label)], 1e-300))
    for k in range(len(duals)):
        curvature = (steps[k] if steps[k] > duals[k] else duals[k]) + 1e-12
        residual, damping = steps[k] - duals[k], 1 / (1 + sensitivity * curvature)
        steps[k], gains[k] = residual * damping, curvature * damping
        gap += residual * residual / curvature
        gain_sum, step_sum = gain_sum + gains[k], step_sum + steps[k]
    for k in range(len(duals)):
        steps[k] -= gains[k] * (step_sum / gain_sum)  # the probabilities keep their sum
    return value, gap / 2


write_dual_steps = dispatch_on_loss(_write_binary_steps, _write_softmax_steps)


@compile_kernel
def run_joint_dual_steps(
    block: RowBlock,
    order: Array,
    loss: Loss,
    state: JointDualState,
    products: Array,
    scratch: Array,
) -> tuple[float, float]:
    """Step on all dual variables of each sparse row in `order`. Return the loss and the gap."""
    X, y, weights, _ = block
    duals, coef, intercept, step_scale, intercept_step_scale = state
    class_count, loss_sum, gap_sum = len(intercept), 0.0, 0.0
    for n in range(len(order)):
        prefetch_rows(block, order, n)
        i, following = order[n], order[min(n + 1, len(order) - 1)]
        prefetch_entry(duals, following * class_count)
        prefetch_entry(duals, (following + 1) * class_count - 1)
        weight, squared_norm = (
            get_entry_or(weights, i, 1.0),
            write_row_products(X, i, coef, products),
        )
        sensitivity = weight * (step_scale * squared_norm + intercept_step_scale)
        for k in range(class_count):
            scratch[0, k] = products[k] + intercept[k]
        value, gap = write_dual_steps(loss, y[i], sensitivity, duals[i], scratch)
        loss_sum, gap_sum, size = loss_sum + weight * value, gap_sum + weight * gap, 0.0
        for k in range(class_count):
            change = scratch[0, k]
            duals[i, k] += change
            products[k] = flush_to_zero(-step_scale * weight * change, products)
            intercept[k] -= intercept_step_scale * weight * change
            size += abs(change)
        if size:
            add_outer_product(X, i, products, coef)
    return loss_sum, gap_sum
