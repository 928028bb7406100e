import pickle

import numpy as np
import pytest
from oracles import compute_objective, create_estimator, make_raw_table
from scipy import sparse
from stream_helpers import fit_chunks, stack_params

from steepest import DivergenceError, SGDRegressor


@pytest.mark.parametrize(
    "loss",
    [
        "log_loss",
        "hinge",
        "squared_error",
        "quantile",
        pytest.param("poisson", marks=pytest.mark.slow),
        pytest.param("gamma", marks=pytest.mark.slow),
    ],
)
def test_one_pass_on_unscaled_columns_is_within_ten_percent_of_optimum(loss):
    X, y = make_raw_table(loss, 3000, 20)
    y = y + 1e6 if loss in ("squared_error", "quantile") else y
    optimum = compute_objective(create_estimator(loss).fit(X, y), X, y)
    assert compute_objective(fit_chunks(create_estimator(loss), X, y, 100), X, y) < 1.1 * optimum


@pytest.mark.parametrize("chunk_size", [1, 100])
def test_one_pass_approaches_optimum_on_nearly_separable_classes(chunk_size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 20))
    y = (X @ rng.normal(size=20) * 1.5 + rng.logistic(size=3000) > 0).astype(int)
    X = X * 10 ** rng.uniform(-1, 3, 20) + 500
    optimum = compute_objective(create_estimator("log_loss").fit(X, y), X, y)
    assert optimum < 0.25
    assert (
        compute_objective(fit_chunks(create_estimator("log_loss"), X, y, chunk_size), X, y)
        < 1.1 * optimum
    )


