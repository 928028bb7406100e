"""Sequential passes over a block: scores, losses, the gradient and statistics.

Scores are row-major. With several outputs, `y` holds class indices, and the loss is softmax or
one-vs-rest.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from steepest.formulas.elementary import log
from steepest.formulas.jit import INLINE_OPTIONS, inline_function
from steepest.formulas.losses import LogisticLoss, Loss, ScalarLoss, SoftmaxLoss, compute_softmax
from steepest.kernels.caching import compile_kernel
from steepest.kernels.rows import (
    TILE_ROWS,
    Array,
    RowBlock,
    ScaledRows,
    StoredRows,
    get_entry_or,
    sum_squares,
)


def dispatch_on_loss[R](scalar: Callable[..., R], softmax: Callable[..., R]) -> Callable[..., R]:
    """Make kernels that call `scalar` with a `SoftmaxLoss` run `softmax` instead."""

    @wraps(scalar)
    def select_implementation(loss: Any, *args: Any) -> Callable[..., R]:
        return softmax if loss.instance_class is SoftmaxLoss else scalar

    options = INLINE_OPTIONS | {"fastmath": {"reassoc", "contract"}}
    overload(scalar, jit_options=options, strict=False)(select_implementation)
    return scalar


@inline_function
def get_target(label: float, output: int, output_count: int) -> float:
    return label if output_count == 1 else 1.0 if label == output else -1.0


@inline_function
def apply_weight(weight: float, value: float) -> float:
    """Return weight * value, or 0 for a zero weight even if `value` is infinite."""
    return weight * value if weight > 0 else 0.0


def _differentiate_row(
    loss: ScalarLoss, label: float, weight: float, scores: Array, out: Array
) -> None:
    for k in range(len(scores)):
        target = get_target(label, k, len(scores))
        out[k] = apply_weight(weight, loss.compute_derivative(target, scores[k]))


def _differentiate_softmax_row(
    loss: SoftmaxLoss, label: float, weight: float, scores: Array, out: Array
) -> None:
    compute_softmax(scores, len(scores), out)
    for k in range(len(scores)):
        out[k] = weight * (out[k] - (label == k))


def _sum_losses(loss: ScalarLoss, y: Array, weights: Array, scores: Array, out: Array) -> float:
    """Write the weighted derivatives to `out`, and return the weighted sum of the losses."""
    total, output_count = 0.0, len(scores) // len(y)
    if output_count == 1:
        for i in range(len(y)):
            weight, target, score = get_entry_or(weights, i, 1.0), y[i], scores[i]
            total += apply_weight(weight, loss.compute_value(target, score))
            out[i] = apply_weight(weight, loss.compute_derivative(target, score))
        return total
    for i in range(len(y)):
        for k in range(output_count):
            weight, index = get_entry_or(weights, i, 1.0), np.uint64(i * output_count + k)
            target, score = get_target(y[i], k, output_count), scores[index]
            total += weight * loss.compute_value(target, score)
            out[index] = weight * loss.compute_derivative(target, score)
    return total


def _sum_softmax(loss: SoftmaxLoss, y: Array, weights: Array, scores: Array, out: Array) -> float:
    total, class_count = 0.0, loss.class_count
    compute_softmax(scores, class_count, out)
    for i in range(len(y)):
        logits, probabilities = scores[i * class_count :], out[i * class_count :]
        weight, label = get_entry_or(weights, i, 1.0), int(y[i])
        reference = label
        if probabilities[label] < 1e-300:  # underflow: take the log of the largest probability
            for k in range(class_count):
                reference = k if logits[k] > logits[reference] else reference
        total += weight * (logits[reference] - logits[label] - log(probabilities[reference]))
        probabilities[label] -= 1
        for k in range(class_count):
            probabilities[k] *= weight
    return total


def _write_curvature(loss: ScalarLoss, y: Array, weights: Array, scores: Array, out: Array) -> None:
    for i in range(len(y)):
        weight = get_entry_or(weights, i, 1.0)
        out[i] = apply_weight(weight, loss.compute_second_derivative(y[i], scores[i]))


def _write_softmax_curvature(
    loss: SoftmaxLoss, y: Array, weights: Array, scores: Array, out: Array
) -> None:
    # A row's Hessian is the sum over k < l of p_k p_l (e_k - e_l)(e_k - e_l)'. Its curvature is
    # defined as the sum of p_k p_l.
    compute_softmax(scores, loss.class_count, scores)
    for i in range(len(y)):
        probabilities, prefix_sum, pair_sum = scores[i * loss.class_count :], 0.0, 0.0
        for k in range(loss.class_count):
            pair_sum += prefix_sum * probabilities[k]
            prefix_sum += probabilities[k]
        out[i] = get_entry_or(weights, i, 1.0) * pair_sum


write_row_derivatives = dispatch_on_loss(_differentiate_row, _differentiate_softmax_row)
evaluate_losses = dispatch_on_loss(_sum_losses, _sum_softmax)
write_curvatures = dispatch_on_loss(_write_curvature, _write_softmax_curvature)


class StatisticsBuffers(NamedTuple):
    """Optional outputs of a pass, which fills `moments` or `squared_norms`, whichever is not empty.

    Subtracting `shift` avoids cancellation in the variance of a column such as a timestamp.
    """

    shift: Array
    scale: Array = np.empty(0)
    moments: Array = np.empty((0, 0))  # of each column, about `shift`
    squared_norms: Array = np.empty(0)  # of each shifted and scaled row, plus 1 for the intercept


@compile_kernel
def score_rows(
    X: StoredRows, start: int, offset: Array, coef: Array, intercept: Array, out: Array
) -> None:
    """Fill `out` with the scores of consecutive rows, from row `start`."""
    output_count = len(coef)
    row_count = len(out) // output_count
    X.write_scores(start, start + row_count, coef, out)
    for k in range(output_count):
        constant = intercept[k]
        for i in range(row_count):
            out[i * output_count + k] += constant
    tile_offset = offset[start : start + row_count]
    for i in range(len(tile_offset)):
        out[i] += tile_offset[i]


@compile_kernel
def compute_finite_scores(
    X: StoredRows, offset: Array, coef: Array, intercept: Array, out: Array
) -> bool:
    """Score every row, and return whether all the scores are finite."""
    output_count, zero_or_nan, tile_rows = len(coef), 0.0, X.get_tile_rows()
    for start in range(0, len(out) // output_count, tile_rows):
        tile = out[start * output_count : (start + tile_rows) * output_count]
        score_rows(X, start, offset, coef, intercept, tile)
        for i in range(len(tile)):
            zero_or_nan += tile[i] * 0.0
    return zero_or_nan == 0


@compile_kernel
def accumulate_gradient(
    block: RowBlock,
    loss: Loss,
    coef: Array,
    intercept: Array,
    scores: Array,
    scratch: Array,
    gradient: Array,
    intercept_grad: Array,
    buffers: StatisticsBuffers,
) -> tuple[float, float]:
    """Write `scores` and add to the gradients, reading each row once. X must not be scaled.

    Return the weighted sums of the losses and of their squared derivatives.
    """
    X, y, weights, offset = block
    output_count, loss_sum, square_sum = len(coef), 0.0, 0.0
    tile_rows = X.get_tile_rows()  # type: ignore[union-attr]
    for start in range(0, len(y), tile_rows):
        stop = min(start + tile_rows, len(y))
        tile = scores[start * output_count : stop * output_count]
        derivatives, tile_weights = scratch[: len(tile)], weights[start:stop]
        score_rows(X, start, offset, coef, intercept, tile)
        loss_sum += evaluate_losses(loss, y[start:stop], tile_weights, tile, derivatives)
        square_sum += _add_gradient(X, start, tile_weights, derivatives, gradient, intercept_grad)
        if len(buffers.moments) or len(buffers.squared_norms):
            _add_statistics(X, start, stop, weights, buffers)
    return loss_sum, square_sum


@compile_kernel
def _add_statistics(
    X: StoredRows, start: int, stop: int, weights: Array, buffers: StatisticsBuffers
) -> None:
    if len(buffers.moments):
        X.add_moments(start, stop, weights, buffers.shift, buffers.moments)
    else:
        rows, out = ScaledRows(X, buffers.shift, buffers.scale), buffers.squared_norms[start:stop]
        for i in range(len(out)):
            out[i] = 1 + sum_squares(rows, start + i)


@compile_kernel
def accumulate_statistics(
    X: StoredRows, row_count: int, weights: Array, buffers: StatisticsBuffers
) -> None:
    tile_rows = X.get_tile_rows()
    for start in range(0, row_count, tile_rows):
        _add_statistics(X, start, min(start + tile_rows, row_count), weights, buffers)


@compile_kernel
def _add_gradient(
    X: StoredRows, start: int, weights: Array, derivatives: Array, gradient: Array, sums: Array
) -> float:
    """Add to `gradient`, and add each output's total of the weighted `derivatives` to `sums`."""
    output_count, square_sum = len(gradient), 0.0
    row_count = len(derivatives) // output_count
    X.add_rows(start, start + row_count, derivatives, gradient)
    for k in range(output_count):
        total = 0.0
        for i in range(row_count):
            term = derivatives[np.uint64(i * output_count + k)]
            total += term
            square_sum += term * term / max(weights[i], 1e-300) if len(weights) else term * term
        sums[k] += total
    return square_sum


