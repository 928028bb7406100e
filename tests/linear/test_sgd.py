"""SGDSolver's iterates, compared with a reference loop and with scikit-learn."""

import pickle

import numpy as np
import pytest
from oracles import compute_objective, create_estimator, make_raw_table
from scipy import sparse
from scipy.special import softmax
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris
from sklearn.exceptions import ConvergenceWarning

import steepest
from steepest import DivergenceError, SGDClassifier, SGDRegressor
from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import as_vector
from steepest.errors import StopReason
from steepest.linear.fitting import fit_linear
from steepest.linear.problem import prepare_problem
from steepest.options.linear import LinearOptions

SALES = np.c_[[10, 15, 18, 22, 26, 30, 5, 31]], [1000, 1400, 1800, 2400, 2600, 2800, 700, 2900]
OPTIMIZERS = ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam"]
FIXED_RATE = {
    "learning_rate": "constant",
    "eta0": 0.01,
    "max_iter": 4,
    "tol": None,
    "shuffle": False,
}


def make_gaussian_data(row_count=53, column_count=11, class_count=0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    if class_count:
        scores = X @ rng.normal(size=(column_count, class_count))
        return X, (scores + rng.gumbel(size=scores.shape)).argmax(1)
    return X, X @ rng.normal(size=column_count) + 1 + rng.normal(size=row_count)


def run_reference_loop(
    X,
    compute_derivatives,
    output_count,
    optimizer,
    batch_size,
    weights,
    rate=0.01,
    alpha=0.1,
    epoch_count=4,
):
    """Return every iterate. `compute_derivatives` takes row indices and scores."""
    A, weights = np.c_[X, np.ones(len(X))], weights / weights.mean()
    w, m, v = np.zeros((3, output_count, A.shape[1]))
    iterates = []
    for _ in range(epoch_count):
        for rows in np.split(np.arange(len(X)), range(batch_size, len(X), batch_size)):
            g = (
                (weights[rows, None] * compute_derivatives(rows, A[rows] @ w.T)).T
                @ A[rows]
                / len(rows)
            )
            g[:, :-1] += alpha * w[:, :-1]
            t = len(iterates) + 1
            if optimizer in ("momentum", "nesterov"):
                m = 0.9 * m + g
                g = m if optimizer == "momentum" else g + 0.9 * m
            elif optimizer in ("adagrad", "rmsprop"):
                v = v + g**2 if optimizer == "adagrad" else 0.9 * v + 0.1 * g**2
                g = g / (np.sqrt(v) + 1e-8)
            elif optimizer == "adam":
                m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
                g = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
            w = w - rate * g
            iterates.append(w)
    return np.array(iterates)


def stack_params(model):
    return np.c_[np.atleast_2d(model.coef_), model.intercept_]


def test_full_batch_descent_reproduces_the_worked_example():
    options = {"batch_size": "full", "learning_rate": "constant", "eta0": 0.001}
    model = SGDRegressor("mse", penalty=None, max_iter=100, tol=None, **options).fit(*SALES)
    history = model.history_
    expected = [[0, 0], [90.3, 3.9], [97.3224251473, 10.2151799879]]
    np.testing.assert_allclose(history.params[[0, 1, 100]], expected, rtol=1e-10)
    expected = [4432500, 43208.20125, 18295.1371063]
    np.testing.assert_allclose(history.objective[[0, 1, 99]], expected, rtol=1e-10)
    np.testing.assert_allclose(history.gradient[0], [-90300, -3900], rtol=1e-10)
    np.testing.assert_array_equal(stack_params(model)[0], history.params[100])
    assert not model.converged_
    assert model.gap_ == pytest.approx(history.objective[100] - 113.646**2, rel=1e-3)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("batch_size", [1, 7, 53, 1000, "full"])
@pytest.mark.parametrize("average", [False, 3])
def test_every_batch_size_and_optimizer_matches_the_reference_loop(optimizer, batch_size, average):
    X, y = make_gaussian_data()
    weights = np.random.default_rng(1).uniform(0, 30, len(y))
    model = SGDRegressor(
        optimizer=optimizer, batch_size=batch_size, alpha=0.1, average=average, **FIXED_RATE
    )
    size = len(y) if batch_size == "full" else batch_size
    steps = run_reference_loop(X, lambda rows, z: z - y[rows, None], 1, optimizer, size, weights)
    expected = steps[2:].mean(axis=0) if average else steps[-1]
    actual = stack_params(model.fit(X, y, sample_weight=weights))
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize(("optimizer", "batch_size"), [("sgd", 1), ("sgd", 8), ("adam", 8)])
def test_softmax_with_class_weights_matches_the_reference_loop(optimizer, batch_size):
    X, y = make_gaussian_data(class_count=3)
    options = {"optimizer": optimizer, "batch_size": batch_size, "class_weight": {0: 5, 2: 0.5}}
    model = SGDClassifier("log_loss", alpha=0.1, **options, **FIXED_RATE).fit(X, y)
    weights = np.array([5, 1, 0.5])[y]
    steps = run_reference_loop(
        X, lambda i, z: softmax(z, axis=1) - np.eye(3)[y[i]], 3, optimizer, batch_size, weights
    )
    np.testing.assert_allclose(stack_params(model), steps[-1], rtol=1e-10, atol=1e-13)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("class_count", "options"),
    [
        (0, {"learning_rate": "invscaling"}),
        (0, {"learning_rate": "invscaling", "power_t": 0.1, "fit_intercept": False}),
        (0, {"loss": "huber", "epsilon": 0.5}),
        (0, {"loss": "squared_epsilon_insensitive"}),
        (0, {"loss": "epsilon_insensitive", "learning_rate": "pa2", "penalty": None}),
        (0, {"penalty": "l1", "alpha": 0.3}),
        (0, {"penalty": "elasticnet", "alpha": 0.3}),
        (0, {"alpha": 5.0, "average": True}),
        (0, {"alpha": 150.0}),
        (0, {"alpha": 150.0, "penalty": "elasticnet"}),
        (2, {"learning_rate": "optimal", "eta0": None, "alpha": 0.1}),
        (2, {"learning_rate": "pa1", "eta0": 0.3}),
        (2, {"loss": "perceptron"}),
        (2, {"loss": "log_loss", "learning_rate": "invscaling"}),
        (2, {"loss": "modified_huber", "eta0": 0.1}),
        (3, {"average": 60}),
        (3, {"learning_rate": "pa2"}),
    ],
)
def test_iterates_match_scikit_learn(class_count, options):
    X, y = make_gaussian_data(class_count=class_count)
    arguments = {
        name: value for name, value in (FIXED_RATE | options).items() if name != "eta0" or value
    }
    name = "SGDClassifier" if class_count else "SGDRegressor"
    model, reference = (
        getattr(module, name)(**arguments).fit(X, y) for module in (steepest, linear_model)
    )
    np.testing.assert_allclose(stack_params(model), stack_params(reference), rtol=1e-9, atol=1e-12)
    assert (model.n_iter_, model.t_) == (reference.n_iter_, reference.t_)


