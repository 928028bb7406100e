"""The headline fits relative to the hardware's limits, and restricted to AVX2."""

import os
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from unittest.mock import patch

import numpy as np
from joblib import cpu_count
from llvmlite.binding import get_host_cpu_features
from scipy import sparse

from benchmarks.groups import classifiers, clusters, frames
from benchmarks.groups.kmeans import fit_estimator
from benchmarks.groups.linear import LinearProblem, list_problems
from benchmarks.objectives import CLASSIFICATION_LOSSES
from benchmarks.timing import COOLDOWN_SECONDS, format_duration, time_after_warmup, time_call
from benchmarks.worker import Worker
from steepest import MiniBatchKMeans
from steepest.datasets.threads import _OrderedWorkQueue

HEADER = "Case", "Time", "Floor", "Floors", "Serial", "With AVX2 only", "Peak allocation over X"
GEMM_SIZE = 2048
AVX2_VARIABLES = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
}


def prepare_linear_fit(make_data, loss, *penalty, has_unit_c=False):
    X, y = make_data()
    problem = LinearProblem(X, y, loss, *([1 / len(y)] if has_unit_c else penalty))
    class_count = len(np.unique(problem.y)) if problem.loss in CLASSIFICATION_LOSSES else 1
    return problem.X, 4 * (class_count if class_count > 2 else 1), problem.fit  # one gradient


def prepare_kmeans_fit(data, make_data, *shape):
    X, cluster_count = make_data(*shape), data.scale_size(shape[2])
    return X, 2 * cluster_count, partial(fit_estimator, MiniBatchKMeans, X, cluster_count)


def prepare_frame_fit(data):
    frame, y = frames.make_claims(data, 1_000_000)
    return frames.encode_frame(frame)[1], 4, frames.create_fit_job(frame, y)


def list_fits(data):
    """Yield each case's name, and a function that returns its X, flops per entry and job."""
    for name, _, *arguments in list_problems(data):
        yield name, partial(prepare_linear_fit, *arguments)
    for name, (make_data, loss, *_) in classifiers.list_problems(data).items():
        yield name, partial(prepare_linear_fit, make_data, loss, has_unit_c=True)
    yield frames.format_case_name("1M"), partial(prepare_frame_fit, data)
    for column_count, cluster_count in (3, 64), (32, 100):
        name = f"k-means, 1M x {column_count}, k={cluster_count}"
        shape = 1_000_000, column_count, cluster_count
        yield name, partial(prepare_kmeans_fit, data, data.make_mixture, *shape)
    for name, shape in clusters.SHAPES.items():
        yield name, partial(prepare_kmeans_fit, data, partial(clusters.make_vectors, data), *shape)


def time_fit(data, name):
    *_, job = dict(list_fits(data))[name]()
    return time_after_warmup(job)


def measure_peak_allocation(job):
    tracemalloc.start()
    job()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def measure_serial_fraction(job):
    """Return the time outside the pool's work queues, as a fraction of all threads' CPU time."""
    run_worker, parallel_seconds = _OrderedWorkQueue.run_worker, 0.0

    def run_timed_worker(queue):
        nonlocal parallel_seconds
        start, seconds_before = time.perf_counter(), parallel_seconds  # the queues can be nested
        run_worker(queue)
        if threading.current_thread() is threading.main_thread():
            parallel_seconds = seconds_before + time.perf_counter() - start

    time.sleep(COOLDOWN_SECONDS)
    with patch.object(_OrderedWorkQueue, "run_worker", run_timed_worker):
        cpu_start, seconds = time.process_time(), time_call(job, 0)[0]
    return (seconds - parallel_seconds) / (time.process_time() - cpu_start)


def time_floor(X, flops_per_entry):
    """Return the longer of one read of X, and the time of that arithmetic at BLAS's peak rate."""
    chunks = [*np.array_split(array.view(np.uint8), cpu_count()) for array in list_arrays(X)]
    with ThreadPoolExecutor(cpu_count()) as pool:
        read_seconds = time_after_warmup(lambda: list(pool.map(np.max, chunks)))
    square = np.ones((GEMM_SIZE, GEMM_SIZE), X.dtype)
    flop_seconds = time_after_warmup(lambda: square @ square) / (2 * GEMM_SIZE**3)
    return max(read_seconds, X.size * flops_per_entry * flop_seconds)


def list_arrays(X):
    return [X.data, X.indices] if sparse.issparse(X) else [X.ravel()]


def benchmark_fit(data, name, prepare_fit):
    X, flops_per_entry, job = prepare_fit()
    yield job
    seconds, floor_seconds = time_after_warmup(job), time_floor(X, flops_per_entry)
    avx2_seconds = seconds
    if get_host_cpu_features().get("avx512f"):
        with closing(Worker(sys.executable, os.environ | AVX2_VARIABLES)) as worker:
            avx2_seconds = worker.call_function(time_fit, data, name)
    yield (
        format_duration(seconds),
        format_duration(floor_seconds),
        f"{seconds / floor_seconds:.{int(seconds < 10 * floor_seconds)}f}",
        f"{measure_serial_fraction(job):.0%}",
        format_duration(avx2_seconds),
        f"{measure_peak_allocation(job) / sum(array.nbytes for array in list_arrays(X)):.0%}",
    )


def list_cases(data):
    for name, prepare_fit in list_fits(data):
        yield name, partial(benchmark_fit, data, name, prepare_fit)
