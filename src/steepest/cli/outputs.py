"""The `--report` and `--workbook` options of every command that has them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from steepest.extras import require_modules
lazy from steepest.cli.summary import print_result
lazy from steepest.cli.terminal import print_message, report_errors
lazy from steepest.cli.trace import TraceMode
lazy from steepest.functions.formula_problem import FormulaRun
lazy from steepest.reports.page import write_report
lazy from steepest.reports.runs import ReportResult, TableRun
lazy from steepest.reports.workbook.writing import write_function_workbook, write_workbook
lazy from steepest.tables.clustering import TableClusters
lazy from steepest.tables.results import TableFit

ReportOption = Annotated[
    str | None,
    typer.Option("--report", metavar="FILE.html", help="Write a page with the result and plots."),
]
WorkbookOption = Annotated[
    str | None,
    typer.Option(
        "--workbook",
        metavar="FILE.xlsx",
        help="Write the steps of plain descent as live spreadsheet formulas.",
    ),
]


def check_outputs(report: str | None, workbook: str | None) -> None:
    """Reject a wrong file extension or a missing library before any work is done."""
    for flag, path, suffixes, modules in (
        ("--report", report, (".html", ".htm"), ("matplotlib", "jinja2")),
        ("--workbook", workbook, (".xlsx",), ("xlsxwriter",)),
    ):
        if path is None:
            continue
        if not path.lower().endswith(suffixes):
            raise ValueError(f"{flag} takes a file name that ends in {suffixes[0]}, not {path!r}.")
        require_modules(flag, *modules)


def report_result(
    result: TableFit | TableClusters,
    as_json: bool,
    trace: TraceMode,
    output: str | None,
    report: str | None,
    workbook: str | None,
) -> None:
    """Print the result, its warning and the saved model's path, then write the other files."""
    with write_outputs_after(result, report, workbook):
        print_result(result, as_json, trace)
        if result.warning:
            print_message("Warning", result.warning, "bold yellow")
        if output is not None:
            print_message("Saved", output)


@contextmanager
def write_outputs_after(
    result: ReportResult, report: str | None, workbook: str | None
) -> Iterator[None]:
    """Write the files after the block, even if it finds standard output closed or full."""
    try:
        yield
    finally:
        with report_errors():
            write_outputs(result, report, workbook)


def write_outputs(result: ReportResult, report: str | None, workbook: str | None) -> None:
    if report is not None:
        write_report(report, result)
        print_message("Report", report)
    if workbook is not None:
        if isinstance(result, FormulaRun):
            notes = write_function_workbook(workbook, result)
        else:
            assert isinstance(result, TableRun)  # `cluster` has no --workbook
            notes = write_workbook(workbook, result)
        for note in notes:
            print_message("Note", note)
        print_message("Workbook", workbook)
