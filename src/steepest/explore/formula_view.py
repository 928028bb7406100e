"""Descent and ascent on a typed formula."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from steepest.errors import Message, OptionName, StopReason
from steepest.explore.records import Run, Status, Surface, Trajectory, describe_progress
from steepest.explore.settings import MAX_FORMULA_LENGTH, Coordinates, Settings
from steepest.explore.surfaces import create_grid, fit_window, select_window, trace_contours
from steepest.explore.update_rules import resolve_rule
from steepest.formatting import format_names
from steepest.functions.formula import Formula, parse_formula
from steepest.functions.optimize import gradient, maximize, minimize
from steepest.optimize.history import Epoch

DEFAULT_FORMULA = "(x - 3)^2 + 3(y + 1)^2"
DEFAULT_STEPS = 30
GRID_SIZE, CURVE_SIZE = 121, 601
TIMEOUT_SECONDS = 2.0
# The default start is the first of these at which the formula has a nonzero gradient.
START_CANDIDATES = (-1.5, 1.5), (2.5, 1.5), (0.5, 0.25), (-0.5, -0.25), (2.5, -1.5), (25, 15)


class FormulaProblem(NamedTuple):
    formula: Formula
    sign: int  # -1 for ascent
    default_start: np.ndarray
    default_window: Coordinates
    curvature: float
    is_unbounded: bool  # along the automatic solver's path from `default_start`


def parse_plottable_formula(text: str) -> Formula:
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(
            f"The formula has {len(text):,} characters; the page's limit is {MAX_FORMULA_LENGTH}."
        )
    names = parse_formula(text).names
    # Declaring the one-letter names makes xy their product.
    letters = {"x", "y", *(name for name in names if len(name) == 1)}
    formula = parse_formula(text, sorted(letters))
    formula = replace(formula, names=tuple(sorted(formula.names)))
    if not formula.names:
        raise ValueError("The formula has no variables.")
    if len(formula.names) > 2:
        raise ValueError(
            f"The page draws one or two variables, and the formula has {len(formula.names)}:"
            f" {format_names(formula.names)}."
        )
    return formula


def compute_run(settings: Settings) -> Run:
    problem, start, window = _resolve_problem(settings)
    formula, sign = problem.formula, problem.sign
    if not _has_finite_gradient(formula, start):
        raise ValueError("The formula or its gradient is not finite at the start. Choose another.")
    low, high = problem.default_window[-2:]
    rule = resolve_rule(settings, problem.curvature, high - low)
    step_count = settings.epochs or DEFAULT_STEPS
    result = _optimize_formula(
        formula, start, sign, step_count, learning_rate=rule.rate, tol=None, **rule.keywords
    )
    history = result.history
    resolved = {"formula": settings.formula, "goal": settings.goal, "epochs": step_count}
    optimum, notes = "minimum" if sign > 0 else "maximum", []
    if (history.updates.step_size < rule.rate).any():
        notes.append("The rate was halved for steps that would have left the formula's domain.")
    if problem.is_unbounded:
        notes.append(f"In some directions the value keeps improving, and reaches no {optimum}.")
    return Run(
        settings=resolved
        | rule.keywords
        | {"learning_rate": rule.rate, "start": start, "window": window},
        notes=notes,
        status=_describe_result(result, optimum),
        objective_name=f"f({', '.join(formula.names)})",
        param_names=list(formula.names),
        trajectory=Trajectory.from_updates(history.updates, history.step_rule, history.objective),
        rate_range=rule.rate_range,
    )


def compute_surface(settings: Settings) -> Surface:
    problem, _, window = _resolve_problem(settings)
    if len(problem.formula.names) == 1:
        x = np.linspace(window[0], window[1], CURVE_SIZE)
        return Surface(curve=np.column_stack([x, problem.formula([x])]))
    grid = create_grid(window, GRID_SIZE)
    return trace_contours(*grid, problem.formula(grid), problem.sign)


def _resolve_problem(settings: Settings) -> tuple[FormulaProblem, np.ndarray, Coordinates]:
    problem = _create_problem(settings.formula or "", 1 if settings.goal == "minimize" else -1)
    start = settings.get_start(problem.default_start)
    window = select_window(settings.window, problem.default_window, start, len(start) == 2)
    return problem, start, window


@lru_cache(32)
def _create_problem(text: str, sign: int) -> FormulaProblem:
    """Choose a window that has the default start, the origin and any optimum near them."""
    formula = parse_plottable_formula(text)
    candidates = np.array(START_CANDIDATES)[:, : len(formula.names)]
    valid = (x for x in candidates if _has_finite_gradient(formula, x))
    start = next((x for x in valid if np.any(gradient(formula)(x))), candidates[0])
    optima, slope, is_unbounded = [], 0.0, False
    if _has_finite_gradient(formula, start):
        result = _optimize_formula(formula, start, sign, 100)
        optima, slope = [result.x] * result.success, result.history[0].gradient_norm
        is_unbounded = result.stop_reason is StopReason.UNBOUNDED
    window = fit_window(np.array([start, -start, *optima]), 5.0, len(start) == 2)
    # A formula that is linear or nonsmooth gets steps of a small fraction of the window.
    min_curvature = 2.5 * slope / (window[1] - window[0])
    curvature = max(min_curvature, *(_estimate_curvature(formula, x) for x in [start, *optima]))
    curvature = curvature if 0 < curvature < np.inf else 1.0
    return FormulaProblem(formula, sign, start, window, curvature, is_unbounded)


def _has_finite_gradient(formula: Formula, x: np.ndarray) -> bool:
    return bool(np.isfinite(formula(x)) and np.isfinite(gradient(formula)(x)).all())


def _estimate_curvature(formula: Formula, x: np.ndarray) -> float:
    """Return the largest second difference along an axis, or 0 at the boundary of the domain."""
    step = 0.25
    offsets = step * np.eye(len(x))
    differences = formula(x[:, None] + offsets) - 2 * formula(x) + formula(x[:, None] - offsets)
    return float(np.abs(np.nan_to_num(differences, posinf=0, neginf=0)).max() / step**2)


def _optimize_formula(
    formula: Formula, start: np.ndarray, sign: int, max_iter: int, **options: Any
) -> Any:
    def has_timed_out(epoch: Epoch) -> bool:
        return epoch.seconds > TIMEOUT_SECONDS

    optimize = minimize if sign > 0 else maximize
    return optimize(formula, start, max_iter=max_iter, callback=has_timed_out, **options)


def _describe_result(result: Any, optimum: str) -> Status:
    """Restate the solver's message, whose advice refers to options that the page lacks."""
    references = (part for part in Message(result.message).parts if isinstance(part, OptionName))
    rate = next((part.value for part in references if isinstance(part.value, float)), None)
    progress = describe_progress(result.history.objective, "value", "step")
    has_improved = result.history.step_rule.sign * (result.fun - result.history[0].objective) < 0
    match result.stop_reason:
        case StopReason.CONVERGED:
            return Status("success", f"Reached a local {optimum}. {progress}")
        case StopReason.DIVERGED if has_improved:
            return Status("failure", f"Stopped at the boundary of the domain. {progress}")
        case StopReason.DIVERGED:
            return Status("failure", f"Diverged: the learning rate is too large. {progress}", rate)
        case StopReason.UNBOUNDED:
            return Status("failure", f"There is no {optimum} in this direction. {progress}")
        case StopReason.CALLBACK:
            return Status("failure", f"Stopped after {TIMEOUT_SECONDS:g} seconds. {progress}")
        case StopReason.STALLED:
            return Status("failure", f"{result.message.partition('. ')[0]}. {progress}")
    if rate:
        return Status("failure", f"The steps overshoot the {optimum}. {progress}", rate)
    return Status("progress", progress)
