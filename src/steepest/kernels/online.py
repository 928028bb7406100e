"""Scale-invariant averaged SGD for streams, with an adaptive learning rate."""

import math
from typing import NamedTuple

from steepest.formulas.jit import inline_function
from steepest.formulas.losses import Loss
from steepest.formulas.penalties import apply_cumulative_l1
from steepest.formulas.shrinkage import SHRINKAGE_STATE_SIZE, Shrinkage, update_shrinkage
from steepest.kernels.caching import compile_kernel
from steepest.kernels.passes import evaluate_losses
from steepest.kernels.rows import Array, RowBlock, Rows, add_row, dot_row, get_entry_or
from steepest.kernels.vectors import sum_lanes

# Indices into `model`. The iterate is average + offset; the gradient is the mean over the chunk.
AVERAGE_INDEX, ITERATE_OFFSET_INDEX, APPLIED_L1_INDEX = range(3)
NONZERO_STEPS_INDEX, GRADIENT_INDEX = range(3, 5)
# Indices into `stats`, whose rows have one entry per column and then one for the intercept.
SQUARE_SUM_INDEX, ENTRY_COUNT_INDEX, LAST_VISIT_INDEX, SUM_INDEX, PENALTY_SCALE_INDEX = range(5)
# Indices into `totals`.
STEP_COUNT_INDEX, TOTAL_WEIGHT_INDEX, TOTAL_ENTRIES_INDEX, RECENT_WEIGHT_INDEX = range(4)
RECENT_LOSS_INDEX, RECENT_SQUARED_DERIVATIVE_INDEX, LAST_STEP_INDEX, LAST_RATE_INDEX = range(4, 8)
L2_WARMUP_INDEX, OUTLIER_FACTOR_INDEX, CUSUM_INDEX, CUSUM_SQUARES_INDEX = range(8, 12)
DISPERSION_INDEX, DISPERSION_COUNT_INDEX, SHRINKAGE_INDEX = range(12, 15)
TOTAL_COUNT = SHRINKAGE_INDEX + SHRINKAGE_STATE_SIZE
# The events that end a kernel call. The caller skips an outlier, and discounts the past otherwise.
NO_EVENT, OUTLIER_EVENT, DRIFT_EVENT, HALF_LIFE_EVENT = range(4)

AVERAGING_POWER = 3.0  # polynomial-decay averaging: step t has a weight of about t^3
MIN_STEP_COUNT = 16.0  # below this, nothing is discounted
# Each outlier raises the threshold for the next, so that a lasting change of scale is accepted.
OUTLIER_FACTOR_GROWTH = 4.0
DRIFT_Z_SCORE, DRIFT_LOG_LIKELIHOOD_RATIO = 3.0, 10.0


class OnlineConfig(NamedTuple):
    rate_multiplier: float
    prior_count: float  # added to each column's entry count, to shorten its first steps
    polyak_factor: float  # the longest step, in multiples of the Polyak step
    l2_damping: float  # 1 to include the accumulated L2 penalty in the gain, else 0
    l2: float
    l1: float
    lower_bound: float
    intercept: float  # 1 to fit an intercept, else 0
    standardize: float  # 1 to penalise in units of each column's root mean square, else 0
    max_lag: float  # the limit on the mean age of the rows in the model; may be infinite
    shrinks_average: bool  # for a squared loss only
    min_dispersion: float  # the least unit of the drift test's loss; infinite disables the test


class Step(NamedTuple):
    size: float  # `rate` times the row's weight, limited by the Polyak step
    rate: float
    l2: float
    t: float
    shrinkage: Shrinkage


