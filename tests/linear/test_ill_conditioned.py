"""Certified results, real tables and ill-conditioned columns, with the default solver."""

import json
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from oracles import (
    assert_optimal,
    compute_objective,
    compute_optimum,
    create_estimator,
    make_raw_table,
)
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_svmlight_file
from sklearn.linear_model import LogisticRegression, Ridge

from steepest import SGDRegressor


def fit_nist_problem(directory, name):
    metadata = json.loads((directory / "nist" / "certified.json").read_text())[name]
    table = np.loadtxt(directory / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    X = np.hstack([table[:, 1:] ** k for k in range(1, metadata["degree"] + 1)])
    model = SGDRegressor(penalty=None, fit_intercept=metadata["intercept"]).fit(X, table[:, 0])
    actual = np.r_[model.intercept_[: metadata["intercept"]], model.coef_]
    return actual, np.array(list(metadata["estimate"].values()), float)


@pytest.mark.parametrize("name", ["Norris", "Pontius", "NoInt1", "Longley", "Wampler1", "Wampler3"])
def test_nist_certified_coefficients(public_data, name):
    np.testing.assert_allclose(*fit_nist_problem(public_data, name), rtol=1e-7)


def test_filip_is_accurate_or_warns_of_ill_conditioning(public_data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actual, expected = fit_nist_problem(public_data, "Filip")
    has_warning = any("ill-conditioned" in str(warning.message) for warning in caught)
    assert has_warning or np.allclose(actual, expected, rtol=1e-6, atol=0)


def load_public_table(directory, name, target, **options):
    table = pd.read_csv(directory / name, **options).dropna(subset=target)
    y, X = table.pop(target), pd.get_dummies(table, dtype=float)
    return X.fillna(X.mean()).to_numpy(float), y.to_numpy()


@pytest.mark.parametrize(
    ("name", "target", "r2"),
    [("california_housing", "median_house_value", 0.6455), ("diamonds", "price", 0.9198)],
)
def test_real_regressions_reach_the_reference_r2(public_data, name, target, r2):
    X, y = load_public_table(public_data, f"regression/{name}.csv.gz", target)
    assert SGDRegressor().fit(X, y).score(X, y) == pytest.approx(r2, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "target"),
    [("adult_train.csv.gz", "income"), ("spambase.csv", "spam"), ("penguins.csv", "species")],
)
def test_real_logistic_fits_match_newton_cholesky(public_data, name, target):
    X, y = load_public_table(public_data, f"classification/{name}", target)
    reference = LogisticRegression(alpha=1e-4 * len(y), solver="newton-cholesky", tol=1e-10).fit(
        X, y
    )
    model = create_estimator("log_loss").fit(X, y)
    optimum = compute_objective(model, X, y, params=(reference.coef_, reference.intercept_))
    assert compute_objective(model, X, y) == pytest.approx(optimum, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("spambase.csv", "spam", {}),
        ("mushrooms.csv", "type", {}),
        ("mammography.csv", "class", {}),
        ("mammography.csv", "class", {"penalty": "l1", "alpha": 1e-3}),
    ],
)
def test_real_hinge_fits_match_a_conic_solver(public_data, name, target, options):
    X, y = load_public_table(public_data, f"classification/{name}", target)
    assert_optimal(create_estimator("hinge", **options).fit(X, y), X, y)


def test_hinge_on_a9a_reaches_the_reference_accuracy(public_data):
    X, y = load_svmlight_file(public_data / "sparse" / "a9a.gz")
    assert create_estimator("hinge").fit(X, y).score(X, y) == pytest.approx(0.849, abs=0.002)


def test_hinge_is_optimal_with_most_rows_at_the_breakpoint():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6000, 5)), (rng.random(6000) < 0.05).astype(int)
    assert_optimal(create_estimator("hinge").fit(X, y), X, y)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_separable_classes_reach_zero_loss(loss):
    X, y = load_breast_cancer(return_X_y=True)
    model = create_estimator(loss, penalty=None).fit(X, y)
    assert model.converged_
    assert compute_objective(model, X, y) < 1e-9


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "hinge", "quantile"])
@pytest.mark.parametrize("row_count", [200, 50_000])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_degenerate_columns_do_not_change_the_optimum(loss, row_count, convert):
    X, y = make_raw_table(loss, row_count, 4)
    order = np.argsort(y, kind="stable")
    X, y = X[order], y[order]
    rare_mask = np.isin(np.arange(row_count), [0, row_count // 2, row_count - 1])
    baseline_X = np.c_[X, rare_mask]
    timestamps = 1.7e9 + 1e3 * X[:, 0]
    degenerate_X = np.c_[
        timestamps,
        X[:, 1:],
        X[:, 1],
        np.full(row_count, 0.1),
        np.zeros(row_count),
        rare_mask,
        ~rare_mask,
    ]
    baseline, model = (
        create_estimator(loss, penalty=None).fit(table, y)
        for table in (baseline_X, convert(degenerate_X))
    )
    assert model.converged_
    assert compute_objective(model, degenerate_X, y) == pytest.approx(
        compute_objective(baseline, baseline_X, y), rel=1e-4
    )
    assert not model.coef_.ravel()[5:7].any()


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_noiseless_and_constant_targets_are_interpolated(loss):
    X, _ = make_raw_table(loss, 80, 5)
    for y in X @ np.arange(5.0) + 3, np.full(80, 7.0), np.zeros(80):
        model = create_estimator(loss, penalty=None).fit(X, y)
        assert model.converged_
        np.testing.assert_allclose(model.predict(X), y, atol=1e-5)


def test_coefficients_are_invariant_to_a_large_target_mean():
    X, y = make_raw_table("mse", 50_000, 12)
    expected, actual = (SGDRegressor().fit(X, target).coef_ for target in (y, y + 1e9))
    np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


def add_defect(X, defect):
    rng = np.random.default_rng(0)
    if defect == "timestamp":
        X[:, 1] = 1.7e9 + rng.uniform(0, 1e6, len(X))
    elif defect == "outlier":
        X[0] *= 1e4
    else:
        X[1::2] = X[::2]
    return X


@pytest.mark.parametrize("defect", ["timestamp", "outlier", "repeats"])
@pytest.mark.parametrize(("row_count", "column_count"), [(20, 40), (200, 12)])
@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("absolute_error", {"penalty": "l1"}),
        ("quantile", {}),
        ("huber", {}),
        ("hinge", {"positive": True, "fit_intercept": False}),
        ("squared_error", {"penalty": "l1"}),
        ("modified_huber", {"penalty": "l1", "positive": True}),
    ],
)
def test_weak_penalty_on_ill_conditioned_columns_is_optimal(
    defect, row_count, column_count, loss, options
):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(row_count, column_count))
        y = X[:, 0] + rng.normal(size=row_count)
        X, y = add_defect(X, defect), (y > 0).astype(int) if "hinge" in loss or "mod" in loss else y
        model = create_estimator(loss, **options).fit(X, y)
        assert model.converged_
        assert compute_objective(model, X, y) <= (1 + 1e-4) * compute_optimum(model, X, y)


