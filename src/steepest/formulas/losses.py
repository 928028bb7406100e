"""Loss functions of a target and a score, `x @ coef + intercept`. Binary targets are -1 or +1.

To add a loss, write its class, and add it to `build_loss` and to `LOSS_REGISTRY`.
"""

import math
from typing import NamedTuple, Protocol, TypeGuard, TypeIs

import numpy as np

from steepest.formulas.elementary import FloatArray, clip, exp, log, log1p
from steepest.formulas.jit import inline_function, inline_methods
from steepest.options.linear import LinearOptions

type Loss = ScalarLoss | SoftmaxLoss
# Piecewise linear if smoothing_parameter == 0; otherwise the Moreau envelope of that function.
type PiecewiseLoss = HingeLoss | PinballLoss
# The losses with a log link. Their second derivative also accepts arrays.
type DevianceLoss = PoissonLoss | GammaLoss | TweedieLoss
# For each row: the score at the breakpoint, the left derivative and the right derivative.
type Breakpoint = tuple[FloatArray, float | FloatArray, float | FloatArray]


class ScalarLoss(Protocol):
    """A loss of one score, with its first two derivatives with respect to that score."""

    def compute_value(self, target: float, score: float) -> float: ...
    def compute_derivative(self, target: float, score: float) -> float: ...
    def compute_second_derivative(self, target: float, score: float) -> float: ...


def is_piecewise(loss: Loss) -> TypeIs[PiecewiseLoss]:
    """Return whether `loss` has breakpoints, a convex conjugate and a smoothing parameter."""
    return isinstance(loss, (HingeLoss, PinballLoss))


def is_nonsmooth(loss: Loss) -> TypeGuard[PiecewiseLoss]:
    return is_piecewise(loss) and loss.smoothing_parameter == 0


def is_quadratic(loss: Loss) -> TypeGuard[SquaredLoss]:
    return isinstance(loss, SquaredLoss) and not loss.epsilon


@inline_function
def _shrink_residual(residual: float, epsilon: float) -> float:
    """Return sign(residual) * max(0, |residual| - epsilon)."""
    return residual - clip(residual, -epsilon, epsilon)


@inline_methods
class SquaredLoss(NamedTuple):
    """Squared epsilon-insensitive loss: factor * max(0, |score - target| - epsilon)^2."""

    factor: float
    epsilon: float = 0.0

    def compute_value(self, target: float, score: float) -> float:
        excess = _shrink_residual(score - target, self.epsilon)
        return self.factor * excess * excess

    def compute_derivative(self, target: float, score: float) -> float:
        return 2 * self.factor * _shrink_residual(score - target, self.epsilon)

    def compute_second_derivative(self, target: float, score: float) -> float:
        return 2 * self.factor if abs(score - target) >= self.epsilon else 0.0


@inline_methods
class PinballLoss(NamedTuple):
    """Epsilon-insensitive pinball loss: weight * max(0, |score - target| - epsilon).

    The weight is `left_weight` where score < target, and `right_weight` elsewhere.
    """

    left_weight: float
    right_weight: float
    epsilon: float = 0.0
    smoothing_parameter: float = 0.0

    def compute_value(self, target: float, score: float) -> float:
        dual = self.compute_derivative(target, score)
        excess = _shrink_residual(score - target, self.epsilon)
        return dual * (excess - self.smoothing_parameter * dual / 2)

    def compute_derivative(self, target: float, score: float) -> float:
        excess = _shrink_residual(score - target, self.epsilon)
        curvature = 1 / self.smoothing_parameter if self.smoothing_parameter > 0 else math.inf
        lower, upper = -self.left_weight, self.right_weight
        return 0.0 if excess == 0 else clip(excess * curvature, lower, upper)

    def compute_second_derivative(self, target: float, score: float) -> float:
        is_interior = -self.left_weight < self.compute_derivative(target, score) < self.right_weight
        is_curved = is_interior and abs(score - target) >= self.epsilon
        return 1 / self.smoothing_parameter if is_curved else 0.0

    def add_smoothing(self, increment: float) -> PinballLoss:
        smoothing_parameter = self.smoothing_parameter + increment
        return PinballLoss(self.left_weight, self.right_weight, self.epsilon, smoothing_parameter)

    def compute_conjugate[T: (float, FloatArray)](self, target: T, dual: T) -> T:
        return dual * (target + self.smoothing_parameter * dual / 2) + self.epsilon * abs(dual)

    def compute_breakpoint_distance(self, target: FloatArray, score: FloatArray) -> FloatArray:
        return abs(abs(score - target) - self.epsilon)

    def get_breakpoints(self, target: FloatArray) -> list[Breakpoint]:
        lower, upper = -self.left_weight, self.right_weight
        if not self.epsilon:
            return [(target, lower, upper)]
        return [(target - self.epsilon, lower, 0.0), (target + self.epsilon, 0.0, upper)]


