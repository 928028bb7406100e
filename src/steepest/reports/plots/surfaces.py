"""Plots of paths on the objective over two parameters: as contours, or as a 3-D surface."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, LinearSegmentedColormap
from matplotlib.contour import ContourSet
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
lazy from matplotlib import pyplot

from steepest.reports.plots.animation import AnimatedPath3D, draw_path
from steepest.reports.plots.slices import GRID_SIZE, Limits, ObjectiveSlice
from steepest.reports.plots.style import (
    AXIS_LABEL_WIDTH,
    TEXT_COLOR,
    add_legend,
    annotate_point,
    compute_limits,
    format_labels,
    get_color,
    prepare_axes,
)
from steepest.reports.runs import Inputs, Runs, get_history, is_divergent

LEVEL_COUNT = 16
ARROW_SPACING = 11  # in grid cells
ARROW_LENGTH, LABEL_RADIUS = 0.04, 0.07  # as fractions of the axes
COLORMAP = LinearSegmentedColormap.from_list("objective", ["#7fa9cf", "#c9dcec", "#f6f9fc"])
ARROW_COLOR = "#5f7d99"
SLICE_TITLE = "Other parameters at their final values"


def contours(
    runs: Runs,
    over: Callable[..., object] | Inputs | None = None,
    y: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    pair: tuple[int, int] | None = None,
    limits: Limits | None = None,
    arrows: bool | None = None,
    by_update: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the path of one run, or of a dict of runs by name, over the objective's contours.

    Darker is lower, also for an ascent. A star marks each optimum that the runs approach.

    Parameters
    ----------
    over, y
        The function that was minimised or maximised, or a linear model's `X` and `y`. A result of
        `fit_table` needs neither.
    names : list of str, optional
        The names of the function's variables or of the columns of `X`.
    pair : two ints, optional
        The indices of the parameters on the axes; by default the two with the largest range. The
        others are fixed at the first run's final values.
    limits : ((left, right), (bottom, top)), optional
    arrows : bool, optional
        Draw the direction of the negative gradient or, for an ascent, of the gradient. By default
        they are drawn unless a run took its steps on scaled columns, whose gradient differs.
    by_update : bool
        Draw each mini-batch update in `history.updates`. False draws the epochs only.
    """
    view = ObjectiveSlice(runs, over, y, names, pair, limits, by_update)
    ax = prepare_axes(ax, *view.labels)
    ax.set(xlim=view.limits[0], ylim=view.limits[1])
    legend: list[tuple[Artist, str]] = []
    occupied = [np.empty((0, 2)), *view.optima]  # the points that the labels avoid
    for index, (name, (params, times)) in enumerate(view.paths.items()):
        line = draw_path(ax, params[:, view.indices], get_color(index), times)
        if is_divergent(view.runs[name]):  # its oscillations would hide the other paths
            line.set(zorder=1.5, linewidth=0.6)
        legend.append((line, name))
        points = np.linspace(line.points[:-1], line.points[1:], 10).reshape(-1, 2)
        occupied.append(points[np.isfinite(points[:, 0])])
    _mark_optima(ax, view)
    label_positions = _draw_levels(ax, view, np.vstack(occupied))
    rules = [get_history(run).step_rule for run in view.runs.values()]
    if not any(rule and rule.scaling for rule in rules) if arrows is None else arrows:
        _draw_arrows(ax, view, label_positions)
        handle = Line2D([], [], color=ARROW_COLOR, marker=r"$\rightarrow$", ms=11, mew=0, ls="")
        legend.append((handle, "negative gradient" if view.sign > 0 else "gradient"))
    if len(view.origin) > 2:
        ax.set_title(SLICE_TITLE, size=9)
    add_legend(ax, legend)
    return ax


