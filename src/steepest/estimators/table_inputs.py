"""Conversion of a table estimator's arguments to one Arrow table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from steepest.datasets.validation import check_weights
from steepest.errors import OptionError, OptionName
from steepest.estimators.inputs import as_float_vector
from steepest.kernels.rows import Array
from steepest.readers.frames import convert_frame, convert_values
from steepest.readers.names import match_names

COLUMN_NAMES = {"target": "y", "weight": "sample_weight", "group_column": "groups"}


def as_table(estimator: BaseEstimator, X: Any, *, reset: bool) -> pa.Table:
    """Check X's columns as scikit-learn does. Those without names are x0, x1 and so on."""
    if hasattr(X, "__arrow_c_stream__") or (isinstance(X, dict) and not hasattr(X, "shape")):
        table = convert_frame(X)
        X = table if isinstance(X, Mapping) else X
    else:
        values = X if hasattr(X, "shape") or hasattr(X, "__array__") else np.array(X, object)
        array = check_array(values, dtype=None, ensure_all_finite=False, estimator=estimator)
        if array.dtype == object and any(isinstance(cell, Mapping) for cell in array.flat):
            raise TypeError("Each cell of the X argument must be a string, a date or a number.")
        columns = X.T if isinstance(X, np.ma.MaskedArray) else array.T
        X, table = array, convert_frame(dict(enumerate(columns)))
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    names = getattr(estimator, "feature_names_in_", None)
    return table.rename_columns(
        [f"x{j}" for j in range(table.num_columns)] if names is None else list(names)
    )


def as_row_weights(sample_weight: ArrayLike | None, row_count: int) -> Array | None:
    if (weights := as_float_vector("sample_weight", sample_weight, row_count)) is not None:
        check_weights(weights, row_count)
    return weights


def append_columns(
    table: pa.Table, columns: Mapping[str, Any], options: Mapping[str, Any], target_name: object
) -> tuple[pa.Table, dict[str, Any]]:
    """Add each of `columns` under an unused name, and set the option of its key to that name."""
    options = dict(options)
    for role, values in columns.items():
        if values is None:
            continue
        name = (
            target_name if role == "target" and isinstance(target_name, str) else COLUMN_NAMES[role]
        )
        if role in options:
            raise OptionError(t"Give {OptionName(role)} or {name}, not both.")
        if len(values := convert_values(values)) != len(table):
            raise ValueError(f"{name} has {len(values):,} rows, but X has {len(table):,}.")
        while not name.strip() or match_names(name, table.column_names):
            name += "*"
        table, options[role] = table.append_column(name, values), name
    return table, options


def label_folds(cv: Any, y: Array, groups: ArrayLike | None) -> Array:
    """Return each row's fold, for a splitter or a list of splits that tests each row once."""
    labels, counts = np.zeros((2, len(y)), int)
    for index, (training, test) in enumerate(check_cv(cv).split(y, y, groups)):
        labels[test] = index
        counts[test] += 1 if len(training) + len(test) == len(y) else 2
    if np.any(counts != 1):
        raise OptionError(
            t"A table's {OptionName('cv')} must test each row once, and train on all the others."
            t" To train only on earlier rows, use {OptionName('time_column')}."
        )
    return labels
