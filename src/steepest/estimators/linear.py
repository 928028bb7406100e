"""Training that the regressor and the classifier share: `fit` and `compute_path`."""

from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from inspect import signature
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.callback import with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metadata_routing import MetadataRouter

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.matrix import as_vector, sum_duplicate_entries
from steepest.datasets.partitions import Partitions
from steepest.datasets.validation import check_matrix
from steepest.errors import warn_caller
from steepest.estimators.base import Attributes, FitTask, rollback_on_error
from steepest.estimators.incremental import IncrementalModel
from steepest.estimators.inputs import (
    FitInputs,
    MatrixInput,
    as_float_vector,
    as_initial_params,
    as_matrix,
    check_unmasked,
)
from steepest.estimators.partitioned_input import build_partitioned_dataset, is_partitioned
from steepest.estimators.splitters import attach_groups, list_split_indices
from steepest.kernels.rows import Array
from steepest.linear.fitting import fit_linear
from steepest.linear.gram import AugmentedGram
from steepest.linear.problem import Problem, check_rows, prepare_problem
from steepest.linear.selection.path import RegularizationPath
from steepest.linear.selection.selector import PenaltySelector, compute_path
from steepest.optimize.history import Epoch
from steepest.optimize.loop import Callback
from steepest.options.domains import Integer, Number, NumberList
from steepest.options.linear import LinearOptions


class FitArguments(NamedTuple):
    """The arguments of `fit` that are not part of `FitInputs`."""

    coef_init: ArrayLike | None
    intercept_init: ArrayLike | None
    callback: Callback | None
    groups: ArrayLike | None


