"""The interface through which solvers read rows, and its in-memory implementation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from steepest.datasets.matrix import (
    EMPTY_ARRAY,
    MIN_TASK_COST,
    MatrixLike,
    StoredMatrix,
    as_vector,
    wrap_matrix,
)
from steepest.datasets.partitions import INLINE_EXECUTOR, Partitions, SumAccumulator
from steepest.datasets.threads import map_ordered, split_range
from steepest.kernels.rows import Array, RowBlock

type Sums = list[Any]  # terms of any type with `+`
type Transform = Callable[[InMemoryDataset], InMemoryDataset]
type RangeTask = Callable[[InMemoryDataset, slice], Sums]

CACHED_BLOCK_COST = 2**19  # a block of this cost is still in the CPU cache for a second kernel
MAX_BLOCK_COST = 2**26  # bounds the latency of Ctrl-C


class Dataset(ABC):
    """Rows with targets, weights and offsets, over which tasks are mapped and summed.

    A partition is in memory while a task uses it, and is split into blocks. The boundaries and the
    summation order depend only on the data, so results are bit-identical for every thread count.
    """

    row_count: int
    column_count: int
    entry_count: int
    pass_cost: int  # the time of one pass, in dense entries read
    is_dense: bool
    dtype: np.dtype
    n_jobs: int | None
    is_local = True
    max_resident_rows: float = math.inf  # the most rows that a solver may materialise

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    @property
    @abstractmethod
    def partitions(self) -> Partitions[InMemoryDataset]: ...

    @abstractmethod
    def sum_partitions(self, task: Callable[[InMemoryDataset], Sums]) -> Sums:
        """Return the elementwise sum of the lists that `task` returns."""

    @abstractmethod
    def map_lazily(self, transform: Transform) -> Dataset:
        """Replace targets, weights or offsets. `transform` may run again in every pass."""

    @abstractmethod
    def map_and_persist(self, transform: Transform) -> Dataset:
        """Replace rows or columns. `transform` runs once for each partition."""

    @abstractmethod
    def take_rows(self, indices: Array) -> InMemoryDataset:
        """Materialise the rows at `indices`, which must be sorted."""

    @abstractmethod
    def materialize_rows(self) -> InMemoryDataset: ...

    @property
    def fits_in_memory(self) -> bool:
        """Whether a solver may call `materialize_rows` for random access."""
        return self.is_local and self.row_count <= self.max_resident_rows

    @cached_property
    def total_weight(self) -> float:
        return float(self.sum_partitions(lambda partition: [partition.total_weight])[0])

    def sum_ranges(self, task: RangeTask, output_count: int = 1, result_size: int = 0) -> Sums:
        """Sum `task` over the row ranges from each partition's `split_rows`."""
        return self.sum_partitions(lambda p: p.sum_ranges(task, output_count, result_size))

    def sum_blocks(
        self, task: Callable[[RowBlock], Sums], output_count: int = 1, result_size: int = 0
    ) -> Sums:
        return self.sum_ranges(lambda p, span: task(p.get_block(span)), output_count, result_size)

    def map_blocks[R](self, task: Callable[[RowBlock], R], output_count: int = 1) -> list[R]:
        return list(self.sum_blocks(lambda block: [[task(block)]], output_count)[0])

    def compute_max(self, task: Callable[[InMemoryDataset], float]) -> float:
        return float(self.sum_partitions(lambda p: [MaxAccumulator(task(p))])[0].value)

    def sample_rows(self, count: int, rng: np.random.Generator) -> InMemoryDataset:
        """Draw one row from each of `count` equal strata, which also covers sorted data."""
        return self.take_rows(sample_strata(self.row_count, count, rng).astype(int))


def sample_strata(stop: float, count: int, rng: np.random.Generator) -> Array:
    """Return one uniform draw from each of `count` equal subintervals of [0, stop)."""
    return (np.arange(count) + rng.random(count)) * (stop / count)


class MaxAccumulator:
    """A term of `Sums` whose `+` is the elementwise maximum."""

    def __init__(self, value: float | Array) -> None:
        self.value = value

    def __add__(self, other: MaxAccumulator) -> MaxAccumulator:
        return MaxAccumulator(np.maximum(self.value, other.value))


