"""Conversion of typed Arrow columns to text that preserves their values."""

import json
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
MIDNIGHT = " 00:00:00"
MAX_POSITIONAL_MAGNITUDE = 1e21


def cast_to_strings(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow's cast, except for the types that it misrepresents. Raises as the cast does."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_duration(cells.type):
        ticks, digits = cells.cast(pa.int64()).to_pylist(), FRACTION_DIGITS[cells.type.unit]
        texts = [None if tick is None else _format_duration(tick, digits) for tick in ticks]
        return pa.chunked_array([texts], pa.string())
    if isinstance(cells.type, pa.BaseExtensionType):
        return _format_objects(cells)
    text = cells.cast(pa.string())
    if pa.types.is_decimal(cells.type) and pc.any(pc.match_substring(text, "E")).as_py():
        return _format_objects(cells)
    if pa.types.is_floating(cells.type) and pc.any(pc.match_substring(text, "e+")).as_py():
        return pa.chunked_array([list(map(_expand_exponent, text.to_pylist()))], pa.string())
    return text


def format_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column of any type as the text of a delimited file. Nested values become JSON."""
    try:
        text = cast_to_strings(cells)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return _format_objects(cells)
    if pa.types.is_timestamp(cells.type) or pa.types.is_time(cells.type):
        # Arrow pads the seconds with zeros, and a workbook stores a date as a timestamp.
        text = pc.replace_substring_regex(text, r"\.0+($|[-+Z])", r"\1")
        if pc.all(pc.ends_with(text, MIDNIGHT)).as_py():
            text = pc.replace_substring(text, MIDNIGHT, "")
    return text


def format_cell(value: object) -> str | None:
    """Return a Python value as text that the value parsers read back. Bytes are hexadecimal."""
    match value:
        case None | str():
            return value
        case bool():
            return str(value).lower()
        case float():
            return _expand_exponent(repr(float(value)).removesuffix(".0"))
        case timedelta():
            return _format_duration(value // timedelta(microseconds=1), FRACTION_DIGITS["us"])
        case Decimal():
            return format(value, "f")
        case bytes():
            return value.hex()
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=format_cell)
    return str(value)


def _format_objects(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([list(map(format_cell, cells.to_pylist()))], pa.string())


def _format_duration(ticks: int, fraction_digits: int) -> str:
    seconds, fraction = divmod(abs(ticks), 10**fraction_digits)
    text = f"{'-' * (ticks < 0)}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{text}.{fraction:0{fraction_digits}}".rstrip("0") if fraction else text


def _expand_exponent(text: str | None) -> str | None:
    """Rewrite 1.2345678901e+10 as 12345678901."""
    is_long = text and "e+" in text and abs(float(text)) < MAX_POSITIONAL_MAGNITUDE
    return format(Decimal(str(text)), "f") if is_long else text
