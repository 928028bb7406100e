"""`success` is true at a local minimum, and only there."""

import json
import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from steepest import maximize, minimize
from steepest.errors import StopReason

T = np.linspace(0.1, 2, 12)
WITH_MINIMUM = {
    "rosenbrock": (lambda u: 100 * (u[1] - u[0] ** 2) ** 2 + (1 - u[0]) ** 2, [1, 1]),
    "cosh": (lambda u: np.sum(np.cosh(u - np.array([2, 3]))), [2, 3]),
    "corner": (lambda u: abs(u[0] - 1) + 3 * abs(u[0] + u[1]), [1, -1]),
}
WITHOUT_MINIMUM = {
    "exp": lambda u: np.exp(u[0]) + np.exp(u[1]),
    "raised exp": lambda u: 1 + np.exp(u[0]) + (u[1] - 1) ** 2,
    "oblique exp": lambda u: 1 + np.exp(u[0] + u[1]) + (u[0] - u[1]) ** 2,
    "hyperbola": lambda u: 1 + (u[0] * u[1] - 1) ** 2 + u[0] ** 2,
    "arctan": lambda u: np.arctan(u[0]) + u[1] ** 2,
}
both_derivatives = pytest.mark.parametrize("convert", [lambda v: v, float], ids=["traced", "float"])


@both_derivatives
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", WITH_MINIMUM)
def test_minimum_is_invariant_to_units_and_scale(name, seed, convert):
    rng, (f, expected) = np.random.default_rng(seed), WITH_MINIMUM[name]
    units, scale = 10 ** rng.uniform(-8, 8, 2), 10 ** rng.uniform(-20, 20)
    shift = 1000 * units * (seed % 2)
    result = minimize(lambda x: convert(scale * f((x - shift) / units)), shift)
    assert result.success
    assert_allclose((result.x - shift) / units, expected, atol=1e-4)


@both_derivatives
@pytest.mark.parametrize("name", WITHOUT_MINIMUM)
def test_asymptote_is_reported_and_bounds_resolve_it(name, convert):
    def evaluate(x):
        return convert(WITHOUT_MINIMUM[name](x))

    result = minimize(evaluate, [0.5, 0.7])
    assert (result.success, result.stop_reason) == (False, StopReason.UNBOUNDED)
    assert "bounds" in result.message
    assert minimize(evaluate, [0.5, 0.7], bounds=(-5, 5)).success


@both_derivatives
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.maximum(1 - x[0], 0) ** 2 + np.maximum(x[1] + 1, 0),
        lambda x: np.maximum(5 - x[0] - x[1], 0) ** 2 + (x[0] - x[1]) ** 2,
        lambda x: (x[0] * x[1] - 3) ** 2,
        lambda x: (x[0] - 2) ** 2,
        lambda x: np.sum(x**4),
    ],
    ids=["plateau", "oblique plateau", "curve of minima", "unused variable", "quartic"],
)
def test_degenerate_minimum_is_a_success(f, convert):
    result = minimize(lambda x: convert(f(x)), [0.5, 0.7])
    assert result.success
    assert result.fun < 1e-12


@pytest.mark.parametrize("size", [12, 40, 300])
def test_rotated_saddle_is_escaped(size):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]

    def evaluate(x):
        u = rotation @ x
        return np.sum(np.logspace(0, 3, size - 1) * u[1:] ** 2) + (u[0] ** 2 - 1) ** 2

    result = minimize(evaluate, np.zeros(size))
    assert result.success
    assert result.fun < 1e-12


@pytest.mark.parametrize(
    ("f", "size"),
    [
        (lambda x: x[0] * x[1] * x[2], 3),
        (lambda x: x[0] ** 4 + x[1] ** 4 - 3 * x[0] ** 2 * x[1] ** 2, 2),
        (lambda x: (x[1] - x[0] ** 2) * (x[1] - 2 * x[0] ** 2), 2),  # rises on every straight line
    ],
)
def test_higher_order_saddle_is_escaped(f, size):
    assert minimize(f, np.zeros(size), bounds=(-1, 1)).fun < -0.1


