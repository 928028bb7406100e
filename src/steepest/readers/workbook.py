"""The reader for Excel workbooks."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy import python_calamine as calamine

from steepest.formatting import format_names
from steepest.options.reading import ReadOptions
from steepest.readers.cell_text import format_cell
from steepest.readers.chunk import TableChunk, format_location
from steepest.readers.frames import convert_objects
from steepest.readers.layout import SAMPLE_ROWS, BodyFilter, Header, locate_header
from steepest.readers.names import find_name, normalize_names
from steepest.readers.numbers import detect_file_decimal
from steepest.readers.records import Record, has_text
from steepest.readers.sheet_extent import STRAY_CELL_ADVICE, check_sheet_extent

type Rows = list[list[Any]]
type CellRange = tuple[tuple[int, int], tuple[int, int]]  # the first and last (row, column)


def read_workbook(path: Path, options: ReadOptions, notes: list[str]) -> TableChunk:
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())) as book:
            sheet = _select_sheet(book, path, options.sheet, notes)
            source = f", sheet {sheet.name!r}" * (len(book.sheet_names) > 1)
    except calamine.CalamineError as error:
        if "limit exceeded" in str(error):
            raise ValueError(f"a sheet has too many cells. {STRAY_CELL_ADVICE}") from error
        raise ValueError(
            "this is a zip archive, or a workbook that is damaged or has a password. Unpack it, or"
            " save the table again as xlsx or CSV."
        ) from error
    return replace(_read_sheet(sheet, options, notes), source=source)


def _select_sheet(
    book: calamine.CalamineWorkbook, path: Path, query: str | int | None, notes: list[str]
) -> calamine.CalamineSheet:
    names = book.sheet_names
    if query is not None:
        by_number = {str(number): name for number, name in enumerate(names, start=1)}
        if str(query) in by_number and query not in names:
            return _load_sheet(book, path, by_number[str(query)])
        return _load_sheet(book, path, find_name(str(query), names, "--sheet", "sheet"))
    if len(names) == 1:
        return _load_sheet(book, path, names[0])
    selected, nonempty_names = None, []
    for metadata in book.sheets_metadata:
        if metadata.visible != calamine.SheetVisibleEnum.Visible:
            continue
        if (sheet := _load_sheet(book, path, metadata.name)).width:
            nonempty_names.append(sheet.name)
            # A cover sheet or a sheet of notes has a single column.
            selected = sheet if selected is None or selected.width < 2 <= sheet.width else selected
    if selected is None:
        raise ValueError("the workbook is empty.")
    if others := [name for name in nonempty_names if name != selected.name]:
        notes.append(f"Read the sheet {selected.name!r}; --sheet chooses {format_names(others)}.")
    return selected


def _load_sheet(book: calamine.CalamineWorkbook, path: Path, name: str) -> calamine.CalamineSheet:
    check_sheet_extent(path, name)
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:  # OpenDocument
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _read_sheet(
    sheet: calamine.CalamineSheet, options: ReadOptions, notes: list[str]
) -> TableChunk:
    """An error cell is missing. A merged cell fills its rows, and in the body its columns too."""
    rows: Rows = sheet.to_python(empty_as_none=True)
    rows[:0] = ([None] * sheet.width for _ in range(sheet.start[0] if sheet.start else 0))
    merged_ranges = list(_iter_merged_ranges(sheet, rows))
    for (top, left), (bottom, _) in merged_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left] = rows[top][left]
    header = _locate_header(rows, options, notes)
    line = header.data_line - 1
    for (top, left), (bottom, right) in merged_ranges:
        for row in rows[max(top, line) : bottom + 1]:
            if any(cell is not None for cell in row[:left] + row[right + 1 :]):  # not a heading
                row[left : right + 1] = [row[left]] * len(row[left : right + 1])
    names, body = normalize_names(header.cells), rows[line : options.last_line]
    sample = [[cell if type(cell) is str else "" for cell in row] for row in body[:SAMPLE_ROWS]]
    decimal = detect_file_decimal(names, sample, None, options)
    columns = [
        _convert_column([row[index] for row in body], decimal) for index in range(len(names))
    ]
    locator = partial(format_location, "row", line + 1)
    chunk = TableChunk(pa.table(columns, names), options, locator, decimal, notes)
    body_filter = BodyFilter(header)
    chunk = body_filter.filter_chunk(replace(chunk, header=header.cells))
    notes += body_filter.get_notes()
    return chunk


def _iter_merged_ranges(sheet: calamine.CalamineSheet, rows: Rows) -> Iterator[CellRange]:
    """Yield the ranges that have a value, as indices of `rows`."""
    first_column = sheet.start[1] if sheet.start else 0
    with suppress(calamine.MergedCellsNotSupported):
        for (top, left), (bottom, right) in sheet.merged_cell_ranges:
            left, right = left - first_column, right - first_column
            if top < len(rows) and 0 <= left < sheet.width and rows[top][left] is not None:
                yield (top, left), (bottom, right)


def _locate_header(rows: Rows, options: ReadOptions, notes: list[str]) -> Header:
    first_line = options.first_line
    top = enumerate(rows[first_line - 1 : first_line + SAMPLE_ROWS], start=first_line)
    records = [Record(line, line, [format_cell(cell) or "" for cell in row]) for line, row in top]
    last_line = options.last_line or len(rows)
    records = [record for record in records if has_text(record.cells) and record.line <= last_line]
    return locate_header(records, options, notes, "row")


def _convert_column(cells: list[Any], decimal: str | None) -> pa.Array:
    if "" in cells:  # an error, or a formula whose result is empty
        cells = [None if cell == "" else cell for cell in cells]
    return convert_objects(cells, decimal)
