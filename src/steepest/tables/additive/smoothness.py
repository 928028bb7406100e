"""The choice of each effect's penalty, by the marginal likelihood of a sample of the rows.

Fisher scoring steps alternate with the update of Fellner and Schall (Wood and Fasiolo, 2017), which
needs only a Gram matrix. That is summed on the nodes, where a row has few entries. The coefficients
that result serve only as the start of the final fit.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from steepest.datasets.matrix import as_kernel_rows, as_read_only
from steepest.kernels.hessian import add_sparse_gram, sample_hessian_rows
from steepest.kernels.rows import Array, ScaledRows
from steepest.linear.gram import factorize_cholesky, solve_cholesky
from steepest.tables.additive.bases import EffectBasis, Kind
from steepest.tables.additive.working_loss import OutputLoss, WorkingLoss

INITIAL_STRENGTH = 10.0  # in rows of mean curvature
STRENGTH_RANGE = 1e-9, 1e3  # relative to the total curvature
PRIOR_DEGREES = 1.0  # of freedom, with which a penalty is drawn towards the others of its kind
NONLINEAR_DEGREES = 1.5  # of freedom; nonlinear columns that use fewer in all are shrunk further
NONLINEAR_KINDS = Kind.CURVE, Kind.DETAIL, Kind.PRODUCT, Kind.SURFACE
MAX_STRENGTH_RATIO = 30.0  # between successive updates
CONVERGED_CHANGE = 0.02  # in the degrees of freedom, relative to their total
MIN_SAMPLED_CURVATURE = 0.2  # relative to the mean; rows below it are thinned in a Gram matrix
MAX_HALVINGS = 20
MAX_REFINEMENTS = 12


def compute_gram(nodes: sparse.csr_array, curvatures: Array) -> Array:
    """Return the sum of curvature * (row, 1)(row, 1)'."""
    count, width = nodes.shape
    expected = curvatures / (MIN_SAMPLED_CURVATURE * curvatures.mean())
    indices, weights = np.empty(count, np.int64), np.empty(count)
    count = sample_hessian_rows(expected, curvatures, 0.5, indices, weights)
    rows = ScaledRows(as_kernel_rows(nodes), np.zeros(width), np.ones(width))
    half = np.zeros((width + 1, width + 1))
    add_sparse_gram(rows, as_read_only(indices[:count]), as_read_only(weights[:count]), width, half)
    return half + half.T


