"""The sheets with charts: Derivative (forward differences) and Descent (inputs and results)."""

import numpy as np
from xlsxwriter.utility import xl_range_abs
from xlsxwriter.utility import xl_rowcol_to_cell as cell

from steepest.reports.workbook.data import WorkbookData, format_prediction
from steepest.reports.workbook.sheet import (
    BLACK,
    BLUE,
    CHART_HEIGHT,
    CHART_SPACING,
    GREY,
    ORANGE,
    Properties,
    Sheet,
    build_line_series,
    build_marker_series,
    format_range,
)
from steepest.reports.workbook.table_sheets import (
    DATA_TOP,
    DEVIATION_ROW,
    EPOCHS_TOP,
    MEAN_ROW,
    list_design_columns,
)

DERIVATIVE_TOP, DESCENT_TOP = 10, 7  # the first weight's row on each sheet
DEFAULT_DIFFERENCE_STEP, DIFFERENCE_STEPS = 0.001, (10, 1, 0.1, 0.01, 0.001)
CURVE_POINT_COUNT, CURVE_START_INDEX = 17, 2
DIVERGENCE_WARNING = "The loss is rising: this learning rate is too large."


def write_derivative_sheet(sheet: Sheet, data: WorkbookData) -> None:
    sheet.write_title(
        "What a derivative is",
        "Add a small step, the nudge, to one weight. The change in the loss divided by the nudge "
        "is a finite difference.",
        "As the nudge decreases, the finite difference approaches the derivative, which the "
        "gradient formula gives directly.",
        data.describe_formulas(),
        "Yellow cells are inputs. The starting weights and the rate are on the Descent sheet.",
    )
    sheet.write_text(6, 0, "Nudge", "bold")
    sheet.write_input(6, 1, "nudge", DEFAULT_DIFFERENCE_STEP)
    sheet.write_text(7, 0, "Loss at the start", "bold")
    sheet.write_formula(7, 1, data.format_loss(data.start_cells), data.losses[0])
    sheet.define_name("start_loss", 7, 1)
    titles = "Nudged weight", "Loss there", "Change in loss", "Change ÷ nudge", "Gradient formula"
    sheet.write_header(DERIVATIVE_TOP - 1, ["Nudge each weight", "Start", *titles, "Descent will"])
    for j, name in enumerate(data.weight_names):
        row, actions = DERIVATIVE_TOP + j, ("raise it", "leave it", "lower it")
        sheet.write_text(row, 0, name)
        sheet.write_formula(row, 1, data.start_cells[j], data.weights[0, j])
        _write_difference(sheet, data, row, j, "nudge", DEFAULT_DIFFERENCE_STEP)
        formula = 'CHOOSE(SIGN({})+2,"{}","{}","{}")'.format(cell(row, 6), *actions)
        action = actions[int(np.sign(data.gradients[0, j])) + 1]
        sheet.write_formula(row, 7, formula, action, "right")
    top = DERIVATIVE_TOP + len(data.start) + 1
    sheet.write_header(top, ["Shrink the nudge", "Nudge", *titles])
    for row, step in enumerate(DIFFERENCE_STEPS, top + 1):
        sheet.write_text(row, 0, data.names[0])
        sheet.write_number(row, 1, step)
        _write_difference(sheet, data, row, 0, cell(row, 1), step)
    _add_tangent_chart(sheet, data, top + len(DIFFERENCE_STEPS) + 2)


def _write_difference(
    sheet: Sheet, data: WorkbookData, row: int, j: int, step_cell: str, step: float
) -> None:
    """Write the forward difference for weight `j` beside its analytic derivative."""
    formula, value = f"{data.start_cells[j]}+{step_cell}", data.weights[0, j] + step
    change = _write_perturbed_loss(sheet, data, row, 2, j, formula, value)
    sheet.write_formula(row, 4, f"{cell(row, 3)}-start_loss", change)
    sheet.write_formula(row, 5, f"{cell(row, 4)}/{step_cell}", change / step, "bold number")
    derivative = data.format_derivative(data.start_cells, j)
    sheet.write_formula(row, 6, derivative, data.gradients[0, j], "bold number")


def _write_perturbed_loss(
    sheet: Sheet, data: WorkbookData, row: int, column: int, j: int, formula: str, value: float
) -> float:
    """Write a new `value` of initial weight `j`, then the loss. Return the change in the loss."""
    cells, weights = data.start_cells, data.weights[0].copy()
    cells[j], weights[j] = cell(row, column), value
    sheet.write_formula(row, column, formula, value)
    loss = data.compute_loss(weights)
    sheet.write_formula(row, column + 1, data.format_loss(cells), loss)
    return loss - float(data.losses[0])


