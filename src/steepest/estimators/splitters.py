"""Conversion of scikit-learn's splitters and groups to the rows of a dataset."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from steepest.datasets.dataset import Dataset
from steepest.datasets.splitting import hash_integers
from steepest.datasets.validation import check_length
from steepest.errors import OptionError, OptionName
from steepest.estimators.inputs import FitInputs
from steepest.estimators.partitioned_input import is_partitioned
from steepest.kernels.rows import Array
from steepest.linear.problem import Problem
from steepest.linear.selection.cross_validation import RowIndices


def is_splitter(cv: object) -> bool:
    return cv is not None and not isinstance(cv, Integral)


def attach_groups(dataset: Dataset, groups: ArrayLike, seed: int) -> Dataset:
    """Return `dataset` with split keys that keep each group on one side of a fold."""
    labels = np.asarray(groups)
    check_length("groups", labels, dataset.row_count)
    codes = np.unique(labels, return_inverse=True)[1].astype(np.uint64)
    keys = (hash_integers(codes, seed) >> 11).astype(float)
    return dataset.map_lazily(
        lambda p: p.replace_vectors(split_keys=keys[p.first_row : p.first_row + p.row_count])
    )


def list_split_indices(
    problem: Problem, inputs: FitInputs, groups: ArrayLike | None
) -> list[RowIndices] | None:
    """Return the training and test rows of each split of `cv`, unless it is a count or `None`."""
    cv: Any = problem.options.cv
    if not is_splitter(cv):
        return None
    row_count, splits = problem.dataset.row_count, cv
    if hasattr(cv, "split"):
        X, y = inputs[:2]
        if is_partitioned(X):  # a splitter needs only the number of rows
            targets = problem.dataset.partitions.map_partitions(lambda partition: partition.y)
            X, y = np.empty((row_count, 0)), np.concatenate(targets.gather_results())
        splits = cv.split(X, y, None if groups is None else np.asarray(groups))
    return [_convert_split(split, row_count) for split in splits]


def _convert_split(split: object, row_count: int) -> RowIndices:
    def convert_rows(rows: object) -> Array:
        values = np.asarray(rows)
        return np.arange(row_count)[values] if values.size else np.empty(0, int)

    try:
        training, test = map(convert_rows, split if isinstance(split, Iterable) else ())
    except (IndexError, ValueError) as error:
        raise OptionError(
            t"Each split of {OptionName('cv')} must be the indices of its training rows and of its"
            t" test rows, among {row_count:,} rows: {error}."
        ) from None
    return training.ravel(), test.ravel()
