"""Every recorded update of the linear models and of `minimize`, against a naive NumPy loop."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax

from steepest import SGDClassifier, SGDRegressor, load, maximize, minimize, save

ROW_COUNT, RATE, EPOCH_COUNT = 11, 0.03, 3
FIXED = {"learning_rate": "constant", "eta0": RATE, "max_iter": EPOCH_COUNT, "tol": None}
RULES = [
    {"optimizer": "sgd"},
    {"optimizer": "momentum", "momentum": 0.5},
    {"optimizer": "nesterov", "momentum": 0.7},
    {"optimizer": "adagrad"},
    {"optimizer": "rmsprop", "beta2": 0.6},
    {"optimizer": "adam", "momentum": 0.8, "beta2": 0.95},
    {"optimizer": "adam", "momentum": 0, "beta2": 0},
]
X = np.random.default_rng(0).normal(1, [1, 2], (ROW_COUNT, 2))
y = X @ [2, -1] + np.sin(np.arange(ROW_COUNT))


def compute_mse(params, X, y):
    return np.mean((X @ params[:-1] + params[-1] - y) ** 2)


def compute_mse_gradient(params, X, y):
    residuals = X @ params[:-1] + params[-1] - y
    return 2 * np.append(residuals @ X, residuals.sum()) / len(y)


def run_naive_loop(compute_gradient, batches, size=3, optimizer="sgd", momentum=0, beta2=0):
    params, gradients, m, s = [np.zeros(size)], [], 0, 0
    for t, rows in enumerate(batches, 1):
        gradients.append(g := compute_gradient(params[-1], rows))
        s = s + g**2 if optimizer == "adagrad" else beta2 * s + (1 - beta2) * g**2
        m = momentum * m + (1 - momentum if optimizer == "adam" else 1) * g
        direction = {
            "sgd": g,
            "momentum": m,
            "nesterov": g + momentum * m,
            "adam": m / (1 - momentum**t) / (np.sqrt(s / (1 - beta2**t)) + 1e-8),
        }.get(optimizer, g / (np.sqrt(s) + 1e-8))
        params.append(params[-1] - RATE * direction)
    return np.array(params), np.array(gradients)


def assert_matches_loop(updates, compute_gradient, **options):
    params, gradients = run_naive_loop(compute_gradient, updates.rows, **options)
    assert_allclose(updates.params, params, rtol=0, atol=1e-10)
    assert_allclose(updates.gradient, gradients, rtol=0, atol=1e-10)
    assert_array_equal(updates.step_size, RATE)
    for epoch in range(1, EPOCH_COUNT + 1):
        rows = np.concatenate([update.rows for update in updates if update.epoch == epoch])
        assert_array_equal(np.sort(rows), np.arange(ROW_COUNT))


@pytest.mark.parametrize("batch_size", [1, 4, "full"])
@pytest.mark.parametrize("rule", RULES)
def test_regressor_updates(rule, batch_size):
    model = SGDRegressor("mse", alpha=0.1, batch_size=batch_size, random_state=0, **FIXED, **rule)
    updates = model.fit(owned := X.copy(), y).history_.updates
    owned[:] = 0

    def compute_gradient(params, rows):
        return compute_mse_gradient(params, X[rows], y[rows]) + [0.1, 0.1, 0] * params

    assert_matches_loop(updates, compute_gradient, **rule)
    assert_array_equal(updates.params[-1], [*model.coef_, *model.intercept_])
    expected = [
        compute_mse(params, X[rows], y[rows]) + 0.05 * params[:-1] @ params[:-1]
        for params, rows in zip(updates.params, updates.rows, strict=False)
    ]
    assert_allclose(updates.objective, expected, rtol=1e-10)


@pytest.mark.parametrize("class_count", [2, 3])
def test_weighted_classifier_updates(class_count):
    labels, weights = np.arange(ROW_COUNT) % class_count, np.linspace(0.5, 1.5, ROW_COUNT)
    matrix = sparse.csr_array(X) if class_count == 2 else X
    model = SGDClassifier("log_loss", penalty=None, **FIXED)
    updates = model.fit(matrix, labels, sample_weight=weights).history_.updates

    def compute_gradient(params, rows):
        row, label = np.append(X[rows[0]], 1), labels[rows[0]]
        scores = params.reshape(-1, 3) @ row
        errors = expit(scores) - label if class_count == 2 else softmax(scores) - np.eye(3)[label]
        return weights[rows[0]] * np.outer(errors, row).ravel()

    assert_matches_loop(updates, compute_gradient, size=3 if class_count == 2 else 9)


@pytest.mark.parametrize("batch_size", [1, "full"])
def test_standardized_updates_follow_the_rule_in_its_coordinates(batch_size):
    model = SGDRegressor("mse", penalty=None, standardize=True, batch_size=batch_size, **FIXED)
    history, Z = model.fit(X, y).history_, (X - X.mean(axis=0)) / X.std(axis=0)
    updates, rule = history.updates, history.step_rule
    params, gradients = run_naive_loop(
        lambda params, rows: compute_mse_gradient(params, Z[rows], y[rows]), updates.rows
    )
    assert_allclose(rule.convert_params(updates.params), params, atol=1e-10)
    assert_allclose(rule.convert_gradient(updates.gradient), gradients, atol=1e-10)
    assert_allclose(updates.params[-1], [*model.coef_, *model.intercept_])


def test_updates_are_not_kept_for_long_fits_or_in_files(tmp_path):
    model = SGDRegressor("mse", momentum=0.5, **FIXED).fit(X, y)
    assert model.solver_ == "stochastic momentum"
    save(model, path := tmp_path / "model.steepest")
    for restored in load(path), pickle.loads(pickle.dumps(model)):
        assert (restored.history_.updates, restored.momentum) == (None, 0.5)
    assert len(model.history_.updates) == ROW_COUNT * EPOCH_COUNT
    assert model.partial_fit(X, y).history_.updates is None
    model.set_params(eta0=1e-3, max_iter=1)
    assert model.fit(np.tile(X, (1000, 1)), np.tile(y, 1000)).history_.updates is None


def test_invalid_or_unused_coefficients_are_reported():
    with pytest.raises(ValueError, match="momentum must be a number of 0 or more, and below 1"):
        SGDRegressor(momentum=1).fit(X, y)
    with pytest.warns(UserWarning, match="beta2 has no effect"):
        SGDRegressor("mse", optimizer="sgd", beta2=0.5, **FIXED).fit(X, y)
    with pytest.raises(ValueError, match="momentum has no effect"):
        minimize(np.square, 1.0, optimizer="lbfgs", momentum=0.5)


@pytest.mark.parametrize("batch_size", [1, 4, None])
@pytest.mark.parametrize("rule", RULES)
def test_minimize_updates(rule, batch_size):
    options = {"learning_rate": RATE, "max_iter": EPOCH_COUNT, "tol": None, **rule}
    result = minimize(compute_mse, np.zeros(3), data=(X, y), batch_size=batch_size, **options)
    updates = result.history.updates
    assert_matches_loop(updates, lambda p, rows: compute_mse_gradient(p, X[rows], y[rows]), **rule)
    assert_array_equal(updates.params[-1], result.x)
    assert (result.nit, result.fun) == (EPOCH_COUNT, pytest.approx(compute_mse(result.x, X, y)))


def test_maximize_with_jac_and_args_ascends_in_row_order():
    def evaluate(params, X, y, sign):
        return sign * compute_mse(params, X, y), sign * compute_mse_gradient(params, X, y)

    options = {"jac": True, "args": -1, "batch_size": 5, "shuffle": False, "max_iter": 2}
    result = maximize(evaluate, np.zeros(3), data=(X, y), learning_rate=RATE, **options)
    updates = result.history.updates
    assert_array_equal(np.concatenate(updates.rows), np.tile(np.arange(ROW_COUNT), 2))
    expected, _ = run_naive_loop(lambda p, i: compute_mse_gradient(p, X[i], y[i]), updates.rows)
    assert_allclose(updates.params, expected, atol=1e-10)
    assert_allclose(np.diff(updates.params, axis=0), RATE * updates.gradient, atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"batch_size": 4}, {"batch_size": 4, "optimizer": "adam"}])
def test_minimize_on_data_needs_no_rate(options):
    optimum = np.linalg.lstsq(np.column_stack([X, np.ones(ROW_COUNT)]), y)[0]
    result = minimize(compute_mse, np.zeros(3), jac=compute_mse_gradient, data=(X, y), **options)
    assert result.fun == pytest.approx(compute_mse(optimum, X, y), rel=0.02 if options else 1e-9)
    assert result.success == np.allclose(result.x, optimum, rtol=1e-5)


def test_minimize_reports_diverging_batches_and_invalid_data():
    result = minimize(compute_mse, np.zeros(3), data=(X, y), batch_size=1, learning_rate=5)
    assert result.message.startswith("Diverged")
    with pytest.raises(ValueError, match=r"shapes are \[\(11, 2\), \(10,\)\]"):
        minimize(compute_mse, np.zeros(3), data=(X, y[1:]))
    with pytest.raises(ValueError, match="apply to the rows of data"):
        minimize(np.square, 1.0, batch_size=2)


def test_passive_aggressive_updates_record_the_rate_that_each_row_derives():
    signs = np.sign(y - np.median(y) + 1e-9)
    options = FIXED | {"learning_rate": "pa1", "eta0": 0.2, "penalty": None, "random_state": 0}
    updates = SGDClassifier(**options).fit(X, signs).history_.updates
    for old, update in zip(updates.params, updates, strict=False):
        (i,), row = update.rows, np.append(X[update.rows], 1)
        rate = min(max(1 - signs[i] * row @ old, 0) / (X[i] @ X[i]), 0.2)
        assert update.step_size == pytest.approx(rate, abs=1e-10)
        assert_allclose(update.params, old + rate * signs[i] * row, atol=1e-10)
        assert_allclose(update.params, old - update.step_size * update.gradient, atol=1e-10)
