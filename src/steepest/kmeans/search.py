"""n_init="auto": compiled k-means trials on a small sample, which are ranked on growing samples."""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.kernels import kmeans_search as kernels
from steepest.kernels.kmeans_search import TILE_ROWS
from steepest.kernels.rows import Array
from steepest.kernels.vectors import allocate_padded
from steepest.kmeans.assignment import estimate_median
from steepest.kmeans.sampling import sample_indices
from steepest.options.kmeans import KMeansOptions

MAX_CLUSTERS, MAX_COLUMNS = 16, 256
MIN_RESTARTS, MAX_RESTARTS = 8, 64
BASE_BUDGET, BUDGET_PER_ENTRY = 1e7, 15  # for the restarts, in the units of `_estimate_trial_cost`
REQUIRED_MATCHES, MATCH_TOLERANCE = 6, 3e-3  # restarts stop when 6 are within 0.3% of the best
GAIN_TOLERANCE = 3e-4  # the relative decrease in inertia that justifies another pass
GROWTH_FACTOR = 4  # of the sample in each round, which has that many times fewer trials
MIN_FINALISTS = 3
MAX_EXTRA_CENTERS = 4  # in a perturbation
MIN_RELATIVE_INERTIA = 1e-10  # of the rows' sum of squares, for float32 to resolve the clusters

_get_inertia = attrgetter("inertia")


class Trial(NamedTuple):
    inertia: float
    centers: Array


class SearchResult(NamedTuple):
    seeds: Array  # of greedy k-means++, at which the history starts
    centers: Array
    is_precise: bool  # whether the rounding error was negligible


