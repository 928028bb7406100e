"""`partial_fit` of the linear estimators, and the state and conversions that `fit` shares."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.callback import with_callbacks

from steepest.datasets.validation import check_weights
from steepest.errors import warn_caller
from steepest.estimators.base import FitTask
from steepest.estimators.inputs import MatrixInput, as_float_vector, as_matrix
from steepest.estimators.linear_predictor import LinearPredictor, check_column_count
from steepest.kernels.rows import Array
from steepest.linear.online.stream import LinearStream
from steepest.linear.problem import (
    check_offset_outputs,
    create_initial_params,
    encode_targets,
    project_params,
)
from steepest.linear.selection.path import RegularizationPath
from steepest.linear.warm_start import WarmStartState
from steepest.options.linear import LinearOptions


class IncrementalModel(LinearPredictor):
    alpha: Any
    path_: RegularizationPath
    _is_classifier: ClassVar[bool]
    _get_parameter_values: ClassVar[Callable[[dict[str, Any]], tuple[object, ...]]]

    _warm_start_state: WarmStartState | None = None
    _has_offset = False  # in training
    _stream: LinearStream | None = None
    _stream_params: tuple[object, ...] | None = None  # the parameters that configured `_stream`

    def _encode_target(
        self, y: ArrayLike | None, row_count: int, is_training: bool = False
    ) -> Array:
        """Return float targets or class indices. With `is_training`, `y` defines the classes."""
        raise NotImplementedError

    def _resolve_class_weights(self, options: LinearOptions) -> Array | None:
        return None

    def _build_options(self) -> LinearOptions:
        options = LinearOptions(
            **self._select_options(LinearOptions), is_classification=self._is_classifier
        )
        options.check_task(self._is_classifier)
        if message := options.describe_unused_option():
            warn_caller(message)
        return options

    def _convert_offset(self, offset: ArrayLike | None, row_count: int) -> Array | None:
        if offset is None:
            return None
        check_offset_outputs(self._class_count - 1)
        return as_float_vector("offset", offset, row_count)

    def _create_initial_params(self, options: LinearOptions) -> Array:
        rng = np.random.default_rng(options.seed)
        return create_initial_params(options, self._class_count, self.n_features_in_, rng)

    def _fit_chunk(
        self,
        X: MatrixInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
    ) -> None:
        if "_skl_callbacks" in vars(self):
            self._update_observed(X, y, sample_weight, offset)
        else:
            self._update_model(X, y, sample_weight, offset)

    @with_callbacks  # type: ignore[untyped-decorator]
    def _update_observed(
        self,
        X: MatrixInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
    ) -> None:
        task = FitTask(self, "partial_fit", 0, X, y, sample_weight=sample_weight)
        self._update_model(X, y, sample_weight, offset)
        task.notify_end()

    def _update_model(
        self,
        X: MatrixInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
    ) -> None:
        attributes = self.__dict__
        matrix = as_matrix(self, X, reset="coef_" not in attributes)
        row_count = matrix.shape[0]
        target = self._encode_target(y, row_count)
        weights = as_float_vector("sample_weight", sample_weight, row_count)
        offsets = self._convert_offset(offset, row_count)
        parameters, stream = type(self)._get_parameter_values(attributes), self._stream
        try:
            is_reconfigured = stream is None or parameters != self._stream_params
        except ValueError:  # a parameter has been set to an array
            is_reconfigured = True
        if is_reconfigured:
            stream = self._configure_stream()
        assert stream
        if attributes.get("class_weight") is not None:
            weights = self._weight_chunk(stream.options, target, weights)
        if "coef_" in attributes:
            coef = self._get_coef()
            intercept = self._get_intercept(len(coef))
            check_column_count(matrix, coef)
            if is_reconfigured:
                start = project_params(np.column_stack([coef, intercept]), stream.options)
                coef, intercept = start[:, :-1], start[:, -1]
        else:
            start = self._create_initial_params(stream.options)
            coef, intercept = start[:, :-1], start[:, -1]
        target = encode_targets(target, stream.class_count)
        self._set_coef(*stream.fit_chunk(matrix, target, weights, offsets, coef, intercept))
        self._stream, self._stream_params = stream, parameters
        self._warm_start_state = stream.warm_start_state
        self.n_iter_, self.t_ = 1, attributes.get("t_", 1.0) + row_count
        self.history_, self.solver_ = stream.history, stream.solver_name
        self.converged_, self.gap_ = False, math.inf
        self.alpha_, self._has_offset = stream.alpha, offset is not None
        if self.verbose and len(stream.history):
            print(stream.history[-1].format_line())

    def _weight_chunk(
        self, options: LinearOptions, class_indices: Array, weights: Array | None
    ) -> Array:
        if (class_weights := self._resolve_class_weights(options)) is None:
            raise ValueError(
                "class_weight='balanced' needs all the rows, so partial_fit cannot use it. "
                "Pass a dict, such as one from sklearn.utils.compute_class_weight."
            )
        if weights is None:
            return class_weights.take(class_indices)
        check_weights(weights, len(class_indices))
        return np.asarray(class_weights.take(class_indices) * weights)

    def _configure_stream(self) -> LinearStream:
        options = self._build_options()
        options.check_streaming()
        if options.cv is not None:
            warn_caller("cv has no effect on partial_fit, only on fit.")
        self.l1_ratio_ = options.l1_fraction
        if options.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit.")
        if options.solver != "auto":
            warn_caller(f"solver={options.solver!r} has no effect on partial_fit, only on fit.")
        if self._stream is None:
            history = deepcopy(vars(self).get("history_"))
            return LinearStream(options, self._class_count, self._warm_start_state, history)
        self._stream.apply_options(options)
        return self._stream
