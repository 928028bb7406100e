"""Stationarity at a nonsmooth point, by gradient sampling (Burke, Lewis and Overton 2005)."""

import numpy as np
from scipy.optimize import nnls

from steepest.functions.derivatives import DIFFERENCES, DifferentiableFunction

MAX_SAMPLES = 200


def sample_descent_direction(
    objective: DifferentiableFunction, x: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Estimate the steepest descent direction from the gradients within `steps` of `x`.

    It is zero at a minimum, where no gradient need be zero but a convex combination of them is.
    It is NaN if a sampled gradient is not finite.
    """
    box, rng = objective.box, np.random.default_rng(0)
    samples, step, slope = np.empty((0, len(x))), np.zeros(len(x)), -np.inf
    # A difference across a corner is no gradient, and a descent direction may run along a corner.
    jitter = 0.1 * steps * (objective.source == DIFFERENCES)
    for _ in range(min(4 * len(x) + 20, MAX_SAMPLES)):
        nearby = objective.evaluate(box.project_point(x + step + rng.uniform(-jitter, jitter)))
        if not nearby.is_finite:
            return np.full(len(x), np.nan)
        descent = box.project_direction(x - steps * np.sign(nearby.gradient), -nearby.gradient)
        if -descent @ step < slope / 2:
            break
        samples = np.vstack([samples, descent * steps])
        units = np.abs(samples).max(axis=0)
        units = np.maximum(units, 1e-3 * units.max()) if units.any() else np.ones(len(x))
        direction = _find_min_norm_point(samples / units)
        if np.linalg.norm(direction) <= 1e-5:
            return np.zeros(len(x))
        direction *= units.max() / units
        step = direction / np.abs(direction).max() * steps
        slope = -(samples @ (step / steps)).min()
    return step


def _find_min_norm_point(vertices: np.ndarray) -> np.ndarray:
    """Project the origin onto the convex hull of the rows of `vertices`."""
    system = np.vstack([np.nan_to_num(vertices.T), np.ones(len(vertices))])
    weights = nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=10_000)[0]
    return np.asarray(weights @ vertices / weights.sum())