@compile_kernel
def evaluate_along_line(
    loss: Loss, y: Array, weights: Array, scores: Array, direction: Array, t: float, scratch: Array
) -> tuple[float, float]:
    """Return the summed loss at `scores + t * direction`, and its derivative in `t`."""
    output_count, loss_sum, slope = len(scores) // len(y), 0.0, 0.0
    for start in range(0, len(y), TILE_ROWS):
        stop = min(start + TILE_ROWS, len(y))
        origin = scores[start * output_count : stop * output_count]
        delta = direction[start * output_count : stop * output_count]
        trial, derivatives = scratch[0, : len(origin)], scratch[1, : len(origin)]
        for i in range(len(origin)):
            trial[i] = origin[i] + t * delta[i]
        loss_sum += evaluate_losses(loss, y[start:stop], weights[start:stop], trial, derivatives)
        for i in range(len(origin)):
            slope += derivatives[i] * delta[i]
    return loss_sum, slope


@compile_kernel
def write_derivatives(loss: ScalarLoss, y: Array, scores: Array, out: Array) -> None:
    for i in range(len(y)):
        out[i] = loss.compute_derivative(y[i], scores[i])


@compile_kernel
def write_probabilities(scores: Array, class_count: int, out: Array) -> None:
    """Write the class probabilities. With `class_count` == 2, a row has one score."""
    if class_count == 2:
        loss = LogisticLoss(2)
        for i in range(len(scores)):
            score = scores[i]
            out[2 * i] = -loss.compute_derivative(1.0, score)
            out[2 * i + 1] = loss.compute_derivative(-1.0, score)
        return
    for start in range(0, len(scores), TILE_ROWS * class_count):
        compute_softmax(scores[start : start + TILE_ROWS * class_count], class_count, out[start:])
