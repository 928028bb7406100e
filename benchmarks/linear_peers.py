"""The peers that solve a linear problem. Each is a job factory: it maps a tolerance to a job."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from joblib import cpu_count
from scipy import optimize, sparse
from sklearn import linear_model, svm
lazy from statsmodels.regression.quantile_regression import QuantReg

from benchmarks.objectives import EPSILON, QUANTILE, compute_huber_loss
from benchmarks.peers import build_estimator_job, create_remote_job, is_available, send_arrays

GLUM_FAMILIES = {
    "squared_error": "normal",
    "log_loss": "binomial",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie (1.5)",
}
MAX_HESSIAN_FLOPS = 4e10  # above this, one Newton step takes longer than any first-order peer


def select_peers(problem):
    """Return job factories by name, likely fastest first so that slower searches end early."""
    send_arrays(problem.X, problem.y)
    class_count = len(np.unique(problem.y)) if problem.loss == "log_loss" else 2
    row_count, column_count = problem.X.shape
    parameter_count = column_count * (class_count if class_count > 2 else 1)
    use_newton = parameter_count < 6000 and row_count * parameter_count**2 < MAX_HESSIAN_FLOPS
    peers = PEER_SELECTORS[problem.loss](problem, use_newton)
    if problem.loss in GLUM_FAMILIES and class_count == 2 and use_newton and is_available("glum"):
        peers["glum"] = _wrap_remote_estimator(
            "glum:GeneralizedLinearRegressor",
            "gradient_tol",
            family=GLUM_FAMILIES[problem.loss],
            alpha=problem.alpha,
            l1_ratio=problem.l1_ratio,
        )
    return peers


def _wrap_estimator(problem, estimator_class, tol_factor=1, **parameters):
    def fit(tol):
        return estimator_class(tol=tol_factor * tol, **parameters).fit(problem.X, problem.y)

    return lambda tol: partial(fit, tol)


def _wrap_remote_estimator(class_name, tol_name="tol", **parameters):
    create_job = partial(create_remote_job, build_estimator_job, class_name, **parameters)
    return lambda tol: create_job(**{tol_name: tol})


def _wrap_snap_ml(problem, class_name, **parameters):
    parameters |= {"regularizer": problem.sum_alpha, "fit_intercept": True, "n_jobs": cpu_count()}
    return _wrap_remote_estimator(f"snapml:{class_name}", **parameters)


def build_linear_model(weights):
    """Return a model from its coefficients followed by its intercept."""
    return SimpleNamespace(coef_=weights[:-1], intercept_=weights[-1])


def _select_least_squares_peers(problem, use_newton):
    if problem.l1_ratio:
        row_count, column_count = problem.X.shape
        elastic_net = _wrap_estimator(
            problem,
            linear_model.ElasticNet,
            alpha=problem.alpha,
            l1_ratio=problem.l1_ratio,
            max_iter=3000,
            precompute=use_newton and row_count > column_count,
        )
        return {"scikit-learn ElasticNet": elastic_net}
    peers, alpha = {}, problem.sum_alpha
    if use_newton and is_available("intelex"):
        peers["intelex Ridge"] = _wrap_remote_estimator("sklearnex.linear_model:Ridge", alpha=alpha)
    wrap_ridge = partial(_wrap_estimator, problem, linear_model.Ridge, alpha=alpha)
    return peers | {
        "scikit-learn Ridge": wrap_ridge(),
        "scikit-learn lsqr": wrap_ridge(solver="lsqr"),
    }


def _select_logistic_peers(problem, use_newton):
    penalty = {"alpha": problem.sum_alpha, "l1_ratio": problem.l1_ratio}
    wrap_solver = partial(_wrap_estimator, problem, linear_model.LogisticRegression, **penalty)
    if problem.l1_ratio:
        return {"liblinear": wrap_solver(solver="liblinear", intercept_scaling=100, max_iter=50)}
    peers = {}
    if sparse.issparse(problem.X) and is_available("Snap ML"):
        peers["Snap ML"] = _wrap_snap_ml(problem, "LogisticRegression")
    for solver in ["newton-cholesky"] * use_newton + ["lbfgs", "newton-cg"]:
        peers[f"scikit-learn {solver}"] = wrap_solver(solver=solver, max_iter=500)
    if is_available("intelex"):
        peers["intelex lbfgs"] = _wrap_remote_estimator(
            "sklearnex.linear_model:LogisticRegression",
            C=1 / problem.sum_alpha,
            l1_ratio=0,
            max_iter=500,
        )
    return peers


def _select_svc_peers(problem, use_newton):
    peers = {}
    if problem.loss == "hinge" and is_available("Snap ML"):
        peers["Snap ML"] = _wrap_snap_ml(problem, "SupportVectorMachine", max_iter=200)
    parameters = {"loss": problem.loss, "C": 1 / problem.sum_alpha, "max_iter": 2000}
    return peers | {"liblinear": _wrap_estimator(problem, svm.LinearSVC, 10, **parameters)}


def _select_svr_peers(problem, use_newton):
    liblinear = _wrap_estimator(
        problem,
        svm.LinearSVR,
        loss=problem.loss if problem.loss.startswith("squared") else "epsilon_insensitive",
        epsilon=0 if problem.loss == "absolute_error" else EPSILON,
        C=1 / problem.sum_alpha,
        intercept_scaling=10,
        max_iter=500,
    )
    return {"liblinear": liblinear}


def _select_glm_peers(problem, use_newton):
    estimator_class = {
        "poisson": linear_model.PoissonRegressor,
        "gamma": linear_model.GammaRegressor,
        "tweedie": partial(linear_model.TweedieRegressor, power=1.5, max_iter=300),
    }[problem.loss]
    wrap_solver = partial(_wrap_estimator, problem, estimator_class, alpha=problem.alpha)
    solvers = ["newton-cholesky"] * use_newton + ["lbfgs"]
    return {f"scikit-learn {solver}": wrap_solver(solver=solver) for solver in solvers}


def _select_huber_peers(problem, use_newton):
    """No library solves these losses exactly, so the peer is L-BFGS-B with an analytic gradient."""
    X, y, loss, alpha, _ = problem

    def compute_losses_and_derivatives(scores):
        if loss == "huber":
            return compute_huber_loss(scores - y, EPSILON), np.clip(scores - y, -EPSILON, EPSILON)
        violations = np.maximum(1 - (2 * y - 1) * scores, 0)
        return 2 * compute_huber_loss(violations, 2), 2 * (1 - 2 * y) * np.minimum(violations, 2)

    def compute_objective_and_gradient(weights):
        coef, intercept = weights[:-1], weights[-1]
        losses, derivatives = compute_losses_and_derivatives(X @ coef + intercept)
        gradient = np.append(derivatives @ X / len(y) + alpha * coef, derivatives.mean())
        return losses.mean() + alpha / 2 * coef @ coef, gradient

    def fit(tol):
        x0, options = np.zeros(X.shape[1] + 1), {"gtol": tol, "ftol": 0}
        result = optimize.minimize(
            compute_objective_and_gradient, x0, jac=True, method="L-BFGS-B", options=options
        )
        return build_linear_model(result.x)

    return {"SciPy L-BFGS-B": lambda tol: partial(fit, tol)}


def _select_quantile_peers(problem, use_newton):
    def fit(tol):
        design = np.column_stack([problem.X, np.ones(len(problem.y))])
        return build_linear_model(QuantReg(problem.y, design).fit(QUANTILE, p_tol=tol).params)

    return {"statsmodels": lambda tol: partial(fit, tol)} if is_available("statsmodels") else {}


PEER_SELECTORS = {
    "squared_error": _select_least_squares_peers,
    "log_loss": _select_logistic_peers,
    "quantile": _select_quantile_peers,
    "hinge": _select_svc_peers,
    "squared_hinge": _select_svc_peers,
    "absolute_error": _select_svr_peers,
    "epsilon_insensitive": _select_svr_peers,
    "squared_epsilon_insensitive": _select_svr_peers,
    "huber": _select_huber_peers,
    "modified_huber": _select_huber_peers,
    "poisson": _select_glm_peers,
    "gamma": _select_glm_peers,
    "tweedie": _select_glm_peers,
}
