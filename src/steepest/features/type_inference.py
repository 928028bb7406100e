"""Inference of each text column's type from all chunks, and conversion of the numeric ones."""

from bisect import bisect_right
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import iadd
from typing import Self

import numpy as np

from steepest.features.column_parser import ColumnParser
from steepest.features.column_statistics import KeyedSums, ValueCountSketch, sum_chunks
from steepest.features.converters import DateOrderError
from steepest.features.loading import ParsedTable
from steepest.features.parsed_chunks import ParsedChunk
from steepest.options.tables import CLASSIFICATION
from steepest.readers.categorical import (
    CategoricalColumn,
    canonicalize_levels,
    match_pattern,
    match_values,
)
from steepest.readers.chunk import RowLocator, TableChunk
from steepest.readers.columns import NumericColumn, SparseColumn, ValueFormat
from steepest.readers.numbers import MISSING_NUMBER

type DecimalMark = str | None
type DecimalSelector = Callable[[str, ParsedChunk], DecimalMark]
type Conversions = dict[DecimalMark, NumericColumn]  # of the distinct values, by the file's mark


class MixedColumnsError(Exception):
    """Some chunks parsed the columns `names` as plain numbers, but their text is required."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


@dataclass
class _LocatedSketch:
    """The sketch of a column's text chunks, with their end rows and locators for errors."""

    sketch: ValueCountSketch
    ends: list[int]
    locators: list[RowLocator]

    def __iadd__(self, other: Self) -> Self:
        self.ends += [self.sketch.row_count + end for end in other.ends]
        self.locators += other.locators
        self.sketch += other.sketch
        return self

    def locate_value(self, value_index: int) -> str:
        row = int(self.sketch.get_counts().first_rows[value_index])
        index = bisect_right(self.ends, row)
        return self.locators[index](row - [0, *self.ends][index])


class ColumnTypes:
    """The inferred types. A column in neither `formats` nor `labels` is plain numbers or sparse."""

    def __init__(
        self, schema: TableChunk, text_names: Collection[str], target: str | None, task: str | None
    ) -> None:
        self.formats: dict[str, ValueFormat] = {}
        self.labels: dict[str, ValueCountSketch] = {}
        self.column_names = schema.names
        self._schema, self._target, self._task = schema, target, task
        self._case_sensitive_names = set[str]()
        self._select_decimal = partial(_select_decimal, schema.decimal, text_names)

    def infer_columns(self, table: ParsedTable, names: Collection[str]) -> None:
        """Record the types of the columns `names`, and convert the numeric ones in `table`."""
        unresolved, declared = map(set, sum_chunks(table.chunks, partial(_list_parsed, set(names))))
        if not unresolved:
            return
        self._case_sensitive_names |= declared
        task = partial(_sketch_chunk, unresolved, self._select_decimal)
        all_texts, all_kinds = sum_chunks(table.chunks, task)
        conversions: dict[str, Conversions | None] = {}

        def infer_column(name: str, schema: TableChunk) -> None:
            texts, kinds = all_texts.get(name, {}), set(all_kinds.get(name, ()))
            conversions[name] = self._infer_column(ColumnParser(schema, name), texts, kinds)

        ambiguous: dict[str, DateOrderError] = {}
        for name in (name for name in names if name in unresolved):
            try:
                infer_column(name, self._schema)
            except DateOrderError as error:
                ambiguous[name] = error
        if mixed_names := {name for name, result in conversions.items() if result is None}:
            raise MixedColumnsError(mixed_names)
        orders = {value_format.date_order for value_format in self.formats.values()} - {None}
        for name, ambiguity in ambiguous.items():
            if len(orders) != 1:
                raise ambiguity
            options = replace(self._schema.options, date_order=(order := next(iter(orders))))
            infer_column(name, replace(self._schema, options=options))
            self._schema.notes.append(f"Read {name!r} in the order {order} of the other dates.")
            if conversions[name] is None:
                raise MixedColumnsError({name})
        if pending := {name: result for name, result in conversions.items() if result}:
            table.replace_columns(partial(_convert_chunk, pending, self._select_decimal))

    def normalize_case(self, name: str, labels: CategoricalColumn) -> CategoricalColumn:
        if name in self._case_sensitive_names:
            return labels
        return ColumnParser(self._schema, name).normalize_case(labels)

    def _infer_column(
        self,
        parser: ColumnParser,
        texts: dict[DecimalMark, _LocatedSketch],
        kinds: set[tuple[str, DecimalMark]],
    ) -> Conversions | None:
        """Return the conversions of the text chunks, or `None` if the column must be reread."""
        name, is_declared = parser.name, parser.name in self._case_sensitive_names
        results = {
            decimal: self._convert_sketch(parser, decimal, text, bool(kinds))
            for decimal, text in (() if is_declared else texts.items())
        }
        numeric = {decimal: column for decimal, column in results.items() if column}
        formats = {c.value_format for c in numeric.values() if not c.is_all_missing}
        is_text = is_declared or len(numeric) < len(results)
        # Chunks conflict in format, or if some were parsed with another decimal mark.
        variants = {(f.kind, f.unit) for f in formats} | {(kind, "") for kind, _ in kinds}
        is_misread = any(
            d in numeric and numeric[d].decimal not in (None, d) for _, d in kinds if d
        )
        if is_misread or len(variants) + is_text > 1:
            return None
        if is_text:
            self.labels[name] = reduce(iadd, (text.sketch for text in texts.values()))
            return {}
        formats = formats or {ValueFormat(kind) for kind, _ in kinds} or {ValueFormat()}
        self.formats[name] = max(formats, key=str)
        # The workers need only the formats.
        return {d: replace(column, values=np.empty(0)) for d, column in numeric.items()}

    def _convert_sketch(
        self,
        parser: ColumnParser,
        decimal: DecimalMark,
        text: _LocatedSketch,
        has_numeric_chunks: bool,
    ) -> NumericColumn | None:
        """Convert the sketch's distinct values. The result is `None` if they are text."""
        labels = text.sketch.to_labels()[0]
        if has_numeric_chunks and match_pattern(labels.levels, MISSING_NUMBER).all():
            return NumericColumn(np.full(len(labels.codes), np.nan))
        chunk = replace(parser.chunk, locate_row=text.locate_value, decimal=decimal)
        if parser.name != self._target:
            return replace(parser, chunk=chunk).convert_labels(labels)
        try:
            numbers = replace(parser, chunk=chunk, role="target").convert_labels(labels)
        except ValueError:
            if self._task != CLASSIFICATION:
                raise
            return None
        return None if numbers and self._merges_classes(labels, numbers) else numbers

    def _merges_classes(self, labels: CategoricalColumn, numbers: NumericColumn) -> bool:
        """Return whether classes such as 1.1 and 1.10 are equal as numbers. 1.0 is the class 1."""
        values = numbers.values[: len(labels.levels)]
        has_two_values = len(np.unique(values[~np.isnan(values)])) <= 2
        if self._task != CLASSIFICATION and (self._task or not has_two_values):
            return False
        spellings = canonicalize_levels(labels.levels)
        mask = match_pattern(spellings, r"-?[\d.]+") & ~match_values(spellings, ["-0"])
        mask &= ~np.isnan(values) & ~match_pattern(labels.levels, MISSING_NUMBER)
        return len(spellings.filter(mask).unique()) > len(np.unique(values[mask]))


