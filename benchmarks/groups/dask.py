"""Dask: the time to reach the same objective as dask-ml, on the same cluster and partitions."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import cloudpickle
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, SchedulerPlugin, wait
from scipy.optimize import fmin_l_bfgs_b
from sklearn.linear_model import SGDClassifier as ScikitLearnSGDClassifier
lazy from dask_ml.cluster import KMeans
lazy from dask_ml.linear_model import LogisticRegression
lazy from dask_ml.wrappers import Incremental

from benchmarks.comparison import Comparison, compare_time_to_objective
from benchmarks.objectives import compute_objective
from benchmarks.peers import is_available
from benchmarks.timing import time_call, time_interleaved
from steepest import MiniBatchKMeans, SGDClassifier

ROW_COUNT, COLUMN_COUNT, PARTITION_COUNT, ALPHA = 4_000_000, 30, 8, 1e-4
GOAL = 5


@contextmanager
def start_cluster(*arrays):
    """Yield a client of two single-threaded workers, and `arrays` persisted on them."""

    def scatter_array(array):
        partitions = [
            da.from_delayed(client.scatter(part, hash=False), part.shape, part.dtype)
            for part in np.array_split(array, PARTITION_COUNT)
        ]
        return da.concatenate(partitions)

    scheduler_options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "threads_per_worker": 1, "scheduler_kwargs": scheduler_options}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        wait(dask_arrays := client.persist([scatter_array(array) for array in arrays]))
        yield client, *dask_arrays


class SubmissionRecorder(SchedulerPlugin):
    """Records each submitted graph as a list of its tasks' serialised sizes in bytes."""

    name = "submission-recorder"

    def __init__(self):
        self.submissions = []

    def update_graph(self, scheduler, *, keys, **_):
        specs = [scheduler.tasks[key].run_spec for key in keys]
        self.submissions.append([len(cloudpickle.dumps(spec)) for spec in specs])


def record_submissions(client, job):
    scheduler = client.cluster.scheduler  # a LocalCluster's scheduler runs in this process
    scheduler.add_plugin(recorder := SubmissionRecorder())
    job()
    scheduler.remove_plugin(recorder.name)
    return recorder.submissions


def describe_task_overhead(client, X, y):
    """Time a fit on many partitions that are too small for computation to matter."""
    arrays = [da.from_array(array[:200_000], (500, *array.shape[1:])).persist() for array in (X, y)]
    wait(arrays)
    job = partial(SGDClassifier("log_loss", random_state=0).fit, *arrays)
    task_seconds = time_call(job)[0] / sum(map(len, record_submissions(client, job)))
    return f"in {arrays[1].npartitions} small partitions, {task_seconds * 1e3:.1f} ms a task"


def describe_traffic(client, job):
    """Count the rounds over all partitions, the tasks' bytes, and the bytes that workers send."""

    def count_sent_bytes():
        totals = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(totals.values())

    initial_bytes, submissions = count_sent_bytes(), record_submissions(client, job)
    task_mb, result_mb = (
        sum(map(sum, submissions)) / 1e6,
        (count_sent_bytes() - initial_bytes) / 1e6,
    )
    round_count = sum(len(sizes) >= PARTITION_COUNT for sizes in submissions)
    return f"{round_count} rounds, {task_mb:.1f} MB out and {result_mb:.1f} MB back"


def fit_incremental(X, y, epoch_count):
    estimator = ScikitLearnSGDClassifier("log_loss", alpha=ALPHA, average=True, random_state=0)
    model = Incremental(estimator, random_state=0)
    for _ in range(epoch_count):
        model.partial_fit(X, y, classes=[0, 1])
    return model


def call_lbfgs_without_iprint(*arguments, iprint, **options):
    """dask-glm 0.4 passes `iprint`, a verbosity option that SciPy 1.18 does not accept."""
    return fmin_l_bfgs_b(*arguments, **options)


def fit_dask_ml_logistic(X, y, solver, **parameters):
    # dask-ml sums the losses. It also penalises the intercept, which is near zero for this data.
    return LogisticRegression(C=1 / (ALPHA * len(y)), solver=solver, **parameters).fit(X, y)


def benchmark_logistic(data):
    """The columns are standardised, which favours the peers."""
    X, y = data.make_classification(ROW_COUNT, COLUMN_COUNT)
    create_model = partial(SGDClassifier, "log_loss", alpha=ALPHA)
    with start_cluster(X, y) as (client, *arrays):
        yield (job := partial(create_model(random_state=0).fit, *arrays))
        if not is_available("dask-ml"):
            return
        objective = partial(compute_objective, X, y, loss="log_loss", alpha=ALPHA)
        optimum = objective(create_model(tol=1e-7).fit(X, y))
        tolerances = [10 ** (-k / 2) for k in range(9)]
        create_job = partial(partial, fit_dask_ml_logistic, *arrays)
        peer_jobs = {
            "dask-ml LogisticRegression, newton": [create_job("newton", tol=t) for t in tolerances],
            "lbfgs": [create_job("lbfgs", tol=1e5 * t) for t in tolerances],
            "admm": [create_job("admm", max_iter=2**k) for k in range(4)],
            "Incremental": [partial(fit_incremental, *arrays, 2**k) for k in range(6)],
        }
        with patch("dask_glm.algorithms.fmin_l_bfgs_b", call_lbfgs_without_iprint):
            comparison = compare_time_to_objective(job, peer_jobs, objective, optimum, 1e-4, GOAL)
        (serial_seconds,) = time_interleaved(partial(create_model(n_jobs=1).fit, X, y))
        yield comparison.prepend_notes(
            describe_traffic(client, job),
            f"{serial_seconds:.2f} s in memory on one thread",
            describe_task_overhead(client, X, y),
        )


def benchmark_kmeans(data):
    """dask-ml is timed to its first iteration, a lower bound for any tolerance."""
    X = data.make_mixture(ROW_COUNT, COLUMN_COUNT, 20)

    def compute_nearest_inertia(model):
        centers = np.asarray(model.cluster_centers_, float)
        distances = (centers**2).sum(axis=1) - 2 * X @ centers.T
        return distances.min(axis=1).sum() + np.sum(X.astype(float) ** 2)

    with start_cluster(X) as (client, array):
        yield (job := partial(MiniBatchKMeans(20, random_state=0).fit, array))
        if not is_available("dask-ml"):
            return
        inertia = compute_nearest_inertia(time_call(job)[1])
        (peer_seconds, _), (converged_seconds, peer_model) = (
            time_call(partial(KMeans(20, random_state=0, max_iter=max_iter).fit, array))
            for max_iter in (1, 300)
        )
        notes = (
            describe_traffic(client, job),
            "that is its initialisation and one iteration",
            f"to convergence it takes {converged_seconds:.0f} s, with inertia"
            f" {compute_nearest_inertia(peer_model) / inertia - 1:+.1%} relative to Steepest's",
        )
        yield Comparison(time_interleaved(job)[0], "dask-ml", peer_seconds, GOAL, notes)


def list_cases(data):
    yield "Logistic, 4M x 30 in 8 partitions", partial(benchmark_logistic, data)
    yield "k-means, 4M x 30 in 8 partitions, k=20", partial(benchmark_kmeans, data)
