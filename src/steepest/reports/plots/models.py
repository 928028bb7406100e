"""Plots of a model over its rows: a regression line, decision boundaries, or cluster centres."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, Protocol, runtime_checkable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike

from steepest.linear.prediction import predict_class_indices
from steepest.options.losses import LOSS_REGISTRY
from steepest.reports.plots.animation import draw_frames, draw_markers, draw_previous_frames
from steepest.reports.plots.rows import select_row_layer
from steepest.reports.plots.style import (
    PALETTE,
    TEXT_COLOR,
    add_legend,
    annotate_point,
    compute_limits,
    get_color,
    mark_start,
    prepare_axes,
)
from steepest.reports.runs import (
    FittedClassifier,
    FittedEstimator,
    Inputs,
    LabeledRows,
    Run,
    Runs,
    TableRun,
    Trajectory,
    build_trajectory,
    get_linear_options,
    get_visible_path,
    is_divergent,
    name_runs,
    select_rows,
)
from steepest.tables.cluster_model import ClusterModel
from steepest.tables.clustering import TableClusters

MAX_PREVIOUS_FRAMES = 14
MAX_ANNOTATED_CLUSTERS = 20
MAX_PATH_SEGMENTS = 20_000
REGION_GRID_SIZE = 400


@runtime_checkable
class FittedKMeans(Protocol):
    cluster_centers_: np.ndarray

    def predict(self, X: Any) -> np.ndarray: ...


def line(
    runs: Runs,
    X: Inputs | None = None,
    y: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    binned: bool = False,
    by_update: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot a one-column regression over its rows. Earlier steps are translucent.

    `runs` is one run or a dict of runs by name. A result of `fit_table` needs no `X` or `y`.
    `binned` draws the rows' density in place of their markers. A step is a recorded mini-batch
    update or, with `by_update=False`, an epoch.
    """
    runs = name_runs(runs)
    rows = select_rows(next(iter(runs.values())), X, y, names)
    _check_column_count(rows, 1)
    ax, layer = prepare_axes(ax, rows.names[0], rows.target), select_row_layer(binned)
    ax.set(xlim=layer.compute_limits(rows.X[:, 0]), ylim=(limits := layer.compute_limits(rows.y)))
    paths = {name: build_trajectory(run, 2, by_update) for name, run in runs.items()}
    curves = {name: _predict_curves(runs[name], paths[name].params, ax) for name in runs}
    ordinates = [np.array(limits)]
    for name, run in runs.items():
        if not binned:  # the initial line would take space from the bins
            ordinates.append(curves[name][0, :, 1].clip(*compute_limits(limits, 0.35)))
        if is_divergent(run):
            ordinates.append(curves[name][: len(get_visible_path(run)), :, 1].ravel())
    ax.set_ylim(compute_limits(np.concatenate(ordinates), 0 if binned else 0.04))
    layer.draw_rows(ax, np.column_stack([rows.X, rows.y]), PALETTE[1] if binned else TEXT_COLOR)
    legend = []
    for index, (name, frames) in enumerate(curves.items()):
        style = {"color": get_color(index), "times": (times := paths[name].times)}
        previous = draw_previous_frames(ax, frames, MAX_PREVIOUS_FRAMES, lw=1, alpha=0.3, **style)
        legend.append((draw_frames(ax, frames, linewidth=2.2, **style), name or "fit"))
    label = "earlier updates" if (times % 1).any() else "earlier epochs"
    add_legend(ax, legend + [(previous, label)] * (len(runs) == 1))
    return ax