def test_l1_quantile_with_heavy_tailed_weights_is_optimal():
    X, y = make_raw_table("quantile", 1500, 20)
    weights = np.exp(3 * np.random.default_rng(0).standard_normal(len(y)))
    model = create_estimator("quantile", penalty="l1").fit(X, y, sample_weight=weights)
    assert_optimal(model, X, y, weights)


def test_hinge_on_unscaled_word_counts_is_optimal():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3200)
    words = (rng.zipf(1.3, (3200, 20)) + (rng.random((3200, 20)) < 0.05) * y[:, None] * 300) % 7000
    X = sparse.csr_array((np.ones(words.size), (np.arange(3200).repeat(20), words.ravel())))
    model = create_estimator("hinge").fit(X, y)
    assert model.solver_ == "dual"
    assert_optimal(model, X, y)


def test_start_with_zero_loss_converges_in_one_epoch():
    X, y = make_raw_table("mse", 50, 3)
    model = create_estimator("epsilon_insensitive").fit(X, y / 1e3)
    assert (model.converged_, model.n_iter_, model.coef_.any()) == (True, 1, False)


def measure_peak_bytes(function):
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "hinge"])
@pytest.mark.slow
def test_peak_allocation_is_under_a_quarter_of_the_matrix(loss):
    X, y = make_raw_table(loss, 400_000, 90)
    for table in X, np.asfortranarray(X):
        assert (
            measure_peak_bytes(partial(create_estimator(loss, n_jobs=2).fit, table, y))
            < X.nbytes / 4
        )


@pytest.mark.parametrize("options", [{}, {"eta0": 0.1, "max_iter": 3, "tol": None}])
@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
def test_empty_columns_do_not_change_the_fit(loss, options):
    X, y = make_raw_table(loss, 400, 30, density=0.2)
    X = sparse.csr_array(X / 30)
    column_indices = np.sort(np.random.default_rng(0).choice(2**24, 30, replace=False))
    wide = sparse.csr_array((X.data, column_indices[X.indices], X.indptr), (400, 2**24))
    compact_fit, model = (create_estimator(loss, **options).fit(table, y) for table in (X, wide))
    assert np.count_nonzero(model.coef_) == 30
    np.testing.assert_allclose(model.coef_[:, column_indices], compact_fit.coef_, rtol=1e-6)
    np.testing.assert_allclose(
        model.decision_function(wide), compact_fit.decision_function(X), 1e-6
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_interpolated_steps_report_the_exact_objective(fit_intercept):
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 7000), density=0.002, rng=rng, format="csr")
    y = X @ rng.normal(size=7000) + rng.normal(size=20_000) + 5
    model = create_estimator("squared_error", fit_intercept=fit_intercept).fit(X, y)
    reference = Ridge(1e-4 * len(y), fit_intercept=fit_intercept, solver="lsqr", tol=1e-12).fit(
        X, y
    )
    optimum = compute_objective(model, X, y, params=(reference.coef_, reference.intercept_))
    assert (model.solver_, model.converged_) == ("lbfgs", True)
    assert compute_objective(model, X, y) == pytest.approx(optimum, rel=1e-4)
    assert model.history_.objective[-1] == pytest.approx(compute_objective(model, X, y), rel=1e-9)


def test_unpenalized_poisson_on_rare_levels_has_each_level_mean():
    """The samples that start and certify the fit lack most of the levels."""
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.r_[np.arange(60_000) % 4, np.arange(4, 100).repeat(3)])
    y = rng.poisson(0.3, len(codes)) + (codes >= 4)
    X = sparse.eye_array(100, format="csr")[:, 1:][codes]
    model = SGDRegressor("poisson", penalty=None, random_state=0).fit(X, y)
    optimum, actual = (np.bincount(codes, y) / np.bincount(codes))[codes], model.predict(X)
    excess = np.mean(actual - optimum - y * np.log(actual / optimum))
    assert model.converged_
    assert excess <= model.gap_ < 1e-4
