"""Fits with many classes, on the kernels that large inputs use, against SciPy's L-BFGS-B."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

from steepest import SGDClassifier
from steepest.linear import passes

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def vectorize_small_passes(monkeypatch):
    monkeypatch.setattr(passes, "MIN_VECTORIZED_COST", 0)


def make_clusters(row_count=2003, column_count=45, class_count=21, seed=0):
    """Correlated columns with an offset, and classes of uneven size."""
    rng = np.random.default_rng(seed)
    y = np.append(np.arange(class_count), rng.zipf(1.3, row_count - class_count) % class_count)
    X = rng.normal(size=(row_count, column_count))
    X += 0.3 * rng.normal(size=(class_count, column_count))[y]
    return X + 0.5 * X[:, :1] + 3, y


def make_documents(row_count=4000, column_count=7000, class_count=11, seed=0):
    rng, length = np.random.default_rng(seed), 30
    y = rng.integers(class_count, size=row_count)
    words = (column_count ** rng.random((row_count, length))).astype(int)
    words = (words + 613 * y[:, None] * (rng.random(words.shape) < 0.1)) % column_count
    entries = np.full(words.size, length**-0.5), (np.arange(words.size) // length, words.ravel())
    return sparse.csr_array(entries, (row_count, column_count)), y


def compute_objective(params, X, y, loss, l2, weights, fit_intercept=True):
    """Return the value and the gradient. `l2` is a scalar or has an entry for each column."""
    params, is_label = params.reshape(-1, X.shape[1] + 1), y[:, None] == np.arange(y.max() + 1)
    coef, weights = params[:, :-1], weights / weights.sum()
    scores = X @ coef.T + params[:, -1]
    if loss == "log_loss":
        normalizers = logsumexp(scores, axis=1)
        losses = normalizers - scores[is_label]
        derivatives = np.exp(scores - normalizers[:, None]) - is_label
    else:
        slacks = np.maximum(1 - np.where(is_label, scores, -scores), 0)
        losses = (slacks ** (2 if loss == "squared_hinge" else 1)).sum(axis=1)
        derivatives = np.where(is_label, -2, 2) * slacks
    derivatives *= weights[:, None]
    gradients = (X.T @ derivatives).T + l2 * coef, derivatives.sum(axis=0) * fit_intercept
    return weights @ losses + np.sum(l2 * coef**2) / 2, np.column_stack(gradients).ravel()


def get_params(model):
    return np.column_stack([model.coef_, model.intercept_]).ravel()


def assert_certified(model, X, y, weights=None):
    """L-BFGS-B continues from the fit, and must gain no more than `gap_`."""
    weights, l2 = np.ones(len(y)) if weights is None else weights, model.alpha
    l2 *= 1 if model.penalty_factor is None else model.penalty_factor
    arguments = X.astype(float), y, model.loss, l2, weights, model.fit_intercept
    value = compute_objective(get_params(model), *arguments)[0]
    options = {"maxiter": 20, "ftol": 0, "gtol": 0}
    best = optimize.minimize(
        compute_objective, get_params(model), arguments, "L-BFGS-B", True, options=options
    )
    assert value - best.fun <= model.gap_
    if model.converged_:
        assert model.gap_ <= model.tol * value
        assert model.history_.objective[-1] == pytest.approx(value, rel=1e-12)


def fit_classifier(X, y, loss="log_loss", weights=None, **options):
    options = {"alpha": 1e-3, "random_state": 0} | options
    return SGDClassifier(loss, **options).fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"tol": 1e-9}])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_dense_softmax_is_certified_in_float64(options, is_weighted):
    X, y = make_clusters()
    weights = np.random.default_rng(1).integers(4, size=len(y)) if is_weighted else None
    model = fit_classifier(X, y, weights=weights, solver="lbfgs", **options)
    assert model.converged_
    assert_certified(model, X, y, weights)


def test_kronecker_preconditioner_needs_few_passes():
    assert fit_classifier(*make_clusters(), solver="lbfgs").n_iter_ <= 20


def test_interrupted_float32_passes_report_a_valid_gap():
    X, y = make_clusters()
    with pytest.warns(ConvergenceWarning):
        model = fit_classifier(X, y, solver="lbfgs", max_iter=3)
    assert_certified(model, X, y)


def test_columns_outside_the_range_of_float32_do_not_change_the_optimum():
    X, y = make_clusters()
    expected = fit_classifier(X, y, solver="lbfgs", standardize=True)
    X[:, 0], X[:, 1], X[:, 2] = X[:, 0] * 1e-60, X[:, 1] * 1e60, X[:, 2] + 1e9
    model = fit_classifier(X, y, solver="lbfgs", standardize=True)
    assert model.converged_
    assert model.history_.objective[-1] == pytest.approx(expected.history_.objective[-1], rel=1e-4)


@slow
@pytest.mark.parametrize("class_count", [4, 8, 9, 16, 17, 33, 150])
@pytest.mark.parametrize("column_count", [1, 6, 19, 130])
@pytest.mark.parametrize("convert", [np.float64, np.float32, np.asfortranarray, sparse.csr_array])
def test_softmax_on_every_remainder_of_a_register(convert, column_count, class_count):
    X, y = make_clusters(1000 + column_count, column_count, class_count)
    model = fit_classifier(X := convert(X), y, solver="lbfgs")
    assert model.converged_
    assert_certified(model, X, y)


DOCUMENT_OPTIONS = [
    {},
    pytest.param({"fit_intercept": False}, marks=slow),
    pytest.param({"tol": 1e-8}, marks=slow),
    pytest.param({"penalty_factor": np.linspace(0.3, 3, 7000)}, marks=slow),
]


@pytest.mark.parametrize("options", DOCUMENT_OPTIONS)
@pytest.mark.parametrize("loss", [pytest.param("log_loss", marks=slow), "squared_hinge"])
def test_joint_dual_ascent_is_certified(loss, options):
    X, y = make_documents()
    weights = np.random.default_rng(1).integers(4, size=len(y))
    model = fit_classifier(X, y, loss, weights, alpha=2e-4, **options)
    assert (model.solver_, model.converged_) == ("dual", True)
    assert_certified(model, X, y, weights)


@slow
def test_joint_hinge_sweeps_agree_with_binary_fits():
    X, y = make_documents(class_count=4)
    model = fit_classifier(X, y, "hinge")
    value = compute_objective(get_params(model), X, y, "hinge", 1e-3, np.ones(len(y)))[0]
    binary_fits = [fit_classifier(X, y == label, "hinge", tol=1e-6) for label in range(4)]
    optimum = sum(binary.history_.objective[-1] for binary in binary_fits)
    assert model.converged_
    assert -1e-5 * optimum <= value - optimum <= model.gap_


@slow
def test_softmax_hands_over_below_the_precision_of_float32(capsys):
    X, y = make_documents()
    model = fit_classifier(X, y, tol=1e-15, verbose=1)
    assert "Handover" in capsys.readouterr().out
    assert model.gap_ < 1e-12


@pytest.mark.parametrize(
    ("make_data", "loss"),
    [
        (make_clusters, "log_loss"),
        pytest.param(make_documents, "hinge", marks=slow),
        pytest.param(make_documents, "log_loss", marks=slow),
    ],
)
def test_result_does_not_depend_on_the_thread_count(make_data, loss):
    X, y = make_data(7000)
    expected, model = (fit_classifier(X, y, loss, n_jobs=count) for count in (1, 3))
    np.testing.assert_array_equal(get_params(model), get_params(expected))
