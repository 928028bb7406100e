"""Check `minimize`'s verdicts on seeded problems: `python -m benchmarks.minimize_sweep [COUNT]`.

Each is a standard function in random units, with a random scale, offset, precision, bounds and
source of derivatives. SciPy judges the result on the original float64 function.
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from steepest import minimize

type Function = Callable[[np.ndarray], Any]

T = np.linspace(0.1, 2, 12)
A = np.random.default_rng(0).normal(size=(40, 24))
COLLINEAR = np.vander(T + 3, 4)
WITH_MINIMUM: dict[str, tuple[int, Function]] = {
    "parabola": (1, lambda u: (u[0] - 3) ** 2),
    "cosh": (3, lambda u: np.sum(np.cosh(u - 2))),
    "quartic": (2, lambda u: np.sum(u**4)),
    "rosenbrock": (2, lambda u: 100 * (u[1] - u[0] ** 2) ** 2 + (1 - u[0]) ** 2),
    "chain": (6, lambda u: np.sum(100 * (u[1:] - u[:-1] ** 2) ** 2 + (1 - u[:-1]) ** 2)),
    "himmelblau": (2, lambda u: (u[0] ** 2 + u[1] - 11) ** 2 + (u[0] + u[1] ** 2 - 7) ** 2),
    "saddle": (4, lambda u: np.sum((u[1:] - 1) ** 2) + (u[0] ** 2 - 1) ** 2),
    "well": (2, lambda u: -np.exp(-np.sum((u - 1) ** 2) / 8)),
    "collinear": (4, lambda u: np.sum((COLLINEAR @ u - np.sin(3 * T)) ** 2)),
    "product": (2, lambda u: np.sum((u[0] * u[1] * T - np.sin(T)) ** 2)),
    "softplus": (24, lambda u: np.sum(np.logaddexp(0, A @ u - 1)) + np.sum((u - 1) ** 2)),
    "corner": (2, lambda u: abs(u[0] - 1) + 3 * abs(u[0] + u[1])),
    "deviations": (3, lambda u: np.sum(np.abs(A[:, :3] @ u - A[:, 3]))),
    "plateau": (2, lambda u: np.maximum(1 - u[0], 0) ** 2 + (u[1] - 2) ** 2),
}
WITHOUT_MINIMUM: dict[str, tuple[int, Function]] = {
    "exp": (1, lambda u: np.exp(u[0])),
    "exp and parabola": (2, lambda u: np.exp(u[0]) + (u[1] - 1) ** 2),
    "oblique exp": (2, lambda u: np.exp(u[0] + u[1]) + (u[0] - u[1]) ** 2),
    "arctan": (1, lambda u: np.arctan(u[0])),
    "cubic": (2, lambda u: u[0] ** 3 + u[1] ** 2),
    "hyperbola": (2, lambda u: (u[0] * u[1] - 1) ** 2 + u[0] ** 2),
    "curved exp": (2, lambda u: (u[1] - u[0] ** 2) ** 2 + np.exp(-u[0])),
    "separable": (2, lambda u: np.sum(np.logaddexp(0, -np.sign(T - 1) * (u[0] * T + u[1])))),
}
PROBLEMS = WITH_MINIMUM | WITHOUT_MINIMUM


def judge_problem(seed: int) -> tuple[str, str]:
    """Return "right", "missed" or "false success", and a description of the run."""
    rng = np.random.default_rng(seed)
    name = list(PROBLEMS)[seed % len(PROBLEMS)]
    size, function = PROBLEMS[name]
    dtype = np.float32 if rng.random() < 0.2 else np.float64
    units = 10 ** (rng.uniform(-8, 8, size) * rng.choice([0, 0.3, 1]))
    shift = units * rng.choice([0, 0, 1e3, 1e6])
    scale, offset = 10 ** (rng.uniform(-20, 20) * rng.integers(2)), rng.choice([0, 0, 1, 1e6])
    start = rng.normal(size=size) * rng.choice([0, 1, 1, 2])
    low, high = np.full(size, -np.inf), np.full(size, np.inf)
    if name in WITH_MINIMUM and rng.random() < 0.3:
        low, high = start - rng.uniform(0, 2, size), start + rng.uniform(0, 2, size)
    is_traced = dtype is np.float64 and rng.random() < 0.5

    def evaluate(x: np.ndarray) -> Any:
        u = (x - shift) / units
        if is_traced:
            return scale * (function(u) + offset)
        return scale * (float(dtype(function(u.astype(dtype)))) + offset)

    bounds = np.column_stack([low * units + shift, high * units + shift])
    result = minimize(evaluate, start * units + shift, bounds=bounds)
    u = np.clip((result.x - shift) / units, low, high)
    description = (
        f"seed {seed}, {name}, {dtype.__name__}, {result.derivatives}, offset {offset:g}, "
        f"{result.nfev} calls, u = {u[:4]}: {result.message}"
    )
    if name in WITHOUT_MINIMUM:
        return "false success" if result.success else "right", description
    if not result.success:
        return "missed", description
    # Half of a unit in each variable, so that another local minimum does not count.
    box = optimize.Bounds(np.maximum(low, u - 0.5), np.minimum(high, u + 0.5))
    methods: Any = ("L-BFGS-B", "Nelder-Mead" if size < 10 else "SLSQP")
    lowest = min(optimize.minimize(function, u, method=m, bounds=box).fun for m in methods)
    tolerance = (1e-4 if dtype is np.float32 else 1e-5) * (1 + abs(lowest))
    excess = function(u) - lowest
    return "false success" if excess > tolerance else "right", f"{description} (+{excess:.1e})"


if __name__ == "__main__":
    verdicts: Counter[str] = Counter()
    for seed in range(*map(int, sys.argv[1:] or ["1000"])):
        verdict, description = judge_problem(seed)
        verdicts[verdict] += 1
        if verdict != "right":
            print(f"{verdict}: {description}", flush=True)
    print(dict(verdicts))
