"""Linear classification."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from steepest.datasets.dataset import Dataset
from steepest.datasets.partitions import Partitions
from steepest.datasets.validation import check_length
from steepest.estimators.base import rollback_on_error
from steepest.estimators.docstrings import document_parameters
from steepest.estimators.inputs import FitInputs, MatrixInput, as_target_vector
from steepest.estimators.labels import (
    check_class_count,
    encode_labels,
    find_classes,
    get_class_indices,
    resolve_stream_classes,
)
from steepest.estimators.linear import LinearModel
from steepest.estimators.partitioned_input import (
    accept_partitions,
    is_partitioned,
    map_input_partitions,
)
from steepest.kernels.rows import Array
from steepest.linear.prediction import (
    compute_log_probabilities,
    compute_probabilities,
    predict_class_indices,
)
from steepest.linear.problem import resolve_class_weights
from steepest.options.linear import LinearOptions
from steepest.options.losses import LOSS_REGISTRY


def _has_probabilities(classifier: SGDClassifier) -> bool:
    if classifier.loss not in [
        name for name, spec in LOSS_REGISTRY.items() if spec.has_probabilities
    ]:
        raise AttributeError(
            f"probability estimates are not available for loss={classifier.loss!r}"
        )
    return True


def _sum_correct_weights(classifier: SGDClassifier, inputs: FitInputs) -> tuple[float, float]:
    weights, y = inputs.get_row_weights(), as_target_vector(classifier, inputs.y)
    return weights @ (classifier.predict(inputs.X, offset=inputs.offset) == y), weights.sum()


@document_parameters(LinearOptions, is_classification=True)
class SGDClassifier(ClassifierMixin, LinearModel):  # type: ignore[misc]
    """A linear classifier that reaches its optimum on unscaled columns, with no tuning.

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1, columns) for two classes, or else (classes, columns)
    intercept_ : ndarray of shape (1,) or (classes,)
    <attributes>

    Examples
    --------
    >>> model = SGDClassifier().fit([[150], [160], [180], [190]], ["short"] * 2 + ["tall"] * 2)
    >>> model.predict([[185]]).tolist()
    ['tall']
    """

    _is_classifier = True
    multi_class: str
    classes_: Array

    def __init__(
        self,
        loss: str = "hinge",
        *,
        epsilon: float = 0.1,
        multi_class: str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        penalty: str | None = "l2",
        alpha: float | ArrayLike = 1e-4,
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
        self._store_parameters(locals())

    def partial_fit(
        self,
        X: MatrixInput,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Update the model with one chunk of rows. The first call must list all `classes`."""
        if "coef_" in vars(self):
            resolve_stream_classes(self.classes_, classes)
            self._fit_chunk(X, y, sample_weight, offset)
            return self
        with rollback_on_error(self):
            self.classes_ = resolve_stream_classes(None, classes)
            self._fit_chunk(X, y, sample_weight, offset)
        return self

    @accept_partitions
    def decision_function(self, X: MatrixInput, *, offset: ArrayLike | None = None) -> Array:
        """Return a score for each class or, with two classes, one that favours `classes_[1]`."""
        scores = self._compute_scores(X, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @accept_partitions
    def predict(self, X: MatrixInput, *, offset: ArrayLike | None = None) -> Array:
        """Return the class with the highest score for each row."""
        indices = predict_class_indices(self._compute_scores(X, offset), self.n_jobs)
        return np.asarray(self.classes_).take(indices)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    @accept_partitions
    def predict_proba(self, X: MatrixInput, *, offset: ArrayLike | None = None) -> Array:
        """Return each row's class probabilities, for "log_loss" and "modified_huber"."""
        scores = self._compute_scores(X, offset)
        return compute_probabilities(self.loss, scores, self.multi_class == "ovr", self.n_jobs)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    @accept_partitions
    def predict_log_proba(self, X: MatrixInput, *, offset: ArrayLike | None = None) -> Array:
        """Return the logarithm of `predict_proba`, which stays finite where that underflows."""
        return compute_log_probabilities(
            self.loss, self._compute_scores(X, offset), self.multi_class == "ovr"
        )

    def score(
        self,
        X: MatrixInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> float:
        """Return the weighted accuracy. `offset` is added to the scores."""
        inputs = self._check_score_inputs(FitInputs(X, y, sample_weight, offset))
        if not is_partitioned(X):
            predictions = self.predict(X, offset=offset)
            return float(accuracy_score(y, predictions, sample_weight=sample_weight))
        sums = map_input_partitions(self, inputs, _sum_correct_weights)
        correct_weight, total_weight = np.sum(sums, axis=0)
        return float(correct_weight / total_weight)

    @property
    def _class_count(self) -> int:
        return len(self.classes_)

    def _encode_target(
        self, y: ArrayLike | None, row_count: int, is_training: bool = False
    ) -> Array:
        labels = as_target_vector(self, y)
        check_length("y", labels, row_count)
        if not is_training:
            return get_class_indices(self.classes_, labels)
        classes, indices = encode_labels(labels)
        self.classes_ = check_class_count(classes)
        return indices

    def _learn_targets(self, partitions: Partitions[FitInputs]) -> None:
        estimator = self._copy_for_workers()
        classes = partitions.map_partitions(
            lambda p: encode_labels(as_target_vector(estimator, p.y))[0]
        )
        self.classes_ = check_class_count(find_classes(np.concatenate(classes.gather_results())))

    def _resolve_class_weights(self, options: LinearOptions) -> Array | None:
        """An unknown key is an error only if a class has no key, since a fold can lack a class."""
        if not isinstance(options.class_weight, Mapping):
            return None
        indices = {label: index for index, label in enumerate(self.classes_.tolist())}
        unknown = [key for key in options.class_weight if key not in indices]
        if unknown and len(options.class_weight) - len(unknown) < len(indices):
            raise ValueError(
                f"class_weight names {unknown}, which are not among the classes {list(indices)}."
            )
        return resolve_class_weights(options, len(indices), indices.get)

    def _check_holdout(self, dataset: Dataset) -> None:
        class_count = self._class_count
        (counts,) = dataset.sum_partitions(
            lambda p: [np.bincount(p.y.astype(int), p.get_row_weights() > 0, class_count)]
        )
        if singletons := self.classes_[counts == 1].tolist():
            raise ValueError(
                f"early_stopping cannot hold out a stratified sample: the classes {singletons} have"
                " only one row."
            )
