"""Dual coordinate ascent (Hsieh et al. 2008), for a piecewise loss on many rows and columns."""

from collections.abc import Iterator
from copy import copy, deepcopy
from functools import partial

import numpy as np

from steepest.datasets.dataset import InMemoryDataset, Sums
from steepest.datasets.matrix import as_read_only
from steepest.kernels.coordinate_descent import DualAscentState, run_dual_steps
from steepest.kernels.rows import Array, RowBlock, ScaledRows
from steepest.kernels.sgd import shuffle_indices
from steepest.kernels.vectors import pad_params, unpad_params
from steepest.linear.driver import LinearSolver, StartStatistics
from steepest.linear.duality.certificate import Candidate, DualPoint
from steepest.linear.objective import Objective, PassAccumulator, ScoredBlock
from steepest.linear.solvers.active_set import compute_derivatives
from steepest.linear.solvers.smoothing import compute_initial_smoothing
from steepest.linear.stopping import StoppingCriterion
from steepest.optimize.loop import IterationState

INTERCEPT_FRACTION = 0.05  # of a row's squared norm
MAX_SENSITIVITY = 60.0  # that of the hinge losses' first proximal term
REBALANCE_INTERVAL = 8  # epochs between changes of the proximal weights


def estimate_sensitivity(objective: Objective) -> float:
    """Return d(score) / d(dual) of a typical row. Dual ascent's epochs grow linearly with it."""
    l2, active_mask = objective.penalty.l2[:-1], objective.scaling.active_mask[:-1]
    return float(np.sum(1 / l2[active_mask])) / objective.dataset.row_count


def has_small_sensitivity(objective: Objective) -> bool:
    """Whether the rows are sparse and in memory, and only the intercept needs a proximal term."""
    dataset, has_l2 = objective.dataset, objective.is_smooth and objective.penalty.l2[:-1].all()
    is_applicable = has_l2 and dataset.fits_in_memory and not dataset.is_dense
    return bool(is_applicable and estimate_sensitivity(objective) <= MAX_SENSITIVITY)


def _compute_regularization(objective: Objective, max_sensitivity: float) -> Array:
    """Raise the L2 weights until the sensitivity is at most `max_sensitivity`."""
    l2, active_mask = objective.penalty.l2[:-1], objective.scaling.active_mask[:-1]
    if estimate_sensitivity(objective) <= max_sensitivity:
        return l2
    max_trace = max_sensitivity * objective.dataset.row_count
    min_weight = max(active_mask.sum(), 1) / max_trace
    for _ in range(20):
        min_weight *= np.sum(1 / np.maximum(l2[active_mask], min_weight)) / max_trace
    return np.asarray(np.maximum(l2, min_weight))


