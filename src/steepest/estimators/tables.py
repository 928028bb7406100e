"""`TableRegressor` and `TableClassifier`: `fit_table` behind scikit-learn's interface."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from steepest.datasets.validation import check_length, check_vector
from steepest.errors import ResultWarning, warn_caller
from steepest.estimators.base import rollback_on_error
from steepest.estimators.inputs import as_float_vector, as_target_vector
from steepest.estimators.labels import (
    check_class_count,
    encode_labels,
    get_class_indices,
    resolve_stream_classes,
)
from steepest.estimators.table_inputs import append_columns, as_row_weights, as_table, label_folds
from steepest.estimators.table_parameters import declare_parameters
from steepest.kernels.rows import Array
from steepest.linear.prediction import apply_inverse_link, compute_probabilities
from steepest.options.losses import LOSS_REGISTRY
from steepest.options.reading import ReadOptions
from steepest.options.tables import CLASSIFICATION, REGRESSION
from steepest.readers.categorical import find_level_indices
from steepest.tables.fitting import fit_table
from steepest.tables.model import TableModel
from steepest.tables.streaming import TableStream


class TableEstimator(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[str]
    model_: TableModel
    _stream: TableStream

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to a pandas, Polars or Arrow table, or to an array. `groups` is a `group_column`."""
        with rollback_on_error(self):
            table, options = as_table(self, X, reset=True), self._get_options()
            if len(table) == 1:
                raise ValueError("A fit needs more than 1 sample.")
            labels, weights = as_target_vector(self, y), as_row_weights(sample_weight, len(table))
            if weights is not None and not weights.any():
                raise ValueError("Every sample_weight is zero.")
            target = self._encode_target(labels, len(table), weights)
            if not isinstance(options.get("cv", 0), Integral):
                groups = label_folds(options["cv"], labels, groups)
                options["cv"] = len(np.unique(groups))
            columns = {"target": target, "weight": weights, "group_column": groups}
            table, options = append_columns(table, columns, options, getattr(y, "name", None))
            if self._task == CLASSIFICATION:  # so that labels that differ in case stay distinct
                declared = ReadOptions(categorical=options.get("categorical", ())).categorical
                options["categorical"] = (*declared, options["target"])
            with warnings.catch_warnings(action="ignore", category=ResultWarning):
                fit = fit_table(table, task=self._task, **options)
            self.model_, self._stream = fit, TableStream(fit.warm_start_state)
            self.alpha_ = fit.options.alpha if fit.options.penalty else 0.0
            self.converged_, self.n_iter_ = fit.converged, len(fit.history) - 1
        if fit.warning:
            warn_caller(fit.warning, ConvergenceWarning)
        return self

    def format_summary(self) -> str:
        """Return the coefficients as a text table, with any standard errors."""
        check_is_fitted(self)
        return self.model_.format_summary()

    def compute_contributions(self, X: Any) -> dict[str, Array]:
        """Map each column, interaction and "intercept" to its part of each row's score.

        The parts add up to a classifier's `decision_function`, or to a regressor's prediction
        before any log link.
        """
        parts = self._apply_model(TableModel.compute_contributions, X)
        *names, intercept = parts
        ordered = {name: self._order_scores(parts[name], 0) for name in names}
        return ordered | {intercept: self._order_scores(parts[intercept], -np.inf)}

    def _order_scores(self, scores: Array, fill_value: float) -> Array:
        """Convert the model's scores to the estimator's classes, with `fill_value` for others."""
        return scores

    def _get_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params().items() if value is not None}

    def _encode_target(self, y: Array, row_count: int, weights: Array | None) -> Array | pa.Array:
        raise NotImplementedError

    def _compute_scores(self, X: Any) -> Array:
        return self._apply_model(TableModel.compute_scores, X)

    def _apply_model[T](self, method: Callable[..., T], X: Any) -> T:
        check_is_fitted(self)
        options = {name: getattr(self, name) for name in ("decimal", "date_order", "threads")}
        return method(self.model_, as_table(self, X, reset=False), **options)

    def _update_model(
        self, table: pa.Table, y: Array, sample_weight: ArrayLike | None, classes: tuple[str, ...]
    ) -> None:
        if "model_" not in vars(self):
            self._stream = TableStream()
        weights, model = as_row_weights(sample_weight, len(table)), vars(self).get("model_")
        self.model_ = self._stream.fit_table(model, table, y, weights, classes, self._get_options())
        options = self._stream.options
        self.alpha_ = options.alpha if options.penalty else 0.0
        self.converged_, self.n_iter_ = False, 1


