"""Streams that drift, contain outliers, are wide or are interrupted."""

import sys
from itertools import count

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, metrics, preprocessing
from stream_helpers import fit_chunks, stack_params

from steepest import SGDClassifier, SGDRegressor, load, save

CONVERTERS = {"whitened": np.asarray, "low_rank": np.asarray, "diagonal": sparse.csr_array}


def make_stream(solver, row_count, seed=0):
    """Return dense rows that select `solver`, coefficients, and targets with noise 0.1."""
    rng = np.random.default_rng(seed)
    column_count = 5 if solver == "whitened" else 140
    X, coef = rng.normal(size=(row_count, column_count)), rng.choice([-1.0, 1.0], column_count)
    if solver == "diagonal":
        X[:, 1:] *= rng.random((row_count, column_count - 1)) < 0.03
    return X, coef, X @ coef + 0.1 * rng.normal(size=row_count)


def make_factor_stream(row_count, column_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 5)) @ rng.normal(size=(5, column_count))
    X += 0.3 * rng.normal(size=X.shape)
    y = X @ rng.normal(size=column_count) + rng.normal(size=row_count)
    return X * 10 ** rng.uniform(0, 3, column_count) + 100, y


def make_documents(row_count, positive_fraction):
    """Return unit-length rows of 24 Zipf-distributed words, of which 3 indicate the label."""
    rng = np.random.default_rng(0)
    y = (rng.random(row_count) < positive_fraction).astype(int)
    words = 200 + (100_000 ** rng.random((row_count, 24))).astype(int)
    noisy_labels = y[:, None] ^ (rng.random((row_count, 3)) < 0.2)
    words[:, :3] = 2 * (60 ** rng.random((row_count, 3))).astype(int) + noisy_labels
    indices = np.repeat(np.arange(row_count, dtype=np.int32), 24), words.ravel().astype(np.int32)
    X = sparse.csr_array((np.ones(words.size), indices), (row_count, 2**17))
    return preprocessing.normalize(X), y


@pytest.mark.parametrize("positive_fraction", [0.5, 0.05])
@pytest.mark.parametrize("options", [{}, {"learning_rate": "constant"}])
@pytest.mark.slow
def test_text_stream_is_as_accurate_as_scikit_learn(positive_fraction, options):
    X, y = make_documents(12_000, positive_fraction)
    model = SGDClassifier("log_loss", random_state=0, **options)
    reference = linear_model.SGDClassifier("log_loss", random_state=0)
    for estimator in model, reference:
        for start in range(0, 10_000, 1000):
            estimator.partial_fit(X[start : start + 1000], y[start : start + 1000], classes=[0, 1])
    actual, expected = (
        metrics.log_loss(y[10_000:], m.predict_proba(X[10_000:])) for m in (model, reference)
    )
    assert actual < expected * (1.1 if options else 1)


@pytest.mark.parametrize("column_count", [128, 129, 400])
def test_correlated_unscaled_columns_approach_the_noise_level(column_count):
    X, y = make_factor_stream(7000, column_count)
    model = fit_chunks(SGDRegressor(random_state=0), X[:6000], y[:6000], 500)
    assert metrics.mean_squared_error(y[6000:], model.predict(X[6000:])) < 1.3


def test_wide_stream_approaches_the_optimum_of_a_strong_penalty():
    X, y = make_factor_stream(4000, 150)
    options = {"alpha": 3.0, "standardize": True, "random_state": 0}
    expected = SGDRegressor(**options).fit(X, y).predict(X)
    actual = fit_chunks(SGDRegressor(**options), X, y, 500).predict(X)
    assert metrics.r2_score(expected, actual) > 0.99


def test_rare_levels_do_not_destabilize_a_wide_stream():
    rng = np.random.default_rng(0)
    levels = (20 ** rng.random((4000, 8))).astype(int)
    X = np.eye(20)[levels].reshape(4000, -1)
    y = X @ rng.normal(size=160) + rng.normal(size=4000)
    for column_count in 120, 160:
        model = fit_chunks(SGDRegressor(random_state=0), X[:, :column_count], y, 500)
        optimum = linear_model.Ridge(0.4).fit(X[:, :column_count], y).score(X[:, :column_count], y)
        assert model.score(X[:, :column_count], y) > optimum - 0.02


@pytest.mark.parametrize("solver", CONVERTERS)
def test_default_follows_a_reversal_and_none_does_not(solver):
    X, coef, y = make_stream(solver, 22_000)
    y[20_000:] -= 2 * coef[0] * X[20_000:, 0]
    default, unforgetting = (
        fit_chunks(SGDRegressor(half_life=value, random_state=0), CONVERTERS[solver](X), y, 500)
        for value in ("auto", None)
    )
    assert default.coef_[0] == pytest.approx(-coef[0], abs=0.05)
    assert unforgetting.coef_[0] * coef[0] > 0


