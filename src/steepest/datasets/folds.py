"""Cross-validation folds that are a function of each row, and so need no copy of the rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.splitting import find_key_boundaries, hash_integers
from steepest.errors import OptionError, OptionName
from steepest.formatting import format_count
from steepest.kernels.rows import Array

DEFAULT_FOLD_COUNT = 5


@dataclass(frozen=True)
class Folds:
    """Fold i tests on the rows labelled i, and trains on the others.

    If `is_sequential`, it trains only on the rows with a lower label, which may be -1.
    """

    count: int
    label_rows: Callable[[InMemoryDataset], Array]
    is_sequential: bool = False

    def select_training_rows(self, dataset: Dataset, index: int) -> Dataset:
        """Return `dataset` with zero weight on the other rows."""

        def mask_rows(partition: InMemoryDataset) -> InMemoryDataset:
            labels = self.label_rows(partition)
            row_mask = labels < index if self.is_sequential else labels != index
            return partition.replace_vectors(weights=partition.get_row_weights() * row_mask)

        return dataset.map_lazily(mask_rows)


def create_folds(
    dataset: Dataset,
    count: int | None,
    seed: int,
    class_count: int = 0,
    is_sequential: bool = False,
) -> Folds:
    """Split by ranges of the rows' `split_keys`, or else at random, stratified by class.

    The folds do not depend on the partitions. With no `count`, there are five, or as many as the
    rows allow.
    """
    if not dataset.sum_partitions(lambda partition: [len(partition.split_keys)])[0]:
        return _create_random_folds(dataset, count, seed, class_count)
    range_count = (count or DEFAULT_FOLD_COUNT) + is_sequential
    keys = dataset.partitions.map_partitions(lambda partition: partition.split_keys)
    boundaries = find_key_boundaries(keys, np.arange(1, range_count) / range_count)
    noun = "time" if is_sequential else "group"
    available_count = len(boundaries) + (not is_sequential)
    count = _check_count(count, available_count, format_count(len(boundaries) + 1, noun))
    return Folds(
        count,
        lambda p: boundaries.searchsorted(p.split_keys, "right") - is_sequential,
        is_sequential,
    )


def _check_count(count: int | None, max_count: int, available: str) -> int:
    if (count or 2) > max_count:
        raise OptionError(
            t"{OptionName('cv', count or ...)} needs {count or 2} folds, which is more than the"
            t" {available} for training can fill."
        )
    return count or min(DEFAULT_FOLD_COUNT, max_count)


def _create_random_folds(dataset: Dataset, count: int | None, seed: int, class_count: int) -> Folds:
    def count_strata(partition: InMemoryDataset) -> tuple[int, Array]:
        strata = _get_strata(partition, class_count)
        return partition.first_row, np.bincount(strata, minlength=max(class_count, 1) + 1)

    first_rows, sizes = zip(
        *dataset.partitions.map_partitions(count_strata).gather_results(), strict=True
    )
    counts = np.array(sizes)
    row_count = int(counts[:, :-1].sum())
    count = _check_count(count, row_count, format_count(row_count, "row"))
    # The position of each partition's first row of each stratum, if rows were sorted by stratum.
    starts = (counts.T.cumsum() - counts.T.ravel()).reshape(counts.T.shape).T
    starts_by_row = dict(zip(first_rows, starts, strict=True))
    return Folds(count, partial(_label_random_rows, starts_by_row, class_count, count, seed))


def _get_strata(partition: InMemoryDataset, class_count: int) -> Array:
    """Return the class indices, or zeros. Rows of zero weight are the last stratum."""
    strata = partition.y if class_count else np.zeros(partition.row_count)
    return np.where(partition.get_row_weights() > 0, strata, max(class_count, 1)).astype(np.int32)


def _label_random_rows(
    starts: Mapping[int, Array], class_count: int, count: int, seed: int, partition: InMemoryDataset
) -> Array:
    """Deal each run of `count` rows of a stratum to all the folds, from a random first fold."""
    strata = _get_strata(partition, class_count)
    order = strata.argsort(kind="stable")
    ranks = np.arange(len(order)) - strata[order].searchsorted(strata[order])
    positions = np.empty(len(order), np.uint64)
    positions[order] = starts[partition.first_row][strata[order]] + ranks
    shifts = hash_integers(positions // count, seed) % count
    return np.asarray((positions + shifts) % count, np.intp)
