"""Preconditioned conjugate gradients on (A' W A + D) x = rhs, where A is a `Design`.

The preconditioner is an exact factorisation if that is affordable. Otherwise it factorises the
largest entries of W^(1/2) A D^(-1/2). Its budget grows with the cost of the iterations. Costs are
in the units of `Dataset.pass_cost`.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from scipy.linalg import block_diag, lapack

from steepest.datasets.dataset import InMemoryDataset
from steepest.kernels.rows import Array
from steepest.linear.duality.design import Design
from steepest.linear.duality.differencing import DifferencedDesign, Differencing
from steepest.linear.duality.factorizations import (
    RELATIVE_JITTER,
    factorize_dense_augmented,
    factorize_sparse_augmented,
)
from steepest.linear.duality.row_duals import Curvature
from steepest.linear.gram import (
    DENSE_GRAM_SPEED,
    estimate_factor_cost,
    factorize_cholesky,
    solve_cholesky,
)

type Inverse = Callable[[Array], Array]
type RowSolver = Callable[[Array, Array | float], tuple[Array, Array]]

ITERATION_OVERHEAD = 2e5  # the cost of an iteration's Python code
INITIAL_BUDGET_ITERATIONS = 15
MAX_REFINEMENTS = 12  # iterations with an exact factorisation
MAX_ITERATIONS = 3000
MAX_ORTHOGONAL_ORDER = 300
MAX_SMALL_ORDER, MIN_SMALL_PIVOT = 128, 1e-9
MIN_PIVOT = 1e-11  # of a Cholesky factorisation, relative to the diagonal
MIN_SINGULAR_VALUE = 3e-14  # relative to the columns' norms
MAX_CHEAP_COST = 3e7  # of a factorisation
MIN_COUPLING = 1e-4  # a column whose curvature is below this fraction of D needs only the diagonal


class NormalEquations:
    row_solver: RowSolver | None
    differencing: Differencing | None
    small_inverse: Array | None
    max_iterations = MAX_ITERATIONS
    is_precise = True  # whether a nearly singular matrix justifies a QR factorisation

    def __init__(self, design: Design, output_count: int, kept_entry_count: int = 0) -> None:
        """`kept_entry_count` is the size of the sparse preconditioner of a similar system."""
        self.raw_design, dataset = design, design.dataset
        vector_cost = 20 * (dataset.row_count + dataset.column_count) * output_count
        product_cost = dataset.pass_cost * (1 + output_count)
        self.iteration_cost = product_cost + vector_cost + ITERATION_OVERHEAD
        self.budget = max(INITIAL_BUDGET_ITERATIONS * self.iteration_cost, MAX_CHEAP_COST / 2)
        self.kept_entry_count = kept_entry_count or 2 * min(dataset.row_count, dataset.column_count)
        self.spent_cost = self.sparse_cost = 0.0

    @property
    def is_cheap(self) -> bool:
        return self.is_exact and self.exact_cost <= MAX_CHEAP_COST + 30 * self.iteration_cost

    def factorize_system(self, curvature: Curvature, diagonal: Array) -> None:
        """Set W and D. A parameter whose `diagonal` is infinite is fixed at zero."""
        design, self.differencing, self.small_inverse = self.raw_design, None, None
        # The matrix is A' W A + D + E' E for each output, where E is `penalty_rows`.
        penalty_rows = np.empty((len(diagonal), 0, diagonal.shape[1]))
        if isinstance(design, DifferencedDesign) and design.can_convert(diagonal):
            self.differencing, design = design.differencing, design.differenced
            diagonal, penalty_rows = self.differencing.convert_diagonal(diagonal)
        self.design = design
        if not self.differencing and self._factorize_small_system(curvature, diagonal):
            return
        self.mask, weights = (
            np.isfinite(diagonal) & design.active_mask,
            curvature.compute_diagonal(),
        )
        self.penalty_rows = penalty_rows * self.mask[:, None]
        self.curvature, self.diagonal = curvature, np.where(self.mask, diagonal, 0.0)
        self.center = np.zeros(diagonal.shape[1] - 1)
        if self.mask[:, -1].all() and design.centered_mask.any() and weights.any():
            sums = design.combine_rows(weights.sum(axis=1, keepdims=True))[0]
            self.center = sums[:-1] / sums[-1] * design.centered_mask
        self.squares = design.combine_squares(weights, self.center) * self.mask
        self.squares += (self.penalty_rows**2).sum(axis=1)
        self.mask &= self.squares + self.diagonal > 1e-290
        self._update_preconditioner()

    def solve_system(
        self, rhs: Array, relative_error: float, absolute_error: float = 0, drift: Array | float = 0
    ) -> tuple[Array, Array]:
        """Return x and A x, once the squared error in the matrix's norm is within either limit.

        With few rows, W (A x) is more accurate than the product would be. It then also corrects
        the `drift` of earlier solutions: the sum of their second results minus A times their first.
        """
        if not (differencing := self.differencing):
            return self._solve_system(rhs, relative_error, absolute_error, drift)
        rhs = differencing.convert_gradient(rhs)
        solution, scores = self._solve_system(rhs, relative_error, absolute_error, drift)
        return differencing.convert_params(solution, -1), scores

    def _solve_system(
        self, rhs: Array, relative_error: float, absolute_error: float, drift: Array | float = 0
    ) -> tuple[Array, Array]:
        if self.small_inverse is not None:
            solution = (self.small_inverse @ rhs[0] @ self.small_inverse)[None]
            return solution, self.design.multiply_params(solution)
        solution, total_scores = np.zeros(rhs.shape), np.zeros(self.curvature.weights.shape)
        residual = rhs * self.mask
        if self.row_solver:
            solution, total_scores = self.row_solver(self._center_residual(residual), drift)
            return self._restore_intercept(solution), total_scores
        direction = self._apply_inverse(residual)
        if self.is_direct:
            return direction, self.design.multiply_params(direction)
        error = float(np.vdot(residual, direction))
        max_error, count = max(relative_error * error, absolute_error), 0
        # `error` misses the directions whose curvature the preconditioner overestimates.
        caution = 1 / np.where(self.mask, self.diagonal + 1e-7 * self.squares, np.inf)
        max_bound = max(
            relative_error * np.vdot(residual, residual * caution), 300 * absolute_error
        )
        for _ in range(self.max_iterations):
            scores = self.design.multiply_params(direction)
            weighted = self.curvature.multiply_scores(scores)
            ridge = self._multiply_ridge(direction)
            energy = float(np.vdot(scores, weighted) + np.vdot(ridge, direction))
            if not (error > 0 and energy > 0):
                break
            solution += error / energy * direction
            total_scores += error / energy * scores
            residual -= error / energy * (ridge + self.design.combine_rows(weighted) * self.mask)
            preconditioned, previous = self._apply_inverse(residual), error
            error, count = float(np.vdot(residual, preconditioned)), count + 1
            self.spent_cost += self.iteration_cost
            is_solved = error <= max_error and np.vdot(residual, residual * caution) <= max_bound
            if is_solved or (self.is_exact and count == MAX_REFINEMENTS):
                break
            direction = preconditioned + error / previous * direction
            if not self.is_exact and self.spent_cost > self._get_restart_cost():
                self._update_preconditioner()
                if self.is_exact:
                    return self._solve_system(rhs, relative_error, absolute_error)
                direction, count = self._apply_inverse(residual), 0
                error = float(np.vdot(residual, direction))
        return solution, total_scores

    def _multiply_ridge(self, params: Array) -> Array:
        """Return (D + E' E + jitter) params. The jitter applies to the centred intercept."""
        result: Array = (self.diagonal + self.jitter) * params
        if self.center.any():
            shift, jitter = params[:, :-1] @ self.center, self.jitter[:, -1]
            result[:, -1] += jitter * shift
            result[:, :-1] += np.outer(jitter * (params[:, -1] + shift), self.center)
        if self.differencing:
            result += np.vecmat(np.matvec(self.penalty_rows, params), self.penalty_rows)
        return np.asarray(result * self.mask)

    def _factorize_small_system(self, curvature: Curvature, diagonal: Array) -> bool:
        """Invert a small, dense, well-conditioned system in as few NumPy calls as possible."""
        form = self.design.small_dense_form if diagonal.size <= MAX_SMALL_ORDER else None
        if not form or len(diagonal) > 1 or diagonal.max() == math.inf:
            return False
        (A, center), active_mask = form, self.design.active_mask
        matrix = (A * curvature.weights).T @ A
        self.squares = matrix.diagonal()[None].copy()
        matrix.flat[:: len(matrix) + 1] += diagonal[0] + ~active_mask
        factor, info = lapack.dpotrf(matrix, lower=True)
        if info or not (factor.diagonal() ** 2 / matrix.diagonal()).min() > MIN_SMALL_PIVOT:
            return False
        root = lapack.dtrtri(factor, lower=True)[0] * active_mask
        root[:, -1] -= root[:, :-1] @ center
        self.small_inverse, self.row_solver = root, None  # the inverse is root' root
        self.is_exact, self.exact_cost = True, 0.0
        return True

    def _get_restart_cost(self) -> float:
        """Return the cost of the iterations after which a better preconditioner is worthwhile."""
        has_exact = self.exact_cost < math.inf
        sparse_cost = math.inf if self.design.dataset.is_dense else 6 * self.sparse_cost
        return max(min(self.exact_cost if has_exact else math.inf, sparse_cost), self.budget)

    def _center_residual(self, residual: Array) -> Array:
        centered = residual.copy()
        centered[:, :-1] -= residual[:, -1:] * self.center
        return np.asarray(centered * self.mask)

    def _restore_intercept(self, centered: Array) -> Array:
        result: Array = centered * self.mask
        result[:, -1] -= result[:, :-1] @ self.center
        return result

    def _apply_inverse(self, residual: Array) -> Array:
        return self._restore_intercept(self.inverse(self._center_residual(residual)))

    def _update_preconditioner(self) -> None:
        dataset, output_count = self.design.dataset, len(self.mask)
        min_coupling = MIN_COUPLING if self.mask.size > MAX_ORTHOGONAL_ORDER else 0.0
        coupled_mask = (self.mask & (self.squares > min_coupling * self.diagonal)).any(axis=0)
        coupled_mask[-1] = True
        columns = np.append(np.flatnonzero(coupled_mask[:-1]), len(self.center))
        gram_count = output_count * (output_count - 1) // 2 or 1
        column_cost = gram_count * self._estimate_gram_cost(len(columns))
        column_cost += estimate_factor_cost(
            len(columns) * output_count, self.design.max_factor_order
        )
        row_cost = math.inf
        if (
            output_count == 1
            and isinstance(dataset, InMemoryDataset)
            and dataset.row_count < len(columns)
        ):
            row_cost = self._estimate_gram_cost(dataset.row_count)
            row_cost += 2 * estimate_factor_cost(
                2 * dataset.row_count, self.design.max_factor_order
            )
        self.exact_cost = min(column_cost, row_cost)
        if self.spent_cost > 2 * self.sparse_cost > 0:
            self.kept_entry_count = min(int(1.25 * self.kept_entry_count), dataset.entry_count)
        elif self.spent_cost < self.sparse_cost / 2:
            self.kept_entry_count = int(self.kept_entry_count / 1.15) + 1
        self.budget = max(self.budget, self.spent_cost + self.sparse_cost)
        self.spent_cost, self.sparse_cost = 0.0, 0.0
        self.is_exact = self.exact_cost <= self.budget
        self.pivots = np.where(self.mask, self.squares + self.diagonal, 1.0)
        is_free = (self.diagonal == 0) & ~self.penalty_rows.any(axis=1)
        self.jitter = RELATIVE_JITTER * self.squares * is_free  # for a null space
        self.is_direct = self.is_exact and not (self.squares.any(axis=0) > coupled_mask).any()
        self.row_solver = None
        if self.is_exact and row_cost <= max(self.budget, column_cost):
            self.row_solver = self._factorize_rows()
        elif self.is_exact:
            self.inverse = self._factorize_gram(columns)
        elif dataset.is_dense:
            self.inverse = lambda rhs: rhs / self.pivots
        else:
            inverses = [self._factorize_largest_entries(k) for k in range(output_count)]
            self.inverse = lambda rhs: np.array([f(b) for f, b in zip(inverses, rhs, strict=True)])

    def _estimate_gram_cost(self, order: int) -> float:
        dataset = self.design.dataset
        if self.design.has_sparse_gram:
            return 3.0 * dataset.entry_count * (dataset.entry_count / dataset.row_count + 10)
        return dataset.row_count * dataset.column_count * (4 + order / DENSE_GRAM_SPEED)

    def _factorize_gram(self, columns: Array) -> Inverse:
        count, width = len(self.mask), len(columns)
        matrix = np.zeros((count * width, count * width))
        blocks = matrix.reshape(count, width, count, width)
        for signs, weights in self.curvature.iterate_terms():
            gram = self.design.compute_gram(weights, self.center, columns)
            for a, b in product(np.flatnonzero(signs), repeat=2):
                blocks[a, :, b] += gram if a == b else -gram
        for output, rows in enumerate(self.penalty_rows[..., columns] if self.differencing else []):
            blocks[output, :, output] += rows.T @ rows
        fixed_mask = ~self.mask[:, columns].ravel()
        matrix[fixed_mask] = matrix[:, fixed_mask] = 0
        np.fill_diagonal(matrix, self.pivots[:, columns].ravel())
        factor = factorize_cholesky(matrix, RELATIVE_JITTER)
        solve: Inverse = partial(solve_cholesky, factor)
        is_singular = (factor.diagonal() ** 2 < MIN_PIVOT * matrix.diagonal()).any()
        if is_singular and self.is_precise and len(matrix) <= MAX_ORTHOGONAL_ORDER:
            solve, is_singular = self._factorize_orthogonally(columns), False
        self.is_direct &= not is_singular

        def apply_inverse(rhs: Array) -> Array:
            result: Array = rhs / self.pivots
            result[:, columns] = solve(rhs[:, columns].ravel()).reshape(count, -1)
            return result

        return apply_inverse

    def _factorize_orthogonally(self, columns: Array) -> Inverse:
        """Return the pseudoinverse from a QR factorisation, which resolves twice the digits."""
        scale = (self.mask / np.sqrt(self.pivots))[:, columns].ravel()
        stacked = np.diag(np.sqrt(self.diagonal[:, columns].ravel()))
        stacked = np.vstack([stacked, block_diag(*self.penalty_rows[..., columns])])
        for signs, weights in self.curvature.iterate_terms():
            rows = np.kron(signs, self.design.compute_triangle(weights, self.center, columns))
            stacked = np.linalg.qr(np.vstack([stacked, rows]), "r")
        _, values, vectors = np.linalg.svd(np.nan_to_num(stacked * scale, posinf=0, neginf=0))
        is_kept = values > MIN_SINGULAR_VALUE
        root = vectors[is_kept] * scale / values[is_kept, None]
        return lambda rhs: (root @ rhs) @ root

    def _factorize_rows(self) -> RowSolver:
        """Factorise the augmented system in x and W^(1/2) A x, which is accurate for any W."""
        scale, root_weights = (self.mask / np.sqrt(self.pivots))[0], self.curvature.weights**0.5
        diagonal = np.where(self.mask, self.diagonal / self.pivots, 1.0)[0]
        B = self.design.build_matrix(root_weights[:, 0], self.center, scale)
        solve = factorize_dense_augmented(B, diagonal, self.penalty_rows[0] * scale)

        def solve_rows(rhs: Array, drift: Array | float) -> tuple[Array, Array]:
            x, duals = solve(rhs[0] * scale, (root_weights * drift)[:, 0])
            return (x * scale)[None], duals[:, None] / np.where(root_weights, root_weights, np.inf)

        return solve_rows

    def _factorize_largest_entries(self, output: int) -> Inverse:
        """Factorise the sparse augmented system of one output. Other entries join the diagonal."""
        pivots, mask = self.pivots[output], self.mask[output, :-1]
        base = np.where(mask, self.diagonal[output, :-1] + 1e-10 * pivots[:-1], 1.0)
        root_weights = np.sqrt(self.curvature.compute_diagonal()[:, output])
        B, remainder = self.design.collect_largest_entries(
            root_weights, self.center, mask / np.sqrt(base), self.kept_entry_count
        )
        columns = np.flatnonzero(np.bincount(B.indices, minlength=len(base)))
        self.sparse_cost += 20 * self.design.dataset.pass_cost + 30 * ITERATION_OVERHEAD
        if not len(columns):
            return lambda rhs: rhs / pivots
        solve, counts = factorize_sparse_augmented(B[:, columns], 1 + remainder[columns])
        scale, solve_cost = base[columns] ** -0.5, 12 * float(counts.sum())
        self.sparse_cost += float(counts @ (counts + 300)) + 2000 * len(counts)

        def apply_inverse(rhs: Array) -> Array:
            result: Array = rhs / pivots
            result[columns] = solve(rhs[columns] * scale) * scale
            self.spent_cost += solve_cost
            return result

        return apply_inverse
