"""Symbolic derivatives of a `Formula`, and its text in spreadsheet syntax."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from steepest.functions.formula import Formula, Operation, parse_formula

type Program = tuple[Operation, ...]  # in postfix order

MAX_TEXT_LENGTH, MAX_NESTING = 8000, 60  # Excel allows 8,192 characters and 64 levels
TOO_LONG = (
    f"The formula or its derivative exceeds a spreadsheet cell's limit of {MAX_TEXT_LENGTH:,} "
    f"characters and {MAX_NESTING} levels of nesting."
)
ZERO, ONE = (0.0,), (1.0,)
# The partial derivatives of w = operator(u, v), where s = sign(u - v) and a missing v is 0.
# At a tie they are autograd's: 0 for abs, and 1/2 for min and max.
PARTIAL_DERIVATIVES: dict[np.ufunc, tuple[str, ...]] = {
    np.add: ("1", "1"),
    np.subtract: ("1", "-1"),
    np.multiply: ("v", "u"),
    np.divide: ("1/v", "-u/v^2"),
    np.power: ("v*u^(v-1)", "w*ln(u)"),
    np.maximum: ("(1+s)/2", "(1-s)/2"),
    np.minimum: ("(1-s)/2", "(1+s)/2"),
    np.logaddexp: ("exp(u-w)", "exp(v-w)"),
    np.negative: ("-1",),
    np.abs: ("s",),
    np.sqrt: ("1/(2*w)",),
    np.exp: ("w",),
    np.log: ("1/u",),
    np.log2: ("1/(u*ln(2))",),
    np.log10: ("1/(u*ln(10))",),
    np.sin: ("cos(u)",),
    np.cos: ("-sin(u)",),
    np.tan: ("1/cos(u)^2",),
    np.arcsin: ("1/sqrt(1-u^2)",),
    np.arccos: ("-1/sqrt(1-u^2)",),
    np.arctan: ("1/(1+u^2)",),
    np.sinh: ("cosh(u)",),
    np.cosh: ("sinh(u)",),
    np.tanh: ("1-w^2",),
}
SUM, PRODUCT, POWER, ATOM = range(4)  # precedences
# A template, its precedence, and the least precedence of each operand without parentheses.
# A spreadsheet reads -x^2 as (-x)^2, and x^y^z as (x^y)^z.
OPERATOR_SYNTAX: dict[np.ufunc, tuple[str, int, tuple[int, ...]]] = {
    np.add: ("{}+{}", SUM, (SUM, PRODUCT)),
    np.subtract: ("{}-{}", SUM, (SUM, PRODUCT)),
    np.multiply: ("{}*{}", PRODUCT, (PRODUCT, POWER)),
    np.divide: ("{}/{}", PRODUCT, (PRODUCT, POWER)),
    np.power: ("{}^{}", POWER, (ATOM, ATOM)),
    np.negative: ("-{}", SUM, (ATOM,)),
    np.maximum: ("MAX({},{})", ATOM, (SUM, SUM)),
    np.minimum: ("MIN({},{})", ATOM, (SUM, SUM)),
    np.logaddexp: ("MAX({0},{1})+LN(1+EXP(-ABS({0}-{1})))", SUM, (SUM, PRODUCT)),
    np.abs: ("ABS({})", ATOM, (SUM,)),
    np.log: ("LN({})", ATOM, (SUM,)),
    np.log2: ("LOG({},2)", ATOM, (SUM,)),
}
CONSTANT_SYNTAX = {math.pi: "PI()", math.e: "EXP(1)"}


def differentiate_symbolically(formula: Formula, name: str) -> Formula:
    """Return the partial derivative with respect to the variable `name`, by the chain rule."""
    stack: list[tuple[Program, Program]] = []  # each operand's value and derivative
    for operation in formula.program:
        if not isinstance(operation, np.ufunc):
            stack.append(((operation,), ONE if operation == name else ZERO))
            continue
        values, derivatives = zip(*stack[-operation.nin :], strict=True)
        u, v, w = values[0], (*values, ZERO)[1], _apply_operator(operation, *values)
        s = _apply_operator(np.sign, _apply_operator(np.subtract, u, v))
        total: Program = ZERO
        for rule, derivative in zip(PARTIAL_DERIVATIVES[operation], derivatives, strict=True):
            if derivative != ZERO:
                factor = _substitute_variables(rule, {"u": u, "v": v, "w": w, "s": s})
                term = _apply_operator(np.multiply, factor, derivative)
                total = _apply_operator(np.add, total, term)
        if len(total) > MAX_TEXT_LENGTH:
            raise ValueError(TOO_LONG)
        stack[-operation.nin :] = [(w, total)]
    return replace(formula, text="", program=stack[0][1])


def _substitute_variables(text: str, programs: Mapping[str, Program]) -> Program:
    stack: list[Program] = []
    for operation in parse_formula(text).program:
        if isinstance(operation, np.ufunc):
            stack[-operation.nin :] = [_apply_operator(operation, *stack[-operation.nin :])]
        else:
            stack.append(programs[operation] if isinstance(operation, str) else (operation,))
    return stack[0]


def _apply_operator(operator: np.ufunc, *operands: Program) -> Program:
    """Append `operator`, with constants folded and identity elements removed."""
    constants = [x[0] for x in operands if len(x) == 1 and isinstance(x[0], float)]
    if len(constants) == len(operands) and math.isfinite(value := float(operator(*constants))):
        return (value,)
    left, right = operands[0], operands[-1]
    identity = ZERO if operator in (np.add, np.subtract) else ONE
    if operator in (np.add, np.subtract, np.multiply, np.divide, np.power) and right == identity:
        return left
    if operator in (np.add, np.multiply) and left == identity:
        return right
    if operator is np.multiply and ZERO in operands:
        return ZERO
    if operator is np.power and right == ZERO:  # 0^0 is an error in a spreadsheet
        return ONE
    if operator is np.power and left == (math.e,):
        return (*right, np.exp)
    return (*(operation for operand in operands for operation in operand), operator)


def format_expression(formula: Formula, cells: Sequence[str]) -> str:
    """Return the spreadsheet formula in which `cells` hold the variables."""
    stack: list[tuple[str, int]] = []
    for operation in formula.program:
        if isinstance(operation, str):
            stack.append((cells[formula.names.index(operation)], ATOM))
        elif isinstance(operation, np.ufunc):
            stack[-operation.nin :] = [_format_operator(operation, stack[-operation.nin :])]
        else:
            stack.append((format_constant(operation), SUM if operation < 0 else ATOM))
    text = stack[0][0]
    if max(accumulate((char == "(") - (char == ")") for char in text)) > MAX_NESTING:
        raise ValueError(TOO_LONG)
    return text


def format_constant(value: float) -> str:
    return CONSTANT_SYNTAX.get(value, repr(float(value) + 0).upper().removesuffix(".0"))


def _format_operator(operator: np.ufunc, operands: list[tuple[str, int]]) -> tuple[str, int]:
    function_name = operator.__name__.replace("arc", "a").upper()
    default = function_name + "({})", ATOM, (SUM,)
    template, precedence, minimums = OPERATOR_SYNTAX.get(operator, default)
    texts = [
        text if actual >= minimum else f"({text})"
        for (text, actual), minimum in zip(operands, minimums, strict=True)
    ]
    if len(text := template.format(*texts)) > MAX_TEXT_LENGTH:
        raise ValueError(TOO_LONG)
    return text, precedence
