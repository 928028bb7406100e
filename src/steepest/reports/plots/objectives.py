"""Plots of the objective: against the epoch, or along one variable."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.optimize import OptimizeResult

from steepest.reports.plots import animation
from steepest.reports.plots.slices import flatten_function
from steepest.reports.plots.style import (
    GRID_COLOR,
    MAX_MAGNITUDE,
    TEXT_COLOR,
    add_legend,
    compute_limits,
    get_color,
    mark_start,
    prepare_axes,
)
from steepest.reports.runs import (
    Run,
    Runs,
    build_trajectory,
    find_local_optimum,
    get_history,
    get_visible_path,
    is_divergent,
    name_runs,
)

LOG_SCALE_RATIO = 30  # of the largest objective to the smallest


def loss(runs: Runs, *, log: bool | None = None, ax: Axes | None = None) -> Axes:
    """Plot the objective at each epoch, for one run or a dict of runs by name.

    A run is a fitted estimator, a result of `minimize` or `fit_table`, a `DivergenceError` or a
    `History`. With `log=None`, the scale is logarithmic if the values span a wide range.
    """
    runs = name_runs(runs)
    histories = {name: get_history(run) for name, run in runs.items()}
    is_function = all(isinstance(run, OptimizeResult) for run in runs.values())
    ax = prepare_axes(ax, *(("step", "value") if is_function else ("epoch", "loss")))
    ax.grid(color=GRID_COLOR)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlim(compute_limits([0, 1, *(h[-1].number for h in histories.values())], 0.03))
    _scale_objective_axis(ax, _collect_visible_objectives(list(runs.values())), log)
    legend = []
    for index, (name, history) in enumerate(histories.items()):
        curve, color = np.column_stack([history.epoch, history.objective]), get_color(index)
        if ax.get_yscale() == "log":  # an exact zero is drawn on the lower edge
            curve[:, 1] = np.clip(curve[:, 1], ax.get_ylim()[0], 1e3 * ax.get_ylim()[1])
        line = animation.draw_cumulative(ax, curve, color=color, linewidth=1.8)
        legend.append((line, name))
        mark_start(ax, curve[0], color, 5, zorder=2)
        animation.draw_markers(ax, curve[:, None], color, 7)
    add_legend(ax, legend)
    return ax


def tangents(
    run: Run,
    f: Callable[..., object],
    *,
    name: str | None = None,
    by_update: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot a function of one variable, the iterates of a run on it, and their tangents.

    The axes include the optimum that the run approaches. `by_update` is as for `contours`.
    """
    (path, times), history = build_trajectory(run, 1, by_update), get_history(run)
    function, (name,) = flatten_function(f, run, None if name is None else [name])
    ax = prepare_axes(ax, name, f"f({name})")
    visible, optimum = get_visible_path(run), find_local_optimum(run, function)
    visible = visible if optimum is None else np.vstack([visible, optimum])
    start, end = visible[[0, -1], 0]
    # Extend beyond the last point, to show both sides of the optimum.
    left, right = compute_limits([*visible[:, 0], end + 0.6 * (end - start)], 0.1)
    grid, offsets = np.linspace(left, right, 400), np.array([-1, 1]) * (right - left) / 6
    with np.errstate(all="ignore"):
        curve, values, heights = (
            np.array([function(x) for x in points]) for points in (grid[:, None], visible, path)
        )
        clipped = curve.clip(*compute_limits(values, 1.0))
        ax.set(xlim=(left, right), ylim=compute_limits([*values, *clipped], 0.1))
        ordinates = history.objective[:, None] + history.gradient * offsets
    curve = np.where(np.abs(curve) < MAX_MAGNITUDE, curve, np.nan)
    ax.plot(grid, curve, color=TEXT_COLOR, linewidth=2)
    frames = np.stack([history.params + offsets, ordinates], axis=2)
    animation.draw_previous_frames(ax, frames, 12, color=get_color(1), linewidth=1, alpha=0.6)
    tangent = animation.draw_frames(ax, frames, color=get_color(1), linewidth=2)
    steps = animation.draw_path(ax, np.column_stack([path, heights]), get_color(0), times)
    steps.set(linewidth=1, linestyle=":", markersize=5)
    add_legend(ax, [(steps, "steps"), (tangent, "tangents")])
    return ax


def _collect_visible_objectives(runs: list[Run]) -> np.ndarray:
    """Beside a stable run, a divergent one is clipped at 10 times its initial value."""
    stable_runs = [run for run in runs if not is_divergent(run)]
    arrays = [get_history(run).objective for run in stable_runs or runs]
    if stable_runs:
        starts = [get_history(run)[0].objective for run in runs if is_divergent(run)]
        arrays.append(np.outer(starts, [1, 10]).ravel())
    values = np.concatenate(arrays)
    return values.compress(np.abs(values) < MAX_MAGNITUDE)


def _scale_objective_axis(ax: Axes, values: np.ndarray, log: bool | None) -> None:
    positive = values[values > 0]
    if log and not positive.size:
        raise ValueError("A logarithmic scale needs values above zero.")
    if log is None and positive.size:
        log = values.min() >= 0 and positive.max() > LOG_SCALE_RATIO * positive.min()
    if log:
        exponents = compute_limits(np.log10(np.maximum(positive, 1 / MAX_MAGNITUDE)), 0.06)
        ax.set_yscale("log")
        ax.set_ylim(*10 ** np.array(exponents))
    else:
        ax.set_ylim(compute_limits(values, 0.06))
