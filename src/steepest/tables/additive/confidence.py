"""A common factor on the penalties of a classifier whose classes are nearly separable.

There, few rows have any curvature, so the Laplace approximation of the marginal likelihood is poor
and its penalties leave the probabilities underconfident. The factor is chosen by the approximate
leave-one-out loss (Rad and Maleki, 2020).
"""

import numpy as np

from steepest.formulas.losses import SoftmaxLoss
from steepest.kernels.rows import Array
from steepest.tables.additive.smoothness import WorkingModel

MIN_DEGREES_PER_CURVATURE = 0.5
STRENGTH_FACTOR, MAX_REDUCTIONS = 4.0, 6
MIN_GAIN = 0.25  # in the summed log loss; the gain must also exceed its standard error
MAX_SWEEPS = 6
MAX_CORRECTED_ROWS = 2000  # those of the largest losses


def relax_penalties(model: WorkingModel) -> None:
    degrees = model.degrees.sum() / len(model.coef)
    if not model.loss.is_logistic or degrees < MIN_DEGREES_PER_CURVATURE * model.total_curvature:
        return
    best = _estimate_held_out_losses(model)
    for _ in range(MAX_REDUCTIONS):
        state = model.strengths, model.coef.copy(), model.scores.copy()
        model.strengths = model.strengths / STRENGTH_FACTOR
        losses = _estimate_held_out_losses(model)
        if not np.sum(best - losses) > max(MIN_GAIN, np.linalg.norm(best - losses)):
            model.strengths, model.coef, model.scores = state
            model.grams.clear()
            return
        best = losses


def _estimate_held_out_losses(model: WorkingModel) -> Array:
    """Refit under the current penalties, and return each row's leave-one-out loss."""
    outputs, total = range(len(model.coef)), np.zeros(len(model.loss.weights))
    for _ in range(MAX_SWEEPS):
        if max(model.step_output(output)[1] for output in outputs) < 0.1:
            break
    # A row's pull on a softmax is resisted by the penalties of two classes in series.
    ridge_factor = 0.5 if isinstance(model.loss.loss, SoftmaxLoss) else 1.0
    for output in outputs:
        loss, scores = model.loss.fix_output(model.scores, output), model.scores[output].copy()
        derivatives, curvatures = loss.compute_derivatives(scores)
        rows = np.argsort(-np.abs(derivatives), kind="stable")[
            : MAX_CORRECTED_ROWS // min(len(outputs), 4)
        ]
        node_root = model.basis @ model.compute_root(output, ridge_factor=ridge_factor).T
        variances = np.sum((model.nodes[rows] @ node_root[:-1] + node_root[-1]) ** 2, axis=1)
        scores[rows] += (
            derivatives[rows] * variances / np.maximum(1 - curvatures[rows] * variances, 1e-3)
        )
        margins = (2 * loss.target - 1) * (scores + loss.offset)
        total += model.loss.weights * np.logaddexp(0, -margins) * ridge_factor
    return total
