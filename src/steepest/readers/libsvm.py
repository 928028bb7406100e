"""The reader of LIBSVM and SVMlight files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from steepest.readers.chunk import LIBSVM_FEATURES, LIBSVM_LABEL, TableChunk, format_location
from steepest.readers.text import TextFile

# Comments, and all-zero rows that have only a label, may precede the first pair.
LIBSVM_START = re.compile(
    r"(?:[ \t]*+(?:[-+.\d]++[ \t]*+)?(?:#[^\r\n]*+)?[\r\n])*+"
    r"[ \t]*+(?:[^\s:;]++[ \t]++)?(?:qid:\d++[ \t]++)?\d++:[-+]?[\d.][^\s,;:]*+"
    r"(?:\s++(?:\d++:|#)|[ \t]*+(?:[\r\n]|\Z))"
)


def read_libsvm(file: TextFile, notes: list[str]) -> Iterator[TableChunk]:
    """Read LIBSVM or SVMlight lines as two text columns: the label and the index:value pairs."""
    first_line = 1
    for block in file.iter_blocks():
        lines = pa.chunked_array([pa.array(block.splitlines()).cast(pa.string())])
        lines = pc.ascii_trim_whitespace(pc.list_element(pc.split_pattern(lines, "#"), 0))
        locator = partial(format_location, "line", first_line)
        chunk = TableChunk(pa.table({"lines": lines}), file.options, locator, ".", notes)
        chunk = chunk.filter_rows(pc.not_equal(lines, "").to_numpy())
        cells = _split_labels(chunk.cells[0])
        if (row := pc.index(pc.match_substring(cells[LIBSVM_LABEL], ","), True).as_py()) >= 0:
            raise ValueError(
                f"{chunk.locate_row(row)} has several labels, {cells[LIBSVM_LABEL][row].as_py()!r}."
                " A model predicts one label, so write a file for each."
            )
        yield replace(chunk, cells=cells, is_libsvm=True)
        first_line += len(lines)


def _split_labels(lines: pa.ChunkedArray) -> pa.Table:
    """The label is the first token, unless that is an index:value pair."""
    unlabelled = pc.match_substring_regex(lines, r"^\S*:")
    lines = pc.if_else(unlabelled, pc.binary_join_element_wise("?", lines, " "), lines)
    tokens = pc.ascii_split_whitespace(pc.binary_join_element_wise(lines, "", " "), max_splits=1)
    labels = pc.if_else(unlabelled, "", pc.list_element(tokens, 0))
    pairs = pc.ascii_rtrim_whitespace(pc.list_element(tokens, 1))
    return pa.table({LIBSVM_LABEL: labels, LIBSVM_FEATURES: pairs})