@pytest.mark.parametrize("options", [{}, {"batch_size": 5}, {"average": True}, {"alpha": 20}])
def test_sparse_and_dense_iterates_match(options):
    X, y = make_gaussian_data()
    X[abs(X) < 0.8] = 0
    dense, compressed = (
        SGDRegressor(**FIXED_RATE, **options).fit(table, y) for table in (X, sparse.csr_array(X))
    )
    np.testing.assert_allclose(stack_params(compressed), stack_params(dense), rtol=1e-10)


def test_adam_updates_only_stored_columns():
    X, y = sparse.csr_array([[1.0, 2.0], [1.0, 0.0], [1.0, 0.0]]), [1.0, 1.0, 1.0]
    model = SGDRegressor(optimizer="adam", penalty=None, **FIXED_RATE | {"max_iter": 1}).fit(X, y)
    assert model.coef_[1] == pytest.approx(0.01)  # one step of length eta0
    assert model.coef_[0] > 0.029


def test_standardize_equals_descent_on_standardized_columns():
    X, y = make_raw_table("mse", 50, 4)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    model = SGDRegressor(standardize=True, alpha=0.1, **FIXED_RATE).fit(X, y)
    expected = SGDRegressor(alpha=0.1, **FIXED_RATE).fit(Z, y).predict(Z)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-10)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("batch_size", [1, 32, "full"])
