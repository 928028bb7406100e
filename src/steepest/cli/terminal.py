"""Console output: results on standard output; notes, errors and progress on standard error."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import Timer

import typer
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
lazy from rich.text import Text

from steepest.errors import DivergenceError, MissingExtraError
from steepest.formatting import escape_control_characters
lazy from steepest.optimize.history import Epoch

FIT_FAILED, INVALID_INPUT = 1, 2  # exit statuses
PROGRESS_DELAY = 1.0  # seconds
LABEL_WIDTH = 10


def create_console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # unwrapped lines are easier to search in a file or pipe
    return console


def print_message(label: str, message: str, style: str = "cyan") -> None:
    text = Text.assemble((f"{label}: ", style), escape_control_characters(message))
    create_console(stderr=True).print(text)


def print_notes(notes: list[str]) -> None:
    for note in notes:
        print_message("Note", note)
    if notes:
        create_console(stderr=True).print()


def print_facts(console: Console, facts: Iterable[Sequence[str]]) -> None:
    """Print (label, text) pairs, wrapping the text with a hanging indent."""
    width = max(console.width - LABEL_WIDTH, LABEL_WIDTH)
    for label, text in facts:
        text = text.replace("R²", "R^2") if console.options.ascii_only else text
        for line in Text(escape_control_characters(text)).wrap(console, width):
            line.rstrip()
            console.print(Text.assemble((label.ljust(LABEL_WIDTH), "cyan"), line))
            label = ""


@contextmanager
def report_errors() -> Iterator[None]:
    """Convert an error that user input can cause into one message and an exit status."""
    try:
        yield
    except BrokenPipeError:
        raise  # Typer exits silently on a closed pipe
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        raise _report_error(f"{prefix}{error.strerror or error}.", INVALID_INPUT) from error
    except (ValueError, MissingExtraError) as error:
        status = FIT_FAILED if isinstance(error, DivergenceError) else INVALID_INPUT
        raise _report_error(str(error), status) from error
    except MemoryError as error:
        message = "there is not enough memory. Give a lower --memory."
        raise _report_error(message, FIT_FAILED) from error


def _report_error(message: str, status: int) -> typer.Exit:
    print_message("Error", message, "bold red")
    return typer.Exit(status)


@contextmanager
def show_progress(
    total: int | None, activity: str = "reading and preparing"
) -> Iterator[Callable[[Epoch], None] | None]:
    """Yield an epoch callback that updates a delayed progress bar, or None without a terminal."""
    console = create_console(stderr=True)
    if not console.is_terminal:
        yield None
        return
    columns = BarColumn(30), TimeElapsedColumn(), TextColumn("{task.description}")
    progress = Progress(*columns, console=console, transient=True)
    task = progress.add_task(activity, total=None)

    def update_progress(epoch: Epoch) -> None:
        status = f"epoch {epoch.number:,}, loss {epoch.objective:.6g}"
        progress.update(task, total=total, completed=epoch.number, description=status)

    timer = Timer(PROGRESS_DELAY, progress.start)
    timer.start()
    try:
        yield update_progress
    finally:
        timer.cancel()
        timer.join()
        if progress.live.is_started:
            progress.stop()
