"""Reference objective and optimum, computed independently of Steepest's solvers."""

import clarabel
import numpy as np
from scipy import sparse
from scipy.special import logsumexp, xlogy

from steepest import SGDClassifier, SGDRegressor

EPSILON, QUANTILE, POWER = 0.1, 0.3, 1.5
SOLVER_TOLERANCE = 1e-10
MAX_VARIABLE_COUNT = 2**17


class Affine:
    """The vector `matrix @ x + constant`, where `x` holds the variables of a `ConicProgram`."""

    __array_ufunc__ = None  # NumPy operands defer to the reflected operators

    def __init__(self, matrix, constant=0.0):
        self.matrix = sparse.csr_array(matrix)
        self.size = matrix.shape[0]
        self.constant = np.broadcast_to(constant, self.size)

    def __add__(self, other):
        if isinstance(other, Affine):
            return Affine(self.matrix + other.matrix, self.constant + other.constant)
        return Affine(self.matrix, self.constant + other)

    def __mul__(self, factor):
        return Affine(self.matrix * np.reshape(factor, (-1, 1)), self.constant * factor)

    def __rmatmul__(self, matrix):
        return Affine(sparse.csr_array(matrix) @ self.matrix, matrix @ self.constant)

    def __neg__(self):
        return self * -1.0

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


class ConicProgram:
    """A quadratic objective with zero, nonnegative and exponential cone constraints.

    Each `bound_*` method returns epigraph variables: upper bounds on a convex function, which are
    tight at the optimum if the objective increases with them. Every `Affine` has
    `MAX_VARIABLE_COUNT` columns, and `solve_for` drops the unused ones.
    """

    def __init__(self, time_limit=None):
        """With a `time_limit` in seconds, the last iterate is returned whatever its status."""
        self.variable_count, self.time_limit = 0, time_limit
        self.constraints, self.cones = [], []
        self.linear_cost, self.hessian_diagonal = np.zeros((2, MAX_VARIABLE_COUNT))

    def add_variables(self, count):
        matrix = sparse.eye_array(count, MAX_VARIABLE_COUNT, k=self.variable_count, format="csr")
        self.variable_count += count
        assert self.variable_count <= MAX_VARIABLE_COUNT, "MAX_VARIABLE_COUNT is too small"
        return Affine(matrix)

    def add_alias(self, expression):
        """Return new variables that are constrained to equal `expression`."""
        variables = self.add_variables(expression.size)
        self.constraints.append(expression - variables)
        self.cones.append(clarabel.ZeroConeT(expression.size))
        return variables

    def require_nonnegative(self, expression):
        self.constraints.append(expression)
        self.cones.append(clarabel.NonnegativeConeT(expression.size))

    def bound_max(self, *expressions):
        bound = self.add_variables(expressions[0].size)
        for expression in expressions:
            self.require_nonnegative(bound - expression)
        return bound

    def bound_exp(self, exponent):
        """Constrain each triple (exponent, 1, bound) to the exponential cone."""
        bound = self.add_variables(exponent.size)
        triples = exponent, 0 * bound + 1, bound
        order = np.arange(3 * bound.size).reshape(3, -1).T.ravel()
        matrix = sparse.vstack([entry.matrix for entry in triples], format="csr")
        constant = np.concatenate([entry.constant for entry in triples])
        self.constraints.append(Affine(matrix[order], constant[order]))
        self.cones += [clarabel.ExponentialConeT()] * bound.size
        return bound

    def bound_softplus(self, exponent):
        """log(1 + exp(exponent)) <= bound, as exp(-bound) + exp(exponent - bound) <= 1."""
        bound = self.add_variables(exponent.size)
        self.require_nonnegative(1 - self.bound_exp(-bound) - self.bound_exp(exponent - bound))
        return bound

    def add_cost(self, weights, linear=None, squared=None):
        """Add `sum(weights * (linear + squared**2))` to the objective, up to a constant."""
        if linear is not None:
            self.linear_cost += (weights * linear).matrix.sum(axis=0)
        if squared is not None:
            self.hessian_diagonal += (2 * weights * self.add_alias(squared)).matrix.sum(axis=0)

    def solve_for(self, *expressions):
        """Minimize the objective, and return the value of each expression at the solution."""
        used = slice(self.variable_count)
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        settings.time_limit = self.time_limit or np.inf
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = SOLVER_TOLERANCE
        solution = clarabel.DefaultSolver(
            sparse.diags_array(self.hessian_diagonal[used], format="csc"),
            self.linear_cost[used],
            -sparse.vstack([entry.matrix for entry in self.constraints])[:, used].tocsc(),
            np.concatenate([entry.constant for entry in self.constraints]),
            self.cones,
            settings,
        ).solve()
        # The objective at an `AlmostSolved` point is still an upper bound on the optimum.
        is_solved = str(solution.status) in ("Solved", "AlmostSolved")
        assert is_solved or self.time_limit, f"status={solution.status}"
        return [entry.matrix[:, used] @ solution.x + entry.constant for entry in expressions]


