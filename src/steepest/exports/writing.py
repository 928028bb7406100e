"""`export_model`, which selects the format by the file's suffix."""

import os
from pathlib import Path
from typing import Any

from steepest.exports.lowering import lower_model
from steepest.exports.python_printer import print_python
from steepest.exports.sources import resolve_source
from steepest.extras import require_modules
from steepest.options.exports import DEFAULT_TABLE, DIALECT_NAMES, ExportOptions
from steepest.persistence.atomic_write import open_atomic
lazy from steepest.exports.onnx_printer import print_onnx
lazy from steepest.exports.sql_printer import print_sql


def export_model(
    model: Any,
    path: str | os.PathLike[str],
    *,
    dialect: str | None = None,
    table: str | None = None,
) -> None:
    """Write a model as a Python module, a SQL query or an ONNX graph, to run without Steepest.

    Parameters
    ----------
    model : estimator, table model or path
        A fitted estimator, a result of `fit_table`, `cluster_table` or `load`, or a model file.
    path : path
        Its suffix selects the format: .py, .sql or .onnx. The write is atomic.
    dialect : {"duckdb", "sqlite", "postgres"}, default="duckdb"
        The database that runs the SQL.
    table : str, default="data"
        The table or view that the SQL reads. A dot separates a schema from the name.

    Raises
    ------
    ValueError
        If the format cannot express one of the model's columns, which the message names.
    """
    options, suffix = ExportOptions(dialect, table), Path(path).suffix.lower()
    if suffix not in (".py", ".sql", ".onnx"):
        raise ValueError(
            f"{os.fspath(path)!r} must end in .py, .sql or .onnx, which selects the format."
        )
    options.check_suffix(suffix)
    graph = lower_model(resolve_source(model))
    if suffix == ".py":
        content = print_python(graph)
    elif suffix == ".sql":
        require_modules("An export to SQL", "sqlglot")
        content = print_sql(graph, dialect or DIALECT_NAMES[0], table or DEFAULT_TABLE)
    else:
        require_modules("An export to ONNX", "onnx")
        content = print_onnx(graph)
    with open_atomic(path) as stream:
        stream.write(content)
