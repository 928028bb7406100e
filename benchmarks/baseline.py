"""Time the checkout and another revision in two worker subprocesses."""

import sys
import time
from contextlib import closing, contextmanager
from operator import itemgetter
from statistics import median

from benchmarks import ROOT
from benchmarks.environments import build_process_environment
from benchmarks.groups import select_cases
from benchmarks.timing import format_duration, time_call, time_repeated
from benchmarks.worker import RemoteJob, Worker, WorkerError

HEADER = "Case", "Checkout", "Baseline", "Ratio of minima", "Median ratio", "Rounds"
COOLDOWN_SECONDS = 0.05
MIN_SAMPLE_SECONDS = 0.05
MIN_ROUND_COUNT = 2
MAX_RATIO = 1.05  # a case is marked if both of its ratios exceed this


@contextmanager
def start_workers(baseline_directory):
    """Yield the checkout's worker and the baseline's."""
    with (
        closing(Worker(sys.executable, build_process_environment(ROOT))) as checkout,
        closing(Worker(sys.executable, build_process_environment(baseline_directory))) as baseline,
    ):
        yield checkout, baseline


def _prepare_case(group, name, data):
    """Return the warmed-up job, and the generator that keeps its files and cluster open."""
    generator = select_cases(group, data)[name]()
    time_call(job := next(generator), 0)
    return job, generator


def _discard_result(result):
    return None


def compare_revisions(workers, group, name, data, min_seconds):
    """Time one case for at least `min_seconds`, and return the cells after its name."""
    for worker in workers:
        worker.submit_state(_prepare_case, group, name, data)
    workers[0].receive_result()
    try:
        workers[1].receive_result()
    except WorkerError as error:  # the baseline may lack the case's feature
        return "", f"failed: {str(error).strip().splitlines()[-1]}", "", "", "0"
    jobs = [RemoteJob(worker, itemgetter(0), _discard_result) for worker in workers]
    checkout_times, baseline_times = times = [], []
    order, deadline = [0, 1], time.monotonic() + min_seconds
    while len(checkout_times) < MIN_ROUND_COUNT or time.monotonic() < deadline:
        for index in order:
            times[index].append(time_repeated(jobs[index], COOLDOWN_SECONDS, MIN_SAMPLE_SECONDS)[0])
        order.reverse()  # cancels linear drift
    ratio = min(checkout_times) / min(baseline_times)
    median_ratio = median(a / b for a, b in zip(checkout_times, baseline_times, strict=True))
    return (
        format_duration(min(checkout_times)),
        format_duration(min(baseline_times)),
        f"{ratio:.3f}" + (" (slower)" if min(ratio, median_ratio) > MAX_RATIO else ""),
        f"{median_ratio:.3f}",
        str(len(checkout_times)),
    )
