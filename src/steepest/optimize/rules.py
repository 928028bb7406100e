"""The update rule that a run's options select."""

from steepest.formulas.update_rules import UpdateRule, create_update_rule
from steepest.options.functions import MinimizeOptions
from steepest.options.linear import LinearOptions


def select_update_rule(options: LinearOptions | MinimizeOptions) -> UpdateRule:
    return create_update_rule(options.optimizer or "sgd", options.momentum, options.beta2)
