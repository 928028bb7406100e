"""Removal of empty columns from wide sparse datasets."""

from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.kernels.rows import Array

MIN_COLUMNS_TO_DROP_EMPTY = 2**16


class ColumnSubset(NamedTuple):
    """The nonempty columns of a wide sparse dataset."""

    column_indices: Array
    full_column_count: int

    def restrict_params(self, params: Array) -> Array:
        return np.take(params, np.append(self.column_indices, -1), axis=1)

    def expand_params(self, values: Array, intercept: bool = True) -> Array:
        full = np.zeros((*values.shape[:-1], self.full_column_count + intercept), values.dtype)
        full[..., np.append(self.column_indices, -1) if intercept else self.column_indices] = values
        return full


def drop_empty_columns(
    dataset: Dataset, initial_params: Array | None
) -> tuple[Dataset, ColumnSubset | None]:
    """A column with a nonzero initial coefficient is kept, because the penalty acts on it."""
    column_count = dataset.column_count
    if dataset.is_dense or column_count <= MIN_COLUMNS_TO_DROP_EMPTY:
        return dataset, None

    def mark_nonempty(partition: InMemoryDataset) -> list[Array]:
        mask = np.zeros(column_count, bool)
        mask[partition.matrix.to_csr().indices] = mask[0] = True
        return [mask]

    (mask,) = dataset.sum_partitions(mark_nonempty)
    if initial_params is not None:
        mask |= (initial_params[:, :-1] != 0).max(axis=0)
    if len(kept := np.flatnonzero(mask)) > column_count / 2:
        return dataset, None
    new_indices = np.zeros(column_count, np.int32)
    new_indices[kept] = np.arange(len(kept))

    def renumber_columns(partition: InMemoryDataset) -> InMemoryDataset:
        X, shape = partition.matrix.to_csr(), (partition.row_count, len(kept))
        arrays = X.data, new_indices.take(X.indices), X.indptr
        return partition.replace_matrix(type(X)(arrays, shape))

    return dataset.map_and_persist(renumber_columns), ColumnSubset(kept, column_count)
