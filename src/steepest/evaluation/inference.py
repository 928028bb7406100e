"""Standard errors of an unpenalised least-squares or generalised linear model.

The conventions are those of statsmodels' WLS and GLM with `var_weights`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from steepest.datasets.dataset import Dataset, InMemoryDataset, Sums
from steepest.kernels.rows import Array, RowBlock, ScaledRows
from steepest.linear.gram import GramSums
from steepest.linear.objective import compute_column_moments
from steepest.linear.prediction import compute_scores
from steepest.linear.scaling import AffineScaling
from steepest.options.linear import LinearOptions

MAX_TERMS = 4000
CONFIDENCE_LEVEL = 0.95
# Of the information matrix with unit diagonal: a smaller eigenvalue is rounding error.
NULL_EIGENVALUE, NULL_COMPONENT = 1e-12, 1e-5
DEPENDENT, UNBOUNDED = "linearly dependent", "no finite estimate"
SATURATED, UNCONVERGED = "no residual degrees of freedom", "the fit did not converge"


class Inference(NamedTuple):
    """A standard error for each parameter, or NaN and an entry of `reasons` if it has none."""

    kind: str
    errors: Array
    reasons: dict[int, str]
    degrees_of_freedom: int | None  # of Student's t; `None` for the normal distribution

    def compute_p_values(self, params: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = -np.abs(params / self.errors)
        if self.degrees_of_freedom is None:
            return np.asarray(2 * special.ndtr(statistics))
        return np.asarray(2 * special.stdtr(self.degrees_of_freedom, statistics))

    def compute_intervals(self, params: Array) -> Array:
        """Return the lower and the upper bound of each parameter, as two columns."""
        level, count = (1 + CONFIDENCE_LEVEL) / 2, self.degrees_of_freedom
        multiplier = special.ndtri(level) if count is None else special.stdtrit(count, level)
        return np.asarray(params[:, None] + np.outer(self.errors, [-multiplier, multiplier]))


class _RowTerms(NamedTuple):
    """For each row: the derivative of the negative log-likelihood, and its curvature."""

    derivative: Array
    expected_curvature: Array
    observed_curvature: Array


def estimate_standard_errors(
    dataset: Dataset,
    options: LinearOptions,
    params: Array,
    kind: str,
    unbounded_terms: Sequence[int],
) -> Inference:
    """Invert the Fisher information at the optimum `params`, or form the sandwich if robust."""
    moments = compute_column_moments(dataset)
    scaling = AffineScaling.create_standardization(moments, options.fit_intercept)
    is_least_squares = options.loss in ("squared_error", "mse")

    def sum_gram(compute_weights: Callable[[_RowTerms, Array], Array]) -> Array:
        def weight_rows(partition: InMemoryDataset) -> InMemoryDataset:
            terms = _compute_row_terms(options, params, partition)
            return partition.replace_vectors(
                weights=compute_weights(terms, partition.get_row_weights())
            )

        gram = _sum_gram(dataset.map_lazily(weight_rows), scaling)
        return np.asarray(gram * np.outer(scaling.active_mask, scaling.active_mask))

    def sum_pearson_terms(partition: InMemoryDataset) -> Sums:
        derivative, curvature, _ = _compute_row_terms(options, params, partition)
        return [partition.get_row_weights() @ (derivative**2 / curvature)]

    if kind == "robust":
        information = sum_gram(lambda terms, weights: weights * terms.observed_curvature)
    else:
        information = sum_gram(lambda terms, weights: weights * terms.expected_curvature)
    inverse, null_vectors, rank = _invert_information(information)
    # Each row maps the standardised parameters to one parameter in the units of the data.
    to_raw = scaling.params_to_raw(np.eye(len(information))).T
    residual_count, influence = dataset.row_count - rank, to_raw @ inverse
    if kind == "robust":
        outer_products = sum_gram(lambda terms, weights: (weights * terms.derivative) ** 2)
        variances = np.sum(influence @ outer_products * influence, axis=1)
        variances *= dataset.row_count / max(residual_count, 1) if is_least_squares else 1
    else:
        variances = np.sum(influence * to_raw, axis=1)
        if options.loss not in ("log_loss", "poisson"):  # these have no dispersion to estimate
            variances *= dataset.sum_partitions(sum_pearson_terms)[0] / max(residual_count, 1)

    def find_affected(directions: Array) -> list[int]:
        changes = np.linalg.norm(to_raw @ directions, axis=1) / np.linalg.norm(to_raw, axis=1)
        return list(map(int, np.flatnonzero(changes > NULL_COMPONENT)))

    reasons = dict.fromkeys(find_affected(null_vectors), DEPENDENT)
    if unbounded_terms:
        reasons |= dict.fromkeys(unbounded_terms, UNBOUNDED)
        if _is_intercept_unbounded(information, to_raw, unbounded_terms):
            reasons[len(variances) - 1] = UNBOUNDED
    if residual_count <= 0:
        reasons = dict.fromkeys(range(len(variances)), SATURATED)
    errors = np.sqrt(np.maximum(variances, 0))
    errors[list(reasons)] = np.nan
    has_t = is_least_squares and kind == "classical" and residual_count > 0
    return Inference(kind, errors, reasons, residual_count if has_t else None)


def _compute_row_terms(options: LinearOptions, params: Array, rows: InMemoryDataset) -> _RowTerms:
    y, scores = rows.y, compute_scores(rows.X, params, rows.offset, rows.n_jobs)[:, 0]
    if options.loss == "log_loss":
        curvature = special.expit(scores) * special.expit(-scores)
        return _RowTerms(special.expit(scores) - y, curvature, curvature)
    if (power := {"poisson": 1, "gamma": 2, "tweedie": options.power}.get(options.loss)) is None:
        return _RowTerms(scores - y, np.ones(len(y)), np.ones(len(y)))
    expected = np.exp((2 - power) * scores)
    weighted_y = y * np.exp((1 - power) * scores * (y != 0))
    observed = (2 - power) * expected + (power - 1) * weighted_y
    return _RowTerms(expected - weighted_y, np.maximum(expected, np.finfo(float).tiny), observed)


def _sum_gram(dataset: Dataset, scaling: AffineScaling) -> Array:
    gram_sums, (shift, scale) = GramSums(dataset), scaling.get_padded_scaling()

    def sum_block(block: RowBlock) -> Sums:
        rows, count = ScaledRows(block.X, shift, scale), len(block.weights)
        return [gram_sums.sum_halves(rows, np.arange(count), block.weights, (0, count))]

    return np.asarray(
        gram_sums.symmetrize_halves(*dataset.sum_blocks(sum_block, 1, gram_sums.order**2))[0]
    )


def _invert_information(information: Array) -> tuple[Array, Array, int]:
    """Return a generalised inverse, an orthonormal basis of the null space, and the rank."""
    diagonal = information.diagonal()
    scale = np.where(diagonal > 0, diagonal, 1)[:, None] ** -0.5
    eigenvalues, vectors = np.linalg.eigh(scale * information * scale.T)
    vectors, is_null = scale * vectors, eigenvalues <= NULL_EIGENVALUE * eigenvalues[-1]
    inverse = vectors[:, ~is_null] / eigenvalues[~is_null] @ vectors[:, ~is_null].T
    return inverse, np.linalg.qr(vectors[:, is_null]).Q, int(np.sum(~is_null))


def _is_intercept_unbounded(information: Array, to_raw: Array, terms: Sequence[int]) -> bool:
    """Whether the intercept has a part in the direction of least information among `terms`."""
    indices = [*terms, len(information) - 1]
    direction = np.linalg.eigh(information[np.ix_(indices, indices)]).eigenvectors[:, 0]
    return bool(abs(to_raw[-1, indices] @ direction) > 0.01 * np.linalg.norm(to_raw[-1, indices]))
