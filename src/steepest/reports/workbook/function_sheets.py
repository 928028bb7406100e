"""The sheets of a formula: its difference quotients and tangent, and its descent or ascent."""

from collections.abc import Sequence

import numpy as np
from xlsxwriter.utility import xl_rowcol_to_cell as cell

from steepest.reports.runs import find_local_optimum
from steepest.reports.workbook.expressions import format_constant, format_expression
from steepest.reports.workbook.function_data import FunctionData
from steepest.reports.workbook.sheet import (
    BLACK,
    BLUE,
    CHART_HEIGHT,
    CHART_SPACING,
    ORANGE,
    Properties,
    Sheet,
    build_line_series,
    build_marker_series,
    format_range,
)

INPUTS_TOP = 5
DIFFERENCE_STEPS = 1, 0.1, 0.01, 0.001, 0.0001
CURVE_POINT_COUNT = 61
CURVE_OFFSET = 7  # the rows between the chart and the first point of its curve
WORSENING_WARNING = "The last value is worse than the first, or undefined: try a smaller rate."


def write_derivative_sheet(sheet: Sheet, data: FunctionData) -> None:
    names, start, formula = data.formula.names, data.start, data.formula
    sheet.write_title(
        f"The derivative of {_format_signature(data)} = {formula.text}",
        "Add a small step h to a variable. The change in f divided by h is a difference quotient.",
        "As h decreases, the quotient approaches the derivative, which is the tangent's slope.",
        "Yellow cells are inputs.",
    )
    points = [f"point_{j + 1}" for j in range(len(names))]
    for j, name in enumerate(names):
        sheet.write_text(INPUTS_TOP + j, 0, name, "bold")
        sheet.write_input(INPUTS_TOP + j, 1, points[j], start[j])
    sheet.write_text(row := INPUTS_TOP + len(names), 0, _format_signature(data), "bold")
    sheet.write_formula(row, 1, format_expression(formula, points), formula(start))
    sheet.define_name("point_value", row, 1)
    for j in range(len(names)):
        _write_differences(sheet, data, j, points)
    _add_tangent_chart(sheet, data, points)


def _get_block_top(data: FunctionData, index: int) -> int:
    """Return the first row of variable `index`'s quotients. The chart follows the last block."""
    return INPUTS_TOP + len(data.start) + 2 + (len(DIFFERENCE_STEPS) + 2) * index


def _format_signature(data: FunctionData) -> str:
    return f"f({', '.join(data.formula.names)})"


def _write_differences(sheet: Sheet, data: FunctionData, j: int, points: Sequence[str]) -> None:
    name, derivative, top = data.formula.names[j], data.derivatives[j], _get_block_top(data, j)
    titles = f"{name} + h", "f there", "Change in f", "Change ÷ h", "Derivative"
    sheet.write_header(top, [f"Vary {name}", "h", *titles])
    for row, step in enumerate(DIFFERENCE_STEPS, top + 1):
        cells, x = list(points), data.start.copy()
        cells[j], x[j] = cell(row, 2), x[j] + step
        change = data.formula(x) - data.formula(data.start)
        sheet.write_number(row, 1, step, "input")
        sheet.write_formula(row, 2, f"{points[j]}+{cell(row, 1)}", x[j])
        sheet.write_formula(row, 3, format_expression(data.formula, cells), data.formula(x))
        sheet.write_formula(row, 4, f"{cell(row, 3)}-point_value", change)
        sheet.write_formula(row, 5, f"{cell(row, 4)}/{cell(row, 1)}", change / step, "bold number")
        slope = format_expression(derivative, points)
        sheet.write_formula(row, 6, slope, derivative(data.start), "bold number")


