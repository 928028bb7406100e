"""Leave-one-out loss from one Newton step for each row (Rad and Maleki, 2020).

It is exact for least squares. On many rows, the excess over the training loss is small, and is
averaged over a sample.
"""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy import sparse

from steepest.datasets.dataset import Dataset
from steepest.datasets.matrix import MatrixLike
from steepest.datasets.threads import split_range
from steepest.formulas.losses import SoftmaxLoss, SquaredLoss, is_piecewise
from steepest.kernels.rows import Array
from steepest.linear.gram import GramSums
from steepest.linear.objective import evaluate_loss_and_gradient
from steepest.linear.selection.curvature import (
    compute_hessian,
    differentiate_loss,
    invert_hessian_factor,
    list_class_directions,
)
from steepest.linear.selection.held_out import (
    GROUP_COUNT,
    HeldOutEstimator,
    LossEstimate,
    sum_group_losses,
    summarize_groups,
)
from steepest.linear.selection.least_squares import GramSolver
from steepest.linear.selection.null_model import NullModel, fit_on_columns
from steepest.linear.selection.path import PathPoint, PathSolver

MAX_ORDER, MAX_HESSIAN_PASSES, MAX_CHEAP_COST = 2500, 60, 2**28
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, MAX_EXACT_FLOPS = 1000, 2**15, 2**26
HESSIAN_ROWS_PER_PARAMETER = 200  # a sample of this size estimates the leverages within about 1%
BLOCK_ENTRIES = 2**17
MAX_LOSS_DRIFT = 0.01  # the Hessian is reused while the training loss changes by less


def _compute_confidence_spread(scores: Array) -> float:
    """Return the deviation among the rows of the log loss that a random label would have."""
    logits = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    return float(np.std(np.logaddexp.reduce(logits, axis=1) - logits.mean(axis=1)))


