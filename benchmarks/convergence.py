"""Fit seeded awkward problems, and judge each by independent solvers.

Run `python -m benchmarks.convergence` in an environment with the `test` extra. The judges' results
are cached by seed, and the verdicts by seed and source code, so an interrupted run resumes.
"""

import argparse
import hashlib
import json
import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from threadpoolctl import threadpool_limits

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from awkward_problems import generate_problem  # noqa: E402
from judges import MAX_FAST_SECONDS, Reference, compute_reference, list_failures  # noqa: E402

CACHE = Path(os.environ.get("STEEPEST_BENCHMARK_CACHE", ROOT / ".benchmark_cache")) / "convergence"
FAILURE_KINDS = "wrong", "unconverged", "slower", "timed out"


class FitTimeoutError(Exception):
    """A fit exceeded `--timeout`. Unlike `TimeoutError`, no `OSError` handler catches it."""


def raise_timeout(*_):
    raise FitTimeoutError


def load_or_compute(directory, key, compute):
    if not (path := CACHE / directory / f"{key}.json").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        (temporary_path := path.with_suffix(".tmp")).write_text(json.dumps(compute()))
        temporary_path.replace(path)
    return json.loads(path.read_text())


def compute_digest(*parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def time_fit(problem, timeout):
    start = time.process_time()
    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, timeout)
    try:
        return problem.fit_steepest(), time.process_time() - start
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def judge_seed(seed, timeout):
    problem = generate_problem(seed)
    digest = compute_digest(str(problem).encode(), problem.y.tobytes(), problem.X.sum(0).tobytes())
    cached = load_or_compute("references", f"{seed}-{digest}", lambda: compute_reference(problem))
    fit, seconds = time_fit(problem, timeout)
    if MAX_FAST_SECONDS / 2 < seconds < 20:  # the first call may have compiled kernels
        fit, seconds = time_fit(problem, timeout)
    reference = Reference(*cached)
    return {
        "problem": str(problem),
        "reason": fit.termination.reason.name,
        "seconds": seconds,
        "judge_seconds": sum(result[1] for result in reference.results.values()),
        "failures": list_failures(problem, reference, fit, seconds),
    }


def load_verdict(directory, seed, timeout):
    """A timeout is not cached, so a run with a larger `timeout` retries only those seeds."""
    try:
        return load_or_compute(directory, seed, lambda: judge_seed(seed, timeout))
    except FitTimeoutError:
        return {
            "problem": str(generate_problem(seed)),
            "reason": "TIMEOUT",
            "seconds": timeout,
            "judge_seconds": 0.0,
            "failures": {"timed out": f"no result after {timeout:g} CPU seconds"},
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=100_000, help="the first seed")
    parser.add_argument("--count", type=int, default=2000, help="the number of seeds")
    parser.add_argument("--timeout", type=float, default=600, help="the CPU seconds for each fit")
    arguments = parser.parse_args()
    sources = [*(ROOT / "src/steepest/linear").rglob("*.py"), *(ROOT / "tests").glob("*.py")]
    directory, verdicts = compute_digest(*(path.read_bytes() for path in sorted(sources))), []
    with threadpool_limits(1):
        for seed in range(arguments.first, arguments.first + arguments.count):
            verdicts.append(verdict := load_verdict(directory, seed, arguments.timeout))
            if verdict["failures"]:
                print(verdict["problem"], verdict["failures"], sep="\n    ", flush=True)
    counts = Counter(kind for verdict in verdicts for kind in verdict["failures"])
    seconds = sorted(verdict["seconds"] for verdict in verdicts)
    print(f"{len(verdicts)} problems:", ", ".join(f"{counts[k]} {k}" for k in FAILURE_KINDS))
    print("Stop reasons:", dict(Counter(verdict["reason"] for verdict in verdicts)))
    print(
        f"CPU seconds: median {seconds[len(seconds) // 2]:.3f}, maximum {seconds[-1]:.1f},"
        f" total {sum(seconds):.0f}; the judges {sum(v['judge_seconds'] for v in verdicts):.0f}"
    )
    return int(bool(counts))


if __name__ == "__main__":
    sys.exit(main())
