"""Plots of a model's quality. A curve's vertices are groups of rows, never single ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import PercentFormatter

from steepest.reports.disclosure import sum_ranked_groups
from steepest.reports.plots.rows import RowLayer
from steepest.reports.plots.style import (
    AXIS_COLOR,
    GRID_COLOR,
    TEXT_COLOR,
    add_legend,
    format_labels,
    get_color,
    prepare_axes,
)

# The cuts are denser among the highest scores, where a rare class is.
CURVE_CUTS = np.union1d(np.linspace(0, 1, 101), np.geomspace(0.002, 0.1, 30))
MAX_CALIBRATION_GROUPS, MIN_CALIBRATION_ROWS = 10, 10
MAX_CONFUSION_WIDTH = 34  # the characters that fit across the matrix
UNIT_LIMITS = -0.02, 1.02


class RankingCurve(NamedTuple):
    """The weights of the positive and the negative rows above decreasing thresholds."""

    positives: np.ndarray
    negatives: np.ndarray
    decision: np.ndarray  # both weights at the model's own threshold

    @classmethod
    def from_scores(
        cls,
        scores: np.ndarray,
        is_positive: np.ndarray,
        is_predicted: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        values = np.column_stack([is_positive, ~is_positive]) * weights[:, None]
        positives, negatives = sum_ranked_groups(scores, values, CURVE_CUTS).cumsum(axis=0).T
        return cls(positives, negatives, is_predicted @ values)

    def compute_rates(self) -> dict[str, np.ndarray]:
        """Return each rate at the thresholds, and then at the model's own."""
        positives, negatives = np.column_stack([self[:2], self.decision])
        selected, total = positives + negatives, self.positives[-1] + self.negatives[-1]
        with np.errstate(invalid="ignore"):
            return {
                "recall": positives / self.positives[-1],
                "false positive rate": negatives / self.negatives[-1],
                "precision": positives / selected,
                "rows selected": selected / total,
                "lift": positives / selected * total / self.positives[-1],
            }


def plot_curves(
    curves: Mapping[str, RankingCurve], x: str, y: str, marker_label: str, ax: Axes
) -> None:
    """Plot the rate `y` against the rate `x`, with the curve of a random ranking."""
    prepare_axes(ax, x, y).grid(color=GRID_COLOR)
    legend: list[tuple[Artist, str]] = []
    for index, (name, curve) in enumerate(curves.items()):
        rates, color = curve.compute_rates(), get_color(index + (len(curves) == 1))
        points = np.column_stack([rates[x], rates[y]]).round(3)
        # Recall starts at zero, and the other rates are those of the first group up to its end.
        start, level = [0, 0 if y == "recall" else points[0, 1]], points[-2, 1]
        legend.append((ax.plot(*np.vstack([start, points[:-1]]).T, color=color)[0], name))
        (marker,) = ax.plot(*points[-1], "o", color=color, markeredgecolor=TEXT_COLOR, zorder=3)
        baseline_color = AXIS_COLOR if len(curves) == 1 or y == "recall" else color
        (baseline,) = ax.plot(
            [0, 1], [level * (y != "recall"), level], "--", color=baseline_color, linewidth=1
        )
    ax.set(xlim=UNIT_LIMITS, ylim=(0, None) if y == "lift" else UNIT_LIMITS)
    if x == "rows selected":
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_legend(ax, legend if len(curves) > 1 else [(marker, marker_label), (baseline, "baseline")])


def plot_calibration(
    probabilities: np.ndarray, outcomes: np.ndarray, weights: np.ndarray, ax: Axes
) -> None:
    count = np.clip(len(weights) // MIN_CALIBRATION_ROWS, 2, MAX_CALIBRATION_GROUPS)
    # The top group is split further, since only it has the high probabilities of a rare class.
    cuts = np.append([0.01, 0.03] if len(weights) >= 2000 else [], np.arange(1, count) / count)
    values = np.column_stack([probabilities, outcomes, np.ones(len(weights))]) * weights[:, None]
    sums = sum_ranked_groups(probabilities, values, cuts)
    prepare_axes(ax, "predicted probability", "observed frequency").grid(color=GRID_COLOR)
    (diagonal,) = ax.plot([0, 1], [0, 1], "--", color=AXIS_COLOR, linewidth=1)
    ax.plot(*(sums[:, :2] / sums[:, 2:]).round(3).T, "o-", color=get_color(1), markersize=4)
    ax.set(xlim=UNIT_LIMITS, ylim=UNIT_LIMITS)
    add_legend(ax, [(diagonal, "perfect calibration")])


def plot_predictions(points: np.ndarray, target: str, layer: RowLayer, ax: Axes) -> None:
    """`points` has the predictions and the targets, as it does for `plot_residuals`."""
    prepare_axes(ax, f"predicted {target}", target)
    ends = [*layer.compute_limits(column) for column in points.T]
    ax.set(xlim=(limits := (min(ends), max(ends))), ylim=limits)
    layer.draw_rows(ax, points, get_color(1))
    (diagonal,) = ax.plot(limits, limits, color=TEXT_COLOR, linewidth=1)
    add_legend(ax, [(diagonal, "a perfect prediction")])


def plot_residuals(points: np.ndarray, target: str, layer: RowLayer, ax: Axes) -> None:
    prepare_axes(ax, f"predicted {target}", "actual minus predicted")
    points = np.column_stack([points[:, 0], points[:, 1] - points[:, 0]])
    low, high = layer.compute_limits(points[:, 1])
    ax.set(xlim=layer.compute_limits(points[:, 0]), ylim=(min(low, 0), max(high, 0)))
    layer.draw_rows(ax, points, get_color(1))
    ax.axhline(0, color=TEXT_COLOR, linewidth=1)


def plot_confusion(counts: np.ndarray, classes: Sequence[str], ax: Axes) -> None:
    prepare_axes(ax, "predicted class", "true class")
    ax.imshow(counts, "Blues", PowerNorm(0.5, 0), aspect="auto", interpolation="none")
    labels, size = format_labels(classes, 14), min(9, 150 / len(classes))
    labels_overlap = len(classes) * max(map(len, labels)) > MAX_CONFUSION_WIDTH
    ax.set_xticks(range(len(labels)), labels, rotation=90 * labels_overlap, size=size)
    ax.set_yticks(range(len(labels)), labels, size=size)
    if len(classes) * (len(f"{counts.max():,}") + 1) <= MAX_CONFUSION_WIDTH and size == 9:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if count > 0.35 * counts.max() else TEXT_COLOR
            ax.text(column, row, f"{count:,}", color=color, ha="center", va="center", size=size)