def boundary(
    run: Run,
    X: Inputs | None = None,
    y: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    binned: bool = False,
    by_update: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot a two-column classifier's decision regions and boundaries over its rows.

    A result of `fit_table` needs no `X` or `y`. `binned` and `by_update` are as for `line`.
    """
    rows = select_rows(run, X, y, names)
    _check_column_count(rows, 2)
    if X is None and isinstance(run, TableRun):
        classes, class_indices = list(run.classes), rows.y
    else:
        labels = run.classes_ if isinstance(run, FittedClassifier) else np.unique(rows.y)
        if not np.isin(rows.y, labels).all():
            raise ValueError("y has labels that are not among the model's classes.")
        classes, class_indices = labels.tolist(), np.searchsorted(labels, rows.y)
    output_count = len(classes) if len(classes) > 2 else 1
    path, times = build_trajectory(run, 3 * output_count, by_update)
    is_finite = np.isfinite(path).all(axis=1)
    path, times = path[is_finite].reshape(-1, output_count, 3), times[is_finite]
    path = path / np.abs(path).max(axis=(1, 2), keepdims=True).clip(1e-300)
    ax, layer = prepare_axes(ax, *rows.names), select_row_layer(binned)
    ax.set(xlim=layer.compute_limits(rows.X[:, 0]), ylim=layer.compute_limits(rows.X[:, 1]))
    if not binned or len(classes) > len(PALETTE):  # the tint would resemble a low density
        _shade_regions(ax, path[-1], len(classes))
    layer.draw_rows(ax, rows.X, np.take(PALETTE, class_indices, mode="wrap"))
    legend = [(layer.create_legend_handle(get_color(k)), str(c)) for k, c in enumerate(classes)]
    if len(classes) <= len(PALETTE):
        frames = _compute_boundaries(ax, path)
        if output_count == 1:
            style = {"color": TEXT_COLOR, "linewidth": 0.8, "alpha": 0.2, "times": times}
            draw_previous_frames(ax, frames, MAX_PREVIOUS_FRAMES, **style)
        draw_frames(ax, frames, color=TEXT_COLOR, linewidth=1.8, times=times)
        add_legend(ax, legend)
    return ax


def clusters(
    run: FittedKMeans | ClusterModel,
    X: Any = None,  # whatever `run.predict` accepts
    *,
    names: Sequence[str] | None = None,
    binned: bool = False,
    by_update: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows by cluster, and each centre's path from a hollow marker to a filled one.

    `run` is a fitted `MiniBatchKMeans`, or a result of `cluster_table`, which needs no `X`. More
    than two columns are projected on their first two principal components.
    `binned` and `by_update` are as for `line`.
    """
    if not isinstance(run, FittedKMeans | ClusterModel):
        raise ValueError("clusters takes a fitted MiniBatchKMeans or a result of cluster_table.")
    rows = select_rows(run, X, None if X is None else run.predict(X), names)
    project, labels = _build_projection(rows, run.scale if isinstance(run, ClusterModel) else 1.0)
    centers, times = _build_center_paths(run, by_update)
    points, paths = project(rows.X), project(centers)
    ax, layer = prepare_axes(ax, *labels), select_row_layer(binned)
    for axis, name in enumerate(["xlim", "ylim"]):
        ends = [*layer.compute_limits(points[:, axis]), *compute_limits(paths[..., axis], 0.05)]
        ax.set(**{name: compute_limits(ends, 0)})
    if rows.X.shape[1] == 1:
        points = points[:, :1]
        ax.set(ylim=(-1, 1), yticks=[])
    layer.draw_rows(ax, points, _assign_colors(paths[-1] / ax.viewLim.size)[rows.y.astype(int)])
    _draw_center_paths(ax, paths, times)
    return ax


def _check_column_count(rows: LabeledRows, count: int) -> None:
    if rows.X.shape[1] != count:
        expected = "one column" if count == 1 else "two columns"
        raise ValueError(f"This plot needs {expected}, but X has {rows.X.shape[1]}.")


def _predict_curves(run: Run, path: np.ndarray, ax: Axes) -> np.ndarray:
    """Return the (x, prediction) points of each iterate in `path`, across the width of `ax`."""
    options = get_linear_options(run)
    has_log_link = options is not None and LOSS_REGISTRY[options.loss].has_log_link
    x = np.linspace(*ax.get_xlim(), 40 if has_log_link else 2)
    with np.errstate(all="ignore"):
        scores = path[:, :1] * x + path[:, 1:]
        return np.stack(np.broadcast_arrays(x, np.exp(scores) if has_log_link else scores), axis=2)


def _shade_regions(ax: Axes, params: np.ndarray, class_count: int) -> None:
    limits = ax.get_xlim(), ax.get_ylim()
    grid = np.stack(np.meshgrid(*(np.linspace(*ends, REGION_GRID_SIZE) for ends in limits)), axis=2)
    predictions = predict_class_indices(grid.reshape(-1, 2) @ params[:, :2].T + params[:, 2])
    colormap = ListedColormap([get_color(k) for k in range(class_count)])
    style: dict[str, Any] = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
    style |= {"alpha": 0.12, "vmin": 0, "vmax": class_count - 1, "extent": limits[0] + limits[1]}
    ax.imshow(predictions.reshape(grid.shape[:2]), colormap, **style)


def _compute_boundaries(ax: Axes, path: np.ndarray) -> np.ndarray:
    """Return each history entry's segments on which two classes tie for the highest score."""
    if path.shape[1] == 1:
        path = np.concatenate([0 * path, path], axis=1)
    # Normalise the coordinates so that both axes span [-1, 1].
    center, radius = ax.viewLim.get_points().mean(axis=0), np.array(ax.viewLim.size) / 2
    coef, intercept = path[..., :2] * radius, path[..., :2] @ center + path[..., 2]
    segments = []
    with np.errstate(all="ignore"):
        for a, b in combinations(range(path.shape[1]), 2):
            # Classes a and b tie on the line origin + t * tangent.
            normal = coef[:, a] - coef[:, b]
            norm = np.hypot(*normal.T)[:, None]
            origin = normal / norm * (intercept[:, b] - intercept[:, a])[:, None] / norm
            tangent = normal[:, ::-1] / norm * [1, -1]
            # Their margin over each other class is linear in t, and must be nonnegative.
            margin_coef = np.delete(coef[:, [a]] - coef, [a, b], axis=1)
            margin_intercept = np.delete(intercept[:, [a]] - intercept, [a, b], axis=1)
            slope = np.matvec(margin_coef, tangent)
            root = -(np.matvec(margin_coef, origin) + margin_intercept) / slope
            low = np.where(slope >= 0, root, -2).max(axis=1, initial=-2)
            high = np.where(slope < 0, root, 2).min(axis=1, initial=2)
            t = np.where(low < high, [low, high, low * np.nan], np.nan).T
            segments.append(center + radius * (origin[:, None] + t[..., None] * tangent[:, None]))
    return np.concatenate(segments, axis=1)


def _build_center_paths(run: FittedKMeans | ClusterModel, by_update: bool) -> Trajectory:
    """Return shape (entries, clusters, columns). A large run keeps only its final centres."""
    centers = np.asarray(run.centres if isinstance(run, ClusterModel) else run.cluster_centers_)
    history = run.history if isinstance(run, TableClusters) else None
    history = run.history_ if isinstance(run, FittedEstimator) else history
    if history and history.keeps_params:
        params, times = build_trajectory(history, None, by_update)
        return Trajectory(params.reshape(len(times), -1, centers.shape[1]), times)
    return Trajectory(centers[None], np.zeros(1))


def _build_projection(
    rows: LabeledRows, scale: np.ndarray | float
) -> tuple[Callable[[np.ndarray], np.ndarray], list[str]]:
    """Return a map from the columns to the two axes, and the axes' labels."""
    column_count = rows.X.shape[1]
    if column_count <= 2:
        return lambda x: x @ np.eye(column_count, 2), [*rows.names, ""][:2]
    mean = rows.X.mean(axis=0)
    _, singular_values, components = np.linalg.svd((rows.X - mean) / scale, full_matrices=False)
    fractions = np.append(singular_values**2 / (np.sum(singular_values**2) or 1.0), 0)
    basis = np.vstack([components, np.zeros(column_count)])[:2].T
    labels = [f"component {j + 1} ({fractions[j]:.0%} of the variance)" for j in range(2)]
    return lambda x: (x - mean) / scale @ basis, labels


def _assign_colors(centers: np.ndarray) -> np.ndarray:
    """Greedily give each centre the colour whose nearest earlier use is the most distant."""
    distances, colors = np.full((len(PALETTE), len(centers)), np.inf), []
    for cluster, center in enumerate(centers):
        colors.append(PALETTE[index := distances[:, cluster].argmax()])
        distances[index] = np.fmin(distances[index], np.hypot(*(centers - center).T))
    return np.array(colors)


def _draw_center_paths(ax: Axes, paths: np.ndarray, times: np.ndarray) -> None:
    is_annotated = (cluster_count := paths.shape[1]) <= MAX_ANNOTATED_CLUSTERS
    size = 8 if is_annotated else 5
    if len(paths) > 1:
        previous = np.concatenate([paths[:1], paths[:-1]])
        segments = np.stack([previous, paths, paths * np.nan], axis=2).reshape(len(paths), -1, 2)
        max_frames = max(MAX_PATH_SEGMENTS // cluster_count, 2)
        draw_previous_frames(ax, segments, max_frames, color=TEXT_COLOR, linewidth=1.3, times=times)
        first_frames = np.isfinite(paths[..., 0]).argmax(axis=0)
        mark_start(ax, paths[first_frames, np.arange(cluster_count)], TEXT_COLOR, size - 2)
    draw_markers(ax, paths, TEXT_COLOR, size, times)
    for cluster, center in enumerate(paths[-1] if is_annotated else []):
        if np.isfinite(center).all():
            annotate_point(ax, str(cluster), center)
