"""The sheets of stochastic and mini-batch descent: Row order, and Updates."""

from xlsxwriter.utility import xl_rowcol_to_cell as cell

from steepest.reports.workbook.batch_plan import BatchPlan, UpdateRow
from steepest.reports.workbook.data import WorkbookData, format_prediction
from steepest.reports.workbook.sheet import (
    BLUE,
    CHART_HEIGHT,
    CHART_SPACING,
    ORANGE,
    Properties,
    Sheet,
    build_line_series,
    format_range,
)
from steepest.reports.workbook.table_sheets import EPOCHS_TOP

CHART_ROW, ORDER_TOP = 8, 5
UPDATES_TOP = CHART_ROW + CHART_HEIGHT + 1
WEIGHT_COLUMN = 5


def write_order_sheet(sheet: Sheet, plan: BatchPlan) -> None:
    data = plan.data
    sheet.write_title(
        "The order in which the Updates sheet visits the rows",
        "An epoch visits each row once. After the last position, the order repeats.",
        "Edit a yellow cell to visit another row of the Data sheet.",
    )
    titles = [name + ", standardised" * data.standardize for name in data.names]
    sheet.write_header(ORDER_TOP - 1, ["Position", "Epoch", "Row", *titles, data.target])
    sources = [*data.column_ranges, "target"]
    for position, index in enumerate(plan.order):
        sheet.write_number(row := ORDER_TOP + position, 0, position + 1, "left")
        sheet.write_number(row, 1, 1 + position // len(data.y))
        sheet.write_number(row, 2, index + 1, "input")
        values = [*data.design_matrix[index, :-1], data.y[index]]
        for column, (source, value) in enumerate(zip(sources, values, strict=True), 3):
            sheet.write_formula(row, column, f"INDEX({source},{cell(row, 2)})", value)
    sheet.define_name("row_order", ORDER_TOP, 2, len(plan.order))
    for column, source in enumerate(sources, 3):
        sheet.define_name(f"ordered_{source}", ORDER_TOP, column, len(plan.order))
    sheet.worksheet.freeze_panes(ORDER_TOP, 0)


def write_updates_sheet(sheet: Sheet, plan: BatchPlan) -> None:
    data, count = plan.data, len(plan.data.start)
    sheet.write_title(
        "Stochastic and mini-batch descent",
        "Each update uses the next rows of the Row order sheet. A batch size of 1 is stochastic "
        "descent, and a batch of all rows is batch descent.",
        "Each weight is the one above it, minus the learning rate × the gradient in the row above. "
        "The start is on the Descent sheet.",
        data.describe_formulas(),
    )
    for row, label in enumerate(["Batch size", "Learning rate", "Updates in an epoch"], 4):
        sheet.write_text(row, 0, label, "bold")
    sheet.write_input(4, 1, "batch_size", plan.batch_size)
    rule = {"validate": "integer", "criteria": ">=", "value": 1}
    sheet.worksheet.data_validation(4, 1, 4, 1, rule)
    sheet.write_input(5, 1, "update_rate", plan.rate)
    sheet.write_formula(6, 1, "ROUNDUP(row_count/batch_size,0)", plan.batch_count, "plain")
    sheet.define_name("batch_count", 6, 1)
    titles = ["After update", "Next batch: epoch", "First position", "Last position", "Rows in it"]
    titles += [f"Weight: {name}" for name in data.weight_names]
    titles += ["Loss on the batch", *(f"Gradient: {name}" for name in data.weight_names)]
    sheet.write_header(UPDATES_TOP - 1, [*titles, "Loss on all rows"])
    updates = data.start_cells
    for row, values in enumerate(plan.rows, UPDATES_TOP):
        _write_batch_positions(sheet, row, values)
        weights = [cell(row, WEIGHT_COLUMN + j) for j in range(count)]
        formulas = [
            *updates,
            *_format_batch_formulas(data, row, weights),
            data.format_loss(weights),
        ]
        cached = [*values.weights, values.loss, *values.gradient, data.compute_loss(values.weights)]
        for j, (formula, value) in enumerate(zip(formulas, cached, strict=True)):
            sheet.write_formula(row, WEIGHT_COLUMN + j, formula, value)
        gradient = (cell(row, WEIGHT_COLUMN + count + 1 + j) for j in range(count))
        updates = [f"{w}-update_rate*{g}" for w, g in zip(weights, gradient, strict=True)]
    _add_update_charts(sheet, plan)


def _write_batch_positions(sheet: Sheet, row: int, values: UpdateRow) -> None:
    number, epoch, first, last = (cell(row, j) for j in range(4))
    offset = f"MOD({number},batch_count)*batch_size"
    formulas = {
        f"INT({number}/batch_count)+1": values.epoch,
        f"MOD(({epoch}-1)*row_count,ROWS(row_order))+{offset}+1": values.first,
        f"{first}+MIN(batch_size,row_count-{offset})-1": values.last,
        f"{last}-{first}+1": values.last - values.first + 1,
    }
    sheet.write_number(row, 0, row - UPDATES_TOP, "left")
    for column, (formula, value) in enumerate(formulas.items(), 1):
        sheet.write_formula(row, column, formula, value, "plain")


def _format_batch_formulas(data: WorkbookData, row: int, weights: list[str]) -> list[str]:
    """Return the loss and the gradient, as means over the batch of `row`."""
    *columns, target = (
        f"INDEX(ordered_{name},{cell(row, 2)}):INDEX(ordered_{name},{cell(row, 3)})"
        for name in (*data.column_ranges, "target")
    )
    errors, size = f"({format_prediction(weights, columns)}-{target})", cell(row, 4)
    products = [*(f"{errors}*{column}" for column in columns), errors]
    derivatives = (data.normalize_derivative(f"SUMPRODUCT({p})", size) for p in products)
    return [data.normalize_loss(f"SUMPRODUCT({errors}^2)", size), *derivatives]


def _add_update_charts(sheet: Sheet, plan: BatchPlan) -> None:
    data, count = plan.data, len(plan.data.start)
    columns = 0, WEIGHT_COLUMN + 2 * count + 1, WEIGHT_COLUMN, WEIGHT_COLUMN + count - 1
    numbers, losses, x, y = (
        format_range(sheet.name, UPDATES_TOP, j, plan.update_count + 1) for j in columns
    )
    x_axis: Properties = {"name": "update", "min": 0, "max": plan.update_count}
    y_axis: Properties = {"name": "loss", "log_base": 10 if data.losses.all() else None}
    series = build_line_series("loss", numbers, losses, ORANGE)
    sheet.add_chart(CHART_ROW, 0, "Loss on all rows", x_axis, y_axis, series)
    batch_x, batch_y = (
        format_range("Epochs", EPOCHS_TOP, j, data.epoch_count + 1) for j in (1, count)
    )
    x_axis = {"name": [sheet.name, UPDATES_TOP - 1, columns[2]]}
    y_axis = {"name": [sheet.name, UPDATES_TOP - 1, columns[3]]}
    paths = (
        build_line_series("these updates", x, y, ORANGE) | {"line": {"color": ORANGE, "width": 1}},
        build_line_series("batch descent", batch_x, batch_y, BLUE),
    )
    sheet.add_chart(CHART_ROW, CHART_SPACING, "Path of the weights", x_axis, y_axis, *paths)
