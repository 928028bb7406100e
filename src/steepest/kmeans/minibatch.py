"""Mini-batch k-means as published: Algorithm 1 of Sculley (2010)."""

import math
import sys
from collections.abc import Iterator

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.errors import StopReason
from steepest.kernels.rows import Array
from steepest.kmeans.assignment import LloydState, normalize_centers
from steepest.kmeans.sampling import BatchSampler
from steepest.kmeans.seeding import initialize_state
from steepest.kmeans.solver import choose_sample_size
from steepest.optimize.history import Update, Updates
from steepest.optimize.loop import IterationState, PlateauDetector, Solver, Termination
from steepest.options.kmeans import KMeansOptions

DEFAULT_BATCH_SIZE = 1024
MAX_FETCHED_ENTRIES = 2**20  # batches are read together, because a read may go to disk or to Dask
MIN_IMPROVEMENT = 1e-4  # of the smoothed inertia, in an epoch


class MiniBatchSolver(Solver):
    """Assigns a random batch, and moves each centre to the mean of all rows it has been assigned.

    That is a step against the gradient of half the batch's inertia, at a rate of one over the
    centre's count. An epoch has as many batches as would cover the rows.
    """

    name = "minibatch"

    def __init__(self, dataset: Dataset, options: KMeansOptions, restart_index: int = 0) -> None:
        self.dataset, self.options, self.is_cosine = dataset, options, options.metric == "cosine"
        self.rng = np.random.default_rng([options.seed, restart_index])
        self.batch_size = min(options.batch_size or DEFAULT_BATCH_SIZE, dataset.row_count)
        sampler = BatchSampler(dataset, self.is_cosine, self.rng)
        sample = sampler.draw_batch(choose_sample_size(dataset, options))
        state = initialize_state(sample, options, self.rng)
        self.centers, self.counts = state.centers.astype(float), np.zeros(options.n_clusters)
        self.min_movement = options.tol and options.tol * state.compute_mean_column_variance()
        self.plateau = PlateauDetector(options.max_no_improvement or sys.maxsize)
        self.smoothed_inertia: float | None = None
        self.updates, self.processed_rows, self.converged = Updates(self.centers), 0, False
        self.final_state = self.finalize_centers()

    def get_termination(self) -> Termination:
        if self.converged:
            message = "Converged: the batches no longer improve the centres."
            return Termination(StopReason.CONVERGED, True, math.nan, message)
        return Termination(StopReason.MAX_ITER, False, math.nan, "Stopped at the limit on passes.")

    def iterate_epochs(self) -> Iterator[IterationState]:
        yield self.final_state.to_iteration_state(0.0)
        batch_count = math.ceil(self.dataset.row_count / self.batch_size)
        for epoch in range(1, self.options.max_iter + 1):
            size = batch_count, batch_count * self.batch_size
            if self.updates is not None and not self.updates.has_capacity(*size):
                self.updates = None
            for indices, batch in self._draw_batches(batch_count):
                self._update_centers(epoch, indices, batch)
                if self.converged:
                    break
            self.final_state = self.finalize_centers()
            yield self.final_state.to_iteration_state(self.batch_size / self.processed_rows)
            if self.converged:
                return

    def finalize_centers(self) -> LloydState[Dataset]:
        return LloydState(self.dataset, self.centers, self.is_cosine, is_final=True)

    def _draw_batches(self, count: int) -> Iterator[tuple[Array, InMemoryDataset]]:
        """Yield independent batches of distinct rows, with their sorted indices."""
        dataset, size = self.dataset, self.batch_size
        max_rows = MAX_FETCHED_ENTRIES * dataset.row_count // dataset.pass_cost
        group_size = min(max(1, max_rows // size), 256)
        for start in range(0, count, group_size):
            group = [
                np.sort(self.rng.choice(dataset.row_count, size, replace=False))
                for _ in range(min(group_size, count - start))
            ]
            rows = dataset.take_rows(fetched := np.unique(group))
            if self.is_cosine:
                rows = rows.replace_matrix(rows.matrix.normalize_rows())
            yield from ((batch, rows.take_rows(fetched.searchsorted(batch))) for batch in group)

    def _update_centers(self, epoch: int, indices: Array, batch: InMemoryDataset) -> None:
        state = LloydState(batch, self.centers, self.is_cosine)
        self.counts += state.weights
        self.processed_rows += batch.row_count
        rates = np.divide(1, self.counts, out=np.zeros(len(self.counts)), where=self.counts > 0)
        gradient = state.weights[:, None] * state.centers - state.sums
        centers = state.centers - rates[:, None] * gradient
        self.centers = normalize_centers(centers) if self.is_cosine else centers
        if self.updates is not None:
            step = gradient.ravel(), rates.repeat(batch.column_count), self.centers.ravel()
            update = Update(epoch, indices, state.inertia / 2, *step, state.labels)
            self.updates.append_update(update)
        if weight := state.weights.sum():
            movement = np.sum((self.centers - state.centers) ** 2)
            has_settled = bool(self.min_movement and movement <= self.min_movement)
            self.converged = self._detect_plateau(state.inertia / weight) or has_settled

    def _detect_plateau(self, mean_inertia: float) -> bool:
        """Test an exponential moving average over about one epoch, as scikit-learn does."""
        rate = min(1.0, 2 * self.batch_size / (self.dataset.row_count + 1))
        previous = mean_inertia if self.smoothed_inertia is None else self.smoothed_inertia
        self.smoothed_inertia = smoothed = previous + rate * (mean_inertia - previous)
        return self.plateau.record_value(smoothed, MIN_IMPROVEMENT * rate * smoothed)
