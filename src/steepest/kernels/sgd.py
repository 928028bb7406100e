"""Stochastic gradient steps over shuffled rows."""

from typing import NamedTuple

import numpy as np

from steepest.formulas.jit import inline_function
from steepest.formulas.losses import Loss, ScalarLoss
from steepest.formulas.penalties import apply_cumulative_l1
from steepest.formulas.schedules import PassiveAggressive
from steepest.formulas.update_rules import UpdateRule
from steepest.kernels.caching import compile_kernel
from steepest.kernels.passes import get_target, write_row_derivatives
from steepest.kernels.rows import Array, RowBlock, Rows, add_row, dot_row, get_entry_or, sum_squares
from steepest.kernels.vectors import LANES, prefetch_entry, slice_lanes, sum_lanes

PREFETCH_DISTANCE = 16  # in rows
# `scale * weights` is renormalised, at a cost of O(columns), before `weights` can overflow or,
# with averaging, before the sum of the iterates loses precision.
MIN_WEIGHT_SCALE, MIN_AVERAGED_WEIGHT_SCALE = 1e-100, 1e-5


class OptimizerBuffers(NamedTuple):
    """The optimizer's state: padded arrays with one row per output. Unused arrays are empty."""

    weights: Array
    weight_sum: Array  # over the averaged steps
    gradient: Array  # of the current batch
    first_moment: Array  # the update rule's two buffers
    second_moment: Array
    applied_l1: Array  # see `apply_cumulative_l1`
    last_visit: Array  # the step number of each sparse column's last update


class StepConfig(NamedTuple):
    """The options that are constant during a kernel call. Arrays have one entry per column."""

    batch_size: int
    l2: Array
    l1: Array
    lower_bound: Array
    applies_proximal_step: bool  # there is an L1 penalty or a lower bound
    fit_intercept: bool
    is_averaging: bool


class StepLog(NamedTuple):
    """Arrays that receive what the steps computed. They are empty unless updates are recorded."""

    iterates: Array  # the padded weights after each step
    scores: Array  # for each visited row and output, as is `derivatives`
    derivatives: Array  # of the batch's mean loss


EMPTY_LOG = StepLog(np.empty((0, 0, 0)), np.empty(0), np.empty(0))


class Step(NamedTuple):
    rate: float
    t: float
    sum_scale: float  # the true sum of the iterates is weight_sum + sum_scale * weights


