"""The graphs that map a linear model's scores to its predictions and probabilities."""

from steepest.exports.graph import Node, Select, apply_operator, reduce_vector, stack_scalars
from steepest.options.losses import LOSS_REGISTRY
from steepest.tables.model import TableModel

MAX_EXPONENT = 700.0  # its exponential is finite


def lower_decision(model: TableModel, scores: Node, probabilities: Node | None) -> Node:
    """Return a regression's prediction, or the index of a classifier's."""
    if not model.classes:
        return apply_operator("exp", scores) if LOSS_REGISTRY[model.loss].has_log_link else scores
    if scores.width > 1:
        return reduce_vector("argmax", scores)
    if model.threshold is None:
        return apply_operator("greater", scores, 0.0)
    value = Select(1, arguments=(probabilities,)) if probabilities else scores
    return apply_operator("greater_equal", value, model.threshold)


def lower_probabilities(model: TableModel, scores: Node) -> Node:
    """The graph of `compute_probabilities`."""
    if model.loss == "modified_huber":
        clipped = apply_operator("minimum", apply_operator("maximum", scores, -1.0), 1.0)
        values = apply_operator("divide", apply_operator("add", clipped, 1.0), 2.0)
        if scores.width == 1:
            return stack_scalars([apply_operator("subtract", 1.0, values), values])
        are_all_zero = apply_operator("greater_equal", 0.0, reduce_vector("max", values))
        return _normalize_vector(apply_operator("add", values, are_all_zero))
    negated = apply_operator("multiply", scores, -1.0)
    if scores.width == 1:
        return stack_scalars([_lower_reversed_sigmoid(scores), _lower_reversed_sigmoid(negated)])
    if model.one_versus_rest:  # log sigmoid(s) = min(s, 0) - log(1 + exp(-|s|))
        odds = apply_operator("exp", apply_operator("minimum", scores, negated))
        correction = apply_operator("log", apply_operator("add", odds, 1.0))
        scores = apply_operator("subtract", apply_operator("minimum", scores, 0.0), correction)
    shifted = apply_operator("subtract", scores, reduce_vector("max", scores))
    return _normalize_vector(apply_operator("exp", shifted))


def _lower_reversed_sigmoid(score: Node) -> Node:
    odds = apply_operator("exp", apply_operator("minimum", score, MAX_EXPONENT))
    return apply_operator("divide", 1.0, apply_operator("add", odds, 1.0))


def _normalize_vector(values: Node) -> Node:
    return apply_operator("divide", values, reduce_vector("sum", values))