def _choose_first_size(cluster_count: int, column_count: int) -> int:
    return max(40 * cluster_count, 10 * column_count, 8000 // (column_count + 8))


def _estimate_trial_cost(dataset: Dataset, cluster_count: int) -> int:
    row_count = min(dataset.row_count, _choose_first_size(cluster_count, dataset.column_count))
    return row_count * (dataset.column_count + 24) * (cluster_count + 4)


def count_affordable_restarts(dataset: Dataset, options: KMeansOptions) -> int:
    """Return the limit on restarts, or 0 for no search. It depends on sizes, not on timings."""
    is_default = options.n_init == "auto" and options.init == "k-means++"
    is_small = 1 < options.n_clusters <= MAX_CLUSTERS and dataset.column_count <= MAX_COLUMNS
    if not (is_default and is_small):
        return 0
    budget = options.search_effort**2 * (BASE_BUDGET + BUDGET_PER_ENTRY * dataset.pass_cost)
    count = int(budget / _estimate_trial_cost(dataset, options.n_clusters))
    return min(count, MAX_RESTARTS) if count >= MIN_RESTARTS else 0


def choose_search_size(dataset: Dataset) -> int:
    """Return the size of the largest sample on which trials are ranked."""
    return min(max(2**19 // (dataset.column_count + 8), 4000), 24_000)


class TrialRunner:
    """Runs trials on one weighted sample of float32 rows, and keeps their results."""

    def __init__(self, rows: Array, weights: Array, count: int, margin: float) -> None:
        """A trial is abandoned if it cannot come within the fraction `margin` of the best."""
        (row_count, column_count), self.count, self.margin = rows.shape, count, margin
        self.rows, self.weights = rows, (weights / weights.mean()).astype(np.float32)
        padded = np.zeros((row_count + -row_count % TILE_ROWS, column_count), np.float32)
        padded[:row_count] = rows
        self.tiles = np.ascontiguousarray(padded.reshape(-1, TILE_ROWS, column_count).mT)
        self.centers, self.totals = allocate_padded(3 * count, column_count), np.empty(3 * count)
        self.distances = np.empty((3 * count, len(padded)), np.float32)
        self.factors = np.empty(3 * count, np.float32)
        self.buffers = np.empty((3, len(padded)), np.float32)
        self.no_draws = np.empty((count, 0))
        self.trials: list[Trial] = []
        self.best = Trial(math.inf, self.centers[:count])

    def run_restarts(self, max_count: int, required_matches: int, rng: np.random.Generator) -> None:
        """Alternate three seedings, because each has local optima to which it often leads."""
        for index in range(max_count):
            if index % 3 == 0:  # greedy k-means++
                self.add_seeds(0, rng.random((self.count, 3)))
            elif index % 3 == 1:  # up to three times too many clusters, merged
                self._seed_and_merge(0, 1 + int(2 * self.count * rng.random()), 1, rng)
            else:  # random rows
                self.add_seeds(0, rng.random((self.count, 1)), is_uniform=True)
            self._record_trial(self.margin)
            limit = (1 + MATCH_TOLERANCE) * self.best.inertia
            if sum(trial.inertia <= limit for trial in self.trials) >= required_matches:
                break

    def run_finalists(self, finalists: list[Trial]) -> None:
        for trial in finalists:
            self.centers[: self.count] = trial.centers
            self.add_seeds(self.count, self.no_draws)
            self._record_trial(self.margin)

    def perturb_best(self, trial_count: int, rng: np.random.Generator) -> None:
        """Add a few centres to the best trial's, and merge as many clusters."""
        for index in range(trial_count):
            self.centers[: self.count] = self.best.centers
            self._seed_and_merge(self.count, 1 + index % min(MAX_EXTRA_CENTERS, self.count), 2, rng)
            self._record_trial(0.0)

    def select_finalists(self, max_count: int) -> list[Trial]:
        """Return the best trials with distinct inertias that are within the margin."""
        finalists, limit = [self.best], (1 + self.margin) * self.best.inertia
        for trial in sorted(self.trials, key=_get_inertia):
            if (1 + GAIN_TOLERANCE) * finalists[-1].inertia < trial.inertia < limit:
                finalists.append(trial)
        return finalists[:max_count]

    def add_seeds(self, kept_count: int, draws: Array, is_uniform: bool = False) -> None:
        arrays = self.rows, self.tiles, self.weights, self.centers, self.distances, self.buffers
        kernels.add_seeds(*arrays, kept_count, draws, is_uniform)

    def _seed_and_merge(
        self, kept_count: int, extra_count: int, candidate_count: int, rng: np.random.Generator
    ) -> None:
        count = self.count + extra_count
        self.add_seeds(kept_count, rng.random((count, candidate_count)))
        self._minimize_inertia(count, 0.0)  # which a bound of 0 limits to about one pass
        kernels.merge_clusters(self.centers, self.totals[:count], self.count)
        self.add_seeds(self.count, self.no_draws)

    def _minimize_inertia(self, count: int, bound: float) -> float:
        clusters = self.centers, self.totals[:count], self.distances, self.factors[:count]
        arrays = self.weights, *clusters, self.buffers
        kernels.assign_means(self.rows, *arrays)
        return kernels.transfer_rows(self.rows, self.tiles, *arrays, bound, GAIN_TOLERANCE)

    def _record_trial(self, margin: float) -> None:
        inertia = self._minimize_inertia(self.count, (1 + margin) * self.best.inertia)
        self.trials.append(trial := Trial(inertia, self.centers[: self.count].copy()))
        self.best = min(self.best, trial, key=_get_inertia)


def search_centers(
    sample: InMemoryDataset, options: KMeansOptions, max_restarts: int, rng: np.random.Generator
) -> SearchResult | None:
    """Find centres for `sample`, or return None if its rows are equal or not finite.

    Restarts run on a small subsample. The best trials advance to a larger one, as in successive
    halving, until it is `sample`. Each round ends with perturbations of its best trial.
    """
    count, effort = options.n_clusters, options.search_effort
    X, weights = sample.matrix.to_dense(), sample.get_row_weights()
    X = X - (origin := estimate_median(X))
    scale = float(max(X.max(), -X.min()))
    rows = np.divide(X, scale, out=np.empty(X.shape, np.float32), casting="same_kind")
    norms = np.einsum("ij,ij->i", rows, rows)
    if not (mean_norm := float(norms @ weights / weights.sum())) > 0:
        return None

    def create_runner(size: int) -> TrialRunner:
        if 2 * size > len(rows):
            return TrialRunner(rows, weights, count, MATCH_TOLERANCE)
        importances = 1 + norms.astype(float) / mean_norm  # as in `BatchSampler`
        indices, repeats = np.unique_counts(sample_indices(weights * importances, size, rng))
        sampling_error = 1.5 / math.sqrt(size)
        return TrialRunner(rows[indices], repeats / importances[indices], count, sampling_error)

    runner = create_runner(size := effort * _choose_first_size(count, sample.column_count))
    runner.add_seeds(0, rng.random((count, 3)))
    seeds = runner.centers[:count].copy()
    # With few rows in a cluster, many local optima have the same inertia.
    required_matches = effort * max(REQUIRED_MATCHES, 150 * count // len(rows))
    runner.run_restarts(max_restarts, required_matches, rng)
    trial_count, finalist_count = len(runner.trials), max_restarts
    runner.perturb_best(trial_count if runner.rows is rows else trial_count // 2, rng)
    while runner.rows is not rows:
        trial_count, finalist_count = trial_count // GROWTH_FACTOR, finalist_count // GROWTH_FACTOR
        finalists = runner.select_finalists(max(finalist_count, MIN_FINALISTS))
        runner = create_runner(size := GROWTH_FACTOR * size)
        runner.run_finalists(finalists)
        runner.run_restarts(trial_count // 2, required_matches, rng)
        runner.perturb_best(max(1, trial_count - trial_count // 2 // effort), rng)
    seeds, centers = np.array([seeds, runner.best.centers])[..., : X.shape[1]] * scale + origin
    min_inertia = MIN_RELATIVE_INERTIA * mean_norm * len(rows)
    return SearchResult(seeds, centers, runner.best.inertia > min_inertia)
