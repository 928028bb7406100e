import math
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from steepest import History, maximize, minimize
from steepest.errors import StopReason

OPTIMIZERS = ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam"]
SMALL_RATE = {"learning_rate": 1e-5, "max_iter": 50}


def evaluate_rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def evaluate_beale(p):
    x, y = p
    return sum((c - x + x * y**k) ** 2 for k, c in enumerate([1.5, 2.25, 2.625], 1))


def evaluate_himmelblau(p):
    return (p[0] ** 2 + p[1] - 11) ** 2 + (p[0] + p[1] ** 2 - 7) ** 2


def evaluate_powell(p):
    a, b, c, d = p
    return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4


def evaluate_wood(p):
    a, b, c, d = p
    rosenbrock_terms = 100 * (b - a**2) ** 2 + (1 - a) ** 2 + 90 * (d - c**2) ** 2 + (1 - c) ** 2
    return rosenbrock_terms + 10.1 * ((b - 1) ** 2 + (d - 1) ** 2) + 19.8 * (b - 1) * (d - 1)


def evaluate_brown(p):
    return (p[0] - 1e6) ** 2 + (p[1] - 2e-6) ** 2 + (p[0] * p[1] - 2) ** 2


def evaluate_parabola(x):
    return (x - 3) ** 2


@pytest.mark.parametrize("derivatives", ["autograd", "central differences"])
@pytest.mark.parametrize(
    ("f", "start", "minimum", "atol"),
    [
        (evaluate_rosenbrock, [-1.2, 1], [1, 1], 1e-6),
        (evaluate_rosenbrock, [1e3, -1e3], [1, 1], 1e-6),
        (evaluate_beale, [1, 1], [3, 0.5], 1e-6),
        (evaluate_himmelblau, [0, 0], [3, 2], 1e-6),
        (evaluate_powell, [3, -1, 0, 1], [0, 0, 0, 0], 2e-3),  # singular Hessian at the minimum
        (evaluate_wood, [-3, -1, -3, -1], [1, 1, 1, 1], 1e-6),
        (evaluate_brown, [1, 1], [1e6, 2e-6], 1e-6),
    ],
)
def test_reaches_the_known_minimum(f, start, minimum, atol, derivatives):
    result = minimize(f if derivatives == "autograd" else lambda x: float(f(x)), start)
    assert (result.success, result.status, result.derivatives) == (True, 0, derivatives)
    assert_allclose(result.x, minimum, atol=atol)
    assert result.fun < 1e-11
    assert result.stop_reason is StopReason.CONVERGED


@pytest.mark.parametrize(("scale", "offset"), [(1e-14, 0), (1e14, 0), (1, 1e9)])
def test_minimum_is_invariant_to_scale_and_offset_of_f(scale, offset):
    result = minimize(lambda x: scale * evaluate_rosenbrock(x) + offset, [-1.2, 1])
    assert result.success
    assert_allclose(result.x, 1, atol=1e-6)


def test_result_counters_and_history_match_the_evaluations():
    calls = []
    result = minimize(lambda x: calls.append(1) or evaluate_rosenbrock(x), [-1.2, 1])
    history = result.history
    assert isinstance(result, optimize.OptimizeResult)
    assert isinstance(history, History)
    assert (result.nfev, result.nit) == (len(calls), len(history) - 1)
    assert_allclose(history.params[[0, -1]], [[-1.2, 1], result.x])
    assert_allclose(history.objective, [optimize.rosen(x) for x in history.params], atol=1e-20)
    assert_allclose(history.gradient, [optimize.rosen_der(x) for x in history.params], atol=1e-11)
    assert (np.diff(history.objective) <= 0).all()


def test_maximize_reports_values_and_gradients_without_negation():
    result = maximize(lambda x: 5 - evaluate_parabola(x), 0, learning_rate=0.25)
    assert result.success
    assert result.fun == pytest.approx(5)
    assert_allclose(result.history.objective[:2], [-4, 2.75])
    assert_allclose(result.history.gradient[:2, 0], [6, 3])


