"""The refinement of many centres on one dense batch, mostly without exhaustive searches."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from steepest.datasets.threads import map_ordered, split_range
from steepest.kernels.kmeans import CENTER_GROUP_SIZE
from steepest.kernels.kmeans_neighbors import split_clusters
from steepest.kernels.rows import Array
from steepest.kernels.vectors import allocate_padded, copy_padded
from steepest.kmeans import reassignment, swaps
from steepest.kmeans.assignment import AssignmentResult, LloydState
from steepest.kmeans.merging import find_neighbor_merges, find_neighbors
from steepest.kmeans.reassignment import ClusteredRows, ExhaustiveSearch
from steepest.kmeans.sampling import sample_indices
from steepest.kmeans.swaps import BatchState

OVERRELAXATION_FACTOR = 1.6
MAX_LOCAL_STEPS = 100
MAX_GRAPH_DRIFT = 0.02  # the relative decrease in inertia after which neighbours are found again
MIN_GAIN_DECAY = 0.6  # the least ratio of the next step's predicted gain to the last one's
GATHER_COST = 64  # of reading a row in the order of the labels, in comparisons with a centre
PROBE_ROWS = 1024
CLUSTERS_PER_SPLIT_TASK = 32


class LocalSearch:
    """Local steps, swaps and global steps, each while its gain justifies its cost.

    A gain is a relative decrease in inertia. `min_gain` justifies a local step.
    """

    def __init__(self, state: BatchState, may_swap: bool, rng: np.random.Generator) -> None:
        self.state, self.may_swap, self.rng = state, may_swap, rng
        batch, count = state.batch, len(state.centers)
        degree = min(2 * math.isqrt(count), 8 * batch.column_count)
        self.degree = degree + -degree % CENTER_GROUP_SIZE
        self.min_gain = compute_min_gain((self.degree + GATHER_COST) * batch.pass_cost)
        # A global step and its shortlists cost this many local steps.
        self.global_cost = max(2, count / (3 * (self.degree + GATHER_COST)))
        self.split_count = count // 16  # the first swaps test whether more are worth their cost
        self.unsplit_weights = np.zeros(count)  # of each cluster, when its split was last rejected
        self.drift = math.inf

    def iterate_steps(self) -> Iterator[tuple[BatchState, float]]:
        """Yield the state after each step, and its step size."""
        gain, is_swapping = self._step_locally(1.0), self.may_swap
        yield self.state, 1.0
        for _ in range(MAX_LOCAL_STEPS):
            if is_swapping or (self.may_swap and not self.state.weights.all()):
                is_swapping = self._swap_centers() > self.min_gain
            previous_gain, gain = gain, self._step_locally(OVERRELAXATION_FACTOR)
            yield self.state, OVERRELAXATION_FACTOR
            decay = max(gain / previous_gain, MIN_GAIN_DECAY) if previous_gain > gain > 0 else 1.0
            if is_swapping or gain * decay > 2 * self.min_gain:
                continue
            min_global_gain = self.global_cost * self.min_gain
            if self._estimate_global_gain() > max(gain * decay, min_global_gain):
                break
            if not gain * decay > self.min_gain:
                return
        while True:
            inertia = self.state.updated_inertia
            yield from self._iterate_global_steps()
            has_progress = self.state.updated_inertia < (1 - 4 * self.min_gain) * inertia
            if not (
                has_progress and self._estimate_global_gain() > self.global_cost * self.min_gain
            ):
                return

    def _accept_state(self, centers: Array, assign: Callable[[Array], AssignmentResult]) -> float:
        """Return the gain."""
        old, batch = self.state.updated_inertia, self.state.batch
        self.state = LloydState(batch, centers, self.state.is_cosine, assign=assign)
        gain = 1 - self.state.updated_inertia / old if old > 0 else 0.0
        self.drift += gain
        return gain

    def _extrapolate_centers(self, step_sizes: float | Array) -> Array:
        centers: Array = self.state.steps * step_sizes
        centers += self.state.centers
        return centers

    def _update_neighbors(self) -> Array:
        if self.drift > MAX_GRAPH_DRIFT:
            self.neighbors = find_neighbors(self.state.means, self.degree, self.state.batch)
            self.drift = 0.0
        return self.neighbors

    def _step_locally(self, step_size: float) -> float:
        """Skip the clusters whose centre is already near their mean."""
        state = self.state
        shifts, variances = np.vecdot(state.steps, state.steps), _compute_variances(state)
        is_active = shifts > self.min_gain / 10 * variances
        inputs = self._update_neighbors(), np.maximum(variances - shifts, 0)
        assign = partial(reassignment.assign_locally, state, *inputs, np.flatnonzero(is_active))
        return self._accept_state(self._extrapolate_centers(step_size * is_active[:, None]), assign)

    def _iterate_global_steps(self) -> Iterator[tuple[BatchState, float]]:
        """Search all centres, and then each row's shortlist, which is cheaper than a local step."""
        search = ExhaustiveSearch(self.state)
        assign: Callable[[Array], AssignmentResult] = search.assign_rows
        while True:
            gain = self._accept_state(self._extrapolate_centers(OVERRELAXATION_FACTOR), assign)
            yield self.state, OVERRELAXATION_FACTOR
            if not (len(search.shortlists) and gain > self.min_gain / 3):
                return
            assign = partial(reassignment.assign_by_shortlists, self.state, search.shortlists)

    def _estimate_global_gain(self) -> float:
        """Double what a sample gains from its best centres, because the means then move too."""
        if not (state := self.state).inertia > 0:
            return 0.0
        indices = sample_indices(state.compute_row_inertias(), PROBE_ROWS, self.rng)
        _, distances = ExhaustiveSearch(state, indices).find_best_centers(state.centers)
        return 2.2 * float(1 - np.mean(distances / state.distances[indices]))

    def _swap_centers(self) -> float:
        """Apply the splits that gain more than a merge costs, and reassign those clusters' rows."""
        state = self.state
        merges = find_neighbor_merges(state.means, state.weights, self._update_neighbors())
        inertias = state.weights * _compute_variances(state)
        inertias *= abs(state.weights - self.unsplit_weights) > state.weights / 10
        split_count = min(self.split_count, np.count_nonzero(inertias))
        clusters = np.argsort(-inertias, kind="stable")[:split_count]
        self.unsplit_weights[clusters], self.split_count = state.weights[clusters], len(inertias)
        candidates = _propose_splits(state, clusters, self.rng)
        if (centers := swaps.apply_swaps(state, candidates, merges, 1.0, 0)) is None:
            return 0.0
        is_changed = (centers != state.means).any(axis=1)
        self.unsplit_weights[is_changed] = 0
        np.copyto(centers, state.centers, where=~is_changed[:, None])
        search = ExhaustiveSearch(state, np.flatnonzero(is_changed[state.labels]))
        return self._accept_state(centers, search.assign_rows)