@pytest.mark.parametrize("intercept", [0, -5])
def test_drift_detection_costs_a_stationary_classifier_no_accuracy(intercept):
    X, coef, _ = make_stream("whitened", 40_000)
    y = (X @ coef + intercept + np.random.default_rng(1).logistic(size=len(X)) > 0).astype(int)
    models = [
        fit_chunks(SGDClassifier("log_loss", random_state=0), X, y, 1000),
        SGDClassifier("log_loss").fit(X, y),
    ]
    actual, optimum = (metrics.log_loss(y, model.predict_proba(X)) for model in models)
    assert actual < 1.005 * optimum


@pytest.mark.parametrize("half_life", [100, 2000])
def test_half_life_is_the_time_to_absorb_half_of_a_change(half_life):
    X, coef, y = make_stream("whitened", 20_000 + half_life)
    y[20_000:] += X[20_000:].sum(axis=1)
    model = fit_chunks(SGDRegressor(half_life=half_life, shuffle=False), X, y, 5000)
    assert (model.coef_ - coef).mean() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("solver", CONVERTERS)
@pytest.mark.parametrize("half_life", ["auto", 300])
def test_drift_and_outliers_are_independent_of_chunk_size(solver, half_life):
    X, _, y = make_stream(solver, 1200)
    y[800:] *= -1
    X[500, 0] = 1e9
    expected, actual = (
        fit_chunks(SGDRegressor(half_life=half_life, shuffle=False), CONVERTERS[solver](X), y, size)
        for size in (1200, 7)
    )
    assert_allclose(stack_params(actual), stack_params(expected), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("solver", CONVERTERS)
@pytest.mark.parametrize("row", [2, 10, 500, 5900])
@pytest.mark.parametrize("value", [9999.0, -1e12])
@pytest.mark.parametrize("is_target", [False, True])
def test_stream_recovers_from_one_huge_value(solver, row, value, is_target):
    X, coef, y = make_stream(solver, 6000)
    (y if is_target else X[:, 0])[row] = value
    model = fit_chunks(SGDRegressor(shuffle=False), CONVERTERS[solver](X), y, 1000)
    assert model.coef_[0] == pytest.approx(coef[0], abs=0.05)
    assert np.abs(model.coef_ - coef).mean() < 0.05


@pytest.mark.parametrize("solver", ["whitened", "low_rank"])
@pytest.mark.parametrize("row", [0, 1])
def test_dense_stream_recovers_from_a_huge_cell_in_its_first_rows(solver, row):
    X, coef, y = make_stream(solver, 6000)
    X[row, 0] = 999_999_999
    assert_allclose(fit_chunks(SGDRegressor(shuffle=False), X, y, 1000).coef_, coef, atol=0.05)


def test_rare_large_targets_are_learned():
    X, _, y = make_stream("whitened", 100_000)
    y[499::500] += 1e5
    model = fit_chunks(SGDRegressor(random_state=0), X, y, 1000)
    assert model.intercept_[0] == pytest.approx(200, rel=0.2)


def test_lasting_change_of_a_column_scale_is_learned():
    X, coef, y = make_stream("whitened", 6000)
    X[2000:, 0] *= 1e6
    model = fit_chunks(SGDRegressor(shuffle=False), X, y, 1000)
    assert_allclose(model.coef_ * [1e6, 1, 1, 1, 1], coef, atol=0.05)


@pytest.mark.parametrize("solver", ["whitened", "low_rank"])
def test_shuffled_stream_tolerates_a_rare_value_in_its_first_row(solver):
    X, _, y = make_stream(solver, 2000)
    X = np.c_[X, np.tile(np.arange(2000)[:, None] % 500 == 0, 5) * np.linspace(1.1, 9.3, 5) - 0.3]
    assert fit_chunks(SGDRegressor(random_state=0), X, y, 100).score(X, y) > 0.99


def test_shuffle_reorders_a_sorted_chunk_by_seed():
    X, _, y = make_stream("whitened", 3000)
    order = np.argsort(y := y + np.random.default_rng(1).normal(size=3000) * 3)
    models = [SGDRegressor(random_state=seed).partial_fit(X[order], y[order]) for seed in (0, 0, 1)]
    assert models[0].score(X, y) > linear_model.LinearRegression().fit(X, y).score(X, y) - 0.01
    assert_array_equal(models[0].coef_, models[1].coef_)
    assert (models[0].coef_ != models[2].coef_).all()


def test_default_penalty_does_not_flatten_a_robust_stream_of_prices():
    X, coef, y = make_stream("whitened", 5000)
    model = fit_chunks(SGDRegressor("quantile", random_state=0), X, 1e5 * y + 5e5, 500)
    assert_allclose(model.coef_, 1e5 * coef, rtol=0.03)
    assert model.alpha_ < 1e-6


@pytest.mark.parametrize("solver", CONVERTERS)
@pytest.mark.parametrize("options", [{}, {"optimizer": "adam"}])
@pytest.mark.parametrize("row_count", [12, 400])
def test_saved_and_read_only_streams_resume_exactly(tmp_path, solver, options, row_count):
    X, _, y = make_stream(solver, 800)
    X = CONVERTERS[solver](X + X[:, :1] * (solver == "low_rank"))
    model = fit_chunks(SGDRegressor(**options), X[:row_count], y[:row_count], 100)
    save(model, tmp_path / "model")
    joblib.dump(model, tmp_path / "model.joblib")
    copies = load(tmp_path / "model"), joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    expected = stack_params(fit_chunks(model, X[400:], -y[400:], 100))
    for copy in copies:
        assert_array_equal(stack_params(fit_chunks(copy, X[400:], -y[400:], 100)), expected)


@pytest.mark.parametrize("solver", CONVERTERS)
def test_interrupted_stream_saves_loads_and_continues(tmp_path, solver):
    X, _, y = make_stream(solver, 3000)
    X = CONVERTERS[solver](X)

    def interrupt_after(line_count):
        counter = count()

        def trace_line(frame, event, _):
            if "online" not in frame.f_code.co_filename or "tests" in frame.f_code.co_filename:
                return None
            if event == "line" and next(counter) == line_count:
                raise KeyboardInterrupt
            return trace_line

        return trace_line

    for line_count in range(0, 130, 7):
        model, previous = SGDRegressor().partial_fit(X[:100], y[:100]), sys.gettrace()
        sys.settrace(interrupt_after(line_count))
        try:
            with pytest.raises(KeyboardInterrupt):
                model.partial_fit(X[100:600], y[100:600])
        finally:
            sys.settrace(previous)
        save(model, tmp_path / "model")
        assert load(tmp_path / "model").partial_fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("solver", ["whitened", "low_rank"])
def test_saved_stream_contains_no_multiple_of_a_row(tmp_path, solver):
    X, _, y = make_stream(solver, 12)
    save(model := fit_chunks(SGDRegressor(), X + 5, y, 1), tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert not any(row.tobytes() in content for row in X + 5)
    assert model.history_.gradient is None or np.isnan(model.history_.gradient).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("epsilon", {"epsilon": 1.0}),
        ("l1_ratio", {"l1_ratio": 0.5}),
        ("alpha", {"alpha": 0.1, "penalty": None}),
        ("validation_fraction", {"validation_fraction": 0.3}),
        ("n_iter_no_change", {"n_iter_no_change": 3}),
        ("half_life", {"half_life": 100, "eta0": 0.01}),
        ("solver='newton'", {"solver": "newton"}),
    ],
)
def test_unused_option_warns(name, options):
    X, _, y = make_stream("whitened", 20)
    with pytest.warns(UserWarning, match=f"{name} has no effect"):
        SGDRegressor(**options).partial_fit(X, y)


