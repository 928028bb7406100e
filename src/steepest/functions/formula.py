"""A parser from formulas to postfix NumPy operations. The text is never executed."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn
lazy from difflib import get_close_matches

import numpy as np

MAX_LENGTH = 2000
MAX_DEPTH = 50

type Operation = float | str | np.ufunc  # a constant, a variable or an operator

CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
# The postfix operations that follow each function's arguments.
FUNCTIONS: dict[str, tuple[float | np.ufunc, ...]] = {
    **{name: (getattr(np, name),) for name in ("sqrt", "exp", "log", "log2", "log10", "abs")},
    **{name: (getattr(np, name),) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"asin": (np.arcsin,), "acos": (np.arccos,), "atan": (np.arctan,), "ln": (np.log,)},
    **{"min": (np.minimum,), "max": (np.maximum,), "√": (np.sqrt,), "relu": (0.0, np.maximum)},
    "sigmoid": (np.negative, 0.0, np.logaddexp, np.negative, np.exp),  # without overflow
}
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
# Typeset and Python spellings of the operators.
ALIASES = {"**": "^", "\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "*", "·": "*", "÷": "/"}
ALIASES |= {"²": "^2", "³": "^3"}
TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>√|[A-Za-z\u0391-\u03c9][A-Za-z0-9_\u0391-\u03c9]*)"
    r"|(?P<symbol>[-+*/^(),|])|(?P<other>\S)"
)


@dataclass(frozen=True)
class Formula:
    """A function of one array, whose entries are the variables in the order of `names`."""

    text: str
    names: tuple[str, ...]
    program: tuple[Operation, ...]

    def __call__(self, x: Any) -> Any:
        values = {name: x[j] for j, name in enumerate(self.names)}
        stack: list[Any] = []
        for operation in self.program:
            if isinstance(operation, np.ufunc):
                stack[-operation.nin :] = [operation(*stack[-operation.nin :])]
            else:
                stack.append(values[operation] if isinstance(operation, str) else operation)
        return stack[0]


def parse_formula(text: str, order: Sequence[str] = ()) -> Formula:
    """Parse `text`. The variables are sorted by `order`, and then by first appearance."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    program = _Parser(text, order).parse_program()
    variables = dict.fromkeys(operation for operation in program if isinstance(operation, str))
    names = dict.fromkeys(name for name in order if name in variables) | variables
    return Formula(" ".join(text.split()), tuple(names), tuple(program))


class Token(NamedTuple):
    kind: str | None
    text: str
    start: int


