"""Inputs on which other libraries' SGD estimators go wrong. Streams have tests of their own."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_diabetes, load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

from steepest import SGDClassifier, SGDRegressor

X, Y = load_diabetes(return_X_y=True, scaled=False)


@pytest.fixture(scope="module")
def reference():
    return SGDRegressor().fit(X, Y)


@pytest.mark.parametrize("seed", range(5))
def test_sales_example_is_independent_of_the_seed(seed):
    sold, revenue = [10, 15, 18, 22, 26, 30, 5, 31], [1000, 1400, 1800, 2400, 2600, 2800, 700, 2900]
    model = SGDRegressor(random_state=seed).fit(np.c_[sold], revenue)
    assert model.intercept_[0] == pytest.approx(190.1, abs=0.01)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_diabetes_score_is_independent_of_target_units(reference, unit):
    assert reference.score(X, Y) > 0.51
    assert SGDRegressor().fit(X, Y * unit).score(X, Y * unit) == pytest.approx(
        reference.score(X, Y)
    )


def test_zero_alpha_and_no_penalty_give_least_squares():
    exact = np.linalg.lstsq(np.c_[X, np.ones(len(Y))], Y)[0][:-1]
    with pytest.warns(UserWarning, match="alpha has no effect"):
        unpenalized = SGDRegressor(penalty=None, alpha=100).fit(X, Y)
    for model in SGDRegressor(alpha=0).fit(X, Y), unpenalized:
        np.testing.assert_allclose(model.coef_, exact, rtol=1e-9)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_sparse_input_gives_the_dense_model(reference, kind, index):
    stored = kind(X)
    stored.indices, stored.indptr = stored.indices.astype(index), stored.indptr.astype(index)
    model = SGDRegressor(max_iter=20).fit(stored, Y)
    np.testing.assert_allclose(model.predict(stored), reference.predict(X), rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"batch_size": 1, "random_state": 0}])
def test_scaling_all_weights_does_not_change_the_model(options):
    weighted = SGDRegressor(**options).fit(X, Y, sample_weight=np.full(len(Y), 1000))
    np.testing.assert_allclose(weighted.coef_, SGDRegressor(**options).fit(X, Y).coef_, rtol=1e-8)


def test_integer_weights_equal_repeated_rows():
    counts = np.random.default_rng(0).integers(0, 4, len(Y))
    repeated = SGDRegressor().fit(X.repeat(counts, axis=0), Y.repeat(counts))
    np.testing.assert_allclose(SGDRegressor().fit(X, Y, sample_weight=counts).coef_, repeated.coef_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
def test_automatic_warm_starts_accumulate_to_one_fit(loss):
    whole, parts = SGDClassifier(loss), SGDClassifier(loss, max_iter=1, warm_start=True)
    for _ in range(30):
        parts.fit(X, Y > 140)
    np.testing.assert_allclose(parts.coef_, whole.fit(X, Y > 140).coef_, rtol=1e-4)


def test_early_stopping_returns_the_best_weighted_epoch_on_the_validation_set():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(460, 40))
    y = table[:, 0] + rng.normal(size=460) > 0.8
    options = {"eta0": 0.05, "early_stopping": True, "class_weight": {True: 5}, "random_state": 0}
    model = SGDClassifier("log_loss", **options)
    model.fit(table[:60], y[:60], X_val=table[60:], y_val=y[60:])
    params, weights = model.history_.params, 1 + 4 * y[60:]
    is_correct = (np.c_[table[60:], np.ones(400)] @ params.T > 0) == y[60:, None]
    scores = np.average(is_correct, axis=0, weights=weights)
    np.testing.assert_allclose(model.history_.validation_score, scores)
    assert model.score(table[60:], y[60:], weights) == pytest.approx(scores[1:].max())
    assert scores[-1] < scores[1:].max()


@pytest.mark.parametrize("options", [{}, {"batch_size": 1}])
def test_early_stopping_does_not_train_on_held_out_rows(options):
    rng = np.random.default_rng(0)
    table, y = rng.normal(size=(50, 200)), rng.normal(size=50)
    model = SGDRegressor(early_stopping=True, validation_fraction=0.4, random_state=0, **options)
    assert model.fit(table, y).history_.validation_score.max() < 0.3


def test_multiclass_log_loss_is_softmax():
    table, y = load_iris(return_X_y=True)
    assert log_loss(y, SGDClassifier("log_loss").fit(table, y).predict_proba(table)) < 0.07


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_probabilities_do_not_underflow_to_nan(multi_class):
    model = SGDClassifier("log_loss", multi_class=multi_class).fit(np.eye(3), [0, 1, 2])
    model.coef_, model.intercept_ = np.zeros((3, 3)), np.array([-2e4, -1e4, -3e4])
    np.testing.assert_array_equal(model.predict_proba(np.eye(3)[:1]), [[0, 1, 0]])
    np.testing.assert_allclose(model.predict_log_proba(np.eye(3)[:1]), [[-1e4, 0, -2e4]])


@pytest.mark.parametrize("rate", [{}, {"eta0": 0.01}])
def test_l1_with_averaging_stays_sparse(rate):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2000, 100))
    y = table[:, :5].sum(axis=1) + rng.normal(size=2000)
    model = SGDRegressor(penalty="l1", alpha=0.1, average=True, random_state=0, **rate)
    assert np.flatnonzero(model.fit(table, y).coef_).tolist() == [0, 1, 2, 3, 4]


def test_score_and_cross_validation_use_each_rows_offset():
    x, exposure = np.tile([[0.0], [1.0]], (6, 1)), np.arange(1.0, 13)
    counts, offset = exposure * (2 + 3 * x[:, 0]), np.log(exposure)
    model = SGDRegressor("poisson", penalty=None).fit(x, counts, offset=offset)
    assert model.score(x, counts, offset=offset) == pytest.approx(1)
    with pytest.warns(UserWarning, match="scored without one"):
        assert model.score(x, counts) < 0
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(model, x, counts, cv=3, params={"offset": offset})
    assert scores == pytest.approx([1, 1, 1])


def test_classifier_score_uses_the_offset():
    labels = np.median(Y) < Y
    offset = np.where(labels, 20.0, -20.0)
    assert SGDClassifier("log_loss").fit(X, labels).score(X, labels, offset=offset) == 1


@pytest.mark.parametrize("method", ["fit", "partial_fit", "score"])
@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "offset"])
def test_masked_entries_are_rejected(method, name):
    arguments = {"X": X, "y": Y, "sample_weight": np.ones(len(Y)), "offset": np.zeros(len(Y))}
    arguments = {key: np.ma.array(values, copy=True) for key, values in arguments.items()}
    model = SGDRegressor().fit(**arguments)  # nothing is masked yet
    arguments[name][3] = np.ma.masked
    with pytest.raises(ValueError, match=f"{name} is a masked array"):
        getattr(model, method)(**arguments)
