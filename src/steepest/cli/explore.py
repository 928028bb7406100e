"""`steepest explore`. Register it with `cls=FormulaCommand`."""

import os
import re
from contextlib import ExitStack, suppress
from typing import Annotated, Any

import typer
lazy from numba.core.event import install_listener

from steepest.cli.options import add_options
from steepest.cli.process import initialize_arrow
from steepest.cli.terminal import print_message, report_errors
from steepest.extras import require_modules
from steepest.options.reading import ReadOptions
from steepest.options.tables import TableFitOptions
lazy from steepest.cli.compiling import CompilingNotice
lazy from steepest.explore.formula_view import parse_plottable_formula
lazy from steepest.explore.server import HOST, bind_socket, create_server
lazy from steepest.explore.session import Session
lazy from steepest.explore.tables import read_table

DEFAULT_PORT = 8765
FILE_SUFFIX = re.compile(r"\.[A-Za-z]{2,}$")  # which no formula has


@add_options(ReadOptions, omit=["scheduler"])
def run_explore(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE|FORMULA]",
            help='A table, or a formula such as "x^2 + 3y^2". Default: the built-in examples.',
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column to predict. Default: cluster the rows."),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            "--task",
            metavar="TASK",
            help="Either regression or classification. Default: text or two values are classes.",
        ),
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 chooses a free one.")
    ] = DEFAULT_PORT,
    **options: Any,
) -> None:
    """Serve a live page on which to choose a start, drag the learning rate and step by update.

    It shows a formula, a regression, a two-class boundary or k-means. Only this machine can reach
    it. Ctrl+C stops it.
    """
    with ExitStack() as cleanup:
        with report_errors(), install_listener("numba:compile", CompilingNotice()):
            require_modules("steepest explore", "starlette", "uvicorn", "contourpy")
            session = _create_session(source, target, task, options)
            listener = cleanup.enter_context(bind_socket(port))
            cleanup.enter_context(session.warm_kernels())
        print(f"http://{HOST}:{listener.getsockname()[1]}/", flush=True)
        print_message("Serving", "open that address in a browser. Ctrl+C stops the server.")
        with suppress(KeyboardInterrupt):
            create_server(session).run([listener])


def _create_session(
    source: str | None, target: str | None, task: str | None, options: dict[str, Any]
) -> Session:
    with TableFitOptions.name_errors_by_flag():
        TableFitOptions(task=task)
    if task and target is None:
        raise ValueError("--task needs --target.")
    has_file_options = target is not None or bool(options)
    if source is None:
        if has_file_options:
            raise ValueError("--target and the options for reading need a FILE.")
        return Session()
    if has_file_options or source == "-" or os.path.exists(source) or FILE_SUFFIX.search(source):
        initialize_arrow()
        return Session(read_table(source, target, task, ReadOptions(**options)))
    return Session(formula=parse_plottable_formula(source).text)
