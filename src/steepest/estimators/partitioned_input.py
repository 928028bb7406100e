"""Input that is processed by partition: Dask collections and large memory maps."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from itertools import pairwise
from numbers import Real
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data
lazy import pandas as pd

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import FLOAT_DTYPES, MAX_COPIED_ENTRIES
from steepest.datasets.memory_limits import parse_memory_limit
from steepest.datasets.partitioned import PartitionedDataset
from steepest.datasets.partitions import Partitions
from steepest.datasets.spilling_executor import SpillingExecutor
from steepest.datasets.threads import split_range
from steepest.estimators.base import Estimator
from steepest.estimators.inputs import CHECK_ARRAY_OPTIONS, FitInputs, is_dask_collection
from steepest.kernels.rows import Array
lazy from steepest.estimators.dask_input import (
    compute_partitions,
    map_blocks_lazily,
    select_executor,
)

MEMMAP_WORKING_BYTES = 2**28  # for a solver's row samples and per-row vectors
PARTITION_ENTRIES = 2**20


def is_partitioned(X: object) -> bool:
    """A C-ordered float memory map that fits in memory is treated as an ordinary array."""
    if type(X) is np.ndarray:
        return False
    if not isinstance(X, np.memmap):
        return is_dask_collection(X)
    if (
        X.filename is None
        or X.ndim != 2
        or X.size <= MAX_COPIED_ENTRIES
        or X.dtype.kind not in "biuf"
    ):
        return False
    return not (X.flags.c_contiguous and X.dtype in FLOAT_DTYPES) or X.nbytes > parse_memory_limit(
        None
    )


def build_partitioned_dataset[E: Estimator](
    estimator: E,
    inputs: FitInputs,
    scope: ExitStack,
    build_partition: Callable[[E, FitInputs, int], InMemoryDataset],
    learn_targets: Callable[[Partitions[FitInputs]], None] | None = None,
    reset: bool = True,
) -> PartitionedDataset:
    """`build_partition` converts one partition, given the index of its first row."""
    _check_columns(estimator, inputs.X, reset)
    partitions, first_rows = _align_partitions(inputs, scope, estimator.n_jobs)
    if learn_targets:
        learn_targets(partitions)
    task = partial(build_partition, estimator._copy_for_workers())
    if not is_dask_collection(inputs.X):
        return PartitionedDataset(partitions.map_partitions(task, first_rows), estimator.n_jobs)
    converted = partitions.map_partitions(partial(_convert_matrix, _select_dtype(inputs.X)))
    return PartitionedDataset(
        converted.map_partitions(task, first_rows).persist_results(), estimator.n_jobs
    )


def map_input_partitions[E: Estimator, R](
    estimator: E, inputs: FitInputs, task: Callable[[E, FitInputs], R]
) -> list[R]:
    check_is_fitted(estimator)
    with ExitStack() as scope:
        partitions, _ = _align_partitions(inputs, scope, estimator.n_jobs)
        return partitions.map_partitions(
            partial(task, estimator._copy_for_workers())
        ).gather_results()


def accept_partitions[Method: Callable[..., Array]](method: Method) -> Method:
    """Extend a row-wise method to partitioned input. The result for Dask input is lazy."""

    @wraps(method)
    def dispatch_input(estimator: Estimator, X: Any, **options: ArrayLike | None) -> object:
        if not is_partitioned(X):
            return method(estimator, X, **options)
        check_is_fitted(estimator)
        _check_columns(estimator, X, reset=False)
        offset = options.pop("offset", None)
        task = partial(_call_method, method.__name__, estimator._copy_for_workers(), options)
        if is_dask_collection(X):
            return map_blocks_lazily(task, X, offset, _create_example_row(X, _select_dtype(X)))
        inputs = FitInputs(X, None, None, offset)
        return np.concatenate(
            map_input_partitions(estimator, inputs, lambda _, p: task(p.X, p.offset))
        )

    return cast(Method, dispatch_input)


def _call_method(
    name: str,
    estimator: Estimator,
    options: dict[str, ArrayLike | None],
    X: object,
    offset: ArrayLike | None,
) -> Array:
    return np.asarray(
        getattr(estimator, name)(X, **options, **({} if offset is None else {"offset": offset}))
    )


def _create_example_row(X: Any, dtype: np.dtype) -> object:
    """Return a row of zeros that has the column names of X, if it has any."""
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(f"X must have two dimensions and a known width, not the shape {X.shape}.")
    row = np.zeros((1, X.shape[1]), dtype)
    return pd.DataFrame(row, columns=X.columns) if hasattr(X, "columns") else row


def _check_columns(estimator: Estimator, X: object, reset: bool) -> None:
    validate_data(
        estimator, _create_example_row(X, FLOAT_DTYPES[0]), reset=reset, skip_check_array=True
    )


def _select_dtype(X: Any) -> np.dtype:
    """The dtype is chosen once, because the partitions of a frame may differ."""
    dtypes = X.dtypes if hasattr(X, "columns") else [X.dtype]
    return FLOAT_DTYPES[all(dtype == np.float32 for dtype in dtypes)]


def _convert_matrix(dtype: np.dtype, inputs: FitInputs) -> FitInputs:
    options = CHECK_ARRAY_OPTIONS | {"dtype": dtype}
    return inputs._replace(X=check_array(inputs.X, **options, order="C", input_name="X"))


def _align_partitions(
    inputs: FitInputs, scope: ExitStack, n_jobs: int | None
) -> tuple[Partitions[FitInputs], list[int]]:
    """Split the vectors as X is split. Return the non-empty partitions and their first rows."""
    if is_dask_collection(inputs.X):
        collections = {name: x for name, x in inputs._asdict().items() if is_dask_collection(x)}
        computed = compute_partitions(select_executor(scope, n_jobs), list(collections.values()))
        partitions = dict(zip(collections, computed, strict=True))
    else:
        executor, X = (
            scope.enter_context(SpillingExecutor(MEMMAP_WORKING_BYTES, n_jobs)),
            np.asarray(inputs.X),
        )
        ranges = split_range(len(X), min(len(X), 1 + X.size // PARTITION_ENTRIES))
        partitions = {"X": Partitions.from_values(executor, (X[rows] for rows in ranges))}
    boundaries = _find_boundaries(partitions["X"], inputs.X)
    if not boundaries[-1]:
        raise ValueError("X has no rows.")
    vectors = [
        _split_vector(name, getattr(inputs, name), partitions.get(name), boundaries)
        for name in inputs._fields[1:]
    ]
    non_empty = np.flatnonzero(np.diff(boundaries))
    aligned = partitions["X"].map_partitions(FitInputs, *vectors)
    return aligned.select_partitions(non_empty), boundaries[non_empty].tolist()


def _find_boundaries(partitions: Partitions[Array], collection: object) -> Array:
    lengths = (
        chunks[0] if isinstance(chunks := getattr(collection, "chunks", None), tuple) else [np.nan]
    )
    if np.isnan(lengths).any():
        lengths = partitions.map_partitions(lambda values: values.shape[0]).gather_results()
    return np.cumsum([0, *lengths])


def _split_vector(
    name: str, values: Any, partitions: Partitions[Array] | None, boundaries: Array
) -> Partitions[Array] | list[Any]:
    """`partitions` are those of `values` if it is a Dask collection."""
    if values is None or isinstance(values, Real):
        return [values] * (len(boundaries) - 1)
    current = (
        np.array([0, len(values)]) if partitions is None else _find_boundaries(partitions, values)
    )
    if current[-1] != boundaries[-1]:
        raise ValueError(f"{name} has {current[-1]} rows, but X has {boundaries[-1]}.")
    if partitions is None:
        return np.split(np.asarray(values), boundaries[1:-1])
    return (
        partitions
        if np.array_equal(current, boundaries)
        else _repartition_vector(partitions, current, boundaries)
    )


def _repartition_vector(partitions: Partitions[Array], old: Array, new: Array) -> Partitions[Array]:
    """Build each partition between the boundaries `new` from those of `old` that it overlaps."""

    def slice_concatenation(start: int, stop: int, *pieces: ArrayLike) -> Array:
        return np.concatenate([np.asarray(piece) for piece in pieces])[start:stop]

    handles: list[object] = []
    for start, stop in pairwise(new.tolist()):
        first = min(int(old.searchsorted(start, "right")), len(partitions)) - 1
        overlapping = partitions.inputs[first : max(int(old.searchsorted(stop)), first + 1)]
        arguments = start - old[first], stop - old[first], *(handle for (handle,) in overlapping)
        handles += partitions.executor.persist_tasks(slice_concatenation, [arguments])
    return Partitions.from_values(partitions.executor, handles)
