"""A regularisation path, and the general solver of its points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from steepest.kernels.rows import Array
from steepest.linear.fitting import fit_linear
from steepest.linear.problem import Problem
from steepest.options.linear_fields import DEFAULT_TOL


class PathPoint(NamedTuple):
    params: Array
    gap: float
    converged: bool
    exact_loss: float | None = None  # the mean loss, if `params` are optimal up to rounding


@dataclass(frozen=True, eq=False)
class RegularizationPath:
    """The fits of one model for a sequence of penalty strengths.

    Attributes
    ----------
    alphas : ndarray of shape (a,)
        In decreasing order.
    coefs, intercepts : ndarrays of shapes (a, columns) and (a,)
        With more than two classes, a class axis follows the first.
    converged, gaps : ndarrays of shape (a,)
        Whether each fit is certified, and how far its objective may be above the optimum.
    l1_ratio : float
        The fraction of each alpha that is on the L1 term.
    cv_losses, cv_standard_errors : ndarrays of shape (a,), or None
        The estimated mean held-out loss, and its standard error. `compute_path` has neither.
    feature_names : list of str, or None
    """

    alphas: Array
    coefs: Array = field(repr=False)
    intercepts: Array = field(repr=False)
    converged: Array = field(repr=False)
    gaps: Array = field(repr=False)
    l1_ratio: float
    cv_losses: Array | None = None
    cv_standard_errors: Array | None = field(default=None, repr=False)
    feature_names: Sequence[str] | None = field(default=None, repr=False)

    @classmethod
    def from_points(
        cls, problem: Problem, alphas: Array, l1_fraction: float, points: Sequence[PathPoint]
    ) -> Self:
        params, gaps, converged, _ = zip(*points, strict=True)
        stacked = np.array(params)[:, 0] if len(params[0]) == 1 else np.array(params)
        arrays = stacked[..., :-1], stacked[..., -1], np.array(converged), np.array(gaps)
        return cls(alphas, *arrays, l1_fraction, feature_names=problem.term_names)


def reset_solver_options(problem: Problem) -> Problem:
    """Remove the options that truncate or observe a fit, which apply only to the final one."""
    options = replace(
        problem.options, solver="auto", max_iter=1000, early_stopping=False, verbose=0
    )
    options = replace(options, tol=options.tol or DEFAULT_TOL, init="zeros")
    return replace(problem, options=options, validation=None)


class PathSolver:
    """Solves `problem` for any penalty by `fit_linear`, warm-started from a nearby solution."""

    def __init__(self, problem: Problem, start: Array | None) -> None:
        self.problem, self.start = problem, start
        self.solutions: list[tuple[float, Array]] = []  # a search continues from either end

    def solve_alphas(self, alphas: Array, l1_fraction: float) -> list[PathPoint]:
        """Return a point for each of the decreasing `alphas`."""
        points = []
        for alpha in alphas:
            position = math.log(alpha or 1e-300)
            nearest = min(self.solutions, key=lambda s: abs(s[0] - position), default=None)
            points.append(
                self.solve_from(nearest[1] if nearest else self.start, alpha, l1_fraction)
            )
            self.solutions[1:] = [(position, points[-1].params)]
        return points

    def solve_from(self, start: Array | None, alpha: float, l1_fraction: float) -> PathPoint:
        fit = fit_linear(self.problem.fix_penalty(alpha, l1_fraction), start)
        return PathPoint(fit.params, float(fit.termination.gap), bool(fit.termination.converged))