def surface(
    runs: Runs,
    over: Callable[..., object] | Inputs | None = None,
    y: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    pair: tuple[int, int] | None = None,
    limits: Limits | None = None,
    by_update: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the path of one run, or of a dict of runs by name, on the objective's 3-D surface.

    The arguments and the colours are those of `contours`. `ax` must have `projection="3d"`.
    """
    if ax is not None and ax.name != "3d":
        raise ValueError('surface needs 3-D axes, as from add_subplot(projection="3d").')
    view = ObjectiveSlice(runs, over, y, names, pair, limits, by_update)
    axes: Any = ax or pyplot.figure(figsize=(6.4, 4.8)).add_subplot(projection="3d")
    axes.computed_zorder = False  # otherwise the surface hides the paths that lie on it
    xlabel, ylabel = format_labels(view.labels, AXIS_LABEL_WIDTH, 2)
    axes.set(xlabel=xlabel, ylabel=ylabel, zlabel="value" if view.is_function else "loss")
    axes.set(xlim=view.limits[0], ylim=view.limits[1], zlim=compute_limits(view.grid[2], 0.02))
    axes.set_box_aspect(None, zoom=0.88)  # the z label is otherwise cropped
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=9)
    if len(levels := _choose_levels(view)) > 1:
        style = {"cmap": COLORMAP, "norm": BoundaryNorm(levels, COLORMAP.N), "zorder": 0}
        axes.plot_surface(*view.grid, rcount=36, ccount=36, ec=ARROW_COLOR, lw=0.15, **style)
    legend = []
    for index, (name, (params, times)) in enumerate(view.paths.items()):
        points, color = params[:, view.indices], get_color(index)
        is_inside = ((points >= view.limits[:, 0]) & (points <= view.limits[:, 1])).all(axis=1)
        points = np.column_stack([points, view.compute_values(points)])
        points[~is_inside] = np.nan
        legend.append((AnimatedPath3D(axes, points, times, color=color, markersize=8), name))
        axes.plot(*points[:1].T, "o", color="white", markeredgecolor=color, markersize=7)
    if len(view.origin) > 2:
        axes.set_title(SLICE_TITLE, size=9)
    add_legend(axes, legend)
    result: Axes = axes
    return result


def _to_fractions(view: ObjectiveSlice, points: np.ndarray) -> np.ndarray:
    """Convert `points` to coordinates in which both axes span [0, 1]."""
    return np.asarray((points - view.limits[:, 0]) / np.diff(view.limits)[:, 0])


def _mark_optima(ax: Axes, view: ObjectiveSlice) -> None:
    label = "best fit" if not view.is_function else "minimum" if view.sign > 0 else "maximum"
    marked: list[np.ndarray] = []
    for point in view.optima:
        position = _to_fractions(view, point)
        if all(np.abs(position - other).max() > 0.01 for other in marked):
            ax.plot(*point, "*", color=TEXT_COLOR, markersize=16, markeredgewidth=0, zorder=3)
            annotate_point(ax, label, point)
            marked.append(position)


def _choose_levels(view: ObjectiveSlice) -> np.ndarray:
    """Return round levels that are denser near the optimum, to resolve a narrow valley."""
    values = view.sign * view.grid[2][np.isfinite(view.grid[2])]
    quantiles = np.linspace(0, 1, LEVEL_COUNT) ** 1.6
    levels = np.unique(view.sign * np.quantile(values if values.size else 0, quantiles))
    spacings = np.minimum(np.diff(levels)[1:], np.diff(levels)[:-1])
    units = 10 ** np.floor(np.log10(spacings) - 0.1)
    levels[1:-1] = np.round(levels[1:-1] / units) * units + 0
    return np.unique(levels)


def _draw_levels(ax: Axes, view: ObjectiveSlice, occupied: np.ndarray) -> np.ndarray:
    """Shade and label the contours. Return the labels' positions, as fractions of the axes."""
    if len(levels := _choose_levels(view)) < 2:
        return np.empty((0, 2))
    ax.contourf(*view.grid, levels, cmap=COLORMAP, norm=BoundaryNorm(levels, COLORMAP.N), zorder=0)
    lines = ax.contour(
        *view.grid, levels, colors="white", linewidths=0.6, linestyles="solid", zorder=0.1
    )
    points = _position_labels(view, lines, _to_fractions(view, occupied))
    if points:
        style: dict[str, Any] = {"colors": TEXT_COLOR, "fontsize": 8, "zorder": 0.3}
        ax.clabel(lines, manual=points, inline=False, fmt=_format_level, **style)
    return _to_fractions(view, np.reshape(points, (-1, 2)))


def _position_labels(
    view: ObjectiveSlice, lines: ContourSet, occupied: np.ndarray
) -> list[tuple[float, float]]:
    """On alternate levels, select the vertex farthest from the paths, edges and other labels."""
    points = []
    for path in lines.get_paths()[2:-1:2]:
        if not len(vertices := np.asarray(path.vertices)):
            continue
        positions = _to_fractions(view, vertices)
        margins = 0.5 - np.abs(positions - 0.5).max(axis=1)
        clearances = np.minimum(KDTree(occupied).query(positions)[0], margins)
        if clearances[best := clearances.argmax()] > LABEL_RADIUS:
            points.append(tuple(vertices[best]))
            occupied = np.vstack([occupied, positions[best]])
    return points


def _format_level(level: float) -> str:
    if level and not 1e-4 <= abs(level) < 1e7:
        return np.format_float_scientific(level, 9, trim="-", exp_digits=1).replace("+", "")
    return f"{level:,.12g}"


def _draw_arrows(ax: Axes, view: ObjectiveSlice, label_positions: np.ndarray) -> None:
    """Draw arrows of equal length, in the direction that a step of plain descent would take."""
    (x, y, values), sizes = view.grid, np.diff(view.limits)[:, 0]
    cells = (slice(ARROW_SPACING // 2, None, ARROW_SPACING),) * 2
    points = np.dstack([x, y])[cells].reshape(-1, 2)
    with np.errstate(all="ignore"):
        differences = np.dstack(np.gradient(values)[::-1])[cells].reshape(-1, 2)
        directions = -view.sign * differences / (sizes / (GRID_SIZE - 1))
        directions *= ARROW_LENGTH / np.hypot(*(directions / sizes).T)[:, None]
    is_drawn = np.isfinite(directions).all(axis=1)
    is_drawn &= KDTree(label_positions).query(_to_fractions(view, points))[0] > LABEL_RADIUS
    if is_drawn.any():
        style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "pivot": "middle"}
        style |= {"color": ARROW_COLOR, "width": 0.0028, "headwidth": 4.5, "zorder": 0.2}
        ax.quiver(*points[is_drawn].T, *directions[is_drawn].T, **style)
