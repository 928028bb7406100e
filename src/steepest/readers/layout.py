"""The extent of a table among the rows of a text file or a sheet: its header and its body."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from steepest.formatting import format_count
from steepest.options.reading import ReadOptions
from steepest.readers.chunk import TOTALS_LABEL, TableChunk, find_empty_rows, is_text
from steepest.readers.profiles import MAX_DESCRIPTION_ROWS, ColumnProfiles, is_number_like
from steepest.readers.records import Record, count_nonempty, has_text
from steepest.readers.text import BYTE_ORDER_MARK

SAMPLE_ROWS = 500
MAX_FOOTNOTE_ROWS = 30
MAX_INSPECTED_GAPS = 100
PROSE_COMMENT = re.compile(r"(?:#+|%+|//)\s|##")  # a name or a value may also start with #


class Header(NamedTuple):
    line: int | None  # `None` with --no-header
    cells: list[str]
    data_line: int
    sample: list[list[str]]  # the first rows of data, each with a cell for every column
    profiles: ColumnProfiles


def locate_header(rows: list[Record], options: ReadOptions, notes: list[str], noun: str) -> Header:
    """`rows` are the first non-empty rows on or below `options.first_line`, which `noun` names."""
    if not rows:
        raise ValueError(f"there is no table on or below {noun} {options.first_line}.")
    if options.header:
        start = 0 if options.header_line else find_header(rows)
        if options.data_line and rows[start].line >= options.data_line:
            start = sum(row.line < options.data_line for row in rows[1:])
        line, last_line, cells = rows[start]
        data_line = max(options.data_line or 0, last_line + 1)
        body = [row for row in rows if row.line >= data_line]
        cells = _resize_header(cells, [row.cells for row in body], notes)
        if start:
            notes.append(f"Skipped the text above the header, which is on {noun} {line}.")
    else:
        start = 0 if options.data_line else find_first_data_row(rows)
        line, data_line, body = None, rows[start].line, rows[start:]
        width = max(find_modal_width(body), len(body[0].cells))
        cells = [f"column{number}" for number in range(1, width + 1)]
        if start:
            notes.append(f"Skipped the text above the data, which starts on {noun} {data_line}.")
    body = [row for row in body if not has_text(row.cells[len(cells) :])]
    sample = [(row.cells + [""] * len(cells))[: len(cells)] for row in body]
    adjacent = list(takewhile(lambda pair: pair[1].line == pair[0].last_line + 1, pairwise(body)))
    leading_count = len(adjacent) + 1 if len(adjacent) > MAX_DESCRIPTION_ROWS else None
    profiles = ColumnProfiles([row.cells for row in body], len(cells), options, leading_count)
    if options.header and not options.data_line:
        candidates = sample[: min(MAX_DESCRIPTION_ROWS, len(sample) // 2)]
        if count := len(list(takewhile(profiles.is_label_row, candidates))):
            notes.append(
                f"Skipped {format_count(count, 'row')} of units or descriptions under the header;"
                f" --data-line {data_line} reads {'them' if count > 1 else 'it'} as data."
            )
            data_line, sample = body[count - 1].last_line + 1, sample[count:]
    return Header(line, cells, data_line, sample, profiles)


def find_header(rows: Sequence[Record]) -> int:
    """Return the index of the first row with the modal count of non-empty cells, or more."""
    top = [row.cells for row in rows]
    below = next((i for i, cells in enumerate(top) if not is_comment(cells)), 0)
    modal_count = Counter(map(count_nonempty, top[below:])).most_common(1)[0][0]
    # The first column is often unnamed, so it always counts.
    counts = (1 + count_nonempty(cells[1:]) for cells in top)
    first = next((i for i, count in enumerate(counts) if count >= max(modal_count, 2)), below)
    if first < below:  # a comment is the header only if data follows the comments
        widths = [len(cells) - (cells[0] == "#") for cells in top[:below]]
        is_data_next = not all(map(are_names, top[below + 1 : below + 2]))
        is_repeated = widths == [len(top[below])] and top[below] in top[below + 1 :]
        is_prose = PROSE_COMMENT.match(top[first][0]) and not is_repeated
        if (is_prose or is_data_next) and are_names(top[below]):
            return below + find_header(rows[below:])
        return widths.index(len(top[below])) if len(top[below]) in widths else first
    # A line of metadata can be wider than the table.
    is_wider = len(top[first]) > max(map(len, top[first + 1 :]), default=math.inf)
    if is_wider and not are_names(top[first]) and are_names(top[first + 1]):
        return first + 1
    # If more columns are unnamed, the first full row is already data.
    if first and are_names(above := top[first - 1]) and count_nonempty(above) >= modal_count / 2:
        is_row = len(above) == len(top[first]) or count_nonempty(above) > 1
        if is_row and not are_names(top[first]):
            return first - 1
        if count_nonempty(above) > 1 and _has_row_names(above, top[first:], strict=True):
            return first - 1
    return first


def find_first_data_row(rows: Sequence[Record]) -> int:
    """Return the index of the first row that is neither a comment nor a title."""
    width = find_modal_width(rows)
    for index, (_, _, cells) in enumerate(rows):
        is_title = width > 2 and not has_text(cells[1:])
        if not (is_title or len(cells) < min(width, 2) or PROSE_COMMENT.match(cells[0] + " ")):
            return index
    return 0


def find_modal_width(rows: Sequence[Record]) -> int:
    body = [row for row in rows if not is_comment(row.cells)] or rows
    widths = Counter(len(row.cells) for row in body)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith(("#", "% ", "%%", "// "))


def are_names(cells: Sequence[str]) -> bool:
    return all(any(map(str.isalpha, cell)) for cell in cells if cell.strip())


def _resize_header(header: list[str], body: list[list[str]], notes: list[str]) -> list[str]:
    width = Counter(map(len, body)).most_common(1)[0][0] if body else len(header)
    if header[0] == "#" and len(header) == width + 1:
        return header[1:]
    if _has_row_names(header, body):
        notes.append("The header is one cell short, so read the first column as row names.")
        return ["", *header]
    if has_text(header[width:]) or any(has_text(row[len(header) :]) for row in body):
        return header
    return (header + [""] * width)[:width]


def _has_row_names(header: list[str], body: list[list[str]], strict: bool = False) -> bool:
    """Return whether each row starts with a distinct name or integer that has no header cell."""
    if {len(row) for row in body} != {len(header) + 1} or not has_text([r[-1] for r in body]):
        return False
    names = [row[0].strip() for row in body]
    if all(name.isdecimal() and len(name) < 20 for name in names):
        # Row numbers, in any order, have few gaps or are sorted. Split decimals are neither.
        numbers = list(map(int, names))
        is_sorted = all(a < b for a, b in pairwise(numbers))
        return is_sorted or (len(set(numbers)) == len(numbers) > 10 and not strict)
    return not strict and len(set(names)) == len(names) and not all(map(is_number_like, names))


@dataclass
class BodyFilter:
    """Selects the rows of data in the consecutive chunks below a header."""

    header: Header
    follows_gap: bool = False  # whether the previous chunk ended with an empty row or footnotes
    footnote_location: str | None = None
    skipped_counts: Counter[str] = field(default_factory=Counter)  # by reason

    def filter_chunk(self, chunk: TableChunk) -> TableChunk:
        return chunk.filter_rows(self.select_rows(chunk))

    def select_rows(self, chunk: TableChunk) -> np.ndarray:
        """Return the mask of the rows of data. Raise `ValueError` if another table starts."""
        row_mask = ~find_empty_rows(chunk.cells)
        rows = np.flatnonzero(row_mask)
        if len(rows) and self.footnote_location:
            raise _build_second_table_error(self.footnote_location, chunk.locate_row(rows[0]))
        previous_mask = np.r_[not self.follows_gap, row_mask[:-1]]
        gaps = np.flatnonzero(~previous_mask[rows])
        is_double_spaced = len(gaps) > max(len(rows) / 2, MAX_DESCRIPTION_ROWS)
        if not (chunk.options.last_line or is_double_spaced or len(self.header.cells) < 2):
            for gap in gaps[:MAX_INSPECTED_GAPS]:
                if self._are_footnotes(chunk, rows[gap:]):
                    row_mask[rows[gap:]] = False
                    break
        if chunk.row_count:
            self.follows_gap = not row_mask[-1]
        if len(repeated_rows := self._find_repeated_headers(chunk)):
            self.skipped_counts["a repetition of the header"] += len(repeated_rows)
            row_mask[repeated_rows] = False
        return row_mask

    def get_notes(self) -> list[str]:
        counts = (+self.skipped_counts).items()
        return [f"Skipped {format_count(count, 'row')} with {reason}." for reason, count in counts]

    def _are_footnotes(self, chunk: TableChunk, rows: np.ndarray) -> bool:
        """Inspect the non-empty `rows` from a gap to the end of `chunk`."""
        profiles, location = self.header.profiles, chunk.locate_row(rows[0])
        header_row = None
        for row in rows[: MAX_FOOTNOTE_ROWS + 1]:
            cells = _format_row(chunk, row)
            if TOTALS_LABEL.fullmatch("".join(cells).strip()):
                break
            if count_nonempty(cells) == 1 and not profiles.has_match(cells):
                continue
            is_header = cells == self.header.cells or profiles.is_year_header(cells)
            if not (is_header or profiles.is_label_row(cells)):
                break
            header_row = row if header_row is None else header_row
        else:
            if len(rows) <= MAX_FOOTNOTE_ROWS:
                self.footnote_location = location
                self.skipped_counts[f"notes below the table, from {location}"] = len(rows)
                return True
        if header_row is not None:
            raise _build_second_table_error(location, chunk.locate_row(header_row))
        return False

    def _find_repeated_headers(self, chunk: TableChunk) -> np.ndarray:
        """Concatenated files repeat the header."""
        names = [(index, cell) for index, cell in enumerate(self.header.cells) if cell.strip()]
        if len(names) < 2 or self.header.line is None:
            return np.arange(0)
        rows = np.arange(chunk.row_count)
        for index, name in reversed(names):  # the first cell may start with a byte order mark
            if not (len(rows) and is_text(column := chunk.cells.column(index))):
                return rows[:0]
            if len(rows) < len(column):
                column = pc.utf8_ltrim(column.take(rows), BYTE_ORDER_MARK)
            rows = rows[pc.equal(column, name).fill_null(False).to_numpy()]
        return rows


def _format_row(chunk: TableChunk, row: int) -> list[str]:
    return [column[row].cast("string").as_py() or "" for column in chunk.cells.columns]


def _build_second_table_error(location: str, header_location: str) -> ValueError:
    first_line, header_line = (int(text.split()[-1]) for text in (location, header_location))
    return ValueError(
        f"{location} starts a second table, below a gap. Give --last-line {first_line - 1} to read"
        f" the first table, or --header-line {header_line} to read the second. A later --last-line"
        " reads the rows up to it as one table."
    )
