"""Type detection for one column (numbers, dates, times or labels), and conversion of its cells."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steepest.datasets.validation import MAX_MAGNITUDE
from steepest.features.converters import LabelConverter, may_be_numeric
from steepest.formatting import format_names
from steepest.readers.categorical import (
    MISSING_TEXT,
    CategoricalColumn,
    dictionary_encode,
    match_pattern,
    merge_letter_case,
    parse_categorical,
)
from steepest.readers.cell_text import cast_to_strings, format_cells
from steepest.readers.chunk import TableChunk
from steepest.readers.columns import (
    DATE,
    NUMBER,
    TIME,
    NumericColumn,
    ValueFormat,
    convert_typed_cells,
)
from steepest.readers.dates import are_packed_dates, tokenize_dates, tokenize_times
from steepest.readers.names import match_all_names
from steepest.readers.numbers import MISSING_NUMBER, cast_plain_numbers, tokenize_numbers

BOOLEAN_PATTERN = "(?i:true|false)"


@dataclass(frozen=True)
class ColumnParser(LabelConverter):
    """Parses the column `name` of `chunk`."""

    def parse_values(self) -> NumericColumn | CategoricalColumn:
        if numbers := self.parse_plain_numbers():
            return self.check_magnitude(numbers)
        labels = self.parse_labels()
        numbers = self.convert_labels(labels)
        return numbers or (labels if self.expected else self.normalize_case(labels))

    def parse_plain_numbers(self) -> NumericColumn | None:
        """Fast path for cells whose values do not depend on the other cells of the column."""
        if parsed := self.chunk.parsed.get(self.name):
            return parsed if isinstance(parsed, NumericColumn) else None
        if not (numbers := convert_typed_cells(cells := self._get_cells())):
            if (values := cast_plain_numbers(self.cast_to_text(cells), self.chunk.decimal)) is None:
                return None
            numbers = NumericColumn(values)
        numbers = self._mask_missing_markers(numbers)
        return None if self._are_packed_dates(numbers) else numbers

    def parse_numbers(self) -> NumericColumn:
        kind, parsed = (self.expected or ValueFormat()).kind, self.parse_values()
        if isinstance(parsed, NumericColumn) and (
            parsed.value_format.kind == kind or parsed.is_all_missing
        ):
            return parsed
        labels = self.parse_labels()
        if kind == NUMBER and match_pattern(labels.levels, BOOLEAN_PATTERN).all():
            is_true = match_pattern(labels.levels, "(?i:true)")
            return NumericColumn(labels.map_levels(is_true * 1.0, np.nan))
        if kind != NUMBER and isinstance(parsed, NumericColumn):
            problem = f"is not a {kind}, as the column's cells were in training."
            raise self.build_level_error(labels, np.ones(len(labels.levels), bool), problem)
        invalid_values = np.full(len(labels.levels), np.nan)
        return NumericColumn(self.map_valid_levels(labels, invalid_values, f"a {kind}"))

    def parse_labels(self, known_levels: Collection[str] = ()) -> CategoricalColumn:
        """A default marker of missing values, such as NA, is a label if it is in `known_levels`."""
        if isinstance(parsed := self.chunk.parsed.get(self.name), CategoricalColumn):
            return parsed
        numbers = parsed if isinstance(parsed, NumericColumn) else None
        cells = pa.chunked_array([numbers.values]) if numbers else self.chunk.cells[self.name]
        if pa.types.is_dictionary(cells.type) and cells.num_chunks == 1:
            used = dictionary_encode(cells.chunk(0).indices)
            levels = pa.chunked_array([cells.chunk(0).dictionary.take(used.levels)])
            labels = self._parse_cells_as_labels(levels, known_levels)
            return CategoricalColumn(labels.levels, used.map_levels(labels.codes, -1))
        return self._parse_cells_as_labels(cells if numbers else self._get_cells(), known_levels)

    def _parse_cells_as_labels(
        self, cells: pa.ChunkedArray, known_levels: Collection[str]
    ) -> CategoricalColumn:
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        markers = [*set(MISSING_TEXT).difference(known_levels), *self.chunk.options.missing]
        return parse_categorical(self.cast_to_text(cells), markers)

    def cast_to_text(self, cells: pa.ChunkedArray | None = None) -> pa.ChunkedArray:
        cells = self._get_cells() if cells is None else cells
        try:
            if self.chunk.options.has_version_1_values:
                return cells.cast(pa.string())
            return cast_to_strings(cells)
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            options = self.chunk.options
            if self.name in match_all_names(options.categorical + options.text, self.chunk.names):
                return format_cells(cells)
            is_optional = self.role == "feature" and options.numeric_names is None
            raise ValueError(
                f"column {self.name!r} holds {cells.type}, not numbers, dates, text or equally long"
                f" lists of numbers.{' Leave it out with --ignore.' * is_optional}"
            ) from None

    def convert_labels(self, labels: CategoricalColumn) -> NumericColumn | None:
        present = labels.drop_levels(match_pattern(labels.levels, MISSING_NUMBER))
        if len(present.levels) == 0 and (self.expected or len(labels.levels) <= 1):
            return NumericColumn(np.full(len(labels.codes), np.nan))
        if not (self.expected or may_be_numeric(present)):
            return None
        converters = {NUMBER: self.convert_numbers, DATE: self.convert_dates}
        converters[TIME] = self.convert_times
        kinds = [self.expected.kind] if self.expected else converters
        numbers = next(filter(None, (converters[kind](present) for kind in kinds)), None)
        if numbers and self._are_packed_dates(numbers):
            numbers = self.convert_dates(present)
        return numbers and self.check_magnitude(self._mask_missing_markers(numbers))

    def normalize_case(self, labels: CategoricalColumn) -> CategoricalColumn:
        if match_pattern(labels.levels, BOOLEAN_PATTERN).all():
            return labels.rename_levels(pc.utf8_lower(labels.levels))
        merged = merge_letter_case(labels)
        if len(merged.levels) < len(labels.levels):
            variants = labels.levels.filter(pc.invert(pc.is_in(labels.levels, merged.levels)))
            examples = format_names(variants.to_pylist(), 3)
            self.chunk.notes.append(
                f"Ignored letter case in {self.name!r}, as in {examples};"
                " --categorical keeps the spellings apart."
            )
        return merged

    def check_magnitude(self, numbers: NumericColumn) -> NumericColumn:
        if max(map(abs, numbers.extremes)) >= MAX_MAGNITUDE:
            invalid_mask = np.abs(numbers.values) >= MAX_MAGNITUDE
            value = numbers.values[row := int(invalid_mask.argmax())]
            problem = "infinite" if np.isinf(value) else "too large to compute with"
            markers = list(map(str, np.unique(numbers.values[invalid_mask])))
            raise self.build_error(row, str(value), f"is {problem}. {self.suggest_fix(markers)}")
        return numbers

    def _get_cells(self) -> pa.ChunkedArray:
        cells = self.chunk.cells[self.name]
        return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells

    def _are_packed_dates(self, numbers: NumericColumn) -> bool:
        allows_dates = not self.expected or self.expected.kind == DATE
        is_plain = numbers.value_format == ValueFormat()
        return allows_dates and is_plain and are_packed_dates(numbers.values)

    def _mask_missing_markers(self, numbers: NumericColumn) -> NumericColumn:
        if (options := self.chunk.options).missing:
            kind, unit, *_ = numbers.value_format
            if options.has_version_1_values:
                kind, unit = kind if kind == NUMBER else "", ""
            markers = parse_markers(options.missing, self.chunk.decimal, kind, unit)
            if (missing_mask := np.isin(numbers.values, markers)).any():
                return replace(numbers, values=np.where(missing_mask, np.nan, numbers.values))
        return numbers


def parse_required_numbers(
    chunk: TableChunk,
    name: str,
    minimum: float = -np.inf,
) -> np.ndarray:
    parser = ColumnParser(chunk, name, ValueFormat(), role="required")
    values = parser.parse_numbers().values
    if not (valid_mask := values >= minimum).all():
        if np.isnan(values[row := int(valid_mask.argmin())]):
            raise ValueError(f"{chunk.locate_row(row)}, column {name!r}: a number is needed here.")
        raise parser.build_error(row, f"{values[row]:g}", f"is below {minimum:g}.")
    return values


@lru_cache
def parse_markers(
    missing: tuple[str, ...], decimal: str | None, kind: str, unit: str
) -> np.ndarray:
    """Return the values of `--missing` as they would be in a column of this `kind` and `unit`."""
    text = pa.array(missing)
    if kind == NUMBER:
        tokens = tokenize_numbers(text)
        values, fallback = (tokens.compute_values(d, unit == "%") for d in (decimal or ".", "."))
        return np.where(np.isnan(values), fallback, values)
    if kind == DATE:
        return tokenize_dates(text).compute_days("ymd")
    return tokenize_times(text).hours if kind == TIME else np.empty(0)
