import math
import threading
from concurrent.futures import ThreadPoolExecutor

import autograd
import numpy as np
import pytest
from autograd.extend import defvjp, primitive
from autograd.numpy.numpy_boxes import ArrayBox
from numpy.testing import assert_allclose
from scipy import optimize, special

from steepest import gradient, minimize

A = np.random.default_rng(0).normal(size=(20, 20))
X = np.linspace(0.3, 2, 20)


def get_derivative_source(f, x):
    return minimize(f, x, max_iter=1).derivatives


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.sum(np.sin(x) * np.exp(x)), (np.cos(X) + np.sin(X)) * np.exp(X)),
        (lambda x: x @ A @ x, (A + A.T) @ X),
        (lambda x: np.dot(x, np.dot(A, x)), (A + A.T) @ X),
        (lambda x: x.copy().dot(+x), 2 * X),
        (lambda x: np.linalg.norm(x), X / np.linalg.norm(X)),
        (lambda x: np.where(x > 1, x**2, x).mean(), np.where(X > 1, 2 * X, 1) / 20),
        (lambda x: np.sum(np.concatenate([x, 2 * x])), np.full(20, 3)),
        (lambda x: np.sum(np.array([x[0], 2 * x[1]]) ** 2), np.r_[2 * X[0], 8 * X[1], [0] * 18]),
        (lambda x: special.expit(x).sum(), 1 / (2 + 2 * np.cosh(X))),
        (lambda x: sum(element**3 for element in x), 3 * X**2),
    ],
)
def test_plain_numpy_is_differentiated_exactly(f, expected):
    assert get_derivative_source(f, X) == "autograd"
    assert_allclose(gradient(f)(X), expected, rtol=1e-12)
    assert not hasattr(ArrayBox, "__array_function__")


def sum_squares_by_assignment(x):
    squares = np.zeros(len(x))
    for j in range(len(x)):
        squares[j] = x[j] ** 2
    return squares.sum()


def mutate_argument(x):
    x[0] -= 1
    return x @ x


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: sum(map(math.sin, x)), np.cos(X)),
        (sum_squares_by_assignment, 2 * X),
        (mutate_argument, 2 * (X - np.eye(20)[0])),
        (optimize.rosen, optimize.rosen_der(X)),
        (lambda x: np.sum(np.cbrt(x)), X ** (-2 / 3) / 3),  # traceable, but without a VJP rule
    ],
)
def test_untraceable_functions_use_central_differences(f, expected):
    assert get_derivative_source(f, X) == "central differences"
    assert_allclose(gradient(f)(X), expected, rtol=1e-6)


def test_gradient_check_rejects_wrong_autograd_rule():
    cube = primitive(lambda x: x**3)
    defvjp(cube, lambda _, x: lambda g: g * 2 * x**2)
    assert get_derivative_source(cube, 2.0) == "central differences"
    assert gradient(cube)(2.0) == pytest.approx(12)


def test_untraceable_branch_falls_back_to_differences():
    result = minimize(lambda x: (x - 5) ** 2 if x < 2 else math.pow(x - 5, 2), 0)
    assert result.success
    assert result.x == pytest.approx([5])


def test_gradient_has_shape_of_x():
    assert gradient(lambda x, power: x**power)(2, 3) == 12.0
    assert gradient(lambda x: np.sum(x**2))([[1, 2], [3, 4]]).tolist() == [[2, 4], [6, 8]]
    assert gradient(gradient(np.sin))(1.0) == pytest.approx(-math.sin(1))


def test_difference_step_adapts_to_variable_scale():
    assert gradient(lambda x: math.cosh(1e7 * x))(1e-7) == pytest.approx(1e7 * math.sinh(1))


def test_differences_stay_inside_the_domain():
    assert gradient(math.log)(1e-6) == pytest.approx(1e6, rel=1e-4)
    assert gradient(lambda x: math.sqrt(x) ** 2)(0.0) == pytest.approx(1)


@pytest.mark.parametrize("x", [1e-5, 1e-7, 1e-15])
@pytest.mark.parametrize("library", [math, np])
def test_derivative_near_zero_has_small_relative_error(library, x):
    assert gradient(library.log)(x) == pytest.approx(1 / x, rel=1e-8)
    assert gradient(lambda x: 1 / library.fabs(x))(x) == pytest.approx(-1 / x**2, rel=1e-8)


@pytest.mark.parametrize("x", [0.0, 1e-3, 0.7, 250.0])
@pytest.mark.parametrize("convert", [float, np.float32])
def test_derivative_of_float32_function(x, convert):
    derivative = gradient(lambda x: convert((np.float32(x) - np.float32(300)) ** 2))(x)
    assert derivative == pytest.approx(2 * (x - 300), rel=0.01)


def test_trace_is_unaffected_by_one_that_ends_in_another_thread():
    first_started, second_started, first_ended = (threading.Event() for _ in range(3))

    def evaluate_first(x):
        if isinstance(x, ArrayBox):
            first_started.set()
            assert second_started.wait(60)
        return x.dot(x)

    def evaluate_second(x):
        if isinstance(x, ArrayBox):
            second_started.set()
            assert first_ended.wait(60)
        return x.dot(autograd.grad(lambda z: (x * z**2).sum())(x))  # 2 * sum(x ** 3)

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(gradient(evaluate_first), X)
        first.add_done_callback(lambda _: first_ended.set())
        assert first_started.wait(60)
        second = pool.submit(gradient(evaluate_second), X)
    assert_allclose(first.result(), 2 * X, rtol=1e-14)
    assert_allclose(second.result(), 6 * X**2, rtol=1e-14)
    assert not hasattr(ArrayBox, "__array_function__")


def test_derivative_at_stationary_inflection_is_exactly_zero():
    assert gradient(lambda x: x**3)(0.0) == 0


@pytest.mark.parametrize("sqrt", [math.sqrt, np.sqrt])
def test_derivative_at_vertical_tangent_is_infinite(sqrt):
    assert gradient(lambda p: sqrt(p[0]) + 3 * p[1])([0, 1]) == pytest.approx([math.inf, 3])
    assert gradient(lambda x: sqrt(1 - x * x))(1.0) == -math.inf
