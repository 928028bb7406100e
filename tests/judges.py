"""Independent solvers for an `AwkwardProblem`, and the verdict on a fit.

Every judge returns parameters, whose objective is evaluated here. So a judge that fails gives a
weak upper bound on the optimum, never a false one.
"""

import math
import time
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from oracles import (
    EPSILON,
    LOSSES,
    NONSMOOTH_LOSSES,
    ConicProgram,
    create_quantile_loss,
    solve_conic,
)
from scipy import optimize, sparse, special
from sklearn import linear_model

from steepest.errors import StopReason

DERIVATIVES = {
    "squared_error": lambda y, z: z - y,
    "mse": lambda y, z: 2 * (z - y),
    "huber": lambda y, z: np.clip(z - y, -EPSILON, EPSILON),
    "squared_epsilon_insensitive": lambda y, z: 2 * (z - y - np.clip(z - y, -EPSILON, EPSILON)),
    "poisson": lambda y, z: np.exp(z) - y,
    "gamma": lambda y, z: 1 - y * np.exp(-z),
    "tweedie": lambda y, z: np.exp(z / 2) - y * np.exp(-z / 2),
    "log_loss": lambda y, z: -y * special.expit(-y * z),
    "squared_hinge": lambda y, z: -2 * y * np.maximum(1 - y * z, 0),
    "modified_huber": lambda y, z: -2 * y * np.clip(1 - y * z, 0, 2),
}
CONIC_TIME_LIMIT_SECONDS = 10
MAX_CONIC_ROWS = 5000
MAX_LBFGS_ITERATIONS = 300
MAX_FAST_SECONDS = 1.0


class Reference(NamedTuple):
    """The objective and the CPU seconds of each judge, and whether a minimiser exists."""

    results: dict[str, tuple[float, float]]
    has_optimum: bool | None  # None if the linear program failed


class ReferenceObjective:
    """The objective of parameters with one row for each output, and the intercept last."""

    def __init__(self, problem):
        self.problem, options, y = problem, problem.options, problem.y[:, None]
        self.loss, self.X = options["loss"], problem.X
        self.formulas = LOSSES[self.loss]
        if self.loss == "quantile":
            self.formulas = create_quantile_loss(options["quantile"])
        count = problem.class_count
        self.is_softmax = self.loss == "log_loss" and count > 2 and "multi_class" not in options
        self.targets = np.where(y == np.arange(count)[count == 2 :], 1.0, -1.0) if count else y
        weights = problem.repeats * (1.0 if problem.weights is None else problem.weights)
        self.weights = weights / weights.sum()
        self.offset = 0 * y if problem.offset is None else problem.offset[:, None]
        ratio = {"l2": 0, "l1": 1}.get(options["penalty"], 0.15)
        self.l2, self.l1 = (options.get("alpha", 0) * part for part in (1 - ratio, ratio))
        self.fit_intercept, self.is_positive = (
            options.get("fit_intercept", True),
            "positive" in options,
        )
        self.shape = self.targets.shape[1], self.X.shape[1] + 1

    def compute_scores(self, params):
        return self.X @ params[:, :-1].T + params[:, -1] + self.offset

    def compute_losses(self, scores):
        if self.is_softmax:
            return special.logsumexp(scores - scores[self.targets > 0][:, None], axis=1)
        return self.formulas[0](self.targets, scores).sum(axis=1)

    def compute_derivatives(self, scores):
        if self.is_softmax:
            return special.softmax(scores, axis=1) - (self.targets > 0)
        return DERIVATIVES[self.loss](self.targets, scores)

    def compute_value(self, params, row_mask=True):
        coef, losses = params[:, :-1], self.compute_losses(self.compute_scores(params))
        value = np.sum(self.weights * losses, where=(self.weights > 0) & row_mask)
        value += self.l2 / 2 * np.sum(coef**2) + self.l1 * np.abs(coef).sum()
        return float(value) if np.isfinite(value) else math.inf

    def compute_rounding_error(self, params):
        """Return the change in the objective from the rounding errors of the scores."""
        scores, value = self.compute_scores(params), self.compute_value(params)
        errors = 4e-16 * (abs(self.X) @ np.abs(params[:, :-1]).T + np.abs(params[:, -1]))
        losses = [self.compute_losses(scores + sign * errors) for sign in (0, 1, -1)]
        changes = np.maximum(losses[1], losses[2]) - losses[0]
        return 1e-14 * value + float(np.sum(self.weights * changes, where=self.weights > 0))


