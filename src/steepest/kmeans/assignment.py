"""Assignment of rows to their nearest centres, and the state of Lloyd's algorithm."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from steepest.datasets.dataset import Dataset, InMemoryDataset, Sums
from steepest.datasets.matrix import (
    EMPTY_ARRAY,
    DenseMatrix,
    MatrixLike,
    as_kernel_rows,
    as_row_major,
    sum_duplicate_entries,
    wrap_matrix,
)
from steepest.datasets.partitions import SumAccumulator
from steepest.datasets.threads import limit_blas_threads, map_ordered, split_range
from steepest.datasets.validation import MAX_MAGNITUDE, raise_invalid_entry
from steepest.kernels.kmeans import (
    CANCELLATION_RATIO,
    CENTER_GROUP_SIZE,
    accumulate_clusters,
    compute_squared_distances,
    find_nearest_dense,
    find_nearest_sparse,
    finish_distances,
    prepare_centers,
    sum_clusters,
    write_center_norms,
)
from steepest.kernels.rows import Array, RowBlock, Rows, SparseRows
from steepest.kernels.vectors import REGISTER_BYTES, allocate_padded, copy_padded
from steepest.kmeans.screening import CenterScreen, create_screen
from steepest.optimize.loop import IterationState

NO_SUMS = np.empty((0, 0))
MAX_REPLICATED_CENTERS = 255


def estimate_median(points: Array) -> Array:
    """Return the coordinate-wise median of a subsample, as an origin that is robust to outliers."""
    sample = points[:: 1 + len(points) // 32]
    return np.asarray(np.sort(sample, axis=0)[len(sample) // 2])


def subtract_median(X: MatrixLike) -> MatrixLike:
    """Translate the rows to avoid cancellation. Only columns that are mostly non-zero change."""
    if isinstance(X, np.ndarray):
        return np.asarray(X - estimate_median(X))
    X = sparse.csr_array(X)
    sample = X[:: 1 + X.shape[0] // 32]
    columns, counts = np.unique_counts(sample.indices)
    if not len(columns := columns[2 * counts >= sample.shape[0]]):
        return X
    medians, row_count = estimate_median(sample[:, columns].toarray()), X.shape[0]
    row_starts = np.arange(row_count + 1) * len(columns)
    origins = np.tile(medians, row_count), np.tile(columns, row_count), row_starts
    return X - sparse.csr_array(origins, X.shape)


def compute_center_norms(centers: Array) -> Array:
    """Return the two sums of squares for each centre that distances from sparse rows need."""
    write_center_norms(centers, norms := np.empty((len(centers), 2)))
    return norms


def normalize_centers(centers: Array) -> Array:
    return DenseMatrix(centers).normalize_rows()


class PackedCenters:
    """Centres in the memory layout of the nearest-centre kernel for `dataset`."""

    screen: CenterScreen | None = None

    def __init__(self, centers: Array, dataset: Dataset, may_project: bool = True) -> None:
        self.count, column_count = centers.shape
        # In passes: a comparison with a centre is several times faster than reading a row.
        self.cost = 1 + self.count // (8 if dataset.is_dense else 4)
        if not dataset.is_dense:
            self.exact = np.ascontiguousarray(centers, float)
            self.norms = compute_center_norms(self.exact)
            self.transposed = copy_padded(as_row_major(self.exact.T))
            self.half_norms = copy_padded(self.norms[:, 0] / 2)
            self.half_norms[self.count :] = np.inf
            return
        dtype = dataset.dtype
        self.exact, self.norms = copy_padded(centers), np.zeros((self.count, 2))
        padding = -column_count % (REGISTER_BYTES // dtype.itemsize)
        self.origin = np.zeros(column_count + padding, dtype)
        self.origin[:column_count] = estimate_median(centers)
        if screen := create_screen(self.exact, self.origin[:column_count], dataset, may_project):
            self.screen, self.cost = screen, 1 + self.cost // 2
            return
        self.half_norms = np.empty(self.count + -self.count % CENTER_GROUP_SIZE, dtype)
        self.negated = np.zeros((len(self.half_norms), column_count), dtype)
        prepare_centers(self.exact, self.origin, self.negated, self.half_norms)

    def limit_threads(self) -> AbstractContextManager[None]:
        """Return a context for parallel calls of `write_labels`, whose projection calls BLAS."""
        uses_blas = self.screen and self.screen.basis is not None
        return limit_blas_threads() if uses_blas else nullcontext()

    def write_labels(self, X: Rows, labels: Array) -> bool:
        """Return whether the rows are finite."""
        if isinstance(X, SparseRows):
            scores = np.empty(len(self.half_norms))
            arrays = self.exact, self.norms, self.transposed, self.half_norms
            return bool(find_nearest_sparse(X, *arrays, scores, labels))
        if self.screen:
            return self.screen.write_labels(X, labels) >= 0
        dtype = self.origin.dtype
        tile = allocate_padded(len(self.origin), REGISTER_BYTES // 4).view(dtype)
        tolerance = 100 * 2.0 ** (-23 if dtype.itemsize == 4 else -52)
        layout = self.exact, self.norms, self.origin, self.negated, self.half_norms
        return bool(find_nearest_dense(X, *layout, tolerance, tile, labels))


class AssignmentResult(NamedTuple):
    labels: Array  # empty, as is `distances`, unless the rows are in memory
    distances: Array  # squared
    weights: Array  # of each cluster
    inertia: float
    sums: Array  # of each cluster's weighted rows, with `with_sums`


def get_block(dataset: InMemoryDataset, span: slice, normalize: bool) -> RowBlock:
    if not normalize:
        return dataset.get_block(span)
    X = wrap_matrix(dataset.X[span]).normalize_rows()
    return InMemoryDataset(X, weights=dataset.weights[span]).to_block()


def assign_rows(
    dataset: Dataset, centers: Array, with_sums: bool = False, normalize: bool = False
) -> AssignmentResult:
    """Assign the rows in one pass. With `normalize`, scale them to unit norm as they are read."""
    if not isinstance(dataset, InMemoryDataset):
        task = partial(assign_rows, centers=centers, with_sums=with_sums, normalize=normalize)
        terms = dataset.sum_partitions(lambda partition: [*task(partition)[2:]])
        return AssignmentResult(EMPTY_ARRAY, EMPTY_ARRAY, *terms)
    if with_sums and not (dataset.is_dense or normalize):
        result = assign_rows(dataset, centers)
        return result._replace(sums=_sum_sparse_clusters(dataset, result.labels, len(centers)))
    packed = PackedCenters(centers, dataset)
    labels, distances = np.empty(dataset.row_count, np.int32), np.empty(dataset.row_count)
    sums = np.zeros(packed.exact.shape) if with_sums else NO_SUMS
    # Replicating large sums for each task would cost more than adding the rows in task order.
    is_replicated, totals = packed.count <= MAX_REPLICATED_CENTERS, SumAccumulator()

    def assign_block(span: slice) -> tuple[RowBlock, slice, Sums]:
        block = get_block(dataset, span, normalize)
        if not packed.write_labels(block.X, labels[span]):
            raise_invalid_entry(dataset)
        weights = np.zeros(packed.count)
        block_sums = np.zeros(sums.shape) if is_replicated else NO_SUMS
        outputs = distances[span], weights, block_sums
        inertia = accumulate_clusters(block, labels[span], packed.exact, packed.norms, *outputs)
        return block, span, [weights, inertia, block_sums]

    def add_block(result: tuple[RowBlock, slice, Sums]) -> None:
        block, span, terms = result
        totals.add_terms(terms)
        if with_sums and not is_replicated:
            sum_clusters(block, labels[span], 0, packed.count, sums)

    spans = dataset.split_rows(packed.cost, sums.size * is_replicated)
    with packed.limit_threads():
        map_ordered(assign_block, spans, add_block, dataset.n_jobs)
    weights, inertia, sums = totals[0], totals[1], totals[2] if is_replicated else sums
    return AssignmentResult(labels, distances, weights, inertia, sums[:, : dataset.column_count])


def _sum_sparse_clusters(dataset: InMemoryDataset, labels: Array, count: int) -> Array:
    """The sums are too large to replicate for each task, so tasks divide the clusters."""
    block, sums = dataset.to_block(), np.zeros((count, dataset.column_count))
    spans = split_range(count, min(count, len(dataset.split_rows(4)), 16))
    task = partial(sum_clusters, block, labels)
    map_ordered(lambda span: task(span.start, span.stop, sums), spans, id, dataset.n_jobs)
    return sums


class LloydState[D: Dataset]:
    """Centres, and the assignment of one batch to them.

    With `is_final`, the centres are rounded to the batch's dtype and the rows may have any norm.
    Otherwise the cosine metric requires rows of unit norm. `assign` replaces the exhaustive search.
    """

    def __init__(
        self,
        batch: D,
        centers: Array,
        is_cosine: bool,
        is_final: bool = False,
        assign: Callable[[Array], AssignmentResult] | None = None,
    ) -> None:
        self.batch, self.is_cosine = batch, is_cosine
        self.centers = normalize_centers(centers) if is_cosine else centers
        if is_final:
            self.centers = self.centers.astype(batch.dtype)
        assign = assign or partial(
            assign_rows, batch, with_sums=True, normalize=is_cosine and is_final
        )
        result = assign(self.centers)
        self.labels, self.distances, self.weights, self.inertia, self.sums = result

    @cached_property
    def means(self) -> Array:
        """The mean of each cluster, or the centre of an empty one."""
        means: Array = self.sums / (weights := self.weights[:, None])
        return means if weights.all() else np.where(weights > 0, means, self.centers)

    @cached_property
    def optimal_centers(self) -> Array:
        return normalize_centers(self.means) if self.is_cosine else self.means

    @cached_property
    def steps(self) -> Array:
        return np.asarray(self.optimal_centers - self.centers)

    @cached_property
    def gain(self) -> float:
        """The decrease in inertia at `optimal_centers`, with the labels fixed."""
        step = self.steps
        factor = self.means * 2 - self.optimal_centers - self.centers if self.is_cosine else step
        return float(self.weights @ np.vecdot(step, factor))

    @property
    def updated_inertia(self) -> float:
        return self.inertia - self.gain

    def compute_row_inertias(self) -> Array:
        weights = self.batch.materialize_rows().weights
        return self.distances * weights if len(weights) else self.distances

    def estimate_rounding_error(self) -> float:
        return 1e-26 * float(self.weights.sum() * np.vdot(self.centers, self.centers))

    def compute_mean_column_variance(self) -> float:
        mean = self.sums.sum(axis=0, keepdims=True) / (weight := self.weights.sum())
        return float(assign_rows(self.batch, mean).inertia / (weight * mean.size))

    def to_iteration_state(self, step_size: float) -> IterationState:
        scale = 0.5 if self.is_cosine else 1.0  # 1 - cos is half of the squared distance
        gradient = self.weights[:, None] * self.centers
        gradient -= self.sums
        gradient *= 2 * scale
        return IterationState(self.centers, scale * self.inertia, gradient, step_size)


def assign_labels(X: MatrixLike, centers: Array, metric: str, n_jobs: int | None) -> Array:
    dataset = InMemoryDataset(X)
    packed, labels = PackedCenters(centers, dataset), np.empty(dataset.row_count, np.int32)

    def label_block(span: slice) -> None:
        if not packed.write_labels(get_block(dataset, span, metric == "cosine").X, labels[span]):
            raise_invalid_entry(X)

    with np.errstate(invalid="ignore"), packed.limit_threads():
        map_ordered(label_block, dataset.split_rows(packed.cost), id, n_jobs)
    return labels


def find_nearest_centers(
    X: MatrixLike, centers: Array, metric: str = "euclidean", n_jobs: int | None = None
) -> tuple[Array, Array]:
    """Return each row's label, and its squared distance or 1 - cos."""
    dataset = InMemoryDataset(sum_duplicate_entries(X), n_jobs=n_jobs)
    with np.errstate(invalid="ignore"):
        labels, distances, *_ = assign_rows(dataset, centers, normalize=metric == "cosine")
    return labels, distances / 2 if metric == "cosine" else distances


