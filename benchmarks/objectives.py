"""Reference objectives, computed independently of every library that is benchmarked."""

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, xlogy


def _compute_log_loss(y, scores):
    if scores.shape[1] == 1:
        return np.logaddexp(0, (1 - 2 * y) * scores[:, 0])
    return logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]


def _compute_margins(y, scores):
    classes = np.arange(scores.shape[1]) + (scores.shape[1] == 1)
    return np.where(y[:, None] == classes, scores, -scores)


def compute_huber_loss(r, delta):
    return np.where(abs(r) < delta, r**2 / 2, delta * (abs(r) - delta / 2))


def _compute_tweedie_loss(y, z):  # half the deviance, at power 1.5
    return 2 * np.exp(z / 2) + 2 * y * np.exp(-z / 2) - 4 * np.sqrt(y)


EPSILON, QUANTILE = 0.1, 0.9
REGRESSION_LOSSES = {
    "squared_error": lambda y, z: (y - z) ** 2 / 2,
    "huber": lambda y, z: compute_huber_loss(z - y, EPSILON),
    "absolute_error": lambda y, z: abs(y - z),
    "quantile": lambda y, z: np.maximum(QUANTILE * (y - z), (1 - QUANTILE) * (z - y)),
    "epsilon_insensitive": lambda y, z: np.maximum(abs(y - z) - EPSILON, 0),
    "squared_epsilon_insensitive": lambda y, z: np.maximum(abs(y - z) - EPSILON, 0) ** 2,
    "poisson": lambda y, z: xlogy(y, y) - y * z - y + np.exp(z),
    "gamma": lambda y, z: z - np.log(y) + y * np.exp(-z) - 1,
    "tweedie": _compute_tweedie_loss,
}
CLASSIFICATION_LOSSES = {
    "log_loss": _compute_log_loss,
    "hinge": lambda y, z: np.maximum(1 - _compute_margins(y, z), 0).sum(axis=1),
    "squared_hinge": lambda y, z: (np.maximum(1 - _compute_margins(y, z), 0) ** 2).sum(axis=1),
    "modified_huber": lambda y, z: (
        2 * compute_huber_loss(np.maximum(1 - _compute_margins(y, z), 0), 2).sum(axis=1)
    ),
}
NONSMOOTH_LOSSES = "hinge", "absolute_error", "quantile", "epsilon_insensitive"


def compute_objective(X, y, model, loss, alpha=1e-4, l1_ratio=0):
    coef = np.atleast_2d(model.coef_).astype(float)
    scores = np.asarray(X @ coef.T) + np.ravel(model.intercept_)
    if loss in REGRESSION_LOSSES:
        losses = REGRESSION_LOSSES[loss](y, scores[:, 0])
    else:
        losses = CLASSIFICATION_LOSSES[loss](y, scores)
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * np.sum(coef**2) / 2
    return losses.mean() + alpha * penalty


def compute_inertia(X, model):
    """Return the sum of squared distances from each row to the center that it is labelled with."""
    centers, labels = model.cluster_centers_.astype(float), model.labels_
    if sparse.issparse(X):
        products = (X @ centers.T)[np.arange(len(labels)), labels]
        return np.sum(X.data**2) - 2 * products.sum() + np.sum(centers**2, axis=1)[labels].sum()
    return np.sum((X - centers[labels]) ** 2)


def format_log_losses(X, y, model, peer_model):
    objective, peer_objective = (
        compute_objective(X, y, m, "log_loss") for m in (model, peer_model)
    )
    return f"objective {objective:.4f} against {peer_objective:.4f}"