def _add_tangent_chart(sheet: Sheet, data: FunctionData, points: Sequence[str]) -> None:
    """Chart f along the first variable, with its tangent and the secant of the first h."""
    difference_row, chart_row = _get_block_top(data, 0) + 1, _get_block_top(data, len(points))
    top, start, name = chart_row + CHART_HEIGHT, data.start, data.formula.names[0]
    left, right = _choose_curve_limits(data)
    sheet.write_header(top, ["The chart", name, "Tangent", "Secant"])
    value, step = data.formula(start), DIFFERENCE_STEPS[0]
    quotient = (data.formula([start[0] + step, *start[1:]]) - value) / step
    slopes = data.derivatives[0](start), quotient
    for row, side, x in (top + 1, "left", left), (top + 2, "right", right):
        sheet.write_text(row, 0, f"{side.title()} edge")
        sheet.write_input(row, 1, f"curve_{side}", x)
    for row, side, sign in (top + 3, "Left", -1), (top + 4, "Right", 1):
        sheet.write_text(row, 0, f"{side} end of the lines")
        offset = sign * (right - left) / 5
        x_formula = f"point_1{'+' if sign > 0 else '-'}(curve_right-curve_left)/5"
        sheet.write_formula(row, 1, x_formula, start[0] + offset)
        for column, slope in enumerate(slopes, 2):
            formula = f"point_value+{cell(difference_row, 8 - column)}*({cell(row, 1)}-point_1)"
            _write_ordinate(sheet, row, column, formula, value + slope * offset)
    sheet.write_header(top + CURVE_OFFSET - 1, ["The curve", name, "f"])
    for index, x in enumerate(np.linspace(left, right, CURVE_POINT_COUNT)):
        row, fraction = top + CURVE_OFFSET + index, f"{index}/{CURVE_POINT_COUNT - 1}"
        sheet.write_formula(row, 1, f"curve_left+(curve_right-curve_left)*{fraction}", x)
        formula = format_expression(data.formula, [cell(row, 1), *points[1:]])
        _write_ordinate(sheet, row, 2, formula, data.formula([x, *start[1:]]))
    ends, tangent, secant = (format_range(sheet.name, top + 3, j, 2) for j in (1, 2, 3))
    point = (format_range(sheet.name, INPUTS_TOP + offset, 1) for offset in (0, len(start)))
    sheet.add_chart(
        chart_row,
        0,
        "The derivative is the slope of the tangent",
        {"name": [sheet.name, top, 1]},
        {"name": "f"},
        _build_curve_series(data),
        build_line_series("tangent", ends, tangent, BLUE),
        build_line_series("secant of the first h", ends, secant, "#009e73"),
        build_marker_series("point", next(point), next(point), ORANGE, 9),
    )


def _write_ordinate(sheet: Sheet, row: int, column: int, formula: str, value: float) -> None:
    """A chart omits #N/A, whereas it draws any other error value as zero."""
    cached = value if np.isfinite(value) else "#N/A"
    sheet.write_formula(row, column, f"IFERROR({formula},NA())", cached)


def _build_curve_series(data: FunctionData) -> Properties:
    top = _get_block_top(data, len(data.start)) + CHART_HEIGHT + CURVE_OFFSET
    x, y = (format_range("Derivative", top, j, CURVE_POINT_COUNT) for j in (1, 2))
    return build_line_series("f", x, y, BLACK)


def _choose_curve_limits(data: FunctionData) -> tuple[float, float]:
    """Cover the start and both sides of the optimum, even if the run did not reach it."""
    optimum = find_local_optimum(data.run.result, data.formula)
    start, end = data.start[0], (data.points[1] if optimum is None else optimum)[0]
    radius = 1.8 * abs(end - start) if 0 < abs(end - start) < np.inf else 1.0
    center, digits = (end if np.isfinite(end) else start), 1 - int(np.floor(np.log10(radius)))
    return round(center - radius, digits), round(center + radius, digits)


