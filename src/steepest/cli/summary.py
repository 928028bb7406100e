"""Render a result's `Summary` to standard output, as text or JSON."""

import json
from collections.abc import Sequence
from itertools import batched

from rich import box
from rich import table as rich_table
from rich.console import Console

from steepest.cli.terminal import create_console, print_facts
from steepest.cli.trace import Trace, TraceMode
from steepest.formatting import escape_control_characters
from steepest.reports.summary import Result, Summary, build_summary
from steepest.reports.tables import Table


def print_result(result: Result | Summary, as_json: bool, trace: TraceMode = False) -> None:
    """Print a result. `trace` adds every iteration: above the text, or under the key "trace"."""
    summary = result if isinstance(result, Summary) else build_summary(result)
    if as_json:
        extra = {"trace": Trace(summary, trace).to_list()} if trace else {}
        print(json.dumps(summary.to_dict() | extra))
        return
    console = create_console()
    if trace:
        Trace(summary, trace).print_table(console)
    for equation in summary.equations:
        _print_equation(console, equation)
    if summary.equations:
        console.print()
    else:
        for table in summary.tables:
            _print_table(console, table)
            console.print()
    print_facts(console, summary.facts)
    if summary.confusion:
        console.print()
        _print_table(console, summary.confusion)


def print_trace(result: Result, trace: TraceMode) -> None:
    """Print only the iterations, which is all that a `TableDivergenceError` has."""
    Trace(build_summary(result), trace).print_table(create_console())


def _print_equation(console: Console, equation: Sequence[str]) -> None:
    first, *summands = map(escape_control_characters, equation)
    lines = [first]
    for summand in summands:
        if len(lines[-1]) + len(summand) < console.width:
            lines[-1] += f" {summand}"
        else:
            lines.append(f"    {summand}")
    console.print("\n".join(lines), style="bold")


def _print_table(console: Console, table: Table) -> None:
    if table.title:
        console.print(escape_control_characters(table.title), style="bold")
    if table.header:
        _print_grid(console, [table.header, *table.rows])
    else:
        print_facts(console, table.rows)
    if table.footnote:
        console.print(table.footnote, style="dim")


def _print_grid(console: Console, grid: Sequence[Sequence[str]]) -> None:
    """Split the value columns over as many tables as `console.width` requires."""
    header, *rows = grid = [[escape_control_characters(cell) for cell in row] for row in grid]
    name_width = min(max(len(row[0]) for row in grid), console.width // 2)
    value_width = max(len(cell) for row in grid for cell in row[1:]) + 3
    max_columns = max(1, (console.width - name_width) // value_width)
    for indices in batched(range(1, len(header)), max_columns, strict=False):
        table = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for j in 0, *indices:
            table.add_column(header[j], justify="right" if j else "left", overflow="fold")
        for row in rows:
            table.add_row(row[0], *(row[j] for j in indices))
        console.print()
        console.print(table)
