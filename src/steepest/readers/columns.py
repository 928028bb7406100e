"""The types of parsed columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from steepest.readers.categorical import CategoricalColumn
from steepest.readers.dates import SECONDS_PER_DAY

NUMBER, DATE, TIME = "number", "date", "time"
TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}

type ParsedColumn = NumericColumn | CategoricalColumn | SparseColumn


class ValueFormat(NamedTuple):
    """The kind of a numeric column's values, and their text format."""

    kind: str = NUMBER
    unit: str = ""
    date_order: str | None = None  # only if the day and the month could be confused
    first_year: int | None = None  # of the 100 years that two digits denote
    time_fields: str | None = None  # the meaning of a time with two fields: "h:mm" or "m:ss"


@dataclass(frozen=True)
class NumericColumn:
    """Floats, with NaN for missing values. Dates are days since 1970, and times are hours."""

    values: np.ndarray
    value_format: ValueFormat = ValueFormat()  # noqa: RUF009
    decimal: str | None = None  # the decimal mark, if `ColumnParser` had to select one

    def filter_rows(self, row_mask: np.ndarray) -> NumericColumn:
        return NumericColumn(self.values[row_mask], self.value_format)

    @cached_property
    def missing_count(self) -> int:
        return int(np.count_nonzero(np.isnan(self.values)))

    @property
    def is_all_missing(self) -> bool:
        return self.missing_count == len(self.values)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The minimum and the maximum, which are NaN if every value is missing."""
        low, high = (ufunc.reduce(self.values, initial=np.nan) for ufunc in (np.fmin, np.fmax))
        return float(low), float(high)


@dataclass(frozen=True)
class SparseColumn:
    """Key-value pairs in each row, stored as `matrix[row, key]`."""

    matrix: csr_array
    word_counts: tuple[pa.Array, np.ndarray] | None = None  # if the keys are hashes of words

    def filter_rows(self, row_mask: np.ndarray) -> SparseColumn:
        return SparseColumn(self.matrix[row_mask], self.word_counts)


def has_value(column: ParsedColumn) -> np.ndarray:
    assert not isinstance(column, SparseColumn)
    return column.codes >= 0 if isinstance(column, CategoricalColumn) else ~np.isnan(column.values)


def convert_typed_cells(cells: pa.ChunkedArray) -> NumericColumn | None:
    dtype = cells.type
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype):
        return NumericColumn(cells.cast(pa.float64(), safe=False).to_numpy())
    if pa.types.is_date(dtype):
        return convert_typed_cells(cells.cast(pa.timestamp("s")))
    if not pa.types.is_temporal(dtype) or pa.types.is_interval(dtype):
        return None
    ticks = cells.cast(pa.int32() if dtype.bit_width == 32 else pa.int64())
    seconds = ticks.cast(pa.float64(), safe=False).to_numpy() / TICKS_PER_SECOND[dtype.unit]
    if pa.types.is_timestamp(dtype):
        return NumericColumn(seconds / SECONDS_PER_DAY, ValueFormat(DATE))
    return NumericColumn(seconds / 3600, ValueFormat(TIME))
