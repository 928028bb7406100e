"""Opening of paths, glob patterns, standard input and data frames as tables."""

import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from steepest.datasets.memory_limits import parse_memory_limit
from steepest.datasets.partitions import INLINE_EXECUTOR, Executor, Partitions
from steepest.datasets.spilling_executor import SpillingExecutor
from steepest.errors import OptionName, ResultWarning, warn_caller
from steepest.extras import require_modules
from steepest.options.reading import ReadOptions
from steepest.readers.arff import ARFF_START, read_arff
from steepest.readers.chunk import TableChunk, split_totals
from steepest.readers.columnar import read_arrow, read_parquet
from steepest.readers.delimited import DelimitedReader
from steepest.readers.frames import convert_frame, is_record_list
from steepest.readers.input_files import STANDARD_INPUT, InputFile, expand_pattern, open_files
from steepest.readers.json_rows import JSON_START, JsonReader
from steepest.readers.libsvm import LIBSVM_START, read_libsvm
from steepest.readers.names import prefix_errors
from steepest.readers.text import DECOMPRESSION_ERRORS, open_text
from steepest.readers.workbook import read_workbook
lazy from steepest.datasets.dask_executor import connect_to_scheduler

# After its magic, a Parquet file has a binary page header or, without rows, its metadata.
PARQUET_START = re.compile(rb"PAR1[^\t\r\n -\xff]")
WORKBOOK_MAGICS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
LAYOUT_OPTIONS = "header", "header_line", "data_line", "last_line"
FORMAT_OPTIONS = "sheet", "encoding", "delimiter", "skip_ragged", *LAYOUT_OPTIONS

_arrow_lock = threading.Lock()
_arrow_thread_limits: list[int] = []  # the original thread count, then those of the open sources


class DataFrame(Protocol):
    """A table that exports an Arrow stream, as those of pandas, Polars and PyArrow do."""

    def __arrow_c_stream__(self) -> object: ...


type FilePath = str | os.PathLike[str]  # a path, a glob pattern, or "-"
type Row = Mapping[str, object]  # or a dict of columns
type Source = FilePath | Sequence[FilePath] | DataFrame | Row | Sequence[Row]


@dataclass(frozen=True)
class TableSource:
    """Named inputs that can be read repeatedly, and the executor that stores their chunks."""

    files: list[InputFile]
    options: ReadOptions
    executor: Executor

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"executor": INLINE_EXECUTOR}

    def iter_chunks(self, notes: list[str]) -> Iterator[TableChunk]:
        for index in range(len(self.files)):
            yield from self.iter_file_chunks(index, notes)

    def iter_file_chunks(
        self, index: int, notes: list[str], late_columns: bool = False
    ) -> Iterator[TableChunk]:
        """Yield one file's rows in order, in at least one chunk."""
        file = self.files[index]
        with prefix_errors(file.name), _translate_read_errors(file):
            chunks = _read_chunks(file.content, self.options, notes, late_columns)
            chunks = map(file.add_partition_columns, chunks)
            # A reader sets `source` to the part of the file that it read, such as a sheet.
            chunks = (replace(chunk, source=file.name + chunk.source) for chunk in chunks)
            previous = next(chunks)
            for chunk in chunks:
                if chunk.row_count:
                    if previous.row_count:
                        yield previous
                    previous = chunk
            file.check_unchanged()
            yield from split_totals(previous)


@contextmanager
def open_source(source: Source, options: ReadOptions) -> Iterator[TableSource]:
    """Open `source`. A stream that can be read only once is first copied to a temporary file."""
    with ExitStack() as cleanup:
        if options.scheduler:
            yield _open_on_workers(source, options, cleanup)
            return
        if options.threads:
            cleanup.enter_context(_limit_arrow_threads(options.threads))
        memory_bytes = parse_memory_limit(options.memory)
        executor = cleanup.enter_context(SpillingExecutor(memory_bytes, options.threads))
        files = open_files(expand_paths(source), options, cleanup)
        yield TableSource(files or [InputFile("", convert_frame(source))], options, executor)


@contextmanager
def _limit_arrow_threads(thread_count: int) -> Iterator[None]:
    """Arrow's pool is process-wide, so it has the lowest limit of the sources that are open."""
    with _arrow_lock:
        if len(_arrow_thread_limits) < 2:
            _arrow_thread_limits[:] = [pa.cpu_count()]
        _arrow_thread_limits.append(thread_count)
        pa.set_cpu_count(min(_arrow_thread_limits))
    try:
        yield
    finally:
        with _arrow_lock:
            del _arrow_thread_limits[_arrow_thread_limits.index(thread_count, 1)]
            pa.set_cpu_count(min(_arrow_thread_limits))


