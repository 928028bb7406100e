"""The general parser of delimited lines: the `csv` module, and recovery from irregular quotes."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec, module_from_spec
from itertools import chain
from typing import Any, NamedTuple

from steepest.readers.profiles import ColumnProfiles, Verdict
from steepest.readers.text import MAX_LINE_BYTES

ALIGNED = " "  # the delimiter that stands for any run of spaces and tabs
MAX_COLUMN_COUNT = 1_000_000
MAX_INSPECTED_LINES = 10
QUOTED_TEXT = r'"(?:[^"]++|"")*+"'


def _load_private_parser() -> Any:
    """Return a separate instance of `_csv`, because `csv.field_size_limit` is process-wide."""
    spec = find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(2 * MAX_LINE_BYTES)
    return module


_csv = _load_private_parser()


class Record(NamedTuple):
    """One row of text. It spans several lines if a quoted cell has line breaks."""

    line: int
    last_line: int
    cells: list[str]


def has_text(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


def count_nonempty(cells: Sequence[str]) -> int:
    return len(cells) - list(map(str.strip, cells)).count("")


def check_column_count(column_count: int, location: str) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise ValueError(
            f"{location} has {column_count:,} columns, over the limit of {MAX_COLUMN_COUNT:,}."
            " Save wide sparse data in the LIBSVM format."
        )


@dataclass
class RecordParser:
    """Parses `lines` as RFC 4180 does, unless that fails or gives a record unlike `columns`.

    Such a record is parsed again with backslash escapes, and then with its quotes as text.
    Without `columns`, any well-formed record is accepted.
    """

    lines: list[str]
    delimiter: str
    first_line: int = 1
    columns: ColumnProfiles | None = None
    is_final: bool = True  # whether no lines follow that could close a quote
    parsed_line_count: int = 0
    stray_quote_lines: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.is_aligned = self.delimiter == ALIGNED
        if self.is_aligned:
            self.lines = [line.replace("\t", " ") for line in self.lines]
        delimiter = re.escape(self.delimiter)
        # Spaces before a cell are kept where possible, because `predict` copies the cells.
        spaced_quote = re.compile(rf'{delimiter} +"')
        self.skips_spaces = self.is_aligned or any(
            spaced_quote.search(line) or line[0] == " " for line in self.lines if ' "' in line
        )
        self.cell_pattern = re.compile(
            rf"{delimiter} *+({QUOTED_TEXT}) *(?={delimiter}|\Z)|{delimiter}([^{delimiter}]*)"
        )
        for index, line in enumerate(self.lines):
            if len(line) > MAX_COLUMN_COUNT and line.count(self.delimiter) >= MAX_COLUMN_COUNT:
                unquoted = re.sub(QUOTED_TEXT + "| +(?= )", "", line)
                location = f"line {self.first_line + index}"
                check_column_count(unquoted.count(self.delimiter) + 1, location)

    def iter_records(self) -> Iterator[Record]:
        """Stop before a record whose quote may be closed by later lines, unless `is_final`."""
        while self.parsed_line_count < len(self.lines):
            yield from self._iter_regular_records()
            if (start := self.parsed_line_count) < len(self.lines):
                if (record := self._parse_irregular_record(start)) is None:
                    return
                self.parsed_line_count = record.last_line + 1 - self.first_line
                yield record

    def _iter_regular_records(self) -> Iterator[Record]:
        offset = start = self.parsed_line_count
        reader = self._create_reader(start, strict=True)
        width = self.columns and self.columns.column_count
        try:
            for cells in reader:
                stop = offset + reader.line_num
                if self.is_aligned and cells and len(cells) != width and not cells[-1]:
                    cells.pop()
                record = Record(self.first_line + start, self.first_line + stop - 1, cells)
                if len(cells) != width or stop > start + 1:
                    is_ambiguous = self.is_aligned or '"' in self.lines[start]
                    if is_ambiguous and not self._is_plausible(record):
                        return
                self.parsed_line_count = start = stop
                yield record
        except _csv.Error:
            return

    def _create_reader(self, start: int, **dialect: object) -> Any:
        lines: Iterator[str] = map(self.lines.__getitem__, range(start, len(self.lines)))
        if not dialect.get("strict"):  # only an open quote reads the extra line
            lines = chain(lines, [""])
        dialect = {"delimiter": self.delimiter, "skipinitialspace": self.skips_spaces} | dialect
        return _csv.reader(lines, **dialect)

    def _parse_record(self, start: int, **dialect: object) -> tuple[Record | None, bool]:
        """Return the record unless it is malformed, and whether the lines ended inside a quote."""
        reader, line = self._create_reader(start, **dialect), self.first_line + start
        try:
            cells = next(reader)
        except _csv.Error as error:
            return None, "end of data" in str(error)
        if start + reader.line_num > len(self.lines):
            return None, True
        return Record(line, line + reader.line_num - 1, cells), False

    def _parse_irregular_record(self, start: int) -> Record | None:
        line = self.first_line + start
        standard, is_open = self._parse_record(start, strict=True)
        escaped, is_escaped_open = self._parse_record(start, strict=True, escapechar="\\")
        lenient, is_lenient_open = self._parse_record(start)
        if lenient and lenient.last_line > line:
            later_indices = range(start + 1, start + 1 + lenient.last_line - line)
            if not self.columns or any(map(self._is_whole_row, later_indices)):
                lenient = None
        for record in escaped, lenient:
            if record and self._is_plausible(record):
                return record
        if is_open or is_escaped_open or is_lenient_open:
            later = (i for i in range(start + 1, len(self.lines)) if self.lines[i].strip())
            index = next(later, None)
            is_stray = self.is_final if index is None else self._is_whole_row(index, 2)
            if not (self.is_final or (is_stray and self._is_whole_row(start))):
                return None
            if self.columns and is_open and not (is_stray and self.lines[start][-1] in "\r\n"):
                raise ValueError(f"line {line} opens a quote that is never closed.")
        unsplit, _ = self._parse_record(start, quoting=csv.QUOTE_NONE, skipinitialspace=False)
        for record in Record(line, line, self._split_line(start)), unsplit:
            if record and self._is_plausible(record):
                self.stray_quote_lines += [line] * any('"' in cell for cell in record.cells)
                return record
        single_line = (r for r in (standard, lenient) if r and r.last_line == line)
        if record := next(single_line, None):
            return record
        if standard and not self._is_whole_row(start + 1):
            return standard
        self.stray_quote_lines.append(line)
        return Record(line, line, self._split_line(start))

    def _split_line(self, index: int) -> list[str]:
        """Split one line. A quote is text, unless it and its partner enclose a whole cell."""
        matches = self.cell_pattern.findall(self.delimiter + self.lines[index].rstrip("\r\n"))
        cells = [quoted[1:-1].replace('""', '"') if quoted else text for quoted, text in matches]
        return list(filter(None, cells)) if self.is_aligned else cells

    def _is_plausible(self, record: Record) -> bool:
        if self.columns is None or not record.cells:
            return True
        width = self.columns.column_count
        has_width = len(record.cells) >= width and not has_text(record.cells[width:])
        return has_width and (record.line == record.last_line or not self._merges_rows(record))

    def _is_whole_row(self, index: int, min_width: int | None = None) -> bool:
        if self.columns is None:
            return True
        cells = self._split_line(index)
        width = self.columns.column_count
        has_width = min(min_width or width, width) <= len(cells) <= width
        return has_width and Verdict.UNEXPECTED_TEXT not in self.columns.classify_row(cells)

    def _merges_rows(self, record: Record) -> bool:
        """Return whether each line of `record` is a row, so that two stray quotes have paired."""
        assert self.columns is not None
        start, stop = record.line - self.first_line, record.last_line + 1 - self.first_line
        indices = [i for i in range(start, stop)[:MAX_INSPECTED_LINES] if self.lines[i].strip()]
        if not all(self._is_whole_row(index) for index in (start, stop - 1)):
            return False
        rows = (record.cells, *map(self._split_line, indices))
        merged, *split = (self.columns.classify_row(row).count(Verdict.MATCH) for row in rows)
        return split[0] > 0 and sum(split) > merged
