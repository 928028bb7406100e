"""Folds are balanced, stratified, ordered in time or grouped, for any partitions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from steepest.datasets import splitting
from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.folds import create_folds
from steepest.datasets.partitioned import PartitionedDataset
from steepest.datasets.partitions import INLINE_EXECUTOR, Partitions
from steepest.datasets.splitting import split_holdout_dataset


def make_dataset(row_count, **vectors):
    return InMemoryDataset(np.zeros((row_count, 1))).replace_vectors(**vectors)


def split_dataset(dataset, partition_count):
    spans = np.array_split(np.arange(dataset.row_count), partition_count)
    return PartitionedDataset(
        Partitions.from_values(INLINE_EXECUTOR, map(dataset.take_rows, spans))
    )


def label_rows(dataset, *arguments, **options):
    folds = create_folds(dataset, *arguments, **options)
    return np.concatenate(dataset.partitions.map_partitions(folds.label_rows).gather_results())


@pytest.mark.parametrize("seed", range(10))
def test_random_folds_are_balanced_and_stratified_for_any_partitions(seed):
    rng = np.random.default_rng(seed)
    y, weights = rng.choice(3, 203, p=[0.7, 0.25, 0.05]), rng.random(203) < 0.8
    dataset, count = make_dataset(203, y=y, weights=weights), int(rng.integers(2, 8))
    labels = label_rows(dataset, count, seed, 3)
    assert_array_equal(label_rows(split_dataset(dataset, 7), count, seed, 3), labels)
    assert np.ptp(np.bincount(labels[weights])) <= 1
    for label in range(3):
        assert np.ptp(np.bincount(labels[weights & (y == label)], minlength=count)) <= 2
    assert (label_rows(dataset, count, seed + 1, 3) != labels).any()


@pytest.mark.parametrize("max_ranked_keys", [40, 10**6])
@pytest.mark.parametrize("seed", range(5))
def test_sequential_folds_train_only_on_earlier_times(monkeypatch, seed, max_ranked_keys):
    monkeypatch.setattr(splitting, "MAX_RANKED_KEYS", max_ranked_keys)
    times = np.random.default_rng(seed).integers(60, size=400)
    dataset = split_dataset(make_dataset(400, split_keys=times), 3)
    folds = create_folds(dataset, 3, seed, is_sequential=True)
    labels = label_rows(dataset, 3, seed, is_sequential=True)
    assert np.bincount(labels + 1) == pytest.approx([100] * 4, abs=25)
    for index in range(3):
        weights = folds.select_training_rows(dataset, index).materialize_rows().weights
        assert_array_equal(weights > 0, times < times[labels == index].min())


def test_every_fold_has_a_group_however_unequal_the_groups_are():
    groups = np.repeat([3, 1, 4, 2, 5, 0], [1, 1, 90, 1, 1, 1])
    labels = label_rows(make_dataset(95, split_keys=groups), 5, 0)
    assert set(labels) == set(range(5))
    assert len(set(zip(groups, labels, strict=True))) == 6


def test_fold_count_is_limited_by_the_rows_or_keys():
    assert create_folds(make_dataset(3), None, 0).count == 3
    with pytest.raises(ValueError, match=r"cv=4 needs 4 folds.* 3 rows"):
        create_folds(make_dataset(3), 4, 0)
    with pytest.raises(ValueError, match=r"cv=3 needs 3 folds.* 2 groups"):
        create_folds(make_dataset(9, split_keys=np.arange(9) % 2), 3, 0)


def test_early_stopping_holds_out_the_highest_keys():
    dataset = make_dataset(50, y=np.arange(50), split_keys=-np.arange(50))
    assert_array_equal(split_holdout_dataset(dataset, 0.2, 0, False)[1].y, np.arange(10))