@declare_parameters(omit=("positive_class", "threshold", "class_weight", "multi_class"))
class TableRegressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """A regression on a raw table, with text, categories, dates and missing values.

    The parameters are the options of `fit_table`, and `None` selects its default.

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    model_ : TableModel
        The terms, coefficients and any standard errors. After `fit`, it is a `TableFit`.
    alpha_, converged_, n_iter_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import pandas as pd
    >>> houses = pd.DataFrame({"area": [50, 70, 60, 90], "town": ["a", "a", "b", "b"]})
    >>> model = TableRegressor(penalty="none").fit(houses, [100, 140, 130, 190])
    >>> model.predict(pd.DataFrame({"area": [80], "town": ["b"]})).round(6)
    array([170.])
    """

    _task = REGRESSION

    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Update the model with one chunk of rows. New levels and words get terms of their own."""
        with rollback_on_error(self):
            table = as_table(self, X, reset="model_" not in vars(self))
            target = self._encode_target(as_target_vector(self, y), len(table), None)
            self._update_model(table, target, sample_weight, ())
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's prediction."""
        scores = self._compute_scores(X)
        return apply_inverse_link(self.model_.loss, scores)

    def _encode_target(self, y: Array, row_count: int, weights: Array | None) -> Array:
        target = as_float_vector("y", y, row_count)
        assert target is not None
        check_vector("y", target, row_count)
        return target


def _has_probabilities(classifier: TableClassifier) -> bool:
    spec = LOSS_REGISTRY.get(vars(classifier)["loss"] or "log_loss")
    return bool(spec and spec.has_probabilities)


@declare_parameters(omit=("exposure", "quantile", "power"))
class TableClassifier(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """A classifier of a raw table, with text, categories, dates and missing values.

    The parameters are the options of `fit_table`, and `None` selects its default.

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    classes_ : ndarray
    model_ : TableModel
        The terms, coefficients and any standard errors. After `fit`, it is a `TableFit`.
    alpha_, converged_, n_iter_, n_features_in_, feature_names_in_
    """

    _task = CLASSIFICATION
    classes_: Array

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Update the model with one chunk of rows. The first call must list all `classes`."""
        with rollback_on_error(self):
            is_first = "model_" not in vars(self)
            self.classes_ = resolve_stream_classes(None if is_first else self.classes_, classes)
            table, labels = as_table(self, X, reset=is_first), as_target_vector(self, y)
            check_length("y", labels, len(table))
            indices, names = get_class_indices(self.classes_, labels), self._get_class_names()
            if not is_first:
                indices = get_class_indices(np.sort(order := self._get_class_indices()), indices)
                indices = order.argsort()[indices]
            self._update_model(table, indices, sample_weight, tuple(names.to_pylist()))
        return self

    def decision_function(self, X: Any) -> Array:
        """Return a score for each class or, with two classes, one that favours `classes_[1]`."""
        return self._order_scores(self._compute_scores(X), -np.inf)

    def predict(self, X: Any) -> Array:
        """Return each row's most likely class, or the one that `threshold` selects."""
        scores = self._compute_scores(X)
        return np.asarray(
            self.classes_[self._get_class_indices()[self.model_.scorer.predict_indices(scores)]]
        )

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of `classes_`."""
        scores, model = self._compute_scores(X), self.model_
        return self._order_classes(
            compute_probabilities(model.loss, scores, model.one_versus_rest), 0
        )

    def _encode_target(self, y: Array, row_count: int, weights: Array | None) -> pa.Array:
        check_length("y", y, row_count)
        classes, indices = encode_labels(y)
        self.classes_ = classes
        check_class_count(classes[np.bincount(indices, weights) > 0])
        return pa.DictionaryArray.from_arrays(indices, self._get_class_names())

    def _get_class_names(self) -> pa.Array:
        return pa.array(map(str, self.classes_.tolist()), pa.string())

    def _get_class_indices(self) -> Array:
        """Return the index in `classes_` of each of the model's classes."""
        return find_level_indices(
            pa.array(self.model_.classes), self._get_class_names().to_pylist()
        )

    def _order_scores(self, scores: Array, fill_value: float) -> Array:
        if len(self.model_.params) == 1:
            scores = np.column_stack([-scores, scores])
        scores = self._order_classes(scores, fill_value)
        return scores[:, 1] if scores.shape[1] == 2 else scores

    def _order_classes(self, values: Array, fill_value: float) -> Array:
        """A class whose rows all have zero weight is not in the model."""
        out = np.full((len(values), len(self.classes_)), float(fill_value))
        out[:, self._get_class_indices()] = values
        return out
