"""`steepest export` and `steepest inspect`."""

import warnings
from typing import Annotated, Any

import typer

from steepest.cli.options import Json, add_options
from steepest.cli.process import initialize_arrow
from steepest.cli.table_commands import ModelPath
from steepest.cli.terminal import print_message, report_errors
from steepest.options.exports import ExportOptions
lazy from steepest.cli.summary import print_result
lazy from steepest.exports.writing import export_model
lazy from steepest.persistence.atomic_write import check_destinations
lazy from steepest.reports.inspection import summarize_model_file


@add_options(ExportOptions)
def run_export(
    model: ModelPath,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="FILE", help="A .py, .sql or .onnx file.")
    ],
    **options: Any,
) -> None:
    """Write a saved model as a Python module, a SQL query or an ONNX graph.

    The suffix of -o selects the format. None of them needs Steepest to run.
    """
    initialize_arrow()
    with (
        report_errors(),
        ExportOptions.name_errors_by_flag(),
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes,
    ):
        check_destinations({"-o": output}, [model])
        export_model(model, output, **options)
    for note in notes:
        print_message("Note", str(note.message))
    print_message("Saved", output)


def run_inspect(model: ModelPath, as_json: Json = False) -> None:
    """Show a saved model's terms, the columns that it reads, and how it was trained."""
    initialize_arrow()
    with report_errors():
        summary = summarize_model_file(model)
    print_result(summary, as_json)
