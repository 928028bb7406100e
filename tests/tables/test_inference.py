"""Standard errors against statsmodels, and exposures."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from steepest import fit_table, load, save
from steepest.features import definitions

LOG_LINK = sm.families.links.Log()
FAMILIES = {
    "log_loss": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG_LINK),
    "tweedie": sm.families.Tweedie(LOG_LINK, 1.5),
}


def make_table(loss, row_count=300):
    rng = np.random.default_rng(0)
    a, b, years = (
        rng.normal(size=row_count),
        rng.normal(size=row_count),
        rng.uniform(0.5, 2, row_count),
    )
    kind = rng.choice(["p", "q", "r"], row_count, p=[0.5, 0.3, 0.2])
    scores = 0.5 * a - 0.3 * b + 0.4 * (kind == "q")
    y = {
        "squared_error": scores + rng.normal(size=row_count) * (1 + a**2),
        "log_loss": 1 * (scores + rng.logistic(size=row_count) > 0),
        "gamma": rng.gamma(2, years * np.exp(scores)),
    }.get(loss, rng.poisson(years * np.exp(scores)))
    return pd.DataFrame({"a": a, "b": 1e4 + 50 * b, "kind": kind, "years": years, "y": y})


def build_design(table):
    return np.c_[table.a, table.b, table.kind == "q", table.kind == "r", np.ones(len(table))]


@pytest.mark.parametrize("kind", ["classical", "robust"])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loss", ["squared_error", *FAMILIES])
def test_errors_intervals_and_p_values_match_statsmodels(tmp_path, loss, is_weighted, kind):
    table, has_exposure = make_table(loss), loss in FAMILIES and loss != "log_loss"
    weights = 1 + np.arange(len(table)) % 3 * is_weighted
    roles = {"exposure" if has_exposure else "ignore": "years", "weight": "w"}
    fit = fit_table(table.assign(w=weights), "y", loss=loss, standard_errors=kind, **roles)
    options = {"cov_type": "HC1" if kind == "robust" else "nonrobust"}
    if loss in FAMILIES:
        exposure = table.years if has_exposure else None
        oracle = sm.GLM(table.y, build_design(table), FAMILIES[loss], None, exposure, None, weights)
        options["tol"] = 1e-13
    else:
        oracle = sm.WLS(table.y, build_design(table), weights)
    expected = oracle.fit(**options)
    save(fit, tmp_path / "model")
    model = load(tmp_path / "model")
    assert list(model.standard_errors) == ["a", "b", "kind=q", "kind=r", "intercept"]
    assert_allclose(list(model.standard_errors.values()), expected.bse, rtol=1e-5)
    assert_allclose(list(model.confidence_intervals.values()), expected.conf_int(), rtol=1e-4)
    assert_allclose(list(model.p_values.values()), expected.pvalues, rtol=1e-3)
    assert model.format_summary() == fit.format_summary()


def test_sparse_layout_without_an_intercept_matches_statsmodels(monkeypatch):
    monkeypatch.setattr(definitions, "MAX_DENSE_COLUMNS", 1)
    monkeypatch.setattr(definitions, "MAX_DENSE_TERMS_PER_FEATURE", 1)
    table = make_table("squared_error")
    for has_intercept in True, False:
        fit = fit_table(
            table, "y", ignore="years", intercept=has_intercept, standard_errors="robust"
        )
        columns = pd.get_dummies(table, prefix_sep="=", dtype=float).assign(intercept=1.0)
        names = fit.terms + ["intercept"] * has_intercept
        expected = sm.OLS(table.y, columns[names]).fit(cov_type="HC1").bse
        assert_allclose([fit.standard_errors[name] for name in names], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["classical", "robust"])
def test_dependent_terms_are_named_and_the_others_are_unaffected(kind):
    table = make_table("squared_error")
    expected = fit_table(table, "y", standard_errors=kind).standard_errors
    fit = fit_table(table.assign(total=table.a + table.b), "y", standard_errors=kind)
    assert fit.standard_errors == pytest.approx(expected | dict.fromkeys(["a", "b", "total"]))
    assert "No standard error for 'a', 'b'" in fit.format_summary()
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["p_values"]["total"] is None


def test_summary_has_the_ratios():
    table = make_table("poisson")
    fit = fit_table(table, "y", exposure="years", standard_errors="classical")
    _, header, first_row, *_ = fit.format_summary().splitlines()
    assert "Rate ratio" in header
    expected = np.exp([fit.coefficients["a"], *fit.confidence_intervals["a"]])
    assert_allclose(np.array(first_row.split()[-3:], float), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"standard_errors": "robust", "alpha": 1.0}, "cannot be used with --alpha"),
        ({"standard_errors": "robust", "loss": "huber"}, "--standard-errors needs a --loss"),
        ({"standard_errors": "robust", "target": "kind"}, "needs two classes"),
        ({"exposure": "years", "loss": "squared_error"}, "--exposure needs a log link"),
        ({"exposure": "a"}, "column 'a'.* below 0"),
    ],
)
def test_invalid_combination_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit_table(make_table("poisson"), **{"target": "y"} | options)


def test_exposure_scales_predictions_and_rows_without_it_are_left_out(tmp_path):
    table = make_table("poisson")
    logged = table.assign(years=np.log(table.years))
    expected = fit_table(logged, "y", loss="poisson", offset="years", penalty="none")
    padded = pd.concat([table, table[:7].assign(years=0.0, y=0)])
    save(fit := fit_table(padded, "y", exposure="years", penalty="none"), tmp_path / "model")
    model = load(tmp_path / "model")
    assert "Left out 7 rows whose 'years' is zero." in fit.notes
    assert_allclose(model.predict(padded), [*expected.predict(logged), *[0] * 7])
    assert model.evaluate(padded).metrics == pytest.approx(expected.metrics)
    with pytest.raises(ValueError, match=r"'years': the exposure is zero.* but it is 2"):
        fit_table(pd.concat([table, table[:1].assign(years=0.0, y=2)]), "y", exposure="years")
