"""The reader of Weka's ARFF files, with dense or sparse rows."""

import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from steepest.formatting import format_count, quote_text
from steepest.readers.chunk import TableChunk, count_chunk_rows, format_line
from steepest.readers.names import normalize_names
from steepest.readers.records import check_column_count
from steepest.readers.text import TextFile

ARFF_START = re.compile(r"\s*+(?:%.*+\s*+)*+@relation\b", re.IGNORECASE)
QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(\{{.*\}}|\w+)", re.IGNORECASE)
# A value is followed by a comma, a comment or the end of the line. Tabs may replace the commas.
VALUE = re.compile(rf"\s*+((?:\d++ ++)?(?:{QUOTED})|[^,\t]*?) *+(?:,|\t[\s,]*+|(?<=\s)%.*|\Z)")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
TYPES = "numeric", "real", "integer", "string", "date"


class _Attribute(NamedTuple):
    name: str
    is_nominal: bool
    default: str | None  # the value that a sparse row omits


def read_arff(file: TextFile, notes: list[str]) -> Iterator[TableChunk]:
    """Nominal attributes are categories, even if their values are numbers."""
    lines = ((number, line.decode().strip()) for number, line in file.iter_lines())
    lines = (pair for pair in lines if not pair[1].startswith("%"))
    attributes = _read_attributes(lines)
    names = normalize_names(attribute.name for attribute in attributes)
    defaults = [attribute.default for attribute in attributes]

    def build_chunk(batch: tuple[tuple[int, str], ...]) -> TableChunk:
        rows = [_parse_row(number, text, defaults) for number, text in batch]
        cells = zip(*rows, strict=True) if rows else [()] * len(names)
        pairs = zip(attributes, (pa.array(values, pa.string()) for values in cells), strict=True)
        columns = [c.dictionary_encode() if attribute.is_nominal else c for attribute, c in pairs]
        locator = partial(format_line, np.array([number for number, _ in batch]))
        decimal = file.options.decimal or "."
        return TableChunk(pa.table(columns, names), file.options, locator, decimal, notes)

    row_bytes = len(file.head) / (file.head.count("\n") or math.inf)
    batches = batched(lines, count_chunk_rows(len(names), row_bytes, file.options), strict=False)
    yield build_chunk(next(batches, ()))
    yield from map(build_chunk, batches)


def _read_attributes(lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    next(lines)  # @relation
    for number, text in lines:
        if text.lower().startswith("@data") and attributes:
            check_column_count(len(attributes), "the file")
            return attributes
        if text.lower().startswith(("@input", "@output")):
            continue
        match = ATTRIBUTE.match(text)
        if not match or not (match[2].startswith("{") or match[2].lower() in TYPES):
            raise ValueError(
                f"line {number} is not an ARFF @attribute that is nominal, {', '.join(TYPES)}."
            )
        is_nominal = match[2].startswith("{")
        default = _unquote_value(_split_values(match[2][1:-1])[0]) if is_nominal else "0"
        is_text = match[2].lower() in ("string", "date")
        name = _unquote_value(match[1]) or ""
        attributes.append(_Attribute(name, is_nominal, None if is_text else default))
    raise ValueError("the ARFF file has no @data line.")


def _parse_row(line: int, text: str, defaults: list[str | None]) -> list[str | None]:
    if text.endswith("}") and re.search(r",\s*\{[\d.]+\}$", text):
        raise ValueError(f"line {line} has an ARFF instance weight. Make it an attribute.")
    if text.startswith("{"):
        return _parse_sparse_row(line, text, defaults)
    if len(values := _split_values(text)) == len(defaults) + 1 and not values[-1]:
        values.pop()
    if len(values) != len(defaults):
        raise ValueError(
            f"line {line} has {format_count(len(values), 'value')}, but the file declares"
            f" {format_count(len(defaults), 'attribute')}."
        )
    return list(map(_unquote_value, values))


def _parse_sparse_row(line: int, text: str, defaults: list[str | None]) -> list[str | None]:
    if (end := text.rfind("}")) < 0:
        raise ValueError(f"line {line} is a sparse row without a closing brace.")
    row = defaults.copy()
    for pair in filter(None, _split_values(text[1:end])):
        index, _, value = pair.partition(" ")
        if not (index.isdecimal() and int(index) < len(row) and value):
            raise ValueError(
                f"line {line}: {quote_text(pair)} is not an index below {len(row):,} and a value."
            )
        row[int(index)] = _unquote_value(value.strip())
    return row


def _split_values(text: str) -> list[str]:
    if not re.search(r"""['"%\t]""", text):
        return list(map(str.strip, text.split(",")))
    return VALUE.findall(text)[:-1]  # the last match is the empty one at the end


def _unquote_value(value: str) -> str | None:
    if len(value) < 2 or value[0] not in "'\"" or value[-1] != value[0]:
        return None if value == "?" else value
    return re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1], match[1]), value[1:-1])
