"""Mini-batch descent on a function of the user's data."""

import math
from collections.abc import Iterator
from string.templatelib import Template
from typing import Any

import numpy as np
from scipy import sparse

from steepest.errors import StopReason
from steepest.functions.derivatives import DifferentiableFunction, Point
from steepest.functions.descent import MAX_ITER, Step
from steepest.functions.first_order import (
    RATE,
    BoldDriverSolver,
    ConstantRateSolver,
    UpdateRuleSolver,
)
from steepest.optimize.history import Update
from steepest.options.functions import BATCH_SIZE, MinimizeOptions

type Data = tuple[Any, ...]  # arrays or sparse matrices with equal numbers of rows


def convert_data(data: object) -> Data:
    """Convert a tuple of arrays, or a single array, to a tuple that supports row indexing."""
    if data is None:
        return ()
    # A list is a sequence of arrays only if it holds arrays, and otherwise a sequence of rows.
    is_list = isinstance(data, list) and data and all(getattr(a, "ndim", 0) for a in data)
    items: Any = data if isinstance(data, tuple) or is_list else (data,)
    arrays = tuple(a.tocsr() if sparse.issparse(a) else np.asarray(a) for a in items)
    shapes = [array.shape for array in arrays]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ValueError(
            "data must be a tuple of arrays with the same, nonzero number of rows, such as (x, y),"
            f" but their shapes are {shapes}."
        )
    return arrays


class _BatchSolver(UpdateRuleSolver):
    """A solver whose step is an epoch of updates. Convergence is tested on all rows."""

    def __init__(
        self, objective: DifferentiableFunction, options: MinimizeOptions, data: Data
    ) -> None:
        super().__init__(objective, options, data)
        self.batch_size = int(options.batch_size or 1)
        self.rng = np.random.default_rng(options.random_state) if options.shuffle else None
        self.epoch_updates: list[Update] = []
        if self.step_rule:
            update_count = math.ceil(len(self.rows) / self.batch_size)
            self.step_rule = self.step_rule._replace(updates_per_epoch=update_count)

    def evaluate_trial(self, direction: np.ndarray | None, rate: float) -> Point:
        objective, x, sign = self.objective, self.point.x, self.objective.f.sign
        self.epoch_updates = []
        for rows in self._iter_batches():
            with objective.f.replace_data(tuple(array[rows] for array in self.data)):
                point = objective.evaluate(x.copy())
                if not point.is_finite:
                    return Point(x, math.inf, lambda: np.full_like(self.point.x, np.nan))
            x = objective.box.project_point(x + rate * self.advance_rule(point.gradient))
            if self.updates is not None:
                value, gradient = sign * point.value, sign * point.gradient
                self.epoch_updates.append(Update(0, rows, value, gradient, rate, x))
        return objective.evaluate(x)

    def compute_direction(self) -> None:
        """Each batch has its own direction."""

    def list_updates(self, epoch: int, rate: float) -> list[Update]:
        return [update._replace(epoch=epoch) for update in self.epoch_updates]

    def _iter_batches(self) -> Iterator[np.ndarray]:
        order = self.rng.permutation(self.rows) if self.rng else self.rows
        for start in range(0, len(order), self.batch_size):
            yield order[start : start + self.batch_size]


class ConstantRateBatchSolver(_BatchSolver, ConstantRateSolver):
    def compute_step(self) -> Step | None:
        point = self.evaluate_trial(None, self.rate)
        if not (point.is_finite or self.objective.is_unbounded(point)):
            cause = t"Diverged: the value or the gradient of a batch is not finite. "
            self.failure = StopReason.DIVERGED, cause + self.suggest_rate()
            return None
        self.monitor_step(point)
        return point, self.rate

    def format_advice(self) -> Template:
        if self.oscillation <= 0.25:
            return super().format_advice()
        return (
            t"At a constant rate, the iterates fluctuate with the batches. Lower {RATE}, raise"
            t" {BATCH_SIZE}, or omit both."
        )

    def compute_stable_rate(self) -> float:
        return self.rate / 10  # a batch can have far more curvature than the mean of all rows


class BoldDriverBatchSolver(_BatchSolver, BoldDriverSolver):
    """Repeats an epoch at half the rate until it decreases the value on all rows."""

    def choose_initial_rate(self, direction: np.ndarray | None) -> float:
        step = self.advance_rule(self.point.gradient)
        self.reset_buffers()
        return super().choose_initial_rate(step)

    def format_advice(self) -> Template:
        return t"Raise {MAX_ITER}, or omit {BATCH_SIZE}."
