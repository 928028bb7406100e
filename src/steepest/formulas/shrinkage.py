"""Shrinkage of an online regression towards the mean target, by its out-of-sample slope.

A model that has fitted noise predicts too far from the mean: the regression of new targets on its
predictions has a slope below 1 (Copas, 1983). Multiplying the model by that slope is optimal.
"""

import math
from typing import NamedTuple

from steepest.formulas.elementary import FloatArray
from steepest.formulas.jit import inline_function

# Indices into the state, which starts at zero. All are moving averages over the rows.
TARGET_INDEX, SQUARE_INDEX, PRODUCT_INDEX, VARIANCE_INDEX, REDUCTION_INDEX = range(5)
SHRINKAGE_STATE_SIZE = 5
MIN_FACTOR = 0.05  # the unshrunk score is recovered by division


class Shrinkage(NamedTuple):
    """The map from a score to `center + factor * (score - center)`."""

    factor: float
    center: float


@inline_function
def update_shrinkage(
    state: FloatArray, target: float, score: float, weight: float, mix: float, intercept: float
) -> Shrinkage:
    """Add a row, whose `score` is from the shrunk model and precedes its step.

    The slope is raised by its standard error, so that neither few rows nor an outlier lower it.
    `intercept` is 1 if the model has one, and else 0.
    """
    center, row_mix = state[TARGET_INDEX], min(mix * weight, 1.0)
    if not state[SQUARE_INDEX] > 0:  # the mean target is unknown
        center = intercept * target
    deviation = (score - center) / (1 - state[REDUCTION_INDEX])
    product, decay = deviation * (target - center - deviation), 1 - row_mix
    state[TARGET_INDEX] = center = center + row_mix * (intercept * target - center)
    state[SQUARE_INDEX] = decay * state[SQUARE_INDEX] + row_mix * deviation**2
    state[PRODUCT_INDEX] = decay * state[PRODUCT_INDEX] + row_mix * product
    state[VARIANCE_INDEX] = decay**2 * state[VARIANCE_INDEX] + (row_mix * product) ** 2
    excess, factor = state[PRODUCT_INDEX] + math.sqrt(state[VARIANCE_INDEX]), 1.0
    if excess < 0:
        factor = max(1 + excess / (state[SQUARE_INDEX] + 1e-300), MIN_FACTOR)
    state[REDUCTION_INDEX] += min(mix, 1.0) * (1 - factor - state[REDUCTION_INDEX])
    return Shrinkage(factor, center)
