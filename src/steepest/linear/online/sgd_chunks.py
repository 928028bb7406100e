"""Plain descent on one chunk of a stream."""

import math
from dataclasses import replace

import numpy as np

from steepest.datasets.column_subset import MIN_COLUMNS_TO_DROP_EMPTY
from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.kernels.rows import Array
from steepest.linear.objective import MomentAccumulator, Objective, PassSums, run_initial_pass
from steepest.linear.problem import Problem
from steepest.linear.sgd import rates
from steepest.linear.sgd.state import SGDState
from steepest.linear.warm_start import WarmStartState
from steepest.optimize.loop import IterationState
from steepest.options.linear import LinearOptions
from steepest.options.losses import LOSS_REGISTRY

MAX_STANDARDIZED_COLUMNS = 128  # of a sparse stream with a chosen rate
DIVERGENCE_RATIO = 1e8  # of the objective to `WarmStartState.max_null_loss`


def fit_sgd_chunk(problem: Problem, state: WarmStartState, raw_params: Array) -> IterationState:
    """Run one epoch on `problem.dataset` from `raw_params`, and update `state`."""
    state.expand_columns()
    options, objective = problem.options, Objective.from_problem(problem)
    state.sgd_state = sgd = state.get_sgd_state(options) or SGDState.from_params(
        raw_params, options
    )
    sgd.base_rate, output_count, estimate = options.initial_rate, len(raw_params), None
    if options.chooses_rate or options.standardize:
        means = _update_means(objective, raw_params, state)
        if options.chooses_rate:
            estimate = rates.estimate_curvature(objective, output_count, *means)
        objective = rates.apply_step_scaling(objective, state.moments, estimate, sgd.max_squares)
    if estimate:
        _choose_rate(objective, estimate, state, sgd, int(objective.scaling.active_mask.sum()))
    sgd.synchronize_params(raw_params, objective.scaling)
    return _run_epoch(objective, state, sgd)


def _choose_rate(
    objective: Objective,
    estimate: rates.CurvatureEstimate,
    state: WarmStartState,
    sgd: SGDState,
    row_length: float,
    margin: float = 2.0,
) -> None:
    """A stream has no epochs to detect a plateau, so the rate decays as 1 / sqrt(row_count)."""
    unseen_norm = margin * row_length * math.sqrt(1 + state.row_count / (20 * row_length + 1))
    batch_size, sgd.rate_factor = rates.get_batch_size(objective), 1.0
    sgd.base_rate = rates.compute_stable_rate(objective, estimate, batch_size, unseen_norm)


def _run_epoch(objective: Objective, state: WarmStartState, sgd: SGDState) -> IterationState:
    options, output_count = objective.options, len(sgd.buffers.weights)
    sgd.run_epoch(objective, rates.get_batch_size(objective))
    point = objective.evaluate_at(sgd.get_params())
    null_loss = objective.compute_constant_loss(0.0, output_count)
    state.max_null_loss = max(state.max_null_loss, null_loss)
    ratio = math.inf if LOSS_REGISTRY[options.loss].has_bounded_derivative else DIVERGENCE_RATIO
    if not point.objective < ratio * (state.max_null_loss or 1.0):
        symptom = f"the objective rose to {point.objective:.6g}"
        rates.raise_divergence(objective, output_count, symptom)
    return objective.create_state(point, sgd.last_rate)


def can_drop_columns(chunk: InMemoryDataset, options: LinearOptions, is_legacy: bool) -> bool:
    """Test whether to step on the chunk's nonempty columns only, which keeps no column moments."""
    if options.standardize:
        return False
    if options.chooses_rate:
        return not (chunk.is_dense or is_legacy) and chunk.column_count > MAX_STANDARDIZED_COLUMNS
    return chunk.column_count > max(MIN_COLUMNS_TO_DROP_EMPTY, 2 * chunk.entry_count)


