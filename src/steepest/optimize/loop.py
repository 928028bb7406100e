"""The outer loop of every solver: history, callback, validation and `max_iter`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from steepest.errors import DivergenceError, StopReason
from steepest.optimize.history import Epoch, History, Updates
from steepest.optimize.step_rule import StepRule

type Callback = Callable[[Epoch], object]  # a true result or `StopIteration` stops the solver

INTERRUPTION_MESSAGES = {
    StopReason.EARLY_STOPPING: "Stopped early: the validation score was no longer improving.",
    StopReason.CALLBACK: "Stopped by the callback.",
}


class IterationState(NamedTuple):
    """What a solver yields at its start and after each epoch."""

    params: np.ndarray
    objective: float
    gradient: np.ndarray
    step_size: float = 0.0
    gap: float = math.inf  # an estimate of the objective minus its optimum


class Termination(NamedTuple):
    """Why a solver stopped. Branch on `reason`; `message` is for display."""

    reason: StopReason
    converged: bool
    gap: float
    message: str
    warning: str | None = None
    unbounded_columns: tuple[int, ...] = ()  # of a linear model, whose coefficients diverge


class Solver(ABC):
    """An iterative method. `run_solver` adds the history, callback and validation."""

    updates: Updates | None = None  # in the user's layout; `run_solver` adds it to the history
    step_rule: StepRule | None = None

    if TYPE_CHECKING:  # read-only, so that a subclass may declare an attribute or a property

        @property
        def name(self) -> str: ...

    @abstractmethod
    def iterate_epochs(self) -> Iterator[IterationState]:
        """Yield the initial state, and then the state after each epoch until the solver stops."""

    @abstractmethod
    def get_termination(self) -> Termination:
        """Classify the last state, whether or not `iterate_epochs` was exhausted."""

    def get_updates(self) -> Updates | None:
        """Return the updates of the finished run."""
        return self.updates

    def reduce_rate(self) -> bool:
        """Reduce the learning rate after a plateau, if possible, and return whether it was."""
        return False


def round_down_rate(rate: float) -> float:
    """Round a suggested learning rate down to one significant digit."""
    unit = 10.0 ** math.floor(math.log10(rate))
    return float(f"{math.floor(rate / unit) * unit:.0e}")


@dataclass
class PlateauDetector:
    """A counter of consecutive iterations in which a value has not improved on its minimum."""

    max_stalled_iterations: int
    best: float = math.inf
    stalled_iterations: int = 0

    def record_value(self, value: float, margin: float) -> bool:
        """Return whether `value` completes a plateau. An improvement must exceed `margin`."""
        self.stalled_iterations = 0 if value < self.best - margin else self.stalled_iterations + 1
        self.best = min(self.best, value)
        if self.stalled_iterations < self.max_stalled_iterations:
            return False
        self.stalled_iterations = 0
        return True


class ValidationCriterion(NamedTuple):
    compute_score: Callable[[np.ndarray], float]  # of the parameters; higher is better
    max_stalled_iterations: int | None = None  # None records the score but never stops the fit
    min_improvement: float = 0.0


class SolverResult(NamedTuple):
    params: np.ndarray
    objective: float
    termination: Termination
    history: History


def run_solver(
    solver: Solver,
    max_iter: int,
    callback: Callback | None = None,
    validation: ValidationCriterion | None = None,
    export_params: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> SolverResult:
    """Run `solver` for at most `max_iter` epochs. Early stopping returns the best-scoring state.

    `export_params` converts parameters and gradients from the solver's layout to the user's.
    """
    history, start_time = History(), perf_counter()
    max_stalled = validation and validation.max_stalled_iterations
    plateau = PlateauDetector(max_stalled) if max_stalled else None
    best = interruption = None
    try:
        for number, state in enumerate(islice(solver.iterate_epochs(), max_iter + 1)):
            seconds, score = perf_counter() - start_time, math.nan
            norm = math.sqrt(np.vdot(state.gradient, state.gradient))
            params = gradient = None
            if history.keeps_params or callback or validation:
                params, gradient = export_params(state.params), export_params(state.gradient)
                score = validation.compute_score(params) if validation else math.nan
                params, gradient = params.ravel(), gradient.ravel()
            _, objective, _, step_size, gap = state
            epoch = Epoch(number, objective, norm, step_size, seconds, params, gradient, gap, score)
            history.append_epoch(epoch)
            if number and plateau and validation:
                best = state if -score <= plateau.best or not best else best
                is_plateau = plateau.record_value(-score, validation.min_improvement)
                if is_plateau and not solver.reduce_rate():
                    interruption = StopReason.EARLY_STOPPING
            if number and callback and _is_stop_requested(callback, epoch):
                interruption = StopReason.CALLBACK
            if interruption:
                break
        termination = solver.get_termination()
    except DivergenceError as error:
        error.history = history
        raise
    finally:
        history.updates, history.step_rule = solver.get_updates(), solver.step_rule
    if interruption:
        converged = termination.converged or interruption is StopReason.EARLY_STOPPING
        message = INTERRUPTION_MESSAGES[interruption]
        termination = Termination(interruption, converged, termination.gap, message)
    if best and best is not state:
        excess = max(0.0, best.objective - state.objective)
        termination, state = termination._replace(gap=termination.gap + excess), best
    return SolverResult(export_params(state.params), float(state.objective), termination, history)


def _is_stop_requested(callback: Callback, epoch: Epoch) -> bool:
    try:
        return bool(callback(epoch))
    except StopIteration:
        return True