def _count_sample_rows(dataset: Dataset, order: int) -> int:
    row_count = dataset.row_count
    if row_count * order**2 <= MAX_EXACT_FLOPS and row_count <= MAX_SAMPLE_ROWS:
        return int(min(row_count, dataset.max_resident_rows))
    # The excess is about order / row_count of the loss, and its error should be about 0.1%.
    count = min((3000 * order / row_count) ** 2, row_count / 8 if dataset.is_dense else row_count)
    return int(min(max(count, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS, dataset.max_resident_rows))


class LeaveOneOut(HeldOutEstimator):
    description = "leave-one-out"
    _design_span: slice | None = None

    def __init__(
        self,
        null_model: NullModel,
        solve_alphas: Callable[[Array, float], list[PathPoint]],
        solver: PathSolver,
        spread_weight: float,
    ) -> None:
        """`solve_alphas` returns the points of `solver`, on all rows.

        `spread_weight` multiplies the spread of the confidence, which is added to the summed loss.
        """
        self.spread_factor = spread_weight / null_model.problem.dataset.row_count
        self.null_model, self.solve_alphas, self.objective = (
            null_model,
            solve_alphas,
            null_model.objective,
        )
        dataset, loss, order = self.objective.dataset, self.objective.loss, null_model.params.size
        self.directions = list_class_directions(loss, len(null_model.params))
        self.hessian, self.hessian_loss = np.empty((0, 0)), math.inf
        self.is_constant_hessian = isinstance(solver, GramSolver)
        if isinstance(solver, GramSolver):
            assert isinstance(loss, SquaredLoss)
            self.hessian = 2 * loss.factor * solver.gram[:-1, :-1] / dataset.total_weight
        count = _count_sample_rows(dataset, order)
        self.is_sampled = count < dataset.row_count
        rng = np.random.default_rng(self.objective.options.seed)
        self.hessian_rows, size = dataset, max(count, HESSIAN_ROWS_PER_PARAMETER * order)
        max_size = min(dataset.row_count // 8, dataset.max_resident_rows)
        if len(self.directions) > 1 and size <= max_size:  # a Gram matrix for each is costly
            self.hessian_rows = rows = dataset.sample_rows(size, rng)
            rows = rows.sample_rows(count, rng)
        elif self.is_sampled:
            rows = dataset.sample_rows(count, rng)
        else:
            rows = dataset.materialize_rows()
        is_weighted = rows.get_row_weights() > 0
        self.rows = rows if is_weighted.all() else rows.take_rows(np.flatnonzero(is_weighted))

    @staticmethod
    def is_applicable(null_model: NullModel) -> bool:
        """Whether the objective is twice differentiable, and its Hessian costs less than folds."""
        problem, (output_count, width) = null_model.problem, null_model.params.shape
        dataset, max_order = problem.dataset, min(MAX_ORDER, null_model.objective.max_factor_order)
        if (
            is_piecewise(problem.loss)
            or problem.options.positive
            or output_count * width > max_order
        ):
            return False
        term_count = (
            math.comb(output_count, 2) if isinstance(problem.loss, SoftmaxLoss) else output_count
        )
        cost = GramSums(dataset).term_cost * dataset.row_count * term_count
        cost += (output_count * width) ** 3 / 30
        max_cost = MAX_HESSIAN_PASSES * output_count * dataset.pass_cost
        return bool(cost <= max(max_cost, MAX_CHEAP_COST))

    def estimate_losses(self, alphas: Array, l1_fraction: float) -> list[LossEstimate]:
        return list(
            map(self._estimate_loss, alphas, self.solve_alphas(alphas, l1_fraction), strict=True)
        )

    def estimate_constant_loss(self) -> float:
        if not len(self.null_model.free_columns):
            return self.null_model.loss
        params = fit_on_columns(self.null_model.problem, np.empty(0, int), 1e-3)
        return self._evaluate_params(params)[0]

    def _evaluate_params(self, raw: Array) -> tuple[float, Array]:
        dataset, loss = self.objective.dataset, self.objective.loss
        sums = evaluate_loss_and_gradient(dataset, loss, loss, raw)
        gradient = self.objective.scaling.gradient_from_raw(sums.gradient)
        return sums.loss / dataset.total_weight, gradient / dataset.total_weight

    def _estimate_loss(self, alpha: float, point: PathPoint) -> LossEstimate:
        objective, rows, training_loss = self.objective, self.rows, point.exact_loss
        params, l2 = (
            objective.scaling.params_from_raw(point.params),
            alpha * self.null_model.unit_penalty.l2,
        )
        gradient = np.zeros(params.shape)
        if training_loss is None:
            training_loss, gradient = self._evaluate_params(point.params)
            gradient += l2 * params
        has_drifted = not abs(self.hessian_loss - training_loss) < MAX_LOSS_DRIFT * training_loss
        if not self.is_constant_hessian and (has_drifted or not self.is_sampled):
            self.hessian, self.hessian_loss = (
                compute_hessian(objective, self.hessian_rows, point.params),
                training_loss,
            )
        inverse_factor = invert_hessian_factor(objective, self.hessian, l2)
        # A high leverage would amplify the solver's error, which one Newton step removes.
        step = -(inverse_factor @ gradient.ravel() @ inverse_factor).reshape(params.shape)
        whitening = np.ascontiguousarray(inverse_factor.reshape(-1, params.shape[1]).T)
        block_count = min(
            1 + rows.row_count * params.size * len(params) // BLOCK_ENTRIES, rows.row_count
        )
        blocks = [
            self._score_rows(span, params, step, whitening)
            for span in split_range(rows.row_count, block_count)
        ]
        scores, held_out_scores = np.concatenate(blocks, axis=1)
        vectors = objective.loss, rows.y, rows.get_row_weights()
        loss, error = summarize_groups(sum_group_losses(*vectors, held_out_scores, GROUP_COUNT))
        if self.is_sampled:
            loss += training_loss - summarize_groups(sum_group_losses(*vectors, scores, 1))[0]
            error *= math.sqrt(rows.row_count / objective.dataset.row_count)
        if self.spread_factor:
            loss += self.spread_factor * _compute_confidence_spread(held_out_scores)
        return LossEstimate(float(loss), error, loss - training_loss, point.params)

    def _get_design(self, span: slice) -> MatrixLike:
        """Return the scaled rows in `span` with a column of ones. The last result is cached."""
        if span != self._design_span:
            X, (shift, scale, _) = self.rows.X[span], self.objective.scaling
            ones, self._design_span = np.ones((X.shape[0], 1)), span
            if isinstance(X, np.ndarray):
                self._design: MatrixLike = np.hstack([(X - shift) * scale, ones])
            else:  # only fully stored columns are shifted
                values = (X.data - shift[X.indices]) * scale[X.indices]
                X = sparse.csr_array((values, X.indices, X.indptr), X.shape)
                self._design = sparse.hstack([X, sparse.csr_array(ones)], "csr")
        return self._design

    def _score_rows(self, span: slice, params: Array, step: Array, whitening: Array) -> Array:
        """Return the scores of the rows in `span`, and those of the fits without each row."""
        rows, output_count, design = self.rows, len(params), self._get_design(span)
        scores, change = design @ params.T, design @ step.T
        scores[: len(rows.offset), 0] += rows.offset[span]
        derivatives, curvatures = differentiate_loss(self.objective.loss, rows.y[span], scores)
        weights = rows.get_row_weights()[span, None] / self.objective.total_weight
        whitened = design @ whitening
        if output_count == 1:
            leverage = weights * np.einsum("ij,ij->i", whitened, whitened)[:, None]
            slack = np.maximum(1 - leverage * curvatures, 1e-12)
            return np.array([scores, scores + (change + leverage * derivatives) / slack])
        whitened = whitened.reshape(len(scores), -1, output_count)
        leverage = weights[:, None] * (whitened.swapaxes(1, 2) @ whitened)
        outer = np.einsum("pk,pl->pkl", self.directions, self.directions)
        slack = (1 + 1e-12) * np.eye(output_count) - leverage @ np.tensordot(curvatures, outer, 1)
        shifts = np.linalg.solve(slack, change[..., None] + leverage @ derivatives[..., None])
        return np.array([scores, scores + shifts[..., 0]])
