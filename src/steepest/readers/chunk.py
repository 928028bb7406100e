"""A chunk of a table's rows before type inference, and the filters that clean it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steepest.datasets.memory_limits import parse_memory_limit
from steepest.formatting import format_names
from steepest.options.reading import ReadOptions
from steepest.readers.columns import ParsedColumn
from steepest.readers.names import is_unnamed, match_all_names, match_names

LIBSVM_LABEL, LIBSVM_FEATURES = "label", "features"
REFERENCE_MEMORY_BYTES = 5 * 10**8
REFERENCE_COLUMN_COUNT = 250
MAX_CHUNK_SCALE = 8
CHUNK_CELLS = 1 << 21
CELL_BYTES = 16  # a longer value counts as several cells
TOTALS_LABEL = re.compile(r"(grand |sub-?)?(totals?|sum):?", re.IGNORECASE)
STATISTIC_LABEL = re.compile(r"(average|avg|mean|median|m(in|ax)(imum)?|count):?", re.IGNORECASE)

# Formats a row index as its location, such as "line 12". It is picklable.
type RowLocator = Callable[[int], str]


@dataclass(frozen=True)
class TableChunk:
    """Consecutive rows as Arrow columns, with the context to parse them and to locate errors."""

    cells: pa.Table
    options: ReadOptions
    locate_row: RowLocator
    decimal: str | None = None  # the file's decimal mark, for columns that do not determine one
    notes: list[str] = field(default_factory=list)  # shared by the chunks of one file
    source: str = ""  # the file name, for messages
    delimiter: str | None = None
    has_byte_order_mark: bool = False  # the file is UTF-8 text that starts with the mark
    header: list[str] | None = None  # the column names before normalisation
    original_names: list[str] | None = None  # the same, for a source that has no header row
    lines: pa.Array | None = None  # each row's original text, if the scanner converted numbers
    buffer: np.ndarray | None = None  # a row for each converted column; encoding may overwrite it
    parsed: dict[str, ParsedColumn] = field(default_factory=dict)  # overrides `cells`
    has_late_columns: bool = False  # later chunks of the file may add columns
    is_typed: bool = False  # the source has nulls of its own, so the text NA is a label
    is_libsvm: bool = False  # the columns are `LIBSVM_LABEL` and `LIBSVM_FEATURES`
    is_totals: bool = False  # the rows are the totals at the end of a file

    @cached_property
    def names(self) -> list[str]:
        return list(self.cells.column_names)

    @property
    def row_count(self) -> int:
        return len(self.cells)

    def filter_rows(self, row_mask: np.ndarray) -> TableChunk:
        """Select rows, preserving their locations in the file."""
        if row_mask.all():
            return self
        return replace(
            self,
            cells=self.cells.filter(row_mask),
            locate_row=partial(_locate_filtered_row, self.locate_row, np.packbits(row_mask)),
            parsed={name: column.filter_rows(row_mask) for name, column in self.parsed.items()},
            lines=None if self.lines is None else self.lines.filter(row_mask),
            buffer=None,
        )

    def split_rows(self, max_row_count: int) -> Iterator[TableChunk]:
        block_indices = np.arange(self.row_count) // max_row_count
        for index in range(-(-self.row_count // max_row_count) or 1):
            yield self.filter_rows(block_indices == index)


def format_location(noun: str, first_number: int, row: int) -> str:
    return f"{noun} {first_number + row}"


def format_line(lines: Sequence[int] | np.ndarray, row: int) -> str:
    return f"line {lines[row]}"


def _locate_filtered_row(locate_row: RowLocator, packed_mask: np.ndarray, row: int) -> str:
    return locate_row(int(np.flatnonzero(np.unpackbits(packed_mask))[row]))


def is_text(column: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def get_chunk_scale(options: ReadOptions, column_count: int = 1) -> float:
    """Return the chunk size's multiplier. Larger chunks amortise per-task and per-column costs."""
    if options.scheduler:
        return MAX_CHUNK_SCALE
    memory_scale = parse_memory_limit(options.memory) / REFERENCE_MEMORY_BYTES
    return min(memory_scale, max(column_count / REFERENCE_COLUMN_COUNT, 1), MAX_CHUNK_SCALE)


def count_chunk_rows(column_count: int, row_bytes: float, options: ReadOptions) -> int:
    cell_count = CHUNK_CELLS * get_chunk_scale(options, column_count)
    return int(cell_count / max(column_count, row_bytes / CELL_BYTES, 1)) + 1


def find_empty_rows(cells: pa.Table) -> np.ndarray:
    rows = np.arange(len(cells))
    for column in cells.itercolumns():
        if not len(rows):
            break
        remaining = column.take(rows) if len(rows) < len(cells) else column
        is_blank = remaining.is_null()
        if is_text(column):
            is_blank = pc.equal(pc.utf8_trim_whitespace(remaining), "").fill_null(True)
        rows = rows[is_blank.to_numpy()]
    return np.bincount(rows, minlength=len(cells)) > 0


def split_totals(chunk: TableChunk) -> Iterator[TableChunk]:
    for column in chunk.cells.columns if chunk.header else ():
        if labels := _find_totals_labels(column, chunk.options.levels):
            rows = f"{len(labels)} rows, which are" if labels[1:] else "row, which is"
            chunk.notes.append(f"Did not use the last {rows} labelled {format_names(labels)}.")
            totals_mask = np.arange(chunk.row_count) >= chunk.row_count - len(labels)
            yield chunk.filter_rows(~totals_mask)
            yield replace(chunk.filter_rows(totals_mask), is_totals=True)
            return
    yield chunk


def _find_totals_labels(column: pa.ChunkedArray, levels: frozenset[str]) -> list[str]:
    """Return a trailing total and the statistics below it. "Average" alone may be a level."""
    labels: list[str] = []
    totals_labels: list[str] = []
    for row in range(len(column) - 1, 0, -1) if is_text(column) else ():
        cell = column[row].as_py() or ""
        is_total = TOTALS_LABEL.fullmatch(label := cell.strip())
        is_label = is_total or STATISTIC_LABEL.fullmatch(label)
        if not is_label or label.lower() in levels or pc.index(column, cell).as_py() != row:
            break
        labels = [label, *labels]
        totals_labels = labels if is_total else totals_labels
    return totals_labels


def align_column_names(chunk: TableChunk, first: TableChunk, names: Sequence[str]) -> list[str]:
    """Return `chunk`'s names for the columns `names` of `first`. Any extra column is an error."""
    matches = {name: match_names(name, chunk.names) for name in names}
    if absent := [name for name in matches if len(matches[name]) != 1]:
        raise ValueError(
            f"{chunk.source} has no column {format_names(absent)}, but {first.source} has."
        )
    aligned = [name for (name,) in matches.values()]
    allowed = {*aligned, *match_all_names(chunk.options.ignore, chunk.names)}
    if extra := [name for name in chunk.names if name not in allowed and not is_unnamed(name)]:
        raise ValueError(
            f"{first.source} has no column {format_names(extra)}, but {chunk.source} has."
        )
    return aligned