@compile_kernel
def run_online_steps(
    block: RowBlock,
    loss: Loss,
    config: OnlineConfig,
    model: Array,
    stats: Array,
    totals: Array,
    scratch: Array,
) -> tuple[int, int, float]:
    """Take one step per row, until an event occurs.

    Return the number of steps, the event, and the mean of the rows' losses before their steps.
    `model` and `stats` may omit trailing indices that are unused.
    """
    X, y, row_weights, row_offset = block
    derivatives, loss_sum, weight_sum = scratch[1], 0.0, 0.0
    step_count, event = 0, NO_EVENT
    _scale_gradient(model, 0.0)
    while step_count < len(y) and event == NO_EVENT:
        i, t = step_count, totals[STEP_COUNT_INDEX] + 1
        row_weight = get_entry_or(row_weights, i, 1.0)
        weight = row_weight * t / (totals[TOTAL_WEIGHT_INDEX] + row_weight)
        value = _evaluate_row(block, i, loss, model, scratch, 1.0)
        loss_sum, weight_sum = loss_sum + weight * min(value, 1e300), weight_sum + weight
        outlier_factor, mean_loss = totals[OUTLIER_FACTOR_INDEX], totals[RECENT_LOSS_INDEX]
        max_loss = 10 * outlier_factor * mean_loss * (t + 1000) if mean_loss > 0 else math.inf
        # In the first rows, the columns have no scale yet, so only the loss reveals an outlier.
        if outlier_factor < math.inf and (
            _has_outlier_entry(X, i, stats, outlier_factor) or (t <= 4 and value > max_loss)
        ):
            totals[OUTLIER_FACTOR_INDEX] = min(outlier_factor * OUTLIER_FACTOR_GROWTH, 1e100)
            event = OUTLIER_EVENT
            break
        step_count += 1
        totals[STEP_COUNT_INDEX] = t
        totals[TOTAL_WEIGHT_INDEX] += row_weight
        totals[L2_WARMUP_INDEX] += config.l2
        l2 = config.l2 * (totals[L2_WARMUP_INDEX] / (1 + totals[L2_WARMUP_INDEX]))
        squared_norm = _add_row_statistics(X, i, config, model, stats, totals, derivatives, l2)
        # This row would increase the stream's mean loss by 10%.
        if not value <= mean_loss * max(t / 10, 30.0) and mean_loss > 0:
            value = _limit_outlier_score(block, i, loss, config, model, stats, scratch)
            if value > max_loss:  # the target is an outlier
                totals[OUTLIER_FACTOR_INDEX] = min(outlier_factor * OUTLIER_FACTOR_GROWTH, 1e100)
                continue
        if not value < 1e150:
            continue
        if config.min_dispersion < math.inf:
            average_value = evaluate_losses(
                loss, y[i : i + 1], row_weights[:0], scratch[2], scratch[3]
            )
            if _detect_drift(config, totals, weight * average_value, weight * value):
                event = DRIFT_EVENT
        squared_derivative = 0.0
        for k in range(len(derivatives)):
            squared_derivative += derivatives[k] * derivatives[k]
        rate = _update_rate(config, totals, weight * value, weight * squared_derivative)
        # The Polyak step, value / slope, cannot overshoot the minimum of a convex loss.
        slope = squared_derivative * (squared_norm + config.intercept / math.sqrt(t))
        max_step = config.polyak_factor * max(value, 0.0) / slope if slope > 0 else 0.0
        step = min(rate * weight, max_step)
        totals[LAST_STEP_INDEX], totals[LAST_RATE_INDEX] = step, rate
        shrinkage = Shrinkage(1.0, 0.0)
        if config.shrinks_average:
            offset, mix = get_entry_or(row_offset, i, 0.0), _compute_mix(t)
            target, score, state = y[i] - offset, scratch[2, 0] - offset, totals[SHRINKAGE_INDEX:]
            shrinkage = update_shrinkage(state, target, score, weight, mix, config.intercept)
        _update_model(X, i, config, model, stats, derivatives, Step(step, rate, l2, t, shrinkage))
        if len(model) > GRADIENT_INDEX:
            for k in range(len(derivatives)):
                add_row(X, i, weight * derivatives[k], model[GRADIENT_INDEX, k])
                model[GRADIENT_INDEX, k, -1] += config.intercept * weight * derivatives[k]
        if config.max_lag < math.inf and _compute_lag(config, totals) > config.max_lag:
            event = HALF_LIFE_EVENT if t > MIN_STEP_COUNT else NO_EVENT
    _scale_gradient(model, 1 / weight_sum)
    return step_count, event, loss_sum / weight_sum


