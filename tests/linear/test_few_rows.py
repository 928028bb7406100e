"""Far more columns than rows. The oracle solves the problem in an SVD basis of the rows."""

import tracemalloc

import numpy as np
import pytest
from oracles import compute_objective, compute_optimum, create_estimator, make_raw_table
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression


def project_to_row_space(X):
    return X @ np.linalg.svd(X, full_matrices=False)[2].T


def add_defect(defect, X, y):
    if defect == "repeated rows":
        X[1], y[1] = X[0], y[0]
    elif defect == "nearly repeated rows":
        X[1] = X[0] + 1e-4 * np.random.default_rng(0).normal(size=X.shape[1])
    elif defect == "timestamp":
        X[:, 0] = 1.7e9 + 1e5 * np.arange(len(y))
    elif defect == "constant columns":
        X[:, :50] = 3
    return X.astype(np.float32) if defect == "float32" else X, y


@pytest.mark.parametrize("loss", ["hinge", "quantile", "squared_error", "log_loss", "poisson"])
@pytest.mark.parametrize(
    "defect", ["repeated rows", "nearly repeated rows", "timestamp", "constant columns", "float32"]
)
def test_wide_problem_reaches_the_optimum(loss, defect):
    X, y = add_defect(defect, *make_raw_table(loss, 60, 5000))
    model = create_estimator(loss, alpha=30.0).fit(X, y)
    X = X.astype(float)
    optimum = compute_optimum(model, project_to_row_space(X - X.mean(axis=0)), y)
    assert model.converged_
    assert compute_objective(model, X, y) == pytest.approx(optimum, rel=1e-5)
    assert model.history_.objective[-1] == pytest.approx(compute_objective(model, X, y))


@pytest.mark.parametrize("loss", ["squared_error", "squared_hinge"])
def test_weights_offsets_and_random_start_without_intercept(loss):
    X, y = make_raw_table(loss, 60, 5000)
    rng = np.random.default_rng(1)
    weights, offset = rng.integers(0, 3, 60), rng.normal(size=60)
    model = create_estimator(loss, alpha=30.0, fit_intercept=False, init="random")
    model.fit(X, y, sample_weight=weights, offset=offset)
    optimum = compute_optimum(model, project_to_row_space(X), y, weights, offset)
    assert compute_objective(model, X, y, weights, offset) == pytest.approx(optimum, rel=1e-5)
    assert not model.intercept_.any()


def test_standardized_softmax_history_has_exact_gradients():
    X, y = make_raw_table("log_loss", 60, 5000)[0], np.arange(60) % 3
    model, deviation = (
        create_estimator("log_loss", alpha=0.1, standardize=True).fit(X, y),
        X.std(axis=0),
    )
    Z = project_to_row_space((X - X.mean(axis=0)) / deviation)
    reference = LogisticRegression(alpha=6, solver="newton-cholesky", tol=1e-10).fit(Z, y)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(Z), atol=1e-6)
    design_matrix = np.column_stack([X, np.ones(60)])
    for epoch in model.history_[1], model.history_[2]:
        params = epoch.params.reshape(3, -1)
        derivatives = softmax(design_matrix @ params.T, axis=1) - np.eye(3)[y]
        gradient = derivatives.T @ design_matrix / 60 + 0.1 * np.append(deviation**2, 0) * params
        np.testing.assert_allclose(epoch.gradient, gradient.ravel(), atol=1e-9)


def test_warm_start_at_the_optimum_keeps_the_objective():
    X, y = make_raw_table("log_loss", 60, 5000)
    model = create_estimator("log_loss", alpha=30.0, warm_start=True)
    optimum = model.fit(X, y).history_.objective[-1]
    np.testing.assert_allclose(model.fit(X, y).history_.objective, optimum, rtol=1e-9)


@pytest.mark.parametrize("options", [{"alpha": 30.0}, {"penalty": None}])
def test_fit_does_not_copy_the_matrix(options):
    X, y = make_raw_table("squared_error", 200, 40_000)
    model = create_estimator("squared_error", n_jobs=1, **options).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
