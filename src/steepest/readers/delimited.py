"""The reader of delimited text. Each block goes to the fastest of three parsers that accepts it.

The compiled scanner takes simple lines of numbers, Arrow takes rows of equal length with regular
quotes, and `RecordParser` takes anything.
"""

import math
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np
import pyarrow as pa
from pyarrow import csv

from steepest.datasets.memory_limits import parse_memory_limit
from steepest.formatting import format_count
from steepest.options.reading import ReadOptions
from steepest.readers.chunk import TableChunk, count_chunk_rows, format_line
from steepest.readers.dialects import DELIMITERS, PADDED, detect_delimiter, replace_padding
from steepest.readers.layout import PROSE_COMMENT, BodyFilter, locate_header
from steepest.readers.names import match_all_names, normalize_names
from steepest.readers.numbers import are_plain_numbers, detect_file_decimal
from steepest.readers.profiles import Verdict
from steepest.readers.records import ALIGNED, Record, RecordParser, has_text
from steepest.readers.scanning import Scanner
from steepest.readers.text import LINE_LIMIT, MAX_LINE_BYTES, TextFile, find_line_ends

SAMPLE_CELLS = 50_000
MAX_INSPECTED_SHORT_ROWS = 1000
MAX_CELL_LINES = 1_000_000
MAX_ARROW_COLUMNS = 5000  # its parser allocates about 9 kB for each column
MAX_UNBUDGETED_COLUMNS = 110_000
BYTES_PER_COLUMN = 5000  # for its name, its Arrow arrays and its statistics, whatever the row count
QUOTE, SPACE, BACKSLASH = b'" \\'

type BlockReader = Generator[TableChunk, None, bytes]  # returns the bytes that it did not read


