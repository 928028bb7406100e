"""Input validation, with errors that locate the invalid value."""

from typing import NoReturn

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset, Sums
from steepest.datasets.matrix import MatrixLike, wrap_matrix
from steepest.kernels.rows import Array

MAX_MAGNITUDE = 1e150  # squares of larger values overflow
MAX_UNTHREADED_ENTRIES = 8192  # a longer dot product wakes BLAS's threads, which then spin


def raise_invalid_entry(X: MatrixLike | Dataset) -> NoReturn:
    """Report the entry that made a sum over X NaN or infinite."""
    dataset = X if isinstance(X, Dataset) else InMemoryDataset(X)
    (entries,) = dataset.sum_ranges(_find_extreme_entry)
    value, row, column = entries[np.argmax([abs(value) for value, _, _ in entries])]
    location = f"in row {row}, column {column}"
    if np.isnan(value):
        raise ValueError(f"X contains NaN {location}. Impute or drop missing values first.")
    if np.isinf(value):
        raise ValueError(f"X contains infinity {location}.")
    raise ValueError(f"X contains a value too large to compute with: {value:g} {location}.")


def _find_extreme_entry(partition: InMemoryDataset, span: slice) -> Sums:
    """Find the first NaN, or else the entry of largest magnitude, as (value, row, column)."""
    matrix = wrap_matrix(partition.X[span])
    if not (values := matrix.stored_values).size:
        return [[]]
    row, column = matrix.locate_entry(index := int(np.abs(values).argmax()))
    return [[(float(values.flat[index]), partition.first_row + span.start + row, column)]]


def check_length(name: str, values: Array, row_count: int) -> None:
    if values.shape != (row_count,):
        raise ValueError(f"{name} has shape {values.shape}, but X has {row_count} rows.")


def check_vector(
    name: str, values: Array, row_count: int, first_row: int = 0
) -> tuple[float, float]:
    """Require one finite value for each row, and return the minimum and the maximum."""
    check_length(name, values, row_count)
    low, high = (float(values.min()), float(values.max())) if row_count > 1 else [values.item()] * 2
    if not -MAX_MAGNITUDE < low <= high < MAX_MAGNITUDE:
        row = int(np.abs(values).argmax())
        kind = "NaN" if np.isnan(values[row]) else "infinity or a value too large to compute with"
        raise ValueError(f"{name} contains {kind}, in row {first_row + row}.")
    return low, high


def check_matrix(X: MatrixLike | Dataset) -> None:
    """Check every entry, for a caller that does not detect invalid values during a pass."""
    if isinstance(X, Dataset):
        (invalid,) = X.sum_partitions(lambda p: [int(not _is_in_range(p.matrix.stored_values))])
    else:  # constructs no wrapper, because one-row updates call this
        invalid = not _is_in_range(X if isinstance(X, np.ndarray) else X.data)
    if invalid:
        raise_invalid_entry(X)


def _is_in_range(values: Array) -> bool:
    if values.size <= MAX_UNTHREADED_ENTRIES and float(np.vdot(values, values)) < MAX_MAGNITUDE:
        return True
    return -MAX_MAGNITUDE < float(values.min()) <= float(values.max()) < MAX_MAGNITUDE


def check_weights(weights: Array, row_count: int, first_row: int = 0) -> tuple[float, float]:
    low, high = check_vector("sample_weight", weights, row_count, first_row)
    if low < 0:
        raise ValueError(f"sample_weight is negative in row {first_row + weights.argmin()}.")
    return low, high


def check_total_weight(dataset: Dataset) -> None:
    if not dataset.total_weight:
        raise ValueError("Every row's weight is zero, so there is nothing to fit.")
