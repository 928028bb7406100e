"""The driver that runs an automatic fit's solvers in order, and adapters around it."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from steepest.datasets.threads import map_ordered
from steepest.errors import StopReason
from steepest.kernels.rows import Array
from steepest.linear.duality.certificate import Candidate
from steepest.linear.objective import Objective, Point
from steepest.linear.stopping import StoppingCriterion
from steepest.linear.termination import certify_candidate
from steepest.optimize.loop import IterationState, Solver, Termination

type Logger = Callable[[str], None]

TIGHTENING_FACTOR = 0.03


class DualStart(NamedTuple):
    """One output's dual variables, and the parameters that they imply."""

    params: Array
    duals: Array


class StartStatistics(NamedTuple):
    """What is known before a solver starts, and the fit's random generator."""

    output_count: int
    rng: np.random.Generator
    is_warm: bool  # the start is trusted more than a sample's optimum
    is_coarse: bool = False  # a subproblem, solved only to the order of its sampling error
    gram: Array | None = None  # the summed Hessian of a quadratic loss
    dual_start: DualStart | None = None


class LinearSolver(ABC):
    """One entry of a driver's list. It refers to no other solver."""

    objective: Objective
    criterion: StoppingCriterion
    point: Point
    gap = math.inf  # an estimate, which only decides when to request the certificate
    is_stalled = False  # it can make no further progress
    handover_reason: str | None = None  # set if it ended early for the next solver to continue

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def iterate_steps(self) -> Iterator[IterationState]:
        """Yield the state after each epoch. The driver has already yielded the start."""

    def get_candidate(self) -> Candidate:
        """Return the point of the last epoch, with the duals that the certificate starts from."""
        return Candidate(self.point, estimated_gap=self.gap)

    def get_handover(self) -> Candidate:
        """Return the best point so far, from which the next solver starts."""
        return self.get_candidate()

    def can_resume(self) -> bool:
        """Whether another call of `iterate_steps` continues, towards a tightened `criterion`."""
        return False


class SolverChoice(NamedTuple):
    name: str
    reason: str
    create_solver: Callable[[Candidate], LinearSolver]


class SolverDriver(Solver):
    """Runs `choices` in order, each from the best point so far, until the certificate holds."""

    def __init__(
        self,
        objective: Objective,
        start: Point,
        choices: list[SolverChoice],
        rng: np.random.Generator,
        log: Logger | None,
    ) -> None:
        self.objective, self.start, self.pending = objective, start, deque(choices)
        self.rng, self.log = rng, log or (lambda _: None)
        self.termination: Termination | None = None  # of the last epoch, once it is certified
        self._start_next_solver(Candidate(start))

    @property
    def name(self) -> str:
        return self.solver.name

    def iterate_epochs(self) -> Iterator[IterationState]:
        yield self.objective.create_state(self.start)
        while True:
            yield from self.solver.iterate_steps()
            solver = self.solver
            if not (reason := solver.handover_reason) or not self.pending:
                termination = self._certify_solver(StopReason.STALLED)
                gap, can_resume = termination.gap, solver.can_resume() and not reason
                is_accepted = solver.criterion.accepts_gap(solver.point.objective, gap)
                if is_accepted or not (can_resume or self.pending):
                    self.termination = termination
                    return
                reason = f"the certified gap of {gap:.1e} exceeds the tolerance"
                if can_resume:
                    self.log(f"Resuming: {reason}.")
                    solver.criterion.tightening *= TIGHTENING_FACTOR
                    continue
            self.log(f"Handover: {reason}.")
            self._start_next_solver(solver.get_handover())

    def get_termination(self) -> Termination:
        return self.termination or self._certify_solver(StopReason.MAX_ITER)

    def _certify_solver(self, failure_reason: StopReason) -> Termination:
        candidate, criterion = self.solver.get_candidate(), self.solver.criterion
        return certify_candidate(self.objective, criterion, candidate, failure_reason, self.rng)

    def _start_next_solver(self, start: Candidate) -> None:
        choice = self.pending.popleft()
        self.log(f"Solver {choice.name}: {choice.reason}.")
        self.solver: LinearSolver = choice.create_solver(start)


class SolverAdapter(Solver):
    """Changes how the epochs of `solver` are reported."""

    solver: Solver

    @property
    def name(self) -> str:
        return self.solver.name

    def get_termination(self) -> Termination:
        return self.solver.get_termination()


class SingleEpochAdapter(SolverAdapter):
    """Reports a whole run as one epoch.

    A warm start lacks the dual variables of a piecewise loss, so repeated fits with a small
    `max_iter` would restart each time and never converge.
    """

    def __init__(self, solver: Solver, max_iter: int) -> None:
        self.solver, self.max_iter = solver, max(max_iter, 1000)

    def iterate_epochs(self) -> Iterator[IterationState]:
        states = self.solver.iterate_epochs()
        yield next(states)
        yield from deque(islice(states, self.max_iter), maxlen=1)


class OneVersusRestAdapter(SolverAdapter):
    """One binary fit per class, advanced in lockstep on threads. The objective is their sum."""

    def __init__(self, solvers: list[Solver], thread_count: int) -> None:
        self.solver, self.solvers, self.thread_count = solvers[0], solvers, thread_count

    def iterate_epochs(self) -> Iterator[IterationState]:
        runs = [solver.iterate_epochs() for solver in self.solvers]
        states = [next(run) for run in runs]
        while True:
            params, objectives, gradients, step_sizes, gaps = zip(*states, strict=True)
            yield IterationState(
                np.vstack(params), sum(objectives), np.vstack(gradients), max(step_sizes), sum(gaps)
            )
            next_states = list[IterationState | None]()
            map_ordered(lambda run: next(run, None), runs, next_states.append, self.thread_count)
            if not any(next_states):
                return
            states = [new or old for new, old in zip(next_states, states, strict=True)]

    def get_termination(self) -> Termination:
        terminations = [solver.get_termination() for solver in self.solvers]
        worst = max(terminations, key=lambda item: (not item.converged, item.gap))
        columns = dict.fromkeys([*item.unbounded_columns for item in terminations])
        gap = sum(item.gap for item in terminations)
        return worst._replace(gap=gap, unbounded_columns=tuple(columns))
