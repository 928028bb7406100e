"""The report's sample of the rows, and the deviations that rank its effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steepest import cluster_table, fit_table
from steepest.reports.effects import iter_bar_charts
from steepest.tables.sample import MAX_SAMPLE_ROWS, select_sample_indices

ROW_COUNT = 10_000


@pytest.fixture(scope="module")
def visits():
    """The level alternates, and `spike` is nonzero only in rows that are not sampled."""
    rng, is_after = np.random.default_rng(0), np.arange(ROW_COUNT) % 2
    spike = np.zeros(ROW_COUNT)
    spike[np.setdiff1d(range(ROW_COUNT), select_sample_indices(ROW_COUNT))[:5]] = 100
    age = rng.normal(size=ROW_COUNT)
    y = 10 * is_after + spike + age + rng.normal(size=ROW_COUNT)
    visit = np.array(["before", "after"])[is_after]
    return pd.DataFrame({"age": age + 1e9, "spike": spike, "visit": visit, "y": y})


@pytest.mark.parametrize("period", [2, 3, 4, 7, 200])
def test_sample_covers_every_phase_of_periodic_rows(period):
    indices = select_sample_indices(row_count := MAX_SAMPLE_ROWS * period)
    assert_array_equal(indices, np.unique(select_sample_indices(row_count)))
    expected = MAX_SAMPLE_ROWS / period
    assert_allclose(np.bincount(indices % period), expected, atol=4 * expected**0.5)


def test_alternating_level_with_the_largest_effect_is_ranked_first(visits):
    fit = fit_table(visits, "y")
    (chart,) = iter_bar_charts(fit, frozenset())
    effects = chart.bars
    assert [effect.name for effect in effects] == ["visit=before", "spike", "age"]
    expected = [-10 * 0.5, visits.spike.std(), visits.age.std()]
    assert_allclose([float(effect.text) for effect in effects], expected, rtol=0.03)
    lengths = np.array([effect.length for effect in effects])
    assert_allclose(lengths / lengths[0], np.abs(expected) / 5, rtol=0.03)


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"early_stopping": True}])
def test_deviations_are_those_of_all_weighted_rows(visits, options):
    weights = 1.0 + np.arange(ROW_COUNT) % 4
    fit = fit_table(visits.assign(y=visits.y > 10, w=weights), "y", weight="w", **options)
    columns = {**visits, "visit=before": visits.visit == "before"}
    expected = [np.cov(columns[term], aweights=weights, ddof=0) ** 0.5 for term in fit.terms]
    assert_allclose(fit.term_statistics.deviations, expected, rtol=1e-6)


@pytest.mark.parametrize("class_count", [0, 3])
def test_importance_is_the_deviation_of_a_columns_contribution(class_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "city": rng.choice(list("abcd"), 300)})
    y = table.x + table.city.map({"a": 0, "b": 3, "c": 3, "d": 4}) + rng.normal(size=300)
    fit = fit_table(
        table.assign(y=pd.qcut(y, 3, list("pqr")).astype(str) if class_count else y), "y"
    )
    design, expected = pd.get_dummies(table, prefix_sep="=", dtype=float)[fit.terms], {}
    for name in table:
        mask = design.columns.str.startswith(name)
        scores = design.to_numpy()[:, mask] @ fit.params[:, :-1][:, mask].T
        scores -= scores.mean(axis=1, keepdims=True) * bool(class_count)
        expected[name] = scores.var(axis=0).mean() ** 0.5
    bars = next(iter_bar_charts(fit, frozenset())).bars
    assert {bar.name: float(bar.text) for bar in bars} == pytest.approx(expected, rel=0.005)
    assert bars[0].name == "city"


def test_sampled_rows_keep_their_cluster_labels(visits):
    result = cluster_table(visits[["y"]], 2)
    X, labels, *_ = result.sample
    assert_array_equal(labels, result.predict({"y": X[:, 0]}))
    assert labels.mean() == pytest.approx(result.labels.mean(), abs=0.03)
