"""Incremental fitting of a linear model, one chunk at a time."""

import math
from copy import deepcopy
from time import perf_counter
from typing import Any

import numpy as np
from scipy.linalg.blas import dnrm2

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import MatrixLike, as_vector, sum_duplicate_entries
from steepest.datasets.threads import limit_blas_threads
from steepest.datasets.validation import check_matrix
from steepest.errors import DivergenceError
from steepest.formulas.losses import build_loss
from steepest.kernels.online import LAST_STEP_INDEX
from steepest.kernels.rows import Array
from steepest.linear.objective import Objective
from steepest.linear.online import sgd_chunks
from steepest.linear.online.solvers import Chunk, DiagonalSolver, OnlineSolver
from steepest.linear.online.whitening import LowRankSolver, WhitenedSolver
from steepest.linear.problem import Problem, check_rows
from steepest.linear.records import StreamRecord
from steepest.linear.warm_start import WarmStartState
from steepest.optimize.history import Epoch, History
from steepest.options.linear import LinearOptions
from steepest.options.losses import LOSS_REGISTRY

MAX_WHITENED_COLUMNS = 128  # up to here, whitening a row costs about as much as its step
MAX_DENSIFIED_COLUMNS, MIN_DENSIFIED_FRACTION = 1024, 1 / 8
MAX_UNTHREADED_ROWS, MAX_UNTHREADED_PRODUCTS = 16, 2**16  # below either, BLAS starts no threads

type SolverType = type[DiagonalSolver | LowRankSolver | WhitenedSolver]
type Entry = tuple[float, float, Array | None, Array | None]  # objective, step, params, gradient
type Update = tuple[Array, Array, Entry]  # coef, intercept and the history's entry


