"""The entry points: `compute_path`, and the choice of a method and a penalty for a problem."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from steepest.datasets.folds import Folds, create_folds
from steepest.datasets.threads import limit_blas_threads
from steepest.datasets.validation import check_total_weight
from steepest.kernels.rows import Array
from steepest.linear.gram import AugmentedGram
from steepest.linear.problem import Problem
from steepest.linear.selection.cross_validation import (
    CrossValidation,
    GramCrossValidation,
    RowIndices,
    convert_to_folds,
    split_by_folds,
    split_by_indices,
)
from steepest.linear.selection.held_out import HeldOutEstimator, LossEstimate
from steepest.linear.selection.least_squares import (
    GramSolver,
    LeastSquaresSolver,
    compute_grams,
    convert_gram,
    supports_grams,
)
from steepest.linear.selection.leave_one_out import LeaveOneOut
from steepest.linear.selection.null_model import NullModel
from steepest.linear.selection.path import (
    PathPoint,
    PathSolver,
    RegularizationPath,
    reset_solver_options,
)
from steepest.linear.selection.screening import ScreeningSolver
from steepest.linear.selection.search import AlphaSearch, SearchEffort

MIN_HOLDOUT_TOTAL_ROWS = 20_000  # with this many, one fold is enough
TABLE_HOLDOUT_TOL = 5e-4  # of its fits; far below the sampling error of one fold's loss
MIN_ENTRIES_PER_CELL = 25  # of the data, for each cell of a Hessian
# Nearly separable rows hold few or no errors, so their held-out loss rewards overconfidence. As a
# prior, a table's summed loss gains this multiple of the spread of its rows' confidence. That is
# largest where columns have long tails, on which a new row can be confidently wrong.
CONFIDENCE_SPREAD_WEIGHT = 0.5
MAX_CHEAP_COST, MAX_CHEAP_ORDER = 2**20, 250
# By whether an alpha is cheap to evaluate.
L1_EFFORTS = {True: SearchEffort(16, 12, 1e-5, 8), False: SearchEffort(4, 3, 2e-4)}
L2_EFFORTS = {True: SearchEffort(2, 3, 1e-5), False: SearchEffort(1, 1, 5e-4)}


@contextmanager
def _configure_numerics() -> Iterator[None]:
    with limit_blas_threads(), np.errstate(all="ignore"):
        yield


def _create_solver(null_model: NullModel, has_l1: bool, gram: Array | None = None) -> PathSolver:
    problem = null_model.problem
    if problem.options.solver == "auto":
        if supports_grams(null_model):
            gram = (
                compute_grams(null_model, null_model.objective.dataset)[0] if gram is None else gram
            )
            return GramSolver(null_model, gram)
        if has_l1 and ScreeningSolver.is_applicable(problem):
            return ScreeningSolver(problem, null_model.moments)
    return PathSolver(problem, null_model.params if has_l1 else None)


@_configure_numerics()
def compute_path(problem: Problem, alphas: int | Sequence[float]) -> RegularizationPath:
    """Solve `problem` for each of `alphas`, or for that many from an empty model downwards."""
    check_total_weight(problem.dataset)
    fraction = problem.options.l1_fraction
    null_model = NullModel(problem, fraction > 0)
    if isinstance(alphas, int):
        alpha_range = null_model.compute_alpha_range(fraction)
        values = np.geomspace(alpha_range.maximum, alpha_range.path_end, alphas)
    else:
        values = np.sort(np.array(alphas, float))[::-1].copy()
    points = _create_solver(null_model, fraction > 0).solve_alphas(values, fraction)
    return RegularizationPath.from_points(problem, values, fraction, points)


class Candidate(NamedTuple):
    alpha: float
    l1_fraction: float
    estimate: LossEstimate


class PenaltySelector:
    """Chooses among the penalties that the options of `problem` allow, by held-out loss."""

    @_configure_numerics()
    def __init__(
        self, problem: Problem, is_table: bool, indices: Sequence[RowIndices] | None = None
    ) -> None:
        """`indices` are the training and test rows of each split, if `cv` is not a count.

        A table needs no path, so its search is shorter, and its choice need not be a plain minimum.
        """
        check_total_weight(problem.dataset)
        options, self.is_table = problem.options, is_table
        self.fractions = options.l1_ratio_candidates or (options.l1_fraction,)
        self.alphas = options.alpha_candidates
        if self.alphas is None:
            self.alphas = (options.alpha if options.penalty else 0.0,)
        self.has_l1 = any(self.fractions)
        self.null_model = NullModel(reset_solver_options(problem), self.has_l1)
        self.points: dict[tuple[float, float], PathPoint] = {}
        self.candidates: list[Candidate] = []
        self._solver: PathSolver | None = None
        self.estimator = self._create_estimator(indices)

    @property
    def solver(self) -> PathSolver:
        self._solver = self._solver or _create_solver(self.null_model, self.has_l1)
        return self._solver

    @property
    def is_cheap(self) -> bool:
        """Whether a fit on all rows takes no more than a few milliseconds."""
        dataset, output_count = self.null_model.problem.dataset, len(self.null_model.params)
        return dataset.pass_cost * output_count <= MAX_CHEAP_COST

    @_configure_numerics()
    def select_penalty(self) -> Candidate:
        """Return the best candidate. Of equal ones, it has the strongest penalty."""
        for fraction in self.fractions:
            estimate_losses = partial(self.estimator.estimate_losses, l1_fraction=fraction)
            if self.alphas:
                estimates = dict(
                    zip(self.alphas, estimate_losses(np.array(self.alphas)), strict=True)
                )
            else:
                alpha_range = self.null_model.compute_alpha_range(fraction)
                search = AlphaSearch(estimate_losses, alpha_range, self._select_effort(fraction))
                estimates = search.search_grid()
            self.candidates += [
                Candidate(a, fraction, estimates[a]) for a in sorted(estimates)[::-1]
            ]
        return min(self.candidates, key=lambda candidate: candidate.estimate.loss)

    @_configure_numerics()
    def estimate_unpenalized_loss(self) -> LossEstimate:
        """A negligible penalty stands in for none, under which a held-out row may be undefined."""
        alpha = self.null_model.compute_alpha_range(0.0).minimum
        return self.estimator.estimate_losses(np.array([alpha]), 0.0)[0]

    @_configure_numerics()
    def estimate_constant_loss(self) -> float:
        return self.estimator.estimate_constant_loss()

    @_configure_numerics()
    def build_path(self, l1_fraction: float) -> RegularizationPath:
        """Return the fits on all rows of the candidates with `l1_fraction`."""
        candidates = [item for item in self.candidates if item.l1_fraction == l1_fraction]
        alphas = np.array([item.alpha for item in candidates])
        points = self._solve_alphas(alphas, l1_fraction)
        path = RegularizationPath.from_points(self.null_model.problem, alphas, l1_fraction, points)
        losses, errors = np.array([item.estimate[:2] for item in candidates]).T
        return replace(path, cv_losses=losses, cv_standard_errors=errors)

    def get_start(self, candidate: Candidate) -> Array | None:
        """Return a warm start for the final fit, unless a cold one is about as fast."""
        if self.is_cheap or isinstance(self._solver, GramSolver):
            return None
        point = self.points.get((candidate.alpha, candidate.l1_fraction))
        return point.params if point else candidate.estimate.params

    def get_gram(self) -> AugmentedGram | None:
        """Return the Gram matrix of all rows, which spares the final fit its costliest pass."""
        problem = self.null_model.problem
        is_centered = problem.dataset.is_dense and problem.constraints.fit_intercept
        if isinstance(self._solver, GramSolver) and is_centered and not self.is_cheap:
            return convert_gram(self.null_model, self._solver.gram)
        return None

    def _solve_alphas(self, alphas: Array, l1_fraction: float) -> list[PathPoint]:
        keys = [(alpha, l1_fraction) for alpha in alphas.tolist()]
        if missing := [key for key in keys if key not in self.points]:
            points = self.solver.solve_alphas(np.array(missing)[:, 0], l1_fraction)
            self.points.update(zip(missing, points, strict=True))
        return [self.points[key] for key in keys]

    def _create_estimator(self, indices: Sequence[RowIndices] | None) -> HeldOutEstimator:
        null_model, problem = self.null_model, self.null_model.problem
        dataset, options, folds = problem.dataset, problem.options, cast(Folds | None, None)
        if indices is not None and not (folds := convert_to_folds(indices, dataset.row_count)):
            return CrossValidation(null_model, split_by_indices(dataset, indices), self.has_l1)
        are_rows_independent = not dataset.sum_partitions(lambda p: [len(p.split_keys)])[0]
        is_holdout = options.cv is None and dataset.row_count >= MIN_HOLDOUT_TOTAL_ROWS
        # With many levels, the dense matrices would take more time and memory than the table's fit.
        max_order = max(math.isqrt(dataset.entry_count // MIN_ENTRIES_PER_CELL), MAX_CHEAP_ORDER)
        allows_matrices = not (self.is_table and is_holdout and null_model.params.size > max_order)
        is_smooth = not self.has_l1 and allows_matrices and LeaveOneOut.is_applicable(null_model)
        if options.cv is None and are_rows_independent and is_smooth and dataset.row_count > 1:
            spread_weight = CONFIDENCE_SPREAD_WEIGHT * (
                self.is_table and options.loss == "log_loss"
            )
            return LeaveOneOut(null_model, self._solve_alphas, self.solver, spread_weight)
        count = cast(int | None, options.cv)
        folds = folds or create_folds(
            dataset, count, options.seed, problem.class_count, options.is_sequential
        )
        if allows_matrices and supports_grams(null_model, 4 * folds.count):
            estimator = GramCrossValidation(null_model, folds)
            self._solver = _create_solver(null_model, self.has_l1, estimator.total_gram)
            return estimator
        fold_indices = range(folds.count)[-1 if is_holdout else 0 :]
        tol = TABLE_HOLDOUT_TOL if self.is_table and is_holdout else 0.0
        return CrossValidation(
            null_model, split_by_folds(dataset, folds, fold_indices), self.has_l1, tol
        )

    def _select_effort(self, l1_fraction: float) -> SearchEffort:
        estimator = self.estimator
        solver = estimator.solvers[0] if isinstance(estimator, CrossValidation) else self.solver
        if l1_fraction:
            return L1_EFFORTS[isinstance(solver, LeastSquaresSolver)]
        is_gram = isinstance(solver, GramSolver)
        is_cheap = self.is_cheap or is_gram
        if is_gram or isinstance(estimator, LeaveOneOut):  # each alpha takes a factorisation
            is_cheap &= self.null_model.params.size <= MAX_CHEAP_ORDER
        effort = L2_EFFORTS[is_cheap]
        if self.is_table:
            return effort._replace(tolerance=max(effort.tolerance, 1e-4))
        return effort._replace(
            max_stalled_steps=max(effort.max_stalled_steps, 2), reaches_maximum=self.is_cheap
        )
