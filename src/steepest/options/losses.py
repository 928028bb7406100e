"""The names of the losses, and their properties that do not require evaluating them."""

import math
from typing import NamedTuple


class LossSpec(NamedTuple):
    supports_regression: bool = True
    supports_classification: bool = False
    parameter: str | None = None  # the option that parameterises the loss
    has_bounded_derivative: bool = False  # so an SGD step is bounded at any learning rate
    has_log_link: bool = False  # the prediction is exp(score)
    has_probabilities: bool = False

    def apply_link(self, prediction: float) -> float:
        return math.log(prediction or 1.0) if self.has_log_link else prediction


LOSS_REGISTRY = {
    "squared_error": LossSpec(True, True),
    "mse": LossSpec(),
    "squared_epsilon_insensitive": LossSpec(True, True, "epsilon"),
    "huber": LossSpec(True, True, "epsilon", has_bounded_derivative=True),
    "epsilon_insensitive": LossSpec(True, True, "epsilon", has_bounded_derivative=True),
    "absolute_error": LossSpec(has_bounded_derivative=True),
    "quantile": LossSpec(parameter="quantile", has_bounded_derivative=True),
    "poisson": LossSpec(has_log_link=True),
    "gamma": LossSpec(has_log_link=True),
    "tweedie": LossSpec(parameter="power", has_log_link=True),
    "log_loss": LossSpec(False, True, has_bounded_derivative=True, has_probabilities=True),
    "hinge": LossSpec(False, True, has_bounded_derivative=True),
    "perceptron": LossSpec(False, True, has_bounded_derivative=True),
    "squared_hinge": LossSpec(False, True),
    "modified_huber": LossSpec(False, True, has_bounded_derivative=True, has_probabilities=True),
}


def list_losses(is_classification: bool) -> list[str]:
    return [
        name
        for name, spec in LOSS_REGISTRY.items()
        if (spec.supports_classification if is_classification else spec.supports_regression)
    ]
