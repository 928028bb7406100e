"""The features that encode one column as model terms, and the design matrix built from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack

from steepest.datasets.matrix import MatrixLike, stack_columns
from steepest.readers.categorical import CategoricalColumn, LevelIndex
from steepest.readers.columns import NumericColumn, SparseColumn, ValueFormat

MISSING_LEVEL, RARE_LEVEL = "(missing)", "(rare)"
UNSEEN_INDEX = -2
MAX_LOOKUP_SIZE = 2**23
MAX_DENSE_ENTRIES = 10_000_000
MAX_DENSE_COLUMNS = 1000
# A stored value costs an index and a scattered read, so CSR is faster only with mostly zeros.
MAX_DENSE_TERMS_PER_FEATURE = 4
# Rows of equal length mispredict no branch, which saves more than this fraction of zeros costs.
MAX_STORED_ZEROS = 1 / 3
BLOCK_ROWS = 2048

type Feature = NumericFeature | CategoricalFeature | SparseFeature
# For each row, the index and value of the only term of a feature that can be nonzero.
type Entries = tuple[int | np.ndarray, np.ndarray]


@dataclass(frozen=True)
class NumericFeature:
    """A number, or a date as the days since `origin`. Missing values are imputed with `mean`."""

    name: str
    mean: float | None  # `None` makes a missing value an error
    origin: float | None = None
    value_format: ValueFormat = ValueFormat()  # noqa: RUF009
    bounds: tuple[float, float] | None = None  # the training range, rounded outward
    term_count = 1

    @property
    def terms(self) -> list[str]:
        return [self.name]

    def encode_values(self, column: NumericColumn) -> np.ndarray:
        values = column.values
        if column.missing_count and self.mean is not None:
            values = np.where(np.isnan(values), self.mean, values)
        return values if self.origin is None else values - self.origin

    def encode_entries(self, column: NumericColumn, first_term: int) -> Entries:
        return first_term, self.encode_values(column)


@dataclass(frozen=True)
class CategoricalFeature:
    """An indicator term for each of `levels`. With `has_rare_term`, all others share one more.

    The pooled levels are not stored, so they are encoded as unseen ones are.
    """

    name: str
    baseline: str | None
    levels: tuple[str, ...]
    rare_fraction: float = 0.0  # of the training rows, whose levels were pooled
    version_1_rare: tuple[str, ...] = ()  # the pooled levels, which format version 1 listed

    @property
    def has_rare_term(self) -> bool:
        return bool(self.rare_fraction or self.version_1_rare)

    @property
    def term_count(self) -> int:
        return len(self.levels) + self.has_rare_term

    @property
    def terms(self) -> list[str]:
        levels = self.levels + (RARE_LEVEL,) * self.has_rare_term
        return [f"{self.name}={level}" for level in levels]

    @property
    def known_levels(self) -> tuple[str, ...]:
        baseline = () if self.baseline is None else (self.baseline,)
        return baseline + self.levels + self.version_1_rare

    def find_terms(self, levels: pa.Array) -> np.ndarray:
        """Return each level's term index: -1 for the baseline, `UNSEEN_INDEX` for a new level."""
        indices = self._level_index.find_indices(levels)
        terms = np.minimum(indices - (self.baseline is not None), len(self.levels))
        return np.where(indices < 0, UNSEEN_INDEX, terms)

    def encode_entries(self, column: CategoricalColumn, first_term: int) -> Entries:
        column = add_missing_level(column)
        terms = self.find_terms(column.levels)
        terms[terms == UNSEEN_INDEX] = len(self.levels) if self.has_rare_term else -1
        indices = (first_term + np.maximum(terms, 0)).astype(np.int32)
        return indices.take(codes := column.codes.astype(np.intp)), (terms >= 0).take(codes)

    @cached_property
    def _level_index(self) -> LevelIndex:
        return LevelIndex(self.known_levels)