@pytest.mark.parametrize("seed", range(3))
def test_poisson_stream_is_robust_to_outlier_rows(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.lognormal(0, 2, (5000, 5)), rng.poisson(2, 5000)
    optimum = compute_objective(create_estimator("poisson").fit(X, y), X, y)
    assert (
        compute_objective(fit_chunks(create_estimator("poisson"), X, y, 100), X, y) < 1.05 * optimum
    )


@pytest.mark.parametrize("options", [{}, {"eta0": 1e-6}])
def test_history_begins_with_the_initial_model(options):
    X, y = make_raw_table("mse", 100, 3)
    history = create_estimator("mse", **options).partial_fit(X, y).history_
    assert history.objective[0] == pytest.approx(np.mean(y**2))
    np.testing.assert_allclose(history.gradient[0], -2 * y @ np.c_[X, np.ones(100)] / 100)


def test_new_constraints_apply_from_the_next_chunk():
    X, y = make_raw_table("mse", 200, 8)
    model = create_estimator("mse").fit(X, y)
    assert model.coef_.min() < 0
    model.set_params(positive=True, fit_intercept=False).partial_fit(X, y)
    assert model.coef_.min() >= 0 == model.intercept_


SOLVER_CASES = {
    "whitened": (12, np.asarray, {}),
    "low_rank": (150, np.asarray, {}),
    "sparse": (150, sparse.csr_array, {}),
    "wide_l1": (150, np.asarray, {"penalty": "l1", "alpha": 0.01}),
    "l1": (12, np.asarray, {"penalty": "l1", "alpha": 0.01}),
    "sgd": (12, np.asarray, {"eta0": 1e-4}),
    "adam": (12, np.asarray, {"eta0": 1e-3, "optimizer": "adam"}),
}


@pytest.mark.parametrize("case", SOLVER_CASES)
def test_model_is_invariant_to_chunk_size_and_pickling(case):
    column_count, convert, options = SOLVER_CASES[case]
    options = options | {"shuffle": False}
    X, y = make_raw_table("mse", 300, column_count, density=0.5)
    X, weights = convert(X), np.random.default_rng(0).uniform(0.5, 2, 300)
    one_chunk = fit_chunks(create_estimator("mse", **options), X, y, 300, weights)
    single_rows = fit_chunks(create_estimator("mse", **options), X, y, 1, weights)
    np.testing.assert_allclose(
        stack_params(single_rows), stack_params(one_chunk), rtol=1e-6, atol=1e-9
    )
    resumed = pickle.loads(pickle.dumps(single_rows))
    np.testing.assert_array_equal(
        stack_params(fit_chunks(resumed, X, y, 7)), stack_params(fit_chunks(single_rows, X, y, 7))
    )


def test_whitened_solver_is_invariant_to_layout_and_dtype():
    X, y = make_raw_table("mse", 200, 9, density=0.5)
    X, mixed = X.astype(np.float32).astype(float), create_estimator("mse", shuffle=False)
    for index, convert in enumerate([sparse.csr_array, np.float32, np.asarray, np.asfortranarray]):
        mixed.partial_fit(convert(X[50 * index : 50 * index + 50]), y[50 * index : 50 * index + 50])
    np.testing.assert_allclose(
        stack_params(mixed),
        stack_params(fit_chunks(create_estimator("mse", shuffle=False), X, y, 50)),
        rtol=1e-8,
    )


@pytest.mark.parametrize(
    "options", [{}, {"average": 20}, {"penalty": "elasticnet"}, {"optimizer": "adam"}]
)
def test_sgd_stream_is_invariant_to_empty_columns(options):
    X, y = make_raw_table("mse", 120, 30, density=0.1)
    X, indices = sparse.csr_array(X / 30), np.arange(30) * 5000
    wide = sparse.csr_array((X.data, indices[X.indices], X.indptr), (120, 2**18))
    narrow, model = (create_estimator("mse", eta0=0.05, alpha=0.1, **options) for _ in range(2))
    fit_chunks(narrow, X[:60], y[:60], 4).coef_[3] = 9
    fit_chunks(model, wide[:60], y[:60], 4).coef_[indices[3]] = 9
    model = fit_chunks(pickle.loads(pickle.dumps(model)), wide[60:], y[60:], 4)
    fit_chunks(narrow, X[60:], y[60:], 4)
    np.testing.assert_allclose(model.coef_[indices], narrow.coef_, rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(model.intercept_, narrow.intercept_, rtol=1e-9)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(narrow.coef_)


def test_wide_stream_accepts_sparse_chunks_after_dense_ones():
    X, y = make_raw_table("mse", 8000, 150, density=0.1)
    model = fit_chunks(create_estimator("mse"), X[:4000], y[:4000], 500)
    fit_chunks(model, sparse.csr_array(X[4000:]), y[4000:], 500)
    assert compute_objective(model, X, y) < 1.1 * compute_objective(
        create_estimator("mse").fit(X, y), X, y
    )


@pytest.mark.parametrize("column_count", [10, 150])
@pytest.mark.parametrize("options", [{}, {"penalty": "l1", "alpha": 0.01}])
def test_partial_fit_resumes_from_fit(column_count, options):
    X, y = make_raw_table("mse", 4000, column_count)
    model = create_estimator("mse", **options).fit(X[:3000], y[:3000])
    before, epoch_count = compute_objective(model, X, y), model.n_iter_
    assert (
        compute_objective(fit_chunks(model, X[3000:3003], y[3000:3003], 1), X, y) < 1.001 * before
    )
    assert compute_objective(fit_chunks(model, X[3003:], y[3003:], 500), X, y) < 1.01 * before
    assert (len(model.history_), model.t_) == (epoch_count + 6, 1 + 3000 * epoch_count + 1000)


def test_sgd_chunk_after_fit_equals_another_epoch():
    X, y = make_raw_table("mse", 100, 4)
    options = {"eta0": 1e-5, "optimizer": "momentum", "tol": None}
    model = create_estimator("mse", max_iter=2, **options).fit(X, y).partial_fit(X, y)
    expected = create_estimator("mse", max_iter=3, **options).fit(X, y)
    np.testing.assert_allclose(stack_params(model), stack_params(expected), rtol=1e-12)


@pytest.mark.parametrize("options", [{"average": True}, {"optimizer": "adam"}, {"batch_size": 8}])
@pytest.mark.parametrize("chunk_size", [1, 200])
def test_sgd_stream_derives_a_stable_rate(options, chunk_size):
    X, y = make_raw_table("mse", 2000, 4)
    optimum = compute_objective(create_estimator("mse").fit(X, y), X, y)
    assert (
        compute_objective(fit_chunks(create_estimator("mse", **options), X, y, chunk_size), X, y)
        < 1.25 * optimum
    )


@pytest.mark.parametrize("options", [{}, {"eta0": 0.5}])
def test_weights_apply_to_single_row_chunks(options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 2)), rng.integers(0, 2, 1500)
    by_class = fit_chunks(create_estimator("log_loss", class_weight={1: 4}, **options), X, y, 1)
    by_row = fit_chunks(create_estimator("log_loss", **options), X, y, 1, 1000 * (1 + 3.0 * y))
    np.testing.assert_allclose(stack_params(by_row), stack_params(by_class), rtol=1e-6)
    assert by_class.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.1)


