"""The entry point of every linear fit, shared by the estimators and the command line."""

from typing import NamedTuple

import numpy as np

from steepest.datasets.column_subset import drop_empty_columns
from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.threads import limit_blas_threads
from steepest.datasets.validation import check_total_weight
from steepest.errors import OptionError, OptionName, StopReason
from steepest.formulas.losses import is_piecewise, is_quadratic
from steepest.kernels.rows import Array
from steepest.linear.driver import SingleEpochAdapter
from steepest.linear.gram import AugmentedGram
from steepest.linear.objective import (
    MomentAccumulator,
    Objective,
    PassSums,
    compute_weighted_means,
    evaluate_loss_and_gradient,
    run_initial_pass,
    sum_losses,
)
from steepest.linear.prediction import compute_scores, predict_class_indices
from steepest.linear.problem import Problem, create_initial_params, encode_targets, project_params
from steepest.linear.scaling import ColumnMoments
from steepest.linear.sgd.solver import CHEAP_PASS_COST, SGDSolver
from steepest.linear.solver_selection import create_automatic_solver
from steepest.linear.termination import describe_separation
from steepest.linear.warm_start import WarmStartState
from steepest.optimize.history import History
from steepest.optimize.loop import Callback, Solver, Termination, ValidationCriterion, run_solver
from steepest.options.losses import LOSS_REGISTRY


class LinearFit(NamedTuple):
    params: Array
    objective: float
    history: History
    warm_start_state: WarmStartState
    solver_name: str
    termination: Termination


def fit_linear(
    problem: Problem,
    start: Array | None = None,
    callback: Callback | None = None,
    warm_start_state: WarmStartState | None = None,
    known_gram: AugmentedGram | None = None,
) -> LinearFit:
    """Solve `problem` from the parameters `start`. Least squares can reuse `known_gram`."""
    options, rng = problem.options, np.random.default_rng(problem.options.seed)
    validation = _create_validation(problem.validation, problem) if problem.validation else None
    sgd_state = warm_start_state.get_sgd_state(options) if warm_start_state else None
    with limit_blas_threads(), np.errstate(all="ignore"):
        dataset, subset = drop_empty_columns(problem.dataset, start)
        total_weight, dataset = dataset.total_weight, _normalize_dataset(dataset, problem)
        if subset and sgd_state:
            column_count = len(subset.column_indices)
            sgd_state.remap_columns(subset.column_indices, np.arange(column_count), column_count)
        if start is None:
            start = create_initial_params(options, problem.class_count, dataset.column_count, rng)
        else:
            start = project_params(subset.restrict_params(start) if subset else start, options)
        reduced = problem.select_columns(dataset, subset.column_indices if subset else slice(None))
        objective, moments, sums, gram = _create_objective(reduced, start, known_gram)
        solver: Solver
        if options.uses_sgd:
            solver = sgd = SGDSolver(objective, moments, start, sums, sgd_state)
            sgd.stops_on_plateau &= not (validation and validation.max_stalled_iterations)
            sgd_state, sgd.records_updates = sgd.state, subset is None
        else:
            log, sgd_state = print if options.verbose else None, None
            solver = create_automatic_solver(objective, start, sums, gram, rng, log)
            if warm_start_state and is_piecewise(objective.loss):
                solver = SingleEpochAdapter(solver, options.max_iter)
        expand_params = subset.expand_params if subset else np.asarray
        params, value, termination, history = run_solver(
            solver, options.max_iter, callback, validation, expand_params
        )
    if termination.reason is StopReason.UNBOUNDED:
        indices = subset.column_indices if subset else None
        termination = describe_separation(termination, problem, indices)
    state = WarmStartState(dataset.row_count, total_weight, moments, sgd_state, subset)
    return LinearFit(params, value, history, state, solver.name, termination)


def _create_objective(
    problem: Problem, start: Array, gram: AugmentedGram | None
) -> tuple[Objective, ColumnMoments | None, PassSums, Array | None]:
    """Run the initial pass. Return the objective, the moments, the sums and any summed Hessian."""
    dataset, options, loss = problem.dataset, problem.options, problem.loss
    if not options.uses_sgd and is_quadratic(loss) and AugmentedGram.is_cost_effective(dataset):
        gram = gram or AugmentedGram.from_dataset(dataset, loss)
        if len(start) == 1 and not start.any():
            sums = gram.compute_sums_at_zero()
        else:
            sums = evaluate_loss_and_gradient(dataset, loss, loss, start)
        objective = Objective.from_problem(problem, gram_moments := gram.compute_moments())
        return objective, gram_moments, sums, gram.compute_hessian(objective.scaling)
    # The moments of sparse columns cost as much as an epoch, and an explicit rate needs none.
    is_scaled = not options.uses_sgd or options.chooses_rate or options.standardize
    needs_moments = is_scaled or dataset.is_dense or dataset.pass_cost <= CHEAP_PASS_COST
    accumulator = MomentAccumulator(dataset) if needs_moments else None
    moments, sums = run_initial_pass(dataset, loss, start, accumulator)
    return Objective.from_problem(problem, moments), moments, sums, None


def _normalize_dataset(dataset: Dataset, problem: Problem) -> Dataset:
    """Encode the targets for the loss, and scale the weights to a mean of 1."""
    check_total_weight(dataset)
    mean_weight, class_count = dataset.total_weight / dataset.row_count, problem.class_count
    if problem.options.uses_sgd and problem.options.batch_size != "full":
        if not dataset.is_local:
            raise OptionError(
                t"Plain descent on small batches cannot run across Dask workers: its steps are"
                t" sequential. Leave the rate, the optimizer and the batch size unset to reach the"
                t" optimum, or use {OptionName('batch_size', 'full')}, whose iterates equal a"
                t" local fit's."
            )
        dataset = dataset.materialize_rows() if dataset.fits_in_memory else dataset
    dataset = dataset.map_lazily(
        lambda p: p.replace_vectors(
            y=encode_targets(p.y, class_count), weights=p.weights / mean_weight
        )
    )
    dataset.total_weight = dataset.row_count
    return dataset


def _create_validation(dataset: Dataset, problem: Problem) -> ValidationCriterion:
    """Score by weighted accuracy, or by the fraction of the null loss explained (R² if squared)."""
    loss, options, class_count = problem.loss, problem.options, problem.class_count

    def sum_metric(partition: InMemoryDataset, scores: Array) -> list[float]:
        if class_count:
            return [partition.get_row_weights()[predict_class_indices(scores) == partition.y].sum()]
        return [sum_losses(loss, partition.y, partition.weights, scores[:, 0])]

    def compute_score(params: Array) -> float:
        (total,) = dataset.sum_partitions(
            lambda p: sum_metric(p, compute_scores(p.X, params, p.offset, p.n_jobs))
        )
        return float(total / dataset.total_weight if class_count else 1 - total / (baseline or 1.0))

    if not class_count:
        null_score = LOSS_REGISTRY[options.loss].apply_link(compute_weighted_means(dataset)[0])
        (baseline,) = dataset.sum_partitions(
            lambda p: sum_metric(p, np.full((p.row_count, 1), null_score))
        )
    max_stalled_iterations = options.n_iter_no_change if options.early_stopping else None
    return ValidationCriterion(compute_score, max_stalled_iterations, options.tol or 0.0)
