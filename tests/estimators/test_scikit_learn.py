"""The estimators as scikit-learn and its users see them."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from joblib import parallel_config
from oracles import make_raw_table
from scipy import sparse
from sklearn import linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import steepest
from steepest import SGDClassifier, SGDRegressor


@pytest.mark.filterwarnings("default")
@parametrize_with_checks([SGDRegressor(), SGDClassifier(), SGDClassifier("log_loss")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["SGDRegressor", "SGDClassifier"])
def test_every_scikit_learn_parameter_method_and_attribute_exists(name):
    X, y = load_iris(return_X_y=True, as_frame=True)
    actual, reference = (getattr(module, name)().fit(X, y) for module in (steepest, linear_model))
    assert set(reference.get_params()) <= set(actual.get_params())
    for parameter in "loss", "penalty", "alpha", "l1_ratio", "epsilon", "max_iter":
        assert getattr(actual, parameter) == getattr(reference, parameter)
    for member in dir(reference):
        if member.startswith("_") or member == "loss_functions" or not hasattr(reference, member):
            continue
        member_value, reference_value = getattr(actual, member), getattr(reference, member)
        if inspect.ismethod(reference_value) and not member.startswith("set_"):
            expected = list(inspect.signature(reference_value).parameters)
            assert list(inspect.signature(member_value).parameters)[: len(expected)] == expected
        elif member.endswith("_"):
            assert np.shape(member_value) == np.shape(reference_value)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_grid_search_over_a_pipeline(backend):
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), SGDClassifier("log_loss"))
    grid = {"sgdclassifier__alpha": [1e-3, 10.0]}
    with parallel_config(backend):
        search = GridSearchCV(pipeline, grid, n_jobs=2, cv=3).fit(X, y)
    serial = GridSearchCV(pipeline, grid, cv=3).fit(X, y)
    assert search.best_params_ == {"sgdclassifier__alpha": 1e-3}
    assert search.best_score_ == serial.best_score_ > 0.95


def test_calibration_and_feature_selection():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 12))
    y = X[:, 2] - X[:, 7] + rng.logistic(0, 0.3, 600) > 0
    probabilities = CalibratedClassifierCV(SGDClassifier(), cv=3).fit(X, y).predict_proba(X)
    assert np.mean((probabilities[:, 1] - y) ** 2) < 0.12
    selector = SelectFromModel(SGDClassifier("log_loss", penalty="l1", alpha=0.05)).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [2, 7]


@pytest.mark.slow
def test_partial_fit_on_hashed_text():
    rng, hasher, model = np.random.default_rng(0), HashingVectorizer(), SGDClassifier()
    for _ in range(12):
        labels = rng.choice(["spam", "ham"], 100)
        words = rng.integers(0, 300, (100, 12)) + 150 * (labels == "spam")[:, None]
        X = hasher.transform(" ".join(f"w{word}" for word in row) for row in words)
        score = model.score(X, labels) if hasattr(model, "coef_") else 0
        model.partial_fit(X, labels, classes=["ham", "spam"])
    assert score > 0.95


def test_metadata_is_routed():
    X, y = make_raw_table("poisson", 100, 3)
    offset, weights = np.random.default_rng(0).random((2, 100))
    with sklearn.config_context(enable_metadata_routing=True):
        model = SGDRegressor("poisson").set_fit_request(offset=True, sample_weight=True)
        pipeline = make_pipeline(model.set_predict_request(offset=True))
        routed = pipeline.fit(X, y, offset=offset, sample_weight=weights).predict(X, offset=offset)
    direct = SGDRegressor("poisson").fit(X, y, sample_weight=weights, offset=offset)
    np.testing.assert_allclose(routed, np.exp(X @ direct.coef_ + direct.intercept_ + offset))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_feature_names(frame):
    table = frame({"a": [1.0, 2, 3, 5], "b": [2, 1, 4, 3]})
    model = SGDRegressor().fit(table, [1, 2, 3, 4])
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[["b", "a"]])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(np.ones((1, 2)))


def test_sparsify_and_densify():
    X, y = load_iris(return_X_y=True)
    model = SGDClassifier(penalty="l1", alpha=0.05).fit(X, y)
    coef, scores = model.coef_, model.decision_function(X)
    assert sparse.issparse(model.sparsify().coef_)
    assert model.coef_.nnz == np.count_nonzero(coef) < coef.size
    np.testing.assert_array_equal(model.decision_function(X), scores)
    np.testing.assert_array_equal(model.densify().coef_, coef)


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_match_scikit_learn_for_the_same_coefficients(loss, classes):
    X, y = load_iris(return_X_y=True)
    y = np.minimum(y, classes - 1)
    reference = linear_model.SGDClassifier(loss, alpha=0.1, random_state=0).fit(X, y)
    actual = SGDClassifier(loss, multi_class="ovr").fit(X, y)
    actual.coef_, actual.intercept_ = reference.coef_, reference.intercept_
    np.testing.assert_allclose(actual.predict_proba(X), reference.predict_proba(X), atol=1e-12)
    np.testing.assert_allclose(
        np.exp(actual.predict_log_proba(X)), actual.predict_proba(X), atol=1e-12
    )
    np.testing.assert_array_equal(actual.predict(X), reference.predict(X))


def test_verbose_and_callback(capsys):
    X, y = make_raw_table("log_loss", 100, 3)
    epochs = []
    model = SGDClassifier("log_loss", verbose=1)
    model.fit(X, y, callback=lambda epoch: epochs.append(epoch) or epoch.number == 2)
    assert [epoch.objective for epoch in epochs] == model.history_.objective[1:].tolist()
    np.testing.assert_array_equal(epochs[-1].params, np.r_[model.coef_[0], model.intercept_])
    lines = capsys.readouterr().out.splitlines()[-3:]
    assert [line.split(":")[0] for line in lines] == [
        "Epoch 1",
        "Epoch 2",
        "Stopped by the callback.",
    ]