def test_softmax_and_one_versus_rest_streams_approach_optimum():
    X, y = make_raw_table("mse", 4000, 6)
    y = np.digitize(y, [18.5, 21.5])
    for loss in "log_loss", "hinge":
        optimum = compute_objective(create_estimator(loss).fit(X, y), X, y)
        assert (
            compute_objective(fit_chunks(create_estimator(loss), X, y, 250), X, y) < 1.05 * optimum
        )


def test_l1_and_positive_streams_have_exact_zeros_and_no_negatives():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 60))
    y = X[:, :4] @ [3, 2, 1, -2] + rng.normal(size=5000)
    assert np.flatnonzero(
        fit_chunks(SGDRegressor(penalty="l1", alpha=0.1), X, y, 500).coef_
    ).tolist() == [0, 1, 2, 3]
    assert fit_chunks(SGDRegressor(positive=True), X, y, 500).coef_.min() >= 0


@pytest.mark.parametrize("column_count", [5, 150])
def test_invalid_or_zero_weight_chunk_leaves_state_unchanged(column_count):
    X, y = make_raw_table("mse", 100, column_count)
    model, reference = (fit_chunks(create_estimator("mse"), X, y, 50) for _ in range(2))
    invalid = X.copy()
    invalid[-1, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in row 99, column 2"):
        model.partial_fit(invalid, y)
    model.partial_fit(X, y, sample_weight=np.zeros(100))
    np.testing.assert_array_equal(
        stack_params(model.partial_fit(X, y)), stack_params(reference.partial_fit(X, y))
    )


@pytest.mark.parametrize("case", ["whitened", "low_rank", "sgd"])
def test_partial_fit_resumes_from_assigned_coefficients(case):
    column_count, _, options = SOLVER_CASES[case]
    X, y = make_raw_table("mse", 500, column_count, density=0.5)
    model = fit_chunks(create_estimator("mse", **options), X, y, 500)
    X[:, 0] = 0
    model.coef_[0] = 1234
    assert model.partial_fit(X[:1], y[:1]).coef_[0] == pytest.approx(1234, rel=0.05)


def test_stream_history_length_is_bounded():
    X, y = make_raw_table("mse", 5001, 3)
    history = fit_chunks(create_estimator("mse"), X, y, 1).history_
    assert len(history) <= 1000
    assert history.epoch[[0, -1]].tolist() == [0, 5001]
    assert history.params.shape == history.gradient.shape == (len(history), 4)
    assert np.isfinite(history.objective).all()


def test_divergence_raises_and_preserves_the_model():
    X, y = make_raw_table("mse", 100, 3)
    model = create_estimator("mse", eta0=1e-6).partial_fit(X, y)
    before = stack_params(model)
    with pytest.raises(DivergenceError):
        model.set_params(eta0=1.0).partial_fit(X, y)
    np.testing.assert_array_equal(stack_params(model), before)
