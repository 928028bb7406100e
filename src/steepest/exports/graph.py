"""The expression graph of one row's prediction, which each export format prints.

A node's value is a vector of `width` numbers. A missing value is NaN, or NULL in SQL. An argument
of width 1 is broadcast to the width of the others.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from steepest.exports.levels import LevelMatcher
from steepest.features.definitions import SparseFeature
from steepest.kernels.rows import Array
from steepest.readers.columns import ValueFormat

type Operator = Literal[
    "add",  # of any number of arguments
    "subtract",
    "multiply",
    "divide",
    "minimum",  # these two are missing if their first argument is
    "maximum",
    "greater",  # these two, and `is_missing`, give 0 or 1
    "greater_equal",
    "floor",
    "exp",
    "sqrt",
    "log",  # of 0, it is `LOG_OF_ZERO`
    "is_missing",
    "impute",  # the second argument where the first is missing
    "mask",  # missing where the two arguments are equal, and otherwise the first
]
type Reduction = Literal["sum", "max", "argmax"]  # `argmax` is the first index of the maximum


@dataclass(frozen=True, eq=False)
class Node:
    arguments: tuple[Node, ...] = field(default=(), kw_only=True)
    width: int = field(default=1, kw_only=True)


@dataclass(frozen=True, eq=False)
class Constant(Node):
    values: Array  # integers for an index, and otherwise floats


@dataclass(frozen=True, eq=False)
class Number(Node):
    """A column's number, or that `element` of its list. Dates are days, and times are hours."""

    column: str
    value_format: ValueFormat
    is_required: bool
    element: int | None = None


@dataclass(frozen=True, eq=False)
class Level(Node):
    """The index that `matcher` gives a column's text."""

    column: str
    matcher: LevelMatcher


@dataclass(frozen=True, eq=False)
class SparseSum(Node):
    """The sum over a column's words or LIBSVM pairs of the value times the key's row of `table`."""

    column: str
    feature: SparseFeature
    table: Array


@dataclass(frozen=True, eq=False)
class Apply(Node):
    """An elementwise operation."""

    operator: Operator


@dataclass(frozen=True, eq=False)
class Reduce(Node):
    reduction: Reduction


@dataclass(frozen=True, eq=False)
class Select(Node):
    """One element of the argument."""

    index: int


@dataclass(frozen=True, eq=False)
class Stack(Node):
    """The vector of the arguments, each of width 1."""


@dataclass(frozen=True, eq=False)
class Dot(Node):
    """The product of the argument and `matrix`."""

    matrix: Array


@dataclass(frozen=True, eq=False)
class Lookup(Node):
    """The row of `table` whose index is the argument."""

    table: Array


@dataclass(frozen=True, eq=False)
class Search(Node):
    """The number of the increasing `bounds` that do not exceed the argument."""

    bounds: Array


@dataclass(frozen=True)
class Graph:
    """A model's inputs and outputs. With `labels`, `prediction` is an index into them."""

    inputs: Sequence[Number | Level | SparseSum]
    scores: Node
    prediction: Node
    probabilities: Node | None
    distance: Node | None  # from the predicted cluster's centre, unless an input is sparse
    labels: list[Any]
    class_names: list[str]  # the labels as `steepest predict` writes them
    missing_markers: frozenset[str]
    list_widths: dict[str, int]  # of the columns that hold lists
    is_estimator: bool  # the inputs are the columns of one matrix
    by_position: bool
    is_clustering: bool

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(node.column for node in self.inputs))

    @property
    def outputs(self) -> list[Node]:
        return [self.prediction, *filter(None, [self.probabilities])]

    def reject_sparse_inputs(self, format_name: str) -> None:
        for node in self.inputs:
            if isinstance(node, SparseSum):
                content = "LIBSVM pairs" if node.feature.words is None else "hashed text"
                raise ValueError(
                    f"{format_name} cannot express the {content} of the column {node.column!r}."
                    " Export to a .py file, or fit the model without that column."
                )


def create_constant(values: Any) -> Constant:
    return Constant(array := np.atleast_1d(values), width=len(array))


def apply_operator(operator: Operator, *arguments: Node | float) -> Apply:
    nodes = tuple(x if isinstance(x, Node) else create_constant(x) for x in arguments)
    return Apply(operator, arguments=nodes, width=max(node.width for node in nodes))


def reduce_vector(reduction: Reduction, vector: Node) -> Reduce:
    return Reduce(reduction, arguments=(vector,))


def stack_scalars(scalars: Sequence[Node]) -> Node:
    return Stack(arguments=tuple(scalars), width=len(scalars)) if scalars[1:] else scalars[0]


def look_up_row(table: Any, index: Node) -> Lookup:
    array = np.reshape(table, (len(table), -1))
    return Lookup(array, arguments=(index,), width=array.shape[1])


def sort_nodes(outputs: Iterable[Node], known: Iterable[Node] = ()) -> list[Node]:
    """Return the nodes that `outputs` need, each after its arguments, stopping at `known` ones."""
    visited, ordered = set(known), []

    def visit_node(node: Node) -> None:
        if node not in visited:
            visited.add(node)
            for argument in node.arguments:
                visit_node(argument)
            ordered.append(node)

    for output in outputs:
        visit_node(output)
    return ordered
