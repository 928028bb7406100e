"""Problems with fewer rows than columns. Under an L2 penalty the optimum is in the row space."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Self

import numpy as np
from scipy.linalg import lapack

from steepest.datasets.partitions import SumAccumulator
from steepest.datasets.threads import map_ordered, split_range
from steepest.kernels.rows import Array
from steepest.linear.driver import SolverAdapter
from steepest.linear.objective import MomentAccumulator, Objective, PassSums, run_initial_pass
from steepest.linear.problem import ElasticNet
from steepest.optimize.loop import IterationState, Solver

BLOCK_ENTRIES = 2**19
MAX_BASIS_ROWS = 1000  # their inner products cost 35 passes
MIN_BASIS_ENTRIES = 2**18
# A column whose L2 weight is this far below the median would cancel the others in inner products.
MAX_PENALTY_RATIO = 1e6
# The rank is ambiguous if a squared pivot, relative to the largest, is between these.
RANK_TOLERANCE, MIN_PIVOT = 1e-13, 1e-9


class ColumnBlockedMatrix:
    """The scaled rows times `column_factor`, multiplied by column blocks in parallel."""

    def __init__(self, objective: Objective, column_factor: Array) -> None:
        def multiply_block(span: slice) -> Array:
            block: Array = self.X[:, span] - self.shift[span]
            block *= self.scale[span]
            return np.asarray(block @ block.T)

        dataset = objective.dataset.materialize_rows()
        self.X, self.n_jobs = dataset.matrix.to_dense(), dataset.n_jobs
        self.shift, scale, active_mask = objective.scaling
        self.column_factor, self.scale = column_factor, scale * active_mask[:-1] * column_factor
        self.spans = split_range(len(scale), min(len(scale), 1 + self.X.size // BLOCK_ENTRIES))
        self.row_products = self._sum_blocks(multiply_block)

    def multiply_vectors(self, vectors: Array) -> Array:
        """Return rows @ vectors.T."""
        raw = vectors * self.scale
        products: Array = self._sum_blocks(lambda span: self.X[:, span] @ raw[..., span].T)
        return np.asarray(products - raw @ self.shift)

    def combine_rows(self, weights: Array) -> Array:
        """Return weights @ rows."""
        raw = np.hstack(self._sum_blocks(lambda span: [weights @ self.X[:, span]]))
        return np.asarray((raw - weights.sum(axis=-1, keepdims=True) * self.shift) * self.scale)

    def _sum_blocks[T](self, task: Callable[[slice], T]) -> T:
        totals = SumAccumulator()
        map_ordered(lambda span: [task(span)], self.spans, totals.add_terms, self.n_jobs)
        total: T = totals[0]
        return total


class RowBasis:
    """An orthonormal basis of the row space, in the units that make the penalty |coef|^2 / 2."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.matrix = ColumnBlockedMatrix(objective, objective.penalty.l2[:-1] ** -0.5)
        max_square = (products := self.matrix.row_products).diagonal().max()
        factor, order, rank, _ = lapack.dpstrf(products, tol=RANK_TOLERANCE * max_square, lower=1)
        factor, self.pivot_rows, self.rank = np.tril(factor[:, :rank]), order[:rank] - 1, rank
        self.coordinates, self.factor = factor[np.argsort(order)], np.asfortranarray(factor[:rank])
        self.is_well_conditioned = bool(rank and factor[rank - 1, -1] ** 2 > MIN_PIVOT * max_square)

    @classmethod
    def create_if_applicable(cls, objective: Objective) -> Self | None:
        dataset, l2 = objective.dataset, objective.penalty.l2[:-1]
        is_wide = dataset.row_count <= min(MAX_BASIS_ROWS, dataset.column_count / 4)
        is_large = dataset.entry_count > MIN_BASIS_ENTRIES
        if not (is_wide and is_large and dataset.is_dense and dataset.fits_in_memory):
            return None
        if not (objective.is_smooth and l2.min() * MAX_PENALTY_RATIO > np.median(l2)):
            return None
        return basis if (basis := cls(objective)).is_well_conditioned else None

    def reduce_problem(self, params: Array) -> tuple[Objective, Array, PassSums]:
        """Return the objective in this basis, the projection of `params` and its initial pass."""
        problem, start = self.objective.problem, np.zeros((len(params), self.rank + 1))
        if params.any():
            products = self.matrix.multiply_vectors(params[:, :-1] / self.matrix.column_factor)
            start[:, :-1] = lapack.dtrtrs(self.factor, products[self.pivot_rows], lower=True)[0].T
            start[:, -1] = params[:, -1]
        dataset = problem.dataset.materialize_rows().replace_matrix(self.coordinates)
        problem = replace(problem, dataset=dataset, penalty=ElasticNet(1.0, 0.0, False))
        moments, sums = run_initial_pass(dataset, problem.loss, start, MomentAccumulator(dataset))
        return Objective.from_problem(problem, moments), start, sums

    def expand_state(self, state: IterationState) -> IterationState:
        """Convert a state of the reduced problem to the original columns."""
        stacked = np.concatenate([state.params, state.gradient])
        weights = np.zeros((len(stacked), len(self.coordinates)))
        solution = lapack.dtrtrs(self.factor, stacked[:, :-1].T, lower=True, trans=1)[0]
        weights[:, self.pivot_rows] = solution.T
        stacked = np.hstack([self.matrix.combine_rows(weights), stacked[:, -1:]])
        params, gradient = np.split(stacked, 2)
        params[:, :-1] *= self.matrix.column_factor
        gradient[:, :-1] /= self.matrix.column_factor
        scaling = self.objective.scaling
        params, gradient = scaling.params_to_raw(params), scaling.gradient_to_raw(gradient)
        return state._replace(params=params, gradient=gradient)


class RowBasisAdapter(SolverAdapter):
    """Reports the epochs of the reduced problem's `solver` on the original columns."""

    def __init__(self, solver: Solver, basis: RowBasis, start: IterationState) -> None:
        self.solver, self.basis, self.start = solver, basis, start

    def iterate_epochs(self) -> Iterator[IterationState]:
        yield self.start
        yield from map(self.basis.expand_state, islice(self.solver.iterate_epochs(), 1, None))
