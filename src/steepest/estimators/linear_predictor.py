"""The coefficients of a linear estimator, and the scores that they give."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from steepest.datasets.matrix import FLOAT_DTYPES, MatrixLike, wrap_matrix
from steepest.datasets.validation import check_vector
from steepest.estimators.base import Estimator
from steepest.estimators.inputs import MatrixInput, as_float_vector, as_matrix
from steepest.kernels.rows import Array
from steepest.linear.prediction import compute_linear_scores
from steepest.linear.problem import check_offset_outputs
lazy from steepest.tables.contributions import name_contributions


class LinearPredictor(Estimator):
    loss: str
    coef_: Any  # an array, a sparse matrix, or whatever the user assigned
    intercept_: Array

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory when most of it is zero."""
        check_is_fitted(self)
        if get_config()["sparse_interface"] == "sparray":
            self.coef_ = sparse.csr_array(self.densify().coef_)
        else:
            self.coef_ = sparse.csr_matrix(self._get_coef())
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self._set_coef(self._get_coef(), self.intercept_)
        return self

    def compute_contributions(self, X: MatrixInput) -> dict[str, Array]:
        """Map each column and "intercept" to its part of each row's score, as a dense array.

        Columns without names are x0, x1 and so on. Each part has the shape (rows,) or, with more
        than two classes, (rows, classes).
        """
        scores, coef = self._compute_scores(X, None), self._get_coef()  # which validates X
        values = wrap_matrix(as_matrix(self, X, reset=False)).to_dense()
        intercepts = np.broadcast_to(self._get_intercept(len(coef)), scores.shape)
        parts = np.hstack([values[..., None] * coef.T, intercepts[:, None]])
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(coef.shape[1])])
        return name_contributions(list(names), parts)

    @property
    def _class_count(self) -> int:
        return 0

    def _set_coef(self, coef: Array, intercept: Array) -> None:
        self.coef_, self.intercept_ = coef, intercept

    def _get_coef(self) -> Array:
        """Return `coef_` as a float64 array of shape (outputs, columns)."""
        coef = self.coef_
        if type(coef) is not np.ndarray or coef.dtype != FLOAT_DTYPES[0]:
            coef = np.asarray(coef.toarray() if hasattr(coef, "toarray") else coef, np.float64)
        return coef if coef.ndim == 2 else coef[None]

    def _get_intercept(self, output_count: int) -> Array:
        intercept = self.intercept_
        is_array = type(intercept) is np.ndarray and intercept.dtype == FLOAT_DTYPES[0]
        if is_array and intercept.shape == (output_count,):
            return intercept
        return np.full(output_count, intercept, np.float64)

    def _compute_scores(self, X: MatrixInput, offset: ArrayLike | None) -> Array:
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        matrix, coef = as_matrix(self, X, reset=False), self._get_coef()
        check_column_count(matrix, coef)
        if (offsets := as_float_vector("offset", offset, matrix.shape[0])) is not None:
            check_vector("offset", offsets, matrix.shape[0])
            check_offset_outputs(len(coef))
        return compute_linear_scores(
            matrix, coef, self._get_intercept(len(coef)), offsets, self.n_jobs
        )


def check_column_count(X: MatrixLike, coef: Array) -> None:
    if X.shape[1] != coef.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but coef_ has {coef.shape[1]}.")
