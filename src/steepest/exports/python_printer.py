"""Printing of a graph as a Python module. Text from the model appears only through `repr`."""

import ast
import math
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pyarrow as pa

from steepest.datasets.validation import MAX_MAGNITUDE
from steepest.exports import graph as nodes
from steepest.exports.graph import Graph, Node, Operator, Reduction, sort_nodes
from steepest.features.offsets import LOG_OF_ZERO
from steepest.features.sparse_columns import HASH_BUCKETS, UNSPACED_CHARACTER
from steepest.readers.categorical import CANONICAL_FORMS, match_pattern
from steepest.readers.columns import DATE, NUMBER, TIME
from steepest.readers.dates import MINUTES_SECONDS

HEADER = '"""A model that Steepest exported. It needs only the standard library of Python 3.11+."""'
SCRIPT_CODE_POINTS = range(0x2E80, 0xD800), range(0xE000, 0x40000)  # without the surrogates
CONVERTERS = {NUMBER: "", DATE: ", _convert_date", TIME: ", _convert_time"}
OPERATORS: dict[Operator, str] = {
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "minimum": "min({0}, {1})",
    "maximum": "max({0}, {1})",
    "greater": "int({0} > {1})",
    "greater_equal": "int({0} >= {1})",
    "floor": "math.floor({0})",
    "exp": "_compute_exp({0})",
    "log": "_compute_log({0})",
    "is_missing": "int({0} != {0})",
    "impute": "{0} if {0} == {0} else {1}",
    "mask": "math.nan if {0} == {1} else {0}",
}
REDUCTIONS: dict[Reduction, str] = {
    "sum": "sum({0})",
    "max": "max({0})",
    "argmax": "{0}.index(max({0}))",
}


def print_python(graph: Graph) -> bytes:
    printer = _PythonPrinter(graph)
    functions = printer.print_functions()
    constants = {
        "COLUMNS": tuple(graph.columns),
        **({"CLASSES": tuple(graph.labels)} if graph.labels else {}),
        "BY_POSITION": graph.by_position,
        "MISSING_MARKERS": tuple(sorted(graph.missing_markers)),
        "MAX_MAGNITUDE": MAX_MAGNITUDE,
        "LOG_OF_ZERO": LOG_OF_ZERO,
        "CANONICAL_FORMS": CANONICAL_FORMS,
        "HASH_BUCKETS": HASH_BUCKETS,
    }
    imports, helpers, used_names = _select_helpers(functions)
    if "UNSPACED_CHARACTER" in used_names:
        constants["UNSPACED_CHARACTER"] = _build_unspaced_pattern()
    constants = {name: value for name, value in constants.items() if name in used_names}
    assignments = [f"{name} = {value!r}" for name, value in (constants | printer.tables).items()]
    sections = f"{HEADER}\n\n" + "\n".join([*imports, "", *assignments]), *functions, *helpers
    return ("\n\n\n".join(sections) + "\n").encode()


