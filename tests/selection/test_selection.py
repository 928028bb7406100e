"""The choice of the penalty, against explicit cross-validation."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit

from steepest import SGDClassifier, SGDRegressor, load, plot, save

ALPHAS = [0.3, 0.03]


def make_rows(row_count=60, column_count=5):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((row_count, column_count))
    return X, X[:, :3] @ [1, -0.5, 0.3] + rng.standard_normal(row_count), rng


def cross_validate(model, X, y, splits, compute_loss, **vectors):
    """Return the pooled held-out loss of a separate fit for each of `ALPHAS` and each split."""
    losses = []
    for alpha in ALPHAS:
        total = np.zeros(2)
        for training, test in splits:
            fitted = clone(model).set_params(alpha=alpha, cv=None)
            fitted.fit(X[training], y[training], **{k: v[training] for k, v in vectors.items()})
            weights = vectors.get("sample_weight", np.ones(len(y)))[test]
            predict = getattr(fitted, "predict_proba", fitted.predict)
            offset = vectors["offset"][test] if "offset" in vectors else None
            loss = compute_loss(y[test], predict(X[test], offset=offset), sample_weight=weights)
            total += loss * weights.sum(), weights.sum()
        losses.append(total[0] / total[1])
    return np.array(losses)


@pytest.mark.parametrize("shape", [(60, 5), (25, 80)])
def test_ridge_leave_one_out_is_exact(shape):
    X, y, _ = make_rows(*shape)
    model = SGDRegressor(alpha="auto").fit(X + 10, y)
    oracle = RidgeCV(model.path_.alphas * len(y), store_cv_results=True).fit(X, y)
    assert_allclose(model.path_.cv_losses, oracle.cv_results_.mean(axis=0) / 2, rtol=1e-6)
    assert_allclose(model.coef_, oracle.coef_, atol=1e-8)
    best = -RidgeCV(np.geomspace(1e-3, 1e5, 200)).fit(X, y).best_score_ / 2
    assert model.path_.cv_losses.min() <= 1.001 * best


def test_tall_ridge_reuses_its_gram_matrix_and_samples_the_leverage():
    X, y, rng = make_rows(40_000, 30)
    weights = rng.uniform(1, 5, len(y))
    model = SGDRegressor(alpha="auto").fit(X + 50, y + 7, sample_weight=weights)
    expected = SGDRegressor(alpha=model.alpha_).fit(X + 50, y + 7, sample_weight=weights)
    assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    oracle = RidgeCV([model.alpha_ * weights.sum()]).fit(X, y, sample_weight=weights)
    assert_allclose(model.path_.cv_losses.min(), -oracle.best_score_ / weights.mean() / 2, 3e-4)


@pytest.mark.parametrize("class_count", [2, 3])
def test_approximate_leave_one_out_is_close_to_refitting(class_count):
    X, y, _ = make_rows(40, 4)
    labels = np.digitize(y, [-0.5, 0.6][: class_count - 1])
    model = SGDClassifier("log_loss", alpha=ALPHAS)
    refitted = clone(model).set_params(cv=LeaveOneOut()).fit(X, labels).path_.cv_losses
    assert_allclose(model.fit(X, labels).path_.cv_losses, refitted, rtol=0.01)
    assert log_loss(labels, model.predict_proba(X)) < 0.9 * refitted.min()


@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(2)])
@pytest.mark.parametrize(
    ("loss", "penalty", "column_count"),
    [("squared_error", "l1", 5), ("squared_error", "l1", 320), ("poisson", "l2", 5)],
)
def test_fold_losses_use_each_rows_weight_and_offset(cv, loss, penalty, column_count):
    X, y, rng = make_rows(60, column_count)
    X[:50, 4] = 0.1  # constant on some training rows
    vectors = {"sample_weight": rng.choice([1.0, 25], 60), "offset": rng.uniform(0, 2, 60)}
    y = rng.poisson(np.exp(y / 2 + vectors["offset"]))
    model = SGDRegressor(loss, penalty=penalty, alpha=ALPHAS, cv=cv, standardize=True, tol=1e-9)
    compute_loss = mean_poisson_deviance if loss == "poisson" else mean_squared_error
    expected = cross_validate(model, X, y, list(cv.split(X)), compute_loss, **vectors) / 2
    assert_allclose(model.fit(X, y, **vectors).path_.cv_losses, expected, rtol=1e-4)
    assert model.alpha_ == ALPHAS[expected.argmin()]


def test_groups_stay_on_one_side_of_each_fold():
    """Each group is one row repeated, so folds that divide a group reward interpolation."""
    X, y, _ = make_rows(20, 30)
    X, y, groups = (
        X.repeat(5, axis=0),
        y.repeat(5),
        np.array(list("abcdefghijklmnopqrst")).repeat(5),
    )
    model = SGDRegressor(alpha="auto", cv=4, random_state=0)
    assert model.fit(X, y).path_.cv_losses.min() < 0.01
    for cv in 4, None, GroupKFold(4):
        assert model.set_params(cv=cv).fit(X, y, groups=groups).path_.cv_losses.min() > 0.3


def test_l1_ratio_is_chosen_with_alpha():
    X, y, _ = make_rows(60, 40)
    model = SGDRegressor(penalty="elasticnet", l1_ratio=[0, 0.5, 1], alpha="auto", cv=KFold(3))
    losses = {
        r: clone(model).set_params(l1_ratio=r).fit(X, y).path_.cv_losses.min() for r in (0, 0.5, 1)
    }
    assert model.fit(X, y).l1_ratio_ == model.path_.l1_ratio == min(losses, key=losses.get)
    assert_allclose(model.coef_, model.path_.coefs[model.path_.cv_losses.argmin()], atol=1e-8)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_search_reaches_a_column_in_tiny_units(penalty):
    X, y, _ = make_rows(200)
    model = SGDRegressor(penalty=penalty, alpha="auto", random_state=0)
    assert model.fit(X * [1e-4, 1, 1, 1e3, 1], y).coef_[0] > 0.7e4


def test_choice_does_not_depend_on_the_targets_units():
    X, y, _ = make_rows()
    model = SGDRegressor("absolute_error", alpha="auto", cv=2, random_state=0)
    assert_allclose(clone(model).fit(X, 700 * y).coef_, 700 * model.fit(X, y).coef_, rtol=0.02)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("other_labels", [[2, 5], [2, 2]])
def test_class_with_one_row_gives_finite_losses(cv, other_labels):
    X, y, _ = make_rows(30)
    labels = np.append(np.where(y[1:] > 0, *other_labels), 9)
    model = SGDClassifier("log_loss", alpha=ALPHAS, cv=cv, random_state=0).fit(X, labels)
    assert np.isfinite([model.path_.cv_losses, model.path_.cv_standard_errors]).all()
    assert model.classes_.tolist() == sorted({*other_labels, 9})


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_sparse_rows_give_the_dense_choice(penalty):
    X, y, rng = make_rows(150, 70)
    X *= rng.random(X.shape) < 0.02
    model = SGDRegressor(penalty=penalty, alpha=[1e-2, 1e-3], random_state=0)
    X[:, 0] += 1000  # stored in every row
    expected = clone(model).fit(X, y).path_.cv_losses
    assert_allclose(model.fit(sparse.csr_array(X), y).path_.cv_losses, expected, rtol=1e-7)


def test_choice_is_saved_loaded_and_plotted(tmp_path):
    X, y, _ = make_rows()
    options = {"alpha": np.array(ALPHAS), "l1_ratio": [0.5, 1], "penalty_factor": [0, 1, 1, 1, 1]}
    model = SGDRegressor(penalty="elasticnet", cv=KFold(3), **options).fit(X, y)
    with pytest.warns(UserWarning, match="cannot hold a KFold"):
        save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    assert (loaded.alpha, loaded.alpha_, loaded.l1_ratio_) == (
        ALPHAS,
        model.alpha_,
        model.l1_ratio_,
    )
    assert_array_equal(loaded.path_.cv_losses, model.path_.cv_losses)
    *curves, marker = plot.coefficient_path(loaded, ax=Figure().subplots()).lines
    assert_array_equal(curves[0].get_xydata(), np.c_[ALPHAS, model.path_.coefs[:, 0]])
    assert marker.get_xdata()[0] == model.alpha_
    assert not hasattr(model.set_params(alpha=1, l1_ratio=1, cv=None).fit(X, y), "path_")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 61}, "cv=61 needs 61 folds, which is more than the 60 rows"),
        ({"cv": 1}, "cv must be an integer of 2 or more"),
        ({"cv": [([0, 1], [60])]}, "Each split of cv must be"),
        ({"cv": []}, "No split of cv has both"),
        ({"alpha": []}, "alpha must be"),
        ({"l1_ratio": [0.5]}, "needs penalty='elasticnet'"),
        ({"penalty": None}, "alpha='auto' needs a penalty"),
        ({"optimizer": "adam"}, "alpha='auto' needs an automatic solver"),
    ],
)
def test_invalid_selection_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SGDRegressor(**{"alpha": "auto"} | options).fit(*make_rows()[:2])


@pytest.mark.parametrize("options", [{"alpha": "auto"}, {"penalty_factor": np.ones(5)}])
def test_partial_fit_refuses_what_needs_all_rows(options):
    X, y, _ = make_rows()
    with pytest.raises(ValueError, match=f"partial_fit does not support {min(options)}"):
        SGDRegressor().partial_fit(X, y).set_params(**options).partial_fit(X, y)
