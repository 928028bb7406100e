"""Timers for jobs: callables without arguments, or `RemoteJob`s. This module must run on 3.12."""

import time
import warnings

from benchmarks.worker import RemoteJob

COOLDOWN_SECONDS = 0.2  # lets the previous job's BLAS and OpenMP threads stop spinning
MIN_SAMPLE_SECONDS = 0.02  # a shorter job is repeated for this long in each round
SLOW_ROUND_SECONDS = 2.0  # if the first round takes longer, only two rounds run
MAX_WARMUP_SECONDS = 0.5  # a slower first call is dominated by its work, not by initialisation


def format_duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def time_call(job, cooldown=COOLDOWN_SECONDS):
    """Return the seconds and the result of one call."""
    if isinstance(job, RemoteJob):
        return job.run_timer(time_call, cooldown)
    time.sleep(cooldown)
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        result = job()
        return time.perf_counter() - start, result


def time_first_call(job):
    """Like `time_call`, but a short call is repeated to exclude one-time initialisation."""
    seconds, result = time_call(job)
    return time_call(job, 0) if seconds < MAX_WARMUP_SECONDS else (seconds, result)


def time_repeated(job, cooldown=COOLDOWN_SECONDS, min_seconds=MIN_SAMPLE_SECONDS):
    """Repeat `job` for `min_seconds`. Return the minimum time, and None in place of a result."""
    if isinstance(job, RemoteJob):
        return job.run_timer(time_repeated, cooldown, min_seconds)
    minimum = total = time_call(job, cooldown)[0]
    while total < min_seconds:
        seconds = time_call(job, 0)[0]
        minimum, total = min(minimum, seconds), total + seconds
    return minimum, None


def time_interleaved(*jobs, round_count=5):
    """Return each job's minimum time. The jobs alternate, so that noise affects all of them."""
    rounds = []
    while len(rounds) < round_count:
        rounds.append([time_repeated(job)[0] for job in jobs])
        if sum(rounds[0]) > SLOW_ROUND_SECONDS:
            round_count = min(round_count, 2)
    return [min(times) for times in zip(*rounds, strict=True)]


def time_after_warmup(job):
    job()
    return time_interleaved(job)[0]
