"""The sheets without charts: Data, Epochs and One epoch."""

import numpy as np
from xlsxwriter.utility import xl_range
from xlsxwriter.utility import xl_rowcol_to_cell as cell

from steepest.reports.workbook.data import WorkbookData, format_prediction
from steepest.reports.workbook.sheet import Sheet

DATA_TOP, EPOCHS_TOP, ONE_EPOCH_TOP = 8, 5, 14  # the first row of each sheet's main table
MEAN_ROW, DEVIATION_ROW = 4, 5


def write_data_sheet(sheet: Sheet, data: WorkbookData) -> None:
    """Write row numbers, columns, target, final predictions and any standardised columns."""
    row_count, column_count = data.X.shape
    note = "Descent uses the standardised columns: (value - mean) ÷ standard deviation."
    sheet.write_title("The data", "Edit a value to update every sheet.", note * data.standardize)
    scaled = [f"{name}, standardised" for name in data.names] * data.standardize
    sheet.write_header(DATA_TOP - 1, ["Row", *data.names, data.target, "Final prediction", *scaled])
    for row, values in enumerate(np.column_stack([data.X, data.y]), DATA_TOP):
        sheet.write_number(row, 0, row - DATA_TOP + 1, "left")
        for column, value in enumerate(values, 1):
            sheet.write_number(row, column, value)
    design_columns = list_design_columns(data)
    for column, name in zip(design_columns, data.column_ranges, strict=True):
        sheet.define_name(name, DATA_TOP, column, row_count)
    sheet.define_name("target", DATA_TOP, column_count + 1, row_count)
    sheet.write_text(3, 0, "Rows", "bold")
    sheet.write_formula(3, 1, "ROWS(target)", row_count, "plain")
    sheet.define_name("row_count", 3, 1)
    _write_standardization(sheet, data)
    last_row = EPOCHS_TOP + data.epoch_count
    weights = [f"Epochs!{cell(last_row, j + 1, True, True)}" for j in range(column_count + 1)]
    for row, value in enumerate(data.design_matrix @ data.weights[-1], DATA_TOP):
        inputs = [cell(row, column) for column in design_columns]
        sheet.write_formula(row, column_count + 2, format_prediction(weights, inputs), value)
    sheet.worksheet.freeze_panes(DATA_TOP, 0)


def list_design_columns(data: WorkbookData) -> range:
    """Return the indices of the Data sheet's columns that hold the design matrix."""
    first = 1 + (len(data.names) + 2) * data.standardize
    return range(first, first + len(data.names))


def _write_standardization(sheet: Sheet, data: WorkbookData) -> None:
    sheet.write_text(MEAN_ROW, 0, "Mean", "bold")
    sheet.write_text(DEVIATION_ROW, 0, "Standard deviation", "bold")
    for j, column in enumerate(list_design_columns(data)):
        values, cells = data.X[:, j], xl_range(DATA_TOP, j + 1, DATA_TOP + len(data.y) - 1, j + 1)
        mean = sheet.write_formula(MEAN_ROW, j + 1, f"AVERAGE({cells})", values.mean())
        deviation = sheet.write_formula(DEVIATION_ROW, j + 1, f"STDEVP({cells})", values.std())
        for row, value in enumerate(data.design_matrix[:, j] if data.standardize else [], DATA_TOP):
            sheet.write_formula(row, column, f"({cell(row, j + 1)}-{mean})/{deviation}", value)


def write_epochs_sheet(sheet: Sheet, data: WorkbookData) -> None:
    """Write one row per epoch: its final weights, then the loss and gradient at those weights."""
    count = len(data.start)
    sheet.write_title(
        "Every epoch",
        "Each weight is the one above it, minus the learning rate × the gradient in the row above.",
        data.describe_formulas(),
    )
    titles = [f"{kind}: {name}" for kind in ("Weight", "Gradient") for name in data.weight_names]
    sheet.write_header(EPOCHS_TOP - 1, ["After epoch", *titles[:count], "Loss", *titles[count:]])
    updates = data.start_cells
    for row, values in enumerate(data.history, EPOCHS_TOP):
        weights = [cell(row, j + 1, col_abs=True) for j in range(count)]
        gradient = [data.format_derivative(weights, j) for j in range(count)]
        sheet.write_number(row, 0, row - EPOCHS_TOP, "left")
        for j, formula in enumerate([*updates, data.format_loss(weights), *gradient]):
            sheet.write_formula(row, j + 1, formula, values[j])
        columns = range(1, count + 1)
        updates = [f"{cell(row, j)}-learning_rate*{cell(row, count + 1 + j)}" for j in columns]
    sheet.define_name("epoch_weights", EPOCHS_TOP, 1, data.epoch_count + 1, count)
    sheet.worksheet.freeze_panes(EPOCHS_TOP, 1)