@inline_methods
class HingeLoss(NamedTuple):
    """Hinge loss: slope * max(0, margin - target * score)."""

    margin: float
    smoothing_parameter: float = 0.0
    slope: float = 1.0

    def compute_value(self, target: float, score: float) -> float:
        dual = -target * self.compute_derivative(target, score)
        return dual * (self.margin - target * score - self.smoothing_parameter * dual / 2)

    def compute_derivative(self, target: float, score: float) -> float:
        slack, smoothing = self.margin - target * score, self.smoothing_parameter
        curvature = 1 / smoothing if smoothing > 0 else 0.0
        is_linear = slack >= smoothing * self.slope
        return -target * (self.slope if is_linear else max(slack, 0.0) * curvature)

    def compute_second_derivative(self, target: float, score: float) -> float:
        smoothing = self.smoothing_parameter
        return 1 / smoothing if 0 < self.margin - target * score < smoothing * self.slope else 0.0

    def add_smoothing(self, increment: float) -> HingeLoss:
        return HingeLoss(self.margin, self.smoothing_parameter + increment, self.slope)

    def compute_conjugate[T: (float, FloatArray)](self, target: T, dual: T) -> T:
        return dual * (target * self.margin + self.smoothing_parameter * dual / 2)

    def compute_breakpoint_distance(self, target: FloatArray, score: FloatArray) -> FloatArray:
        return abs(self.margin - target * score)

    def get_breakpoints(self, target: FloatArray) -> list[Breakpoint]:
        slopes = -target * self.slope
        return [(target * self.margin, np.minimum(slopes, 0), np.maximum(slopes, 0))]


@inline_methods
class SquaredHingeLoss(NamedTuple):
    """Squared hinge loss: max(0, 1 - target * score)^2, linear once the slack exceeds `limit`."""

    limit: float = math.inf

    def compute_value(self, target: float, score: float) -> float:
        slack = 1 - target * score
        clipped_slack = clip(slack, 0.0, self.limit)
        return clipped_slack * (2 * slack - clipped_slack)

    def compute_derivative(self, target: float, score: float) -> float:
        return -2 * target * clip(1 - target * score, 0.0, self.limit)

    def compute_second_derivative(self, target: float, score: float) -> float:
        return 2.0 if 0 < 1 - target * score < self.limit else 0.0

    def to_smoothed_hinge(self) -> HingeLoss:
        """Return the same function in the form that dual ascent takes."""
        return HingeLoss(1.0, 0.5, 2 * self.limit)


@inline_methods
class LogisticLoss(NamedTuple):
    """Logistic loss: log(1 + exp(-target * score)). Uses exp(-|score|) to avoid overflow."""

    class_count: int = 2

    def compute_value(self, target: float, score: float) -> float:
        margin = target * score
        return log1p(exp(-abs(score))) - (0.0 if margin > 0 else margin)

    def compute_derivative(self, target: float, score: float) -> float:
        odds = exp(-abs(score))
        return -target * (odds if target * score > 0 else 1.0) / (1 + odds)

    def compute_second_derivative(self, target: float, score: float) -> float:
        odds = exp(-abs(score))
        return odds / ((1 + odds) * (1 + odds))


