"""The loss of a scheduler or of workers, on a cluster that runs in this process."""

from threading import Timer

import dask
import dask.array as da
import pytest
from distributed import Client, LocalCluster

from steepest import SGDRegressor
from steepest.datasets import dask_executor
from steepest.datasets.dask_executor import NO_WORKERS_TIMEOUT_KEY, DaskExecutor


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(dask_executor, "POLL_INTERVAL_SECONDS", 0.02)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def run_task(executor):
    executor.run_tasks(abs, [(-3,)], (results := []).append)
    return results


def test_the_first_worker_may_be_late_but_losing_the_last_is_an_error(client):
    executor, cluster = DaskExecutor(client), client.cluster
    with dask.config.set({NO_WORKERS_TIMEOUT_KEY: "50ms"}):
        Timer(0.3, cluster.scale, [1]).start()
        assert run_task(executor) == [3]
        cluster.sync(next(iter(cluster.workers.values())).close)
        with pytest.raises(ConnectionError, match=r"last Dask worker was lost.*0\.05 s"):
            run_task(executor)


def test_losing_the_scheduler_is_an_error_during_and_before_a_task(client):
    executor = DaskExecutor(client)
    (timer := Timer(0.1, client.cluster.close)).start()
    for _ in range(2):
        with pytest.raises(ConnectionError, match="scheduler was lost"):
            run_task(executor)
        timer.join()


def test_query_planning_is_refused_by_name(monkeypatch):
    model, X = SGDRegressor().fit([[1], [2]], [1, 2]), da.ones((2, 1))
    monkeypatch.setattr(da, "array_expr_enabled", lambda: True)
    for call in model.predict, lambda X: model.fit(X, [1, 2]):
        with pytest.raises(ValueError, match="query-planning"):
            call(X)
