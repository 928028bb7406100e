"""Seeded hold-out splits that need no more than one partition at a time."""

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.partitions import Partitions
from steepest.errors import OptionError, OptionName
from steepest.formatting import format_count
from steepest.kernels.rows import Array

MAX_RANKED_KEYS = 2**21


def check_holdout_size(row_count: int, fraction: float, option: str) -> None:
    if not 0 < (count := round(row_count * fraction)) < row_count - 1:
        raise OptionError(
            t"{OptionName(option, fraction)} would hold out {count} of"
            t" {format_count(row_count, 'row')}."
        )


def select_holdout_rows(
    first_row: int, row_count: int, fraction: float, seed: int, strata: Array | None = None
) -> Array:
    """Return the hold-out mask of the rows from `first_row` on, stratified by any `strata`."""
    ranks = np.random.default_rng([seed, first_row] if first_row else seed).permutation(row_count)
    if strata is None:
        return ranks < round((first_row + row_count) * fraction) - round(first_row * fraction)
    # Systematic sampling of the rows, sorted by stratum and shuffled within each.
    mask = np.empty(row_count, bool)
    mask[np.lexsort([ranks, strata])] = np.diff(
        np.round((first_row + np.arange(row_count + 1)) * fraction)
    )
    return mask


def hash_integers(values: Array, seed: int) -> Array:
    """Return the SplitMix64 hash of each uint64, which differs for each seed."""
    hashes = values + np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        hashes = (hashes ^ hashes >> shift) * np.uint64(factor)
    return np.asarray(hashes ^ hashes >> 31)


def find_key_boundaries(keys: Partitions[Array], fractions: Array) -> Array:
    """Return increasing keys, below which are about these `fractions` of the rows.

    Each range between boundaries has a row, so there are fewer if too few keys are distinct.
    """
    max_size = MAX_RANKED_KEYS // len(keys) + 2

    def summarize_keys(values: Array) -> Array:
        distinct, counts = np.unique(values, return_counts=True)
        starts = np.arange(0, len(distinct), 1 + len(distinct) // max_size)
        return np.array([distinct[starts], np.add.reduceat(counts, starts)])

    values, counts = np.hstack(keys.map_partitions(summarize_keys).gather_results())
    distinct, ranks = np.unique(values, return_inverse=True)
    counts = np.bincount(ranks, counts)
    if len(distinct) <= len(fractions) + 1:
        return distinct[1:]
    midpoints = (counts.cumsum() - counts / 2) / counts.sum()
    steps = np.arange(1, len(fractions) + 1)
    gaps = np.clip(midpoints.searchsorted(fractions) - steps, 0, len(distinct) - len(steps) - 1)
    return np.asarray(distinct[np.maximum.accumulate(gaps) + steps])


def split_holdout_dataset(
    dataset: Dataset, fraction: float, seed: int, stratify: bool
) -> tuple[Dataset, Dataset]:
    """Return the training and the held-out rows. With `stratify`, the targets are class indices.

    Rows that have `split_keys` are split by them. The held-out rows remain in the training set
    with zero weight, which avoids a copy of X.
    """
    keys = dataset.partitions.map_partitions(lambda partition: partition.split_keys)
    boundaries = find_key_boundaries(keys, np.array([1 - fraction]))

    def select_rows(partition: InMemoryDataset) -> Array:
        if len(boundaries):
            return np.asarray(partition.split_keys >= boundaries[0])
        strata = partition.y if stratify else None
        if len(partition.weights) and not partition.weights.all():
            strata = np.where(partition.weights > 0, partition.y * stratify, -1)
        return select_holdout_rows(partition.first_row, partition.row_count, fraction, seed, strata)

    training = dataset.map_lazily(
        lambda p: p.replace_vectors(weights=p.get_row_weights() * ~select_rows(p))
    )
    return training, dataset.map_and_persist(lambda p: p.take_rows(np.flatnonzero(select_rows(p))))