def compute_min_gain(step_cost: float) -> float:
    """Return the relative decrease in inertia that justifies `step_cost` multiplications."""
    return min(3e-3, 1e-4 * math.sqrt(max(1.0, step_cost / 2e7)))


def _compute_variances(state: BatchState) -> Array:
    """Return each cluster's mean squared distance from its centre."""
    inertias = np.bincount(state.labels, state.compute_row_inertias(), len(state.weights))
    return np.where(inertias > 0, inertias / state.weights, 0.0)


def _propose_splits(
    state: BatchState, clusters: Array, rng: np.random.Generator
) -> swaps.SwapCandidates:
    """As `swaps.propose_splits`, but for one of `clusters` at a time, whose rows stay in cache."""
    batch, means, odds = state.batch, copy_padded(state.means), np.zeros(len(state.means))
    rows = ClusteredRows(batch, state.labels, state.distances, len(means))
    shifts, offsets = swaps.choose_hyperplanes(state, rng)

    def split_block(span: slice) -> None:
        inputs = rows.block, rows.order, rows.starts, clusters[span], means, state.weights, offsets
        split_clusters(*inputs, shifts, allocate_padded(batch.column_count), odds)

    spans = split_range(len(clusters), 1 + len(clusters) // CLUSTERS_PER_SPLIT_TASK)
    map_ordered(split_block, spans, id, batch.n_jobs)
    return swaps.build_split_candidates(state, shifts[:, : batch.column_count], odds)