class _Parser:
    """A recursive-descent parser, with a method for each precedence level."""

    def __init__(self, text: str, variables: Sequence[str]) -> None:
        for alias, symbol in ALIASES.items():
            text = text.replace(alias, symbol)
        self.known_names = {*variables, *CONSTANTS}
        tokens = [token for match in TOKEN.finditer(text) for token in self.split_token(match)]
        self.text, self.tokens = text, [Token("end", "", len(text)), *reversed(tokens)]
        self.program: list[Operation] = []
        self.depth, self.closing_symbol = 0, ""  # of the innermost group

    def split_token(self, match: re.Match[str]) -> list[Token]:
        """Split a name such as `xy` or `xsin` that consists of known names, the longest first."""
        parts: list[re.Match[str]] = []
        if match.lastgroup == "name" and len(self.known_names) > len(CONSTANTS):
            names = sorted([*self.known_names, *FUNCTIONS], key=len, reverse=True)
            parts = list(re.finditer("|".join(map(re.escape, names)), match[0]))
        if "".join(part[0] for part in parts) != match[0]:
            return [Token(match.lastgroup, match[0], match.start())]
        return [Token("name", part[0], match.start() + part.start()) for part in parts]

    def parse_program(self) -> list[Operation]:
        if self.next.kind == "end":
            raise ValueError("The formula is empty.")
        self.parse_sum()
        if self.next.kind != "end":
            self.raise_unexpected("an operator")
        return self.program

    def parse_sum(self) -> None:
        self.parse_product()
        while symbol := self.accept_symbol("+", "-"):
            self.parse_product()
            self.emit_operator(OPERATORS[symbol])

    def parse_product(self) -> None:
        symbol, is_open = "*", self.parse_unary()
        while True:
            if explicit := self.accept_symbol("*", "/"):
                symbol = explicit
            elif not self.is_at_factor():
                return
            elif symbol == "/":
                self.raise_error("is ambiguous", "Write 1/(2*x) or (1/2)*x in place of 1/2x.")
            elif is_open and self.next.start and not self.text[self.next.start - 1].isspace():
                self.raise_error("is ambiguous", "Write e^(2*x) or e^2*x in place of e^2x.")
            is_open = self.parse_unary()
            self.emit_operator(OPERATORS[symbol])

    def parse_unary(self) -> bool:
        """Parse a signed power, which is right-associative and precedes `-`.

        Returns whether an adjacent factor could belong to the exponent, as in e^2x but not x^2y.
        """
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ValueError(f"The formula is nested too deeply; the limit is {MAX_DEPTH} levels.")
        if symbol := self.accept_symbol("+", "-"):
            is_open = self.parse_unary()
            if symbol == "-":
                self.emit_operator(np.negative)
        else:
            self.parse_atom()
            if is_open := bool(self.accept_symbol("^")):
                is_open = isinstance(self.program[-1], float) or self.next.kind != "number"
                is_open |= self.parse_unary()
                self.emit_operator(np.power)
        self.depth -= 1
        return is_open

    def parse_group(self, closing_symbol: str) -> None:
        outer, self.closing_symbol = self.closing_symbol, closing_symbol
        self.parse_sum()
        self.closing_symbol = outer

    def parse_atom(self) -> None:
        kind, text, _ = self.next
        if self.accept_symbol("("):
            self.parse_group(")")
            self.expect_symbol(")")
        elif self.accept_symbol("|"):
            self.parse_group("|")
            self.expect_symbol("|")
            self.emit_operator(np.abs)
        elif text in FUNCTIONS:
            self.parse_call(text)
        elif kind == "number":
            self.emit_operand(float(text))
        elif kind == "name" and (text in self.known_names or self.tokens[-2].text != "("):
            self.emit_operand(CONSTANTS.get(text, text))
        elif kind == "name" and "=" in self.text:
            self.raise_error("is an equation", HINTS["="])
        elif kind == "name":
            self.raise_error(f"has no function named {text!r}", _suggest_function(text))
        else:
            self.raise_unexpected("a number, a name or '('")

    def parse_call(self, name: str) -> None:
        self.tokens.pop()
        if self.next.text == "^":
            self.raise_error(f"has a power of the name {name!r}", f"Write {name}(x)^2.")
        if self.next.text == "(" or name in ("min", "max"):
            self.parse_arguments(name)
        else:
            self.parse_bare_argument(name)
        for operation in FUNCTIONS[name]:
            if isinstance(operation, float):
                self.program.append(operation)
            else:
                self.emit_operator(operation)

    def parse_arguments(self, name: str) -> None:
        is_binary = name in ("min", "max")
        usage = f"Write {name}({'x, y' if is_binary else 'x'})."
        for delimiter in "(," if is_binary else "(":
            self.expect_symbol(delimiter, usage)
            self.parse_group(")")
        if name in ("log", "ln") and self.next.text == ",":
            self.raise_error("passes two arguments to log", "For the base b, write log(x)/log(b).")
        if is_binary and self.next.text == ",":
            self.raise_error("has too many arguments", f"Write {name}(x, {name}(y, z)).")
        self.expect_symbol(")", usage)

    def parse_bare_argument(self, name: str) -> None:
        """Parse the argument in `sin x`, `sin 2x` or `ln x^2`."""
        has_coefficient = self.next.kind == "number" and name not in ("√", "sqrt")
        self.parse_unary()
        while self.is_at_factor() and self.next.text not in FUNCTIONS:
            if not (has_coefficient and self.next.kind == "name"):
                self.raise_error("is ambiguous", f"Put the argument of {name} in parentheses.")
            has_coefficient = self.next.text in CONSTANTS
            self.parse_unary()
            self.emit_operator(np.multiply)

    def is_at_factor(self) -> bool:
        """Whether the next token starts a factor of an implicit product."""
        is_opening = self.next.text in ("(", "|") and self.next.text != self.closing_symbol
        return is_opening or self.next.kind == "name"

    @property
    def next(self) -> Token:
        return self.tokens[-1]

    def accept_symbol(self, *symbols: str) -> str | None:
        return self.tokens.pop().text if self.next.text in symbols else None

    def expect_symbol(self, symbol: str, hint: str = "") -> None:
        if not self.accept_symbol(symbol):
            self.raise_unexpected(repr(symbol), hint)

    def emit_operand(self, operand: float | str) -> None:
        if operand == math.inf:
            self.raise_error("has a number that is too large")
        self.program.append(operand)
        self.tokens.pop()

    def emit_operator(self, function: np.ufunc) -> None:
        """Fold constants, in floating point so that 9^9^9^9 takes constant time."""
        operands: list[Any] = self.program[-function.nin :]
        if not all(isinstance(operand, float) for operand in operands):
            self.program.append(function)
            return
        with np.errstate(all="ignore"):
            value = float(function(*operands))
        if not math.isfinite(value):
            arguments = " and ".join(f"{operand:g}" for operand in operands)
            raise ValueError(
                f"The formula's {function.__name__} of {arguments} is too large or undefined."
            )
        self.program[-function.nin :] = [value]

    def raise_unexpected(self, expected: str, hint: str = "") -> NoReturn:
        actual = "ends" if self.next.kind == "end" else f"has {self.next.text[:20]!r}"
        self.raise_error(f"{actual} where it needs {expected}", HINTS.get(self.next.text, hint))

    def raise_error(self, problem: str, hint: str = "") -> NoReturn:
        before = " ".join(self.text[: self.next.start].split())[-20:]
        context = f", after {before!r}" if before else ""
        raise ValueError(f"The formula {problem}{context}. {hint}".rstrip())


HINTS = {
    "=": "Give only the right-hand side.",
    "[": "Use parentheses, and names such as x1 and x2.",
    ".": "Omit the module, as in sin(x).",
    ",": "The decimal mark is a point.",
}


def _suggest_function(name: str) -> str:
    if matches := get_close_matches(name.lower(), FUNCTIONS, 1, 0.7):
        return f"Did you mean {matches[0]!r}?"
    return f"For a product, write {name}*(...). The functions are {', '.join(FUNCTIONS)}."
