"""The bar charts that rank a linear model's columns and terms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from steepest.features.definitions import CategoricalFeature
from steepest.formatting import format_number
from steepest.reports.summary import format_response
from steepest.tables.effects import list_fitted_effects
from steepest.tables.results import TableFit

MAX_BARS = 15


class Bar(NamedTuple):
    name: str
    baseline: str | None  # the reference level, if `name` is a level
    text: str
    start: float  # as a fraction of the chart's width; so is `length`
    length: float
    is_positive: bool


class BarChart(NamedTuple):
    key: str
    title: str
    caption: str
    bars: list[Bar]
    origin: float  # the position of zero


def iter_bar_charts(fit: TableFit, withheld_terms: frozenset[int]) -> Iterator[BarChart]:
    """Rank the columns, unless they equal the terms; then the terms of a model with one output."""
    means, deviations, _ = fit.term_statistics
    if means is None or deviations is None:
        return
    coef, features, terms = fit.params[:, :-1].copy(), fit.encoding.effects, fit.terms
    coef[:, list(withheld_terms)] = 0
    rows = f"over all {fit.rows:,} training rows"
    if len(features) > 1 and (len(coef) > 1 or len(terms) > len(features)):
        items = (item._replace(values=coef[:, item.span]) for item in list_fitted_effects(fit))
        values = np.array([item.compute_importance() for item in items])
        response = "the classes' scores" if len(coef) > 1 else format_response(fit)
        caption = f"The standard deviation of each column's contribution to {response}, {rows}."
        bars = _build_bars([feature.name for feature in features], values, {})
        yield BarChart("importance", "Importance by column", caption, *bars)
    if len(coef) == 1 and len(terms) > 1 and fit.encoding.is_linear:
        caption = f"The change in {format_response(fit)} when a term rises by its standard"
        caption += f" deviation {rows}."
        if fit.classes:
            negative, positive = fit.classes
            caption += f" Positive values favour {positive}, and negative ones {negative}."
        categories = [feature for feature in features if isinstance(feature, CategoricalFeature)]
        baselines = {term: feature.baseline for feature in categories for term in feature.terms}
        bars = _build_bars(terms, coef[0] * deviations, baselines)
        yield BarChart("effects", "What matters most", caption, *bars)


def _build_bars(
    names: Sequence[str], values: np.ndarray, baselines: Mapping[str, str | None]
) -> tuple[list[Bar], float]:
    """Return the bars of the largest nonzero `values`, and the position of zero."""
    order = [j for j in np.argsort(-np.abs(values), kind="stable")[:MAX_BARS] if values[j]]
    low, high = values[order].min(initial=0), values[order].max(initial=0)
    bars, width = [], high - low or 1.0
    for name, value in ((names[j], values[j]) for j in order):
        start, text = (min(value, 0) - low) / width, format_number(float(f"{value:.3g}"))
        bars.append(Bar(name, baselines.get(name), text, start, abs(value) / width, value > 0))
    return bars, -low / width