class LinearModel(IncrementalModel):
    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if LinearModel in cls.__bases__:
            cls._get_parameter_values = itemgetter(*signature(cls).parameters)

    def fit(
        self,
        X: MatrixInput,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        X_val: MatrixInput | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        offset_val: ArrayLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Fit the model, and return it. A call that raises leaves the estimator unchanged.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (rows, columns)
            It may be a Dask array or frame, and then so may the vectors.
        y : array of shape (rows,)
        coef_init, intercept_init : arrays, optional
            The initial parameters.
        sample_weight : array of shape (rows,), optional
        offset : array of shape (rows,), optional
            A known term added to each row's score, such as a log exposure.
        groups : array of shape (rows,), optional
            For choosing the penalty: a splitter's groups, or labels that no fold may divide.
        X_val, y_val, sample_weight_val, offset_val : optional
            A validation set, scored after each epoch. `early_stopping` acts on the score.
        callback : function, optional
            Called with an `Epoch` after each epoch. Returning True stops the fit.
        """
        with rollback_on_error(self), ExitStack() as scope:
            training = FitInputs(X, y, sample_weight, offset)
            validation = FitInputs(X_val, y_val, sample_weight_val, offset_val)
            self._fit_inputs(
                training,
                validation,
                FitArguments(coef_init, intercept_init, callback, groups),
                scope,
            )
        return self

    def compute_path(
        self,
        X: MatrixInput,
        y: ArrayLike,
        alphas: int | ArrayLike = 100,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> RegularizationPath:
        """Fit this model for a sequence of penalty strengths. The estimator is left unchanged.

        `alphas` are the strengths, or their number. A number spaces them logarithmically, down
        from the strength at which every penalised coefficient is zero or, for "l2", nearly so.
        """
        (Integer() | NumberList(Number())).check_value("alphas", alphas)
        with ExitStack() as scope:
            training = FitInputs(X, y, sample_weight, offset)
            problem = copy(self)._build_problem(training, FitInputs(None, None), scope)
            problem.options.check_path()
            values: Any = alphas
            path = compute_path(problem, int(values) if alphas in Integer() else list(values))
        if count := np.count_nonzero(~path.converged):
            message = f"{count} of the path's {len(path.alphas)} fits did not converge."
            warn_caller(f"{message} See its converged and gaps.", ConvergenceWarning)
        return path

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the metadata routing, which requests the validation set and offsets by default."""
        request = self._get_metadata_request()
        request.fit.add_auto_request("X_val", "y_val", "sample_weight_val", "offset_val")
        for method in request.fit, request.partial_fit, request.score:
            method.add_auto_request("offset")
        return self._add_callback_routing(MetadataRouter(owner=self).add_self_request(request))

    def _check_score_inputs(self, inputs: FitInputs) -> FitInputs:
        for name, values in inputs._asdict().items():
            check_unmasked(name, values)
        if self._has_offset and inputs.offset is None:
            warn_caller(
                "The model was fitted with an offset, but is scored without one. Pass offset= to"
                " score. For cross-validation, call"
                " sklearn.set_config(enable_metadata_routing=True), and pass it in params."
            )
        return inputs

    def _learn_targets(self, partitions: Partitions[FitInputs]) -> None:
        """Collect what `_encode_target` requires from all partitions."""

    def _check_holdout(self, dataset: Dataset) -> None:
        """Check that early stopping can split `dataset`."""

    @with_callbacks  # type: ignore[untyped-decorator]
    def _fit_inputs(
        self, training: FitInputs, validation: FitInputs, arguments: FitArguments, scope: ExitStack
    ) -> None:
        problem = self._build_problem(training, validation, scope)
        options, is_fitted = problem.options, "coef_" in vars(self)
        start = self._build_start(options, arguments, options.warm_start and is_fitted)
        is_resumed = (
            options.warm_start and is_fitted and all(value is None for value in arguments[:2])
        )
        self.__dict__.pop("path_", None)
        gram = None
        if options.selects_penalty or (options.cv is not None and not options.uses_sgd):
            problem, warm_start, gram = self._select_penalty(problem, training, arguments.groups)
            is_cold = start is not None or arguments.callback or problem.validation
            options, start = problem.options, start if is_cold else warm_start
        elif options.cv is not None or arguments.groups is not None:
            name = "groups" if options.cv is None else "cv"
            warn_caller(f"{name} has no effect. It applies with alpha='auto'.")
        X, y, weights, _ = training
        X_val, y_val, *_ = validation
        task = FitTask(
            self, "fit", options.max_iter, X, y, sample_weight=weights, X_val=X_val, y_val=y_val
        )
        callback = task.combine_callbacks(arguments.callback, self._get_epoch_attributes)
        fit = fit_linear(
            problem, start, callback, deepcopy(self._warm_start_state) if is_resumed else None, gram
        )
        self._set_coef(np.ascontiguousarray(fit.params[:, :-1]), fit.params[:, -1].copy())
        self.n_iter_, self.alpha_ = len(fit.history) - 1, options.alpha
        self.l1_ratio_, self._has_offset = options.l1_fraction, training.offset is not None
        previous_t = vars(self).get("t_", 1.0) if is_resumed else 1.0
        self.t_: float = previous_t + self.n_iter_ * problem.dataset.row_count
        self.history_, self.solver_ = fit.history, fit.solver_name
        self.converged_, self.gap_ = bool(fit.termination.converged), float(fit.termination.gap)
        self._warm_start_state, self._stream = fit.warm_start_state, None
        task.notify_end()
        if self.verbose:
            print(fit.termination.message)
        if fit.termination.warning:
            warn_caller(fit.termination.warning, ConvergenceWarning)

    def _select_penalty(
        self, problem: Problem, training: FitInputs, groups: ArrayLike | None
    ) -> tuple[Problem, Array | None, AugmentedGram | None]:
        """Set `path_`. Return the problem with the best penalty, a start and any Gram matrix."""
        indices, options, grouped = (
            list_split_indices(problem, training, groups),
            problem.options,
            problem,
        )
        if groups is not None and indices is None:
            grouped = replace(problem, dataset=attach_groups(problem.dataset, groups, options.seed))
        selector = PenaltySelector(grouped, False, indices)
        best = selector.select_penalty()
        self.path_ = selector.build_path(best.l1_fraction)
        if self.verbose:
            method, loss = selector.estimator.description, best.estimate.loss
            print(f"Chose alpha={best.alpha:.3g} by {method}, with a held-out loss of {loss:.4g}.")
        problem = problem.fix_penalty(best.alpha, best.l1_fraction)
        return problem, selector.get_start(best), selector.get_gram()

    def _get_epoch_attributes(self, epoch: Epoch) -> Attributes:
        params = np.reshape(epoch.params, (-1, self.n_features_in_ + 1)).copy()
        return {
            "coef_": params[:, :-1] if self._class_count else params[0, :-1],
            "intercept_": params[:, -1],
        }

    def _build_problem(
        self, training: FitInputs, validation: FitInputs, scope: ExitStack
    ) -> Problem:
        options, validation_set = self._build_options(), None
        dataset = self._build_dataset(training, options, scope, is_training=True)
        if any(value is not None for value in validation):
            if validation.X is None or validation.y is None:
                raise ValueError("A validation set needs both X_val and y_val.")
            if (training.offset is None) != (validation.offset is None):
                raise ValueError(
                    "With a validation set, pass both offset and offset_val, or neither."
                )
            try:
                check_matrix(
                    validation_set := self._build_dataset(
                        validation, options, scope, is_training=False
                    )
                )
            except ValueError as error:
                raise ValueError(f"In the validation set: {error}") from error
        elif options.early_stopping:
            self._check_holdout(dataset)
        class_weights = self._resolve_class_weights(options)
        names = vars(self).get("feature_names_in_")
        names = None if names is None else list(names)
        return prepare_problem(
            dataset, options, self._class_count, class_weights, validation_set, names
        )

    def _build_dataset(
        self, inputs: FitInputs, options: LinearOptions, scope: ExitStack, is_training: bool
    ) -> Dataset:
        if is_partitioned(inputs.X):
            build_partition = partial(LinearModel._build_partition, options=options)
            learn_targets = self._learn_targets if is_training else None
            return build_partitioned_dataset(
                self, inputs, scope, build_partition, learn_targets, is_training
            )
        X = as_matrix(self, inputs.X, reset=is_training)
        return self._build_partition(inputs._replace(X=X), 0, options, is_training)

    def _build_partition(
        self, inputs: FitInputs, first_row: int, options: LinearOptions, is_training: bool = False
    ) -> InMemoryDataset:
        row_count = inputs.X.shape[0]
        y = self._encode_target(inputs.y, row_count, is_training)
        weights = as_float_vector("sample_weight", inputs.sample_weight, row_count)
        offset = self._convert_offset(inputs.offset, row_count)
        check_rows(row_count, y, weights, offset, options, first_row)
        X = sum_duplicate_entries(inputs.X)
        return InMemoryDataset(
            X, as_vector(y), as_vector(weights), as_vector(offset), options.n_jobs
        )

    def _build_start(
        self, options: LinearOptions, arguments: FitArguments, is_warm: bool
    ) -> Array | None:
        coef, intercept, *_ = arguments
        if not options.fit_intercept and intercept is not None and np.any(intercept):
            raise ValueError(
                "intercept_init needs fit_intercept=True. Use offset for a fixed term."
            )
        names = "coef_init", "intercept_init"
        if is_warm and coef is None:
            coef, names = self._get_coef(), ("warm_start's coef_", "warm_start's intercept_")
        if is_warm and intercept is None:
            intercept = self.intercept_
        if coef is None and intercept is None:
            return None
        start = self._create_initial_params(options)
        for name, value, target in zip(
            names, (coef, intercept), (start[:, :-1], start[:, -1]), strict=True
        ):
            if value is not None:
                target[:] = as_initial_params(name, value, target.shape)
        return start
