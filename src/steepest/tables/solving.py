"""Solve the linear problem of an encoded table."""

from collections.abc import Mapping, Sequence

import numpy as np

from steepest.errors import OptionError, OptionName
from steepest.features.preparation import EncodedTable
from steepest.formatting import format_count, format_names
from steepest.kernels.rows import Array
from steepest.linear.fitting import LinearFit, fit_linear
from steepest.linear.problem import (
    ColumnPenalties,
    Problem,
    count_outputs,
    prepare_problem,
    resolve_class_weights,
)
from steepest.optimize.loop import Callback
from steepest.options.linear import LinearOptions
from steepest.readers.names import find_name, list_parameter_names


def prepare_table_problem(
    table: EncodedTable, options: LinearOptions, columns: ColumnPenalties | None
) -> Problem:
    classes = table.target.classes
    class_weights = resolve_class_weights(
        options,
        len(classes),
        lambda label: classes.index(find_name(str(label), classes, "--class-weight", "class")),
    )
    terms = table.encoding.terms
    return prepare_problem(
        table.dataset, options, len(classes), class_weights, None, terms, columns
    )


def solve_table(
    table: EncodedTable,
    options: LinearOptions,
    columns: ColumnPenalties | None,
    start: Array | None,
    callback: Callback | None,
) -> tuple[LinearFit, float]:
    """Return the fit, and the penalty strength that it used."""
    problem = prepare_table_problem(table, options, columns)
    return fit_linear(problem, start, callback), problem.options.alpha


def build_start(
    start: str | Sequence[float] | Mapping[str, float], table: EncodedTable
) -> Array | None:
    """Convert explicit `--start` values to parameters. One output's values apply to all."""
    if isinstance(start, str):
        return None
    names, output_count = (
        list_parameter_names(table.encoding.terms),
        count_outputs(len(table.target.classes)),
    )
    if isinstance(start, Mapping):
        by_name = {find_name(name, names, "--start"): value for name, value in start.items()}
        values = np.array([by_name.get(name, 0) for name in names], float)
    else:
        values = np.array(start, float).ravel()
    if len(values) not in (len(names), output_count * len(names)):
        raise OptionError(
            t"{OptionName('start')} has {format_count(len(values), 'value')}, but the model has"
            t" {len(names)}: {format_names(names)}."
        )
    if not np.isfinite(values).all():
        raise OptionError(t"{OptionName('start')} takes finite numbers.")
    return np.resize(values, (output_count, len(names)))
