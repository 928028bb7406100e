import errno

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from steepest.datasets.partitions import Partitions
from steepest.datasets.spilling_executor import SpillingExecutor, _SpilledValue


def persist_ten_arrays(executor):
    return (
        Partitions.from_values(executor, range(10))
        .map_partitions(lambda n: np.full(10_000, n, float))
        .persist_results()
    )


def count_files(directory):
    return sum(path.is_file() for path in directory.rglob("*"))


def test_only_partitions_beyond_half_of_the_memory_are_spilled(temporary_directory):
    with SpillingExecutor(500_000) as executor:
        partitions = persist_ten_arrays(executor)
        assert count_files(temporary_directory) == 7
        assert_array_equal(
            partitions.gather_results(), np.arange(10.0).repeat(10_000).reshape(10, -1)
        )
    assert not list(temporary_directory.iterdir())


def test_a_replaced_partition_releases_its_memory(temporary_directory):
    with SpillingExecutor(500_000, n_jobs=1) as executor:
        doubled = (
            persist_ten_arrays(executor).map_partitions(lambda array: 2 * array).persist_results()
        )
        assert count_files(temporary_directory) == 7
        assert doubled.map_partitions(np.max).gather_results() == list(range(0, 20, 2))


def test_partitions_that_fit_in_memory_create_no_directory(temporary_directory):
    with SpillingExecutor(10**7) as executor:
        partitions = persist_ten_arrays(executor)
        assert (len(partitions), list(temporary_directory.iterdir())) == (10, [])


def test_a_full_disk_is_reported_and_the_directory_is_removed(temporary_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(_SpilledValue, "__init__", raise_disk_full)
    with (
        pytest.raises(OSError, match=r"disk is full.*TMPDIR") as caught,
        SpillingExecutor(500_000) as executor,
    ):
        persist_ten_arrays(executor)
    assert caught.value.filename == str(temporary_directory)
    assert not list(temporary_directory.iterdir())
