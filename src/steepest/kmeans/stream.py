"""Streaming k-means (Sculley, 2010): a centre is the running mean of the rows assigned to it."""

from time import perf_counter

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import (
    MatrixLike,
    as_vector,
    stack_rows,
    sum_duplicate_entries,
    wrap_matrix,
)
from steepest.datasets.threads import limit_blas_threads
from steepest.datasets.validation import check_matrix, check_weights
from steepest.kernels.rows import Array
from steepest.kmeans.assignment import LloydState, normalize_centers
from steepest.kmeans.merging import find_cheapest_merges
from steepest.kmeans.sampling import BatchSampler
from steepest.kmeans.seeding import initialize_state
from steepest.kmeans.solver import choose_sample_size
from steepest.kmeans.swaps import BatchState, relocate_centers
from steepest.optimize.history import Epoch, History
from steepest.options.kmeans import KMeansOptions

REASSIGNMENT_INTERVAL = 10  # rows per centre


class KMeansStream:
    """The state of `partial_fit`. Rows are buffered until there are enough to seed the centres."""

    def __init__(self, centers: Array | None, weights: Array | None, history: History) -> None:
        self.centers, self.cluster_weights, self.history = centers, weights, history
        self.buffered_rows: tuple[MatrixLike, Array] | None = None  # with their weights
        self.rows_since_reassignment = 0

    def fit_chunk(self, X: MatrixLike, weights: Array | None, options: KMeansOptions) -> None:
        start_time, is_cosine = perf_counter(), options.metric == "cosine"
        check_matrix(X)
        if weights is not None and not check_weights(weights, X.shape[0])[1]:
            return
        if self.centers is None:
            weights = np.ones(X.shape[0]) if weights is None else weights.copy()
            if buffered := self.buffered_rows:
                X, weights = stack_rows([buffered[0], X]), np.append(buffered[1], weights)
            if np.count_nonzero(weights) < options.n_clusters and options.uses_builtin_init:
                self.buffered_rows = X.copy(), weights
                return
        X = wrap_matrix(X).normalize_rows() if is_cosine else sum_duplicate_entries(X)
        batch = InMemoryDataset(X, weights=as_vector(weights), n_jobs=options.n_jobs)
        with limit_blas_threads(), np.errstate(all="ignore"):
            if self.centers is None:
                state = self._seed_centers(batch, options)
            else:
                state = LloydState(batch, self.centers, is_cosine)
            assert self.cluster_weights is not None
            self.cluster_weights = totals = self.cluster_weights + state.weights
            ratio = options.reassignment_ratio if options.solver == "auto" else 0.0
            self.centers = self._update_centers(state, totals, ratio)
        rate = float(state.weights.sum() / totals.sum())
        self._record_epoch(state, self.centers, rate, perf_counter() - start_time)

    def _seed_centers(self, batch: InMemoryDataset, options: KMeansOptions) -> BatchState:
        rng = np.random.default_rng(options.seed)
        sample = BatchSampler(batch, False, rng).draw_batch(choose_sample_size(batch, options))
        state = initialize_state(sample, options, rng)
        self.buffered_rows, self.cluster_weights = None, np.zeros(options.n_clusters)
        return state if sample is batch else LloydState(batch, state.centers, state.is_cosine)

    def _update_centers(self, state: BatchState, totals: Array, ratio: float) -> Array:
        rates = np.divide(state.weights, totals, out=np.zeros(len(totals)), where=state.weights > 0)
        centers: Array = state.centers + rates[:, None] * (state.means - state.centers)
        self.rows_since_reassignment += state.batch.row_count
        if self.rows_since_reassignment >= REASSIGNMENT_INTERVAL * len(totals):
            self.rows_since_reassignment = 0
            underpopulated = (totals < ratio * totals.max()) & (state.weights == 0)
            if underpopulated.any():  # move a centre if one row's inertia exceeds its merge cost
                costs = find_cheapest_merges(centers, totals)[1]
                underpopulated &= costs < state.compute_row_inertias().max()
                indices = np.flatnonzero(underpopulated)
                totals[indices[: relocate_centers(state, centers, indices)]] = 0
        return normalize_centers(centers) if state.is_cosine else centers

    def _record_epoch(self, state: BatchState, centers: Array, rate: float, seconds: float) -> None:
        _, inertia, gradient, *_ = state.to_iteration_state(0.0)
        norm, gradient, history = float(np.linalg.norm(gradient)), gradient.ravel(), self.history
        if not len(history):
            history.append_epoch(Epoch(0, inertia, norm, 0.0, 0.0, state.centers.ravel(), gradient))
        last, params = history[-1], centers.flatten() if history.keeps_params else None
        number, seconds = last.number + 1, last.seconds + seconds
        history.append_stream_epoch(Epoch(number, inertia, norm, rate, seconds, params, gradient))