def _formulate_huber(program, y, z):
    """The minimum over `inner` of inner**2 / 2 + EPSILON * |z - y - inner|."""
    inner = program.add_variables(z.size)
    excess = z - y - inner
    return {"linear": EPSILON * program.bound_max(excess, -excess), "squared": 0.5**0.5 * inner}


def _formulate_modified_huber(program, y, z):
    """The minimum over `inner` of inner**2 + 4 * max(1 - y * z - inner, 0)."""
    inner = program.add_variables(z.size)
    return {"linear": 4 * program.bound_max(1 - y * z - inner, 0 * z), "squared": inner}


def create_quantile_loss(level):
    return (
        lambda y, z: np.maximum(level * (y - z), (1 - level) * (z - y)),
        lambda program, y, z: {"linear": program.bound_max(level * (y - z), (1 - level) * (z - y))},
    )


# Each loss of target `y` and score `z`, as a NumPy function and as a conic formulation. The
# formulation returns the `linear` and `squared` arguments of `ConicProgram.add_cost`.
REGRESSION_LOSSES = {
    "squared_error": (
        lambda y, z: (z - y) ** 2 / 2,
        lambda program, y, z: {"squared": 0.5**0.5 * (z - y)},
    ),
    "mse": (lambda y, z: (z - y) ** 2, lambda program, y, z: {"squared": z - y}),
    "huber": (
        lambda y, z: np.where(
            abs(z - y) < EPSILON, (z - y) ** 2 / 2, EPSILON * (abs(z - y) - EPSILON / 2)
        ),
        _formulate_huber,
    ),
    "epsilon_insensitive": (
        lambda y, z: np.maximum(abs(z - y) - EPSILON, 0),
        lambda program, y, z: {
            "linear": program.bound_max(z - y - EPSILON, y - z - EPSILON, 0 * z)
        },
    ),
    "squared_epsilon_insensitive": (
        lambda y, z: np.maximum(abs(z - y) - EPSILON, 0) ** 2,
        lambda program, y, z: {"squared": program.bound_max(z - y - EPSILON, y - z - EPSILON)},
    ),
    "absolute_error": (
        lambda y, z: abs(z - y),
        lambda program, y, z: {"linear": program.bound_max(z - y, y - z)},
    ),
    "quantile": create_quantile_loss(QUANTILE),
    "poisson": (
        lambda y, z: np.exp(z) - y * z + xlogy(y, y) - y,
        lambda program, y, z: {"linear": program.bound_exp(z) - y * z},
    ),
    "gamma": (
        lambda y, z: z + y * np.exp(-z) - np.log(y) - 1,
        lambda program, y, z: {"linear": z + program.bound_exp(np.log(y) - z)},
    ),
    "tweedie": (
        lambda y, z: 2 * np.exp(z / 2) + 2 * y * np.exp(-z / 2) - 4 * np.sqrt(y),
        lambda program, y, z: {
            "linear": 2 * program.bound_exp(0.5 * z) + 2 * y * program.bound_exp(-0.5 * z)
        },
    ),
}
CLASSIFICATION_LOSSES = {
    "log_loss": (
        lambda y, z: np.logaddexp(0, -y * z),
        lambda program, y, z: {"linear": program.bound_softplus(-y * z)},
    ),
    "hinge": (
        lambda y, z: np.maximum(1 - y * z, 0),
        lambda program, y, z: {"linear": program.bound_max(1 - y * z, 0 * z)},
    ),
    "squared_hinge": (
        lambda y, z: np.maximum(1 - y * z, 0) ** 2,
        lambda program, y, z: {"squared": program.bound_max(1 - y * z)},
    ),
    "modified_huber": (
        lambda y, z: np.where(y * z < -1, -4 * y * z, np.maximum(1 - y * z, 0) ** 2),
        _formulate_modified_huber,
    ),
}
LOSSES = REGRESSION_LOSSES | CLASSIFICATION_LOSSES
NONSMOOTH_LOSSES = {"hinge", "epsilon_insensitive", "absolute_error", "quantile"}
PENALTIES = {
    "l2": {"alpha": 1e-2},
    "none": {"penalty": None},
    "l1": {"penalty": "l1", "alpha": 1e-2},
    "elasticnet": {"penalty": "elasticnet", "alpha": 2e-2, "l1_ratio": 0.5},
    "positive": {"alpha": 1e-2, "positive": True},
}


