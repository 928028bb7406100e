"""Printing of a graph as one SELECT statement.

A value that is used more than once is computed in an earlier layer of the query. Sums and lookups
are trees, so that the depth of an expression is logarithmic in the number of terms.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import batched
from typing import NamedTuple

from steepest.errors import warn_caller
from steepest.exports import graph as nodes
from steepest.exports.graph import Graph, Node, Operator, sort_nodes
from steepest.exports.levels import UNSEEN
from steepest.exports.sql_dialects import DIALECTS, SOURCE, Dialect, format_case
from steepest.features.offsets import LOG_OF_ZERO
from steepest.readers.columns import DATE, NUMBER
from steepest.readers.dates import MINUTES_SECONDS, SECONDS_PER_DAY
from steepest.tables.model import DISTANCE, PREDICTION, PROBABILITY_PREFIX
from steepest.tables.prediction_writer import choose_output_names

BRANCH_COUNT = 16
MAX_BOUND_TERMS = 100  # more are repeated in each score, since wide layers are slow to plan
# LEAST and GREATEST would skip a NULL, and PostgreSQL's EXP raises an error outside its range.
OPERATORS: dict[Operator, str] = {
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "minimum": "CASE WHEN {0} > {1} THEN {1} ELSE {0} END",
    "maximum": "CASE WHEN {0} < {1} THEN {1} ELSE {0} END",
    "greater": "CAST({0} > {1} AS INTEGER)",
    "greater_equal": "CAST({0} >= {1} AS INTEGER)",
    "floor": "FLOOR({0})",
    "sqrt": "SQRT({0})",
    "exp": "CASE WHEN {0} < -708 THEN 0 WHEN {0} > 709.78 THEN {infinity} ELSE EXP({0}) END",
    "log": f"CASE WHEN {{0}} > 0 THEN LN({{0}}) WHEN {{0}} = 0 THEN {LOG_OF_ZERO:.0f} END",
    "is_missing": "CAST({0} IS NULL AS INTEGER)",
    "impute": "COALESCE({0}, {1})",
    "mask": "NULLIF({0}, {1})",
}


class Expression(NamedTuple):
    code: str
    layer_count: int = 0  # of the layers that must precede it
    is_atomic: bool = False  # a literal or a reference, which is cheap to repeat


def print_sql(graph: Graph, dialect_name: str, table: str) -> bytes:
    graph.reject_sparse_inputs("SQL")
    roots = [*graph.outputs, *filter(None, [graph.distance])]
    printer = _SQLPrinter(dialect := DIALECTS[dialect_name], roots)
    prediction, *others = (*printer.values[node] for node in roots)
    if graph.labels:
        branches = dict(enumerate(map(dialect.format_label, graph.labels)))
        prediction = Expression(format_case(printer.bind_value(prediction).code, branches))
    names = [PREDICTION, *(PROBABILITY_PREFIX + x for x in graph.class_names if others)]
    names += [DISTANCE] * graph.is_clustering
    names = choose_output_names(names, graph.columns, notes := list[str]())
    _check_columns(dialect, graph.columns)
    keeps_inputs = len(graph.columns) + len(names) <= dialect.max_result_columns
    if not keeps_inputs:
        notes.append(
            f"A result in {dialect.name} has at most {dialect.max_result_columns:,} columns, so the"
            " query returns only the new ones."
        )
    for note in notes:
        warn_caller(note)
    pairs = zip([prediction, *others], names, strict=True)
    outputs = ",\n  ".join(f"{value.code} AS {dialect.quote_name(name)}" for value, name in pairs)
    table = ".".join(map(dialect.quote_name, table.split(".")))
    return f"{dialect.format_query(table, printer.layers, outputs, keeps_inputs)}\n".encode()


def _check_columns(dialect: Dialect, columns: list[str]) -> None:
    if len(columns) > dialect.max_table_columns:
        raise ValueError(
            f"The model reads {len(columns):,} columns, but a table in {dialect.name} has at most"
            f" {dialect.max_table_columns:,}. Use the dialect duckdb."
        )
    spellings: dict[bytes, str] = {}
    for name in () if dialect.is_case_sensitive else columns:
        if (other := spellings.setdefault(name.encode().lower(), name)) != name:
            raise ValueError(
                f"{dialect.name} cannot distinguish the columns {other!r} and {name!r}. Rename one"
                " and fit again."
            )


class _SQLPrinter:
    """Prints each node as an expression for each of its elements."""

    def __init__(self, dialect: Dialect, roots: list[Node]) -> None:
        self.dialect, self.layers = dialect, list[list[str]]()
        self.values: dict[Node, list[Expression]] = {}
        self._references: dict[str, Expression] = {}
        ordered, use_counts = sort_nodes(roots), Counter(roots)
        for node in ordered:
            for argument in node.arguments:
                is_broadcast = isinstance(node, nodes.Apply) and argument.width < node.width
                use_counts[argument] += 1 + is_broadcast
        for node in ordered:
            values = self._print_node(node, [self.values[x] for x in node.arguments])
            self.values[node] = [*map(self.bind_value, values)] if use_counts[node] > 1 else values

    def bind_value(self, value: Expression, is_text: bool = False) -> Expression:
        """Compute `value` in the first possible layer, and return a reference to it."""
        if value.is_atomic:
            return value
        if value.code not in self._references:
            if (layer := value.layer_count) == len(self.layers):
                self.layers.append([])
            reference = self.dialect.format_reference(layer, len(self.layers[layer]))
            self.layers[layer].append(self.dialect.define_value(value.code, is_text))
            self._references[value.code] = Expression(reference, layer + 1, True)
        return self._references[value.code]

    def _print_node(self, node: Node, arguments: list[list[Expression]]) -> list[Expression]:
        match node:
            case nodes.Constant(values):
                return [Expression(self._format_number(x), 0, True) for x in values.tolist()]
            case nodes.Number():
                return [self._print_number(node)]
            case nodes.Level():
                return [self._print_level(node)]
            case nodes.Apply(operator):
                rows = zip(*(x * (node.width // len(x)) for x in arguments), strict=True)
                return [self._print_operation(operator, row) for row in rows]
            case nodes.Reduce("sum"):
                return [_combine_values(_format_sum, arguments[0])]
            case nodes.Reduce(reduction):
                elements = list(map(self.bind_value, arguments[0]))
                maximum = _combine_values(self._format_maximum, elements)
                if reduction == "max":
                    return [maximum]
                maximum, branches = self.bind_value(maximum), enumerate(x.code for x in elements)
                code = " ".join(f"WHEN {code} THEN {index}" for index, code in branches)
                return [Expression(f"CASE {maximum.code} {code} END", maximum.layer_count)]
            case nodes.Select(index):
                return [arguments[0][index]]
            case nodes.Stack():
                return [*argument for argument in arguments]
            case nodes.Dot(matrix):
                return self._print_product(arguments[0], matrix.T.tolist())
            case nodes.Lookup(table):
                (key,) = arguments[0]
                key = self.bind_value(key) if node.width > 1 else key
                return [self._print_lookup(key, column) for column in table.T.tolist()]
            case nodes.Search(knots):
                bounds = list(map(self._format_number, knots.tolist()))
                results = list(map(str, range(len(bounds) + 1)))
                return [self._print_search(arguments[0][0], bounds, results)]
        raise TypeError(f"Unknown node {type(node).__name__}.")

    def _print_number(self, node: nodes.Number) -> Expression:
        dialect, column = self.dialect, f"{SOURCE}.{self.dialect.quote_name(node.column)}"
        if node.element is not None:
            column = dialect.format_element(column, node.element)
        if node.value_format.kind == NUMBER:
            return Expression(dialect.number.format(column))
        text = self.bind_value(Expression(f"NULLIF({self._format_trimmed(column)}, '')"), True)
        if node.value_format.kind == DATE:
            is_zoned = dialect.is_zoned.format(text.code)
            seconds = dialect.epoch_seconds.format(text.code, is_zoned=is_zoned)
            return Expression(f"({seconds} / {SECONDS_PER_DAY}e0)", text.layer_count)
        if node.value_format.time_fields == MINUTES_SECONDS:
            prefixed = f"CASE WHEN {text.code} LIKE '%:%:%' THEN '' ELSE '0:' END || {text.code}"
            text = self.bind_value(Expression(prefixed, text.layer_count), True)
        seconds = dialect.duration_seconds.format(text.code)
        return Expression(f"({seconds} / 3600e0)", text.layer_count)

    def _print_level(self, node: nodes.Level) -> Expression:
        """Compare in lower case, after the spellings that would be misread so."""
        dialect, matcher = self.dialect, node.matcher
        trimmed = self._format_trimmed(f"{SOURCE}.{dialect.quote_name(node.column)}")
        text = f"COALESCE({trimmed}, '')"
        exceptions = {  # SQLite lowers only ASCII letters
            key: index
            for key, index in (matcher.spellings | matcher.exact).items()
            if not key.isascii() or matcher.lowered.get(key.lower(), UNSEEN) != index
        }
        tables = (text, exceptions), (f"LOWER({text})", matcher.lowered)
        searches = [dialect.format_mapping(key, table) for key, table in tables if table]
        return Expression(f"COALESCE({', '.join(searches)}, {UNSEEN})" if searches else str(UNSEEN))

    def _print_lookup(self, index: Expression, column: list[float]) -> Expression:
        values = list(map(self._format_number, column))
        if not self.dialect.has_arrays:
            return self._print_search(index, list(map(str, range(1, len(values)))), values)
        code = self.dialect.format_lookup(index.code, values, isinstance(column[0], float))
        return Expression(code, index.layer_count)

    def _print_operation(self, operator: Operator, values: Sequence[Expression]) -> Expression:
        if operator == "add":
            return _combine_values(_format_sum, values)
        template = OPERATORS[operator]
        values = [
            self.bind_value(value) if template.count(f"{{{index}}}") > 1 else value
            for index, value in enumerate(values)
        ]
        code = template.format(*(value.code for value in values), infinity=self.dialect.infinity)
        return Expression(code, max(value.layer_count for value in values))

    def _print_product(self, terms: list[Expression], rows: list[list[float]]) -> list[Expression]:
        if rows[1:] and len(terms) <= MAX_BOUND_TERMS:
            terms = list(map(self.bind_value, terms))
        zero = Expression("CAST(0 AS FLOAT8)")
        products = (
            [
                Expression(f"{self._format_number(weight)} * {term.code}", term.layer_count)
                for weight, term in zip(weights, terms, strict=True)
                if weight
            ]
            for weights in rows
        )
        return [_combine_values(_format_sum, values or [zero]) for values in products]

    def _print_search(self, key: Expression, bounds: list[str], results: list[str]) -> Expression:
        key = self.bind_value(key)
        return Expression(_format_search(key.code, bounds, results), key.layer_count)

    def _format_trimmed(self, column: str) -> str:
        return f"TRIM(CAST({column} AS TEXT), {self.dialect.whitespace})"

    def _format_maximum(self, codes: Sequence[str]) -> str:
        return f"{self.dialect.greatest}({', '.join(codes)})" if codes[1:] else codes[0]

    def _format_number(self, value: float) -> str:
        """An exponent makes DuckDB read a float, not a decimal."""
        if math.isinf(value):
            return "-" * (value < 0) + self.dialect.infinity
        return repr(value) + "e0" * (isinstance(value, float) and "e" not in repr(value))


def _combine_values(
    combine: Callable[[Sequence[str]], str], values: Sequence[Expression]
) -> Expression:
    codes = [value.code for value in values]
    while len(codes := list(map(combine, batched(codes, BRANCH_COUNT, strict=False)))) > 1:
        pass
    return Expression(codes[0], max(value.layer_count for value in values))


def _format_sum(codes: Sequence[str]) -> str:
    separator = "\n    + " if len(codes) > 2 else " + "
    return f"({separator.join(codes)})"


def _format_search(key: str, bounds: list[str], results: list[str]) -> str:
    """Select `results[i]`, where i is the number of `bounds` that do not exceed `key`."""
    if len(results) == 1:
        return results[0]
    step = math.ceil(len(results) / BRANCH_COUNT)
    branches = [
        _format_search(key, bounds[start : start + step - 1], results[start : start + step])
        for start in range(0, len(results), step)
    ]
    conditions = [*(f"< {bound}" for bound in bounds[step - 1 :: step]), "IS NOT NULL"]
    cases = (
        f"WHEN {key} {c} THEN {branch}" for c, branch in zip(conditions, branches, strict=True)
    )
    return f"CASE {' '.join(cases)} END"