@dataclass(frozen=True)
class SparseFeature:
    """A term for each of the sorted `keys`: LIBSVM indices, or the hashes of `words`."""

    name: str
    keys: tuple[int, ...]
    words: tuple[str, ...] | None = None

    @property
    def term_count(self) -> int:
        return len(self.keys)

    @property
    def terms(self) -> list[str]:
        if self.words is None:
            return [str(key) for key in self.keys]
        return [f"{self.name}:{word}" for word in self.words]

    def find_terms(self, keys: np.ndarray) -> np.ndarray:
        """Return each key's term index, or -1."""
        if self.keys[-1] < MAX_LOOKUP_SIZE:
            return self._lookup_table.take(keys, mode="clip")
        terms = self._key_array.searchsorted(keys)
        return np.where(self._key_array.take(terms, mode="clip") == keys, terms, -1)

    def encode_matrix(self, column: SparseColumn) -> csr_array:
        pairs, terms = column.matrix, self.find_terms(column.matrix.indices)
        arrays = pairs.data * (terms >= 0), np.maximum(terms, 0), pairs.indptr.copy()
        matrix = csr_array(arrays, (pairs.shape[0], self.term_count))
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def _key_array(self) -> np.ndarray:
        return np.array(self.keys)

    @cached_property
    def _lookup_table(self) -> np.ndarray:
        """The term index of every key up to the largest, and then -1 for all larger keys."""
        terms = np.full(self.keys[-1] + 2, -1, np.int32)
        terms[self._key_array] = np.arange(self.term_count)
        return terms


def add_missing_level(labels: CategoricalColumn) -> CategoricalColumn:
    if not (missing_mask := labels.codes < 0).any():
        return labels
    levels = pa.concat_arrays([labels.levels, pa.array([MISSING_LEVEL], labels.levels.type)])
    codes = np.where(missing_mask, len(labels.levels), labels.codes)
    return CategoricalColumn(levels, codes, labels.frequencies).rename_levels(levels)


def build_design_matrix(
    features: Sequence[Feature],
    columns: Mapping[str, Any],
    row_count: int,
    buffer: np.ndarray | None = None,
) -> MatrixLike:
    """Encode each feature's column, which is of the matching type. May overwrite `buffer`.

    The result is CSR if `row_count` such rows would be large and mostly zeros.
    """
    if buffer is not None and _encode_in_place(features, columns, buffer):
        return buffer[: len(features)].T  # column-major, because a copy would double the memory
    blocks, entries, width = [], [], 0
    for feature in features:
        if isinstance(feature, SparseFeature):
            blocks.append(feature.encode_matrix(columns[feature.name]))
        else:
            entries.append(feature.encode_entries(columns[feature.name], width))
            width += feature.term_count
    if blocks:
        blocks = [build_csr(entries, width), *blocks] if entries else blocks
        return hstack(blocks, format="csr") if blocks[1:] else blocks[0]
    is_large = width > MAX_DENSE_COLUMNS or row_count * width > MAX_DENSE_ENTRIES
    is_sparse = is_large and width > MAX_DENSE_TERMS_PER_FEATURE * len(features)
    return (
        build_csr(entries, width, MAX_STORED_ZEROS) if is_sparse else _build_dense(entries, width)
    )


def _encode_in_place(
    features: Sequence[Feature], columns: Mapping[str, Any], buffer: np.ndarray
) -> bool:
    """Write numeric features to the rows of `buffer`, unless that overwrites an unread column."""
    numeric = [(f, columns[f.name]) for f in features if isinstance(f, NumericFeature)]
    overlaps = (np.may_share_memory(c.values, buffer[:i]) for i, (_, c) in enumerate(numeric))
    if not len(numeric) == len(features) <= len(buffer) or any(overlaps):
        return False
    for (feature, column), out in zip(numeric, buffer, strict=False):
        if not np.may_share_memory(values := feature.encode_values(column), out):
            out[:] = values
    return True


def _build_dense(entries: list[Entries], width: int) -> np.ndarray:
    matrix = np.zeros((len(entries[0][1]), width))
    # A block of rows stays in the cache while every feature is written to it.
    for start in range(0, len(matrix), BLOCK_ROWS):
        block = matrix[span := slice(start, start + BLOCK_ROWS)]
        for terms, values in entries:
            if isinstance(terms, int):
                block[:, terms] = values[span]
            else:
                block[np.arange(len(block)), terms[span]] = values[span]
    return matrix


def build_csr(entries: list[Entries], width: int, max_zero_fraction: float = 0) -> csr_array:
    """Zeros remain stored if they are at most `max_zero_fraction` of the first rows' entries."""
    row_count = len(entries[0][1])
    dtype = np.int32 if row_count * len(entries) < 2**31 else np.int64
    indices = stack_columns([np.broadcast_to(t, row_count) for t, _ in entries], row_count, dtype)
    data = stack_columns([values for _, values in entries], row_count)
    indptr: np.ndarray = np.arange(0, data.size + 1, len(entries), dtype=dtype)
    matrix = csr_array((data.ravel(), indices.ravel(), indptr), shape=(row_count, width))
    head = data[:BLOCK_ROWS]
    if not max_zero_fraction or np.count_nonzero(head == 0) > max_zero_fraction * head.size:
        matrix.eliminate_zeros()
    return matrix
