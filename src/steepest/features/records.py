"""Parsing of dicts whose values need no cleaning, without Arrow's fixed cost for each column."""

import re
from datetime import date
from functools import partial
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from steepest.features.definitions import MISSING_LEVEL, CategoricalFeature, NumericFeature
from steepest.features.encoder import Encoding
from steepest.options.reading import ReadOptions
from steepest.readers.categorical import MISSING_TEXT, CategoricalColumn
from steepest.readers.cell_text import format_cell
from steepest.readers.chunk import TableChunk, format_location
from steepest.readers.columns import DATE, NUMBER, NumericColumn, ParsedColumn, ValueFormat
from steepest.readers.dates import SECONDS_PER_DAY
from steepest.readers.frames import convert_objects, is_column
from steepest.readers.names import normalize_names

MAX_RECORDS = 2000
NUMBER_TYPES = {float, int, NoneType, np.float64, np.int64}
LEVEL_TYPES = set[type](), {str}, {bool}, {int}
ISO_DATE = re.compile(r"[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?", re.ASCII)
# Printable ASCII that neither starts with a quote, nor starts or ends with a space.
PLAIN_TEXT = re.compile(r"[!#-~][ -~]*+(?<! )")


class RecordReader:
    """Converts a few dicts to the chunk that `open_source` would, with the clean columns parsed."""

    def __init__(self, encoding: Encoding, options: ReadOptions, offset_names: list[str]) -> None:
        self.options, self.decimal = options, options.get_training_decimal(None)
        self.features = {feature.name: feature for feature in encoding.features}
        self.names = {*self.features, *offset_names}
        self.markers = frozenset(MISSING_TEXT + options.missing)

    def read_chunk(self, source: object) -> TableChunk | None:
        """Return `None` unless `source` is one row or a short list of rows with every column."""
        rows: Any = [source] if type(source) is dict else source
        if type(rows) is not list or len(rows) > MAX_RECORDS or set(map(type, rows)) != {dict}:
            return None
        keys = list(set().union(*rows) if rows[1:] else rows[0])
        is_row = rows is source or not all(map(is_column, rows[0].values()))
        if not is_row or set(map(type, keys)) != {str} or not self.names.issubset(keys):
            return None
        others = [key for key in keys if key not in self.names]
        if normalize_names(others) != others or any(" (column " in key for key in others):
            return None  # a key may duplicate a column's name
        placeholder, columns, parsed = pa.nulls(len(rows)), {}, dict[str, ParsedColumn]()
        for name in self.names:
            values = [row.get(name) for row in rows]
            if column := self._parse_values(name, values):
                parsed[name] = column
            columns[name] = placeholder if column else convert_objects(values)
        cells = pa.Table.from_arrays(list(columns.values()), list(columns))
        locator = partial(format_location, "row", 1)
        return TableChunk(cells, self.options, locator, self.decimal, parsed=parsed, is_typed=True)

    def _parse_values(self, name: str, values: list[Any]) -> ParsedColumn | None:
        feature, types = self.features.get(name), set(map(type, values))
        if isinstance(feature, CategoricalFeature):
            if float in types:  # pandas marks missing text with NaN
                values = [None if type(x) is float and x != x else x for x in values]
            is_uniform = set(map(type, values)) - {NoneType} in LEVEL_TYPES
            return self._parse_levels(values) if is_uniform else None
        if self.options.missing or not isinstance(feature, NumericFeature | None):
            return None
        kind = feature.value_format.kind if feature else NUMBER
        try:
            if kind == NUMBER and types <= NUMBER_TYPES:
                return NumericColumn(np.array(values, float))
            return _parse_dates(values, types - {NoneType}) if kind == DATE else None
        except ValueError, OverflowError:
            return None

    def _parse_levels(self, values: list[Any]) -> CategoricalColumn | None:
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        texts = [x if type(x) is str else format_cell(x) or MISSING_LEVEL for x in codes]
        is_plain = all(map(PLAIN_TEXT.fullmatch, texts)) and self.markers.isdisjoint(texts)
        if not is_plain or (None in codes and MISSING_LEVEL in codes):
            return None
        indices = np.array([codes[value] for value in values], np.intp)
        return CategoricalColumn(pa.array(texts, pa.large_string()), indices)


def _parse_dates(values: list[Any], types: set[type]) -> NumericColumn | None:
    is_iso = types == {str} and all(ISO_DATE.fullmatch(x) for x in values if x is not None)
    if not (is_iso or types == {date}):
        return None
    seconds = (np.array(values, "M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    days = np.floor(seconds / SECONDS_PER_DAY)
    values_in_days = days + (seconds - days * SECONDS_PER_DAY) / SECONDS_PER_DAY
    return NumericColumn(values_in_days, ValueFormat(DATE))
