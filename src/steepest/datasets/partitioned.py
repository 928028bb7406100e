"""Datasets whose partitions are on disk or on a cluster's workers."""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from steepest.datasets.codes import CodedArray
from steepest.datasets.dataset import Dataset, InMemoryDataset, Sums, Transform
from steepest.datasets.matrix import stack_rows
from steepest.datasets.partitions import Partitions, SumAccumulator
from steepest.kernels.rows import Array


class _Summary(NamedTuple):
    layout: tuple[int, np.dtype, bool]  # column_count, dtype, is_dense
    sizes: tuple[int, int, int, int]  # row_count, entry_count, pass_cost, bytes
    total_weight: float


def _summarize_partition(p: InMemoryDataset) -> _Summary:
    sizes = p.row_count, p.entry_count, p.pass_cost, p.__sizeof__() + 16 * p.row_count
    return _Summary((p.column_count, p.dtype, p.is_dense), sizes, p.total_weight)


def _set_first_row(partition: InMemoryDataset, first_row: int) -> InMemoryDataset:
    partition = copy(partition)
    partition.first_row, partition.n_jobs = first_row, 1  # each thread processes one partition
    return partition


class PartitionedDataset(Dataset):
    """A dataset over an executor's nonempty partitions."""

    def __init__(self, partitions: Partitions[InMemoryDataset], n_jobs: int | None = None) -> None:
        summaries = partitions.map_partitions(_summarize_partition).gather_results()
        nonempty = [index for index, summary in enumerate(summaries) if summary.sizes[0]]
        layouts, sizes, weights = zip(*[summaries[i] for i in nonempty] or summaries, strict=True)
        for index, layout in zip(nonempty, layouts, strict=False):
            if layout != layouts[0]:
                raise ValueError(
                    f"X's blocks must be alike: block {index} has (column_count, dtype, is_dense)="
                    f"{layout}; expected {layouts[0]}."
                )
        self.column_count, self.dtype, self.is_dense = layouts[0]
        self.row_count, self.entry_count, self.pass_cost, byte_count = np.sum(sizes, 0).tolist()
        self.total_weight, self.n_jobs = sum(weights), n_jobs
        self.is_local = partitions.executor.is_local
        max_bytes = partitions.executor.max_resident_bytes
        self.max_resident_rows = max(1, max_bytes * self.row_count // (byte_count or 1))
        self.starts = np.cumsum([0, *(size[0] for size in sizes)])
        first_rows = self.starts[: len(nonempty)].tolist()
        partitions = partitions.select_partitions(nonempty)
        self._partitions = partitions.map_partitions(_set_first_row, first_rows)

    def __getstate__(self) -> dict[str, object]:
        """A task that refers to the dataset sends only its sizes to a worker."""
        return {k: v for k, v in vars(self).items() if k not in ("_partitions", "starts")}

    @property
    def partitions(self) -> Partitions[InMemoryDataset]:
        return self._partitions

    def sum_partitions(self, task: Callable[[InMemoryDataset], Sums]) -> Sums:
        totals = SumAccumulator()
        self.partitions.map_partitions(task).for_each(totals.add_terms)
        return totals

    def map_lazily(self, transform: Transform) -> Self:
        duplicate = copy(self)
        duplicate._partitions = self.partitions.map_partitions(transform)
        vars(duplicate).pop("total_weight", None)
        return duplicate

    def map_and_persist(self, transform: Transform) -> Self:
        return type(self)(self.partitions.map_partitions(transform).persist_results(), self.n_jobs)

    def take_rows(self, indices: Array) -> InMemoryDataset:
        bounds = np.searchsorted(indices, self.starts)
        used = np.flatnonzero(np.diff(bounds)).tolist()
        local_indices = [indices[bounds[i] : bounds[i + 1]] - self.starts[i] for i in used]
        selected = self.partitions.select_partitions(used)
        subsets = selected.map_partitions(InMemoryDataset.take_rows, local_indices)
        return concatenate_partitions(subsets, len(indices), self.n_jobs)

    def materialize_rows(self) -> InMemoryDataset:
        return concatenate_partitions(self.partitions, self.row_count, self.n_jobs)


def concatenate_partitions(
    partitions: Partitions[InMemoryDataset], row_count: int, n_jobs: int | None
) -> InMemoryDataset:
    """Dense partitions are copied into the result on arrival, which halves the peak memory."""
    matrices: list[Any] = []
    vectors: list[tuple[Array, ...]] = []
    start = 0

    def append_partition(partition: InMemoryDataset) -> None:
        nonlocal start
        vectors.append(partition.vectors)
        if partition.is_dense and partition.row_count < row_count:
            if not matrices:
                matrices.append(np.empty((row_count, partition.column_count), partition.dtype))
            matrices[0][start : start + partition.row_count] = partition.X
        else:
            matrices.append(partition.matrix.stored)
        start += partition.row_count

    partitions.for_each(append_partition)
    stack = CodedArray.stack_rows if isinstance(matrices[0], CodedArray) else stack_rows
    X = stack(matrices) if matrices[1:] else matrices[0]
    return InMemoryDataset.from_vectors(X, map(np.concatenate, zip(*vectors, strict=True)), n_jobs)
