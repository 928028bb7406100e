"""Dask arrays and data frames, as partitions and as lazy results."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute, get_scheduler
from dask.delayed import delayed
from dask.multiprocessing import get as get_in_processes

from steepest.datasets.memory_limits import parse_memory_limit
from steepest.datasets.partitions import Partitions
from steepest.datasets.spilling_executor import SpillingExecutor
from steepest.estimators.inputs import is_dask_collection
from steepest.kernels.rows import Array
lazy from steepest.datasets.dask_executor import DaskExecutor

type BlockFunction = Callable[[object, Any], Array]


def select_executor(scope: ExitStack, n_jobs: int | None) -> SpillingExecutor | DaskExecutor:
    """Use the workers of the client that `dask.compute` would use, or else this process."""
    client: Any = getattr(get_scheduler(), "__self__", None)
    if hasattr(client, "scheduler_info"):
        return DaskExecutor(client)
    return scope.enter_context(SpillingExecutor(parse_memory_limit(None), n_jobs))


def compute_partitions(
    executor: SpillingExecutor | DaskExecutor, collections: list[object]
) -> list[Partitions[Array]]:
    """Compute the collections in one graph, so that a shared shuffle leaves their rows aligned."""
    blocks = [_list_delayed_blocks(_merge_column_chunks(collection)) for collection in collections]
    all_blocks = [*group for group in blocks]
    if isinstance(executor, SpillingExecutor):
        scheduler = (
            "threads" if get_scheduler() is get_in_processes else None
        )  # it is process-local
        store_value = delayed(executor.store_value, pure=False, name="steepest-put")
        handles = iter(compute(*map(store_value, all_blocks), scheduler=scheduler))
    else:
        handles = iter(executor.client.compute(all_blocks, optimize_graph=False))
    return [Partitions.from_values(executor, [next(handles) for _ in group]) for group in blocks]


def map_blocks_lazily(
    function: BlockFunction, X: Any, offset: object, example_row: object
) -> da.Array:
    """Apply `function` to each block of X and its offsets. `example_row` gives the dtype."""
    _reject_query_planning()  # the result is an array, even if X is a frame
    X, meta = _merge_column_chunks(X), function(example_row, None if offset is None else 0.0)[:0]
    lengths = X.chunks[0] if isinstance(X, da.Array) else (np.nan,) * X.npartitions
    blocks, offsets = _list_delayed_blocks(X), _split_offset(offset, X, lengths)
    apply_task = delayed(_BlockTask.apply_to, pure=False, name="steepest-predict")
    task = delayed(_BlockTask(function, meta), traverse=False)
    arrays = [
        da.from_delayed(apply_task(task, block, block_offset), (length, *meta.shape[1:]), meta=meta)
        for block, block_offset, length in zip(blocks, offsets, lengths, strict=True)
    ]
    result: da.Array = da.concatenate(arrays)
    return result


@dataclass
class _BlockTask:
    function: BlockFunction
    empty_result: Array

    def apply_to(self, X: Array, offset: object) -> Array:
        return self.function(X, offset) if X.shape[0] else self.empty_result


def _split_offset(offset: Any, X: Any, lengths: tuple[float, ...]) -> list[object]:
    if offset is None or isinstance(offset, Real):
        return [offset] * len(lengths)
    if not np.isnan(lengths).any() and (
        isinstance(offset, da.Array) or not is_dask_collection(offset)
    ):
        offset = da.asarray(offset if is_dask_collection(offset) else np.asarray(offset)).rechunk(
            (lengths,)
        )
    if not is_dask_collection(offset) or offset.npartitions != X.npartitions:
        raise ValueError("X's blocks have unknown lengths, so offset must have the same blocks.")
    return _list_delayed_blocks(offset)


def _reject_query_planning() -> None:
    if da.array_expr_enabled():  # those arrays have neither `to_delayed` nor `from_delayed`
        raise ValueError(
            "Steepest cannot read or return Dask arrays under array.query-planning=True. Set that"
            " option to False before importing dask.array."
        )


def _merge_column_chunks(values: object) -> object:
    if not isinstance(values, da.Array):
        return values
    _reject_query_planning()
    return values.rechunk({1: -1}) if values.ndim == 2 else values


def _list_delayed_blocks(collection: Any) -> list[object]:
    """Dask's optimiser would duplicate the shared work for each selection from a frame."""
    blocks = collection.to_delayed(optimize_graph=False)
    return list(blocks.flat if isinstance(blocks, np.ndarray) else blocks)