def solve_with_clarabel(objective):
    """A huge target is replaced by a large one, which leaves the minimiser unchanged."""
    if objective.is_softmax or len(objective.weights) > MAX_CONIC_ROWS:
        return None
    targets, mask, X = objective.targets.copy(), objective.problem.outlier_mask, objective.X
    targets[mask] = np.sign(targets[mask]) * 1e3 * np.abs(targets[~mask]).max()
    shift = np.zeros(X.shape[1])
    if objective.fit_intercept and not sparse.issparse(X):
        X = X - (shift := np.median(X, axis=0))
    vectors, params = (objective.weights, objective.offset[:, 0]), []
    penalty, constraints = (
        (objective.l2, objective.l1),
        (objective.fit_intercept, objective.is_positive),
    )
    for target in targets.T:
        program, formulate_loss = ConicProgram(CONIC_TIME_LIMIT_SECONDS), objective.formulas[1]
        coef, intercept = solve_conic(
            program, formulate_loss, X, target, *vectors, penalty, constraints
        )
        params.append(np.r_[coef, intercept - coef @ shift])
    return np.array(params)


def solve_with_lbfgs(objective, start=None):
    """Run L-BFGS-B on columns in robust units. The change from `start` is split by sign for L1."""
    if objective.loss not in DERIVATIVES:
        return None
    X, shape, l1 = objective.X, objective.shape, objective.l1
    shift, scale = np.zeros(X.shape[1]), np.ones(X.shape[1])
    if sparse.issparse(X):
        scale = 1 / np.maximum(np.sqrt(X.power(2).mean(axis=0)), 1e-2)
    else:
        shift = np.median(X, axis=0) * objective.fit_intercept
        spread = np.quantile(np.abs(X - shift), 0.9, axis=0)
        scale = 1 / np.where(spread > 0, spread, 1.0)
    signs = np.array([1.0, -1.0] if l1 and not objective.is_positive else [1.0])[:, None, None]

    def convert_to_params(x):
        params = (signs * x.reshape(-1, *shape)).sum(axis=0) * np.append(scale, 1)
        params[:, -1] -= params[:, :-1] @ shift
        return params

    def evaluate_with_gradient(x):
        params, parts = convert_to_params(x), x.reshape(-1, *shape)[..., :-1]
        scores, coef = objective.compute_scores(params), params[:, :-1]
        terms = objective.weights[:, None] * objective.compute_derivatives(scores)
        gradient = (X.T @ terms).T - terms.sum(axis=0)[:, None] * shift + objective.l2 * coef
        gradient = signs * np.column_stack([gradient * scale, terms.sum(axis=0)])
        gradient[..., :-1] += l1 * scale
        value = objective.weights @ objective.compute_losses(scores)
        value += objective.l2 / 2 * np.sum(coef**2) + l1 * np.sum(parts * scale)
        return value, gradient.ravel()

    x = np.zeros(shape) if start is None else start / np.append(scale, 1)
    x[:, -1] += 0 if start is None else start[:, :-1] @ shift
    x = np.maximum(signs * x, 0) if len(signs) > 1 else x[None]
    lower, upper = np.full(x.shape, -np.inf), np.full(x.shape, np.inf)
    lower[..., :-1] = 0 if l1 or objective.is_positive else -np.inf
    if not objective.fit_intercept:
        lower[..., -1] = upper[..., -1] = 0
    bounds = optimize.Bounds(lower.ravel(), upper.ravel())
    options = {
        "maxiter": MAX_LBFGS_ITERATIONS // (1 if start is None else 6),
        "ftol": 1e-13,
        "gtol": 0,
    }
    arguments = {"jac": True, "method": "L-BFGS-B", "bounds": bounds, "options": options}
    return convert_to_params(optimize.minimize(evaluate_with_gradient, x.ravel(), **arguments).x)


