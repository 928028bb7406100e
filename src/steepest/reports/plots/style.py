"""The colours, labels, limits and legends that all plots share."""

import textwrap
from collections.abc import Sequence
from unicodedata import east_asian_width

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
lazy from matplotlib import pyplot

from steepest.formatting import escape_control_characters
from steepest.reports.tables import shorten_names

# Okabe and Ito's colour-blind-safe palette, and two more colours.
PALETTE = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c6d31")
TEXT_COLOR, AXIS_COLOR, GRID_COLOR = "#1f2933", "#7b8794", "#e4e7eb"
MAX_MAGNITUDE = 1e150  # larger values are treated as overflow
AXIS_LABEL_WIDTH, LEGEND_LABEL_WIDTH = 34, 24  # in lower-case letters


def get_color(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def format_labels(names: Sequence[str], max_width: int, line_count: int = 1) -> list[str]:
    """Fit `names` in `line_count` lines, and escape them: two dollar signs would start mathtext."""
    names = [escape_control_characters(name) for name in names]
    widths = [(sum(map(_estimate_width, name)), len(name)) for name in names]
    length = min((int(max_width * n / w) for w, n in widths if w > max_width), default=None)
    labels = shorten_names(names, length * line_count) if length else names
    if length and line_count > 1:
        labels = [_wrap_label(label, length, line_count) for label in labels]
    return [label.replace("$", r"\$") for label in labels]


def _estimate_width(char: str) -> float:
    is_wide = east_asian_width(char) in "WF" or char in "MWmw@%"
    return 1.75 if is_wide else 1.25 if char.isupper() else 0.6 if char in " fijlrt.,()" else 1.05


def _wrap_label(label: str, length: int, line_count: int) -> str:
    """Break at spaces if the lines suffice, and otherwise anywhere."""
    if len(lines := textwrap.wrap(label, length)) > line_count:
        lines = [label[start : start + length] for start in range(0, len(label), length)]
    return "\n".join(lines)


def prepare_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Label and style `ax`, or new Axes if it is None."""
    if ax is None:
        ax = pyplot.subplots(figsize=(6.4, 4.2), layout="constrained")[1]
    xlabel, ylabel = format_labels([xlabel, ylabel], AXIS_LABEL_WIDTH, 2)
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.locator_params("x", nbins=5)  # the default assumes short labels, and long ones overlap
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(AXIS_COLOR)
    ax.tick_params(which="both", color=AXIS_COLOR, labelsize=9)
    return ax


def compute_limits(values: ArrayLike, margin: float = 0.08) -> tuple[float, float]:
    """Return padded limits of the finite `values`, with a nonzero width even if all are equal."""
    values = np.asarray(values, float)
    values = values[np.abs(values) < MAX_MAGNITUDE]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    magnitude = max(abs(low), abs(high))
    padding = margin * (high - low) if high - low > 1e-9 * magnitude else magnitude / 2 or 1.0
    return low - padding, high + padding


def add_legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """Add a legend of the entries whose name is not empty."""
    if names := {artist: name for artist, name in entries if name}:
        labels, ncols = format_labels(list(names.values()), LEGEND_LABEL_WIDTH), 1 + len(names) // 9
        for artist, label in zip(names, labels, strict=True):
            artist.set_label(label)  # for a caller's own `ax.legend()`
        ax.legend(names, labels, loc="best", fontsize=9, ncols=ncols, edgecolor=GRID_COLOR)


def freeze_legend(ax: Axes) -> None:
    """Fix a drawn legend's position, which `loc="best"` would recompute in every frame."""
    if legend := ax.get_legend():
        legend.set_loc(tuple(ax.transAxes.inverted().transform(legend.get_window_extent().p0)))


def annotate_point(ax: Axes, text: str, point: np.ndarray) -> None:
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.8}
    label = ax.annotate(text, tuple(point), (0, 11), textcoords="offset points", bbox=box)
    label.set(ha="center", size=9, zorder=4.5)


def mark_start(ax: Axes, points: np.ndarray, color: str, size: float, zorder: int = 3) -> None:
    ax.plot(*points.T, "o", color="white", markeredgecolor=color, markersize=size, zorder=zorder)