def run_reference_optimizer(optimizer, jac, x, rate, step_count):
    v = s = 0
    for t in range(1, step_count + 1):
        g = jac(x)
        if optimizer in ("sgd", "momentum", "nesterov"):
            v = 0.9 * v + g
            x = x - rate * {"sgd": g, "momentum": v, "nesterov": g + 0.9 * v}[optimizer]
        elif optimizer == "adam":
            v, s = 0.9 * v + 0.1 * g, 0.999 * s + 0.001 * g**2
            x = x - rate * v / (1 - 0.9**t) / (np.sqrt(s / (1 - 0.999**t)) + 1e-8)
        else:
            s = s + g**2 if optimizer == "adagrad" else 0.9 * s + 0.1 * g**2
            x = x - rate * g / (np.sqrt(s) + 1e-8)
    return x


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_constant_rate_matches_reference_implementation(optimizer):
    start = np.array([-1.2, 1])
    result = minimize(
        evaluate_rosenbrock, start, optimizer=optimizer, learning_rate=5e-4, max_iter=40, tol=None
    )
    assert (result.nit, result.success, result.status) == (40, False, 1)
    expected = run_reference_optimizer(optimizer, optimize.rosen_der, start, 5e-4, 40)
    assert_allclose(result.x, expected, rtol=1e-10)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_automatic_rate_converges_for_every_optimizer(optimizer, scale):
    result = minimize(lambda p: scale * evaluate_himmelblau(p), [1, 1], optimizer=optimizer)
    assert (result.success, result.method) == (True, optimizer)
    assert_allclose(result.x, [3, 2], atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_bounded_least_squares_agrees_with_an_active_set_solver(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 15)
    A = rng.normal(size=(size + 5, size)) * 10 ** rng.uniform(-1, 1, size)
    b, low = 5 * rng.normal(size=size + 5), rng.uniform(-1, 0.2, size)
    high = np.where(rng.random(size) < 0.3, np.inf, low + rng.uniform(0.1, 1, size))

    def evaluate(x):
        assert ((low <= x) & (x <= high)).all()
        value = np.sum((A @ x - b) ** 2)
        return float(value) if seed % 2 else value

    result = minimize(evaluate, rng.normal(size=size), bounds=optimize.Bounds(low, high))
    assert result.success
    assert_allclose(result.x, optimize.lsq_linear(A, b, (low, high), "bvls").x, atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_scipy_cannot_improve_on_a_bounded_minimum_of_rosenbrock(seed):
    rng = np.random.default_rng(seed)
    low = rng.uniform(-2, 1.2, rng.integers(2, 30))
    bounds = np.column_stack([low, low + rng.uniform(0.1, 3, len(low))])
    kwargs = {"jac": optimize.rosen_der, "bounds": bounds}
    result = minimize(optimize.rosen, rng.uniform(-2, 2, len(low)), **kwargs)
    assert result.success
    assert optimize.minimize(optimize.rosen, result.x, **kwargs).fun > result.fun - 1e-9


@pytest.mark.parametrize("options", [{}, {"optimizer": "adam"}, {"learning_rate": 0.1}])
@pytest.mark.parametrize("bounds", [(None, 2), [(0, 2), (2, 2)]])
def test_bounds_hold_for_every_method(options, bounds):
    result = minimize(lambda x: np.sum(evaluate_parabola(x)), [0, 9], bounds=bounds, **options)
    assert result.success
    assert result.x.tolist() == [2, 2]


@pytest.mark.parametrize("log", [np.log, math.log])
@pytest.mark.parametrize("options", [{}, {"optimizer": "momentum"}, {"learning_rate": 1.5}])
def test_step_outside_the_domain_is_shortened(log, options):
    is_outside_domain = []

    def evaluate(x):
        is_outside_domain.append(x <= 0)
        return 20 * x * x - 0.1 * log(x) if not options else x - log(x) + (x > 1.2) * (x - 1.2) ** 2

    result = minimize(evaluate, 0.5 if not options else 30, **options)
    assert any(is_outside_domain)
    assert result.success
    assert result.x[0] == pytest.approx(1 if options else 0.05)


@pytest.mark.parametrize(
    ("f", "start", "minimum"),
    [
        (lambda x: abs(x - math.pi), 0, [math.pi]),
        (lambda x: abs(x[0] - 1) + 3 * abs(x[0] + x[1]), [5, 2.3], [1, -1]),
        (lambda x: np.max(np.abs(x - np.arange(4))), [7.7] * 4, range(4)),
        (lambda x: np.linalg.norm(x - 1), [3, 4], [1, 1]),
    ],
)
def test_converges_to_nonsmooth_minimum(f, start, minimum):
    result = minimize(f, start)
    assert result.success
    assert_allclose(result.x, minimum, atol=1e-6)


def test_saddle_is_escaped_by_lbfgs_and_reported_by_sgd():
    def evaluate(x):
        return x[0] ** 2 + (x[1] ** 2 - 1) ** 2

    assert minimize(evaluate, [1, 0]).fun == pytest.approx(0, abs=1e-12)
    sgd_result = minimize(evaluate, [1, 0], learning_rate=0.1)
    assert not sgd_result.success
    assert "saddle" in sgd_result.message


@pytest.mark.parametrize(
    ("f", "start", "options", "reason", "pattern"),
    [
        (lambda x: x, 0, {}, "UNBOUNDED", "no minimum.*give bounds"),
        (lambda x: -(x**2), 0, {}, "UNBOUNDED", "no minimum"),
        (lambda x: x**3, 1, {}, "UNBOUNDED", "no minimum"),
        (lambda x: -np.log(x), 1, {}, "UNBOUNDED", "no minimum"),
        (lambda x: -math.exp(x), 0, {}, "UNBOUNDED", "no minimum"),
        (lambda x: x, 0, {"optimizer": "adam"}, "UNBOUNDED", "no minimum"),
        (lambda x: x, 0, {"learning_rate": 0.1, "max_iter": 50}, "MAX_ITER", "may have no minimum"),
        (lambda x: 1 / x, -1, {}, "STALLED", "pole"),
        (np.sqrt, 1, {}, "STALLED", "boundary of the function's domain"),
        (math.floor, 0.5, {}, "STALLED", "flat.*another x0"),
        (evaluate_parabola, 0, {"learning_rate": 2}, "DIVERGED", "rate is too large"),
        (evaluate_parabola, 0, {"learning_rate": 1e300}, "DIVERGED", "rate is too large"),
        (
            evaluate_parabola,
            0,
            {"learning_rate": 1, "max_iter": 50},
            "MAX_ITER",
            "rate is too large",
        ),
        (evaluate_parabola, 0, SMALL_RATE, "MAX_ITER", "Raise max_iter or the learning"),
        (evaluate_parabola, 0, SMALL_RATE | {"tol": None}, "FIXED_EPOCHS", "Raise max_iter"),
        (evaluate_parabola, 0, {"jac": lambda x: 2 * (3 - x)}, "STALLED", "jac does not match"),
        (evaluate_parabola, 0, {"jac": lambda x: 2 * (x - 2)}, "STALLED", "jac does not match"),
    ],
)
def test_failure_has_stop_reason_status_and_remedy(f, start, options, reason, pattern):
    result = minimize(f, start, **options)
    assert (result.success, result.stop_reason) == (False, StopReason[reason])
    assert result.status == (1 if reason in ("MAX_ITER", "FIXED_EPOCHS") else 2)
    assert re.search(pattern, result.message)
    assert np.isfinite([*result.x, result.fun]).all()


def test_failed_result_can_be_pickled():
    result = minimize(evaluate_parabola, 0, learning_rate=2)
    restored = pickle.loads(pickle.dumps(result))
    assert (restored.message, restored.stop_reason) == (result.message, result.stop_reason)


@pytest.mark.parametrize("rate", [1.1, 1e3, 1e200])
def test_rate_suggested_after_divergence_converges(rate):
    result = minimize(evaluate_parabola, 0, learning_rate=rate)
    assert not result.success
    suggested = float(result.message.split("learning_rate=")[1].split(",")[0])
    assert minimize(evaluate_parabola, 0, learning_rate=suggested).success


def test_callback_receives_each_step_and_can_stop_the_run():
    epochs = []
    result = minimize(
        evaluate_rosenbrock, [-1.2, 1], callback=lambda e: epochs.append(e) or e.number == 3
    )
    assert ([e.number for e in epochs], result.success) == ([1, 2, 3], False)
    assert (result.stop_reason, result.status) == (StopReason.CALLBACK, 2)
    assert "callback" in result.message
    assert_allclose(epochs[-1].params, result.x)


@pytest.mark.parametrize("returns_pair", [False, True])
def test_jac_and_args_are_used(returns_pair):
    def evaluate(x, target):
        return np.sum((x - target) ** 4) + np.sum((x - target) ** 2)

    def compute_gradient(x, target):
        return 4 * (x - target) ** 3 + 2 * (x - target)

    target = np.arange(6.0).reshape(2, 3)
    kwargs = {"f": evaluate, "jac": compute_gradient}
    if returns_pair:
        kwargs = {"f": lambda *args: (evaluate(*args), compute_gradient(*args)), "jac": True}
    result = minimize(x0=np.zeros((2, 3)), args=(target,), **kwargs)
    assert (result.success, result.derivatives) == (True, "jac")
    assert_allclose(result.x, target, atol=1e-7)


def test_scalar_x0_may_be_indexed_as_in_scipy():
    assert minimize(lambda x: (x[0] - 3) ** 2, 0).x == pytest.approx([3])


def test_200_variables_need_a_tenth_of_scipys_evaluations():
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(300, 200)) / 15, rng.normal(size=300)

    def evaluate(x):
        return np.sum(np.logaddexp(0, np.dot(A, x) - b)) + 0.1 * np.linalg.norm(x - 1) ** 2

    result = minimize(evaluate, np.zeros(200))
    reference = optimize.minimize(evaluate, np.zeros(200), method="L-BFGS-B")
    assert result.fun <= reference.fun
    assert 10 * result.nfev < reference.nfev


@pytest.mark.parametrize(
    ("kwargs", "pattern"),
    [
        ({"f": "x**2"}, "f must be a function"),
        ({"f": lambda x: x}, "one number, but it returned 2 values"),
        ({"f": lambda x: None}, "one number, but it returned None"),
        ({"f": lambda x: np.log(-x[0])}, "nan at x0"),
        ({"x0": [1, np.nan]}, "NaN or infinity"),
        ({"x0": []}, "no variables"),
        ({"x0": "1"}, "real number"),
        ({"jac": lambda x: [1, 2, 3]}, "each of the 2 variables"),
        ({"jac": True}, r"return \(value, gradient\)"),
        ({"bounds": [(0, 1)] * 3}, "each of the 2 variables"),
        ({"bounds": [(0, 1), (2, 1)]}, "variable 1 no value"),
        ({"optimizer": "adan"}, "Did you mean 'adam'"),
        ({"optimizer": "lbfgs", "learning_rate": 0.1}, "takes no learning_rate"),
        ({"learning_rate": 0}, "learning_rate must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"tol": -1}, "tol must be"),
        ({"callback": 3}, "callback must be"),
    ],
)
def test_invalid_argument_raises_value_error(kwargs, pattern):
    with pytest.raises(ValueError, match=pattern):
        minimize(**{"f": evaluate_rosenbrock, "x0": [1, 2]} | kwargs)


def test_exception_in_f_propagates():
    with pytest.raises(KeyError):
        minimize(lambda x: evaluate_parabola(x) if x < 0.5 else {}[0], 0)