def create_estimator(loss, **settings):
    if loss in CLASSIFICATION_LOSSES:
        return SGDClassifier(loss, **{"random_state": 0} | settings)
    loss_parameters = {"quantile": QUANTILE} if loss == "quantile" else {}
    return SGDRegressor(loss, **{"random_state": 0} | loss_parameters | settings)


def make_raw_table(loss, rows, columns, seed=0, density=1.0):
    """Return correlated, unscaled `X` (shifted if `density` is 1) and a valid `y` for `loss`."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + rng.standard_normal((rows, 1))
    X *= rng.random(X.shape) < density
    scores = X @ (rng.standard_normal(columns) * (rng.random(columns) < 0.7))
    scores /= scores.std()
    X = X * 10 ** rng.uniform(-1, 1.5, columns) + (density == 1) * rng.uniform(0, 50, columns)
    if loss in CLASSIFICATION_LOSSES:
        return X, (2 * scores + rng.logistic(size=rows) > 0).astype(int)
    if loss in ("poisson", "tweedie"):
        return X, rng.poisson(np.exp(1 + scores / 2)).astype(float)
    if loss == "gamma":
        return X, rng.gamma(3, 50 * np.exp(scores / 2))
    return X, 20 + 3 * scores + rng.standard_t(4, rows)


def _get_penalty_strengths(model):
    if model.penalty is None:
        return 0, 0
    ratio = {"l2": 0, "l1": 1}.get(model.penalty, model.l1_ratio)
    return model.alpha * (1 - ratio), model.alpha * ratio


def compute_objective(model, X, y, weights=None, offset=0, params=None):
    """Return `model`'s objective at `params=(coef, intercept)`, by default its fitted ones."""
    coef, intercept = params or (model.coef_, model.intercept_)
    coef = np.atleast_2d(coef)
    scores = X @ coef.T + intercept
    if model.loss == "log_loss" and len(coef) > 1 and model.multi_class == "auto":
        label_scores = scores[np.arange(len(y)), np.unique(y, return_inverse=True)[1]]
        losses = logsumexp(scores, axis=1) - label_scores
    elif isinstance(model, SGDClassifier):
        signs = np.where(np.asarray(y)[:, None] == np.unique(y)[-len(coef) :], 1, -1)
        losses = LOSSES[model.loss][0](signs, scores + np.reshape(offset, (-1, 1))).sum(axis=1)
    else:
        losses = LOSSES[model.loss][0](y, scores[:, 0] + offset)
    l2, l1 = _get_penalty_strengths(model)
    return np.average(losses, weights=weights) + l2 / 2 * np.sum(coef**2) + l1 * abs(coef).sum()


def compute_optimum(model, X, y, weights=None, offset=0):
    """Return the objective at Clarabel's solution, for regression or binary classification."""
    target = np.where(y == np.max(y), 1, -1) if isinstance(model, SGDClassifier) else y
    constraints = model.fit_intercept, model.positive
    loss, penalty = LOSSES[model.loss][1], _get_penalty_strengths(model)
    params = solve_conic(ConicProgram(), loss, X, target, weights, offset, penalty, constraints)
    return compute_objective(model, X, y, weights, offset, params)


def solve_conic(program, formulate_loss, X, target, weights, offset, penalty, constraints):
    """Return the coefficients and the intercept at Clarabel's solution."""
    (l2, l1), (fit_intercept, is_positive), row_count = penalty, constraints, len(target)
    scale = np.sqrt(np.ravel((X.power(2) if sparse.issparse(X) else X**2).mean(axis=0))) + 1e-12
    row_weights = np.ones(row_count) if weights is None else weights / np.mean(weights)

    # The variables are the coefficients of unit-RMS columns, and the cost is row_count * objective.
    scaled_coef = program.add_variables(X.shape[1])
    coef = scaled_coef * np.where(scale > 1e-12, 1 / scale, 1.0)
    intercept = program.add_variables(1) * float(fit_intercept)
    scores = program.add_alias(X @ coef + np.ones((row_count, 1)) @ intercept + offset)
    program.add_cost(row_weights, **formulate_loss(program, target, scores))
    if l2:
        program.add_cost(row_count * l2 / 2, squared=coef)
    if l1:
        program.add_cost(row_count * l1, linear=program.bound_max(coef, -coef))
    if is_positive:
        program.require_nonnegative(scaled_coef)
    coef, intercept = program.solve_for(coef, intercept)
    return np.maximum(coef, 0) if is_positive else coef, intercept


def assert_optimal(model, X, y, weights=None, offset=0, rel_tol=None):
    rel_tol = rel_tol or (1e-3 if model.loss in NONSMOOTH_LOSSES else 1e-4)
    expected = compute_optimum(model, X, y, weights, offset)
    actual = compute_objective(model, X, y, weights, offset)
    assert model.converged_
    assert expected * (1 - 1e-4) <= actual <= expected * (1 + rel_tol)