class DelimitedReader:
    def __init__(self, file: TextFile, notes: list[str]) -> None:
        self.file, self.options, self.notes = file, (options := file.options), notes
        delimiter, rows = detect_delimiter(file.head, options)
        self.is_padded, self.is_aligned = delimiter == PADDED, delimiter in (PADDED, ALIGNED)
        self.delimiter = "\t" if self.is_padded else delimiter
        self.header = locate_header(rows, options, notes, "line")
        _check_column_memory(len(self.header.cells), options)
        self.names = normalize_names(self.header.cells)
        sample = self.header.sample[: 2 + SAMPLE_CELLS // len(self.names)]
        self.decimal = detect_file_decimal(self.names, sample, self.delimiter, options)
        numeric_mask = self._select_numeric_columns(sample)
        self.scanner = Scanner(self.delimiter, self.decimal, numeric_mask, options.threads)
        self.body = BodyFilter(self.header)
        self.line = self.header.data_line  # the next line to read
        self.short_lines: list[int] = []
        self.stray_quote_lines: list[int] = []

    def iter_chunks(self) -> Iterator[TableChunk]:
        """Cells that are not scanned remain text, so that they can be written back unchanged."""
        parts, size, retry_size = list[bytes](), 0, 0
        for block in self.file.iter_blocks(len(self.names), self.line, self.options.last_line):
            parts.append(replace_padding(block.decode()).encode() if self.is_padded else block)
            # An open quote is retried when the bytes have doubled, which keeps the time linear.
            if (size := size + len(block)) >= retry_size:
                remainder = yield from self._read_block(b"".join(parts))
                is_long = len(remainder) > MAX_LINE_BYTES or remainder.count(b"\n") > MAX_CELL_LINES
                if is_long and QUOTE in remainder:
                    raise ValueError(
                        f"line {self.line} opens a quote that is not closed within {LINE_LIMIT}"
                        f" or {MAX_CELL_LINES:,} lines."
                    )
                parts, size = [remainder] * bool(remainder), len(remainder)
                retry_size = min(2 * size, MAX_LINE_BYTES)
        yield from self._read_irregular_block(b"".join(parts), is_final=True)
        if self.line == self.header.data_line:
            yield self._build_chunk(_parse_csv(b"", self.names, self.delimiter), ())
        self.notes += self.body.get_notes()
        for lines, action in (
            (self.short_lines, "Added empty cells to the end of {} with too few cells"),
            (self.stray_quote_lines, "Read an unpaired quote as text in {}"),
        ):
            if lines:
                rows = format_count(len(lines), "row")
                self.notes.append(f"{action.format(rows)}, first on line {lines[0]}.")

    def _select_numeric_columns(self, sample: list[list[str]]) -> np.ndarray:
        if not (self.file.is_large and sample and self.delimiter in (*DELIMITERS, ALIGNED)):
            return np.zeros(len(self.names), bool)
        verbatim = set(match_all_names(self.options.categorical + self.options.text, self.names))
        columns = zip(self.names, zip(*sample, strict=True), strict=True)
        return np.array(
            [name not in verbatim and are_plain_numbers(c, self.decimal) for name, c in columns]
        )

    def _read_block(self, block: bytes) -> BlockReader:
        if self.delimiter == ALIGNED and re.search(rb" (?<![^ \r\n] )|\t", block):
            return (yield from self._read_irregular_block(block))
        is_scannable = not (self.body.follows_gap or (BACKSLASH in block and rb"\"" in block))
        if is_scannable and (scan := self.scanner.scan_block(np.frombuffer(block, np.uint8))):
            lines = range(self.line, self.line + len(scan.lines))
            chunk = self._build_chunk(pa.table(scan.columns, self.names), lines)
            self.line = lines.stop
            yield replace(chunk, lines=scan.lines, buffer=scan.buffer)
            return block[scan.byte_count :]
        terminated = block if block.endswith((b"\n", b"\r")) else block + b"\n"
        line_ends = find_line_ends(terminated)
        last_lines = find_regular_records(terminated, line_ends, self.delimiter, len(self.names))
        # Arrow expands an empty line to a full row, so the cell count is bounded first.
        is_bounded = 0 < len(last_lines) * len(self.names) <= 2 * len(terminated)
        if not is_bounded or len(self.names) > MAX_ARROW_COLUMNS:
            return (yield from self._read_irregular_block(block))
        end = line_ends[last_lines[-1]] + 1
        try:
            cells = _parse_csv(terminated[:end], self.names, self.delimiter)
        except pa.ArrowInvalid:
            return (yield from self._read_irregular_block(block))
        starts = self.line + np.r_[0, last_lines + 1]
        self.line = int(starts[-1])
        yield self.body.filter_chunk(self._build_chunk(cells, starts[:-1]))
        return block[end:]

    def _read_irregular_block(self, block: bytes, is_final: bool = False) -> BlockReader:
        lines = block.splitlines(keepends=True)
        is_terminated = block.endswith((b"\n", b"\r"))
        parser = RecordParser(
            list(map(bytes.decode, lines)),
            self.delimiter,
            self.line,
            self.header.profiles,
            is_final or not is_terminated,
        )
        records = _merge_empty_lines(parser.iter_records())
        # Rows of full length are one chunk. Only the padding of short rows needs a bound.
        width = len(self.names)
        row_count = max(count_chunk_rows(width, 0, self.options), len(block) // width)
        for batch in batched(records, row_count, strict=False):
            yield self._convert_records(batch)
        last_line = self.line + len(lines) - 1
        if lines and not is_terminated and self.short_lines == [last_line]:
            raise ValueError(
                f"line {last_line} has too few cells and no line ending, so the file seems to be"
                " truncated. --skip-ragged leaves that row out."
            )
        self.line += parser.parsed_line_count
        self.stray_quote_lines += parser.stray_quote_lines
        return b"".join(lines[parser.parsed_line_count :])

    def _convert_records(self, records: Sequence[Record]) -> TableChunk:
        width = len(self.names)
        rows = [record.cells for record in records]
        ragged_rows = [row for row, cells in enumerate(rows) if len(cells) != width]
        for row in ragged_rows:
            rows[row] = (rows[row] + [""] * (width - len(rows[row])))[:width]
        cells = pa.array([*column for column in zip(*rows, strict=True)], pa.string())
        columns = [cells.slice(start, len(rows)) for start in range(0, len(cells), len(rows))]
        lines = np.array([record.line for record in records])
        chunk = self._build_chunk(pa.table(columns, self.names), lines)
        row_mask = self.body.select_rows(chunk)
        for row in ragged_rows:
            if row_mask[row] or not has_text(rows[row]):
                row_mask[row] &= self._accept_ragged_record(records[row])
        return chunk.filter_rows(row_mask)

    def _accept_ragged_record(self, record: Record) -> bool:
        """Return whether to keep the row. Raise `ValueError` if its cells may be shifted."""
        cells, width = record.cells, len(self.names)
        if not has_text(cells) or (len(cells) > width and not has_text(cells[width:])):
            return True
        if (is_note := PROSE_COMMENT.match(cells[0] + " ")) or self.options.skip_ragged:
            self.body.skipped_counts["a comment" if is_note else "too few or too many cells"] += 1
            return False
        if len(cells) < width and not self.is_aligned and self._is_row_prefix(cells):
            self.short_lines.append(record.line)
            return True
        expected = f"the header on line {self.header.line}" if self.header.line else "the table"
        raise ValueError(
            f"line {record.line} has {format_count(len(cells), 'cell')}, but {expected} has"
            f" {width}. Use --skip-ragged to leave such rows out, or --header-line or --delimiter"
            " if the header was misread."
        )

    def _is_row_prefix(self, cells: list[str]) -> bool:
        if len(self.short_lines) >= MAX_INSPECTED_SHORT_ROWS and len(cells) > 1:
            return True
        verdicts = self.header.profiles.classify_row(cells)
        is_shifted = Verdict.UNEXPECTED_TEXT in verdicts or Verdict.UNEXPECTED_NUMBER in verdicts
        if verdicts == [Verdict.NOVEL]:  # an identifier, or else a note or another delimiter's row
            return self.header.profiles.is_mostly_distinct(0) and set(cells[0]).isdisjoint(
                DELIMITERS
            )
        return not is_shifted

    def _build_chunk(self, cells: pa.Table, lines: Sequence[int] | np.ndarray) -> TableChunk:
        if len(lines) and lines[-1] - lines[0] == len(lines) - 1:
            lines = range(lines[0], lines[-1] + 1)  # a chunk keeps its locator until it is encoded
        chunk = TableChunk(
            cells, self.options, partial(format_line, lines), self.decimal, self.notes
        )
        return replace(chunk, delimiter=self.delimiter, header=self.header.cells)


def _check_column_memory(column_count: int, options: ReadOptions) -> None:
    megabytes = math.ceil(column_count * BYTES_PER_COLUMN / 1e6)
    if column_count > MAX_UNBUDGETED_COLUMNS and megabytes * 1e6 > parse_memory_limit(
        options.memory
    ):
        raise ValueError(f"{column_count:,} columns need --memory {megabytes}MB or more.")


def get_original_cells(chunk: TableChunk) -> pa.Table:
    if chunk.lines is None or chunk.delimiter is None:
        return chunk.cells
    return _parse_csv("".join(chunk.lines.to_pylist()).encode(), chunk.names, chunk.delimiter)


def _parse_csv(block: bytes, names: list[str], delimiter: str) -> pa.Table:
    """Return the cells as text, with a row of empty cells for an empty line."""
    if not block:
        return pa.table([pa.array([], pa.string())] * len(names), names)
    # An Arrow thread that still references a Python object at exit aborts the process, so the
    # bytes are copied to an Arrow buffer.
    (stream := pa.BufferOutputStream()).write(block)
    text = stream.getvalue()
    return csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=names, block_size=max(text.size, 1024)),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def find_regular_records(
    block: bytes, line_ends: np.ndarray, delimiter: str, column_count: int
) -> np.ndarray:
    """Return the index of each complete record's last line, or none if the quotes are irregular."""
    all_lines = np.arange(len(line_ends))
    if QUOTE not in block:
        return all_lines
    text = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(text == QUOTE)
    is_boundary = np.isin(np.arange(256), list(f"\r\n{delimiter}".encode()))
    preceding = text[quotes - 1]  # index -1 is the last byte, which is a line ending
    neighbors = np.r_[preceding[::2], text[quotes[1::2] + 1]]
    if not (is_boundary[neighbors] | (neighbors == QUOTE)).all():
        before_space = text[quotes[preceding == SPACE] - 2]
        is_opened = is_boundary[np.r_[preceding, before_space]].any() or SPACE in before_space
        return all_lines[:0] if is_opened else all_lines
    last_lines = np.flatnonzero(np.searchsorted(quotes, line_ends) % 2 == 0)
    if len(last_lines) < len(line_ends):
        # Two stray quotes may have paired if a record's first and last lines are both full rows.
        delimiters = np.searchsorted(np.flatnonzero(text == ord(delimiter)), line_ends)
        is_full = np.diff(delimiters, prepend=0) == column_count - 1
        first_lines = np.r_[0, last_lines + 1][:-1]
        if ((first_lines < last_lines) & is_full[first_lines] & is_full[last_lines]).any():
            return all_lines[:0]
    return last_lines


def _merge_empty_lines(records: Iterator[Record]) -> Iterator[Record]:
    is_after_empty = False
    for record in records:
        if record.cells or not is_after_empty:
            yield record
        is_after_empty = not record.cells
