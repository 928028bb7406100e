"""`steepest fit`, `cluster`, `predict` and `evaluate`."""

import sys
import warnings
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from numba.core.event import install_listener

from steepest.cli.options import Json, add_options
from steepest.cli.outputs import (
    ReportOption,
    WorkbookOption,
    check_outputs,
    report_result,
    write_outputs,
)
from steepest.cli.process import initialize_arrow
from steepest.errors import ResultWarning
from steepest.formatting import escape_control_characters, format_count
from steepest.options.kmeans import INIT_NAMES, KMeansOptions
from steepest.options.linear import LinearOptions
from steepest.options.reading import ReadOptions
from steepest.options.tables import TableFitOptions
lazy from steepest.cli.cluster_trace import prepare_cluster_trace
lazy from steepest.cli.compiling import CompilingNotice
lazy from steepest.cli.summary import print_result, print_trace
lazy from steepest.cli.terminal import (
    create_console,
    print_message,
    print_notes,
    report_errors,
    show_progress,
)
lazy from steepest.persistence.atomic_write import check_destinations, open_atomic
lazy from steepest.persistence.model_files import load_table_model, save
lazy from steepest.readers.sources import expand_paths
lazy from steepest.tables.clustering import cluster_table
lazy from steepest.tables.fitting import fit_table
lazy from steepest.tables.model import TableModel
lazy from steepest.tables.prediction_writer import write_predictions
lazy from steepest.tables.results import TableDivergenceError

TABLE_SUFFIXES = ".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls", ".jsonl", ".ndjson"
TRAINING_KEYWORDS = "ignore", "categorical", "text", "scheduler"

Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE",
        help="CSV, TSV, JSON, LIBSVM or ARFF (compressed or not), Parquet or xlsx; a pattern such"
        " as 'logs/*.csv'; or - for standard input.",
    ),
]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file that -o or save() wrote.")]
ModelOutput = Annotated[
    str | None, typer.Option("-o", "--output", metavar="MODEL", help="Save the model to this file.")
]
TraceUpdates = Annotated[
    bool,
    typer.Option("--trace-updates", help="Like --trace, but for each batch, with its rows."),
]
WeightColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="A column of row weights.")
]


@add_options(TableFitOptions, LinearOptions, ReadOptions)
def run_fit(
    files: Files,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column to predict. LIBSVM files need none."),
    ] = None,
    output: ModelOutput = None,
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Also evaluate the model on this file. Repeatable."),
    ] = None,
    weight: WeightColumn = None,
    offset: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="A column added to each score, such as a log exposure."
        ),
    ] = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Show each epoch's loss, gradients and new weights.")
    ] = False,
    trace_updates: TraceUpdates = False,
    report: ReportOption = None,
    workbook: WorkbookOption = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Fit a linear model that predicts one column of a table from the others.

    Only --target is needed: the automatic solver finds the optimum. --batch-size, --optimizer or
    --learning-rate selects plain descent, the textbook algorithm, instead.
    """
    with _start_command():
        _check_training_outputs(
            files + (test or []), output, report, workbook, "scheduler" in options
        )
        try:
            with show_progress(
                options.get("epochs") if "learning_rate" in options else None
            ) as callback:
                result = fit_table(
                    files,
                    target,
                    weight=weight,
                    offset=offset,
                    test=test,
                    cross_validate=report is not None,
                    callback=callback,
                    **options,
                )
        except TableDivergenceError as error:  # its trace and report show how it diverged
            if (trace or trace_updates) and not as_json and error.history:
                print_trace(error, "updates" if trace_updates else trace)
            try:
                write_outputs(error, report, workbook)
            except ValueError as output_error:
                print_message("Note", str(output_error), "cyan")
            raise
        print_notes(result.notes)
        if output is not None:
            save(result, output)
    report_result(result, as_json, "updates" if trace_updates else trace, output, report, workbook)


@add_options(KMeansOptions, ReadOptions, omit=["k"])
def run_cluster(
    files: Files,
    k: Annotated[
        str | None,
        typer.Option("-k", metavar="K", help="The number of clusters, or a range to try: 2..12."),
    ] = None,
    init: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="A table of initial centres, in the file's units; or k-means++ or random.",
        ),
    ] = "k-means++",
    output: ModelOutput = None,
    weight: WeightColumn = None,
    standardize: Annotated[
        bool, typer.Option(help="Divide each numeric column by its standard deviation.")
    ] = True,
    trace: Annotated[
        bool,
        typer.Option("--trace", help="Show each step; with --solver minibatch, each update."),
    ] = False,
    report: ReportOption = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Cluster a table's rows with k-means, and show each cluster's size and centre.

    To label the rows, save the model with -o and give it to `steepest predict`.
    """
    with _start_command():
        inputs = files if init in INIT_NAMES else [*files, init]
        _check_training_outputs(inputs, output, report, None, "scheduler" in options)
        with show_progress(None) as callback:
            result = cluster_table(
                files,
                k,
                weight=weight,
                standardize=standardize,
                init=init,
                labels=False,
                callback=callback,
                **options,
            )
        print_notes(result.notes)
        if output is not None:
            save(result, output)
    report_result(
        result, as_json, trace and prepare_cluster_trace(result, as_json), output, report, None
    )