class _PythonPrinter:
    """A node of width 1 is a number, and any other is a sequence."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.tables, self.names = graph, dict[str, Any](), dict[Node, str]()
        self.cells = {column: f"cells[{index}]" for index, column in enumerate(graph.columns)}

    def print_functions(self) -> list[str]:
        graph, start = self.graph, ["scores = _compute_scores(row)"]
        lines = ["cells = _get_cells(row)", *self._print_list_checks()]
        if any(isinstance(n, nodes.SparseSum) and n.feature.words is None for n in graph.inputs):
            lines.insert(0, "row = row if COLUMNS[0] in row else {COLUMNS[0]: row}")
        lines += self._print_statements(graph.scores)
        functions = [_format_function("_compute_scores", lines, self.names[graph.scores])]
        if graph.probabilities:
            self.names = {graph.scores: "scores"}
            lines = ['"""Return the probability of each class, for a dict of one row."""', *start]
            lines += self._print_statements(graph.probabilities)
            result = f"dict(zip(CLASSES, {self.names[graph.probabilities]}))"
            functions.insert(0, _format_function("predict_proba", lines, result))
        self.names = {graph.scores: "scores"}
        lines = ['"""Return the prediction for a dict of one row."""', *start]
        lines += self._print_statements(graph.prediction)
        result = ("CLASSES[{}]" if graph.labels else "{}").format(self.names[graph.prediction])
        return [_format_function("predict", lines, result), *functions]

    def _print_list_checks(self) -> Iterator[str]:
        for column, cell in self.cells.items():
            if width := self.graph.list_widths.get(column):
                yield f"{cell} = _read_list({cell}, {column!r}, {width})"

    def _print_statements(self, output: Node) -> Iterator[str]:
        for node in sort_nodes([output], self.names):
            code = self._print_node(node, [self.names[argument] for argument in node.arguments])
            if isinstance(node, nodes.Constant):
                self.names[node] = code
            else:
                self.names[node] = f"v{len(self.names)}"
                yield f"{self.names[node]} = {code}"

    def _print_node(self, node: Node, arguments: list[str]) -> str:
        first_only = "[0]" * (node.width == 1)
        match node:
            case nodes.Constant(values) if node.width == 1:
                return repr(x) if math.isfinite(x := values.item()) else f"float('{x}')"
            case nodes.Constant(values):
                return self._add_table(tuple(values.tolist()))
            case nodes.Number():
                return self._print_number(node)
            case nodes.Level(column, matcher):
                tables = map(self._add_table, (matcher.exact, matcher.folded, matcher.canonical))
                return f"_find_level({self.cells[column]}, {', '.join(tables)})"
            case nodes.SparseSum(column, feature, table):
                rows = zip(feature.keys, map(tuple, table.tolist()), strict=True)
                name = self._add_table({key: row for key, row in rows if any(row)})
                reader = "_read_pairs" if feature.words is None else "_read_words"
                pairs = f"{reader}({self.cells[column]})"
                return f"_sum_rows({pairs}, {name}, {node.width}){first_only}"
            case nodes.Apply():
                return _print_elementwise(node, arguments)
            case nodes.Reduce(reduction):
                return REDUCTIONS[reduction].format(_as_sequence(node.arguments[0], *arguments))
            case nodes.Select(index):
                return f"{arguments[0]}[{index}]"
            case nodes.Stack():
                return f"({', '.join(arguments)})"
            case nodes.Dot(matrix):
                vector = _as_sequence(node.arguments[0], *arguments)
                if node.width == 1:
                    return f"sum(map(mul, {self._add_table(_list_rows(matrix))}, {vector}))"
                name = self._add_table(tuple(map(tuple, matrix.T.tolist())))
                return f"[sum(map(mul, weights, {vector})) for weights in {name}]"
            case nodes.Lookup(table):
                return f"{self._add_table(_list_rows(table))}[{arguments[0]}]"
            case nodes.Search(bounds):
                return f"bisect_right({self._add_table(tuple(bounds.tolist()))}, {arguments[0]})"
        raise TypeError(f"Unknown node {type(node).__name__}.")

    def _print_number(self, node: nodes.Number) -> str:
        cell = self.cells[node.column] + f"[{node.element}]" * (node.element is not None)
        is_stopwatch = node.value_format.time_fields == MINUTES_SECONDS
        converter = (
            ", _convert_stopwatch_time" if is_stopwatch else CONVERTERS[node.value_format.kind]
        )
        code = f"_read_number({cell}, {node.column!r}{converter})"
        return f"_require_number({code}, {node.column!r})" if node.is_required else code

    def _add_table(self, value: object) -> str:
        """Return the name of a constant. Equal dicts, such as two tables of levels, share one."""
        for name in [*self.tables][-2:]:
            if isinstance(value, dict) and self.tables[name] == value:
                return name
        self.tables[name := f"_TABLE_{len(self.tables)}"] = value
        return name


def _list_rows(table: np.ndarray) -> tuple[Any, ...]:
    return tuple(table[:, 0].tolist() if table.shape[1] == 1 else map(tuple, table.tolist()))


def _as_sequence(node: Node, code: str) -> str:
    return f"[{code}]" if node.width == 1 else code


def _print_elementwise(node: nodes.Apply, arguments: list[str]) -> str:
    is_wide = [argument.width > 1 for argument in node.arguments]
    vectors = {f"x{i}": code for i, code in enumerate(arguments) if is_wide[i]}
    elements = [f"x{i}" if is_wide[i] else code for i, code in enumerate(arguments)]
    if node.operator == "add":  # a long chain of + would exceed the compiler's recursion limit
        code = f"sum(({', '.join(elements)},))"
    else:
        code = OPERATORS[node.operator].format(*elements)
    if not vectors:
        return code
    iterable = ("zip({})" if len(vectors) > 1 else "{}").format(", ".join(vectors.values()))
    return f"[{code} for {', '.join(vectors)} in {iterable}]"


def _format_function(name: str, lines: list[str], result: str) -> str:
    return "\n    ".join([f"def {name}(row):", *lines, f"return {result}"])


def _select_helpers(functions: list[str]) -> tuple[list[str], list[str], set[str]]:
    """Return the runtime's imports and functions that `functions` need, and all names in use."""
    source = files(__package__).joinpath("python_runtime.py").read_text("utf-8")
    statements = ast.parse(source).body
    helpers = {item.name: item for item in statements if isinstance(item, ast.FunctionDef)}
    used_names, pending = set[str](), list[ast.AST](map(ast.parse, functions))
    while pending:
        names = {item.id for item in ast.walk(pending.pop()) if isinstance(item, ast.Name)}
        pending += [helpers[name] for name in (names - used_names) & helpers.keys()]
        used_names |= names
    imports = [item for item in statements if isinstance(item, ast.Import | ast.ImportFrom)]
    return (
        [ast.unparse(item) for item in imports if used_names & {x.name for x in item.names}],
        [str(ast.get_source_segment(source, helpers[n])) for n in helpers if n in used_names],
        used_names,
    )


@cache
def _build_unspaced_pattern() -> str:
    """Python's `re` has no Unicode scripts, so list the ranges that Arrow's engine matches."""
    codes = np.concatenate(SCRIPT_CODE_POINTS)
    codes = codes[match_pattern(pa.array(map(chr, codes.tolist())), UNSPACED_CHARACTER)]
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return "[{}]".format("".join(rf"\U{run[0]:08x}-\U{run[-1]:08x}" for run in runs))
