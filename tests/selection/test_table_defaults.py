"""The default penalty of `fit_table`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV

from steepest import fit_table
from steepest.reports.summary import build_summary


def make_table(row_count, level_count, effect):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(level_count, size=row_count), rng.normal(50, 10, row_count)
    y = 0.1 * x + effect * rng.standard_normal(level_count)[codes] + rng.standard_normal(row_count)
    return pd.DataFrame({"x": x, "town": [f"town{code}" for code in codes], "y": y})


def encode_table(table, fit):
    """Return the standardised number and the plain indicators, with the factor of each."""
    indicators = pd.get_dummies(table.town, "town", "=", dtype=float)[fit.terms[1:]]
    scale = np.append(1 / table.x.std(ddof=0), np.ones(indicators.shape[1]))
    return np.column_stack([table.x, indicators]) * scale, scale


def test_levels_are_penalised_as_they_are_and_the_choice_is_stated():
    table = make_table(200, 12, 0.1)
    fit = fit_table(table, "y")
    (X, scale), choice = encode_table(table, fit), fit.to_dict()["penalty_choice"]
    oracle = RidgeCV([200 * choice["alpha"]]).fit(X, table.y)
    assert_allclose(fit.params[0, :-1], oracle.coef_ * scale, rtol=1e-6)
    assert_allclose(
        [choice["loss"], choice["constant_loss"]],
        [-oracle.best_score_ / 2, table.y.var(ddof=0) / 2],
    )
    line = dict(build_summary(fit).facts)["Penalty"]
    assert f"{choice['alpha']:.3g}, chosen by leave-one-out" in line
    assert f"{choice['constant_loss']:.4g} for a constant" in line
    repeated = fit_table(table, "y", alpha=choice["alpha"], standardize_levels=False)
    assert_allclose(repeated.params, fit.params)


def test_regression_that_gains_little_is_unpenalised():
    table = make_table(2000, 4, 1)
    fit = fit_table(table, "y")
    X, scale = encode_table(table, fit)
    assert (fit.options.penalty, fit.penalty_choice.penalty) == (None, None)
    assert_allclose(fit.params[0, :-1], LinearRegression().fit(X, table.y).coef_ * scale, 1e-10)


@pytest.mark.parametrize(("row_count", "penalty"), [(20, None), (19, "l2")])
def test_numbers_alone_are_unpenalised_with_twice_as_many_rows(row_count, penalty):
    values = np.random.default_rng(0).standard_normal((row_count, 11))
    assert (
        fit_table(pd.DataFrame(values, columns=list("abcdefghijy")), "y").options.penalty == penalty
    )


def test_unpenalized_column_is_exempt_with_all_its_levels():
    table = make_table(100, 4, 1)
    fit = fit_table(table, "y", alpha=2, unpenalized="town")
    X, scale = encode_table(table, fit)
    boost = np.array([1, 1e5, 1e5, 1e5])
    assert_allclose(
        fit.params[0, :-1], Ridge(200).fit(X * boost, table.y).coef_ * boost * scale, 1e-6
    )


def test_level_without_events_keeps_the_penalty_and_is_named():
    table = make_table(600, 3, 1)
    table["y"] = np.random.default_rng(0).poisson(2, 600) * (table.town != "town1")
    fit = fit_table(table, "y", loss="poisson")
    assert (fit.converged, fit.options.penalty) == (True, "l2")
    assert any("The penalty is needed" in note and "town" in note for note in fit.notes)


def test_time_column_selects_on_later_rows():
    table = make_table(120, 6, 0.2).assign(day=np.arange(120))
    fit = fit_table(table, "y", time_column="day", ignore="day", alpha=[0.1], cv=2)
    assert fit.penalty_choice.method == "2-fold cross-validation"
    assert_allclose(2 * fit.penalty_choice.loss, fit.cross_validation.metrics["rmse"] ** 2)


@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"penalty": "l1", "alpha": "auto"}])
def test_spilled_table_gives_the_same_choice(tmp_path, options):
    table = make_table(30_000, 3, 1)
    table.assign(y=table.y > 5).to_csv(path := tmp_path / "rows.csv", index=False)
    options |= {"alpha": [0.01, 0.001]} if options else {}
    fits = [fit_table(path, "y", **options, **limit) for limit in ({}, {"memory": "1MB"})]
    assert_allclose(*(fit.penalty_choice.loss for fit in fits), rtol=5e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unpenalized": "twn"}, "--unpenalized.*town"),
        ({"unpenalized": ["x", "town"]}, "names every column"),
        ({"unpenalized": "x", "penalty": "none"}, "no effect without a penalty"),
        ({"alpha": "auto", "learning_rate": 0.1}, "--alpha auto needs an automatic solver"),
    ],
)
def test_invalid_penalty_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit_table(make_table(30, 3, 1), "y", **options)


def test_tall_table_with_many_levels_uses_one_hold_out():
    fit = fit_table(make_table(20_000, 1000, 0.2), "y")
    assert fit.penalty_choice.method == "a hold-out"
    # The optimal ridge strength is the noise variance over the variance of the effects.
    assert 25 / 3 < 20_000 * fit.options.alpha < 25 * 3


def make_categories(row_count, effect, seed, class_count=2):
    """Return twelve categories of five levels. Only the first has an `effect` on the class."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(5, size=(row_count, 12))
    scores = effect * (codes[:, :1] % class_count == np.arange(class_count))
    table = pd.DataFrame(np.array([*"abcde"])[codes]).add_prefix("c")
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return table.assign(y=np.array([*"xyz"])[labels])


@pytest.mark.parametrize("class_count", [2, 3])
def test_decisive_category_is_shrunk_less_than_irrelevant_ones(class_count):
    training, test = (make_categories(n, 3, n, class_count) for n in (200, 2000))
    fit = fit_table(training, "y", test=test)
    uniform_fits = [
        fit_table(training, "y", test=test, alpha=alpha, standardize_levels=False)
        for alpha in np.geomspace(1e-3, 3e-2, 4)
    ]
    assert fit.converged
    assert fit.test_metrics["log_loss"] < 0.95 * min(
        uniform.test_metrics["log_loss"] for uniform in uniform_fits
    )


def test_penalties_of_categories_do_not_leak_into_held_out_estimates():
    fits = [fit_table(make_categories(80, 0, seed), "y", cross_validate=True) for seed in range(4)]
    assert np.mean([fit.cross_validation.metrics["log_loss"] for fit in fits]) > 0.97 * np.log(2)
    assert np.mean([fit.penalty_choice.loss for fit in fits]) > 0.97 * np.log(2)


def test_category_penalties_allow_a_class_that_a_fold_lacks():
    table = make_categories(100, 3, 0)
    table.loc[0, "y"] = "z"
    fit = fit_table(table, "y", cross_validate=True)
    assert np.isfinite(fit.cross_validation.metrics["log_loss"])