def compute_all_distances(X: MatrixLike, centers: Array, metric: str, n_jobs: int | None) -> Array:
    """Return an array of shape (rows, centres) and of X's dtype, computed in float64."""
    X, out = sum_duplicate_entries(X), np.empty((X.shape[0], len(centers)), X.dtype)
    is_centered = isinstance(X, np.ndarray) and metric != "cosine"  # to avoid cancellation
    origin = estimate_median(centers).astype(float) * is_centered
    shifted = centers - origin
    center_norms, transposed = np.vecdot(shifted, shifted), np.ascontiguousarray(shifted.T)

    def write_block(span: slice) -> None:
        if isinstance(X, np.ndarray):
            rows = X[span] - origin
            norms = np.einsum("ij,ij->i", rows, rows)
        else:
            rows = sparse.csr_array(X[span]).astype(np.float64, copy=False)
            norms = (rows * rows).sum(axis=1)
        if not norms.max() < MAX_MAGNITUDE**2:
            raise_invalid_entry(X)
        if metric == "cosine":
            out[span] = np.clip(1 - wrap_matrix(rows).normalize_rows() @ transposed, 0, 2)
        else:
            products = np.ascontiguousarray(rows @ transposed)
            finish_distances(products, norms, center_norms, out[span])
            if not is_centered:
                _recompute_small_distances(rows, shifted, center_norms, out[span])

    with limit_blas_threads(), np.errstate(all="ignore"):
        spans = split_range(len(out), min(len(out), 1 + (out.size + X.size) // 2**17))
        map_ordered(write_block, spans, id, n_jobs)
    return out


def _recompute_small_distances(
    X: MatrixLike, centers: Array, squared_norms: Array, distances: Array
) -> None:
    """Replace the columns of `distances` in which cancellation affects any sparse row."""
    limits, squares = np.sqrt(CANCELLATION_RATIO * squared_norms), np.empty(len(distances))
    for index in np.flatnonzero(distances.min(axis=0) < limits):
        center = np.ascontiguousarray(centers[index : index + 1])
        norms = compute_center_norms(center)
        compute_squared_distances(as_kernel_rows(X), center[0], norms[0], squares)
        distances[:, index] = np.sqrt(squares)
