import math
import random
import time

import numpy as np
import pytest

from steepest import gradient
from steepest.functions.formula import parse_formula


def evaluate_formula(text, x=3.0, y=2.0):
    formula = parse_formula(text, ["x", "y"])
    with np.errstate(all="ignore"):
        return formula(np.array([{"x": x, "y": y}[name] for name in formula.names]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x^2 + 1", 10),
        ("-x^2", -9),
        ("2*x^2", 18),
        ("y^x^y", 512),
        ("y^-1 * 4", 2),
        ("x**2", 9),
        ("x - y - 1", 0),
        ("12 / x / y", 2),
        ("2x^2", 18),
        ("2(x+1)(y-1)", 8),
        ("x^2 y", 18),
        ("x y", 6),
        ("2xy^2", 24),
        ("x^2y^3", 72),
        ("xe^y", 3 * math.e**2),
        ("2pix", 6 * math.pi),
        ("xsin(y)", 3 * math.sin(2)),
        ("sin 2x cos y + 1", math.sin(6) * math.cos(2) + 1),
        ("ln x^2 / y", math.log(3)),
        ("√(x+1) + y√x", 2 + 2 * math.sqrt(3)),
        ("2|y - x||y| + ||y - x| - 5|", 8),
        ("|x (1 - 2|y|)|", 9),
        ("relu(x) + relu(-y)", 3),
        ("sigmoid(-x)", 1 / (1 + math.exp(3))),
        ("2e-1x", 0.6),
        ("2e - x", 2 * math.e - 3),
        ("2sin(pi/2)x", 6),
        ("max(x, y) + min(x, ln(e))", 4),
        ("x² \N{MINUS SIGN} 2·y³", -7),
    ],
)
def test_parser_follows_mathematical_notation(text, expected):
    assert evaluate_formula(text) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (" ", "empty"),
        ("x +", "ends where it needs a number"),
        ("(x", r"needs '\)'"),
        ("x)", "needs an operator, after 'x'"),
        ("x 2", "needs an operator"),
        ("1/2x", r"Write 1/\(2\*x\) or \(1/2\)\*x"),
        ("e^2x", "ambiguous"),
        ("x(x+1)", r"write x\*\(\.\.\.\)"),
        ("sqr(x)", "Did you mean 'sqrt'"),
        ("sin x y", "ambiguous"),
        ("√2x", "ambiguous"),
        ("max x", r"Write max\(x, y\)"),
        ("max(x)", r"Write max\(x, y\)"),
        ("y = x^2", "right-hand side"),
        ("f(x) = x^2", "right-hand side"),
        ("log(x, 2)", r"log\(x\)/log\(b\)"),
        ("max(x, y, 1)", r"max\(x, max\(y, z\)\)"),
        ("sin^2(x)", r"sin\(x\)\^2"),
        ("|x", r"needs '\|'"),
        ("np.sin(x)", r"as in sin\(x\)"),
        ("__import__('os')", "has '_'"),
        ("eval(x)", "no function named 'eval'"),
        ("x + 1/0", "undefined"),
        ("x + 1e999", "too large"),
        ("9^9^9^9", "too large"),
        ("x+" * 10**6, "the limit is 2,000"),
        ("(" * 900 + "x" + ")" * 900, "nested too deeply"),
        ("-" * 1900 + "x", "nested too deeply"),
        ("√" * 900 + "x", "nested too deeply"),
        ("x^" * 900 + "x", "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_formula_raises_specific_error_quickly(text, pattern):
    start_time = time.process_time()
    with pytest.raises(ValueError, match=pattern):
        parse_formula(text)
    assert time.process_time() - start_time < 0.5


def test_known_variable_before_parenthesis_is_a_factor():
    assert parse_formula("x(10 - x)^2", ["x"])([3.0]) == 147


def test_longest_sum_is_differentiated_without_recursion():
    assert gradient(parse_formula("x+" * 999 + "x"))([1.0]) == [1000]


def generate_formula(rng, depth):
    """Parentheses are random, so the result also depends on precedence."""
    if depth == 0:
        return rng.choice(["x", "y", "2.0", "0.5", "3.25"])
    a, b = (generate_formula(rng, rng.randrange(depth)) for _ in range(2))
    templates = "A+B", "A - B", "A*B", "A/B", "A^B", "-A", "(A)", "sin(A)", "abs(A)", "max(A,B)"
    return rng.choice(templates).replace("A", a).replace("B", b)


def test_random_formulas_match_python_eval():
    rng, compared_count = random.Random(0), 0
    for _ in range(1500):
        text, x, y = generate_formula(rng, 6), rng.uniform(0.5, 2), rng.uniform(0.5, 2)
        try:
            expected = eval(text.replace("^", "**"), {"sin": math.sin, "x": x, "y": y})
            actual = evaluate_formula(text, x, y) if isinstance(expected, float) else math.nan
        except ArithmeticError, TypeError:
            continue
        except ValueError as error:  # Python had a complex intermediate value
            assert "undefined" in str(error)  # noqa: PT017
            continue
        if not math.isnan(actual):
            assert actual == pytest.approx(expected, rel=1e-7, abs=1e-9), text
            compared_count += 1
    assert compared_count > 1350


def test_random_text_parses_or_raises_value_error():
    rng, parsed_count = random.Random(1), 0
    tokens = [*"xy12e.+-*/^(), _[]'\\\0\né²٣", "sin", "max", "pi", "1e308", "lambda", "**"]
    for _ in range(10_000):
        try:
            formula = parse_formula("".join(rng.choices(tokens, k=rng.randint(1, 7))))
        except ValueError:
            continue
        with np.errstate(all="ignore"):
            assert isinstance(formula(np.ones(len(formula.names))), float)
        parsed_count += 1
    assert 500 < parsed_count < 5000
