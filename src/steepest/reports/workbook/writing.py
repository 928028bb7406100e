"""`write_workbook`: validate its source, write the sheets, and note differences from the fit."""

import io
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from steepest.datasets.validation import check_matrix, check_vector
from steepest.extras import require_modules
from steepest.formatting import format_count
from steepest.functions.formula_problem import FormulaRun
from steepest.options.domains import POSITIVE, Integer
from steepest.persistence.atomic_write import open_atomic
from steepest.reports.runs import DataFrame, TableRun, get_target_name, list_column_names
from steepest.reports.workbook.batch_plan import BatchPlan, has_mini_batches
from steepest.reports.workbook.data import MSE_FACTORS, WorkbookData
from steepest.reports.workbook.function_data import FunctionData
from steepest.tables.results import TableFit

try:
    from xlsxwriter import Workbook

    from steepest.reports.workbook import chart_sheets, function_sheets, table_sheets, update_sheets
    from steepest.reports.workbook.sheet import Sheet
except ImportError:
    require_modules("write_workbook", "xlsxwriter")
    raise

MAX_ROWS, MAX_TERMS = 2000, 20
SHEET_WRITERS = {
    "Derivative": chart_sheets.write_derivative_sheet,
    "Descent": chart_sheets.write_descent_sheet,
    "Data": table_sheets.write_data_sheet,
    "One epoch": table_sheets.write_one_epoch_sheet,
    "Epochs": table_sheets.write_epochs_sheet,
}
UNSUPPORTED_MODEL = (
    "A workbook shows a least-squares regression: the loss squared_error or mse, with no penalty, "
    "weights, offset or constraint."
)


def write_workbook(
    path: str | os.PathLike[str],
    source: TableRun | ArrayLike,
    y: ArrayLike | None = None,
    *,
    learning_rate: float | None = None,
    epochs: int | None = None,
    start: Sequence[float] | None = None,
    names: Sequence[str] | None = None,
) -> list[str]:
    """Write batch and stochastic descent for a linear regression as live spreadsheet formulas.

    Parameters
    ----------
    source, y
        A least-squares result of `fit_table`, or `X` and `y` for descent on the mean squared error.
    learning_rate : float, optional
        A constant rate on the unscaled columns; by default the fit's. With no rate, the workbook
        standardises the columns and chooses one.
    epochs : int, optional
        By default the fit's, or 100 with a rate, or enough to converge without one.
    start : list of float, optional
        The coefficients and then the intercept, in the data's units. Default: the fit's, or zeros.
    names : list of str, optional
        The names of the columns.

    Returns
    -------
    list of str
        One note for each difference between the workbook's descent and the fit.
    """
    if learning_rate is not None:
        POSITIVE.check_value("learning_rate", learning_rate)
    if epochs is not None:
        Integer().check_value("epochs", epochs)
    fit = source if isinstance(source, TableRun) and y is None else None
    data = _convert_fit(fit) if fit else _convert_arrays(source, y)
    data = replace(
        data,
        names=data.names if names is None else list(map(str, names)),
        start=np.array(data.start if start is None else start, float).ravel(),
        standardize=data.standardize and learning_rate is None,
        rate=learning_rate or data.rate,
        epoch_count=epochs or data.epoch_count,
    )
    with np.errstate(all="ignore"):
        _check_data(data)
        data, is_rate_automatic = data.resolve_schedule(), not data.rate
        plan = BatchPlan.create_plan(data, fit, is_rate_automatic)
        writers = {name: partial(write, data=data) for name, write in SHEET_WRITERS.items()}
        writers["Row order"] = partial(update_sheets.write_order_sheet, plan=plan)
        writers["Updates"] = partial(update_sheets.write_updates_sheet, plan=plan)
        _save_workbook(path, writers)
        return list(_iter_notes(plan, fit, is_rate_automatic))


def write_function_workbook(path: str | os.PathLike[str], run: FormulaRun) -> list[str]:
    """Write a formula's derivatives and steps, and return notes as `write_workbook` does."""
    with np.errstate(all="ignore"):
        data, name = FunctionData.from_run(run), "Descent" if run.sign > 0 else "Ascent"
        writers = {
            "Derivative": partial(function_sheets.write_derivative_sheet, data=data),
            name: partial(function_sheets.write_steps_sheet, data=data),
        }
        _save_workbook(path, writers)
        return list(data.iter_notes())


