"""Optimisation and differentiation of a formula, from the command line's text arguments."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from steepest.functions.derivatives import DifferentiableFunction
from steepest.functions.formula import CONSTANTS, FUNCTIONS, Formula, parse_formula
from steepest.functions.function import ScalarFunction, UserFunction
from steepest.functions.optimize import maximize, minimize


@dataclass(frozen=True)
class FormulaRun:
    """A result of `minimize` or `maximize`, with its function, variable names and title."""

    f: UserFunction
    result: OptimizeResult
    names: Sequence[str]
    title: str
    sign: int = 1  # -1 for `steepest maximize`
    learning_rate: float | None = None  # the value of --learning-rate

    def to_dict(self) -> dict[str, Any]:
        """Return the data that `steepest minimize --json` prints."""
        result = self.result
        return {
            "x": dict(zip(self.names, result.x.ravel().tolist(), strict=True)),
            "gradient": dict(zip(self.names, result.jac.ravel().tolist(), strict=True)),
            **{key: result[key] for key in ("fun", "success", "message", "method", "derivatives")},
            "steps": result.nit,
        }


def optimize_formula(
    command: str, text: str, start: str, bounds: str | None, **options: Any
) -> FormulaRun:
    formula, x0 = _parse_problem(text, start)
    limits = None if bounds is None else _parse_bounds(bounds, formula)
    optimize, sign = (minimize, 1) if command == "minimize" else (maximize, -1)
    result = optimize(formula, x0, bounds=limits, **options)
    title, rate = f"{command.capitalize()} {formula.text}", options.get("learning_rate")
    return FormulaRun(formula, result, formula.names, title, sign, None if rate == "auto" else rate)


def differentiate_formula(text: str, start: str) -> dict[str, Any]:
    """Return the data that `steepest gradient --json` prints."""
    formula, x = _parse_problem(text, start)
    with np.errstate(all="ignore"):
        objective = DifferentiableFunction(ScalarFunction(formula, x))
        gradient = objective.compute_start_gradient()
        if not np.isfinite(gradient).all():
            raise ValueError("The formula's gradient is not finite at --start.")
    return {
        "x": dict(zip(formula.names, x, strict=True)),
        "gradient": dict(zip(formula.names, gradient.tolist(), strict=True)),
        "fun": objective.start.value,
        "derivatives": objective.source,
    }


def _parse_problem(text: str, start: str) -> tuple[Formula, list[float]]:
    assignments = _parse_assignments(start, "--start", "x=0,y=1")
    x0 = {name: _parse_number(value, "--start") for name, value in assignments}
    formula = parse_formula(text, list(x0))
    if not formula.names:
        raise ValueError("The formula has no variables.")
    for name in formula.names:
        if name not in x0:
            raise ValueError(f"--start gives no value for {name!r}. Add {name}=NUMBER.")
    _check_names(x0, formula, "--start")
    return formula, list(x0.values())


def _parse_bounds(text: str, formula: Formula) -> list[tuple[float, float]]:
    bounds = {}
    for name, interval in _parse_assignments(text, "--bounds", "x=0:1,y=:5"):
        if interval.count(":") != 1:
            raise ValueError(f"--bounds takes LOW:HIGH, and either may be empty; not {interval!r}.")
        low, high = (
            _parse_number(end, "--bounds") if end.strip() else default
            for end, default in zip(interval.split(":"), (-math.inf, math.inf), strict=True)
        )
        if low > high:
            raise ValueError(f"--bounds leaves {name!r} no value: {low:g} is above {high:g}.")
        bounds[name] = low, high
    _check_names(bounds, formula, "--bounds")
    return [bounds.get(name, (-math.inf, math.inf)) for name in formula.names]


def _parse_assignments(text: str, flag: str, example: str) -> Iterator[tuple[str, str]]:
    seen = set()
    for item in text.split(","):
        name, equals, value = map(str.strip, item.partition("="))
        if not (name and equals):
            raise ValueError(f"{flag} takes names and values, as in {example}; not {item!r}.")
        if name in seen:
            raise ValueError(f"{flag} names {name!r} twice.")
        if name in CONSTANTS or name in FUNCTIONS:
            raise ValueError(f"{flag}: {name!r} is built in, so it cannot name a variable.")
        seen.add(name)
        yield name, value


def _parse_number(text: str, flag: str) -> float:
    """Evaluate a constant expression, such as pi/2."""
    try:
        return float(parse_formula(text)(()))
    except ValueError, IndexError:
        raise ValueError(f"{flag}: {text[:40]!r} is not a finite number.") from None


def _check_names(names: Collection[str], formula: Formula, flag: str) -> None:
    for name in names:
        if name not in formula.names:
            raise ValueError(f"{flag} names {name!r}, which is not in the formula.")
