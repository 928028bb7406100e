"""`cluster --solver minibatch --trace`: the arithmetic of each update of the centres."""

from collections.abc import Iterator

import numpy as np

from steepest.cli.terminal import create_console, print_facts, print_message
from steepest.cli.trace import MAX_DISPLAYED_PARAMETERS, TraceMode, align_columns
from steepest.formatting import escape_control_characters
from steepest.optimize.history import Updates
from steepest.tables.clustering import TableClusters

MAX_DISPLAYED_ROWS = 12
HEADER = ["Update", "cluster", "rows", "count", "term", "old centre", "gradient", "new centre"]


def prepare_cluster_trace(result: TableClusters, as_json: bool) -> TraceMode:
    """Print the updates if they are few enough, and return the mode of any general trace."""
    if (updates := result.history.updates) is None:
        if result.options.solver == "minibatch":
            message = "The updates are too many to keep (lower --epochs), so the trace has epochs."
            print_message("Note", message, "cyan")
        return True
    if as_json or len(result.terms) > MAX_DISPLAYED_PARAMETERS:
        return "updates"
    _print_updates(result, updates)
    return False


def _print_updates(result: TableClusters, updates: Updates) -> None:
    console = create_console()
    header, *lines = align_columns([HEADER, *_iter_rows(result, updates)])
    console.print(header, style="bold", soft_wrap=True)
    print(*lines, "", sep="\n", file=console.file)
    print_facts(console, list(_iter_legend(result, updates)))
    console.print()


def _iter_rows(result: TableClusters, updates: Updates) -> Iterator[list[str]]:
    """Yield a row for each term of each centre to which a batch assigned rows."""
    terms, old = list(map(escape_control_characters, result.terms)), updates.initial_params
    for number, update in enumerate(updates, 1):
        assert update.labels is not None
        vectors = old, update.gradient, update.params, update.step_size
        values, title = np.reshape(np.array(vectors), (4, result.k, -1)), str(number)
        for cluster in np.unique(update.labels).tolist():
            rate, rows = values[3, cluster, 0], update.rows[update.labels == cluster] + 1
            cells = [title, str(cluster), _format_rows(rows), f"{rate and 1 / rate:.7g}"]
            for term, numbers in zip(terms, values[:3, cluster].T, strict=True):
                yield [*cells, term, *(f"{x + 0:.7g}" for x in numbers)]
                cells, title = [""] * len(cells), ""
        old = update.params


def _format_rows(rows: np.ndarray) -> str:
    return ",".join(map(str, rows)) if len(rows) <= MAX_DISPLAYED_ROWS else f"{len(rows):,} rows"


def _iter_legend(result: TableClusters, updates: Updates) -> Iterator[tuple[str, str]]:
    def format_values(values: np.ndarray) -> str:
        return ", ".join(f"{x + 0:.7g}" for x in values)

    starts = enumerate(updates.initial_params.reshape(result.k, -1))
    yield "Start", "; ".join(f"{index}: ({format_values(center)})" for index, center in starts)
    yield "Rows", "Those of the batch that are nearest to the old centre, counted from 1."
    if (result.scale != 1).any():
        yield "Distance", f"Measured after dividing the terms by ({format_values(result.scale)})."
    yield "Count", "The rows that the cluster has been assigned so far, or their total weight."
    step = "gradient = sum of (old - row), by any weights; new = old - gradient / count"
    is_cosine = result.metric == "cosine"
    yield "Step", step + ". Scaled rows and new centres are normalised to length 1" * is_cosine