def write_steps_sheet(sheet: Sheet, data: FunctionData) -> None:
    names, count, operator = data.formula.names, len(data.start), "-+"[data.run.sign < 0]
    is_bounded = bool(np.isfinite(data.run.result.bounds).any())
    sheet.write_title(
        f"Gradient {sheet.name.lower()} on {_format_signature(data)} = {data.formula.text}",
        f"new = old {operator} learning rate × derivative."
        + " A step stops at the bounds." * is_bounded,
        "Edit a yellow cell to recalculate every step.",
    )
    sheet.write_text(INPUTS_TOP - 1, 0, "Learning rate", "bold")
    sheet.write_input(INPUTS_TOP - 1, 1, "learning_rate", data.rate)
    top = INPUTS_TOP + count + CHART_HEIGHT + 3
    for j, name in enumerate(names):
        sheet.write_text(INPUTS_TOP + j, 0, f"Start: {name}", "bold")
        sheet.write_input(INPUTS_TOP + j, 1, f"start_{j + 1}", data.start[j])
        sheet.write_text(INPUTS_TOP + j, 2, f"After {data.step_count:,} steps", "right")
        final = cell(top + data.step_count, j + 1)
        sheet.write_formula(INPUTS_TOP + j, 3, final, data.points[-1, j], "bold number")
    _write_steps(sheet, data, top, operator)
    first, last = (cell(top + k, count + 1) for k in (0, data.step_count))
    change = data.run.sign * (data.formula(data.points[-1]) - data.formula(data.start))
    condition = f"IFERROR({last}{'<=' if data.run.sign > 0 else '>='}{first},FALSE)"
    warning = " " if change <= 0 else WORSENING_WARNING
    formula = f'IF({condition}," ","{WORSENING_WARNING}")'
    sheet.write_formula(INPUTS_TOP - 1, 2, formula, warning, "warning")
    _add_step_charts(sheet, data, top)


def _write_steps(sheet: Sheet, data: FunctionData, top: int, operator: str) -> None:
    names, count = data.formula.names, len(data.start)
    slopes = [f"df/d{name}" for name in names]
    changes = [f"Rate × {slope}" for slope in slopes]
    sheet.write_header(top - 1, ["After step", *names, _format_signature(data), *slopes, *changes])
    updates = [f"start_{j + 1}" for j in range(count)]
    for row, x in enumerate(data.points, top):
        cells, gradient = [cell(row, j + 1) for j in range(count)], data.compute_gradient(x)
        formulas = [
            *map(_format_projection, updates, data.run.result.bounds, strict=True),
            *(format_expression(f, cells) for f in (data.formula, *data.derivatives)),
            *(f"learning_rate*{cell(row, count + 2 + j)}" for j in range(count)),
        ]
        values = [*x, data.formula(x), *gradient, *(data.rate * gradient)]
        sheet.write_number(row, 0, row - top, "left")
        for column, (formula, value) in enumerate(zip(formulas, values, strict=True), 1):
            sheet.write_formula(row, column, formula, value)
        updates = [f"{cells[j]}{operator}{cell(row, 2 * count + 2 + j)}" for j in range(count)]


def _format_projection(formula: str, bounds: np.ndarray) -> str:
    for function, bound in zip(("MAX", "MIN"), bounds, strict=True):
        if np.isfinite(bound):
            formula = f"{function}({format_constant(bound)},{formula})"
    return formula


def _add_step_charts(sheet: Sheet, data: FunctionData, top: int) -> None:
    """Chart the steps on the curve of one variable, or else in the plane of the first two."""
    row, count = top - CHART_HEIGHT - 2, len(data.start)
    numbers, x, y, values = (
        format_range(sheet.name, top, j, data.step_count + 1) for j in (0, 1, 2, count + 1)
    )
    steps = build_marker_series("steps", x, y, ORANGE, 6) | {"line": {"color": ORANGE, "width": 1}}
    x_axis, y_axis = ([sheet.name, top - 1, j] for j in (1, 2))
    series = [_build_curve_series(data), steps] if count == 1 else [steps]
    sheet.add_chart(row, 0, "Steps", {"name": x_axis}, {"name": y_axis}, *series)
    axis: Properties = {"name": "step", "min": 0, "max": data.step_count}
    curve = build_line_series("f", numbers, values, ORANGE)
    sheet.add_chart(row, CHART_SPACING, "Value", axis, {"name": "f"}, curve)