class WorkingModel:
    """A penalised fit of `loss`. The last column is the intercept, and the last group its own."""

    def __init__(self, loss: WorkingLoss, fit_intercept: bool) -> None:
        self.loss, self.fit_intercept = loss, fit_intercept
        self.coef = loss.compute_intercepts()[:, None] * fit_intercept
        self.scores = self.coef.repeat(row_count := len(loss.weights), axis=1)
        self.nodes = sparse.csr_array((row_count, 0))
        self.bases: list[EffectBasis] = []
        self.groups, self.group_kinds = np.empty(0, int), np.empty(0, int)
        self.strengths, self.degrees, self.dispersion = np.empty(0), np.empty(0), 1.0
        self.total_curvature = np.mean([h.sum() for _, h in self.iter_derivatives()])

    def iter_derivatives(self) -> Iterator[tuple[Array, Array]]:
        for output, scores in enumerate(self.scores):
            yield self.loss.fix_output(self.scores, output).compute_derivatives(scores)

    def add_effects(
        self,
        bases: Sequence[EffectBasis],
        nodes: sparse.csr_array,
        strengths: Sequence[float] | None = None,
    ) -> None:
        """`nodes` has the rows' weights on the nodes of `bases`. `strengths` are initial."""
        initial = INITIAL_STRENGTH * self.total_curvature / nodes.shape[0]
        for basis, strength in zip(bases, strengths or [initial] * len(bases), strict=True):
            kinds, groups = np.unique(basis.kinds, return_inverse=True)
            self.groups = np.append(self.groups, len(self.strengths) + groups)
            self.group_kinds = np.append(self.group_kinds, kinds)
            self.strengths = np.append(self.strengths, np.full(len(kinds), strength))
        added = np.zeros((len(self.coef), len(self.groups) + 1 - self.coef.shape[1]))
        self.coef = np.hstack([self.coef[:, :-1], added, self.coef[:, -1:]])
        self.nodes = sparse.hstack([self.nodes, nodes], "csr") if self.bases else nodes
        self.bases += bases
        self.basis = sparse.block_diag([*(b.matrix for b in self.bases), np.ones((1, 1))], "csr")
        self.grams: dict[int, Array] = {}

    def select_strengths(self, max_update_count: int) -> None:
        previous = None
        for _ in range(max_update_count):
            degrees, movement = np.zeros(len(self.strengths)), 0.0
            for output in range(len(self.coef)):
                factor, change = self.step_output(output)
                variances = np.einsum("ij,ij->j", root := _invert_factor(factor), root)
                degrees += np.bincount(self.groups, (1 - self._get_ridge() * variances)[:-1])
                movement = max(movement, change)
            self.degrees = degrees.clip(1e-8)
            self._update_strengths()
            is_settled = (
                previous is not None
                and np.abs(degrees - previous).sum() < CONVERGED_CHANGE * degrees.sum()
            )
            if is_settled and movement < 0.1:
                break
            previous = degrees

    def refine_coefficients(self) -> None:
        """Approach the optimum of one output by further steps on one factorisation."""
        factor, _ = self.step_output(0)
        loss, min_slope = (
            self.loss.fix_output(self.scores, 0),
            1e-12 * self.dispersion * self.total_curvature,
        )
        for _ in range(MAX_REFINEMENTS):
            if self._take_step(0, loss, factor) < min_slope:
                break

    def compute_root(self, output: int, row_factor: float = 1, ridge_factor: float = 1) -> Array:
        """Return R with R'R the inverse Hessian, after scaling its Gram matrix and its ridge."""
        gram = self._get_gram(output, self.loss.fix_output(self.scores, output))
        factor = self._factorize_hessian(gram * (row_factor / ridge_factor))
        return np.asarray(_invert_factor(factor) / ridge_factor**0.5)

    def _get_ridge(self) -> Array:
        return np.append(
            self.strengths[self.groups], 0.0 if self.fit_intercept else 1e12 * self.total_curvature
        )

    def _get_gram(self, output: int, loss: OutputLoss) -> Array:
        if (
            gram := self.grams.get(key := 0 if self.loss.has_constant_curvature else output)
        ) is None:
            curvatures = loss.compute_derivatives(self.scores[output])[1]
            gram = self.basis.T @ (self.basis.T @ compute_gram(self.nodes, curvatures)).T
            self.grams[key] = gram
        return np.asarray(gram)

    def _factorize_hessian(self, gram: Array) -> Array:
        hessian = gram.copy()
        hessian.flat[:: len(gram) + 1] += self._get_ridge()
        return factorize_cholesky(hessian, 1e-13)

    def step_output(self, output: int) -> tuple[Array, float]:
        """Return the Hessian's factor, and the relative change of the curvatures in the step."""
        loss = self.loss.fix_output(self.scores, output)
        before = loss.compute_derivatives(self.scores[output])[1]
        self._take_step(
            output, loss, factor := self._factorize_hessian(self._get_gram(output, loss))
        )
        after = loss.compute_derivatives(self.scores[output])[1]
        if (change := float(np.abs(after - before).sum() / after.sum())) > 0.05:
            del self.grams[output]
        return factor, change

    def _take_step(self, output: int, loss: OutputLoss, factor: Array) -> float:
        """Take a damped scoring step, and return the slope's magnitude before it."""
        coef, scores, ridge = self.coef[output], self.scores[output], self._get_ridge()
        derivatives = loss.compute_derivatives(scores)[0]
        gradient = (
            np.append(derivatives @ self.nodes, derivatives.sum()) @ self.basis + ridge * coef
        )
        step = -solve_cholesky(factor, gradient)
        node_step, slope, size = self.basis @ step, gradient @ step, 1.0
        change = self.nodes @ node_step[:-1] + node_step[-1]
        for _ in range(MAX_HALVINGS):
            derivatives = loss.compute_derivatives(scores + size * change)[0]
            if derivatives @ change + (ridge * (coef + size * step)) @ step <= -slope / 2:
                coef += size * step
                scores += size * change
                break
            size /= 2
        return float(-slope)

    def _update_strengths(self) -> None:
        sums = [(g @ g, h.sum(), h @ self.loss.weights) for g, h in self.iter_derivatives()]
        squares, curvature, logistic_squares = np.mean(sums, axis=0)
        row_count, degrees = len(self.loss.weights), self.degrees
        # The sandwich estimate is 1 for a correct likelihood, and the noise variance for squares.
        correction = row_count / max(row_count - degrees.sum() / len(self.coef) - 1, 1)
        dispersion = (
            logistic_squares if self.loss.is_logistic else squares * correction
        ) / curvature
        self.dispersion, self.total_curvature = dispersion or 1.0, curvature
        norms = (
            np.bincount(self.groups, (self.coef[:, :-1] ** 2).sum(axis=0)) / self.dispersion
            + 1e-300
        )
        kinds = self.group_kinds
        weights = np.minimum(degrees, 1)
        log_means = (
            np.bincount(kinds, weights * np.log(norms / degrees), len(Kind))[kinds]
            / np.bincount(kinds, weights, len(Kind))[kinds]
        )
        strengths = (degrees + PRIOR_DEGREES) / (norms + PRIOR_DEGREES * np.exp(log_means))
        kind_degrees = np.bincount(kinds, degrees)[kinds]
        strengths *= 1 + NONLINEAR_DEGREES * np.isin(kinds, NONLINEAR_KINDS) / (kind_degrees + 1)
        strengths = strengths.clip(
            self.strengths / MAX_STRENGTH_RATIO, self.strengths * MAX_STRENGTH_RATIO
        )
        self.strengths = strengths.clip(*np.multiply(STRENGTH_RANGE, curvature))


def _invert_factor(factor: Array) -> Array:
    return np.tril(lapack.dtrtri(factor, lower=True)[0])
