"""Linear regression."""

from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from steepest.estimators.base import rollback_on_error
from steepest.estimators.docstrings import document_parameters
from steepest.estimators.inputs import FitInputs, MatrixInput, as_float_vector, as_target_vector
from steepest.estimators.linear import LinearModel
from steepest.estimators.partitioned_input import (
    accept_partitions,
    is_partitioned,
    map_input_partitions,
)
from steepest.evaluation.regression import RegressionErrorSums
from steepest.kernels.rows import Array
from steepest.linear.prediction import apply_inverse_link
from steepest.options.linear import LinearOptions
from steepest.options.linear_fields import DEFAULT_ALPHA

# scikit-learn requires a default of type `float` exactly, so this one is recognised by identity.
UNSPECIFIED_ALPHA = float(DEFAULT_ALPHA)


def _sum_errors(regressor: SGDRegressor, inputs: FitInputs) -> RegressionErrorSums:
    y = np.asarray(as_target_vector(regressor, inputs.y), float)
    return RegressionErrorSums.from_predictions(
        y, regressor.predict(inputs.X, offset=inputs.offset), inputs.get_row_weights()
    )


@document_parameters(LinearOptions)
class SGDRegressor(RegressorMixin, LinearModel):  # type: ignore[misc]
    """A linear regression that reaches its optimum on unscaled columns, with no tuning.

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    coef_ : ndarray of shape (columns,)
    intercept_ : ndarray of shape (1,)
    <attributes>

    Examples
    --------
    >>> model = SGDRegressor(penalty=None).fit([[1], [2], [3]], [3, 5, 7])
    >>> model.predict([[10]]).round(6)
    array([21.])
    """

    _is_classifier = False

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        epsilon: float = 0.1,
        quantile: float = 0.5,
        power: float = 1.5,
        penalty: str | None = "l2",
        alpha: float | ArrayLike = UNSPECIFIED_ALPHA,
        l1_ratio: float | ArrayLike | None = 0.15,
        penalty_factor: ArrayLike | dict[Any, float] | None = None,
        cv: Any = None,
        positive: bool = False,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        max_iter: int = 1000,
        tol: float | None = 1e-4,
        n_iter_no_change: int = 5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float | None = None,
        batch_size: int | str | None = None,
        optimizer: str | None = None,
        momentum: float | None = None,
        beta2: float | None = None,
        average: bool | int = False,
        init: str = "zeros",
        warm_start: bool = False,
        shuffle: bool = True,
        half_life: float | str | None = "auto",
        random_state: int | RandomState | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        alpha = DEFAULT_ALPHA if alpha is UNSPECIFIED_ALPHA else alpha
        self._store_parameters(locals())

    def partial_fit(
        self,
        X: MatrixInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Update the model with one chunk of rows, of any size."""
        if "coef_" in vars(self):
            self._fit_chunk(X, y, sample_weight, offset)
            return self
        with rollback_on_error(self):
            self._fit_chunk(X, y, sample_weight, offset)
        return self

    @accept_partitions
    def predict(self, X: MatrixInput, *, offset: ArrayLike | None = None) -> Array:
        """Return each row's prediction. `offset` is added to the scores."""
        return apply_inverse_link(self.loss, self._compute_scores(X, offset))

    def score(
        self,
        X: MatrixInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> float:
        """Return the weighted R² of the predictions. `offset` is added to the scores."""
        inputs = self._check_score_inputs(FitInputs(X, y, sample_weight, offset))
        if not is_partitioned(X):
            return float(r2_score(y, self.predict(X, offset=offset), sample_weight=sample_weight))
        errors = reduce(add, map_input_partitions(self, inputs, _sum_errors))
        return errors.r2 if errors.total_squares else float(not errors.residual_squares)

    def _encode_target(
        self, y: ArrayLike | None, row_count: int, is_training: bool = False
    ) -> Array:
        target = as_float_vector("y", as_target_vector(self, y), row_count)
        assert target is not None
        return target

    def _set_coef(self, coef: Array, intercept: Array) -> None:
        self.coef_, self.intercept_ = coef[0], intercept