def solve_with_scikit_learn(objective):
    problem, l2, l1 = objective.problem, objective.l2, objective.l1
    X, y, weights = objective.X, problem.y, objective.weights * len(problem.y)
    if sparse.issparse(X):
        X = sparse.csr_array(
            (X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape
        )
    settings = {"fit_intercept": objective.fit_intercept, "tol": 1e-8}
    newton = settings | {
        "solver": "newton-cholesky" if X.shape[1] < 200 else "newton-cg",
        "max_iter": 50,
    }
    is_ridge = not (l1 or objective.is_positive or problem.offset is not None)
    if objective.loss in ("squared_error", "mse") and l1:
        alpha = (l1 + l2) / (2 if objective.loss == "mse" else 1)
        settings |= {"l1_ratio": l1 / (l1 + l2), "positive": objective.is_positive}
        model, y = linear_model.ElasticNet(alpha, **settings), y - objective.offset[:, 0]
    elif objective.loss == "log_loss" and is_ridge and "multi_class" not in problem.options:
        model = linear_model.LogisticRegression(alpha=l2 * len(y), **newton)
    elif objective.loss in ("poisson", "gamma", "tweedie") and is_ridge and X.shape[1] < 200:
        power = {"poisson": 1, "gamma": 2, "tweedie": 1.5}[objective.loss]
        model = linear_model.TweedieRegressor(power=power, alpha=l2, link="log", **newton)
    else:
        return None
    model.fit(X, y, sample_weight=weights)
    coef = np.atleast_2d(model.coef_)
    return np.column_stack([coef, np.broadcast_to(model.intercept_, len(coef))])


def check_optimum_exists(objective):
    """Search by linear programming for a direction along which no loss rises and some fall."""
    if objective.loss not in ("log_loss", "poisson", "tweedie") or objective.l1 or objective.l2:
        return True
    rows = np.flatnonzero(objective.weights)
    X, targets = objective.X[rows], objective.targets[rows]
    if objective.fit_intercept and not sparse.issparse(X):
        X = X - np.median(X, axis=0)
    A = sparse.hstack([sparse.csr_array(X), np.full((len(rows), 1), 1.0 * objective.fit_intercept)])
    columns = np.split(np.abs((A := A.tocsc()).data), A.indptr[1:-1])
    A = A * np.array([1 / np.median(c[c > 0]) if c.any() else 0 for c in columns])
    A = (A * (1 / np.maximum(abs(A).max(axis=1).toarray(), 1))[:, None]).tocsr()
    identity, is_movable = np.eye(count := targets.shape[1]), np.ones(targets.shape, bool)
    if objective.is_softmax:
        signs, is_movable = [1.0 * (targets > 0) - identity[k] for k in range(count)], targets < 0
    elif objective.loss == "log_loss":
        signs = [targets * identity[k] for k in range(count)]
    else:
        signs, is_movable = [-np.ones(targets.shape)], targets == 0
    blocks = [[A * sign[:, [k]] for k in range(count)] for sign in signs]
    margins, upper = sparse.block_array(blocks, format="csr"), 1.0 * is_movable.T.ravel()
    lower = np.tile(
        np.append(np.full(X.shape[1], 0 if objective.is_positive else -np.inf), -np.inf), count
    )
    constraints = optimize.LinearConstraint(margins, 0, upper)
    result = optimize.milp(
        -(upper @ margins),
        constraints=constraints,
        bounds=optimize.Bounds(lower),
        options={"time_limit": 5},
    )
    return None if result.status else bool(result.fun > -0.5)


def compute_reference(problem):
    objective, results = ReferenceObjective(problem), {}
    judges = {"Clarabel": solve_with_clarabel, "SciPy": solve_with_lbfgs}
    with warnings.catch_warnings(action="ignore"):
        for name, solve in (judges | {"scikit-learn": solve_with_scikit_learn}).items():
            start = time.process_time()
            with suppress(ValueError, np.linalg.LinAlgError):  # from an overflow inside the judge
                if (params := solve(objective)) is not None:
                    seconds = time.process_time() - start
                    results[name] = objective.compute_value(params), seconds
        return Reference(results, check_optimum_exists(objective))


def list_failures(problem, reference, fit, seconds=0.0):
    """Return the ways in which `fit`, which took `seconds`, breaks the documented promise."""
    objective, (reason, is_converged, gap, *_) = ReferenceObjective(problem), fit.termination
    with warnings.catch_warnings(action="ignore"):
        value = objective.compute_value(fit.params)
        values = [value, *(result[0] for result in reference.results.values())]
        if (polished := solve_with_lbfgs(objective, fit.params)) is not None:
            values.append(objective.compute_value(polished))
        rounding_error = objective.compute_rounding_error(fit.params)
        # The constant loss of a huge target is no part of the tolerance.
        scale = objective.compute_value(fit.params, ~problem.outlier_mask)
        null_losses = objective.compute_losses(np.zeros(objective.targets.shape))
    tolerance = (1e-3 if objective.loss in NONSMOOTH_LOSSES else 1e-4) * scale + rounding_error
    tolerance = max(tolerance, 1e-11 * np.median(null_losses[null_losses > 0].tolist() or [1]))
    excess, failures = value - min(values), {}
    if is_converged and excess > tolerance:
        failures["wrong"] = f"{excess:.1e} above the optimum, with a tolerance of {tolerance:.1e}"
    elif excess > gap + rounding_error + 1e-15:
        failures["wrong"] = f"{excess:.1e} above the optimum, with gap_={gap:.1e}"
    elif reference.has_optimum is False and reason is not StopReason.UNBOUNDED:
        failures["wrong"] = f"no optimum exists, but it reports {reason.name}"
    is_excused = not reference.has_optimum and reason is StopReason.UNBOUNDED
    if not (is_converged or is_excused or failures):
        failures["unconverged"] = f"{reason.name}, {excess:.1e} above {value:.1e}, gap_={gap:.1e}"
    times = [t for result, t in reference.results.values() if result <= min(values) + tolerance]
    if seconds > max(MAX_FAST_SECONDS, min(times, default=math.inf)):
        failures["slower"] = f"{seconds:.1f} s against {min(times):.1f} s"
    return failures
