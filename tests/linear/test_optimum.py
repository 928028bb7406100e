"""The automatic solver against a conic solver, over every loss and penalty."""

import numpy as np
import pytest
from oracles import (
    LOSSES,
    PENALTIES,
    assert_optimal,
    compute_objective,
    compute_optimum,
    create_estimator,
    make_raw_table,
)
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

from steepest import SGDClassifier

parametrize_losses = pytest.mark.parametrize("loss", LOSSES)
parametrize_penalties = pytest.mark.parametrize("penalty", PENALTIES)


def get_params(model):
    return np.r_[model.coef_.ravel(), model.intercept_]


@parametrize_losses
@parametrize_penalties
def test_dense_sparse_and_repeated_rows_reach_the_same_optimum(loss, penalty):
    X, y = make_raw_table(loss, 121, 7, seed=len(loss) + len(penalty), density=0.6)
    X[:, 0] += 300
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    dense_fit, sparse_fit, repeated_fit = (
        create_estimator(loss, **PENALTIES[penalty]) for _ in range(3)
    )
    dense_fit.fit(X, y, sample_weight=weights)
    sparse_fit.fit(sparse.csr_array(X), y, sample_weight=weights)
    repeated_fit.fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_optimal(dense_fit, X, y, weights, rel_tol=1e-9)
    for other in sparse_fit, repeated_fit:
        np.testing.assert_allclose(get_params(other), get_params(dense_fit), rtol=1e-5, atol=1e-7)
        np.testing.assert_array_equal(other.coef_ == 0, dense_fit.coef_ == 0)


@parametrize_losses
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_problems_large_enough_to_sample_reach_the_optimum(loss, penalty):
    X, y = make_raw_table(loss, 600, 6)
    rng = np.random.default_rng(2)
    X[:, 0] = np.arange(len(y)) < 2
    counts = rng.integers(1, 150, len(y))
    counts[:2] = 1
    model = create_estimator(loss, **PENALTIES[penalty]).fit(
        X.repeat(counts, axis=0), y.repeat(counts)
    )
    assert_optimal(model, X, y, counts)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "hinge", "quantile", "huber"])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet", "positive"])
def test_wide_dense_problems_reach_the_optimum(loss, penalty):
    X, y = make_raw_table(loss, 30, 1200)
    model = create_estimator(loss, **PENALTIES[penalty]).fit(X, y)
    assert model.converged_
    assert compute_objective(model, X, y) <= 1.00001 * compute_optimum(model, X, y)
    if penalty == "l1":
        assert np.count_nonzero(model.coef_) <= len(y)


def make_documents(loss, row_count=6200, column_count=6500):
    rng = np.random.default_rng(0)
    words = np.minimum(rng.geometric(0.002, (row_count, 3)), column_count) - 1
    X = sparse.csr_array(
        (rng.random(words.size), words.ravel(), np.arange(0, words.size + 1, 3)),
        (row_count, column_count),
    )
    scores = X @ rng.normal(0, 2, column_count) + rng.logistic(size=row_count) + 1
    return X, scores if loss in ("squared_error", "quantile") else (scores > 0).astype(int)


@pytest.mark.parametrize(
    ("loss", "options", "solver"),
    [
        ("squared_error", {}, "lbfgs"),
        ("log_loss", {}, "lbfgs"),
        ("squared_hinge", {"penalty": "l1"}, "working-set"),
        ("hinge", {}, "dual"),
        ("hinge", {"penalty": "l1"}, "interior-point"),
        ("hinge", {"alpha": 1e-6, "fit_intercept": False}, "dual"),
        ("quantile", {"penalty": "elasticnet", "positive": True}, "dual"),
    ],
)
@pytest.mark.slow
def test_wide_sparse_problems_reach_the_optimum(loss, options, solver):
    X, y = make_documents(loss)
    model = create_estimator(loss, **options).fit(X, y)
    assert model.solver_ == solver
    assert X.nnz == 3 * len(y)  # the duplicate entries were summed in a copy
    assert_optimal(model, X, y)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "hinge", "poisson"])
@pytest.mark.parametrize("row_count", [90, 6000])
def test_offsets_without_intercept_reach_the_optimum(loss, row_count):
    X, y = make_raw_table(loss, row_count, 4)
    offset = np.random.default_rng(0).normal(0, 0.5, row_count)
    model = create_estimator(loss, fit_intercept=False).fit(X, y, offset=offset)
    assert model.intercept_ == 0
    assert_optimal(model, X, y, offset=offset)


