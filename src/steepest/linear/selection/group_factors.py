"""Relative L2 penalties for groups of columns, by the update of Fellner and Schall.

A table's categories differ widely in relevance. Under one penalty, either the decisive category is
shrunk too much, or the levels of all the others fit noise.
"""

from dataclasses import replace

import numpy as np

from steepest.datasets.threads import limit_blas_threads
from steepest.kernels.rows import Array
from steepest.linear.fitting import fit_linear
from steepest.linear.problem import ColumnPenalties, Problem
from steepest.linear.selection.curvature import compute_column_degrees
from steepest.linear.selection.null_model import NullModel
from steepest.linear.selection.path import reset_solver_options

UPDATE_COUNT = 3
PRIOR_DEGREES = 1.0  # of freedom, with which a group's variance is drawn towards the pooled one


def estimate_group_factors(problem: Problem, groups: Array) -> ColumnPenalties:
    """Return the column penalties of `problem`, with each group's in inverse to its variance.

    `groups` has each column's group index, or -1 for a column that keeps its penalty. The grouped
    columns must be penalised alike, and not be standardised.
    """
    columns, mask, params = problem.penalty.columns, groups >= 0, None
    assert columns
    indices, problem = groups[mask], reset_solver_options(problem)
    with limit_blas_threads(), np.errstate(all="ignore"):
        null_model = NullModel(problem, False)
        objective, deviation = null_model.objective, null_model.moments.compute_deviation()
        for _ in range(UPDATE_COUNT):
            params = fit_linear(problem, params).params
            l2 = problem.scale_penalty(objective.scaling.scale, deviation).l2
            squares = np.bincount(indices, (params[:, :-1][:, mask] ** 2).sum(axis=0))
            degrees = np.bincount(indices, compute_column_degrees(objective, params, l2)[mask])
            if not (variance := squares.sum() / degrees.sum()) > 0:
                break
            factors = (degrees + PRIOR_DEGREES) / (squares / variance + PRIOR_DEGREES)
            columns = columns._replace(l2_factor=np.where(mask, factors[groups], columns.l2_factor))
            problem = replace(problem, penalty=problem.penalty._replace(columns=columns))
    return columns