def compute_progressive_error(model, X, y, chunk_size=100):
    """Return the mean squared error of predicting each chunk before learning from it."""
    errors = []
    for start in range(chunk_size, len(y), chunk_size):
        model.partial_fit(X[start - chunk_size : start], y[start - chunk_size : start])
        rows = slice(start, start + chunk_size)
        errors.append(metrics.mean_squared_error(y[rows], model.predict(X[rows])))
    return np.mean(errors)


@pytest.mark.parametrize("solver", CONVERTERS)
def test_noise_is_shrunk_towards_the_mean_target(solver):
    X, _, _ = make_stream(solver, 4000)
    y = 50 + np.random.default_rng(1).normal(size=len(X))
    model = fit_chunks(SGDRegressor(random_state=0), rows := CONVERTERS[solver](X), y, 100)
    least_squares = linear_model.LinearRegression().fit(X, y)
    excess = np.mean((model.predict(rows) - 50) ** 2)
    assert excess < max(0.3 * np.mean((least_squares.predict(X) - 50) ** 2), 0.003)


@pytest.mark.parametrize("solver", ["whitened", "low_rank"])
def test_column_that_is_almost_constant_at_first_does_not_extrapolate(solver):
    X, coef, _ = make_stream(solver, 400)
    X[:100, 0] = 1.5 + 0.01 * X[:100, 0]
    y = X @ coef / np.linalg.norm(coef) + np.random.default_rng(1).normal(size=len(X))
    error = compute_progressive_error(SGDRegressor(random_state=0), X, y)
    assert error < 1.1 * compute_progressive_error(linear_model.SGDRegressor(random_state=0), X, y)


def test_l1_stream_of_documents_is_as_accurate_as_scikit_learn():
    X, y = make_documents(12_000, 0.2)
    losses = [
        metrics.log_loss(
            y[8000:], model.partial_fit(X[:8000], y[:8000], [0, 1]).predict_proba(X[8000:])
        )
        for model in (
            SGDClassifier("log_loss", penalty="l1", random_state=0),
            linear_model.SGDClassifier("log_loss", penalty="l1", random_state=0),
        )
    ]
    assert losses[0] < losses[1]