def test_variable_in_large_units_is_found_among_many():
    units = np.ones(300)
    units[137] = 1e12
    result = minimize(lambda x: np.sum(np.cosh(x / units - 2)), np.zeros(300))
    assert result.success
    assert_allclose(result.x / units, 2, rtol=1e-4)


@pytest.mark.parametrize("has_jac", [False, True])
def test_float32_least_squares_agrees_with_lstsq(has_jac):
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.normal(30, 1, (200, 3)), np.ones(200)]).astype(np.float32)
    y = (X @ [1, -2, 3, 5000] + rng.normal(size=200)).astype(np.float32)
    expected = np.linalg.lstsq(X.astype(float), y.astype(float))[1][0] / 200
    result = minimize(
        lambda b: float(np.mean((X @ np.asarray(b, np.float32) - y) ** 2)),
        np.zeros(4),
        jac=has_jac and (lambda b: X.T @ (X @ b.astype(np.float32) - y) / 100),
    )
    assert result.success
    assert result.fun == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("f", "start", "bounds", "expected"),
    [
        (lambda x: -((x / 2e30 - 3) ** 2), 1, None, 6e30),
        (lambda x: x**60 * np.exp(-x / 5), 1, (0, None), 300),
        (np.exp, 0, (0, 300), 300),
        (lambda x: -(((x / 1e-5) ** 2 - 1) ** 2), 0, (0, 2e-5), 1e-5),
        (lambda x: -1e11 - math.hypot(x - 3) ** 2, 0, None, 3),
    ],
)
def test_extreme_but_finite_maximum_is_reached(f, start, bounds, expected):
    result = maximize(f, start, bounds=bounds)
    assert result.success
    assert result.x[0] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("start", "distance", "rate"), [(0, 5e-8, 1e-11), (1.7e9, 60, 1e-3)])
def test_short_steps_are_not_convergence(start, distance, rate):
    options = {"optimizer": "adam", "learning_rate": rate, "max_iter": 100}
    result = minimize(lambda x: (x - start - distance) ** 2, start, **options)
    assert result.stop_reason is StopReason.MAX_ITER


@pytest.mark.parametrize(("optimizer", "rate"), [("adam", 0.1), ("momentum", 0.01)])
def test_decaying_oscillation_is_advised_to_continue(optimizer, rate):
    options = {"f": lambda x: (x - 3) ** 2, "x0": 0, "optimizer": optimizer, "learning_rate": rate}
    assert re.search(r"\. Raise max_iter", minimize(**options, max_iter=100).message)
    assert minimize(**options).success


def test_regular_minimum_needs_few_calls():
    result = minimize(optimize.rosen, [-1.2, 1], jac=optimize.rosen_der)
    reference = optimize.minimize(optimize.rosen, [-1.2, 1], jac=optimize.rosen_der, tol=1e-8)
    assert result.nfev < 1.5 * reference.nfev


@pytest.mark.parametrize("derivatives", ["autograd", "jac", "central differences"])
@pytest.mark.parametrize("name", ["BoxBOD", "MGH09", "Misra1a", "Roszman1"])
def test_nist_problem_reaches_the_certified_value(name, derivatives, public_data):
    problem = json.loads((public_data / "nist" / "nonlinear.json").read_text("utf-8"))[name]
    formula, y = compile(problem["formula"], name, "eval"), np.array(problem["y"])
    names = {"exp": np.exp, "arctan": np.arctan, "pi": np.pi, "x": np.array(problem["x"])}

    def evaluate(b):
        return np.sum((eval(formula, names | {f"b{j + 1}": b[j] for j in range(len(b))}) - y) ** 2)

    def compute_complex_step_gradient(b):
        return [evaluate(b + 1e-100j * axis).imag * 1e100 for axis in np.eye(len(b))]

    result = minimize(
        (lambda b: float(evaluate(b))) if derivatives == "central differences" else evaluate,
        problem["starts"][0],
        jac=derivatives == "jac" and compute_complex_step_gradient,
    )
    assert (result.success, result.derivatives) == (True, derivatives)
    assert result.fun == pytest.approx(problem["rss"], rel=1e-6)
