"""Conversion of data frames, dicts, records and Python objects to Arrow."""

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pyarrow as pa

from steepest.readers.cell_text import format_cell

NULL_TYPE_NAMES = frozenset(["NoneType", "NAType", "NaTType", "MaskedConstant"])
POLARS_ONLY_TYPE = re.compile("Int128|Object")
CONVERSION_ERRORS = pa.ArrowException, OverflowError, TypeError, ValueError


def convert_frame(frame: Any) -> pa.Table:
    """Convert a data frame without its index, a dict of columns, one row, or a list of rows."""
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        columns = [convert_values(series) for _, series in frame.items()]
        return pa.table(columns, [str(name) for name in frame.columns])
    if hasattr(frame, "iloc"):
        frame = [dict(frame.items())]
    elif isinstance(frame, Mapping) and not all(map(is_column, frame.values())):
        frame = [frame]
    if is_record_list(frame):
        frame = {name: [row.get(name) for row in frame] for name in {**row for row in frame}}
    if isinstance(frame, Mapping):
        if len(lengths := set(map(len, frame.values()))) > 1:
            raise ValueError(f"the dict's columns have different lengths: {sorted(lengths)}.")
        return pa.table(list(map(convert_values, frame.values())), list(map(str, frame)))
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(
            "Expected a path, a list of paths or of dicts, a dict, or a pandas, Polars or Arrow"
            f" table, not {type(frame).__name__}."
        )
    is_polars = (polars := sys.modules.get("polars")) and isinstance(frame, polars.DataFrame)
    if is_polars and POLARS_ONLY_TYPE.search(str(frame.dtypes)):
        return pa.table([_convert_polars(series) for series in frame], frame.columns)
    return pa.table(frame)


def is_record_list(source: object) -> bool:
    is_list = isinstance(source, list | tuple) and len(source) > 0
    return is_list and all(isinstance(row, Mapping) for row in source)  # type: ignore[attr-defined]


def convert_values(values: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a pandas, Polars, NumPy or Arrow column, or a sequence of objects."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if (polars := sys.modules.get("polars")) and isinstance(values, polars.Series):
        return _convert_polars(values)
    if not hasattr(values, "dtype") or values.ndim > 1:
        return convert_objects(values.tolist() if hasattr(values, "tolist") else list(values))
    match type(dtype := values.dtype).__name__:
        case "CategoricalDtype":
            codes = np.asarray(getattr(values, "array", values).codes)
            levels = pa.chunked_array(convert_values(dtype.categories)).combine_chunks()
            levels = levels.dictionary_decode() if pa.types.is_dictionary(levels.type) else levels
            return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels)
        case "PeriodDtype":
            return pa.array(getattr(values, "array", values).to_timestamp())
        case "IntervalDtype":
            return convert_objects(list(values)).dictionary_encode()
        case "SparseDtype":
            return convert_values(np.asarray(values))
    if isinstance(dtype, np.dtype):
        values = values.astype(native) if (native := _get_native_dtype(dtype)) != dtype else values
        if dtype.kind == "c":  # a struct is an error only if the column is used
            parts = np.asarray(values).real, np.asarray(values).imag
            return pa.StructArray.from_arrays(list(map(convert_values, parts)), ["real", "imag"])
        if dtype.kind in "iuf" and not isinstance(values, np.ma.MaskedArray):
            return pa.array(np.asarray(values))  # no copy, since NaN is missing just as null is
    with suppress(*CONVERSION_ERRORS):
        array = pa.array(values, from_pandas=True)
        # Arrow converts objects to the type of the first, so a date would truncate a timestamp.
        if dtype != np.dtype(object) or not pa.types.is_temporal(array.type):
            return array
    return convert_objects(list(values))


def convert_objects(values: Sequence[Any], decimal: str | None = None) -> pa.Array:
    """Return a typed array if the objects are of one kind. Otherwise, format each as text."""
    types = {kind for kind in set(map(type, values)) if kind.__name__ not in NULL_TYPE_NAMES}
    if len(types) > 1 or not types <= {float, int, bool, str, date, datetime}:
        values = list(map(_simplify_object, values))
        types = set(map(type, values)) - {type(None)}
    if len(types) > 1 and all(issubclass(kind, date) for kind in types):
        values = [datetime.combine(v, time()) if type(v) is date else v for v in values]
        types = {datetime}
    if len(types) < 2 or types == {int, float}:
        with suppress(*CONVERSION_ERRORS):
            return pa.array(values, from_pandas=True)
    texts = (
        text.replace(".", ",") if text and decimal == "," and isinstance(value, float) else text
        for value in values
        for text in [format_cell(_simplify_object(value))]
    )
    return pa.array(texts, pa.string())


def _simplify_object(value: Any) -> Any:
    """Return the built-in equivalent of a NumPy or pandas value, and `None` for any null."""
    if (name := type(value).__name__) == "Period":
        return value.start_time
    if name == "Interval":
        return str(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    if name in NULL_TYPE_NAMES or (isinstance(value, float | np.floating) and value != value):
        return None
    if isinstance(value, np.floating):
        return float(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def is_column(value: Any) -> bool:
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return is_sized and not isinstance(value, str | bytes | Mapping)


def _get_native_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Arrow has no big-endian types, no extended precision, and no time unit above a second."""
    if dtype.kind == "f" and dtype.itemsize > 8:
        return np.dtype(float)
    if dtype.kind in "mM" and not np.datetime_data(dtype)[0].endswith("s"):
        return np.dtype(f"{dtype.kind}8[s]")
    return dtype if dtype.isnative else dtype.newbyteorder()


def _convert_polars(series: Any) -> pa.Array | pa.ChunkedArray:
    if POLARS_ONLY_TYPE.search(str(series.dtype)):
        return convert_objects(series.to_list())
    return pa.chunked_array(series)
