"""A formula's constant-rate descent or ascent, as its workbook computes it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Self

import numpy as np

from steepest.errors import StopReason
from steepest.functions.formula import Formula
from steepest.functions.formula_problem import FormulaRun
from steepest.reports.workbook.expressions import differentiate_symbolically

MAX_VARIABLES = 10
MIN_STEPS, MAX_STEPS, MAX_AUTOMATIC_STEPS = 30, 5000, 200
MAX_OPERATIONS = 2_000_000  # in all the formulas of the table of steps
MAX_HALVINGS = 40


@dataclass(frozen=True)
class FunctionData:
    run: FormulaRun
    formula: Formula
    derivatives: list[Formula]
    rate: float = 0.0
    step_count: int = MAX_AUTOMATIC_STEPS

    @classmethod
    def from_run(cls, run: FormulaRun) -> Self:
        """Use the run's rate and steps, or else choose a rate at which the steps are visible."""
        formula, result = run.f, run.result
        assert isinstance(formula, Formula)  # only the command line writes this workbook
        if (count := len(formula.names)) > MAX_VARIABLES:
            raise ValueError(f"A workbook takes at most {MAX_VARIABLES} variables, not {count}.")
        derivatives = [differentiate_symbolically(formula, name) for name in formula.names]
        data = cls(run, formula, derivatives)
        max_steps = min(MAX_STEPS, MAX_OPERATIONS // sum(len(f.program) for f in derivatives))
        if not run.learning_rate:
            data = replace(data, step_count=min(data.step_count, max_steps))._choose_rate()
            errors = np.abs(data.points - result.x).max(axis=1)
            count = max(MIN_STEPS, 1 + int(np.sum(~(errors <= 1e-7 * errors[0]))))
            return replace(data, step_count=min(count, data.step_count))
        # A run that ended early gets spare rows, for experiments with other rates.
        count = result.nit if result.stop_reason is StopReason.FIXED_EPOCHS else MIN_STEPS
        count = min(max(count, result.nit), max_steps)
        return replace(data, rate=run.learning_rate, step_count=count)

    @cached_property
    def start(self) -> np.ndarray:
        return np.asarray(self.run.result.history[0].params)

    @cached_property
    def points(self) -> np.ndarray:
        """The value of each row's cells. Unlike the solver, the sheet never shortens a step."""
        return np.array(list(islice(self._iter_points(), self.step_count + 1)))

    def compute_gradient(self, x: np.ndarray) -> np.ndarray:
        return np.array([derivative(x) for derivative in self.derivatives])

    def iter_notes(self) -> Iterator[str]:
        """Yield the differences between the workbook's steps and the run."""
        result, points = self.run.result, self.points
        if not self.run.learning_rate or result.method != "sgd":
            yield (
                f"The workbook takes plain steps at the rate {self.rate:g}, and this run did not. "
                "--learning-rate with no --optimizer makes them the same."
            )
            error = np.abs(points[-1] - result.x).max()
            if result.success and not error <= 1e-3 * np.abs(points[0] - result.x).max():
                yield f"The workbook's {self.step_count:,} steps do not end at this run's result."
            return
        count = min(result.nit, self.step_count) + 1
        expected = result.history.params[:count]
        tolerance = 1e-6 * np.maximum.accumulate(np.abs(expected).max(axis=1))
        is_equal = np.abs(points[:count] - expected).max(axis=1) <= tolerance
        if not is_equal.all():
            step = int(is_equal.argmin())
            is_shortened = result.history[step].step_size != self.rate
            cause = ", which the run shortened to stay in the formula's domain" * is_shortened
            yield f"The workbook differs from the run from step {step:,}{cause}."
        if result.nit > self.step_count:
            yield f"The workbook has the first {self.step_count:,} of {result.nit:,} steps."

    def _iter_points(self) -> Iterator[np.ndarray]:
        x = self.start
        while True:
            yield x
            x = x - self.run.sign * self.rate * self.compute_gradient(x)
            x = np.where(np.isfinite(x), x.clip(*self.run.result.bounds.T), np.nan)

    def _choose_rate(self) -> Self:
        """Halve the rate of a short first step until no step makes the value noticeably worse."""
        result, sign = self.run.result, self.run.sign
        distance = np.abs(result.x - self.start).max() if result.success else 0.0
        distance = distance or max(1.0, np.abs(self.start).max()) / 3
        slope = np.abs(self.compute_gradient(self.start)).max()
        rate = 0.3 * distance / slope if 0 < slope < np.inf else 0.1
        tolerance = 1e-3 * abs(result.fun - result.history[0].objective) * result.success
        for _ in range(MAX_HALVINGS):
            data = replace(self, rate=float(f"{rate:.1g}"))
            values = map(self.formula, islice(data._iter_points(), self.step_count + 1))
            if all(sign * (new - old) <= tolerance for old, new in pairwise(values)):
                break
            rate /= 2
        return data
