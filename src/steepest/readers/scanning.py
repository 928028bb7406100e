"""A compiled scanner of delimited lines that writes plain decimals directly into columns.

It is several times as fast as Arrow's parser on numbers, and needs no second copy of them. Other
number formats are passed to Arrow as text. It rejects a block whose lines are not simple: ragged,
empty, or with a line break inside quotes.
"""

from dataclasses import dataclass
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from steepest.datasets.matrix import as_read_only
from steepest.datasets.threads import map_ordered
from steepest.kernels.parsing import (
    NEWLINE,
    NO_BYTE,
    RETURN,
    SCAN_FAILED,
    UnparsedCells,
    scan_lines,
)
from steepest.readers.numbers import cast_plain_numbers

SPAN_BYTES = 1 << 21
PREFAULT_SPAN_COUNT = 8  # with more spans, the buffer's pages are faulted in ahead of the scan
FLOATS_PER_PAGE = 512


class ScanResult(NamedTuple):
    columns: list[pa.Array | pa.ChunkedArray]
    buffer: np.ndarray  # its rows are the numeric columns
    lines: pa.ChunkedArray
    byte_count: int  # empty lines at the end of the block are not scanned


@dataclass
class Scanner:
    """Converts the columns in `numeric_mask`. A column with another kind of cell is removed."""

    delimiter: str
    decimal: str | None
    numeric_mask: np.ndarray
    thread_count: int | None = None

    def scan_block(self, text: np.ndarray) -> ScanResult | None:
        """Returns `None` if the lines are not simple, or if no column is numeric."""
        if not (self.numeric_mask.any() and (spans := _split_spans(text))):
            return None
        line_counts = [0]
        map_ordered(_count_lines, spans, line_counts.append, self.thread_count)
        while self.numeric_mask.any():
            scan = _ScanAttempt(self, spans, np.cumsum(line_counts).tolist())
            # One thread loads the kernel while the others fault in the buffer's pages.
            tasks = [partial(scan.scan_span, 0)]
            if len(spans) > PREFAULT_SPAN_COUNT:
                tasks += [partial(scan.prefault_pages, row) for row in scan.buffer]
            map_ordered(call, tasks, lambda _: None, self.thread_count)
            map_ordered(scan.scan_span, range(1, len(spans)), lambda _: None, self.thread_count)
            if scan.has_failed:
                return None
            if not scan.invalid_columns:
                return scan.build_result()
            self.numeric_mask[list(scan.invalid_columns)] = False
        return None


class _ScanAttempt:
    """One scan of all the spans, with one choice of numeric columns."""

    def __init__(self, scanner: Scanner, spans: list[np.ndarray], first_rows: list[int]) -> None:
        self.spans, self.first_rows, self.numeric_mask = spans, first_rows, scanner.numeric_mask
        self.delimiter, self.decimal = ord(scanner.delimiter), scanner.decimal
        is_unquoted = self.decimal != scanner.delimiter
        self.point = ord(self.decimal) if self.decimal and is_unquoted else NO_BYTE
        self.slots = np.where(self.numeric_mask, self.numeric_mask.cumsum() - 1, -1)
        self.buffer = np.empty((self.numeric_mask.sum(), first_rows[-1]))
        self.span_texts: list[list[pa.Array]] = [[]] * len(spans)  # the lines, then text columns
        self.invalid_columns: set[int] = set()
        self.has_failed = False

    def prefault_pages(self, row: np.ndarray) -> None:
        if not self.has_failed:
            row[self.first_rows[1] :: FLOATS_PER_PAGE] = 0

    def scan_span(self, index: int) -> None:
        if self.has_failed:
            return
        text, first_row = self.spans[index], self.first_rows[index]
        row_count = self.first_rows[index + 1] - first_row
        # Every cell has at least one byte, which bounds the allocation if the lines are ragged.
        unparsed = allocate_unparsed_cells(len(text), min(row_count * len(self.slots), len(text)))
        ends = np.zeros(row_count + 1, np.int32)
        count = scan_lines(
            text, self.delimiter, self.point, self.slots, self.buffer, first_row, ends, unparsed
        )
        if count == SCAN_FAILED:
            self.has_failed = True
            return
        cells = wrap_strings(unparsed.ends[: count + 1], unparsed.text)
        cells.validate(full=True)
        rows, columns = unparsed.rows[:count], unparsed.columns[:count]
        if (mask := self.numeric_mask[columns]).any():
            self._convert_cells(cells.filter(mask), rows[mask], columns[mask], first_row)
        text_indices = np.flatnonzero(~mask).reshape(row_count, -1)
        self.span_texts[index] = [wrap_strings(ends, text), *map(cells.take, text_indices.T)]

    def build_result(self) -> ScanResult:
        texts = map(pa.chunked_array, zip(*self.span_texts, strict=True))
        lines = next(texts)
        columns = [pa.array(self.buffer[slot]) if slot >= 0 else next(texts) for slot in self.slots]
        return ScanResult(columns, self.buffer, lines, sum(map(len, self.spans)))

    def _convert_cells(
        self, cells: pa.Array, rows: np.ndarray, columns: np.ndarray, first_row: int
    ) -> None:
        if (values := cast_plain_numbers(cells, self.decimal)) is not None:
            self.buffer[:, first_row:][self.slots[columns], rows] = values
            return
        for column in set(np.unique(columns).tolist()) - self.invalid_columns:
            if cast_plain_numbers(cells.filter(columns == column), self.decimal) is None:
                self.invalid_columns.add(column)


def allocate_unparsed_cells(byte_count: int, cell_count: int) -> UnparsedCells:
    return UnparsedCells(np.empty(byte_count, np.uint8), *np.empty((3, cell_count + 1), np.int32))


def wrap_strings(ends: np.ndarray, text: np.ndarray) -> pa.Array:
    return pa.StringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(text))


def _split_spans(text: np.ndarray) -> list[np.ndarray]:
    """Split into whole lines. Each span ends with a newline, the sentinel of the kernel's loops."""
    end = len(text)
    while end and text[end - 1] in (NEWLINE, RETURN):
        end -= 1
    spans, start = [], 0
    while start < end:
        stop = _find_line_end(text, min(start + SPAN_BYTES, end - 1))
        if stop - start >= 2**31 - 1:
            return []
        span, start = text[start:stop], stop
        if span[-1] != NEWLINE:
            span = np.append(span, np.uint8(NEWLINE))
        spans.append(as_read_only(span))
    return spans


def _find_line_end(text: np.ndarray, position: int) -> int:
    for start in range(position, len(text), 4096):
        if (offset := text[start : start + 4096].tobytes().find(NEWLINE)) >= 0:
            return start + offset + 1
    return len(text)


def _count_lines(text: np.ndarray) -> int:
    return int(np.count_nonzero(text == NEWLINE))