@pytest.mark.parametrize(
    ("row_count", "column_count", "class_count"), [(200, 5, 3), (40_000, 8, 5), (60, 900, 4)]
)
def test_softmax_matches_newton_cg(row_count, column_count, class_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    y = (
        X @ rng.normal(size=(column_count, class_count))
        + 3 * rng.gumbel(size=(row_count, class_count))
    ).argmax(axis=1)
    reference = LogisticRegression(alpha=0.01 * row_count, solver="newton-cg", tol=1e-10).fit(X, y)
    model = create_estimator("log_loss", alpha=0.01).fit(X, y)
    optimum = compute_objective(model, X, y, params=(reference.coef_, reference.intercept_))
    assert compute_objective(model, X, y) == pytest.approx(optimum, rel=1e-4)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=5e-3)


def test_softmax_with_l1_meets_its_optimality_conditions():
    X, y = make_raw_table("mse", 300, 8)
    y = np.digitize(y, [18, 20, 22])
    model = create_estimator("log_loss", penalty="l1", alpha=0.02).fit(X, y)
    negative_gradient = (np.eye(4)[y] - model.predict_proba(X)).T @ X / len(y)
    support_mask = model.coef_ != 0
    assert 0 < support_mask.sum() < support_mask.size
    np.testing.assert_allclose(
        negative_gradient[support_mask], 0.02 * np.sign(model.coef_[support_mask]), rtol=1e-6
    )
    assert abs(negative_gradient[~support_mask]).max() <= 0.02 * (1 + 1e-6)


@pytest.mark.parametrize("loss", ["hinge", "log_loss", "squared_error"])
def test_one_versus_rest_equals_binary_fits(loss):
    X, y = make_raw_table("mse", 150, 4)
    y = np.digitize(y, [19, 21])
    model = SGDClassifier(loss, multi_class="ovr").fit(X, y)
    binary_scores = [
        SGDClassifier(loss).fit(X, y == label).decision_function(X) for label in range(3)
    ]
    np.testing.assert_allclose(model.decision_function(X), np.transpose(binary_scores), atol=1e-7)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_standardize_penalises_standardised_columns(convert):
    X, y = make_raw_table("mse", 200, 6, density=0.7)
    scaler = StandardScaler().fit(X)
    reference = ElasticNet(0.3, l1_ratio=0.5, tol=1e-13).fit(scaler.transform(X), y)
    options = {"penalty": "elasticnet", "alpha": 0.3, "l1_ratio": 0.5, "standardize": True}
    model = create_estimator("squared_error", **options).fit(convert(X), y)
    np.testing.assert_allclose(model.coef_, reference.coef_ / scaler.scale_, rtol=1e-7)
    np.testing.assert_allclose(model.predict(X), reference.predict(scaler.transform(X)), rtol=1e-9)


@pytest.mark.parametrize("column_count", [20, 200])
def test_large_fits_are_within_a_tenth_of_a_standard_error(column_count):
    X, y = make_raw_table("mse", 60_000, column_count)
    reference = Ridge(0).fit(X, y)
    centered = X - X.mean(axis=0)
    standard_errors = np.sqrt(np.linalg.inv(centered.T @ centered).diagonal()) * np.std(
        y - reference.predict(X)
    )
    model = create_estimator("squared_error", penalty=None).fit(X, y)
    assert np.all(abs(model.coef_ - reference.coef_) < standard_errors / 10)
    assert model.history_.objective[-1] == pytest.approx(compute_objective(model, X, y), rel=1e-10)


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
def test_max_iter_warns_and_reports_the_gap(loss):
    X, y = make_raw_table(loss, 300, 10)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = create_estimator(loss, max_iter=1).fit(X, y)
    assert (model.converged_, model.n_iter_) == (False, 1)
    assert model.gap_ > 1e-4 * compute_objective(model, X, y)


@pytest.mark.parametrize("loss", ["hinge", "absolute_error"])
def test_tall_nonsmooth_fit_ends_on_its_active_rows(capsys, loss):
    """The statistical tolerance of many rows is below the default target of the subproblem."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500_000, 3))
    y = X[:, 0] + rng.logistic(size=len(X))
    model = create_estimator(loss, verbose=1).fit(X, y > 0 if loss == "hinge" else y)
    assert model.converged_
    assert "all rows and columns" not in capsys.readouterr().out
