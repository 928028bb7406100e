"""The plot of each effect of a table model: a spline, a slope, levels, words or an interaction."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
lazy from matplotlib import pyplot

from steepest.features.definitions import (
    MISSING_LEVEL,
    CategoricalFeature,
    NumericFeature,
    SparseFeature,
)
from steepest.features.effects import HOUR, SEASON, WEEKDAY, Axis, Interaction, LevelAxis, Spline
from steepest.kernels.rows import Array
from steepest.readers.columns import DATE
from steepest.readers.names import find_name
from steepest.reports.plots.style import (
    AXIS_COLOR,
    LEGEND_LABEL_WIDTH,
    PALETTE,
    add_legend,
    format_labels,
    get_color,
    prepare_axes,
)
from steepest.reports.summary import format_response
from steepest.tables.effects import FittedEffect, list_fitted_effects
from steepest.tables.model import TableModel
from steepest.tables.results import TableFit
from steepest.tables.sample import MIN_GROUP_ROWS

BAND_DEVIATIONS = 1.96
MAX_LEVELS = 16
MAX_PANELS, PANEL_COLUMNS, PANEL_SIZE = 120, 3, (4.2, 3.2)
MAX_LINES = 5  # an interaction with more levels is drawn as a map
CYCLE_TICKS = {
    HOUR: ([0, 6, 12, 18, 24], ["0:00", "6:00", "12:00", "18:00", "24:00"]),
    WEEKDAY: (list(range(7)), ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]),
    SEASON: ([0, 90, 181, 273], ["Jan", "Apr", "Jul", "Oct"]),
}


def effects(model: Any, names: str | Sequence[str] | None = None, *, ax: Any = None) -> Any:
    """Draw each effect's part of the score, with 95% bands if the model has them.

    `model` is a result of `fit_table`, a loaded table model, or a table estimator. `names` selects
    effects, such as "age", "date (hour)" or "age:sex". For one name, this draws on and returns one
    Axes. Otherwise `ax` is a sequence with one for each effect, and so is the result.
    """
    model = getattr(model, "model_", model)
    if not isinstance(model, TableModel):
        raise ValueError(
            "Effects are of a result of fit_table, a loaded table model, or a fitted TableRegressor"
            f" or TableClassifier, not of a {type(model).__name__}."
        )
    by_name = {item.effect.name: item for item in list_fitted_effects(model)}
    queries = by_name if names is None else [names] if isinstance(names, str) else names
    items = [by_name[find_name(query, list(by_name), "names", "effect")] for query in queries]
    if not 0 < len(items) <= MAX_PANELS:
        raise ValueError(f"Give the names of 1 to {MAX_PANELS} effects, not of {len(items):,}.")
    axes = _create_panels(len(items)) if ax is None else np.ravel(ax)
    if len(axes) < len(items):
        raise ValueError(f"ax has {len(axes)} Axes for {len(items)} effects. Give more, or names.")
    for item, panel in zip(items, axes, strict=False):
        plot_effect(model, item, panel)
    return axes[0] if isinstance(names, str) else axes[: len(items)]


def _create_panels(count: int) -> Array:
    columns = min(count, PANEL_COLUMNS)
    rows, (width, height) = math.ceil(count / columns), PANEL_SIZE
    figure = pyplot.figure(figsize=(columns * width, rows * height), layout="constrained")
    return np.array([figure.add_subplot(rows, columns, index + 1) for index in range(count)])


def plot_effect(model: TableModel, item: FittedEffect, ax: Axes, min_row_count: float = 0) -> None:
    """Omit the levels, the outer knots and the cells that have under `min_row_count` rows."""
    counts = np.full(item.effect.term_count, np.inf)
    if isinstance(model, TableFit) and item.means is not None:
        counts = item.means * model.rows
    painter = _Painter(ax, model, f"effect on {format_response(model)}")
    values, effect = item.values, item.effect
    errors = np.full(values.shape, np.nan) if item.errors is None else BAND_DEVIATIONS * item.errors
    match effect:
        case Spline():
            painter.draw_spline(effect, values, errors, counts >= 0, painter.output_names)
            if min_row_count:
                painter.trim_tails(effect, counts)
        case NumericFeature():
            low, high = effect.bounds or (0.0, 1.0)
            center = (low + high) / 2 if effect.mean is None else effect.mean
            steps = np.array(knots := (low, center, high)) - center
            line = Spline(effect, knots)
            painter.draw_spline(
                line, values * steps, errors * abs(steps), np.ones(3, bool), painter.output_names
            )
        case Interaction():
            painter.draw_interaction(effect, values, errors, counts > min_row_count / 4)
        case CategoricalFeature():
            labels = [f"{effect.baseline} (baseline)", *_list_levels(effect)]
            mask = np.append(effect.baseline is not None, counts >= min_row_count - 1e-6)
            values, errors = np.pad([values, errors], ((0, 0), (0, 0), (1, 0)))
            painter.draw_levels(effect.name, labels, values, errors, mask)
        case SparseFeature():
            labels = list(effect.words or effect.terms)
            painter.draw_levels(effect.name, labels, values, errors, np.ones(len(labels), bool))


def _list_levels(axis: CategoricalFeature | Axis) -> list[str]:
    return [term[len(axis.name) + 1 :] for term in axis.terms]


def _is_discrete(axis: Axis) -> bool:
    return isinstance(axis, LevelAxis) or axis.term_count == 2


class _Painter:
    def __init__(self, ax: Axes, model: TableModel, response: str) -> None:
        self.ax, self.response = ax, response
        self.output_names = model.classes if len(model.params) > 1 else ("",)

    def draw_spline(
        self, spline: Spline, values: Array, errors: Array, mask: Array, labels: Sequence[str]
    ) -> None:
        """Draw a line for each row of `values`. The term for missing values is a marker."""
        ax, count, entries = (
            prepare_axes(self.ax, spline.name, self.response),
            len(spline.knots),
            [],
        )
        ax.axhline(0, color=AXIS_COLOR, linewidth=0.6)
        values = np.where(mask, values, np.nan)
        for index, (line, error, label) in enumerate(zip(values, errors, labels, strict=True)):
            color = get_color(index + 1)
            (artist,) = ax.plot(
                spline.knots, line[:count], ".-" if count <= 12 else "-", color=color
            )
            low, high = (line - error)[:count], (line + error)[:count]
            ax.fill_between(spline.knots, low, high, color=color, alpha=0.18, linewidth=0)
            entries.append((artist, label))
            if spline.has_missing_term:
                transform = ax.get_yaxis_transform()
                (marker,) = ax.plot([0.98], line[-1:], "D", color=color, transform=transform)
        ax.margins(x=0.1 if spline.has_missing_term else 0.05)  # space for the marker
        entries = entries if len(entries) <= len(PALETTE) else []
        add_legend(ax, entries + ([(marker, "missing")] if spline.has_missing_term else []))
        _format_ticks(ax.xaxis, spline)

    def trim_tails(self, spline: Spline, counts: Array) -> None:
        counts = counts[: len(spline.knots)]
        mask = np.minimum(counts.cumsum(), counts[::-1].cumsum()[::-1]) >= MIN_GROUP_ROWS
        if mask.sum() > 1 and not spline.cycle:
            self.ax.set_xlim(*np.array(spline.knots)[mask][[0, -1]])

    def draw_levels(
        self, name: str, labels: list[str], values: Array, errors: Array, mask: Array
    ) -> None:
        """Draw the `MAX_LEVELS` levels of the largest effects, in the order of their values."""
        indices = np.flatnonzero(mask)
        indices = indices[
            np.argsort(-abs(values[:, indices]).max(axis=0), kind="stable")[:MAX_LEVELS]
        ]
        indices = indices[np.argsort(values[0, indices], kind="stable")]
        suffix = f" ({len(indices)} of {len(labels):,})" * (len(indices) < len(labels))
        ax, entries = prepare_axes(self.ax, self.response, name + suffix), []
        ax.axvline(0, color=AXIS_COLOR, linewidth=0.6)
        for index, label in enumerate(self.output_names):
            rows = np.arange(len(indices)) + 0.6 * ((index + 0.5) / len(values) - 0.5)
            spreads, color = np.nan_to_num(errors[index, indices]), get_color(index + 1)
            bars = ax.errorbar(
                values[index, indices], rows, xerr=spreads, fmt="o", ms=4, color=color
            )
            entries.append((bars.lines[0], label))
        ax.set_yticks(
            range(len(indices)), format_labels([labels[j] for j in indices], LEGEND_LABEL_WIDTH)
        )
        add_legend(ax, entries if len(entries) <= len(PALETTE) else [])

    def draw_interaction(
        self, pair: Interaction, values: Array, errors: Array, mask: Array
    ) -> None:
        """Of several classes, draw the one whose values vary most."""
        output, x, y = int(values.std(axis=1).argmax()), pair.first, pair.second
        if class_name := self.output_names[output]:
            self.response = f"effect on the score of {class_name}"
        grids = [
            array.reshape(x.term_count, -1).T for array in (values[output], errors[output], mask)
        ]
        if _is_discrete(x) > _is_discrete(y):
            x, y, grids = y, x, [grid.T for grid in grids]
        if (
            isinstance(x, Spline)
            and not _is_discrete(x)
            and _is_discrete(y)
            and y.term_count <= MAX_LINES
        ):
            self.draw_spline(
                x, grids[0], grids[1], grids[2], [t.replace("@", "=") for t in y.terms]
            )
            return
        ax = prepare_axes(self.ax, x.name, y.name)
        surface = np.ma.masked_where(~grids[2], grids[0])
        mesh = ax.pcolormesh(surface, cmap="RdBu_r", norm=CenteredNorm(), rasterized=True)
        for ticks, axis in (ax.xaxis, x), (ax.yaxis, y):
            labels = _list_levels(axis)
            if isinstance(axis, Spline) and axis.cycle:
                labels[: len(axis.knots)] = [f"{knot:.0f}" for knot in axis.knots]
            indices = np.unique(
                np.linspace(0, len(labels) - 1, 5 if axis.interval_count else 12).round()
            )
            names = [labels[int(i)].replace(MISSING_LEVEL, "missing") for i in indices]
            ticks.set_ticks(indices + 0.5, format_labels(names, LEGEND_LABEL_WIDTH // 2))
        if isinstance(x, LevelAxis) or x.is_date:
            ax.tick_params("x", labelrotation=90)
        (label,) = format_labels([self.response], 34, 2)
        ax.figure.colorbar(mesh, ax=ax, label=label).ax.tick_params(labelsize=9)


def _format_ticks(ticks: Any, spline: Spline) -> None:
    if spline.cycle:
        ticks.set_ticks(*CYCLE_TICKS[spline.cycle])
    elif spline.feature.value_format.kind == DATE:  # Matplotlib's dates are days since 1970 too
        ticks.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))  # type: ignore[no-untyped-call]
        ticks.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
