"""k-means clustering."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.callback import with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.matrix import MatrixLike, as_vector, sum_duplicate_entries
from steepest.datasets.validation import check_weights
from steepest.errors import warn_caller
from steepest.estimators.base import Attributes, Estimator, FitTask, rollback_on_error
from steepest.estimators.docstrings import document_parameters
from steepest.estimators.inputs import FitInputs, MatrixInput, as_float_vector, as_matrix
from steepest.estimators.partitioned_input import (
    accept_partitions,
    build_partitioned_dataset,
    is_partitioned,
    map_input_partitions,
)
from steepest.kernels.rows import Array
from steepest.kmeans.assignment import assign_labels, compute_all_distances, find_nearest_centers
from steepest.kmeans.fitting import fit_kmeans
from steepest.kmeans.stream import KMeansStream
from steepest.optimize.history import Epoch, History
from steepest.optimize.loop import Callback
from steepest.options.kmeans import KMeansOptions


def _score_partition(model: MiniBatchKMeans, inputs: FitInputs) -> float:
    return model.score(inputs.X, sample_weight=inputs.sample_weight)


@document_parameters(KMeansOptions)
class MiniBatchKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """k-means with greedy k-means++ seeding, split-and-merge swaps and doubling batch sizes.

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, columns)
    labels_ : ndarray of shape (rows,)
        After a fit to Dask input, a lazy Dask array.
    inertia_ : float
        The weighted sum of the rows' squared distances, or of 1 - cos, to their centres.
    history_ : History
        An entry for each step. `params` has the flattened centres. With solver="minibatch", an
        entry for each epoch, and `updates` has each batch while they are few.
    n_iter_, n_steps_ : int
        The number of rows processed, in passes over the data, and the number of steps.
    n_features_in_ : int
    feature_names_in_ : ndarray, if X had column names

    Examples
    --------
    >>> model = MiniBatchKMeans(2, random_state=0).fit([[1], [2], [10], [11]])
    >>> sorted(model.cluster_centers_[:, 0].tolist())
    [1.5, 10.5]
    """

    n_clusters: int
    metric: str
    solver: str
    init: str | ArrayLike | Callable[..., ArrayLike]
    n_init: int | str
    compute_labels: bool
    _stream: KMeansStream | None = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        solver: str = "auto",
        init: str | ArrayLike | Callable[..., ArrayLike] = "k-means++",
        n_init: int | str = "auto",
        init_size: int | None = None,
        batch_size: int | None = None,
        max_iter: int = 100,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        reassignment_ratio: float = 0.01,
        compute_labels: bool = True,
        random_state: int | RandomState | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def fit(
        self,
        X: MatrixInput,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        callback: Callback | None = None,
    ) -> Self:
        """Find the centres. `callback` gets an `Epoch` after each step, and True stops the fit."""
        with rollback_on_error(self), ExitStack() as scope:
            warning = self._fit_inputs(FitInputs(X, None, sample_weight), callback, scope)
        if warning:
            warn_caller(warning, ConvergenceWarning)
        return self

    def partial_fit(
        self, X: MatrixInput, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Move each centre to the mean of all the rows that have been assigned to it.

        Rows are buffered, and the model is not fitted, until there are `n_clusters` of them.
        """
        with rollback_on_error(self):
            self._fit_chunk(X, sample_weight)
        return self

    def fit_predict(
        self,
        X: MatrixInput,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        callback: Callback | None = None,
    ) -> Array:
        """Fit, and return each row's cluster."""
        self.fit(X, sample_weight=sample_weight, callback=callback)
        return self.labels_ if self.compute_labels else self.predict(X)

    def fit_transform(
        self,
        X: MatrixInput,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        callback: Callback | None = None,
    ) -> Array:
        """Fit, and return each row's distance to each centre."""
        return self.fit(X, sample_weight=sample_weight, callback=callback).transform(X)

    @accept_partitions
    def predict(self, X: MatrixInput) -> Array:
        """Return the index of each row's nearest centre."""
        centers = self._get_centers()
        return assign_labels(as_matrix(self, X, reset=False), centers, self.metric, self.n_jobs)

    @accept_partitions
    def transform(self, X: MatrixInput) -> Array:
        """Return each row's distance to each centre."""
        centers = self._get_centers()
        return compute_all_distances(
            as_matrix(self, X, reset=False), centers, self.metric, self.n_jobs
        )

    def score(
        self, X: MatrixInput, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the negated inertia of these rows."""
        check_is_fitted(self)
        if is_partitioned(X):
            return sum(
                map_input_partitions(self, FitInputs(X, None, sample_weight), _score_partition)
            )
        matrix = as_matrix(self, X, reset=False)
        if (
            weights := as_float_vector("sample_weight", sample_weight, matrix.shape[0])
        ) is not None:
            check_weights(weights, matrix.shape[0])
        return -self._compute_labels_and_inertia(matrix, weights)[1]

    def __sklearn_is_fitted__(self) -> bool:
        return "cluster_centers_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    @with_callbacks  # type: ignore[untyped-decorator]
    def _fit_inputs(
        self, inputs: FitInputs, callback: Callback | None, scope: ExitStack
    ) -> str | None:
        """Set the fitted attributes, and return any warning."""
        X = inputs.X
        if is_partitioned(X):
            dataset: Dataset = build_partitioned_dataset(
                self, inputs, scope, MiniBatchKMeans._build_partition
            )
        else:
            dataset = self._build_partition(inputs._replace(X=as_matrix(self, X, reset=True)), 0)
        options = self._build_options()
        task = FitTask(self, "fit", None, X, None, sample_weight=inputs.sample_weight)
        fit = fit_kmeans(
            dataset, options, task.combine_callbacks(callback, self._get_epoch_attributes)
        )
        self.cluster_centers_, self.inertia_, self.history_ = fit.centers, fit.inertia, fit.history
        self.n_iter_, self.n_steps_ = math.ceil(fit.pass_count), fit.step_count
        self.__dict__.pop("labels_", None)
        if self.compute_labels:
            self.labels_: Array = self.predict(X) if is_partitioned(X) else fit.labels
        self._stream = KMeansStream(fit.centers, fit.cluster_weights.copy(), fit.history)
        task.notify_end()
        return fit.termination.warning

    def _get_epoch_attributes(self, epoch: Epoch) -> Attributes:
        return {"cluster_centers_": np.reshape(epoch.params, (self.n_clusters, -1)).copy()}

    @with_callbacks  # type: ignore[untyped-decorator]
    def _fit_chunk(self, X: MatrixInput, sample_weight: ArrayLike | None) -> None:
        matrix = as_matrix(self, X, reset=self._stream is None)
        weights = as_float_vector("sample_weight", sample_weight, matrix.shape[0])
        stream = self._stream = self._stream or KMeansStream(None, None, History())
        if stream.centers is not None:
            centers = self._get_centers()
            if not len(centers) == len(stream.centers) == self.n_clusters:
                raise ValueError(
                    f"n_clusters={self.n_clusters} and the {len(centers)} rows of cluster_centers_"
                    " must"
                    f" match the {len(stream.centers)} centres used by partial_fit. Call fit() to"
                    " reinitialise."
                )
            if not np.array_equal(centers, stream.centers.astype(centers.dtype)):
                stream.centers = centers  # assigned by the user
            stream.centers = stream.centers.astype(float, copy=False)
        task = FitTask(self, "partial_fit", 0, X, None, sample_weight=sample_weight)
        stream.fit_chunk(matrix, weights, self._build_options())
        if stream.centers is not None:
            self.cluster_centers_, self.history_ = (
                stream.centers.astype(matrix.dtype),
                stream.history,
            )
            self.n_steps_ = stream.history[-1].number
            if self.compute_labels:
                self.labels_, self.inertia_ = self._compute_labels_and_inertia(matrix, weights)
            if self.verbose:
                print(stream.history[-1].format_line())
            task.notify_end()

    def _build_partition(self, inputs: FitInputs, first_row: int) -> InMemoryDataset:
        X, row_count = sum_duplicate_entries(inputs.X), inputs.X.shape[0]
        if (
            weights := as_float_vector("sample_weight", inputs.sample_weight, row_count)
        ) is not None:
            check_weights(weights, row_count, first_row)
        return InMemoryDataset(X, weights=as_vector(weights), n_jobs=self.n_jobs)

    def _compute_labels_and_inertia(
        self, X: MatrixLike, weights: Array | None
    ) -> tuple[Array, float]:
        labels, distances = find_nearest_centers(X, self._get_centers(), self.metric, self.n_jobs)
        return labels, float((distances if weights is None else distances * weights).sum())

    def _get_centers(self) -> Array:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        centers = np.asarray(self.cluster_centers_)
        self.__dict__.setdefault("n_features_in_", centers.shape[-1])
        if centers.ndim != 2 or centers.shape[1] != self.n_features_in_ or not len(centers):
            raise ValueError(f"cluster_centers_ must have {self.n_features_in_} columns.")
        return centers

    def _build_options(self) -> KMeansOptions:
        values, init = self._select_options(KMeansOptions), self.init
        is_array = not isinstance(init, str) and not callable(init)
        if is_array:
            if self.n_init not in ("auto", 1):
                warn_caller("n_init has no effect when init is an array.", RuntimeWarning)
            values["n_init"] = 1
        if callable(init):
            rng = check_random_state(values["seed"])
            values["init"] = lambda sample: self._check_init(
                init(sample, self.n_clusters, random_state=rng)
            )
        elif is_array:
            values["init"] = lambda sample: self._check_init(init)
        options = KMeansOptions(**values)
        has_default_ratio = options.reassignment_ratio in (0, KMeansOptions.reassignment_ratio)
        if options.solver == "minibatch" and not has_default_ratio:
            warn_caller("reassignment_ratio has no effect with solver='minibatch'.", RuntimeWarning)
        return options

    def _check_init(self, init: ArrayLike) -> Array:
        centers = check_array(
            init, accept_sparse=True, dtype=np.float64, copy=True, input_name="init"
        )
        if centers.shape != (shape := (self.n_clusters, self.n_features_in_)):
            raise ValueError(
                f"The initial centers have shape {centers.shape}, but must have {shape}."
            )
        return np.asarray(centers.toarray() if hasattr(centers, "toarray") else centers)
