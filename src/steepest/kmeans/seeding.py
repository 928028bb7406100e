"""Selection of initial centres."""

import numpy as np
from scipy import sparse

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import MatrixLike, wrap_matrix
from steepest.datasets.threads import map_ordered, split_range
from steepest.kernels.kmeans import choose_seeds
from steepest.kernels.rows import Array
from steepest.kmeans.assignment import LloydState, subtract_median
from steepest.kmeans.sampling import sample_indices
from steepest.options.kmeans import KMeansOptions

CANDIDATES_PER_CENTER, MIN_CANDIDATES = 3, 8
MAX_SEEDING_ENTRIES, MIN_ROWS_PER_CENTER = 2**21, 50  # wide dense samples are subsampled
MAX_STORED_DISTANCES = 2**21


def take_dense_rows(dataset: InMemoryDataset, indices: Array) -> Array:
    return np.asarray(wrap_matrix(dataset.X[indices]).to_dense(), float)


def _normalize_weights(sample: InMemoryDataset) -> Array:
    weights = sample.get_row_weights()
    return weights / weights.mean() if len(sample.weights) else weights


def initialize_state(
    sample: InMemoryDataset, options: KMeansOptions, rng: np.random.Generator
) -> LloydState[InMemoryDataset]:
    """Return the best of `n_init` seedings."""
    count, is_cosine = options.n_clusters, options.metric == "cosine"

    def choose_centers() -> Array:
        if callable(options.init):
            return np.asarray(options.init(sample.X))
        if options.init == "k-means++":
            return choose_greedy_seeds(sample, count, rng)
        keys = rng.exponential(size=sample.row_count) / _normalize_weights(sample)
        return take_dense_rows(sample, np.argsort(keys)[:count])

    auto_count = 1 if options.init == "k-means++" else 3
    seeding_count = auto_count if isinstance(options.n_init, str) else options.n_init
    states = (LloydState(sample, choose_centers(), is_cosine) for _ in range(seeding_count))
    return min(states, key=lambda state: state.updated_inertia)


def choose_greedy_seeds(sample: InMemoryDataset, count: int, rng: np.random.Generator) -> Array:
    max_rows = MAX_SEEDING_ENTRIES * sample.row_count // (sample.entry_count or 1)
    size = max(MIN_ROWS_PER_CENTER * count, max_rows)
    if sample.is_dense and 2 * size < sample.row_count:
        indices, n_jobs = sample_indices(_normalize_weights(sample), size, rng), sample.n_jobs
        sample = InMemoryDataset(sample.matrix.take_rows(indices, n_jobs), n_jobs=n_jobs)
    return take_dense_rows(sample, GreedyKMeansPlusPlus(sample, rng).choose_seeds(count)[0])


class GreedyKMeansPlusPlus:
    """k-means++ with the best of several candidates per centre (Arthur and Vassilvitskii, 2007).

    Candidates are drawn in rounds that grow with the number of centres. A round's distances are one
    float32 product of rows (-2x, |x|^2, 1) and (x, 1, |x|^2), with x divided by `scale`.
    """

    def __init__(self, sample: InMemoryDataset, rng: np.random.Generator) -> None:
        self.sample, self.rng = sample, rng
        self.weights = _normalize_weights(sample).astype(np.float32)
        X = subtract_median(sample.X)
        self.scale = float(max(X.max(), -X.min())) or 1.0
        X = (X / self.scale).astype(np.float32, copy=False)
        extra = np.ones((sample.row_count, 2), np.float32)
        extra[:, 1] = (X * X) @ np.ones(sample.column_count, np.float32)
        self.augmented: MatrixLike = (
            np.concatenate([X, extra], axis=1)
            if isinstance(X, np.ndarray)
            else sparse.hstack([X, sparse.csr_array(extra)], "csr")
        )

    def compute_distances(self, indices: Array) -> Array:
        sample, count = self.sample, len(indices)
        out = np.empty((count, sample.row_count), np.float32)

        def write_block(span: slice) -> None:
            candidates = wrap_matrix(self.augmented[indices[span]]).to_dense()
            candidates[:, :-2] *= -2
            candidates[:, -2:] = candidates[:, :-3:-1]
            if isinstance(self.augmented, np.ndarray):
                np.matmul(candidates, self.augmented.T, out=out[span])
            else:
                out[span] = (self.augmented @ candidates.T).T

        task_count = max(1 + (count * sample.pass_cost > 2**24), count * sample.column_count >> 20)
        map_ordered(write_block, split_range(count, min(count, task_count)), id, sample.n_jobs)
        return out

    def choose_seeds(self, count: int) -> tuple[Array, Array]:
        """Return the indices of `count` centres, and their decreases in inertia, from infinity."""
        first = sample_indices(self.weights, 1, self.rng)
        min_distances = np.maximum(self.compute_distances(first)[0], 0)
        inertia = self.scale**2 * float(min_distances @ self.sample.get_row_weights())
        others, gains = self.choose_rows(count - 1, 1, min_distances)
        return np.append(first, others), np.append(np.inf, np.nan_to_num(inertia * gains))

    def choose_rows(
        self, count: int, center_count: int, min_distances: Array
    ) -> tuple[Array, Array]:
        """Choose `count` further centres. Return their indices and relative decreases in inertia.

        `min_distances`, the squared distances to the `center_count` existing ones, is overwritten.
        """
        chosen, gains, start = np.empty(count, np.int64), np.empty(count), 0
        inertia = float(min_distances @ self.weights)
        max_round = max(1, MAX_STORED_DISTANCES // (CANDIDATES_PER_CENTER * self.sample.row_count))
        while start < count:
            span = slice(start, min(count, start + min((center_count + start + 1) // 2, max_round)))
            size = max(MIN_CANDIDATES, CANDIDATES_PER_CENTER * (span.stop - start))
            candidates = sample_indices(min_distances * self.weights, size, self.rng)
            buffers = min_distances, np.empty(size), chosen[span], gains[span]
            choose_seeds(self.compute_distances(candidates), self.weights, *buffers)
            chosen[span], start = candidates[chosen[span]], span.stop
        return chosen, gains / inertia
