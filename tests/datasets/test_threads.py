import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles import create_estimator, make_raw_table
from threadpoolctl import threadpool_info, threadpool_limits

from steepest.datasets import threads
from steepest.datasets.threads import limit_blas_threads, map_ordered, resolve_thread_count


def test_results_are_consumed_in_input_order():
    consumed, thread_ids = [], set()

    def run_task(index):
        thread_ids.add(threading.get_ident())
        time.sleep(0.02 * (index % 3 == 0))
        return index

    map_ordered(run_task, range(12), consumed.append, n_jobs=3)
    assert consumed == list(range(12))
    assert len(thread_ids) > 1


def test_an_error_in_any_thread_propagates_and_cancels_the_remaining_items():
    started = []

    def run_task(index):
        started.append(index)
        time.sleep(0.005)
        return 1 / (index - 3)

    with pytest.raises(ZeroDivisionError):
        map_ordered(run_task, range(200), id, n_jobs=2)
    assert len(started) < 100


def test_the_error_of_the_lowest_index_is_raised_even_if_it_occurs_last():
    def run_task(index):
        time.sleep(0.05 * (index == 1))
        if index:
            raise ValueError(index)

    with pytest.raises(ValueError, match="1"):
        map_ordered(run_task, (index for index in range(9)), id, n_jobs=3)


def test_concurrent_fits_divide_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    core_count = resolve_thread_count(None)
    with limit_blas_threads(), limit_blas_threads():
        assert resolve_thread_count(None) == max(1, core_count // 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [resolve_thread_count(n_jobs) for n_jobs in (None, 5, -1)] == [1, 5, core_count]


def get_blas_thread_counts():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.mark.parametrize("user_limit", [1, 2])
@pytest.mark.parametrize("has_second_fit", [False, True])
def test_a_user_limit_that_ends_during_a_fit_is_not_reinstated(user_limit, has_second_fit):
    with limit_blas_threads():  # loads SciPy's BLAS
        pass
    with threadpool_limits(3):
        expected, limiter = get_blas_thread_counts(), threadpool_limits(user_limit)
        with limit_blas_threads():
            limiter.restore_original_limits()
            if has_second_fit:
                with limit_blas_threads():
                    assert sum(get_blas_thread_counts()) < sum(expected)
        assert get_blas_thread_counts() == expected


def test_tasks_run_after_the_pool_is_shut_down(monkeypatch):
    """Python shuts down every pool when the main thread returns."""
    (pool := ThreadPoolExecutor()).shutdown()
    monkeypatch.setattr(threads._shared, "pool", pool)
    map_ordered(abs, range(0, -5, -1), (results := []).append, n_jobs=3)
    assert results == [0, 1, 2, 3, 4]


def test_blas_thread_counts_are_restored():
    with limit_blas_threads():  # loads SciPy's BLAS
        pass
    with threadpool_limits(2):
        before = (
            get_blas_thread_counts()
        )  # a test oracle may have loaded one that has a single thread
        with limit_blas_threads():
            with limit_blas_threads():
                pass
            assert sum(get_blas_thread_counts()) < sum(before)
        assert get_blas_thread_counts() == before


@pytest.mark.parametrize(
    ("loss", "options"),
    [("squared_error", {}), ("log_loss", {}), ("hinge", {}), ("mse", {"batch_size": "full"})],
)
def test_results_are_bit_identical_at_any_thread_count(loss, options):
    X, y = make_raw_table(loss, 60_000, 20)
    options |= {"max_iter": 5, "tol": None} if options else {}
    first, *others = (create_estimator(loss, n_jobs=n, **options).fit(X, y) for n in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other.history_.params, first.history_.params)


def _fit_large_table(_):
    return create_estimator("squared_error", n_jobs=2).fit(*make_raw_table("mse", 60_000, 20)).coef_


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child_can_use_threads_after_its_parent_has():
    parent, context = _fit_large_table(0), multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    child = context.Process(target=lambda: sender.send(_fit_large_table(0)))
    child.start()
    assert receiver.poll(60)
    np.testing.assert_array_equal(receiver.recv(), parent)
    child.join()