def test_derived_rate_converges_on_unscaled_columns(optimizer, batch_size):
    X, y = make_raw_table("mse", 500, 5)
    y = 1e6 + 1e3 * y
    model = create_estimator("squared_error", optimizer=optimizer, batch_size=batch_size).fit(X, y)
    assert model.converged_
    assert compute_objective(model, X, y) < 1.02 * compute_objective(
        create_estimator("squared_error").fit(X, y), X, y
    )


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_derived_rate_is_stable_under_a_log_link(loss):
    X, y = make_raw_table(loss, 500, 5)
    model = create_estimator(loss, batch_size=32, max_iter=300, tol=None).fit(X, y)
    optimum = compute_objective(create_estimator(loss).fit(X, y), X, y)
    assert compute_objective(model, X, y) < 1.05 * optimum


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
def test_update_rules_solve_nonnegative_l1_problem(optimizer):
    X, y = make_gaussian_data(200, 6)
    options = {"penalty": "l1", "alpha": 0.3, "positive": True}
    exact = SGDRegressor(**options).fit(X, y)
    sgd_options = FIXED_RATE | {"max_iter": 2000, "batch_size": "full", "optimizer": optimizer}
    np.testing.assert_allclose(
        SGDRegressor(**options, **sgd_options).fit(X, y).coef_, exact.coef_, 1e-2
    )


def test_adaptive_schedule_divides_rate_by_five_until_minimum():
    model = SGDRegressor(learning_rate="adaptive", eta0=0.01, random_state=0).fit(
        *make_gaussian_data()
    )
    rates = np.unique(model.history_.step_size[1:])
    np.testing.assert_allclose(rates, 0.01 / 5.0 ** np.arange(6, -1, -1))
    assert model.converged_


def test_initial_params_come_from_arguments_or_seed():
    X, y = make_gaussian_data()
    model = SGDRegressor(**FIXED_RATE).fit(X, y, coef_init=np.arange(11.0), intercept_init=-2)
    np.testing.assert_array_equal(model.history_.params[0], [*range(11), -2])
    starts = [
        SGDRegressor(init="random", random_state=seed, **FIXED_RATE).fit(X, y).history_.params[0]
        for seed in (1, 1, 2)
    ]
    np.testing.assert_array_equal(starts[0], starts[1])
    assert np.all(starts[0] != starts[2])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "adam"},
        {"average": True},
        {"penalty": "l1"},
        {"learning_rate": "auto", "eta0": None, "batch_size": 4},
    ],
)
def test_pickled_warm_starts_equal_a_single_fit(options):
    X, y = make_gaussian_data()
    options = {
        "learning_rate": "invscaling",
        "eta0": 0.01,
        "tol": None,
        "random_state": 0,
    } | options
    single_fit, resumed = (
        SGDRegressor(max_iter=30, **options),
        SGDRegressor(max_iter=1, warm_start=True, **options),
    )
    for _ in range(30):
        resumed = pickle.loads(pickle.dumps(resumed.fit(X, y)))
    np.testing.assert_allclose(stack_params(resumed), stack_params(single_fit.fit(X, y)), rtol=1e-9)
    assert resumed.t_ == single_fit.t_


@pytest.mark.parametrize("batch_size", [1, 3, "full"])
@pytest.mark.parametrize("eta0", [0.0046, 0.1, 1e30])
def test_divergence_error_suggests_a_stable_rate(batch_size, eta0):
    options = FIXED_RATE | {"batch_size": batch_size, "max_iter": 300}
    model = SGDRegressor(**options | {"eta0": eta0 if batch_size == "full" else 10 * eta0})
    with pytest.raises(DivergenceError, match="eta0=") as raised:
        model.fit(*SALES)
    error = pickle.loads(pickle.dumps(raised.value))
    assert not error.history.objective[-1] <= error.history.objective[0]
    assert not hasattr(model, "coef_")
    assert model.set_params(eta0=error.eta0).fit(*SALES).score(*SALES) > 0.9