@inline_function
def _has_outlier_entry(X: Rows, i: int, stats: Array, factor: float) -> bool:
    """Test whether an entry of row i would dominate its column's sum of squares.

    The threshold is higher for a column with few entries, and there is none below four entries.
    """
    excess = X.get_zero()
    for k in X.get_entry_range(i):
        j, x = X.get_entry(i, k)
        count = stats[ENTRY_COUNT_INDEX][j]
        limit = 4 * factor * stats[SQUARE_SUM_INDEX][j] * (count + 1000.0)
        excess += max(x * x * (count - 3.5) - limit, 0.0)
    return not sum_lanes(excess) <= 0


@inline_function
def _add_row_statistics(
    X: Rows,
    i: int,
    config: OnlineConfig,
    model: Array,
    stats: Array,
    totals: Array,
    derivatives: Array,
    l2: float,
) -> float:
    """Add row i to the column statistics. Return its squared norm, weighted by the gains.

    A weight that the L1 penalty holds at 0 does not move, so its entry must not shorten the step.
    """
    t, squares, nonzero_count = totals[STEP_COUNT_INDEX], X.get_zero(), X.get_zero()
    total_l2 = config.l2_damping * totals[LAST_RATE_INDEX] * l2 * t
    for k in X.get_entry_range(i):
        j, x = X.get_entry(i, k)
        is_nonzero = _is_nonzero(x)
        stats[SQUARE_SUM_INDEX][j] += x * x
        stats[ENTRY_COUNT_INDEX][j] += is_nonzero
        if X.is_dense():
            stats[SUM_INDEX][j] += x
        penalty_scale = _get_penalty_scale(config, stats, j, t)
        if config.l1 * config.l2_damping > 0:
            movement, threshold = X.get_zero(), (t * config.l1) ** 2 * penalty_scale
            for output in range(len(derivatives)):
                average, gradient = model[AVERAGE_INDEX, output], derivatives[output] * x
                movement += average[j] * average[j] + max(gradient * gradient - threshold, 0.0)
            is_nonzero *= _is_nonzero(movement)
        nonzero_count += is_nonzero
        squares += is_nonzero * x * x * _compute_gain(config, stats, j, total_l2 * penalty_scale)
    totals[TOTAL_ENTRIES_INDEX] += sum_lanes(nonzero_count) + 1
    return sum_lanes(squares)


@inline_function
def _detect_drift(config: OnlineConfig, totals: Array, average_loss: float, loss: float) -> bool:
    """Page's CUSUM test on the average's loss minus the iterate's.

    On a stationary stream the average is the better model. The z-score guards against heavy tails,
    and the likelihood ratio against a run of rows from the majority class.
    """
    # Unlike the recent loss, this mean is neither clipped nor discounted, so rare rows count.
    totals[DISPERSION_COUNT_INDEX] += 1
    mix = _compute_mix(totals[DISPERSION_COUNT_INDEX])
    totals[DISPERSION_INDEX] += mix * (2 * loss - totals[DISPERSION_INDEX])
    advantage = average_loss - loss
    cusum, squares = totals[CUSUM_INDEX] + advantage, totals[CUSUM_SQUARES_INDEX] + advantage**2
    dispersion = max(totals[DISPERSION_INDEX], config.min_dispersion)
    is_significant: bool = cusum > DRIFT_LOG_LIKELIHOOD_RATIO * dispersion
    is_significant &= cusum * cusum > DRIFT_Z_SCORE**2 * squares
    if is_significant or not 0 < cusum < 1e150:
        cusum = squares = 0.0
    totals[CUSUM_INDEX], totals[CUSUM_SQUARES_INDEX] = cusum, squares
    return is_significant and bool(totals[STEP_COUNT_INDEX] > MIN_STEP_COUNT)


@inline_function
def _compute_mix(count: float) -> float:
    """Return the weight of value number `count` in a polynomial-decay average."""
    return (AVERAGING_POWER + 1) / (AVERAGING_POWER + count)


