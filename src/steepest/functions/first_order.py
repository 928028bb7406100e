"""The update rules of plain descent on a function: `x -= rate * gain * direction`."""

from collections.abc import Iterator
from functools import cached_property
from string.templatelib import Template
from typing import Any

import numpy as np

from steepest.errors import OptionName, StopReason
from steepest.formulas.update_rules import format_direction
from steepest.functions.curvature import estimate_spectrum
from steepest.functions.derivatives import DifferentiableFunction, Point, compute_scales
from steepest.functions.descent import MAX_ITER, DescentSolver, Step
from steepest.functions.differences import EPSILON
from steepest.optimize.history import Update, Updates
from steepest.optimize.loop import IterationState, round_down_rate
from steepest.optimize.rules import select_update_rule
from steepest.optimize.step_rule import StepRule
from steepest.options.functions import MinimizeOptions

MAX_HALVINGS = 100
DIVERGENCE_FACTOR = 1e9  # relative to the magnitude of the values near the start
RATE_GROWTH = 1.1
RATE = OptionName("learning_rate")


class UpdateRuleSolver(DescentSolver):
    name: str

    def __init__(
        self, objective: DifferentiableFunction, options: MinimizeOptions, data: tuple[Any, ...]
    ) -> None:
        super().__init__(objective, options.tol)
        self.name, self.rule = options.optimizer or "sgd", select_update_rule(options)
        self.rate = 0.0 if options.learning_rate == "auto" else float(options.learning_rate)
        self.data, self.rows = data, np.arange(data[0].shape[0] if data else 0)
        remarks = () if objective.box.is_unbounded else ("A step stops at the bounds.",)
        self.step_rule = StepRule(format_direction(self.rule), objective.f.sign, remarks=remarks)
        self.updates = Updates(self.point.x)
        value = objective.start.value
        self.max_value = value + DIVERGENCE_FACTOR * (abs(value) + self.max_gradient_norm)
        self.reset_buffers()

    def iterate_epochs(self) -> Iterator[IterationState]:
        for epoch, state in enumerate(super().iterate_epochs()):
            if epoch and self.updates is not None:
                updates = self.list_updates(epoch, state.step_size)
                if self.updates.has_capacity(len(updates), len(self.rows)):
                    for update in updates:
                        self.updates.append_update(update)
                else:
                    self.updates = None
            yield state

    def list_updates(self, epoch: int, rate: float) -> list[Update]:
        """Return the updates that led from `previous` to `point`."""
        old, sign = self.previous, self.objective.f.sign
        return [Update(epoch, self.rows, sign * old.value, sign * old.gradient, rate, self.point.x)]

    def format_stall_advice(self) -> Template:
        return t"Omit {OptionName('optimizer')} and {RATE}."

    def reset_buffers(self) -> None:
        self.buffer1, self.buffer2 = np.zeros((2, len(self.point.x)))
        self.t = 0

    def advance_rule(self, gradient: np.ndarray) -> np.ndarray:
        """Update the rule's buffers, and return its step at a learning rate of 1."""
        self.t += 1
        direction, gain, self.buffer1, self.buffer2 = self.rule.compute_update(
            gradient, self.buffer1, self.buffer2, self.t
        )
        return -gain * direction

    def compute_direction(self) -> Any:
        return self.advance_rule(self.point.gradient)

    def evaluate_trial(self, direction: Any, rate: float) -> Point:
        x = self.objective.box.project_point(self.point.x + rate * direction)
        return self.objective.evaluate(x)