def write_one_epoch_sheet(sheet: Sheet, data: WorkbookData) -> None:
    """Write the computation of one row of the Epochs sheet, with every intermediate value."""
    sheet.write_title("One epoch, row by row", data.describe_formulas())
    sheet.write_text(3, 0, "Epoch to show", "bold")
    sheet.write_input(3, 1, "epoch_shown", 1)
    rule = {"validate": "integer", "criteria": "between", "minimum": 1, "maximum": data.epoch_count}
    sheet.worksheet.data_validation(3, 1, 3, 1, rule)
    sheet.write_header(6, ["The update", *data.weight_names])
    labels = "Weight before", "Sum of error × column", "Gradient", "Learning rate × gradient"
    for row, label in enumerate(labels, 7):
        sheet.write_text(row, 0, label)
    sheet.write_text(11, 0, "Weight after", "bold")
    weights = [
        sheet.write_formula(7, j + 1, f"INDEX(epoch_weights,epoch_shown,{j + 1})", value)
        for j, value in enumerate(data.weights[0])
    ]
    squared_error, *totals = _write_residuals(sheet, data, weights)
    sheet.write_text(4, 0, "Loss before the step", "bold")
    sheet.write_formula(4, 1, data.normalize_loss(squared_error), data.losses[0])
    for j, value in enumerate(data.gradients[0]):
        total_value = value * len(data.y) / (2 * data.mse_factor)
        total = sheet.write_formula(8, j + 1, totals[j], total_value)
        gradient = sheet.write_formula(9, j + 1, data.normalize_derivative(total), value)
        step = sheet.write_formula(10, j + 1, f"learning_rate*{gradient}", data.rate * value)
        sheet.write_formula(11, j + 1, f"{weights[j]}-{step}", data.weights[1, j], "bold number")


def _write_residuals(sheet: Sheet, data: WorkbookData, weights: list[str]) -> list[str]:
    """Return formulas for the sums of the squared errors, and of the errors times each column."""
    row_count, column_count = data.X.shape
    input_titles = [name + ", standardised" * data.standardize for name in data.names]
    titles = ["Row", *input_titles, data.target, "Prediction", "Error", "Error²"]
    sheet.write_header(ONE_EPOCH_TOP - 1, titles + [f"Error × {name}" for name in data.names])
    sources, error_column = [*list_design_columns(data), column_count + 1], column_count + 3
    for index, (x, y) in enumerate(zip(data.design_matrix, data.y, strict=True)):
        row, predicted = ONE_EPOCH_TOP + index, x @ data.weights[0]
        *inputs, target, prediction, error = (cell(row, j + 1) for j in range(error_column))
        formulas = [f"Data!{cell(DATA_TOP + index, column)}" for column in sources]
        formulas += [format_prediction(weights, inputs), f"{prediction}-{target}", f"{error}^2"]
        formulas += [f"{error}*{address}" for address in inputs]
        residual = predicted - y
        values = [*x[:-1], y, predicted, residual, residual**2, *(residual * x[:-1])]
        sheet.write_number(row, 0, index + 1, "left")
        for column, (formula, value) in enumerate(zip(formulas, values, strict=True), 1):
            sheet.write_formula(row, column, formula, value)
    columns = [*range(error_column + 1, error_column + column_count + 2), error_column]
    return [f"SUM({xl_range(ONE_EPOCH_TOP, j, ONE_EPOCH_TOP + row_count - 1, j)})" for j in columns]
