"""`minimize` against SciPy's L-BFGS-B: the time and the calls to reach the same value."""

from functools import partial

import numpy as np
from scipy import optimize

from benchmarks.comparison import Comparison
from benchmarks.timing import time_interleaved
from steepest import minimize

VARIABLE_COUNT = 200


def compute_rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def make_robust_regression(seed, variable_count):
    """Return the log-cosh loss of a regression on correlated columns, and its gradient."""
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((1000, variable_count))
    A[:, 1:] += 0.8 * A[:, :-1]
    b = A @ rng.standard_normal(variable_count) + rng.standard_t(3, len(A))

    def compute_loss(x):
        residuals = A @ x - b
        return np.mean(np.logaddexp(residuals, -residuals))

    return compute_loss, lambda x: np.tanh(A @ x - b) @ A / len(b)


def benchmark_minimize(function, x0, jac=None):
    """SciPy has its default tolerances and no call limit. Steepest stops at SciPy's value."""
    limits = {"maxfun": 10**7, "maxiter": 10**5}
    peer_job = partial(optimize.minimize, function, x0, jac=jac, method="L-BFGS-B", options=limits)
    peer_result = peer_job()
    default_job = partial(minimize, function, x0, jac=jac)
    yield (job := partial(default_job, callback=lambda step: step.objective <= peer_result.fun))
    if (result := job()).fun > peer_result.fun:
        raise AssertionError(f"Steepest's fun={result.fun} exceeds SciPy's {peer_result.fun}.")
    seconds, peer_seconds, default_seconds = time_interleaved(
        job, peer_job, default_job, round_count=3
    )
    notes = (
        f"{result.nfev:,} calls against {peer_result.nfev:,}",
        f"{default_seconds:.2g} s to Steepest's default tolerance",
    )
    yield Comparison(seconds, "SciPy L-BFGS-B", peer_seconds, notes=notes)


def list_cases(data):
    variable_count = data.scale_size(VARIABLE_COUNT, minimum=10)
    loss, loss_gradient = make_robust_regression(data.seed, variable_count)
    zeros = np.zeros(variable_count)
    near_zero = np.random.default_rng(data.seed).uniform(-0.1, 0.1, variable_count)
    for label, *arguments in [
        ("robust fit, 200 variables, no `jac`", loss, zeros),
        ("robust fit with `jac`", loss, zeros, loss_gradient),
        ("Rosenbrock, 200 variables, no `jac`", compute_rosenbrock, near_zero),
        ("Rosenbrock with `jac`", compute_rosenbrock, near_zero, optimize.rosen_der),
    ]:
        yield f"`minimize`, {label}", partial(benchmark_minimize, *arguments)