@compile_kernel
def shuffle_indices(order: Array, seed: np.uint64) -> None:
    """Fisher-Yates shuffle with SplitMix64.

    NumPy's shuffle is several times slower, and would take a quarter of an epoch on narrow rows.
    """
    for i in range(len(order) - 1, 0, -1):
        seed += np.uint64(0x9E3779B97F4A7C15)
        bits = (seed ^ (seed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        j = np.uint64(np.int64(bits >> np.uint64(12)) * 2.0**-52 * (i + 1))
        order[i], order[j] = order[j], order[i]


@inline_function
def prefetch_rows(block: RowBlock, order: Array, n: int) -> None:
    if n + 2 * PREFETCH_DISTANCE < len(order):
        i = order[n + PREFETCH_DISTANCE]
        block.X.prefetch_row_start(order[n + 2 * PREFETCH_DISTANCE])
        block.X.prefetch_row(i)
        prefetch_entry(block.y, i)
        prefetch_entry(block.weights, i * (len(block.weights) > 0))


@inline_function
def _differentiate_batch(
    block: RowBlock,
    order: Array,
    batch: range,
    loss: Loss,
    coef: Array,
    scale: float,
    out: Array,
    log: StepLog,
) -> None:
    """Write the mean loss's derivatives to out[0], and the last row's scores to out[1]."""
    X, y, row_weights, offset = block
    output_count, fraction = len(coef), 1 / (batch.stop - batch.start)
    for n in range(batch.start, batch.stop):
        prefetch_rows(block, order, n)
        i, index = order[n], (n - batch.start) * output_count
        derivatives, scores = out[0, index : index + output_count], out[1, :output_count]
        for k in range(output_count):
            w = coef[k]
            scores[k] = scale * dot_row(X, i, w) + (w[-1] + get_entry_or(offset, i, 0.0))
        weight = fraction * get_entry_or(row_weights, i, 1.0)
        write_row_derivatives(loss, y[i], weight, scores, derivatives)
        for k in range(output_count if len(log.scores) else 0):
            index = n * output_count + k
            log.scores[index], log.derivatives[index] = scores[k], derivatives[k]


@compile_kernel
def _log_iterate(weights: Array, scale: float, intercept: float, out: Array) -> None:
    for j in range(len(out) - 1):
        out[j] = scale * weights[j]
    out[-1] = intercept


@compile_kernel
def run_sgd_steps(
    block: RowBlock,
    order: Array,
    rates: Array,
    loss: Loss,
    passive_aggressive: PassiveAggressive | None,
    config: StepConfig,
    state: OptimizerBuffers,
    total_l1: float,
    scratch: Array,
    log: StepLog,
) -> float:
    """Apply weights -= rate * gradient for each batch in `order`. Return the updated `total_l1`.

    All columns must have the same penalty. The model is `scale * weights`, and the sum of the
    iterates is `weight_sum + sum_scale * weights` (Bottou, 2012), so a step costs O(nonzeros).
    """
    X, (weights, weight_sum) = block.X, state[:2]
    output_count, l2, l1 = len(weights), config.l2[0], config.l1[0]
    scale, sum_scale = 1.0, 0.0
    for step in range(len(rates)):
        start = step * config.batch_size
        stop = min(start + config.batch_size, len(order))
        _differentiate_batch(block, order, range(start, stop), loss, weights, scale, scratch, log)
        scale *= max(1 - rates[step] * l2, 0.0)
        total_l1 += rates[step] * l1
        if scale < (MIN_AVERAGED_WEIGHT_SCALE if config.is_averaging else MIN_WEIGHT_SCALE):
            _apply_scales(state, scale, sum_scale)
            scale, sum_scale = 1.0, 0.0
        for n in range(start, stop):
            for k in range(output_count):
                rate, i = rates[step], order[n]
                if passive_aggressive is not None:  # implies a scalar loss
                    target = get_target(block.y[i], k, output_count)
                    value = loss.compute_value(target, scratch[1, k])  # type: ignore[union-attr]
                    rate = passive_aggressive.compute_rate(value, sum_squares(X, i))
                derivative = scratch[0, (n - start) * output_count + k]
                if derivative != 0:
                    add_row(X, i, -derivative * (rate / scale), weights[k])
                    if config.fit_intercept:
                        weights[k, -1] -= rate * derivative
                    if config.is_averaging:
                        add_row(X, i, sum_scale * derivative * (rate / scale), weight_sum[k])
        if config.applies_proximal_step:
            _apply_proximal_step(X, order[start:stop], config, state, total_l1, scale, sum_scale)
        if config.is_averaging:
            sum_scale += scale
            for k in range(output_count):
                weight_sum[k, -1] += weights[k, -1]
        for k in range(output_count if len(log.scores) else 0):
            _log_iterate(weights[k], scale, weights[k, -1], log.iterates[step, k])
    _apply_scales(state, scale, sum_scale)
    return total_l1


@inline_function
def _apply_scales(state: OptimizerBuffers, scale: float, sum_scale: float) -> None:
    for k in range(len(state.weights)):
        coef = state.weights[k]
        if sum_scale != 0:
            for j in range(0, len(coef) - LANES, LANES):
                state.weight_sum[k][slice_lanes(j)] += sum_scale * coef[slice_lanes(j)]
        if scale != 1:
            for j in range(0, len(coef) - LANES, LANES):
                coef[slice_lanes(j)] *= scale


@inline_function
def _apply_proximal_step(
    X: Rows,
    rows: Array,
    config: StepConfig,
    state: OptimizerBuffers,
    total_l1: float,
    scale: float,
    sum_scale: float,
) -> None:
    for n in range(1 if X.is_dense() else len(rows)):
        for k in range(len(state.weights)):
            coef = state.weights[k]
            for entry in X.get_entry_range(rows[n]):
                j = X.get_entry(rows[n], entry)[0]
                shrunk = apply_cumulative_l1(state.applied_l1[k], j, scale * coef[j], total_l1, 1.0)
                shrunk = max(shrunk, config.lower_bound[j]) * (1 / scale)
                if config.is_averaging:
                    state.weight_sum[k][j] -= sum_scale * (shrunk - coef[j])
                coef[j] = shrunk


@compile_kernel
def run_rule_steps(
    block: RowBlock,
    order: Array,
    rates: Array,
    loss: Loss,
    rule: UpdateRule,
    config: StepConfig,
    state: OptimizerBuffers,
    t: float,
    scratch: Array,
    log: StepLog,
) -> None:
    """Apply `rule` to the mean gradient of each batch in `order`, starting at step t + 1.

    Updates are lazy on sparse rows: a column is updated only by the batches that store it.
    """
    X, weights, output_count = block.X, state.weights, len(state.weights)
    for index in range(len(rates)):
        start, step = index * config.batch_size, Step(rates[index], t + index + 1, float(index))
        stop = min(start + config.batch_size, len(order))
        _differentiate_batch(block, order, range(start, stop), loss, weights, 1.0, scratch, log)
        for n in range(start, stop):
            for k in range(output_count):
                derivative = scratch[0, (n - start) * output_count + k]
                add_row(X, order[n], derivative, state.gradient[k])
                state.gradient[k, -1] += derivative
        if X.is_dense():
            _update_dense(rule, config, state, step)
        else:
            _update_sparse(X, order[start:stop], rule, config, state, step)
        for k in range(output_count if len(log.scores) else 0):
            _log_iterate(weights[k], 1.0, weights[k, -1], log.iterates[index, k])
    _apply_scales(state, 1.0, float(len(rates) * config.is_averaging))


@compile_kernel
def apply_full_batch_step(
    rule: UpdateRule, config: StepConfig, state: OptimizerBuffers, rate: float, t: float
) -> None:
    """Apply step t + 1 with the gradient that the caller stored in `state.gradient`."""
    _update_dense(rule, config, state, Step(rate, t + 1, 0.0))
    _apply_scales(state, 1.0, config.is_averaging * 1.0)


@inline_function
def _update_dense(
    rule: UpdateRule, config: StepConfig, state: OptimizerBuffers, step: Step
) -> None:
    for k in range(len(state.weights)):
        for j in range(0, len(config.l2) - LANES, LANES):
            _update_weight(rule, config, state, k, slice_lanes(j), step, 0.0)
    _update_intercepts(rule, config, state, step)


@inline_function
def _update_sparse(
    X: Rows, rows: Array, rule: UpdateRule, config: StepConfig, state: OptimizerBuffers, step: Step
) -> None:
    last_visit = state.last_visit[0]
    for i in rows:
        for entry in X.get_entry_range(i):
            j = X.get_entry(i, entry)[0]
            skipped_steps = sum_lanes(step.t - last_visit[j]) - 1
            if skipped_steps >= 0:
                last_visit[j] = step.t
                for k in range(len(state.weights)):
                    _update_weight(rule, config, state, k, j, step, skipped_steps)
    _update_intercepts(rule, config, state, step)


@inline_function
def _update_intercepts(
    rule: UpdateRule, config: StepConfig, state: OptimizerBuffers, step: Step
) -> None:
    for k in range(len(state.weights)):
        if config.fit_intercept:
            j: int = np.uint32(len(config.l2) - 1)  # type: ignore[assignment]
            _update_weight(rule, config, state, k, j, Step(step.rate, step.t, 0.0), 0.0)
        if config.is_averaging:
            state.weight_sum[k, -1] += state.weights[k, -1]


@inline_function
def _update_weight(
    rule: UpdateRule,
    config: StepConfig,
    state: OptimizerBuffers,
    k: int,
    j: int,
    step: Step,
    skipped_steps: float,
) -> None:
    """Update column j of output k, including the L2 decay of the `skipped_steps`."""
    weight = state.weights[k][j]
    buffer1 = state.first_moment[k][j] if len(state.first_moment) else weight
    buffer2 = state.second_moment[k][j] if len(state.second_moment) else weight
    gradient = state.gradient[k][j] + config.l2[j] * weight
    direction, gain, buffer1, buffer2 = rule.compute_update(gradient, buffer1, buffer2, step.t)
    updated = weight - step.rate * gain * direction
    if skipped_steps > 0:
        updated /= 1.0 + skipped_steps * step.rate * gain * config.l2[j]
    if config.applies_proximal_step:
        total_l1 = step.t * config.l1[j]
        updated = apply_cumulative_l1(state.applied_l1[k], j, updated, total_l1, step.rate * gain)
        updated = max(updated, config.lower_bound[j])
    if config.is_averaging:
        state.weight_sum[k][j] -= step.sum_scale * (updated - weight)
    if len(state.first_moment):
        state.first_moment[k][j] = buffer1
    if len(state.second_moment):
        state.second_moment[k][j] = buffer2
    state.weights[k][j], state.gradient[k][j] = updated, 0.0


@compile_kernel
def run_single_row_steps(
    block: RowBlock,
    order: Array,
    rates: Array,
    loss: ScalarLoss,
    l2: float,
    fit_intercept: float,
    weights: Array,
    trace: Array,
    log: StepLog,
) -> None:
    """Apply weights -= rate * (derivative * row + l2 * weights) for each row in `order`.

    This is the fast path of `run_sgd_steps` for one output, a batch size of 1 and no L1 penalty.
    `trace` receives each row's target, weight and score, from which the caller computes the loss.
    """
    X, y, row_weights, offset = block
    scale, intercept = 1.0, weights[-1]
    score = dot_row(X, order[0], weights) + intercept + get_entry_or(offset, order[0], 0.0)
    for n in range(len(order)):
        prefetch_rows(block, order, n)
        i, next_row = order[n], order[min(n + 1, len(order) - 1)]
        weight = get_entry_or(row_weights, i, 1.0)
        trace[0, n], trace[1, n], trace[2, n] = y[i], weight, score
        scale *= max(1 - rates[n] * l2, 0.0)
        if scale < MIN_WEIGHT_SCALE:
            _scale_weights(weights, scale)
            scale = 1.0
        derivative, rate = loss.compute_derivative(y[i], score), rates[n] * weight
        bias = intercept + get_entry_or(offset, next_row, 0.0)
        if X.is_dense():
            # Score the next row with the stale weights, then correct for this step. The dot product
            # is then independent of `derivative`, which halves the time per short row.
            stale_score, row_product = _compute_dot_products(X, next_row, i, weights)
            score = scale * stale_score + bias - derivative * (rate * (row_product + fit_intercept))
            add_row(X, i, derivative * (-rate / scale), weights)
        else:
            if derivative != 0:
                add_row(X, i, derivative * (-rate / scale), weights)
            score = scale * dot_row(X, next_row, weights) + bias - derivative * rate * fit_intercept
        intercept -= derivative * rate * fit_intercept
        if len(log.scores):
            log.scores[n], log.derivatives[n] = trace[2, n], weight * derivative
            _log_iterate(weights, scale, intercept, log.iterates[n, 0])
    _scale_weights(weights, scale)
    weights[-1] = intercept


@inline_function
def _compute_dot_products(X: Rows, i: int, other_row: int, weights: Array) -> tuple[float, float]:
    """Return X[i] @ weights and X[i] @ X[other_row]. `X` must be dense."""
    score = row_product = X.get_zero()
    for k in X.get_entry_range(i):
        j, x = X.get_entry(i, k)
        score += x * weights[j]
        row_product += x * X.get_entry(other_row, k)[1]
    return sum_lanes(score), sum_lanes(row_product)


@inline_function
def _scale_weights(weights: Array, scale: float) -> None:
    if scale != 1:
        for j in range(len(weights)):
            weights[j] *= scale