def _add_tangent_chart(sheet: Sheet, data: WorkbookData, top: int) -> None:
    """Chart the loss along the first weight, from before the start to beyond the minimum."""
    start, slope, slope_cell = data.weights[0, 0], data.gradients[0, 0], cell(DERIVATIVE_TOP, 6)
    curvature = 2 * data.mse_factor * np.mean(data.design_matrix[:, 0] ** 2)
    newton_step = f"{slope_cell}/({data.normalize_derivative('SUMSQ(column_1)')})"
    titles = f"Weight: {data.names[0]}", "Loss", "Change in loss", "Tangent"
    for column, title in enumerate(titles, 4):
        sheet.write_text(top, column, title, "header")
    for row, fraction in enumerate((np.arange(CURVE_POINT_COUNT) - CURVE_START_INDEX) / 8, top + 1):
        formula, step = f"start_1-({fraction:g})*{newton_step}", -fraction * slope / curvature
        change = _write_perturbed_loss(sheet, data, row, 4, 0, formula, start + step)
        sheet.write_formula(row, 6, f"{cell(row, 5)}-start_loss", change if fraction else 0)
        if fraction <= 0.5:
            sheet.write_formula(row, 7, f"{slope_cell}*({cell(row, 4)}-start_1)", slope * step)
    x, y, tangent = (format_range(sheet.name, top + 1, j, CURVE_POINT_COUNT) for j in (4, 6, 7))
    start_x, start_y = (format_range(sheet.name, top + 1 + CURVE_START_INDEX, j) for j in (4, 6))
    series = build_line_series("loss", x, y, BLACK), build_line_series("tangent", x, tangent, BLUE)
    marker = build_marker_series("start", start_x, start_y, ORANGE, 9)
    title, x_title = "The derivative is the slope of the tangent", [sheet.name, top, 4]
    sheet.add_chart(top, 0, title, {"name": x_title}, {"name": "change in loss"}, *series, marker)


def write_descent_sheet(sheet: Sheet, data: WorkbookData) -> None:
    sheet.write_title(
        "Batch gradient descent",
        "Edit a yellow cell to recalculate every epoch.",
        "The weights are those of the standardised columns on the Data sheet." * data.standardize,
    )
    sheet.write_text(4, 0, "Learning rate", "bold")
    sheet.write_input(4, 1, "learning_rate", data.rate)
    titles = ["Weight", "Start", f"After {data.epoch_count:,} epochs"]
    for j, name in enumerate(data.weight_names):
        sheet.write_text(DESCENT_TOP + j, 0, name)
        sheet.write_input(DESCENT_TOP + j, 1, data.start_cells[j], data.weights[0, j])
        final = f"Epochs!{cell(EPOCHS_TOP + data.epoch_count, j + 1)}"
        sheet.write_formula(DESCENT_TOP + j, 2, final, data.weights[-1, j])
    if data.standardize:
        _write_unstandardized_weights(sheet, data)
        titles.append("In the data's units")
    if data.optimum is not None:
        _write_linest(sheet, data, data.optimum, len(titles))
        titles.append("Best fit, by LINEST")
    sheet.write_header(DESCENT_TOP - 1, titles)
    _write_losses(sheet, data, row := DESCENT_TOP + len(data.start))
    _add_loss_chart(sheet, data, row + 2)
    (_add_line_chart if len(data.names) == 1 else _add_prediction_chart)(sheet, data, row + 2)


def _write_unstandardized_weights(sheet: Sheet, data: WorkbookData) -> None:
    *coefficients, intercept = data.unstandardize_weights(data.weights[-1])
    intercept_row = DESCENT_TOP + len(coefficients)
    intercept_formula = cell(intercept_row, 2)
    for j, value in enumerate(coefficients):
        formula = f"{cell(DESCENT_TOP + j, 2)}/Data!{cell(DEVIATION_ROW, j + 1)}"
        address = sheet.write_formula(DESCENT_TOP + j, 3, formula, value)
        intercept_formula += f"-{address}*Data!{cell(MEAN_ROW, j + 1)}"
    sheet.write_formula(intercept_row, 3, intercept_formula, intercept)


def _write_linest(sheet: Sheet, data: WorkbookData, optimum: np.ndarray, column: int) -> None:
    row_count, column_count = data.X.shape
    columns = xl_range_abs(DATA_TOP, 1, DATA_TOP + row_count - 1, column_count)
    # LINEST returns the coefficients in reverse order, and then the intercept.
    for j, index in enumerate([*range(column_count, 0, -1), column_count + 1]):
        formula = f"INDEX(LINEST(target,Data!{columns}),1,{index})"
        sheet.write_formula(DESCENT_TOP + j, column, formula, optimum[j])