class ConstantRateSolver(UpdateRuleSolver):
    """The textbook algorithm, except that a step that leaves the function's domain is halved."""

    oscillation = 0.0  # the fraction of recent steps that raised the value or reversed the gradient

    @cached_property
    def values(self) -> list[float]:
        """The value at each iterate."""
        return [self.objective.start.value]

    def compute_step(self) -> Step | None:
        direction, rate = self.compute_direction(), self.rate
        for _ in range(MAX_HALVINGS):
            point = self.evaluate_trial(direction, rate)
            if point.is_finite or self.objective.is_unbounded(point):
                self.monitor_step(point)
                return point, rate
            rate /= 2
            if np.abs(rate * direction / compute_scales(self.point.x)).max() < EPSILON:
                return None
        self.failure = StopReason.DIVERGED, t"Diverged: no step is finite. " + self.suggest_rate()
        return None

    def format_advice(self) -> Template:
        # Momentum overshoots on its way to the minimum, so only a lasting oscillation counts.
        third = max(len(self.values) // 3, 1)
        recent, earlier = self.values[-third:], self.values[-2 * third : -third] or self.values
        lowest = min(self.values)
        is_decaying = max(recent) - lowest < 0.5 * (max(earlier) - lowest)
        if self.oscillation > 0.25 and not is_decaying:
            return t"The steps overshoot. " + self.suggest_rate()
        if self.oscillation > 0.25:
            return t"Raise {MAX_ITER}, or omit {RATE}."
        if np.abs(self.point.gradient).max() >= np.abs(self.objective.start.gradient).max():
            cause = (
                "The gradient has not decreased, so the learning rate is too small or the "
                f"function may have no {self.optimum}."
            )
            return t"{cause} Omit {RATE} to check."
        return t"Raise {MAX_ITER} or the learning rate, or omit {RATE}."

    def monitor_step(self, point: Point) -> None:
        """Record the value, and detect oscillation and divergence."""
        self.values.append(point.value)
        objective, has_increased = self.objective, point.value > self.point.value
        has_reversed = point.is_finite and point.gradient @ self.point.gradient < 0
        sample = bool(has_increased or has_reversed)
        self.oscillation += (sample - self.oscillation) / min(len(self.values) - 1, 20)
        if point.value > self.max_value or (has_increased and objective.exceeds_max_norm(point)):
            first, last = objective.f.sign * objective.start.value, objective.f.sign * point.value
            cause = t"Diverged: the value went from {first:.6g} to {last:.6g}. "
            self.failure = StopReason.DIVERGED, cause + self.suggest_rate()

    def suggest_rate(self) -> Template:
        suggestion = OptionName(RATE.name, round_down_rate(self.compute_stable_rate()))
        return t"The learning rate is too large. Try {suggestion}, or omit it."

    def compute_stable_rate(self) -> float:
        rate = self.rate / 10
        if self.name in ("sgd", "momentum", "nesterov"):
            # On a quadratic, gradient descent is stable for rates below 2 / curvature.
            start = self.objective.start
            steps = 1e-4 * compute_scales(start.x)
            spectrum = estimate_spectrum(self.objective, start, steps, equilibrate=False)
            curvature = float(spectrum.eigenvalues.max(initial=0))
            rate = min(self.rate / 2, 0.9 / curvature) if curvature > 0 else rate
        return rate


class BoldDriverSolver(UpdateRuleSolver):
    """The bold driver heuristic: the rate grows after each step that decreases the value.

    Any other step is rejected, halves the rate and resets the buffers. A rate of 0 is initialised.
    """

    def compute_step(self) -> Step | None:
        x = self.point.x
        for _ in range(MAX_HALVINGS):
            is_restart, direction = not self.t, self.compute_direction()
            rate = self.rate or self.choose_initial_rate(direction)
            point = self.evaluate_trial(direction, rate)
            if self.objective.is_unbounded(point) or self._is_decrease(point):
                self.rate = rate * RATE_GROWTH
                return point, rate
            if is_restart and np.array_equal(point.x, x):
                break
            self.rate = rate / 2
            self.reset_buffers()
        return None

    def format_advice(self) -> Template:
        return t"Raise {MAX_ITER}, or omit {OptionName('optimizer')}."

    def choose_initial_rate(self, direction: Any) -> float:
        return 0.1 / float(np.abs(direction / compute_scales(self.point.x)).max() or 1.0)

    def _is_decrease(self, point: Point) -> bool:
        change = point.value - self.point.value
        if abs(change) <= self.point.rounding:  # below rounding: trapezoidal rule
            change = float((point.gradient + self.point.gradient) @ (point.x - self.point.x))
        return change < 0 and point.is_finite
