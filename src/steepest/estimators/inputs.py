"""Conversion of user input to the arrays that the solvers take."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from steepest.datasets.matrix import FLOAT_DTYPES, MatrixLike
from steepest.estimators.base import Estimator
from steepest.kernels.rows import Array

type MatrixInput = ArrayLike | sparse.sparray[Any, Any] | sparse.spmatrix[Any]

CHECK_ARRAY_OPTIONS = {
    "accept_sparse": "csr",
    "dtype": list(FLOAT_DTYPES),
    "ensure_all_finite": False,
}


class FitInputs(NamedTuple):
    """The row-aligned arguments of `fit` before conversion, or one partition of them."""

    X: Any
    y: ArrayLike | None
    sample_weight: ArrayLike | None = None
    offset: ArrayLike | None = None

    def get_row_weights(self) -> Array:
        weights = as_float_vector("sample_weight", self.sample_weight, self.X.shape[0])
        return np.ones(self.X.shape[0]) if weights is None else weights


def as_matrix(estimator: Estimator, X: Any, *, reset: bool) -> MatrixLike:
    """Check the type, shape and column names of X. The kernels detect NaN as they read it."""
    matrix: MatrixLike = X
    is_supported = type(X) is np.ndarray or isinstance(X, (sparse.csr_array, sparse.csr_matrix))
    if is_supported and X.dtype in FLOAT_DTYPES and X.ndim == 2 and 0 not in X.shape:
        # `validate_data` takes ten times as long as a one-row update.
        attributes = vars(estimator)
        if "feature_names_in_" not in attributes and (
            reset or X.shape[1] == attributes.get("n_features_in_")
        ):
            estimator.n_features_in_ = X.shape[1]
            return matrix
    if is_dask_collection(X):
        raise ValueError(
            "partial_fit is sequential, so it cannot run on Dask's workers."
            " Call fit, or pass each block after computing it."
        )
    check_unmasked("X", X)
    matrix = validate_data(estimator, X, reset=reset, **CHECK_ARRAY_OPTIONS)
    return matrix


def check_unmasked(name: str, values: object) -> None:
    """Reject masked entries, since conversion would expose the values under the mask."""
    if isinstance(values, np.ma.MaskedArray) and (count := np.ma.count_masked(values)):
        raise ValueError(
            f"{name} is a masked array with {count:,} masked entries. Drop those rows, or impute"
            f" the entries, as with {name}.filled(np.nan) and sklearn.impute.SimpleImputer."
        )


def is_dask_collection(values: object) -> bool:
    return type(values).__module__.partition(".")[0] in ("dask", "dask_expr")


def as_target_vector(estimator: Estimator, y: object) -> Array:
    if type(y) is np.ndarray and y.ndim == 1:
        return y
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if type(y) is list and len(y) == 1 and isinstance(y[0], Real | str):
        return np.array(y)
    check_unmasked("y", y)
    return np.asarray(column_or_1d(y, warn=True))


def as_float_vector(name: str, values: ArrayLike | None, row_count: int) -> Array | None:
    """Convert to float64. A scalar is repeated `row_count` times."""
    if values is None:
        return None
    if type(values) is np.ndarray and values.dtype.kind in "biuf" and values.ndim:
        return values.astype(np.float64, copy=False)
    if isinstance(values, Real):
        return np.full(row_count, float(values))
    check_unmasked(name, values)
    options = {"ensure_2d": False, "ensure_all_finite": False, "ensure_min_samples": 0}
    return np.asarray(check_array(values, dtype=np.float64, input_name=name, **options))


def as_initial_params(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values, np.float64)
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"{name} has shape {array.shape}; expected {shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array.reshape(shape)
