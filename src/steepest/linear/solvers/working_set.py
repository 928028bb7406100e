"""A working-set method for an L1 penalty or non-negativity constraints on many columns."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from steepest.formulas.penalties import Penalty
from steepest.kernels.rows import Array
from steepest.linear.driver import LinearSolver, StartStatistics
from steepest.linear.duality.certificate import Candidate
from steepest.linear.objective import Objective
from steepest.linear.solvers.newton import solve_subproblem
from steepest.linear.stopping import StoppingCriterion
from steepest.optimize.loop import IterationState

MIN_ADDED_COLUMNS = 100


class WorkingSetSolver(LinearSolver):
    """Each epoch solves on the working set, then adds columns that violate the KKT conditions."""

    name = "working-set"

    def __init__(self, objective: Objective, rng: np.random.Generator, start: Candidate) -> None:
        self.objective, self.rng, self.point = objective, rng, start.point
        dataset = objective.dataset
        self.criterion = StoppingCriterion(objective, len(self.point.params))
        self.has_fallback = objective.has_cheap_fallback(len(self.point.params))
        self.is_wide = dataset.is_dense and dataset.row_count < dataset.column_count

    def iterate_steps(self) -> Iterator[IterationState]:
        column_mask = self._find_support()
        column_mask[0] = True  # the subproblem must not be empty
        violations, is_coarse = self._compute_violations(column_mask), True
        # A weak penalty admits about one column per row, and that support changes slowly.
        max_support_size = max(MIN_ADDED_COLUMNS, 0.6 * self.objective.dataset.row_count)
        while is_coarse or violations.any():
            support_size = int(self._find_support().sum())
            if self.has_fallback and self.is_wide and support_size > max_support_size:
                self.handover_reason = f"the support has grown to {support_size} columns"
                return
            violators, count = np.flatnonzero(violations), max(MIN_ADDED_COLUMNS, support_size)
            is_coarse &= len(violators) > count / 4
            column_mask[violators[np.argsort(-violations[violators], kind="stable")[:count]]] = True
            gap = self._solve_on_columns(np.flatnonzero(column_mask), is_coarse)
            violations = self._compute_violations(column_mask)
            self.gap = math.inf if violations.any() else gap
            yield self.objective.create_state(self.point, 1.0, self.gap)
            if self.handover_reason:
                return
        self.is_stalled = True

    def can_resume(self) -> bool:
        return self.criterion.can_tighten()

    def _find_support(self) -> Array:
        return np.asarray((self.point.params[:, :-1] != 0).max(axis=0))

    def _compute_violations(self, column_mask: Array) -> Array:
        """Return the size of the minimum-norm subgradient of each column outside `column_mask`."""
        subgradient = self.objective.compute_subgradient(self.point)
        return np.asarray(np.abs(subgradient[:, :-1]).max(axis=0) * ~column_mask)

    def _solve_on_columns(self, columns: Array, is_coarse: bool) -> float:
        """Move to the optimum on `columns`, and return the gap of that subproblem."""
        objective, indices = self.objective, np.append(columns, -1)
        dataset = objective.dataset.map_and_persist(lambda p: p.take_columns(columns))
        scaling = objective.scaling.select_columns(columns)
        penalty = Penalty(*(field[indices] for field in objective.penalty))
        subproblem = replace(objective.replace_dataset(dataset), scaling=scaling, penalty=penalty)
        start = np.take(self.point.params, indices, axis=1)
        statistics = StartStatistics(len(start), self.rng, is_warm=True, is_coarse=is_coarse)
        # The certified gap of an L1 penalty shrinks with the square root of the true gap.
        step_fraction, tightening = 0.4 if self.has_fallback else 20, self.criterion.tightening**2
        solution = solve_subproblem(subproblem, start, statistics, step_fraction, tightening)
        params = np.zeros_like(self.point.params)
        params[:, indices] = solution.params
        self.point = objective.evaluate_at(params)
        if self.has_fallback and not solution.is_finished:
            self.handover_reason = "the subproblem converges slowly"
        return solution.gap
