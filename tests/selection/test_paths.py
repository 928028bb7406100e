"""`compute_path` and `penalty_factor`, against scikit-learn and the optimality conditions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge, enet_path

from steepest import SGDClassifier, SGDRegressor


def make_rows(row_count, column_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, column_count))
    X[:, 1:] += 0.6 * X[:, :-1]
    return X, 3 + X[:, :4] @ [2, -1, 0.5, 1] + rng.standard_normal(row_count), rng


@pytest.mark.parametrize("shape", [(120, 8), (30, 320)])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize("positive", [False, True])
def test_path_matches_scikit_learn(shape, l1_ratio, positive):
    X, y, _ = make_rows(*shape)
    model = SGDRegressor(penalty="elasticnet", l1_ratio=l1_ratio, positive=positive)
    path = model.compute_path(X, y, alphas=12)
    options = {"l1_ratio": l1_ratio, "positive": positive, "tol": 1e-10, "max_iter": 10**5}
    expected = enet_path(X - X.mean(0), y - y.mean(), alphas=path.alphas, **options)[1].T
    assert_allclose(path.coefs, expected, atol=1e-6)
    assert_allclose(path.intercepts, y.mean() - path.coefs @ X.mean(0))
    assert path.converged.all()
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("shape", [(200, 60), (40, 400)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sparse_weighted_path_satisfies_the_kkt_conditions(shape, fit_intercept):
    X, y, rng = make_rows(*shape)
    X *= rng.random(shape) < 0.03
    X[:, 0], X[:, 5], X[:, 6] = y + 5 * rng.random(len(y)), 0, X[:, 7]  # dense, empty, duplicate
    weights, offset = rng.choice([0, 1, 25.0], len(y)), rng.standard_normal(len(y))
    factor = rng.uniform(0.5, 2, shape[1]) * (np.arange(shape[1]) != 1)
    model = SGDRegressor(penalty="l1", penalty_factor=factor, fit_intercept=fit_intercept)
    path = model.compute_path(sparse.csr_array(X), y, 12, sample_weight=weights, offset=offset)
    residuals = (y - offset - path.coefs @ X.T - path.intercepts[:, None]) * weights / weights.sum()
    pulls, limits = residuals @ X, path.alphas[:, None] * factor
    assert np.all(np.abs(pulls) <= limits + 1e-8)
    assert_allclose(pulls * (path.coefs != 0), limits * np.sign(path.coefs), atol=1e-8)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("squared_error", {}),
        ("squared_error", {"standardize": True, "positive": True}),
        ("poisson", {"standardize": True}),
        ("poisson", {"penalty_factor": [0, 1, 2, 1, 1]}),
        ("absolute_error", {}),
        ("log_loss", {"positive": True}),
        ("hinge", {}),
    ],
)
def test_l1_path_starts_at_the_least_alpha_with_an_empty_model(loss, options):
    X, y, rng = make_rows(60, 5)
    is_classifier = loss in ("log_loss", "hinge")
    X, y = X * [1, 30, 0.1, 1, 1], y > 4 if is_classifier else np.abs(y).round()
    vectors = {"sample_weight": rng.choice([1, 25], 60), "offset": 0.2 * rng.standard_normal(60)}
    model = (SGDClassifier if is_classifier else SGDRegressor)(loss, penalty="l1", **options)
    path = model.compute_path(X, y, 1, **vectors)
    below = model.set_params(alpha=0.99 * path.alphas[0]).fit(X, y, **vectors)
    penalized = np.array(options.get("penalty_factor", [1] * 5)) > 0
    assert not path.coefs[0, penalized].any()
    assert below.coef_.ravel()[penalized].any()


def test_softmax_path_has_a_class_axis_and_matches_separate_fits():
    X, y, _ = make_rows(90, 5)
    X[:, 4], labels = 0, np.digitize(y, [2, 4])  # a warm start must not divide by the empty column
    path = SGDClassifier("log_loss", penalty="l1").compute_path(X, labels, [0.01, 0.1])
    assert (path.alphas.tolist(), path.intercepts.shape) == ([0.1, 0.01], (2, 3))
    for alpha, coef in zip(path.alphas, path.coefs, strict=True):
        model = SGDClassifier("log_loss", penalty="l1", alpha=alpha).fit(X, labels)
        assert_allclose(coef, model.coef_, atol=1e-6)
    assert not path.coefs[..., 4].any()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_constant_column_gets_zero_and_changes_nothing(convert):
    X, y, rng = make_rows(50, 4)
    model, weights = SGDRegressor(standardize=True), rng.uniform(0.1, 9, 50)
    expected = model.compute_path(X, y, [1, 1e-3], sample_weight=weights).coefs
    X = convert(np.column_stack([X, np.full(50, 0.1)]))
    coefs = model.compute_path(X, y, [1, 1e-3], sample_weight=weights).coefs
    assert_allclose(coefs, np.column_stack([expected, [0, 0]]), rtol=1e-9)


def test_penalty_factor_is_a_rescaling_of_the_columns():
    X, y, _ = make_rows(80, 4)
    frame, scale = pd.DataFrame(X, columns=list("abcd")), np.array([1e5, 0.5, 1, 1])
    model = SGDRegressor(alpha=0.5, penalty_factor={"a": 0, "b": 4}).fit(frame, y)
    assert_allclose(model.coef_, Ridge(0.5 * 80).fit(X * scale, y).coef_ * scale, rtol=1e-6)


def test_penalty_factor_in_dual_ascent():
    X, y, rng = make_rows(80, 6)
    X, factor = sparse.csr_array(X * (rng.random(X.shape) < 0.5)), np.array([4, 1, 9, 1, 1, 1])
    model = SGDClassifier(alpha=0.05, solver="dual", penalty_factor=factor).fit(X, y > 3)
    rescaled = SGDClassifier(alpha=0.05, solver="dual").fit(X.multiply(factor**-0.5).tocsr(), y > 3)
    assert_allclose(model.coef_, rescaled.coef_ * factor**-0.5, atol=2e-3)


def test_penalty_factor_follows_the_columns_of_a_very_wide_matrix():
    X, y, _ = make_rows(30, 4)
    wide = sparse.hstack([sparse.csr_array((30, 70_000)), sparse.csr_array(X)], "csr")
    model = SGDRegressor(alpha=1, penalty_factor=np.append(np.ones(70_000), [0, 5, 1, 2]))
    expected = SGDRegressor(alpha=1, penalty_factor=[0, 5, 1, 2]).fit(X, y).coef_
    assert_allclose(model.fit(wide, y).coef_[-4:], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "alphas", "message"),
    [
        ({}, 0, "alphas must be an integer of 1 or more"),
        ({}, [1, -1], "alphas must be"),
        ({"penalty": None}, 5, "compute_path needs a penalty"),
        ({"eta0": 0.1}, 5, "compute_path needs an automatic solver"),
        ({"penalty_factor": [1, 1]}, 5, "a number for each of the 4 columns"),
        ({"penalty_factor": [1, 1, -1, 1]}, 5, "column 2 has -1"),
        ({"penalty_factor": {"age": 0}}, 5, "names 'age', which is not a column"),
        ({"penalty_factor": [0] * 4}, 5, "No column is penalised"),
    ],
)
def test_invalid_path_is_refused(options, alphas, message):
    with pytest.raises(ValueError, match=message):
        SGDRegressor(**options).compute_path(*make_rows(20, 4)[:2], alphas)
