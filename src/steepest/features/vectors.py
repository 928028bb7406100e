"""Expansion of a column of equally long lists of numbers, such as embeddings, into columns."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steepest.readers.categorical import MISSING_TEXT
from steepest.readers.chunk import TableChunk, is_text

MAX_SCREENED_ROWS = 1000
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
LIST_START = re.compile(r"\s*\[\s*[-+.\d]\S*[\s,]")


def expand_vectors(chunk: TableChunk, names: Sequence[str], widths: dict[str, int]) -> TableChunk:
    """Replace each list column in `names` by `name[0]`, `name[1]` and so on.

    A column that is in `widths` must have lists of that length. New list columns are added to it.
    """
    matrices = {name: _parse_vectors(chunk, name, widths.get(name)) for name in names}
    if all(matrix is None for matrix in matrices.values()):
        return chunk
    columns: list[tuple[str, pa.Array]] = []
    for name, cells in zip(chunk.names, chunk.cells.columns, strict=True):
        if (matrix := matrices.get(name)) is None:
            columns.append((name, cells))
        elif width := matrix.shape[1]:
            element_names, widths[name] = [f"{name}[{i}]" for i in range(width)], width
            if conflicts := set(element_names).intersection(chunk.names):
                raise ValueError(f"two columns would be named {min(conflicts)!r}. Rename one.")
            elements = map(pa.array, np.ascontiguousarray(matrix.T))
            columns += zip(element_names, elements, strict=True)
    return replace(chunk, cells=pa.table(dict(columns)), buffer=None)


def _parse_vectors(chunk: TableChunk, name: str, width: int | None) -> np.ndarray | None:
    """Return a row for each list, of NaN if it is missing; or `None` for any other column."""
    cells = chunk.cells[name]
    is_list = isinstance(cells.type, LIST_TYPES)
    if not (width or is_list or _starts_with_list(cells)):
        return None
    try:
        lists = (cells if is_list else _split_text(cells)).cast(pa.large_list(pa.float64()), False)
    except pa.ArrowException:
        if width:
            raise ValueError(f"column {name!r} should hold lists of {width} numbers.") from None
        return None
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    expected = width or int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    if (invalid_mask := (lengths > 0) & (lengths != expected)).any():
        if not width:
            return None
        raise ValueError(
            f"{chunk.locate_row(row := int(invalid_mask.argmax()))}, column {name!r}: the list has"
            f" {lengths[row]} numbers, but the other lists have {width}."
        )
    matrix = np.full((len(lengths), expected), np.nan)
    if expected:
        matrix[lengths > 0] = pc.list_flatten(lists).to_numpy().reshape(-1, expected)
    return matrix


def _starts_with_list(cells: pa.ChunkedArray) -> bool:
    texts = (cell.as_py() for cell in cells[:MAX_SCREENED_ROWS]) if is_text(cells) else ()
    return bool(LIST_START.match(next((t for t in texts if t and t not in MISSING_TEXT), "")))


def _split_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Split `[1.5, 2]`, as JSON writes it, or `[1.5 2. ]`, as NumPy does."""
    text = pc.ascii_trim_whitespace(cells.cast(pa.large_string()))
    text = pc.if_else(pc.is_in(text, pa.array([*MISSING_TEXT, "[]"], text.type)), None, text)
    if not pc.all(pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]")), min_count=0).as_py():
        raise pa.ArrowInvalid("a cell is not in brackets")
    text = pc.replace_substring(pc.replace_substring(text, ",", " "), "null", "nan")
    return pc.ascii_split_whitespace(pc.ascii_trim(text, "[] \t\r\n"))
