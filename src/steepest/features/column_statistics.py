"""Mergeable per-column statistics of the training rows: numeric summaries and value counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from steepest.datasets.matrix import as_read_only, as_vector
from steepest.datasets.partitions import Partitions, SumAccumulator
from steepest.datasets.validation import MAX_MAGNITUDE
from steepest.features.column_parser import ColumnParser
from steepest.features.parsed_chunks import ParsedChunk
from steepest.kernels.columns import accumulate_numeric_summaries, hash_strings
from steepest.readers.categorical import CategoricalColumn, dictionary_encode
from steepest.readers.columns import NumericColumn, SparseColumn

MAX_SKETCH_VALUES = 2**15
MAX_PENDING_TABLES = 1000


class ValueCounts(NamedTuple):
    """Distinct values in order of first occurrence."""

    values: pa.Array
    counts: np.ndarray
    weights: np.ndarray
    first_rows: np.ndarray


class ValueCountSketch:
    """Value counts that add up over chunks.

    With `is_bounded`, it keeps at most `MAX_SKETCH_VALUES` values: the 1 in `sampling_factor` with
    the smallest hashes. Their counts are exact, and the sample is independent of the row order.
    """

    def __init__(self, table: ValueCounts, row_count: int, weight: float, is_bounded: bool) -> None:
        self.row_count, self.total_weight, self.is_bounded = row_count, weight, is_bounded
        self.valid_count, self.valid_weight = int(table.counts.sum()), float(table.weights.sum())
        self.sampling_factor = 1
        self._tables = [self._subsample_values(table)]

    @classmethod
    def from_labels(
        cls, labels: CategoricalColumn, weights: np.ndarray | None = None, is_bounded: bool = True
    ) -> Self:
        counts, row_count = labels.count_levels(), len(labels.codes)
        level_weights = counts if weights is None else labels.count_levels(weights)
        table = ValueCounts(labels.levels, counts, level_weights, labels.first_rows)
        total_weight = row_count if weights is None else float(weights.sum())
        return cls(table, row_count, total_weight, is_bounded)

    @classmethod
    def from_counts(cls, values: pa.Array, counts: np.ndarray) -> Self:
        return cls(ValueCounts(values, counts, counts, np.zeros(len(counts), int)), 0, 0.0, False)

    def __iadd__(self, other: Self) -> Self:
        """Add the counts of the rows that follow."""
        table = other.get_counts()
        self._tables.append(table._replace(first_rows=table.first_rows + self.row_count))
        for name in "row_count", "total_weight", "valid_count", "valid_weight":
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.sampling_factor = max(self.sampling_factor, other.sampling_factor)
        size, *pending = (len(table.values) for table in self._tables)
        if sum(pending) > max(size, MAX_SKETCH_VALUES) or len(pending) > MAX_PENDING_TABLES:
            self._merge_tables()
        return self

    def get_counts(self) -> ValueCounts:
        if self._tables[1:]:
            self._merge_tables()
        return self._tables[0]

    def count_distinct(self) -> int:
        """Exact if `sampling_factor` is 1, and otherwise accurate to about 2%."""
        return min(len(self.get_counts().values) * self.sampling_factor, self.valid_count)

    def to_labels(self) -> tuple[CategoricalColumn, np.ndarray]:
        """Return a column with a row for each value and one for any missing, and their weights."""
        values, counts, weights, _ = self.get_counts()
        codes = np.arange(len(values) + (self.valid_count < self.row_count))
        codes[len(values) :] = -1
        counts = np.append(counts, self.row_count - self.valid_count)[: len(codes)]
        weights = np.append(weights, max(self.total_weight - self.valid_weight, 0))[: len(codes)]
        return CategoricalColumn(values, codes, counts), weights

    def _merge_tables(self) -> None:
        values, *arrays = zip(*self._tables, strict=True)
        counts, weights, first_rows = map(np.concatenate, arrays)
        merged = dictionary_encode(pa.concat_arrays(values))
        counts, weights = merged.count_levels(counts).astype(int), merged.count_levels(weights)
        table = ValueCounts(merged.levels, counts, weights, first_rows[merged.first_rows])
        self._tables = [self._subsample_values(table)]

    def _subsample_values(self, table: ValueCounts) -> ValueCounts:
        is_exact = self.sampling_factor == 1 and len(table.values) <= MAX_SKETCH_VALUES
        if is_exact or not self.is_bounded:
            return table
        hashes = hash_values(table.values) / 2.0**64
        while (mask := hashes * self.sampling_factor <= 1).sum() > MAX_SKETCH_VALUES:
            self.sampling_factor *= 2
        return ValueCounts(table.values.filter(mask), *(array[mask] for array in table[1:]))


class KeyedSums(dict[Any, Any]):
    """A dictionary whose `+=` adds values by key. A key may be absent on either side."""

    def __iadd__(self, other: Self) -> Self:
        for key, value in other.items():
            if key in self:
                self[key] += value
            else:
                self[key] = value
        return self


def sum_chunks[T](chunks: Partitions[T], task: Callable[[T], list[Any]]) -> list[Any]:
    """Add up the results of `task` item by item, with `+=` and in chunk order."""
    totals = SumAccumulator()
    chunks.map_partitions(task).for_each(totals.add_terms)
    return totals


def hash_values(text: pa.Array) -> np.ndarray:
    _, offsets, content = text.buffers()
    out, ends = np.empty(len(text), np.uint64), np.frombuffer(offsets, np.int64)[text.offset :]
    hash_strings(as_read_only(np.frombuffer(content or b"", np.uint8)), as_read_only(ends), out)
    return out


class NumericSummary(NamedTuple):
    """Statistics of one numeric column. If every value is missing, `low` exceeds `high`."""

    missing_count: int
    low: float
    high: float
    mean: float


@dataclass
class _NumericSums:
    sums: np.ndarray  # rows: missing count, weight, weighted sum, minimum, maximum

    def __iadd__(self, other: Self) -> Self:
        a, b = self.sums, other.sums
        self.sums = np.vstack([a[:3] + b[:3], np.minimum(a[3], b[3]), np.maximum(a[4], b[4])])
        return self


class ColumnStatistics:
    """Summaries of the numeric and sparse columns `names`, and exact counts of `label_names`."""

    def __init__(
        self,
        chunks: Partitions[ParsedChunk],
        names: Sequence[str],
        label_names: Sequence[str],
        weight: str | None,
    ) -> None:
        self.chunks = chunks
        totals = sum_chunks(chunks, partial(_summarize_chunk, names, label_names, weight))
        self.row_count: int = totals[0]
        self.level_counts: dict[str, ValueCountSketch] = totals[1]
        self.key_counts: dict[str, ValueCountSketch] = totals[2]  # of rows, for a sparse column
        self.word_counts: dict[str, ValueCountSketch] = totals[3]
        missing_counts, weights, sums, lows, highs = totals[4].sums
        # If every row with a value has zero weight, the mean has no effect.
        with np.errstate(invalid="ignore"):
            means = np.where(weights > 0, sums / weights, lows)
        fields = (array.tolist() for array in (missing_counts.astype(int), lows, highs, means))
        self.summaries = dict(zip(names, map(NumericSummary, *fields, strict=True), strict=True))

    def all_satisfy(self, name: str, predicate: Callable[[np.ndarray], np.ndarray]) -> bool:
        results = self.chunks.map_partitions(lambda chunk: predicate(chunk.get_numbers(name)).all())
        return all(results.gather_results())

    def sketch_column(self, name: str) -> ValueCountSketch:
        totals: list[ValueCountSketch] = sum_chunks(
            self.chunks, lambda chunk: [ValueCountSketch.from_labels(chunk.get_labels(name))]
        )
        return totals[0]


def _summarize_chunk(
    names: Sequence[str], label_names: Sequence[str], weight: str | None, chunk: ParsedChunk
) -> list[object]:
    weights = None if weight is None else chunk.get_numbers(weight)
    levels, keys, words = KeyedSums(), KeyedSums(), KeyedSums()
    for name in label_names:
        levels[name] = ValueCountSketch.from_labels(chunk.get_labels(name), weights, False)
    sums, indices = _create_sums(len(names)), {name: index for index, name in enumerate(names)}
    used = [index for index, name in enumerate(chunk.matrix_names) if name in indices]
    matrix_sums = _summarize_columns(chunk.numeric_matrix, weights)
    sums[:, [indices[chunk.matrix_names[index]] for index in used]] = matrix_sums[:, used]
    for name in indices.keys() - set(chunk.matrix_names):
        if isinstance(column := chunk.get_column(name), SparseColumn):
            distinct, counts = np.unique(column.matrix.indices, return_counts=True)
            keys[name] = ValueCountSketch.from_counts(pa.array(distinct, pa.int32()), counts)
            if column.word_counts:
                words[name] = ValueCountSketch.from_counts(*column.word_counts)
        else:
            values = chunk.get_numbers(name)[:, None]
            sums[:, indices[name], None] = _summarize_columns(values, weights)
    for index in np.flatnonzero((sums[3] <= -MAX_MAGNITUDE) | (sums[4] >= MAX_MAGNITUDE)):
        name = names[int(index)]
        parser = ColumnParser(
            chunk.table, name, role="feature" if name in chunk.matrix_names else "target"
        )
        parser.check_magnitude(NumericColumn(chunk.get_numbers(name)))
    return [chunk.row_count, levels, keys, words, _NumericSums(sums)]


def _create_sums(column_count: int) -> np.ndarray:
    return np.repeat([[0.0], [0.0], [0.0], [np.inf], [-np.inf]], column_count, axis=1)


def _summarize_columns(matrix: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    sums, rows = _create_sums(matrix.shape[1]), as_read_only(np.ascontiguousarray(matrix))
    accumulate_numeric_summaries(rows, as_vector(weights), sums)
    return sums
