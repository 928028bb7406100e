"""The k-means solver: local search on a sample, and then mini-batches that double in size."""

import math
import sys
from collections import deque
from collections.abc import Iterator

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.errors import StopReason
from steepest.kernels.rows import Array
from steepest.kmeans import hierarchy, search, swaps
from steepest.kmeans.assignment import LloydState
from steepest.kmeans.local_search import LocalSearch, compute_min_gain
from steepest.kmeans.merging import find_cheapest_merges
from steepest.kmeans.sampling import BatchSampler
from steepest.kmeans.seeding import initialize_state
from steepest.optimize.loop import IterationState, PlateauDetector, Solver, Termination
from steepest.options.kmeans import KMeansOptions

MAX_CHEAP_STEP_COST = 4e8  # multiplications
OVERRELAXATION_FACTOR = 1.7  # any factor below 2 decreases the inertia
MIN_SWAP_GAIN_RATIO = 0.3  # of the merge cost, for a swap to be tried
SWAP_TRIAL_STEPS = 4
MAX_FAILED_SWAPS = 2
MAX_LLOYD_STEPS = 1000  # on one batch
MAX_INERTIA_RATIO = 1.1  # of the full inertia to a batch's estimate
MAX_LABELING_PASSES = 3
MIN_AVERAGED_ROWS, MIN_ROWS_PER_CENTER = 20_000, 80


def estimate_row_cost(dataset: Dataset, center_count: int) -> float:
    """Estimate the multiplications to assign one row, including a constant overhead."""
    return (center_count + 24) * (dataset.pass_cost / dataset.row_count)


def choose_sample_size(dataset: Dataset, options: KMeansOptions) -> int:
    """Size the sample for seeding and swaps: 8 to 100 rows per centre, by their cost."""
    count = options.n_clusters
    if options.init_size:
        return max(options.init_size, count)
    affordable = int(3e7 / estimate_row_cost(dataset, count))
    # A step on sparse rows costs at least the size of the dense centres.
    break_even = 4 * dataset.column_count * dataset.row_count // (dataset.entry_count + 1)
    sparse_size = 0 if dataset.is_dense else min(break_even, 1000 * count)
    return max(4000, 8 * count, min(100 * count, affordable), sparse_size)


