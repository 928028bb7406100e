import numpy as np
import pytest
from numba import njit
from oracles import CLASSIFICATION_LOSSES, LOSSES, QUANTILE

from steepest.formulas.elementary import exp, log, log1p
from steepest.formulas.losses import build_loss, is_nonsmooth, is_piecewise, is_quadratic
from steepest.options.linear import LinearOptions


def sample_targets_and_scores(name):
    rng = np.random.default_rng(0)
    targets = (
        rng.choice([-1.0, 1.0], 200) if name in CLASSIFICATION_LOSSES else rng.gamma(2, 1, 200)
    )
    return zip(targets, rng.normal(0, 2, 200), strict=True)


@pytest.mark.parametrize("name", LOSSES)
def test_value_matches_reference_formula(name):
    loss = build_loss(LinearOptions(name, quantile=QUANTILE))
    for target, score in sample_targets_and_scores(name):
        assert loss.compute_value(target, score) == pytest.approx(
            LOSSES[name][0](target, score), abs=1e-12
        )


@pytest.mark.parametrize("name", [*LOSSES, "perceptron"])
@pytest.mark.parametrize("is_smoothed", [False, True])
def test_derivatives_match_finite_differences(name, is_smoothed):
    loss, step = build_loss(LinearOptions(name)), 1e-6
    if is_smoothed and is_piecewise(loss):
        loss = loss.add_smoothing(0.7)
    for target, score in sample_targets_and_scores(name if name in LOSSES else "hinge"):
        for function, derivative in (
            (loss.compute_value, loss.compute_derivative),
            (loss.compute_derivative, loss.compute_second_derivative),
        ):
            difference = (function(target, score + step) - function(target, score - step)) / (
                2 * step
            )
            assert derivative(target, score) == pytest.approx(difference, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("name", ["hinge", "huber", "quantile", "epsilon_insensitive"])
def test_conjugate_satisfies_fenchel_young_equality(name):
    loss = build_loss(LinearOptions(name, quantile=QUANTILE))
    for target, score in sample_targets_and_scores(name):
        derivative = loss.compute_derivative(target, score)
        tangent = derivative * score - loss.compute_conjugate(target, derivative)
        assert tangent == pytest.approx(loss.compute_value(target, score), abs=1e-12)


def test_predicates_classify_every_loss():
    losses = {name: build_loss(LinearOptions(name)) for name in [*LOSSES, "perceptron"]}
    losses["softmax"] = build_loss(LinearOptions("log_loss"), 3)
    nonsmooth = {"hinge", "perceptron", "quantile", "absolute_error", "epsilon_insensitive"}
    for name, loss in losses.items():
        assert is_nonsmooth(loss) == (name in nonsmooth)
        assert is_piecewise(loss) == (name in nonsmooth or name == "huber")
        assert is_quadratic(loss) == (name in ("squared_error", "mse"))


def test_compiled_exp_and_log_are_accurate_to_two_ulp():
    @njit
    def evaluate_functions(xs, positives, fractions):
        return [exp(x) for x in xs], [log(x) for x in positives], [log1p(x) for x in fractions]

    rng = np.random.default_rng(0)
    xs = np.r_[rng.uniform(-700, 700, 5000), rng.normal(size=5000)]
    positives, fractions = np.r_[np.exp(xs), 1.0], np.r_[np.exp(-abs(xs)), 0.0]
    exps, logs, log1ps = evaluate_functions(xs, positives, fractions)
    np.testing.assert_array_max_ulp(exps, np.exp(xs), 2)
    np.testing.assert_array_max_ulp(logs, np.log(positives), 2)
    np.testing.assert_array_max_ulp(log1ps, np.log1p(fractions), 2)
    extremes = evaluate_functions(
        np.array([-1e9, 1e9, -np.inf, np.inf, np.nan]), positives, fractions
    )[0]
    np.testing.assert_array_equal(extremes, [0, np.inf, 0, np.inf, np.nan])