@inline_function
def _compute_lag(config: OnlineConfig, totals: Array) -> float:
    """Return the sum of the time constants, in rows, of the average and of the iterate."""
    t: float = totals[STEP_COUNT_INDEX]
    iterate_lag = math.sqrt(totals[TOTAL_ENTRIES_INDEX] * (1 + config.prior_count / t))
    return t / (AVERAGING_POWER + 1) + iterate_lag / config.rate_multiplier


@inline_function
def _evaluate_row(
    block: RowBlock, i: int, loss: Loss, model: Array, scratch: Array, scale: float
) -> float:
    """Return row i's loss at the iterate, with the coefficients multiplied by `scale`.

    `scratch` receives the scores, the derivatives, and the scores of the average.
    """
    X, y, row_weights, row_offset = block
    average, offset, scores = model[AVERAGE_INDEX], model[ITERATE_OFFSET_INDEX], scratch[0]
    for k in range(len(scores)):
        intercept = average[k, -1] + get_entry_or(row_offset, i, 0.0)
        scratch[2, k] = scale * dot_row(X, i, average[k]) + intercept
        scores[k] = scratch[2, k] + scale * dot_row(X, i, offset[k]) + offset[k, -1]
    return evaluate_losses(loss, y[i : i + 1], row_weights[:0], scores, scratch[1])


@compile_kernel
def _limit_outlier_score(
    block: RowBlock,
    i: int,
    loss: Loss,
    config: OnlineConfig,
    model: Array,
    stats: Array,
    scratch: Array,
) -> float:
    """Project the model so as to halve X[i] @ coef while that halves the loss. Return the loss.

    The optimum nearly interpolates a high-leverage row, but an average of small steps does not.
    """
    X, scale, value = block.X, 1.0, _evaluate_row(block, i, loss, model, scratch, 1.0)
    while scale > 1e-18:
        trial_value = _evaluate_row(block, i, loss, model, scratch, scale / 2)
        if value < math.inf and not trial_value < value / 2:
            break
        scale, value = scale / 2, trial_value
    squared_norm = 0.0
    for entry in X.get_entry_range(i):
        j, x = X.get_entry(i, entry)
        squared_norm += sum_lanes(x * x * _compute_gain(config, stats, j, 0.0))
    for layer in range(2 if scale < 1 and squared_norm > 0 else 0):
        for k in range(model.shape[1]):
            coef = model[layer, k]
            excess = (1 - scale) * dot_row(X, i, coef) / squared_norm
            for entry in X.get_entry_range(i):
                j, x = X.get_entry(i, entry)
                coef[j] -= excess * x * _compute_gain(config, stats, j, 0.0) * _is_nonzero(coef[j])
            for entry in X.get_entry_range(i):
                j = X.get_entry(i, entry)[0]
                coef[j] = max(coef[j], config.lower_bound if layer == AVERAGE_INDEX else -math.inf)
    return _evaluate_row(block, i, loss, model, scratch, 1.0)


@inline_function
def _scale_gradient(model: Array, factor: float) -> None:
    if len(model) > GRADIENT_INDEX:
        gradient = model[GRADIENT_INDEX]
        for k in range(model.shape[1]):
            for j in range(model.shape[2]):
                gradient[k, j] = factor * gradient[k, j] if factor else 0.0


@inline_function
def _compute_gain(config: OnlineConfig, stats: Array, j: int, damping: float) -> float:
    """Return 1 / (mean(x_j^2) * sqrt(count_j) + damping), over the column's nonzero entries."""
    count: float = stats[ENTRY_COUNT_INDEX][j]
    curvature: float = stats[SQUARE_SUM_INDEX][j] * math.sqrt(count + config.prior_count)
    return count / (curvature + count * damping + 1e-300)


@inline_function
def _get_penalty_scale(config: OnlineConfig, stats: Array, j: int, t: float) -> float:
    scale: float = config.standardize / t * stats[SQUARE_SUM_INDEX][j] + (1 - config.standardize)
    if len(stats) > PENALTY_SCALE_INDEX:
        scale = stats[PENALTY_SCALE_INDEX][j]
    return scale


