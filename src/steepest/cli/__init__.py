"""The `steepest` command. Nothing here imports NumPy until a command runs, so help is quick."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated
lazy from importlib.metadata import version as get_version

import typer

from steepest.cli.explore import run_explore
from steepest.cli.functions import FormulaCommand, gradient, maximize, minimize
from steepest.cli.model_commands import run_export, run_inspect
from steepest.cli.options import StrictCommand
from steepest.cli.process import configure_process
from steepest.cli.table_commands import run_cluster, run_evaluate, run_fit, run_predict

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # plain help is ready in half the time
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name, command, summary in (
    ("fit", run_fit, "Fit a linear model to a table."),
    ("cluster", run_cluster, "Cluster a table's rows with k-means."),
    ("predict", run_predict, "Add a saved model's predictions to a table."),
    ("evaluate", run_evaluate, "Evaluate a saved model on a table."),
    ("inspect", run_inspect, "Show a saved model's terms and training record."),
    ("export", run_export, "Write a saved model as Python, SQL or ONNX."),
):
    app.command(name, cls=StrictCommand, no_args_is_help=True, short_help=summary)(command)
for formula_command in minimize, maximize, gradient:
    app.command(cls=FormulaCommand, no_args_is_help=True)(formula_command)
app.command("explore", cls=FormulaCommand, short_help="Explore descent on a live page.")(
    run_explore
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"steepest {get_version('steepest')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    """Gradient descent that needs no tuning, runs fast and shows its work."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments`, or by default with those of this process."""
    with configure_process() if arguments is None else nullcontext():
        app(arguments, prog_name="steepest")
