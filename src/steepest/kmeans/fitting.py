"""The k-means entry point that the estimator and the command line share."""

import sys
from typing import NamedTuple

import numpy as np

from steepest.datasets.column_subset import drop_empty_columns
from steepest.datasets.dataset import Dataset
from steepest.datasets.threads import limit_blas_threads
from steepest.datasets.validation import check_matrix, check_total_weight
from steepest.errors import Message, OptionName
from steepest.kernels.rows import Array
from steepest.kmeans.minibatch import MiniBatchSolver
from steepest.kmeans.restarts import ClusterSolver, run_best_fit
from steepest.optimize.history import History
from steepest.optimize.loop import Callback, SolverResult, Termination, run_solver
from steepest.options.kmeans import KMeansOptions

MAX_STEPS = sys.maxsize - 1  # the solver itself enforces `max_iter`, which counts passes


class KMeansFit(NamedTuple):
    centers: Array  # of X's dtype
    labels: Array  # of all rows only with `compute_labels`, and if they are in memory
    cluster_weights: Array  # from which `partial_fit` resumes
    inertia: float
    pass_count: float
    step_count: int
    history: History
    termination: Termination


def fit_kmeans(
    dataset: Dataset, options: KMeansOptions, callback: Callback | None = None
) -> KMeansFit:
    row_count, count, subset = dataset.row_count, options.n_clusters, None
    if row_count < count:
        raise ValueError(f"n_samples={row_count} should be >= n_clusters={count}: too few rows.")
    check_total_weight(dataset)
    with limit_blas_threads(), np.errstate(all="ignore"):
        if not dataset.is_dense or dataset.entry_count < 2**18:
            check_matrix(dataset)
        if options.uses_builtin_init and options.solver == "auto":
            dataset, subset = drop_empty_columns(dataset, None)
        export = (lambda values: subset.expand_params(values, False)) if subset else np.asarray

        def run_fit(solver: ClusterSolver, callback: Callback | None) -> SolverResult:
            return run_solver(solver, MAX_STEPS, callback, None, export)

        solver, result = run_best_fit(dataset, options, run_fit, callback)
        centers, _, termination, history = result
        if not (state := solver.final_state):  # the callback stopped the solver
            state = solver.finalize_centers()
            centers = export(state.centers)
    nonempty_count = np.count_nonzero(state.weights)
    if nonempty_count < count and state.batch.row_count == row_count:
        warning = f"Only {nonempty_count} of the {count} clusters have rows."
        if state.inertia <= state.estimate_rounding_error() * 1e14:
            option = OptionName("n_clusters", count)
            warning = Message(t"{warning} The data has fewer distinct rows than {option}.")
        termination = termination._replace(warning=warning)
    inertia = state.inertia / 2 if state.is_cosine else state.inertia
    passes = min(max(solver.processed_rows / row_count, 1), options.max_iter)
    weights, step_count = state.weights, len(history) - 1
    if isinstance(solver, MiniBatchSolver):
        weights, step_count = solver.counts, solver.processed_rows // solver.batch_size
        passes = len(history) - 1
    counts = passes, step_count
    return KMeansFit(centers, state.labels, weights, inertia, *counts, history, termination)