@inline_function
def _update_rate(config: OnlineConfig, totals: Array, value: float, square: float) -> float:
    """Return the rate, estimating the inverse curvature as 2 * mean(loss) / mean(derivative^2)."""
    totals[RECENT_WEIGHT_INDEX] += 1
    mean_square = totals[RECENT_SQUARED_DERIVATIVE_INDEX]
    if square > 100 * mean_square > 0:  # clip, so that one outlier cannot determine the rate
        value, square = value * (100 * mean_square / square), 100 * mean_square
    mix = _compute_mix(totals[RECENT_WEIGHT_INDEX])
    totals[RECENT_LOSS_INDEX] += mix * (value - totals[RECENT_LOSS_INDEX])
    mean_square += mix * (square - mean_square)
    totals[RECENT_SQUARED_DERIVATIVE_INDEX] = mean_square
    rate: float = config.rate_multiplier * (2 * totals[RECENT_LOSS_INDEX] / (mean_square + 1e-300))
    return rate * math.sqrt(totals[STEP_COUNT_INDEX] / totals[TOTAL_ENTRIES_INDEX])


@inline_function
def _update_model(
    X: Rows,
    i: int,
    config: OnlineConfig,
    model: Array,
    stats: Array,
    derivatives: Array,
    step: Step,
) -> None:
    average, offset = model[AVERAGE_INDEX], model[ITERATE_OFFSET_INDEX]
    mix, (factor, center) = _compute_mix(step.t), step.shrinkage
    for k in range(len(derivatives)):
        for entry in X.get_entry_range(i):
            j, x = X.get_entry(i, entry)
            _update_weight(config, model, stats, k, j, derivatives[k] * x, step)
        delta = offset[k, -1] - config.intercept * step.size * derivatives[k] / math.sqrt(step.t)
        change = mix * (delta + (1 - factor) * (center - average[k, -1] - delta))
        average[k, -1], offset[k, -1] = average[k, -1] + change, delta - change
    for entry in X.get_entry_range(i):
        stats[LAST_VISIT_INDEX][X.get_entry(i, entry)[0]] = step.t


@inline_function
def _update_weight(
    config: OnlineConfig, model: Array, stats: Array, k: int, j: int, gradient: float, step: Step
) -> None:
    """With `l2_damping`, this is FTRL-Proximal (McMahan et al., 2013) with a lazy L2 term."""
    average, offset = model[AVERAGE_INDEX, k], model[ITERATE_OFFSET_INDEX, k]
    (_, rate, _, t, _), last_visit = step, stats[LAST_VISIT_INDEX][j]
    l2_scale = _get_penalty_scale(config, stats, j, t)
    l2_rate = rate * step.l2 * l2_scale
    gain = _compute_gain(config, stats, j, config.l2_damping * l2_rate * last_visit)
    weight = average[j] + offset[j] - gain * step.size * gradient
    weight /= 1.0 + l2_rate * gain * (t - last_visit)
    count = stats[ENTRY_COUNT_INDEX][j]
    if config.l1 > 0:
        l1_scale = rate * gain * math.sqrt(l2_scale) + 1e-300
        weight = apply_cumulative_l1(model[APPLIED_L1_INDEX, k], j, weight, t * config.l1, l1_scale)
        # An average of sparse iterates would be dense, so it restarts whenever the weight is 0.
        counts = model[NONZERO_STEPS_INDEX, k]
        count = counts[j] = _is_nonzero(max(weight, config.lower_bound)) * (counts[j] + 1.0)
    weight = max(weight, config.lower_bound)
    mix = min(_compute_mix(count), 1.0)
    average[j] = (1.0 - mix) * average[j] + mix * (step.shrinkage.factor * weight)
    offset[j] = weight - average[j]


@inline_function
def _is_nonzero(x: float) -> float:
    """Return 1.0 or 0.0 arithmetically, because SIMD vectors have no comparison operators."""
    return min(x * 1e150 * x * 1e150, 1.0)