def _select_decimal(
    default: DecimalMark, text_names: Collection[str], name: str, chunk: ParsedChunk
) -> DecimalMark:
    """Each file uses its own decimal mark, except in the columns that were reread as text."""
    return default if name in text_names else chunk.table.decimal or default


def _list_parsed(names: set[str], chunk: ParsedChunk) -> list[list[str]]:
    """Return the dense columns outside the numeric matrix, and those declared categorical."""
    parsed = chunk.table.parsed
    dense = [name for name in names & parsed.keys() if not isinstance(parsed[name], SparseColumn)]
    return [dense, list(chunk.categorical_names & names)]


def _sketch_chunk(
    names: set[str], select_decimal: DecimalSelector, chunk: ParsedChunk
) -> list[KeyedSums]:
    """Return the text columns' sketches by decimal mark, and the numeric ones' (kind, mark)."""
    texts, kinds = KeyedSums(), KeyedSums()
    for name in names:
        if isinstance(column := chunk.get_column(name), CategoricalColumn):
            sketch = ValueCountSketch.from_labels(column)
            text = _LocatedSketch(sketch, [chunk.row_count], [chunk.table.locate_row])
            texts[name] = KeyedSums({select_decimal(name, chunk): text})
        elif isinstance(column, NumericColumn) and not column.is_all_missing:
            kinds[name] = KeyedSums({(column.value_format.kind, chunk.table.decimal): 1})
    return [texts, kinds]


def _convert_chunk(
    conversions: dict[str, Conversions], select_decimal: DecimalSelector, chunk: ParsedChunk
) -> dict[str, NumericColumn]:
    columns = {}
    for name, by_decimal in conversions.items():
        if isinstance(chunk.get_column(name), CategoricalColumn):
            inferred = by_decimal[file_decimal := select_decimal(name, chunk)]
            expected, decimal = inferred.value_format, inferred.decimal
            order = expected.date_order or chunk.table.options.date_order
            options = replace(chunk.table.options, decimal=decimal, date_order=order)
            table = chunk.select_columns([name])
            table = replace(table, options=options, decimal=decimal or file_decimal)
            columns[name] = ColumnParser(table, name, expected, expected.unit).parse_numbers()
    return columns
