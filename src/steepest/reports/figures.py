"""The HTML report's figures of each kind of history, and its diagnosis of slow convergence."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from steepest.functions.formula_problem import FormulaRun
from steepest.reports.disclosure import MIN_BINNED_ROWS, draws_rows, get_withheld_terms
from steepest.reports.effect_table import describe_effect
from steepest.reports.plots.effects import plot_effect
from steepest.reports.plots.models import boundary, clusters, line
from steepest.reports.plots.objectives import loss, tangents
from steepest.reports.plots.style import (
    GRID_COLOR,
    get_color,
    prepare_axes,
)
from steepest.reports.plots.surfaces import contours
from steepest.reports.runs import TableRun, UnweightedObjective, get_visible_path, select_rows
from steepest.tables.clustering import TableClusters
from steepest.tables.effects import list_fitted_effects
from steepest.tables.results import TableFit
from steepest.tables.sample import MIN_GROUP_ROWS

MAX_PLOTTED_CLASSES = 30
MAX_EFFECT_FIGURES = 120
QUADRATIC_LOSSES = "mse", "squared_error"
MIN_CONDITION_RATIO = 30  # of the unscaled columns' condition number to the standardised ones'


class FigureSpec(NamedTuple):
    title: str
    caption: str
    draw: Callable[..., object]  # takes the keyword `ax`
    subject: str = "The point"  # of the note on a frame in which it is outside the limits


def iter_figures(result: TableRun | TableClusters | FormulaRun) -> Iterator[FigureSpec]:
    if isinstance(result, FormulaRun):
        yield from _iter_function_figures(result)
    elif isinstance(result, TableClusters):
        yield from _iter_cluster_figures(result)
    else:
        yield from _iter_history_figures(result)


def iter_effect_figures(fit: TableFit) -> Iterator[FigureSpec]:
    """Draw the effects of a model with splines or interactions, the most important first."""
    items = [] if fit.encoding.is_linear else list_fitted_effects(fit)
    for item in sorted(items, key=lambda item: -item.compute_importance())[:MAX_EFFECT_FIGURES]:
        draw = partial(plot_effect, fit, item, min_row_count=MIN_GROUP_ROWS)
        yield FigureSpec(
            item.effect.name, f"{describe_effect(fit, item.effect).capitalize()}.", draw
        )


def diagnose_conditioning(fit: TableRun) -> str:
    """Explain the failure of a constant rate on unscaled columns, or return an empty string."""
    if isinstance(fit, TableFit) and fit.converged:
        return ""
    options, X = fit.options, fit.sample.X
    is_least_squares = options.loss in QUADRATIC_LOSSES
    if X is None or not options.eta0 or options.standardize or not is_least_squares:
        return ""
    if not (objective := _reconstruct_objective(fit)) or not X.std(axis=0).all():
        return ""
    unscaled = _compute_condition_number(X)
    standardized = _compute_condition_number((X - X.mean(axis=0)) / X.std(axis=0))
    if not (MIN_CONDITION_RATIO * standardized < unscaled < math.inf):
        return ""
    cause, comparison = "the columns are not centred and scaled", ""
    if len(fit.terms) == 1:
        moments = f"its mean is {X.mean():.4g} and its standard deviation {X.std():.4g}"
        cause = f"{fit.terms[0]} is not centred and scaled: {moments}"
        if isinstance(fit, TableFit) and (optimum := objective.find_minimizer()) is not None:
            comparison = (
                f" The weights reached {fit.params[0, 0]:.4g} and {fit.params[0, 1]:.4g}; "
                f"the best fit has {optimum[0]:.4g} and {optimum[1]:.4g}."
            )
    return (
        f"The loss is ill-conditioned (a narrow valley): its Hessian has condition number "
        f"{unscaled:,.0f}, because {cause}. A rate that is stable in the direction of highest "
        f"curvature is slow in that of lowest curvature.{comparison} With --standardize the "
        f"condition number is {standardized:,.0f}, and a much larger rate is stable."
    )


def _iter_function_figures(run: FormulaRun) -> Iterator[FigureSpec]:
    result, names = run.result, run.names
    if result.history.keeps_params and len(names) == 1:
        caption = "The tangent's slope is the derivative, whose sign sets the step's direction."
        yield FigureSpec("Steps", caption, partial(tangents, result, run.f, name=names[0]))
    elif result.history.keeps_params:
        caption = "The path starts at the hollow marker. Darker is a lower value."
        yield FigureSpec("Path", caption, partial(contours, result, run.f, names=names))
    yield FigureSpec("Value", "The function's value after each step.", partial(loss, result))


def _iter_cluster_figures(result: TableClusters) -> Iterator[FigureSpec]:
    if _has_drawable_rows(result):
        caption = "Lines follow the clusters' means, from the hollow markers."
        caption += f" {_describe_sample(result)} Colours are the final clusters."
        yield FigureSpec("Clusters", caption, partial(clusters, result, binned=True), "Every mean")
    caption = "The rows' distance to their centres after each epoch. Early values may be estimates."
    yield FigureSpec("Loss", caption, partial(loss, result))
    if len(scores := [(k, score) for k, _, score in result.choices if score is not None]) > 1:
        caption = "A higher silhouette means better separated clusters."
        yield FigureSpec("Choice of k", caption, partial(_plot_silhouettes, scores, result.k))


def _iter_history_figures(fit: TableRun) -> Iterator[FigureSpec]:
    term_count = len(fit.terms) if _has_drawable_rows(fit) and fit.history.keeps_params else 0
    binned = not draws_rows(fit)
    if get_withheld_terms(fit):
        term_count = 0  # these figures would display the withheld coefficients
    if term_count == 1 and not fit.classes and not fit.sample.offset.any():
        caption = f"The model at each step. {_describe_sample(fit)}"
        yield FigureSpec("Fitted line", caption, partial(line, fit, binned=binned), "The line")
    if term_count == 2 and 0 < len(fit.classes) <= MAX_PLOTTED_CLASSES:
        caption = f"The boundary at each step. {_describe_sample(fit)}"
        if isinstance(fit, TableFit) and fit.threshold is not None:
            caption += " The boundary is at a score of 0, not at the model's threshold."
        draw = partial(boundary, fit, binned=binned)
        yield FigureSpec("Decision boundary", caption, draw, "The boundary")
    # Only a quadratic loss is a function of moments. Another's contours trace individual rows.
    has_path = term_count == 1 and (not binned or fit.options.loss in QUADRATIC_LOSSES)
    if has_path and _reconstruct_objective(fit):
        caption = "The weights at each step, from the hollow marker. Darker is a lower loss."
        yield FigureSpec("Path", caption, partial(contours, fit))
    caption = "After each epoch, including any penalty."
    yield FigureSpec("Loss", caption, partial(loss, fit), "The loss")


def _has_drawable_rows(result: TableRun | TableClusters) -> bool:
    X = result.sample.X
    return X is not None and (draws_rows(result) or len(X) >= MIN_BINNED_ROWS)


def _describe_sample(result: TableRun | TableClusters) -> str:
    prefix = "the" if result.sample.is_complete else "a random sample of"
    return describe_rows(result, f"{prefix} {len(result.sample.y):,} training rows")


def describe_rows(result: TableRun | TableClusters, subject: str) -> str:
    if draws_rows(result):
        return f"The points are {subject}."
    return f"Shading is the density of {subject}, averaged in groups of {MIN_GROUP_ROWS} or more."


def _reconstruct_objective(fit: TableRun) -> UnweightedObjective | None:
    """Return None if the result differs from the history, as with row weights or an offset."""
    if fit.sample.X is None or not fit.history.keeps_params or len(fit.classes) > 2:
        return None
    if fit.classes and len(np.unique(fit.sample.y)) < 2:
        return None
    objective = UnweightedObjective([fit], select_rows(fit, None, None, None))
    path = get_visible_path(fit)
    actual, expected = objective(path[-1]), fit.history[len(path) - 1].objective
    rel_tol, abs_tol = 1e-6 if fit.sample.is_complete else 0.1, 1e-9 * objective(path[0])
    return objective if math.isclose(actual, expected, rel_tol=rel_tol, abs_tol=abs_tol) else None


def _compute_condition_number(X: np.ndarray) -> float:
    """Return the condition number of the squared loss's Hessian, including the intercept."""
    return float(np.linalg.cond(np.column_stack([X, np.ones(len(X))]))) ** 2


def _plot_silhouettes(scores: Sequence[tuple[int, float]], selected_k: int, ax: Axes) -> None:
    prepare_axes(ax, "clusters", "silhouette")
    ax.plot(*np.transpose(scores), "o-", color=get_color(1))
    ax.axvline(selected_k, color=get_color(0), linewidth=1, linestyle="--")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(color=GRID_COLOR)