class KMeansSolver(Solver):
    """Mini-batch k-means. An epoch is one step on a batch, which estimates the full inertia."""

    name = "k-means"

    def __init__(self, dataset: Dataset, options: KMeansOptions, restart_index: int = 0) -> None:
        self.dataset, self.options, is_cosine = dataset, options, options.metric == "cosine"
        self.rng = np.random.default_rng([options.seed, restart_index])
        self.sampler = BatchSampler(dataset, is_cosine, self.rng)
        self.search: search.SearchResult | None = None
        two_level_state = hierarchy.seed_by_groups(self.sampler, options)
        self.is_two_level = two_level_state is not None
        self.state = two_level_state or self._seed_on_sample()
        # The search has tried swaps, although by Euclidean distance and only on its sample.
        is_searched = (
            self.search and self.search.is_precise and not (is_cosine or options.init_size)
        )
        self.tries_swaps = not is_searched
        self.final_state: LloydState[Dataset] | None = None
        self.next_centers = self.state.optimal_centers
        self.swapped_mask: Array | bool = False  # the centres whose earlier rows are discarded
        self.row_cost = estimate_row_cost(dataset, options.n_clusters)
        self.processed_rows, self.converged = 0, True
        self.message = "Converged: the centres have settled."

    def _seed_on_sample(self) -> LloydState[InMemoryDataset]:
        dataset, options = self.dataset, self.options
        if restart_count := search.count_affordable_restarts(dataset, options):
            size = max(options.init_size or search.choose_search_size(dataset), options.n_clusters)
            sample = self.sampler.draw_batch(size)
            self.search = search.search_centers(sample, options, restart_count, self.rng)
        else:
            sample = self.sampler.draw_batch(choose_sample_size(dataset, options))
        if self.search:
            return LloydState(sample, self.search.seeds, self.sampler.is_cosine)
        return initialize_state(sample, options, self.rng)

    def get_termination(self) -> Termination:
        reason = StopReason.CONVERGED if self.converged else StopReason.MAX_ITER
        return Termination(reason, self.converged, math.nan, self.message)

    def iterate_epochs(self) -> Iterator[IterationState]:
        yield self.state.to_iteration_state(0.0)
        options, previous = self.options, self.state.centers
        plateau = PlateauDetector(options.max_no_improvement or sys.maxsize)
        min_movement = options.tol and options.tol * self.state.compute_mean_column_variance()
        for step_size in self._iterate_steps():
            state = self.state
            yield state.to_iteration_state(step_size)
            self.processed_rows += state.batch.row_count
            if self.processed_rows >= options.max_iter * self.dataset.row_count:
                self.converged, self.message = False, "Stopped at the limit on passes."
                break
            if plateau.record_value(state.inertia, 0.0):
                self.message = "Converged: the inertia stopped improving."
                break
            if min_movement and np.sum((state.centers - previous) ** 2) <= min_movement:
                break
            # The estimate can rise, because the centres overfit a larger batch less.
            plateau.best, previous = max(plateau.best, state.inertia), state.centers
        yield self.finalize_centers().to_iteration_state(1.0)

    def _iterate_steps(self) -> Iterator[float]:
        options, row_count = self.options, self.dataset.row_count
        if self.search:
            self._move_centers(self.search.centers)
            yield 1.0
        # If the sample is all rows, refining it first would leave nothing for `batch_size` to do.
        if (options.batch_size or row_count) < row_count and self._is_full_batch():
            yield from self._iterate_batches(ends_with_all_rows=True)
        elif self.is_two_level:
            yield from self._iterate_local_search()
        else:
            yield from self._refine_centers()
            is_cheap = row_count * self.row_cost < MAX_CHEAP_STEP_COST / 4
            ends_with_all_rows = is_cheap and self.dataset.fits_in_memory
            is_sufficient = self.search and self.state.batch.row_count >= MIN_AVERAGED_ROWS
            if not self._is_full_batch() and (
                ends_with_all_rows or options.batch_size or not is_sufficient
            ):
                yield from self._iterate_batches(ends_with_all_rows)

    def _iterate_local_search(self) -> Iterator[float]:
        local_search = LocalSearch(self.state, self.options.reassignment_ratio > 0, self.rng)
        for self.state, step_size in local_search.iterate_steps():
            self.next_centers = self.state.optimal_centers
            yield step_size
        if not self.state.weights.all():
            yield from self._iterate_lloyd()  # which relocates the empty clusters
        size = self.state.batch.row_count
        if size < min(MIN_ROWS_PER_CENTER * self.options.n_clusters, self.dataset.row_count):
            yield from self._iterate_batches(ends_with_all_rows=False)  # memory limited the batch

    def _iterate_batches(self, ends_with_all_rows: bool) -> Iterator[float]:
        dataset, count, size = self.dataset, self.options.n_clusters, self.options.batch_size
        max_size = dataset.max_resident_rows
        required_rows = int(
            max(
                MIN_ROWS_PER_CENTER * count,
                min(500 * count, 2.5e8 / self.row_cost),
                MIN_AVERAGED_ROWS,
            )
        )
        if ends_with_all_rows:
            required_rows = max_size = sys.maxsize
        averaged_rows = self.state.batch.row_count  # the sample size of `next_centers`
        batch = self.sampler.draw_batch(size or 2 * averaged_rows, is_exact=bool(size))
        while True:
            self._move_centers(self.next_centers, batch)
            state, size, is_cheap = self.state, self.state.batch.row_count, self._is_step_cheap()
            # Earlier rows have half the weight, because they were assigned to worse centres.
            rate = 1.0 if self._is_full_batch() else size / (size + averaged_rows / 2)
            rates, self.swapped_mask = np.where(self.swapped_mask, 1.0, rate), False
            self.next_centers = state.centers + rates * state.steps
            yield rate
            # A gain above the sampling noise of the two means shows that descent is incomplete.
            noise = count * (1 / size + 1 / averaged_rows) if rate < 1 else 0.0
            is_drifting = state.gain > (1.5 * noise + self._compute_min_gain()) * state.inertia
            averaged_rows += size
            is_last = averaged_rows >= required_rows * (4 if is_drifting and is_cheap else 1)
            if rate >= 1 / 2 and (rate == 1 or (is_cheap and (is_drifting or is_last))):
                yield from self._refine_centers()
                averaged_rows = size
            elif rate >= 1 / 2 and not is_last:
                self._swap_without_trial(samples_rows=dataset.is_dense and not is_cheap)
            if is_last or self._is_full_batch():
                return
            batch = self.sampler.draw_batch(max(size, int(min(2 * size, max_size))))

    def _is_full_batch(self) -> bool:
        return self.state.batch.row_count == self.dataset.row_count

    def _is_step_cheap(self) -> bool:
        return self.state.batch.row_count * self.row_cost < MAX_CHEAP_STEP_COST

    def _move_centers(self, centers: Array, batch: InMemoryDataset | None = None) -> None:
        self.state = LloydState(batch or self.state.batch, centers, self.state.is_cosine)
        self.next_centers = self.state.optimal_centers

    def _compute_min_gain(self) -> float:
        """Return the relative decrease in inertia that justifies the cost of another step."""
        batch = self.state.batch
        cost = batch.row_count * estimate_row_cost(batch, self.options.n_clusters)
        min_gain = max(compute_min_gain(cost), 0.3 / batch.row_count)
        return min(3e-3, min_gain if self._is_full_batch() else 2 * min_gain)

    def _iterate_lloyd(self, max_steps: int = MAX_LLOYD_STEPS) -> Iterator[float]:
        """Run Lloyd's algorithm on the batch, with over-relaxation while it converges slowly."""
        previous_gain = math.inf
        for _ in range(max_steps):
            state = self.state
            step_size = OVERRELAXATION_FACTOR if state.gain > previous_gain / 4 else 1.0
            centers = state.centers + step_size * state.steps
            empty = np.flatnonzero(state.weights == 0)
            may_relocate = len(empty) and self.options.reassignment_ratio
            relocated = may_relocate and swaps.relocate_centers(state, centers, empty)
            min_gain = self._compute_min_gain() * state.inertia + state.estimate_rounding_error()
            if not relocated and state.gain <= min_gain:
                self.next_centers = state.optimal_centers
                return
            self._move_centers(centers)
            previous_gain = state.gain
            yield step_size

    def _refine_centers(self) -> Iterator[float]:
        """Run Lloyd's algorithm, and then try swaps while they decrease the inertia."""
        if not (self._is_full_batch() or self._is_step_cheap()):
            return
        yield from self._iterate_lloyd()
        if not self._is_step_cheap():
            return self._swap_without_trial()
        failure_count = 0
        while failure_count < MAX_FAILED_SWAPS:
            previous = self.state
            if (centers := self._propose_swaps(MIN_SWAP_GAIN_RATIO, failure_count)) is None:
                return
            self._move_centers(centers)
            deque(self._iterate_lloyd(SWAP_TRIAL_STEPS), maxlen=0)
            if self.state.updated_inertia < previous.updated_inertia:
                yield 1.0
                yield from self._iterate_lloyd()
            else:
                self.state, self.next_centers = previous, previous.optimal_centers
            gain = 1 - self.state.updated_inertia / previous.updated_inertia
            failure_count += not gain > 2 * self._compute_min_gain()

    def _swap_without_trial(self, samples_rows: bool = False) -> None:
        """Apply only the swaps whose gain exceeds their merge cost."""
        if (centers := self._propose_swaps(1.0, 0, samples_rows)) is not None:
            self.swapped_mask = (centers != self.state.means).any(axis=1, keepdims=True)
            self.next_centers = np.where(self.swapped_mask, centers, self.next_centers)

    def _propose_swaps(
        self, min_gain_ratio: float, skip_count: int, samples_rows: bool = False
    ) -> Array | None:
        state, ratio = self.state, self.options.reassignment_ratio
        # A centre from the user's `init` may move only if its cluster is underpopulated.
        is_unrestricted = ratio and self.options.uses_builtin_init
        movable = state.weights < (math.inf if is_unrestricted else ratio * state.weights.max())
        if len(movable) < 2 or not movable.any() or not state.updated_inertia > 0:
            return None
        partners, costs = find_cheapest_merges(state.means, state.weights)
        has_outlier = state.compute_row_inertias().max() > costs.min()
        if not (self.tries_swaps or has_outlier):  # which a search's small samples can miss
            return None
        samples_rows = samples_rows or has_outlier
        propose = swaps.sample_candidate_centers if samples_rows else swaps.propose_splits
        merges = partners, np.where(movable, costs, np.inf)
        candidates = propose(state, self.rng)
        return swaps.apply_swaps(state, candidates, merges, min_gain_ratio, skip_count)

    def finalize_centers(self) -> LloydState[Dataset]:
        """Round the centres to X's dtype and, with `compute_labels`, assign all rows to them."""
        options, is_cosine = self.options, self.state.is_cosine
        dataset = self.dataset if options.compute_labels else self.state.batch
        may_resample = options.compute_labels and self.converged and options.reassignment_ratio
        finals: list[LloydState[Dataset]] = []
        for _ in range(MAX_LABELING_PASSES):
            finals.append(final := LloydState(dataset, self.next_centers, is_cosine, is_final=True))
            has_empty = final.inertia > 0 and not final.weights.all()
            is_underestimated = final.inertia > MAX_INERTIA_RATIO * self.state.inertia
            if self._is_full_batch() or not (may_resample and (is_underestimated or has_empty)):
                break
            # The batches missed influential rows, which the distances to the centres identify.
            self.sampler.set_centers(final.centers)
            self.tries_swaps = True
            batch = self.sampler.draw_batch(self.state.batch.row_count)
            self._move_centers(self.next_centers, batch)
            self._swap_without_trial(samples_rows=True)
            self._move_centers(self.next_centers)
            deque(self._refine_centers(), maxlen=0)
        self.final_state = min(finals, key=lambda state: (not state.weights.all(), state.inertia))
        return self.final_state
