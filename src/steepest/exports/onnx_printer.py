"""Printing of a graph as an ONNX model, where each node is a float64 tensor of (rows, width)."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from steepest.exports import graph as nodes
from steepest.exports.graph import Graph, Node, Operator, sort_nodes
from steepest.exports.levels import UNSEEN
from steepest.features.offsets import LOG_OF_ZERO
from steepest.readers.columns import DATE, NUMBER, TIME
from steepest.tables.model import PREDICTION

PROBABILITIES, MATRIX, ROWS = "probabilities", "X", "rows"
ML_DOMAIN = "ai.onnx.ml"
IR_VERSION, OPSETS = 8, {"": 18, ML_DOMAIN: 2}  # low, so that older runtimes load the model
UNITS = {NUMBER: "A number", DATE: "Days since 1970-01-01 in UTC", TIME: "Hours"}
OPERATORS: dict[Operator, str] = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "minimum": "Min",
    "maximum": "Max",
    "floor": "Floor",
    "exp": "Exp",
}
PREDICATES: dict[Operator, str] = {
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "is_missing": "IsNaN",
}


def print_onnx(graph: Graph) -> bytes:
    graph.reject_sparse_inputs("ONNX")
    printer = _ONNXPrinter(graph)
    inputs, outputs = printer.declare_inputs(), printer.print_outputs()
    if conflicts := {value.name for value in inputs} & {value.name for value in outputs}:
        raise ValueError(
            f"The column {min(conflicts)!r} has the name of an ONNX output. Rename it, and refit."
        )
    domains = sorted({operation.domain for operation in printer.operations})
    model = helper.make_model(
        helper.make_graph(printer.operations, "steepest", inputs, outputs, printer.constants),
        producer_name="steepest",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
    )
    return bytes(model.SerializeToString())


class _ONNXPrinter:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.operations, self.constants = graph, list[NodeProto](), list[TensorProto]()
        self.names: dict[Node, str] = {}
        self.prefix = "_"
        while any(column.startswith(self.prefix) for column in graph.columns):
            self.prefix += "_"

    def declare_inputs(self) -> list[ValueInfoProto]:
        graph, inputs = self.graph, {}
        if graph.is_estimator:
            shape: list[str | int] = [ROWS, len(graph.inputs)]
            return [helper.make_tensor_value_info(MATRIX, TensorProto.DOUBLE, shape)]
        for node in graph.inputs:
            width = graph.list_widths.get(node.column)
            dtype, description = TensorProto.STRING, "A level; an empty string is missing."
            if isinstance(node, nodes.Number):
                rule = "it is required" if node.is_required else "NaN is missing"
                dtype, description = TensorProto.DOUBLE, f"{UNITS[node.value_format.kind]}; {rule}."
            shape = [ROWS, width] if width else [ROWS]
            inputs[node.column] = helper.make_tensor_value_info(
                node.column, dtype, shape, description
            )
        return list(inputs.values())

    def print_outputs(self) -> list[ValueInfoProto]:
        graph = self.graph
        if graph.is_estimator:  # the graph's only use of the columns is their stack
            product = next(x for x in sort_nodes([graph.scores]) if isinstance(x, nodes.Dot))
            self.names[product.arguments[0]] = MATRIX
        for node in sort_nodes(graph.outputs, self.names):
            self.names[node] = self._print_node(node, [self.names[x] for x in node.arguments])
        prediction, dtype = self._reshape_tensor(self.names[graph.prediction], -1), np.dtype(float)
        if graph.labels or graph.is_clustering:
            prediction, dtype = self._cast_tensor(prediction, TensorProto.INT64), np.dtype(np.int64)
        if graph.labels:
            labels = np.array(graph.labels, object if isinstance(graph.labels[0], str) else None)
            prediction, dtype = self._add_operation("Gather", labels, prediction), labels.dtype
        outputs = [self._add_output(PREDICTION, prediction, dtype, [ROWS])]
        if graph.probabilities:
            name, shape = self.names[graph.probabilities], [ROWS, len(graph.labels)]
            outputs.append(self._add_output(PROBABILITIES, name, np.dtype(float), shape))
        return outputs

    def _print_node(self, node: Node, arguments: list[str]) -> str:
        add_operation = self._add_operation
        match node:
            case nodes.Constant(values):
                return self._add_constant(values.astype(float))
            case nodes.Number(column, element=None):
                return self._reshape_tensor(column, -1, 1)
            case nodes.Number(column, element=element):
                return add_operation("Gather", column, np.array([element], np.int64), axis=1)
            case nodes.Level(column, matcher):
                table = matcher.spellings or {"": UNSEEN}
                attributes = {"keys_strings": list(table), "values_int64s": list(table.values())}
                index = add_operation(
                    "LabelEncoder", column, domain=ML_DOMAIN, default_int64=UNSEEN, **attributes
                )
                return self._cast_tensor(self._reshape_tensor(index, -1, 1))
            case nodes.Apply(operator):
                return self._print_operation(operator, arguments)
            case nodes.Reduce("argmax"):
                return self._cast_tensor(add_operation("ArgMax", *arguments, axis=1))
            case nodes.Reduce(reduction):
                return add_operation(f"Reduce{reduction.title()}", *arguments, np.array([1]))
            case nodes.Select(index):
                return add_operation("Gather", *arguments, np.array([index]), axis=1)
            case nodes.Stack():
                return self._print_stack(node, arguments)
            case nodes.Dot(matrix):
                return add_operation("MatMul", *arguments, matrix.astype(float))
            case nodes.Lookup(table):
                indices = self._cast_tensor(
                    self._reshape_tensor(arguments[0], -1), TensorProto.INT64
                )
                return add_operation("Gather", table.astype(float), indices)
            case nodes.Search(bounds):
                flags = self._cast_tensor(add_operation("GreaterOrEqual", *arguments, bounds))
                return add_operation("ReduceSum", flags, np.array([1]))
        raise TypeError(f"Unknown node {type(node).__name__}.")

    def _print_operation(self, operator: Operator, arguments: list[str]) -> str:
        add_operation, (first, *others) = self._add_operation, arguments
        match operator:
            case "add":
                for other in others:
                    first = add_operation("Add", first, other)
                return first
            case "impute":
                return add_operation("Where", add_operation("IsNaN", first), *others, first)
            case "mask":
                is_marker = add_operation("Equal", *arguments)
                return add_operation("Where", is_marker, np.array([np.nan]), first)
            case "log":
                is_zero = add_operation("Equal", first, np.zeros(1))
                logarithm = add_operation("Log", add_operation("Where", is_zero, np.ones(1), first))
                return add_operation("Where", is_zero, np.array([LOG_OF_ZERO]), logarithm)
        if operator in PREDICATES:
            return self._cast_tensor(add_operation(PREDICATES[operator], *arguments))
        return add_operation(OPERATORS[operator], *arguments)

    def _print_stack(self, node: Node, arguments: list[str]) -> str:
        """`Concat` does not broadcast, so a constant is first expanded to a column."""
        pairs = [
            (name, isinstance(x, nodes.Constant))
            for name, x in zip(arguments, node.arguments, strict=True)
        ]
        if any(is_constant for _, is_constant in pairs):
            shape = self._add_operation(
                "Shape", next(name for name, is_constant in pairs if not is_constant)
            )
            arguments = [self._add_operation("Expand", name, shape) for name in arguments]
        return self._add_operation("Concat", *arguments, axis=1)

    def _add_operation(self, kind: str, *arguments: str | np.ndarray, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._add_constant(x) for x in arguments]
        name = f"{self.prefix}value{len(self.operations)}"
        self.operations.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _add_constant(self, values: np.ndarray) -> str:
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name

    def _add_output(
        self, name: str, value: str, dtype: np.dtype[Any], shape: list[Any]
    ) -> ValueInfoProto:
        self.operations.append(helper.make_node("Identity", [value], [name]))
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    def _cast_tensor(self, name: str, dtype: int = TensorProto.DOUBLE) -> str:
        return self._add_operation("Cast", name, to=dtype)

    def _reshape_tensor(self, name: str, *shape: int) -> str:
        return self._add_operation("Reshape", name, np.array(shape, np.int64))
