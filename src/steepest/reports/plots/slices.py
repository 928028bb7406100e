"""An objective as a function of two of its parameters, with the runs and the optima on it."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from steepest.functions.function import ScalarFunction
from steepest.reports.plots.style import MAX_MAGNITUDE, compute_limits
from steepest.reports.runs import (
    Inputs,
    Run,
    Runs,
    UnweightedObjective,
    build_trajectory,
    find_local_optimum,
    get_path,
    get_sign,
    get_variable_names,
    get_visible_path,
    is_divergent,
    name_runs,
    select_rows,
)

MAX_SEARCHED_PARAMS = 25  # of a model whose optimum is found by numerical differences
GRID_SIZE = 110

type Objective = Callable[[np.ndarray], float]
type Limits = tuple[tuple[float, float], tuple[float, float]]


class ObjectiveSlice:
    """The objective along the parameters `indices`, with the others fixed at those of `origin`.

    The arguments are those of `plot.contours`.
    """

    def __init__(
        self,
        runs: Runs,
        over: Callable[..., object] | Inputs | None,
        y: ArrayLike | None,
        names: Sequence[str] | None,
        pair: tuple[int, int] | None,
        limits: Limits | None,
        by_update: bool,
    ) -> None:
        self.runs, self.is_function = name_runs(runs), callable(over)
        first_run = next(iter(self.runs.values()))
        if callable(over):
            self.objective, names = flatten_function(over, first_run, names)
        else:
            rows = select_rows(first_run, over, y, names)
            self.objective = UnweightedObjective(list(self.runs.values()), rows)
            names = [*(f"coefficient of {name}" for name in rows.names), "intercept"]
        if len(names) < 2:
            raise ValueError("This plot needs two variables or more. For one, use plot.tangents.")
        self.paths = {
            name: build_trajectory(run, len(names), by_update) for name, run in self.runs.items()
        }
        self.sign = get_sign(first_run) if callable(over) else 1
        self.origin = get_visible_path(first_run)[-1]
        visible = [
            get_visible_path(run) if is_divergent(run) else self.paths[name].params
            for name, run in self.runs.items()
        ]
        self.indices = _select_pair(np.vstack(visible), pair)
        self.labels = [names[j] for j in self.indices]
        optima = [x for x in self._find_optima() if x is not None]
        points = np.vstack([*visible, *optima])[:, self.indices]
        self.limits = np.array(limits or _compute_view(points, has_common_units=callable(over)))
        # With more parameters, an optimum need not lie in the slice, so it only sets the limits.
        self.optima = [x[self.indices] for x in optima if len(names) == 2]

    def compute_values(self, points: np.ndarray) -> np.ndarray:
        """Return the objective at `points`, of shape (..., 2). It is NaN where it overflows."""
        params, values = self.origin.copy(), np.empty(points.shape[:-1])
        with np.errstate(all="ignore"):
            for index in np.ndindex(values.shape):
                params[self.indices] = points[index]
                values[index] = self.objective(params)
        return np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan)

    @cached_property
    def grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The x coordinates, y coordinates and values of a mesh within `limits`."""
        x, y = np.meshgrid(*(np.linspace(low, high, GRID_SIZE) for low, high in self.limits))
        return x, y, self.compute_values(np.dstack([x, y]))

    def _find_optima(self) -> list[np.ndarray | None]:
        if not isinstance(self.objective, UnweightedObjective):
            return [find_local_optimum(run, self.objective) for run in self.runs.values()]
        return [self.objective.find_minimizer()] if len(self.origin) <= MAX_SEARCHED_PARAMS else []


def flatten_function(
    f: Callable[..., object], run: Run, names: Sequence[str] | None
) -> tuple[Objective, list[str]]:
    """Return `f` on flat vectors, with NaN outside the run's bounds, and its variables' names."""
    start = get_path(run)[0]
    x, bounds = (run.x, run.get("bounds")) if isinstance(run, OptimizeResult) else (start, None)

    def compute_value(x: np.ndarray) -> object:
        result = f(x)
        return result[0] if isinstance(result, tuple | list) else result  # as with jac=True

    x0 = start[0] if len(start) == 1 else start.reshape(np.shape(x))
    try:
        function = ScalarFunction(compute_value, x0, bounds=bounds)
    except TypeError as error:
        error.add_note("A plot calls f(x) alone. For a run with args, give lambda x: f(x, ...).")
        raise

    def evaluate_within_bounds(x: np.ndarray) -> float:
        is_feasible = function.box.is_unbounded or (function.box.project_point(x) == x).all()
        return function(x) if is_feasible else np.nan

    return evaluate_within_bounds, get_variable_names(f, len(start), names)


def _select_pair(points: np.ndarray, pair: tuple[int, int] | None) -> list[int]:
    count = points.shape[1]
    if pair is None:
        return sorted(np.argsort(-np.ptp(points, axis=0), kind="stable")[:2].tolist())
    if len(pair) != 2 or len(set(pair) & set(range(count))) != 2:
        raise ValueError(f"pair must be two different indices from 0 to {count - 1}, not {pair!r}.")
    return list(pair)


def _compute_view(points: np.ndarray, has_common_units: bool) -> list[tuple[float, float]]:
    """Return the x and y limits. `has_common_units` bounds their aspect ratio."""
    limits = np.array([compute_limits(column, 0.25) for column in points.T])
    center, radius = limits.mean(axis=1), np.diff(limits)[:, 0] / 2
    if has_common_units and radius.max() < 100 * radius.min():
        radius = np.maximum(radius, 0.6 * radius.max())
    return list(zip(center - radius, center + radius, strict=True))
