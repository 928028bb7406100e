"""`steepest minimize`, `maximize` and `gradient`. Register each with `cls=FormulaCommand`."""

from itertools import pairwise
from typing import Annotated, Any

import typer

from steepest.cli.options import Command, Json, StrictCommand, add_options
from steepest.cli.outputs import ReportOption, WorkbookOption, check_outputs, write_outputs_after
from steepest.cli.terminal import FIT_FAILED, report_errors
from steepest.options.functions import MinimizeOptions
lazy from steepest.cli.summary import print_result
lazy from steepest.functions.formula_problem import differentiate_formula, optimize_formula
lazy from steepest.persistence.atomic_write import check_destinations
lazy from steepest.reports.summary import Summary, format_assignments

Formula = Annotated[
    str,
    typer.Argument(
        metavar="FORMULA",
        help='Such as "(x-3)^2 + 2y^2". It may use + - * / ^, pi, e, sqrt, exp, log, abs, min,'
        " max, sin, cos and others.",
    ),
]
Start = Annotated[list[str], typer.Option(metavar="x=0,y=0", help="A value for each variable.")]
Bounds = Annotated[
    list[str] | None, typer.Option(metavar="x=0:1,y=:5", help="Lower and upper bounds.")
]
Trace = Annotated[
    bool, typer.Option("--trace", help="Show each step's value, gradient and new point.")
]


class FormulaCommand(StrictCommand):
    """A command that parses "-x^2" as its formula, and not as a group of short options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def escape_formula(previous: str, arg: str) -> str:
            is_value = previous.startswith("--") and previous not in ("--json", "--trace")
            is_formula = arg[:1] == "-" and arg[:2] != "--" and arg not in ("-", "-h")
            return f" {arg}" if is_formula and not is_value else arg

        return super().parse_args(ctx, [escape_formula(*pair) for pair in pairwise(["", *args])])


def _create_command(name: str, description: str) -> Command:
    def run_command(
        formula: Formula,
        start: Start,
        bounds: Bounds = None,
        trace: Trace = False,
        report: ReportOption = None,
        workbook: WorkbookOption = None,
        as_json: Json = False,
        **keywords: object,
    ) -> None:
        options = MinimizeOptions.select_keywords(keywords)
        if "max_iter" in options and options.get("learning_rate", "auto") != "auto":
            options["tol"] = None
        intervals = ",".join(bounds) if bounds else None
        with report_errors(), MinimizeOptions.name_errors_by_flag():
            check_outputs(report, workbook)
            check_destinations({"--report": report, "--workbook": workbook}, [])
            run = optimize_formula(name, formula, ",".join(start), intervals, **options)
        run.result.message = MinimizeOptions.format_with_flags(run.result.message)  # type: ignore[attr-defined]
        with write_outputs_after(run, report, workbook):
            print_result(run, as_json, trace)
        if not (run.result.success or (run.result.status == 1 and "max_iter" in options)):
            raise typer.Exit(FIT_FAILED)

    run_command.__name__, run_command.__doc__ = name, description
    return add_options(MinimizeOptions)(run_command)


minimize = _create_command("minimize", "Find a local minimum of a formula by gradient descent.")
maximize = _create_command("maximize", "Find a local maximum of a formula by gradient ascent.")


def gradient(formula: Formula, start: Start, as_json: Json = False) -> None:
    """Show a formula's value and its partial derivatives at a point."""
    with report_errors(), MinimizeOptions.name_errors_by_flag():
        result = differentiate_formula(formula, ",".join(start))
    partials = format_assignments({f"df/d{name}": g for name, g in result["gradient"].items()})
    facts = [
        ("At", ", ".join(f"{name} = {x:.10g}" for name, x in result["x"].items())),
        ("Value", f"{result['fun'] + 0:.10g}"),
        ("Method", result["derivatives"]),
    ]
    print_result(Summary(to_dict=result.copy, equations=partials, facts=facts), as_json)