@add_options(ReadOptions, omit=TRAINING_KEYWORDS)
def run_predict(
    model: ModelPath,
    files: Files,
    output: Annotated[
        str,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="A .csv, .tsv, .csv.gz or .parquet file; - is standard output.",
        ),
    ] = "-",
    escape_formulas: Annotated[
        bool,
        typer.Option(
            help="Put ' before text that starts with =, +, - or @, so that a spreadsheet shows it"
            " as text. Cells of a delimited input are never changed."
        ),
    ] = True,
    explain: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Add the N columns that moved each row's score most from the average training"
            " row's, and by how much.",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Write each row of a table unchanged, followed by its prediction and any probabilities.

    Columns are matched by name, in any order.
    """
    with _start_command():
        _check_overwrites({"-o": None if output == "-" else output}, [model, *files])
        arguments = load_table_model(model), files, ReadOptions(**options), escape_formulas
        if output == "-":
            terminal = _TerminalWriter() if sys.stdout.isatty() else sys.stdout.buffer
            row_count, notes = write_predictions(*arguments, terminal, explain=explain)
        else:
            with open_atomic(output) as stream, show_progress(None, "predicting"):
                row_count, notes = write_predictions(*arguments, stream, output, explain)
    for note in notes:
        print_message("Note", note, "cyan")
    if output != "-":
        print_message("Saved", f"{output}, with {format_count(row_count, 'row')}", "cyan")


@add_options(ReadOptions, omit=TRAINING_KEYWORDS)
def run_evaluate(
    model: ModelPath,
    files: Files,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column of true values. Default: as in training."),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Compare a saved model's predictions with the true values in a table."""
    with _start_command(), show_progress(None, "evaluating"):
        if not isinstance(loaded_model := load_table_model(model), TableModel):
            raise ValueError(
                f"{model}: clusters have no true values to evaluate against. Use predict."
            )
        evaluation = loaded_model.evaluate(files, target, **options)
    print_notes(evaluation.notes)
    print_result(evaluation, as_json)


@contextmanager
def _start_command() -> Iterator[None]:
    initialize_arrow()
    with (
        report_errors(),
        install_listener("numba:compile", CompilingNotice()),
        warnings.catch_warnings(action="ignore", category=ResultWarning),
    ):
        yield


def _check_training_outputs(
    inputs: list[str], model: str | None, report: str | None, workbook: str | None, is_remote: bool
) -> None:
    _check_overwrites({"-o": model, "--report": report, "--workbook": workbook}, inputs, is_remote)
    if model is not None and Path(model.lower().removesuffix(".gz")).suffix in TABLE_SUFFIXES:
        raise ValueError(
            f"-o saves the model, but {model!r} is a table's name. Give -o model.safetensors, and"
            " then write predictions with `steepest predict`."
        )
    check_outputs(report, workbook)


def _check_overwrites(
    outputs: dict[str, str | None], inputs: list[str], is_remote: bool = False
) -> None:
    """Remote inputs are read by Dask's workers, and need not exist on this machine."""
    paths = []
    for pattern in inputs:
        with suppress(*[FileNotFoundError] * is_remote):
            paths += expand_paths(pattern)
    check_destinations(outputs, paths)


class _TerminalWriter:
    """Standard output on a terminal, where a file's control characters must be escaped."""

    def write(self, content: Buffer, /) -> int:
        lines = bytes(content).decode().split("\n")
        text = "\n".join(
            "\t".join(map(escape_control_characters, line.split("\t"))) for line in lines
        )
        return create_console().file.write(text)
