"""Importance sampling of weighted batches."""

from functools import partial

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset, sample_strata
from steepest.datasets.matrix import as_read_only, as_vector
from steepest.datasets.partitioned import concatenate_partitions
from steepest.datasets.partitions import Partitions
from steepest.datasets.threads import map_ordered, split_range
from steepest.datasets.validation import raise_invalid_entry
from steepest.kernels.kmeans import (
    accumulate_sampling_weights,
    compute_squared_distances,
    search_cumulative_weights,
)
from steepest.kernels.rows import Array
from steepest.kernels.vectors import copy_padded
from steepest.kmeans.assignment import assign_rows, compute_center_norms, get_block

DRAWS_PER_TASK = 4096


def sample_indices(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` indices in proportion to `weights`, by stratified sampling."""
    cumulative = np.cumsum(weights, dtype=float)
    return _invert_cumulative(cumulative, sample_strata(cumulative[-1], count, rng), 1)[0]


def _invert_cumulative(cumulative: Array, draws: Array, n_jobs: int | None) -> tuple[Array, Array]:
    """Return the index of the interval that contains each draw, and that interval's length."""
    indices, lengths = np.empty(len(draws), np.int64), np.empty(len(draws))
    cumulative, draws = as_read_only(cumulative), as_read_only(draws)

    def search_block(span: slice) -> None:
        search_cumulative_weights(cumulative, draws[span], indices[span], lengths[span])

    map_ordered(search_block, split_range(len(draws), 1 + len(draws) // DRAWS_PER_TASK), id, n_jobs)
    return indices, lengths


class BatchSampler:
    """A sampler of lightweight coresets (Bachem et al., 2018).

    The distribution is an equal mixture of the rows' weights and their inertias.
    A drawn row is weighted by its inverse probability, so a batch's sums estimate the dataset's.
    """

    def __init__(self, dataset: Dataset, is_cosine: bool, rng: np.random.Generator) -> None:
        self.dataset, self.is_cosine, self.rng = dataset, is_cosine, rng
        self._cumulative: Partitions[Array] | None = None  # sampling weights within each partition

    def set_centers(self, centers: Array) -> None:
        """Base the distribution on the squared distances to `centers`."""
        rows = self.dataset.partitions
        task = partial(_compute_distances, centers, self.is_cosine)
        distances = rows.map_partitions(task).persist_results()
        totals = rows.map_partitions(_compute_totals, distances).gather_results()
        weights, inertias = np.transpose(totals)
        if not (inertia := inertias.sum()) < np.inf:
            raise_invalid_entry(self.dataset)
        scale = weights.sum() / inertia if inertia else 0.0
        self._edges = np.append(0.0, np.cumsum(weights + scale * inertias))
        cumulative = rows.map_partitions(partial(_accumulate_weights, scale), distances)
        self._cumulative = cumulative.persist_results()

    def draw_batch(self, size: int, is_exact: bool = False) -> InMemoryDataset:
        """Return a weighted sample. Unless `is_exact`, 60% of the rows are rounded up to all."""
        is_sample = size < (1 if is_exact else 0.6) * self.dataset.row_count
        batch = self._sample_rows(size) if is_sample else self.dataset.materialize_rows()
        return batch.replace_matrix(batch.matrix.normalize_rows()) if self.is_cosine else batch

    def _sample_rows(self, size: int) -> InMemoryDataset:
        dataset, row_count = self.dataset, self.dataset.row_count
        if self._cumulative is None:
            matrix = dataset.take_rows(np.arange(0, row_count, 1 + row_count // 256)).matrix
            X = matrix.normalize_rows() if self.is_cosine else matrix.array
            self.set_centers(np.asarray(X.mean(axis=0, dtype=float)).reshape(1, -1))
        assert self._cumulative is not None
        edges, draws = self._edges, sample_strata(self._edges[-1], size, self.rng)
        groups = np.split(draws, np.searchsorted(draws, edges[1:-1]))
        groups = [group - edge for group, edge in zip(groups, edges, strict=False)]
        task = partial(_take_drawn_rows, edges[-1] / size)
        samples = dataset.partitions.map_partitions(task, self._cumulative, groups)
        nonempty = samples.select_partitions(i for i, group in enumerate(groups) if len(group))
        return concatenate_partitions(nonempty, size, dataset.n_jobs)


def _compute_distances(centers: Array, normalize: bool, partition: InMemoryDataset) -> Array:
    if len(centers) > 1:
        return assign_rows(partition, centers, normalize=normalize).distances
    centers, distances = copy_padded(centers), np.empty(partition.row_count)
    norms = np.zeros((1, 2)) if partition.is_dense else compute_center_norms(centers)

    def write_block(span: slice) -> None:
        rows = get_block(partition, span, normalize).X
        compute_squared_distances(rows, centers[0], norms[0], distances[span])

    map_ordered(write_block, partition.split_rows(), id, partition.n_jobs)
    return distances


def _compute_totals(partition: InMemoryDataset, distances: Array) -> tuple[float, float]:
    inertia = distances @ partition.weights if len(partition.weights) else distances.sum()
    return partition.total_weight, float(inertia)


def _accumulate_weights(scale: float, partition: InMemoryDataset, distances: Array) -> Array:
    out = np.empty(partition.row_count)
    accumulate_sampling_weights(as_read_only(distances), scale, partition.weights, out)
    return out


def _take_drawn_rows(
    stratum_length: float, partition: InMemoryDataset, cumulative: Array, draws: Array
) -> InMemoryDataset:
    indices, lengths = _invert_cumulative(cumulative, draws, partition.n_jobs)
    weights = partition.weights[indices] if len(partition.weights) else 1.0
    X = partition.matrix.take_rows(indices, partition.n_jobs)
    return InMemoryDataset(X, weights=as_vector(stratum_length / lengths * weights))
