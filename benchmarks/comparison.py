"""The rules for comparing Steepest with peers."""

import math
from typing import NamedTuple

from benchmarks.timing import (
    COOLDOWN_SECONDS,
    MIN_SAMPLE_SECONDS,
    format_duration,
    time_call,
    time_first_call,
    time_interleaved,
)
from benchmarks.worker import RemoteJob

HEADER = "Case", "Steepest", "Fastest peer", "Speedup", "Goal", "Notes"
DEFAULT_GOAL = 2
SHORT_FIT_SECONDS = 0.005  # below this, the default goal is 1x
# A tolerance search ends once a run exceeds either multiple.
MAX_RATIO_TO_BEST_PEER = 2
MAX_RATIO_TO_STEEPEST = 25


class Comparison(NamedTuple):
    """One table row: Steepest's time and the fastest peer's."""

    seconds: float
    peer: str
    peer_seconds: float
    goal: float = DEFAULT_GOAL
    notes: tuple[str, ...] = ()

    def prepend_notes(self, *notes):
        return self._replace(notes=(*notes, *self.notes))

    @property
    def speedup(self):
        return self.peer_seconds / self.seconds

    def resolve_goal(self):
        return 1 if self.goal == DEFAULT_GOAL and self.seconds < SHORT_FIT_SECONDS else self.goal

    def format_cells(self):
        """Return the cells after the case's name."""
        return (
            format_duration(self.seconds),
            f"{self.peer}, {format_duration(self.peer_seconds)}",
            f"**{self.speedup:.1f}x**" + " (below goal)" * int(self.speedup < self.resolve_goal()),
            f"{self.resolve_goal()}x",
            "; ".join(self.notes),
        )

    def to_record(self):
        numbers = {name: getattr(self, name) for name in ("seconds", "peer_seconds", "speedup")}
        record = {name: float(f"{value:.3g}") for name, value in numbers.items()}
        notes = "; ".join(self.notes)
        return record | {"peer": self.peer, "goal": self.resolve_goal(), "notes": notes}


class SearchResult(NamedTuple):
    """The last run of a tolerance search."""

    job: object
    seconds: float
    objective: float
    converged: bool


def _build_comparison(seconds, peer_times, fastest_peer, goal):
    notes = [f"{peer} {time:.2g} s" for peer, time in peer_times.items() if peer != fastest_peer]
    return Comparison(seconds, fastest_peer, peer_times[fastest_peer], goal, tuple(notes))


def compare_equal_work(job, peer_jobs, goal=DEFAULT_GOAL, round_count=3):
    """Compare jobs that do the same work. `peer_jobs` maps each peer's name to its job."""
    jobs = job, *peer_jobs.values()
    for warmup_job in jobs:
        time_call(warmup_job, 0)
    seconds, *times = time_interleaved(*jobs, round_count=round_count)
    peer_times = dict(zip(peer_jobs, times, strict=True))
    return _build_comparison(seconds, peer_times, min(peer_times, key=peer_times.get), goal)


def _search_tolerances(jobs, compute_objective, max_objective, max_seconds):
    """Run `jobs` in order until one reaches `max_objective`, exceeds `max_seconds` or stalls."""
    objectives = []
    for job in jobs:
        # This process's threads, still spinning after `compute_objective`, would slow a remote job.
        cooldown = COOLDOWN_SECONDS if isinstance(job, RemoteJob) else 0
        seconds, model = time_call(job, cooldown) if objectives else time_first_call(job)
        objectives.append(compute_objective(model))
        is_stalled = len(objectives) > 8 and len(set(objectives[-3:])) == 1
        if objectives[-1] <= max_objective or seconds > max_seconds or is_stalled:
            break
    return SearchResult(job, seconds, objectives[-1], objectives[-1] <= max_objective)


def compare_time_to_objective(
    job, peer_jobs, compute_objective, optimum, rtol, goal, round_count=5, max_retimed=math.inf
):
    """Compare `job` with each peer at its loosest tolerance that is within `rtol` of `optimum`.

    `peer_jobs` maps each peer's name to its jobs, loosest tolerance first. If no peer converges,
    the one whose last run was shortest is reported. A peer that takes over `max_retimed` seconds
    is timed only once.
    """
    objective = compute_objective(time_call(job, 0)[1])
    time_limit = MAX_RATIO_TO_STEEPEST * time_call(job, 0)[0]
    results, best_seconds = {}, math.inf
    for peer, jobs in peer_jobs.items():
        max_seconds = max(
            min(MAX_RATIO_TO_BEST_PEER * best_seconds, time_limit), MIN_SAMPLE_SECONDS
        )
        result = _search_tolerances(jobs, compute_objective, optimum * (1 + rtol), max_seconds)
        results[peer if result.converged else f"{peer} not converged after"] = result
        if result.converged:
            best_seconds = min(best_seconds, result.seconds)
    best_objective = min(optimum, *(result.objective for result in results.values()))
    if not objective <= best_objective * (1 + rtol):
        raise AssertionError(f"Steepest's {objective=} is not within {rtol=} of {best_objective}.")
    candidates = {
        peer: result.job
        for peer, result in results.items()
        if result.converged and result.seconds < 1.5 * best_seconds + MIN_SAMPLE_SECONDS
    }
    retimed = {peer: job for peer, job in candidates.items() if results[peer].seconds < max_retimed}
    seconds, *times = time_interleaved(job, *retimed.values(), round_count=round_count)
    peer_times = {peer: result.seconds for peer, result in results.items()}
    peer_times |= zip(retimed, times, strict=True)
    fastest_peer = min(candidates or peer_times, key=peer_times.get)
    return _build_comparison(seconds, peer_times, fastest_peer, goal)