def _convert_fit(fit: TableRun) -> WorkbookData:
    options, history, (X, y, is_complete, *_) = fit.options, fit.history, fit.sample
    if fit.classes or options.loss not in MSE_FACTORS or options.penalty or options.positive:
        raise ValueError(UNSUPPORTED_MODEL)
    is_finished = isinstance(fit, TableFit)
    if isinstance(fit, TableFit) and (fit.monotonic_signs or not fit.encoding.is_linear):
        raise ValueError("A workbook takes no splines, interactions or monotonic columns.")
    if not (is_complete or is_finished):  # a divergence does not record its row count
        raise ValueError(f"A workbook takes at most {MAX_ROWS:,} rows.")
    _check_size(fit.rows if isinstance(fit, TableFit) else len(y), len(fit.terms))
    assert X is not None  # a sample omits it only for far more than MAX_TERMS terms
    start = history[0].params if history.keeps_params else np.zeros(X.shape[1] + 1)
    # Row weights or an offset make the recorded objective differ from this one.
    objective = MSE_FACTORS[options.loss] * np.mean((X @ start[:-1] + start[-1] - y) ** 2)
    if history.keeps_params and not math.isclose(objective, history[0].objective, rel_tol=1e-7):
        raise ValueError(UNSUPPORTED_MODEL)
    data = WorkbookData(X, y, fit.terms, fit.target, start, options.loss)
    if not options.eta0:
        return data
    count = options.max_iter if options.tol is None else len(history) - 1 if is_finished else 0
    return replace(data, standardize=options.standardize, rate=options.eta0, epoch_count=count)


def _convert_arrays(table: object, target: ArrayLike | None) -> WorkbookData:
    try:
        X, y = np.asarray(table, float), np.asarray(target, float).ravel()
        X = X[:, None] if X.ndim == 1 else X
        row_count, column_count = X.shape
        if target is None or not X.size:
            raise ValueError("There is nothing to fit.")
    except (TypeError, ValueError) as error:
        raise ValueError("Give a result of fit_table, or X and y as arrays of numbers.") from error
    _check_size(row_count, column_count)
    check_matrix(X)
    check_vector("y", y, row_count)
    names = table.columns if isinstance(table, DataFrame) else list_column_names(column_count)
    start = np.zeros(column_count + 1)
    return WorkbookData(X, y, list(map(str, names)), get_target_name(target), start)


def _check_size(row_count: int, term_count: int) -> None:
    for count, limit, noun in (row_count, MAX_ROWS, "rows"), (term_count, MAX_TERMS, "terms"):
        if count > limit:
            raise ValueError(
                f"A workbook takes at most {limit:,} {noun}, and this table has {count:,}. "
                "A larger one would recalculate too slowly."
            )


def _check_data(data: WorkbookData) -> None:
    if not (count := data.X.shape[1]):
        raise ValueError("A workbook needs at least one column to predict from.")
    if len(data.names) != count:
        columns = format_count(count, "column")
        raise ValueError(f"names has {len(data.names)} entries for {columns}.")
    if len(data.start) != count + 1 or not np.abs(data.start).max() < 1e100:
        raise ValueError(f"start needs {count + 1} finite numbers: coefficients, then intercept.")
    for name, value_range in zip(data.names, np.ptp(data.X, axis=0), strict=True):
        if not value_range:
            raise ValueError(f"The column {name!r} is constant. Exclude it from the workbook.")


def _save_workbook(
    path: str | os.PathLike[str], writers: Mapping[str, Callable[[Sheet], None]]
) -> None:
    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        for name, write_sheet in writers.items():
            write_sheet(sheet := Sheet(book, name))
            sheet.add_scientific_format()
    with open_atomic(path) as stream:
        stream.write(content.getvalue())


def _iter_notes(plan: BatchPlan, fit: TableRun | None, is_rate_automatic: bool) -> Iterator[str]:
    data = plan.data
    if fit and fit.options.eta0:
        options = fit.options
        is_plain = options.optimizer in (None, "sgd") and options.schedule == "constant"
        if not is_plain or options.average or options.early_stopping or not options.fit_intercept:
            yield (
                "The workbook takes plain steps at a constant rate, on all rows and with an "
                "intercept. This fit did not, so their weights differ."
            )
        elif has_mini_batches(fit):
            count = min(plan.update_count, (len(fit.history) - 1) * plan.batch_count)
            yield (
                f"The Updates sheet repeats the first {count:,} updates of this fit. The Descent "
                "and Epochs sheets take full-batch steps at the same rate."
            )
        return
    expected = fit.params[0] if isinstance(fit, TableFit) else data.optimum
    if not is_rate_automatic or expected is None:
        return
    scale = np.append(data.X.std(axis=0), 1.0)
    error = np.abs((data.unstandardize_weights(data.weights[-1]) - expected) * scale).max()
    if not error > 1e-6 * np.abs(expected * scale).max():
        return
    if data.optimum is None:
        yield "Some columns are collinear, so the workbook reaches another of the equal best fits."
    elif fit and fit.options.uses_sgd:
        yield "The workbook converges to the exact least-squares fit, which this fit did not reach."
    else:
        yield (
            f"The workbook's {data.epoch_count:,} epochs end short of the best fit. Plain descent "
            "is slow where columns are strongly correlated."
        )