def _open_on_workers(source: Source, options: ReadOptions, cleanup: ExitStack) -> TableSource:
    """Only the workers access the files. Relative paths use this process's working directory."""
    require_modules("--scheduler", "dask", "distributed")
    items = source if isinstance(source, list | tuple) else [source]
    paths = [x for x in items if isinstance(x, str | os.PathLike) and x != STANDARD_INPUT]
    if not paths or len(paths) < len(items):
        raise ValueError("--scheduler takes files that its workers can read.")
    executor = cleanup.enter_context(connect_to_scheduler(str(options.scheduler)))
    patterns = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    list_files = partial(_list_regular_files, options)
    listing = Partitions.from_values(executor, [patterns]).map_partitions(list_files)
    return TableSource(listing.gather_results()[0], options, executor)


def _list_regular_files(options: ReadOptions, patterns: list[str]) -> list[InputFile]:
    names = expand_paths(patterns)
    if invalid := [name for name in names if not os.path.isfile(name)]:
        raise ValueError(f"{invalid[0]}: --scheduler takes regular files, or a pattern for them.")
    return open_files(names, options, ExitStack())


def expand_paths(source: Source) -> list[str]:
    if isinstance(source, list | tuple) and not is_record_list(source):
        if not source or not all(isinstance(item, str | os.PathLike) for item in source):
            raise ValueError("a list of files must hold at least one path, and only paths.")
        return [*expand_paths(item) for item in source]
    return expand_pattern(source) if isinstance(source, str | os.PathLike) else []


def _read_chunks(
    content: Path | pa.Table, options: ReadOptions, notes: list[str], late_columns: bool
) -> Iterator[TableChunk]:
    warn_unused = partial(_warn_unused_options, options, notes)
    if not isinstance(content, Path):
        warn_unused("a data frame")
        return read_arrow(content, options, notes)
    with content.open("rb") as stream:
        magic = stream.read(8)
    if magic.startswith(WORKBOOK_MAGICS):
        warn_unused("a workbook", "sheet", *LAYOUT_OPTIONS)
        return iter([read_workbook(content, options, notes)])
    if PARQUET_START.match(magic):
        warn_unused("a Parquet file")
        return read_parquet(content, options, notes)
    file = open_text(content, options, notes)
    if not options.delimiter and JSON_START.match(file.head):
        warn_unused("a JSON file", "encoding")
        chunks = JsonReader(file, notes).iter_chunks(late_columns)
    elif ARFF_START.match(file.head):
        warn_unused("an ARFF file", "encoding")
        chunks = read_arff(file, notes)
    elif not options.delimiter and LIBSVM_START.match(file.head):
        warn_unused("a LIBSVM file", "encoding")
        chunks = read_libsvm(file, notes)
    else:
        warn_unused("delimited text", "encoding", "delimiter", "skip_ragged", *LAYOUT_OPTIONS)
        chunks = DelimitedReader(file, notes).iter_chunks()
    return map(partial(replace, has_byte_order_mark=file.has_byte_order_mark), chunks)


def _warn_unused_options(
    options: ReadOptions, notes: list[str], format_name: str, *used_names: str
) -> None:
    for name in FORMAT_OPTIONS:
        value = getattr(options, name)
        if name not in used_names and value != options.get_schema()[name].default:
            flag = options.format_flag(OptionName(name, False if value is False else ...))
            notes.append(message := f"{flag} has no effect on {format_name}.")
            warn_caller(message, ResultWarning)


@contextmanager
def _translate_read_errors(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (ValueError, pa.ArrowException, OSError, *DECOMPRESSION_ERRORS) as error:
        if isinstance(error, MemoryError) or getattr(error, "filename", None):
            raise
        file.check_unchanged()
        is_from_arrow = isinstance(error, pa.ArrowException)
        if isinstance(error, UnicodeError) or (
            is_from_arrow and "invalid utf8" in str(error).lower()
        ):
            raise ValueError(
                "part of the file is not in the expected encoding. Give the right one, such as"
                " --encoding cp1252."
            ) from error
        if isinstance(error, ValueError) and not is_from_arrow:
            raise
        raise ValueError(f"the file is damaged or truncated ({error}).") from error
