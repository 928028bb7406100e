"""The choice of interactions and of their grids, from the residuals of the additive model.

All pairs are screened by score tests on a few smooth functions of each axis. The best are then
added greedily, each only if it raises the marginal likelihood by more than chance would.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import sparse

from steepest.features.effects import Axis, Interaction, LevelAxis, Spline
from steepest.kernels.rows import Array
from steepest.tables.additive.bases import EffectBasis
from steepest.tables.additive.sample import CodeSample
from steepest.tables.additive.smoothness import WorkingModel, compute_gram

MAX_SCREENED_AXES = 64
SCREENING_FUNCTIONS = 4  # for each axis
SCREENING_BLOCK_ROWS = 8192
MAX_CANDIDATES = 60
GRID_SIZES = 36, 100, 300, 700  # in nodes
MIN_GAIN_PER_NODE = 0.03  # of log likelihood, for a finer grid
MIN_EVIDENCE = 0.5
EVIDENCE_PER_LOG_PAIR = 0.15
CAUTION_ROWS = 200  # with so few rows a false pair is costly, and the threshold is doubled
MAX_OVERDISPERSION = 2.0  # of the residuals where a pair acts; more raises its threshold
MARGIN_ROWS = 3.0  # of mean curvature, in the ridge on a pair's margins
MIN_STRENGTH_ROWS = 2.0  # below this, a row of little curvature can feign a large effect


@dataclass
class Candidate:
    """An interaction on one grid, in the eigenvectors of its Gram matrix."""

    basis: EffectBasis
    nodes: sparse.csr_array
    eigenvalues: Array
    vectors: Array  # on the nodes
    evidence: float = 0.0  # the gain in log marginal likelihood
    strength: float = 0.0

    @property
    def node_count(self) -> int:
        return len(self.vectors)


class PairSelector:
    def __init__(self, sample: CodeSample, model: WorkingModel) -> None:
        self.sample, self.model = sample, model
        self.derivatives, self.curvatures = np.transpose([*model.iter_derivatives()], (1, 0, 2))
        self.mean_curvatures = self.curvatures.mean(axis=0)
        curvature = 0.25 if model.loss.is_logistic else self.mean_curvatures.mean()
        row_counts = np.geomspace(MIN_STRENGTH_ROWS, 10 * len(self.mean_curvatures), 30)
        self.strengths = curvature * row_counts[:, None]

    def select_pairs(self, node_budget: int) -> list[Candidate]:
        """Return the requested pairs, or those that the data supports, with about `node_budget`."""
        book = self.sample.book
        if book.request.pairs:
            axes = {
                name: [a for a in book.axes if a.feature.name == name]
                for pair in book.request.pairs
                for name in pair
            }
            pairs = [*product(axes[a], axes[b]) for a, b in book.request.pairs]
            max_size = max(node_budget // len(pairs), GRID_SIZES[0])
            return [
                self._accept_pair(self._evaluate_pair(*pair, GRID_SIZES[0]), max_size)
                for pair in pairs
            ]
        pairs, pair_count = self._screen_pairs()
        threshold = MIN_EVIDENCE + EVIDENCE_PER_LOG_PAIR * math.log(pair_count or 1)
        threshold *= 1 + CAUTION_ROWS / len(self.mean_curvatures)
        max_count = book.request.max_selected_pairs
        candidates = [self._evaluate_pair(*pair, GRID_SIZES[0]) for pair in pairs]
        selected: list[Candidate] = []
        while candidates and len(selected) < max_count and node_budget > 0:
            candidates.sort(key=lambda candidate: candidate.evidence)
            if (best := candidates.pop()).evidence < threshold:
                break
            self._update_evidence(best)
            if best.evidence < max(threshold, candidates[-1].evidence if candidates else 0):
                candidates.append(best)
                continue
            if best.evidence < threshold * self._measure_overdispersion(best) / MAX_OVERDISPERSION:
                continue
            selected.append(self._accept_pair(best, node_budget // 2))
            node_budget -= selected[-1].node_count
        return selected

    def _screen_pairs(self) -> tuple[list[tuple[Axis, Axis]], int]:
        """Return the most promising pairs, and the number that were screened."""
        axes = self._list_screened_axes()
        if len(axes) < 2:
            return [], 0
        functions = [self._build_screening_functions(axis) for axis in axes]
        scores = np.zeros((len(axes), len(axes)))
        for derivatives, curvatures in zip(self.derivatives, self.curvatures, strict=True):
            variances = (derivatives**2 + self.model.dispersion * curvatures) / 2
            scale = math.sqrt(variances.mean()) or 1.0  # keeps float32 within its range
            sums, squares = np.zeros((2, width := SCREENING_FUNCTIONS * len(axes), width))
            for start in range(0, len(derivatives), SCREENING_BLOCK_ROWS):
                span = slice(start, start + SCREENING_BLOCK_ROWS)
                Z = np.vstack([values[:, span] for values in functions])
                sums += (Z * (derivatives[span] / scale).astype(np.float32)) @ Z.T
                Z *= Z * (np.sqrt(variances[span]) / scale).astype(np.float32)
                squares += Z @ Z.T
            excess = np.maximum(sums**2 / (squares + 1) - 2, 0)
            scores += excess.reshape((len(axes), SCREENING_FUNCTIONS) * 2).sum(axis=(1, 3))
        first, second = np.triu_indices(len(axes), 1)
        order = np.argsort(-scores[first, second], kind="stable")
        return [(axes[first[k]], axes[second[k]]) for k in order[:MAX_CANDIDATES]], len(first)

    def _list_screened_axes(self) -> list[Axis]:
        """Return the unconstrained axes or, if there are many, those with the strongest effects."""
        book, model = self.sample.book, self.model
        ends = np.cumsum([len(basis.kinds) for basis in model.bases])
        norms = map(np.linalg.norm, np.split(model.coef, ends, axis=1))
        importance = {
            basis.effect.name: norm for basis, norm in zip(model.bases, norms, strict=False)
        }
        axes = [axis for axis in book.axes if axis.feature.name not in book.request.signs]
        kept = {
            axis.name
            for axis in sorted(axes, key=lambda a: -importance.get(a.name, 0))[:MAX_SCREENED_AXES]
        }
        return [axis for axis in axes if axis.name in kept]

    def _build_screening_functions(self, axis: Axis) -> Array:
        """Return centred, orthonormal polynomials of the rank, or contrasts of frequent levels."""
        nodes = self.sample.compute_positions(axis).round().astype(np.intp)
        weights = np.bincount(nodes, self.mean_curvatures, axis.term_count)
        weights /= weights.sum()
        values: Array = np.zeros((axis.term_count, SCREENING_FUNCTIONS + 1))
        if isinstance(axis, Spline):
            values = np.polynomial.legendre.legvander(
                np.linspace(-1, 1, len(weights)), SCREENING_FUNCTIONS
            )
        else:
            frequent = np.argsort(-weights, kind="stable")[:SCREENING_FUNCTIONS]
            values[:, 0], values[frequent, 1 + np.arange(len(frequent))] = 1, 1
        for index, column in enumerate(values.T):
            column -= values[:, :index] @ (weights * column @ values[:, :index])
            norm = math.sqrt(weights @ column**2)
            column *= 1 / norm if norm > 1e-5 else 0
        return np.asarray(values[:, 1:].T.astype(np.float32).take(nodes, axis=1))

    def _coarsen_axis(self, axis: Axis, node_count: int) -> Axis:
        if axis.term_count <= node_count:
            return axis
        if isinstance(axis, Spline):
            count = max(node_count - axis.has_missing_term, 2)
            indices = np.linspace(0, len(axis.knots) - 1, count).round().astype(int)
            return replace(axis, knots=tuple(axis.knots[index] for index in indices))
        nodes = self.sample.compute_positions(axis).astype(np.intp)
        counts = np.bincount(nodes, self.sample.weights, axis.term_count)[: len(axis.levels)]
        frequent = np.sort(np.argsort(-counts, kind="stable")[: node_count - 1])
        return LevelAxis(axis.feature, tuple(axis.levels[index] for index in frequent))

    def _build_grid(self, first: Axis, second: Axis, size: int) -> Interaction:
        first_count = min(first.term_count, math.isqrt(size))
        second_count = min(second.term_count, size // first_count)
        first_count = size // second_count
        return Interaction(
            self._coarsen_axis(first, first_count), self._coarsen_axis(second, second_count)
        )

    def _evaluate_pair(self, first: Axis, second: Axis, size: int) -> Candidate:
        pair = self._build_grid(first, second, size)
        basis, nodes = self.sample.build_basis(pair), self.sample.encode_pair(pair)
        gram, matrix = compute_gram(nodes, self.mean_curvatures)[:-1, :-1], basis.matrix.toarray()
        # The main effects absorb the margins, so those are neither evidence nor a cost.
        a, b = (np.eye(axis.term_count) for axis in (pair.first, pair.second))
        margins = np.hstack([a.repeat(len(b), axis=0), np.tile(b, (len(a), 1))])
        products = margins.T @ gram
        ridge = MARGIN_ROWS * self.mean_curvatures.mean() * np.eye(len(products))
        matrix -= margins @ np.linalg.solve(products @ margins + ridge, products @ matrix)
        eigenvalues, vectors = np.linalg.eigh(matrix.T @ gram @ matrix)
        candidate = Candidate(basis, nodes, eigenvalues.clip(0), matrix @ vectors)
        self._update_evidence(candidate)
        return candidate

    def _project_derivatives(self, candidate: Candidate) -> Array:
        return np.asarray(self.derivatives @ candidate.nodes @ candidate.vectors)

    def _update_evidence(self, candidate: Candidate) -> None:
        squares = (self._project_derivatives(candidate) ** 2).sum(axis=0) / self.model.dispersion
        eigenvalues = candidate.eigenvalues
        strengths = self.strengths
        costs = len(self.derivatives) * np.log1p(eigenvalues / strengths)
        evidence = (squares / (eigenvalues + strengths) - costs).sum(axis=1) / 2
        candidate.evidence, candidate.strength = evidence.max(), strengths[evidence.argmax(), 0]

    def _compute_step(self, candidate: Candidate) -> tuple[Array, Array]:
        """Return each output's Newton step in the eigenvectors, and its change of the scores."""
        steps = self._project_derivatives(candidate) / (candidate.eigenvalues + candidate.strength)
        return steps, (candidate.nodes @ (candidate.vectors @ steps.T)).T

    def _measure_overdispersion(self, candidate: Candidate) -> float:
        """Return the residual variance where `candidate` acts, relative to the model's.

        It is large if a few outliers or rare events supply the evidence.
        """
        weights = self._compute_step(candidate)[1] ** 2
        expected = self.model.dispersion * np.sum(weights * self.curvatures)
        return float(np.sum(weights * self.derivatives**2) / expected)

    def _accept_pair(self, best: Candidate, max_size: int) -> Candidate:
        """Refine the grid while the evidence grows, and subtract the pair from the residuals."""
        book = self.sample.book
        axes = [
            book.axes[book.locate_axis(axis).column] for axis in book.list_axes(best.basis.effect)
        ]
        for size in GRID_SIZES[1:]:
            node_count = self._build_grid(axes[0], axes[1], size).term_count
            min_gain = MIN_GAIN_PER_NODE * (node_count - best.node_count) * len(self.derivatives)
            if not (best.node_count < node_count <= max_size and best.evidence > min_gain):
                break
            finer = self._evaluate_pair(axes[0], axes[1], size)
            if finer.evidence > best.evidence + min_gain:
                best = finer
        steps, changes = self._compute_step(best)
        # An output's curvatures differ from the mean, so each has its own step size.
        slopes = (self.derivatives * changes).sum(axis=1)
        curvatures = (self.curvatures * changes**2).sum(axis=1) + best.strength * (steps**2).sum(
            axis=1
        )
        self.derivatives -= self.curvatures * changes * (slopes / (curvatures + 1e-300))[:, None]
        return best


def stack_nodes(candidates: Sequence[Candidate]) -> sparse.csr_array:
    return sparse.hstack([candidate.nodes for candidate in candidates], "csr")