@inline_methods
class PoissonLoss(NamedTuple):
    """Half the Poisson deviance of the mean exp(score)."""

    power: int = 1

    def compute_value(self, target: float, score: float) -> float:
        return exp(score) - target + target * (log(max(target, 1e-300)) - score)

    def compute_derivative(self, target: float, score: float) -> float:
        return exp(score) - target

    def compute_second_derivative[T: (float, FloatArray)](self, target: T, score: T) -> T:
        return exp(score)


@inline_methods
class GammaLoss(NamedTuple):
    """Half the gamma deviance of the mean exp(score)."""

    power: int = 2

    def compute_value(self, target: float, score: float) -> float:
        return score - log(target) + target * exp(-score) - 1

    def compute_derivative(self, target: float, score: float) -> float:
        return 1 - target * exp(-score)

    def compute_second_derivative[T: (float, FloatArray)](self, target: T, score: T) -> T:
        return target * exp(-score)


@inline_methods
class TweedieLoss(NamedTuple):
    """Half the Tweedie deviance of the mean exp(score), for 1 < power < 2.

    The factor `target > 0` prevents 0 * inf at a very negative score.
    """

    power: float

    def compute_value(self, target: float, score: float) -> float:
        a, b = 2 - self.power, 1 - self.power
        constant = exp(a * log(target)) / (a * b) if target > 0 else 0.0
        return constant + exp(a * score) / a - target * exp(b * score * (target > 0)) / b

    def compute_derivative(self, target: float, score: float) -> float:
        a, b = 2 - self.power, 1 - self.power
        return exp(a * score) - target * exp(b * score * (target > 0))

    def compute_second_derivative[T: (float, FloatArray)](self, target: T, score: T) -> T:
        a, b = 2 - self.power, 1 - self.power
        return a * exp(a * score) - b * target * exp(b * score * (target > 0))


class SoftmaxLoss(NamedTuple):
    """Multinomial logistic loss: -log(softmax(scores)[target]), with one score per class."""

    class_count: int


@inline_function
def compute_softmax(scores: FloatArray, class_count: int, out: FloatArray) -> None:
    """Write the softmax of each row of `scores`, a flattened row-major matrix, to `out`."""
    for start in range(0, len(scores), class_count):
        row, shifted = scores[start : start + class_count], out[start : start + class_count]
        max_score = row[0]
        for k in range(class_count):
            max_score = max(max_score, row[k])
        for k in range(class_count):
            shifted[k] = row[k] - max_score
    for k in range(len(scores)):
        out[k] = exp(out[k])
    for start in range(0, len(scores), class_count):
        probabilities, total = out[start : start + class_count], 0.0
        for k in range(class_count):
            total += probabilities[k]
        for k in range(class_count):
            probabilities[k] *= 1 / total


def build_loss(options: LinearOptions, class_count: int = 0) -> Loss:
    """Return the loss that `options` names, for `class_count` classes or 0 for a regression."""
    match options.loss:
        case "squared_error":
            return SquaredLoss(0.5)
        case "mse":
            return SquaredLoss(1.0)
        case "squared_epsilon_insensitive":
            return SquaredLoss(1.0, options.epsilon)
        case "huber":  # the Moreau envelope of epsilon * |residual|
            return PinballLoss(options.epsilon, options.epsilon, smoothing_parameter=1.0)
        case "epsilon_insensitive":
            return PinballLoss(1.0, 1.0, options.epsilon)
        case "absolute_error":
            return PinballLoss(1.0, 1.0)
        case "quantile":
            return PinballLoss(options.quantile, 1 - options.quantile)
        case "poisson" | "gamma" | "tweedie":
            power = {"poisson": 1, "gamma": 2}.get(options.loss, options.power)
            return (
                PoissonLoss() if power == 1 else GammaLoss() if power == 2 else TweedieLoss(power)
            )
        case "log_loss" if class_count > 2 and options.multi_class == "auto":
            return SoftmaxLoss(class_count)
        case "log_loss":
            return LogisticLoss()
        case "hinge":
            return HingeLoss(1.0)
        case "perceptron":
            return HingeLoss(0.0)
        case "squared_hinge":
            return SquaredHingeLoss()
        case "modified_huber":
            return SquaredHingeLoss(2.0)
    raise NotImplementedError(options.loss)