def fit_sparse_chunk(
    problem: Problem, state: WarmStartState, coef: Array, intercept: Array
) -> tuple[Array, Array, IterationState]:
    """Run one epoch on the nonempty columns. Return the full model, and the epoch's result."""
    state.expand_columns()
    chunk, options = problem.dataset.materialize_rows(), problem.options
    sgd = state.get_sgd_state(options)
    sgd = sgd or SGDState.from_params(np.column_stack([coef, intercept]), options)
    sgd_coef, sgd_intercept = _get_model(sgd)
    has_same_coef = np.may_share_memory(sgd_coef, coef) or np.array_equal(sgd_coef, coef)
    if not (has_same_coef and np.array_equal(sgd_intercept, intercept)):
        sgd.reset_params(np.column_stack([coef, intercept]))
    X = chunk.matrix.to_csr()
    columns, indices = np.unique(X.indices, return_inverse=True)
    shape = chunk.row_count, len(columns) + 1
    chunk = chunk.replace_matrix(type(X)((X.data, indices, X.indptr), shape))
    substate = sgd.extract_columns(columns)
    updated = replace(state, sgd_state=substate)
    problem = replace(problem, dataset=chunk)
    if options.chooses_rate:
        np.maximum.at(substate.max_squares, indices, np.square(X.data, dtype=float))
        result = _fit_scaled_chunk(Objective.from_problem(problem), updated, substate)
    else:
        result = fit_sgd_chunk(problem, updated, substate.get_params())
    sgd = sgd.merge_columns(substate, columns)
    vars(state).update(vars(updated), sgd_state=sgd)
    return *_get_model(sgd), result


def _fit_scaled_chunk(objective: Objective, state: WarmStartState, sgd: SGDState) -> IterationState:
    """Run one epoch at a chosen rate, with each column divided by its largest magnitude."""
    chunk, params = objective.dataset, sgd.get_params()
    sums = run_initial_pass(chunk, objective.loss, params, None)[1]
    estimate = rates.estimate_curvature(objective, len(params), *_average_sums(chunk, sums, state))
    squares = sgd.max_squares + objective.options.penalty_strengths[0] / estimate.curvature
    scale = np.where(sgd.max_squares > 0, squares, 1.0) ** -0.5
    objective = objective.change_scaling(objective.scaling._replace(scale=scale), None)
    margin = 0.5 if objective.options.is_classification else 2.0  # its curvature is an upper bound
    _choose_rate(objective, estimate, state, sgd, chunk.entry_count / chunk.row_count + 1, margin)
    sgd.scale_params(1 / scale)
    result = _run_epoch(objective, state, sgd)
    sgd.scale_params(scale)
    return result


def _get_model(sgd: SGDState) -> tuple[Array, Array]:
    """Return the coefficients and intercepts. Unaveraged coefficients are a view, not a copy."""
    params = sgd.get_params() if sgd.averaged_step_count else sgd.buffers.weights
    return params[:, : sgd.column_count], params[:, -1].copy()


def normalize_weights(chunk: InMemoryDataset, state: WarmStartState) -> InMemoryDataset:
    """Divide each row's weight by the mean weight of the stream up to that row."""
    weights = chunk.get_row_weights()
    sums = state.total_weight + weights.cumsum()
    counts = state.row_count + np.arange(1, chunk.row_count + 1)
    state.row_count, state.total_weight = int(counts[-1]), float(sums[-1])
    if not len(chunk.weights) and state.total_weight == state.row_count:
        return chunk
    return chunk.replace_vectors(weights=weights * counts / sums)


def _update_means(
    objective: Objective, params: Array, state: WarmStartState
) -> tuple[float, float]:
    """Add the chunk to `state.moments` and `state.recent_means`, and return the latter."""
    chunk = objective.dataset
    moments, sums = run_initial_pass(chunk, objective.loss, params, MomentAccumulator(chunk))
    state.moments = state.moments.merge_moments(moments) if state.moments and moments else moments
    return _average_sums(chunk, sums, state)


def _average_sums(chunk: Dataset, sums: PassSums, state: WarmStartState) -> tuple[float, float]:
    means = np.array([sums.loss, sums.squared_derivatives]) / chunk.total_weight
    if state.recent_means:
        decay = max(0.0, 1 - 4 * chunk.row_count / (state.row_count + 3))
        means += decay * (state.recent_means - means)
    state.recent_means = means[0], means[1]
    return state.recent_means