def _write_losses(sheet: Sheet, data: WorkbookData, row: int) -> None:
    sheet.write_text(row, 0, "Loss", "bold")
    first, last = (cell(EPOCHS_TOP + k, len(data.start) + 1) for k in (0, data.epoch_count))
    first = sheet.write_formula(row, 1, f"Epochs!{first}", data.losses[0], "bold number")
    last = sheet.write_formula(row, 2, f"Epochs!{last}", data.losses[-1], "bold number")
    is_stable = f"IFERROR({last}<=1.000001*{first},FALSE)"
    warning = " " if data.losses[-1] <= 1.000001 * data.losses[0] else DIVERGENCE_WARNING
    sheet.write_formula(4, 2, f'IF({is_stable}," ","{DIVERGENCE_WARNING}")', warning, "warning")


def _add_loss_chart(sheet: Sheet, data: WorkbookData, row: int) -> None:
    columns = 0, len(data.start) + 1
    x, y = (format_range("Epochs", EPOCHS_TOP, j, data.epoch_count + 1) for j in columns)
    x_axis: Properties = {"name": "epoch", "min": 0, "max": data.epoch_count}
    y_axis: Properties = {"name": "loss", "log_base": 10 if data.losses.all() else None}
    sheet.add_chart(row, 0, "Loss", x_axis, y_axis, build_line_series("loss", x, y, ORANGE))


def _add_line_chart(sheet: Sheet, data: WorkbookData, row: int) -> None:
    """Draw each line through its predictions at the minimum and maximum of x."""
    top, row_count = row + CHART_HEIGHT, len(data.y)
    x = format_range("Data", DATA_TOP, 1, row_count)
    design_column = format_range("Data", DATA_TOP, list_design_columns(data)[0], row_count)
    stages = [  # name, row of `epoch_weights`, history index, colour
        ("start", "1", 0, GREY),
        ("the epoch shown", "epoch_shown+1", 1, BLUE),
        ("final", str(data.epoch_count + 1), -1, ORANGE),
    ]
    sheet.write_header(top, ["Line endpoints", data.names[0], "Start", "Epoch shown", "Final"])
    for end_row, (function, reduce) in enumerate((("MIN", np.min), ("MAX", np.max)), top + 1):
        sheet.write_formula(end_row, 1, f"{function}({x})", reduce(data.X))
        for column, (_, weights_row, index, _) in enumerate(stages, 2):
            weights = [f"INDEX(epoch_weights,{weights_row},{j})" for j in (1, 2)]
            formula = format_prediction(weights, [f"{function}({design_column})"])
            value = data.weights[index] @ [reduce(data.design_matrix[:, 0]), 1]
            sheet.write_formula(end_row, column, formula, value)
    endpoints = format_range(sheet.name, top + 1, 1, 2)
    lines = [
        build_line_series(name, endpoints, format_range(sheet.name, top + 1, column, 2), color)
        for column, (name, _, _, color) in enumerate(stages, 2)
    ]
    _add_row_chart(sheet, row, "Fitted line", (1, 2), row_count, *lines)


def _add_prediction_chart(sheet: Sheet, data: WorkbookData, row: int) -> None:
    top, (row_count, column_count) = row + CHART_HEIGHT, data.X.shape
    sheet.write_header(top, ["Line endpoints", data.target])
    sheet.write_formula(top + 1, 1, "MIN(target)", data.y.min())
    sheet.write_formula(top + 2, 1, "MAX(target)", data.y.max())
    endpoints = format_range(sheet.name, top + 1, 1, 2)
    diagonal = build_line_series("a perfect prediction", endpoints, endpoints, ORANGE)
    columns = column_count + 2, column_count + 1
    _add_row_chart(sheet, row, "Predictions", columns, row_count, diagonal)


def _add_row_chart(
    sheet: Sheet, row: int, title: str, columns: tuple[int, int], row_count: int, *lines: Properties
) -> None:
    """Chart `lines` over a scatter plot of two `columns` of the Data sheet."""
    x, y = (format_range("Data", DATA_TOP, j, row_count) for j in columns)
    x_title, y_title = (["Data", DATA_TOP - 1, j] for j in columns)
    markers = build_marker_series("rows", x, y, BLACK, 7 if row_count < 50 else 3)
    sheet.add_chart(
        row, CHART_SPACING, title, {"name": x_title}, {"name": y_title}, markers, *lines
    )