class ProximalTerm:
    """The primal parameters that the dual variables imply, under a proximal-point method.

    Dual ascent requires strong convexity. Parameters with insufficient `l2`, such as the intercept,
    get a proximal term centred on their values after the previous sweep.
    """

    def __init__(self, objective: Objective, start: Array, max_sensitivity: float) -> None:
        self.objective, self.max_sensitivity = objective, max_sensitivity
        standard, (l2, l1, lower_bound) = objective.scaling, objective.penalty
        weights = _compute_regularization(objective, max_sensitivity)
        # Steps use coordinates, if possible the raw ones, in which every weight is `unit`.
        unit, _, standardize, columns = objective.problem.penalty
        is_uneven = weights.min() > l2[:-1].min() or standardize or columns
        self.is_raw = bool(unit) and not is_uneven and not standard.shift.any()
        scale, active_mask = np.ones(len(weights)), standard.active_mask
        if not self.is_raw:
            unit, scale = 1.0, standard.scale / np.sqrt(np.where(active_mask[:-1], weights, 1))
        self.scaling, ratio = standard._replace(scale=scale), scale / standard.scale
        self.proximal_fraction = pad_params(np.append(1 - l2[:-1] * ratio**2 / unit, 1.0))
        params = self.scaling.params_from_raw(standard.params_to_raw(start))[0]
        params[-1] = params[-1] or objective.null_score
        self.center, self.last_shift = pad_params(params), pad_params(0 * params)
        squared_norm = float(np.sum(ratio[active_mask[:-1]] ** 2)) or 1.0
        step_scale = 1 / (unit * objective.total_weight)
        intercept_scaling = INTERCEPT_FRACTION * squared_norm * bool(active_mask[-1])
        image = self.center * self.proximal_fraction
        self.state = DualAscentState(
            step_scale, intercept_scaling, image, image, np.empty(0), pad_params(lower_bound)
        )
        if not objective.is_smooth:
            threshold = pad_params(l1 * np.append(ratio, 0.0) / unit)
            self.state = self.state._replace(weights=image.copy(), threshold=threshold)
            self._apply_threshold()

    def assume_duals(self, dual_sum: float) -> None:
        """Make the centre the image of duals whose weighted sum is `dual_sum`."""
        step_scale, intercept_scaling, image, *_ = self.state
        image[:] = self.center
        image[-1] -= step_scale * intercept_scaling * dual_sum

    def update_center(self) -> None:
        state = self.state
        state.weights[-1] = state.dual_image[-1]
        self.last_shift = self.proximal_fraction * (state.weights - self.center)
        self.center = state.weights.copy()
        state.dual_image[:] += self.last_shift
        self._apply_threshold()

    def scale_sensitivity(self, factor: float) -> ProximalTerm:
        """Return the term with the same duals and centre, and `factor` times the sensitivity."""
        new = ProximalTerm(self.objective, self.get_params(), self.max_sensitivity * factor)
        old_unit, new_unit = (
            pad_params(np.append(scaling.scale, state.intercept_scaling or 1.0) * state.step_scale)
            for scaling, state in [(self.scaling, self.state), (new.scaling, new.state)]
        )
        image = self.state.dual_image - self.proximal_fraction * self.center
        new.state.dual_image[:] += image / np.where(old_unit, old_unit, 1) * new_unit
        new._apply_threshold()
        return new

    def scale_block(self, block: RowBlock) -> RowBlock:
        if self.is_raw:
            return block
        return block._replace(X=ScaledRows(block.X, *self.scaling.get_padded_scaling()))

    def get_params(self) -> Array:
        """Return the parameters after the last sweep, in the objective's coordinates."""
        params = unpad_params(self.center, self.objective.dataset.column_count)[None]
        return self.objective.scaling.params_from_raw(self.scaling.params_to_raw(params))

    def estimate_gap(self) -> float:
        """Estimate the decrease that the proximal term of the coefficients still prevents."""
        gradient = self.last_shift[:-1] / (self.state.step_scale * self.objective.total_weight)
        return float(np.abs(gradient) @ np.abs(self.center[:-1]))

    def _apply_threshold(self) -> None:
        _, _, image, weights, threshold, lower_bound = self.state
        if len(threshold):
            weights[:] = np.maximum(image - np.clip(image, -threshold, threshold), lower_bound)


def _sweep_partition(
    term: ProximalTerm, duals: Array, indices: Array, seeds: Array, partition: InMemoryDataset
) -> tuple[dict[str, object], Array]:
    """Sweep `indices` once for each seed. Return the changed fields of `term`, and the duals.

    The arguments are copied, since an executor may run a task twice or pass read-only arrays.
    """
    term, duals, indices = copy(term), duals.copy(), indices.copy()
    term.state, loss = deepcopy(term.state), term.objective.piecewise_loss
    block, stride = term.scale_block(partition.to_block()), partition.get_max_rows_per_call()
    for seed in seeds:
        shuffle_indices(indices, seed)
        for start in range(0, len(indices), stride):
            run_dual_steps(block, indices[start : start + stride], loss, term.state, duals)
        if partition.row_count == term.objective.dataset.row_count:
            term.update_center()
    return {"state": term.state, "center": term.center, "last_shift": term.last_shift}, duals


class _ScoreCollector(PassAccumulator):
    def sum_block(self, block: ScoredBlock) -> Sums:
        return [[block.scores]]


