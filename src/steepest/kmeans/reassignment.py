"""Reassignment of a dense batch that starts from its current labels.

Rows move by Hartigan's criterion, which removes the bias of a row toward the mean that includes it.
"""

import math

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.threads import map_ordered, split_range
from steepest.kernels.kmeans import accumulate_clusters
from steepest.kernels.kmeans_neighbors import (
    add_indexed_rows,
    reassign_rows,
    search_shortlists,
    sort_by_label,
)
from steepest.kernels.kmeans_screening import SHORTLIST_LENGTH
from steepest.kernels.rows import Array
from steepest.kernels.vectors import REGISTER_BYTES, allocate_padded, copy_padded
from steepest.kmeans.assignment import NO_SUMS, AssignmentResult, PackedCenters
from steepest.kmeans.screening import NO_SHORTLISTS
from steepest.kmeans.swaps import BatchState

SUM_TASK_COUNT = 8
MAX_BLOCK_ENTRIES = 2**19


class ClusteredRows:
    """A batch's rows in the order of `labels`, and copies of `labels` and `distances` to write."""

    def __init__(self, batch: InMemoryDataset, labels: Array, distances: Array, count: int) -> None:
        self.batch, self.block = batch, batch.to_block()
        self.starts, self.order = np.zeros(count + 1, np.int64), np.empty(len(labels), np.int64)
        sort_by_label(labels, self.starts, self.order)
        self.labels, self.distances = labels.copy(), distances.copy()

    def search_candidates(
        self, clusters: Array, candidates: Array, discounts: Array, centers: Array, sums: Array
    ) -> None:
        """Run `reassign_rows`. `centers` has the batch's dtype."""
        width, dtype, count = centers.shape[1], centers.dtype, candidates.shape[1]
        lanes = REGISTER_BYTES // dtype.itemsize
        origin = np.zeros(width + -width % lanes, dtype)
        tile = allocate_padded(len(origin), REGISTER_BYTES // 4).view(dtype)
        gathered, negated = np.empty((2 * lanes, width), dtype), np.empty((count, width), dtype)
        buffers = gathered, tile, origin, negated, np.empty(count, dtype)
        inputs = self.block, self.order, self.starts, clusters, candidates, discounts, centers
        reassign_rows(*inputs, buffers, self.labels, self.distances, sums)


def summarize_clusters(
    batch: InMemoryDataset, labels: Array, distances: Array, sums: Array
) -> AssignmentResult:
    row_weights = batch.weights if len(batch.weights) else None
    weights = np.bincount(labels, row_weights, len(sums)).astype(float)
    sums[weights == 0] = 0  # not the rounding errors of the rows that left
    inertia = float(distances.sum() if row_weights is None else distances @ row_weights)
    return AssignmentResult(labels, distances, weights, inertia, sums[:, : batch.column_count])


def _move_rows(state: BatchState, labels: Array, distances: Array) -> AssignmentResult:
    """Update the sums by the rows whose label changed. Tasks divide the clusters."""
    block, sums = state.batch.to_block(), copy_padded(state.sums)
    moved = np.flatnonzero(labels != state.labels)
    transfers = (state.labels[moved], -1.0), (labels[moved], 1.0)

    def update_sums(span: slice) -> None:
        for clusters, sign in transfers:
            selected = np.flatnonzero((span.start <= clusters) & (clusters < span.stop))
            add_indexed_rows(block, moved[selected], clusters[selected], sign, sums)

    map_ordered(update_sums, split_range(len(sums), SUM_TASK_COUNT), id, state.batch.n_jobs)
    return summarize_clusters(state.batch, labels, distances, sums)


def _compute_row_fractions(state: BatchState) -> tuple[Array, Array]:
    """Return 1 / (n - 1) and 1 / (n + 1) for each cluster of n rows.

    By Hartigan's criterion, a squared distance counts that fraction more for a row that leaves the
    cluster, and less for one that joins it. Rows move simultaneously, so tiny clusters are damped.
    """
    sizes = np.maximum(np.bincount(state.labels, minlength=len(state.centers)), 4)
    return 1 / (sizes - 1), 1 / (sizes + 1)


def assign_locally(
    state: BatchState, neighbors: Array, variances: Array, clusters: Array, centers: Array
) -> AssignmentResult:
    """Compare the rows of `clusters` only with those clusters' `neighbors`.

    The other clusters' centres must be unchanged. `variances` are mean squared distances.
    """
    batch, centers = state.batch, centers.astype(state.batch.dtype)
    rows = ClusteredRows(batch, state.labels, state.distances, len(centers))
    leaving, joining = _compute_row_fractions(state)

    def assign_block(span: slice) -> None:
        candidates = neighbors[indices := clusters[span]]
        discounts = variances[indices, None] * (leaving[indices, None] + joining[candidates])
        discounts[:, 0] = 0
        rows.search_candidates(indices, candidates, discounts, centers, NO_SUMS)

    task_count = min(len(clusters), len(batch.split_rows(neighbors.shape[1] // 8, 2**19)))
    map_ordered(assign_block, split_range(len(clusters), task_count or 1), id, batch.n_jobs)
    return _move_rows(state, rows.labels, rows.distances)


def assign_by_shortlists(state: BatchState, shortlists: Array, centers: Array) -> AssignmentResult:
    batch, centers = state.batch, centers.astype(state.batch.dtype)
    labels, distances = state.labels.copy(), state.distances.copy()
    fractions = _compute_row_fractions(state)

    def assign_block(span: slice) -> None:
        X = batch.get_block(span).X
        search_shortlists(X, shortlists[span], centers, *fractions, labels[span], distances[span])

    map_ordered(assign_block, batch.split_rows(SHORTLIST_LENGTH), id, batch.n_jobs)
    return _move_rows(state, labels, distances)


class ExhaustiveSearch:
    """The comparison of some rows, or else all, with all centres.

    Only a screened search applies Hartigan's criterion and, for all rows, leaves `shortlists`.
    """

    def __init__(self, state: BatchState, indices: Array | None = None) -> None:
        self.state, self.indices, self.shortlists = state, indices, NO_SHORTLISTS

    def assign_rows(self, centers: Array) -> AssignmentResult:
        """The centres of the other rows must be unchanged."""
        state, rows = self.state, slice(None) if self.indices is None else self.indices
        labels, distances = state.labels.copy(), state.distances.copy()
        labels[rows], distances[rows] = self.find_best_centers(centers)
        return _move_rows(state, labels, distances)

    def find_best_centers(self, centers: Array) -> tuple[Array, Array]:
        """Return the labels and squared distances."""
        leaving, joining = _compute_row_fractions(self.state)
        penalties = (1 + leaving) / (1 - np.median(joining))
        batch, indices = self.state.batch, self.indices
        labels = self.state.labels.copy() if indices is None else self.state.labels[indices]
        packed = PackedCenters(centers, batch, may_project=False)  # which would blur the shortlists
        distances = np.empty(len(labels))
        if packed.screen and indices is None:
            self.shortlists = np.empty((len(labels), SHORTLIST_LENGTH), np.int32)

        def assign_block(span: slice) -> None:
            X = batch.X[span] if indices is None else batch.matrix.take_rows(indices[span])
            block = InMemoryDataset(X).to_block()
            if packed.screen:
                packed.screen.write_labels(block.X, labels[span], penalties, self.shortlists[span])
            else:
                packed.write_labels(block.X, labels[span])
            outputs = distances[span], np.zeros(len(centers)), NO_SUMS
            accumulate_clusters(block, labels[span], packed.exact, packed.norms, *outputs)

        task_count = math.ceil(len(labels) * batch.column_count / MAX_BLOCK_ENTRIES)
        map_ordered(assign_block, split_range(len(labels), task_count or 1), id, batch.n_jobs)
        return labels, distances