def test_plateau_with_large_gap_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="Stopped improving"):
        assert not SGDRegressor(eta0=0.001, random_state=0).fit(*SALES).converged_


def test_plateau_gap_is_estimated_for_huber_loss():
    X, y = load_diabetes(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="Stopped improving"):
        model = SGDRegressor("huber", eta0=0.001, random_state=0).fit(X, y)
    best = compute_objective(SGDRegressor("huber", alpha=model.alpha_).fit(X, y), X, y)
    assert model.gap_ == pytest.approx(compute_objective(model, X, y) - best, rel=1e-3)


def test_optimal_schedule_may_oscillate_without_divergence_error():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="worse objective"):
        assert SGDClassifier(learning_rate="optimal", random_state=0).fit(X, y).score(X, y) > 0.7


def test_perceptron_terminates_on_inseparable_classes():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="still misclassified"):
        model = SGDClassifier("perceptron", random_state=0).fit(X, y)
    assert not model.converged_
    assert model.score(X, y) > 0.9


def test_perceptron_converges_on_separable_classes():
    X, y = load_iris(return_X_y=True)
    model = SGDClassifier("perceptron", random_state=0).fit(X, y == 0)
    assert model.converged_
    assert model.score(X, y == 0) == 1


def make_large_sparse_data():
    rng = np.random.default_rng(0)
    X = sparse.random_array((100_000, 50_000), density=2e-4, rng=rng, format="csr")
    return X, X @ rng.normal(size=50_000) + 0.1 * rng.normal(size=100_000)


def test_large_sparse_fit_raises_if_its_last_steps_diverge():
    X, y = make_large_sparse_data()
    X.data[-1] = 3000
    with pytest.raises(DivergenceError):
        SGDRegressor(**FIXED_RATE | {"eta0": 0.05, "max_iter": 1}).fit(X, y)


def test_large_sparse_plateau_is_verified():
    X, y = make_large_sparse_data()
    with pytest.warns(ConvergenceWarning, match="Stopped improving"):
        assert not SGDRegressor(eta0=1e-9, random_state=0).fit(X, y).converged_


def test_large_fit_records_epoch_means_without_changing_iterates():
    X, y = make_gaussian_data(200_000, 8)
    model = SGDRegressor(penalty=None, **FIXED_RATE | {"eta0": 1e-4, "max_iter": 2}).fit(X, y)
    reference = linear_model.SGDRegressor(
        penalty=None, **FIXED_RATE | {"eta0": 1e-4, "max_iter": 2}
    ).fit(X, y)
    np.testing.assert_allclose(stack_params(model), stack_params(reference), rtol=1e-9)
    assert model.history_.objective[-1] == pytest.approx(compute_objective(model, X, y), rel=2e-3)


def test_unused_rate_option_warns():
    with pytest.warns(UserWarning, match="power_t has no effect"):
        SGDRegressor(power_t=0.3, **FIXED_RATE).fit(*make_gaussian_data())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": "full"}, StopReason.CONVERGED),
        ({"batch_size": "full", "max_iter": 1}, StopReason.MAX_ITER),
        ({"batch_size": "full", "max_iter": 3, "tol": None}, StopReason.FIXED_EPOCHS),
        ({"eta0": 1e-12}, StopReason.STALLED),
        ({"loss": "epsilon_insensitive", "eta0": 10.0, "max_iter": 2}, StopReason.DIVERGED),
    ],
)
def test_termination_has_the_stop_reason(options, expected):
    X, y = make_gaussian_data()
    problem = prepare_problem(InMemoryDataset(X, as_vector(y)), LinearOptions(**options))
    assert fit_linear(problem).termination.reason is expected