class DualAscentSolver(LinearSolver):
    """Each epoch sweeps the active rows, then estimates the duality gap on all rows.

    Partitions are swept one after another, as blocks (Yu et al. 2010). Correlated columns can stall
    it. It hands over once the gap has not halved in `window` epochs, unless that is None.
    """

    name = "dual"

    def __init__(
        self,
        objective: Objective,
        statistics: StartStatistics,
        window: int | None,
        start: Candidate,
    ) -> None:
        self.objective, self.rng, self.loss = objective, statistics.rng, objective.piecewise_loss
        self.window, self.criterion = window, StoppingCriterion(objective, 1)
        self.point = self.best_point = start.point
        factor = 30 if objective.problem.penalty.l2 else 1
        sensitivity = compute_initial_smoothing(objective) * factor
        params = (statistics.dual_start or self.point).params
        self.proximal_term = ProximalTerm(objective, params, sensitivity)
        dataset = objective.dataset
        is_small = dataset.row_count <= dataset.max_resident_rows
        self.dataset = dataset.materialize_rows() if is_small else dataset
        targets, weights = self.dataset.sum_partitions(lambda p: [[p.y], [p.weights]])
        self.starts = np.cumsum([0, *map(len, targets)])
        self.y, self.weights = as_read_only(np.concatenate(targets)), np.concatenate(weights)
        self.duals, self.gaps = np.zeros(len(self.y)), list[tuple[float, float]]()
        self.scores: Array | None = None
        self.indices: Array = np.arange(len(self.y), dtype=np.int64)
        self.needs_sweep = not statistics.dual_start
        if statistics.dual_start:
            self.duals[:] = statistics.dual_start.duals
            weighted = self.duals * self.weights if len(self.weights) else self.duals
            self.proximal_term.assume_duals(weighted.sum())

    def get_candidate(self) -> Candidate:
        dual_point = DualPoint(self.dataset, self.duals, scores=self.scores)
        return Candidate(self.point, None, dual_point, self.gap)

    def get_handover(self) -> Candidate:
        return Candidate(self.best_point)

    def can_resume(self) -> bool:
        return self.window is None or self.criterion.tightening == 1

    def iterate_steps(self) -> Iterator[IterationState]:
        objective, criterion = self.objective.replace_dataset(self.dataset), self.criterion
        gaps, window = self.gaps, self.window
        while not (window and has_stalled([sum(terms) for terms in gaps], window)):
            if self.needs_sweep:
                self._sweep_rows()
            self.needs_sweep = True
            params = self.proximal_term.get_params()
            self.point = objective.evaluate_at(params, None, _ScoreCollector())
            previous_scores, scores = self.scores, np.concatenate(self.point.accumulated[0])
            gaps.append((self._estimate_duality_gap(scores), self.proximal_term.estimate_gap()))
            value, self.scores = self.point.objective, scores
            self.gap = min(sum(gaps[-1]), value)
            self.best_point = min(self.best_point, self.point, key=lambda point: point.objective)
            yield objective.create_state(self.point, 1.0, self.gap)
            if self.gap <= criterion.compute_dual_tolerance(value) or criterion.is_zero(value):
                return
            change = scores if previous_scores is None else scores - previous_scores
            self.indices = self._find_active_rows(scores, float(np.std(change)))
            if len(gaps) % REBALANCE_INTERVAL == 0:
                self._balance_gaps(*np.median(gaps[-REBALANCE_INTERVAL // 2 :], axis=0))
        self.handover_reason = f"the duality gap has not halved in {window} epochs"

    def _balance_gaps(self, duality_gap: float, proximal_gap: float) -> None:
        """A strong proximal term speeds up the duals but slows the parameters."""
        if proximal_gap > 2 * duality_gap:
            factor = 4 if proximal_gap < 8 * duality_gap else 16
            self.proximal_term = self.proximal_term.scale_sensitivity(factor)
        elif 0 < proximal_gap < duality_gap / 10:
            self.proximal_term = self.proximal_term.scale_sensitivity(1 / 2)

    def _sweep_rows(self) -> None:
        """Sweep the active rows as many times as the cost of one pass allows."""
        term, starts, partitions = self.proximal_term, self.starts, self.dataset.partitions
        sweep_count = min(len(self.y) // max(len(self.indices), 1), 10)
        bounds = np.searchsorted(self.indices, starts)
        for index in self.rng.permutation(len(partitions)):
            span = slice(starts[index], starts[index + 1])
            indices = self.indices[bounds[index] : bounds[index + 1]] - span.start
            seeds = self.rng.integers(2**64, size=sweep_count, dtype=np.uint64)
            task = partial(_sweep_partition, term, self.duals[span], indices, seeds)
            ((vectors, self.duals[span]),) = (
                partitions.select_partitions([index]).map_partitions(task).gather_results()
            )
            vars(term).update(vectors if self.dataset.is_local else deepcopy(vectors))
        if len(partitions) > 1:
            term.update_center()

    def _find_active_rows(self, scores: Array, margin: float) -> Array:
        """Return the rows with a suboptimal dual, or within `margin` of a breakpoint."""
        loss, y, duals = self.loss, self.y, self.duals
        errors = np.abs(compute_derivatives(loss, y, scores) - duals)
        distances = loss.compute_breakpoint_distance(y, scores)
        return np.flatnonzero((errors > 1e-12 * np.abs(duals)) | (distances < margin))

    def _estimate_duality_gap(self, scores: Array) -> float:
        """Return the mean Fenchel-Young gap, plus a term for the intercept's dual infeasibility."""
        objective, point, duals = self.objective, self.point, self.duals
        weights = self.weights if len(self.weights) else None
        tangents = duals * scores - self.loss.compute_conjugate(self.y, duals)
        bound = np.average(tangents, weights=weights)
        bound += objective.penalty.compute_value(point.params)
        infeasibility = abs(np.average(duals, weights=weights)) * objective.scaling.active_mask[-1]
        return float(max(point.objective - bound, 0.0) + 0.1 * infeasibility * scores.std())


def has_stalled(gaps: list[float], window: int) -> bool:
    """Whether the last `window` of `gaps` have not halved the minimum before them."""
    return len(gaps) > window and not min(gaps) < min(gaps[:-window]) / 2