class InMemoryDataset(Dataset):
    """A dataset of one partition, or the partition of a larger one that starts at `first_row`.

    `split_keys` are times, or hashes of groups. A split keeps the rows of one key on one side.
    """

    first_row = 0

    def __init__(
        self,
        X: StoredMatrix,
        y: Array = EMPTY_ARRAY,
        weights: Array = EMPTY_ARRAY,
        offset: Array = EMPTY_ARRAY,
        n_jobs: int | None = None,
        split_keys: Array = EMPTY_ARRAY,
    ) -> None:
        self.y, self.weights, self.offset, self.n_jobs = y, weights, offset, n_jobs
        self.split_keys = split_keys
        self.matrix = matrix = wrap_matrix(X)  # copies of the dataset share its cached conversions
        (self.row_count, self.column_count), self.entry_count = X.shape, X.size
        self.is_dense, self.dtype = matrix.is_dense, matrix.dtype
        self.pass_cost = self.entry_count * matrix.entry_cost + 8 * self.row_count

    @property
    def X(self) -> MatrixLike:
        return self.matrix.array

    @property
    def vectors(self) -> tuple[Array, Array, Array, Array]:
        return self.y, self.weights, self.offset, self.split_keys

    @classmethod
    def from_vectors(
        cls, X: StoredMatrix, vectors: Iterable[Array], n_jobs: int | None = None
    ) -> Self:
        y, weights, offset, split_keys = map(as_vector, vectors)
        return cls(X, y, weights, offset, n_jobs, split_keys)

    def __reduce__(self) -> tuple[object, ...]:
        return self.from_vectors, (self.matrix.stored, self.vectors)

    def __sizeof__(self) -> int:
        """Dask uses this size to schedule tasks near their rows, and to spill."""
        entry_bytes = self.dtype.itemsize + self.matrix.index_bytes
        return self.entry_count * entry_bytes + 16 * self.row_count

    @property
    def partitions(self) -> Partitions[InMemoryDataset]:
        return Partitions.from_values(INLINE_EXECUTOR, [self])

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum()) if len(self.weights) else self.row_count

    def get_row_weights(self) -> Array:
        return self.weights if len(self.weights) else np.ones(self.row_count)

    def sum_partitions(self, task: Callable[[InMemoryDataset], Sums]) -> Sums:
        return task(self)

    def map_lazily(self, transform: Transform) -> InMemoryDataset:
        return transform(self)

    map_and_persist = map_lazily

    def materialize_rows(self) -> InMemoryDataset:
        return self

    def replace_vectors(self, **vectors: Array) -> InMemoryDataset:
        """Return the same matrix with other `vectors`, by name."""
        duplicate = copy(self)
        vars(duplicate).update({name: as_vector(values) for name, values in vectors.items()})
        vars(duplicate).pop("total_weight", None)
        return duplicate

    def replace_matrix(self, X: StoredMatrix) -> InMemoryDataset:
        return InMemoryDataset(X, self.y, self.weights, self.offset, self.n_jobs, self.split_keys)

    def take_columns(self, indices: Array) -> InMemoryDataset:
        return self.replace_matrix(self.matrix.take_columns(indices, self.n_jobs))

    def take_rows(self, indices: Array) -> InMemoryDataset:
        vectors = (vector[indices] if len(vector) else vector for vector in self.vectors)
        return self.from_vectors(self.matrix.take_rows(indices, self.n_jobs), vectors, self.n_jobs)

    def split_rows(self, output_count: int = 1, result_size: int = 0) -> list[slice]:
        """Size blocks for a task with `output_count` products a row and `result_size` sums."""
        cost = self.pass_cost * (1 + output_count) // 2
        if cost < 2 * MIN_TASK_COST:
            return [slice(0, self.row_count)]
        count = max(min(cost // MIN_TASK_COST, 16), self.pass_cost // CACHED_BLOCK_COST)
        # Each block allocates a result. The second block gains the most, so it may pay more.
        max_count = max(cost // (16 * result_size + 1), min(cost // (4 * result_size + 1), 2))
        count = max(min(count, max_count), cost // MAX_BLOCK_COST, 1)
        count = min(1 << (count.bit_length() - 1) if count < 16 else count, self.row_count)
        return split_range(self.row_count, count)

    def get_max_rows_per_call(self, output_count: int = 1) -> int:
        """Return the rows that a single-threaded kernel may process between checks for Ctrl-C."""
        count = MAX_BLOCK_COST * self.row_count // (4 * self.pass_cost * output_count)
        return min(2**17, max(1, count))

    def to_block(self) -> RowBlock:
        """Return all rows for random access. An array that is not in C order is copied once."""
        return RowBlock(self.matrix.to_kernel_rows(), self.y, self.weights, self.offset)

    def get_block(self, span: slice) -> RowBlock:
        rows = self.matrix.to_kernel_rows(span)
        return RowBlock(rows, self.y[span], self.weights[span], self.offset[span])

    def sum_ranges(self, task: RangeTask, output_count: int = 1, result_size: int = 0) -> Sums:
        totals, spans = SumAccumulator(), self.split_rows(output_count, result_size)
        map_ordered(partial(task, self), spans, totals.add_terms, self.n_jobs)
        return totals