class LinearStream:
    """The state of `partial_fit`. The caller owns the model, and may modify it between chunks."""

    may_be_read_only = False

    def __init__(
        self,
        options: LinearOptions,
        class_count: int,
        state: WarmStartState | None,
        history: History | None,
    ) -> None:
        self.class_count, self.history = class_count, history or History()
        self.warm_start_state = deepcopy(state) or WarmStartState()
        self.online_solver: OnlineSolver | None = None
        self.apply_options(options)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """joblib can map an unpickled array read-only, so the next chunk first copies the state."""
        vars(self).update(attributes, may_be_read_only=True)

    def apply_options(self, options: LinearOptions) -> None:
        options.check_task(self.class_count > 0)
        self.options, self.loss = options, build_loss(options, self.class_count)
        self.uses_sgd = options.uses_sgd
        self.solver_name = f"stochastic {options.optimizer or 'sgd'}" if self.uses_sgd else "online"
        if solver := self.online_solver:
            if solver.options_key == solver.get_options_key(options):
                solver.apply_options(options)
            else:
                self.online_solver = None
                self.warm_start_state = WarmStartState(is_legacy=solver.is_legacy)

    @property
    def alpha(self) -> float:
        """The current penalty strength."""
        return self.options.alpha * (self.online_solver.l2_factor if self.online_solver else 1.0)

    def export_state(self) -> StreamRecord:
        """Return the state that is in neither `warm_start_state` nor `history`."""
        return StreamRecord(self.online_solver.export_state() if self.online_solver else None)

    def restore_state(self, record: StreamRecord) -> None:
        """Restore an exported state. Call `apply_options` before the next chunk."""
        if online := record.online:
            names = "fit_intercept", "positive", "standardize", "alpha"
            key: dict[str, Any] = dict(zip(names, online.options_key, strict=True))
            options = LinearOptions(penalty="l1", **key)
            shape = online.layers.shape[1], len(online.shift)
            solver_type: SolverType = LowRankSolver if online.low_rank else DiagonalSolver
            solver_type = WhitenedSolver if online.whitening else solver_type
            self.online_solver = solver_type(shape, options, online.is_legacy)
            self.online_solver.restore_state(online)

    def fit_chunk(
        self,
        X: MatrixLike,
        y: Array,
        weights: Array | None,
        offset: Array | None,
        coef: Array,
        intercept: Array,
    ) -> tuple[Array, Array]:
        """Return the new coefficients and intercepts. An invalid chunk changes no state."""
        start_time, history = perf_counter(), self.history
        min_weight, max_weight = check_rows(X.shape[0], y, weights, offset, self.options)
        check_matrix(X)
        if self.may_be_read_only:
            states = deepcopy((self.online_solver, self.warm_start_state))
            (self.online_solver, self.warm_start_state), self.may_be_read_only = states, False
        if not max_weight:
            return coef, intercept
        if weights is not None and not min_weight:
            indices = np.flatnonzero(weights)
            X, y, weights = X[indices], y[indices], weights[indices]
            offset = None if offset is None else offset[indices]
        chunk = sum_duplicate_entries(X), as_vector(y), as_vector(weights), as_vector(offset)
        initial_entry = None if len(history) else self._evaluate_start(chunk, coef, intercept)
        if self.uses_sgd:
            coef, intercept, entry = self._fit_sgd(chunk, coef, intercept)
        elif len(y) > MAX_UNTHREADED_ROWS and len(y) * X.shape[1] ** 2 > MAX_UNTHREADED_PRODUCTS:
            with limit_blas_threads():
                coef, intercept, entry = self._fit_online(chunk, coef, intercept)
        else:
            coef, intercept, entry = self._fit_online(chunk, coef, intercept)
        if initial_entry:
            history.append_epoch(_create_epoch(0, initial_entry, 0.0, len(y)))
        last = history[-1]
        seconds = last.seconds + (perf_counter() - start_time)
        history.append_stream_epoch(_create_epoch(last.number + 1, entry, seconds, len(y)))
        return coef, intercept

    def _create_solver(self, X: MatrixLike, coef: Array) -> OnlineSolver:
        """Select a solver by the first row only, so that the chunk size does not matter."""
        state, column_count = self.warm_start_state, coef.shape[1]
        is_dense = isinstance(X, np.ndarray) or (
            column_count <= min(MAX_DENSIFIED_COLUMNS, X.indptr[1] / MIN_DENSIFIED_FRACTION)
        )
        is_low_rank = is_dense and not state.is_legacy
        solver_type: SolverType = LowRankSolver if is_low_rank else DiagonalSolver
        solver_type = WhitenedSolver if column_count <= MAX_WHITENED_COLUMNS else solver_type
        solver = solver_type(coef.shape, self.options, state.is_legacy)
        state.expand_columns()
        if state.moments:
            mean_weight = state.total_weight / state.row_count
            solver.initialize_from_fit(state.moments, state.row_count, mean_weight, coef)
        return solver

    def _fit_online(self, chunk: Chunk, coef: Array, intercept: Array) -> Update:
        options, solver = self.options, self.online_solver
        if not solver:
            self.online_solver = solver = self._create_solver(chunk[0], coef)
            self.warm_start_state = WarmStartState(is_legacy=solver.is_legacy)
        is_new_regressor = not (solver.row_count or self.class_count)
        if is_new_regressor and options.fit_intercept and not (coef.any() or intercept.any()):
            # Fit the intercept to the first row, so that no coefficient absorbs the target's mean.
            score = LOSS_REGISTRY[options.loss].apply_link(chunk[1][0]) - chunk[3][:1].sum()
            intercept = intercept + score
        coef, intercept, mean_loss = solver.fit_chunk(chunk, self.loss, coef, intercept)
        params, gradient = solver.get_history_vectors()
        return coef, intercept, (mean_loss, solver.totals.item(LAST_STEP_INDEX), params, gradient)

    def _fit_sgd(self, chunk: Chunk, coef: Array, intercept: Array) -> Update:
        options, state = self.options, self.warm_start_state
        with limit_blas_threads(), np.errstate(all="ignore"):
            dataset = sgd_chunks.normalize_weights(InMemoryDataset(*chunk, options.n_jobs), state)
            inputs = Problem.from_options(dataset, options, self.class_count), state
            try:
                if sgd_chunks.can_drop_columns(dataset, options, state.is_legacy):
                    coef, intercept, result = sgd_chunks.fit_sparse_chunk(*inputs, coef, intercept)
                    return coef, intercept, (result.objective, result.step_size, None, None)
                result = sgd_chunks.fit_sgd_chunk(*inputs, np.column_stack([coef, intercept]))
            except DivergenceError as error:
                error.history, self.warm_start_state = self.history, WarmStartState()
                raise
        params = result.params.copy()
        entry = result.objective, result.step_size, result.params, result.gradient
        return params[:, :-1], params[:, -1], entry

    def _evaluate_start(self, chunk: Chunk, coef: Array, intercept: Array) -> Entry:
        problem = Problem.from_options(InMemoryDataset(*chunk), self.options, self.class_count)
        objective, params = Objective.from_problem(problem), np.column_stack([coef, intercept])
        with np.errstate(all="ignore"):
            state = objective.create_state(objective.evaluate_at(params))
        return state.objective, 0.0, state.params, state.gradient


def _create_epoch(number: int, entry: Entry, seconds: float, row_count: int) -> Epoch:
    objective, step_size, params, gradient = entry  # whose arrays nothing else references
    if params is None or gradient is None:
        return Epoch(number, objective, math.nan, step_size, seconds, None, None)
    norm = dnrm2(gradient := gradient.ravel())
    if row_count == 1:  # this gradient is a multiple of the row, which a model file must not hold
        gradient.fill(math.nan)
    return Epoch(number, objective, norm, step_size, seconds, params.ravel(), gradient)
