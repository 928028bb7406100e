"""The order in which an epoch visits the rows."""

from collections.abc import Iterator

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.kernels.rows import Array
from steepest.kernels.sgd import shuffle_indices

STRATUM_COUNT = 1024
MAX_BUFFER_ROWS = 2**20


def iter_shuffle_buffers(
    dataset: Dataset, batch_size: int, seed: list[int] | None
) -> Iterator[tuple[InMemoryDataset, Array]]:
    """Yield in-memory rows and their order, covering each row once. `seed=None` does not shuffle.

    An in-memory dataset is one buffer. Otherwise each buffer takes a short range of rows from every
    stratum, so that it is a representative sample even if the dataset is sorted.
    """
    if isinstance(dataset, InMemoryDataset):
        yield dataset, _create_order(dataset.row_count, seed)
        return
    buffer_size = max(batch_size, min(int(dataset.max_resident_rows) // 2, MAX_BUFFER_ROWS))
    buffer_count = -(-dataset.row_count // buffer_size)
    remainder = np.empty(0, np.int64)  # an incomplete batch joins the next buffer
    for number, assigned in enumerate(_assign_row_ranges(dataset.row_count, buffer_count, seed), 1):
        indices = np.sort(np.concatenate([remainder, assigned]))
        order = _create_order(len(indices), seed and [*seed, number])
        used_count = len(indices) - len(indices) % batch_size * (number < buffer_count)
        remainder = indices[order[used_count:]]
        if used_count:
            yield dataset.take_rows(indices), order[:used_count]


def _create_order(row_count: int, seed: list[int] | None) -> Array:
    order = np.arange(row_count, dtype=np.int64)
    if seed:
        shuffle_indices(order, np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    return order


def _assign_row_ranges(
    row_count: int, buffer_count: int, seed: list[int] | None
) -> Iterator[Array]:
    stratum_count, rng = STRATUM_COUNT if seed else 1, np.random.default_rng(seed)
    buffer_order = rng.permutation(buffer_count) if seed else np.arange(buffer_count)
    shifts = rng.integers(buffer_count, size=stratum_count) if seed else 0
    range_count = stratum_count * buffer_count
    for index in buffer_order:
        ranges = np.arange(stratum_count) * buffer_count + (index + shifts) % buffer_count
        starts, stops = ranges * row_count // range_count, (ranges + 1) * row_count // range_count
        yield np.concatenate(list(map(np.arange, starts, stops, strict=True)))
