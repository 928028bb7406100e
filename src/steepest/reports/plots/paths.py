"""The plot of coefficients along a regularisation path."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from steepest.linear.selection.path import RegularizationPath
from steepest.reports.plots.style import (
    AXIS_COLOR,
    PALETTE,
    TEXT_COLOR,
    add_legend,
    get_color,
    prepare_axes,
)

MAX_UNNAMED_LINES = 1000


def coefficient_path(
    model: object, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each coefficient against alpha. The largest are named, and the chosen alpha is marked.

    `model` is an estimator that has chosen its penalty, or the result of `compute_path`.
    """
    path = getattr(model, "path_", model)
    if not isinstance(path, RegularizationPath):
        raise ValueError(
            "coefficient_path takes the result of compute_path, or an SGDRegressor or"
            " SGDClassifier that was fitted with alpha='auto' or a list."
        )
    column_count = path.coefs.shape[-1]
    names = list(
        path.feature_names or [f"x{j}" for j in range(column_count)] if names is None else names
    )
    if len(names) != column_count:
        raise ValueError(
            f"names has {len(names)} entries, but the model has {column_count} columns."
        )
    if path.coefs.ndim == 3:
        classes = getattr(model, "classes_", range(path.coefs.shape[1]))
        names = [f"{label}: {name}" for label in classes for name in names]
    ax = prepare_axes(ax, "alpha", "coefficient")
    if (positive := path.alphas[path.alphas > 0]).size == path.alphas.size:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=positive.min(initial=1.0))
    curves = path.coefs.reshape(len(path.alphas), -1).T
    sizes = np.abs(curves).max(axis=1)
    ranking = np.argsort(-sizes, kind="stable")[: max(np.count_nonzero(sizes), 1)]
    others = [
        np.column_stack([path.alphas, curves[j]])
        for j in ranking[len(PALETTE) :][:MAX_UNNAMED_LINES]
    ]
    ax.add_collection(LineCollection(others, colors=AXIS_COLOR, linewidths=0.6, alpha=0.4))
    legend: list[tuple[Artist, str]] = []
    for rank, index in enumerate(ranking[: len(PALETTE)]):
        marker = "o" if len(path.alphas) == 1 else ""
        (line,) = ax.plot(path.alphas, curves[index], color=get_color(rank), marker=marker)
        legend.append((line, str(names[index])))
    if path.cv_losses is not None:
        alpha = path.alphas[path.cv_losses.argmin()]
        line = ax.axvline(alpha, color=TEXT_COLOR, linestyle="--", linewidth=1)
        legend.append((line, f"chosen, {alpha:.3g}"))
    ax.xaxis.set_inverted(True)  # from the empty model to the full one
    add_legend(ax, legend)
    return ax
