"""The two ways to draw a table's rows: one marker each, or a binned density."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from steepest.reports.disclosure import (
    Limits,
    choose_grid_size,
    compute_rounded_limits,
    estimate_density,
)
from steepest.reports.plots.style import compute_limits

MAX_OPACITY = 0.8


class RowLayer(Protocol):
    def compute_limits(self, values: np.ndarray) -> Limits:
        """Return the limits of an axis on which the rows have these `values`."""

    def draw_rows(self, ax: Axes, points: np.ndarray, colors: np.ndarray | str) -> None:
        """Draw `points` within the limits of `ax`. With one coordinate, they fill its height."""

    def create_legend_handle(self, color: str) -> Artist: ...


class MarkerLayer(RowLayer):
    """One marker for each row. Their size and opacity decrease with their number."""

    def compute_limits(self, values: np.ndarray) -> Limits:
        return compute_limits(values)

    def draw_rows(self, ax: Axes, points: np.ndarray, colors: np.ndarray | str) -> None:
        count = len(points)
        size, alpha = np.clip(1500 / count**0.7, 6, 40), np.clip(12 / count**0.4, 0.35, 1)
        y = points[:, 1] if points.shape[1] > 1 else np.linspace(*ax.get_ylim(), count + 2)[1:-1]
        ax.scatter(points[:, 0], y, size, colors, alpha=alpha, linewidths=0, rasterized=count > 500)

    def create_legend_handle(self, color: str) -> Artist:
        return Line2D([], [], color=color, marker="o", linestyle="none")


class DensityLayer(RowLayer):
    """The density of each colour's rows, on its own scale so that a small class is visible."""

    def compute_limits(self, values: np.ndarray) -> Limits:
        return compute_rounded_limits(values)

    def draw_rows(self, ax: Axes, points: np.ndarray, colors: np.ndarray | str) -> None:
        limits, size = [ax.get_xlim(), ax.get_ylim()], choose_grid_size(len(points))
        names, groups = np.unique(np.broadcast_to(colors, len(points)), return_inverse=True)
        densities = [
            estimate_density(points[groups == group], limits[: points.shape[1]], size)
            for group in range(len(names))
        ]
        image = _blend_densities([d.reshape(size, -1).T for d in densities], names.tolist())
        extent = *limits[0], *limits[1]
        ax.imshow(
            image, origin="lower", aspect="auto", interpolation="none", extent=extent, zorder=1
        )
        # A legend avoids lines but not images, so an invisible line marks the dense cells.
        cells = np.argwhere(image[..., 3] > MAX_OPACITY / 2)[:, ::-1] + 0.5
        x, y = (cells / image.shape[1::-1]).T
        ax.add_artist(Line2D(x, y, transform=ax.transAxes, visible=False))

    def create_legend_handle(self, color: str) -> Artist:
        return Line2D([], [], color=color, marker="s", linestyle="none", alpha=MAX_OPACITY)


def _blend_densities(densities: Sequence[np.ndarray], colors: Sequence[str]) -> np.ndarray:
    """Return an RGBA image whose opacity grows with the density, and whose colour is a mean."""
    peaks = [
        np.quantile(d, 0.9, weights=d, method="inverted_cdf") if d.any() else 1 for d in densities
    ]
    weights = (np.stack(densities, axis=2) / peaks).clip(max=1)
    total = weights.sum(axis=2, keepdims=True)
    rgb = (weights / np.where(total, total, 1) @ [to_rgb(color) for color in colors]).clip(0, 1)
    alpha = MAX_OPACITY * np.sqrt(total.clip(max=1))
    return np.where(alpha > 0.02, np.dstack([rgb, alpha]), 0)


def select_row_layer(binned: bool) -> RowLayer:
    return DensityLayer() if binned else MarkerLayer()
