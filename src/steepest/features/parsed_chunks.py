"""A chunk of a table, parsed as far as is possible without the other chunks."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched

import numpy as np
import pyarrow as pa

from steepest.datasets.matrix import MatrixLike, stack_columns
from steepest.datasets.spilling_executor import serialize_buffers
from steepest.features.column_parser import ColumnParser
from steepest.features.definitions import (
    CategoricalFeature,
    Feature,
    NumericFeature,
    build_design_matrix,
)
from steepest.features.sparse_columns import parse_pairs, parse_words
from steepest.readers.categorical import MISSING_TEXT, CategoricalColumn
from steepest.readers.chunk import LIBSVM_FEATURES, RowLocator, TableChunk, is_text
from steepest.readers.columns import NUMBER, NumericColumn, ParsedColumn
from steepest.readers.dates import are_packed_dates
from steepest.readers.names import match_all_names, match_names
from steepest.readers.numbers import cast_plain_numbers

CLASS_SAMPLE_ROWS = 2000
CAST_BATCH_COLUMNS = 256
MAX_DESCRIBED_COLUMNS, IDENTIFIER_SAMPLE_ROWS = 32, 1000  # of the ignored columns


@dataclass(frozen=True)
class ParsedChunk:
    """Plain numeric columns in a row-major `numeric_matrix`, and all others in `table.parsed`."""

    table: TableChunk
    matrix_names: list[str]
    numeric_matrix: np.ndarray
    categorical_names: set[str]  # declared by `--categorical` or by the column's Arrow type

    @property
    def row_count(self) -> int:
        return len(self.numeric_matrix)

    def __sizeof__(self) -> int:
        """Dask uses the size to avoid transfers, and to decide when to spill."""
        return sum(map(len, serialize_buffers(self)))

    @cached_property
    def _matrix_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.matrix_names)}

    def get_column(self, name: str) -> ParsedColumn:
        """An absent column, such as a JSON key that these rows lack, is all missing values."""
        if name in self.table.parsed:
            return self.table.parsed[name]
        if name in self._matrix_indices:
            return NumericColumn(self.numeric_matrix[:, self._matrix_indices[name]])
        return NumericColumn(np.full(self.row_count, np.nan))

    def get_numbers(self, name: str) -> np.ndarray:
        column = self.get_column(name)
        assert isinstance(column, NumericColumn)
        return column.values

    def get_labels(self, name: str) -> CategoricalColumn:
        return ColumnParser(self.select_columns([name]), name).parse_labels()

    def select_columns(self, names: Sequence[str]) -> TableChunk:
        cells = pa.table([pa.nulls(self.row_count)] * len(names), list(names))
        return replace(self.table, cells=cells, parsed={n: self.get_column(n) for n in names})

    def replace_columns(self, columns: Mapping[str, ParsedColumn]) -> ParsedChunk:
        return replace(self, table=replace(self.table, parsed={**self.table.parsed, **columns}))

    def rename_columns(self, renames: dict[str, str]) -> ParsedChunk:
        if not renames:
            return self
        return ParsedChunk(
            replace(
                self.table, parsed={renames.get(n, n): c for n, c in self.table.parsed.items()}
            ),
            [renames.get(name, name) for name in self.matrix_names],
            self.numeric_matrix,
            {renames.get(name, name) for name in self.categorical_names},
        )

    def prefix_locations(self) -> ParsedChunk:
        locator = partial(_locate_in_file, self.table.source, self.table.locate_row)
        return replace(self, table=replace(self.table, locate_row=locator))

    def filter_rows(self, row_mask: np.ndarray) -> ParsedChunk:
        if row_mask.all():
            return self
        matrix = self.numeric_matrix.compress(row_mask, 0)
        return replace(self, table=self.table.filter_rows(row_mask), numeric_matrix=matrix)

    def encode_features(self, features: Sequence[Feature], total_row_count: int) -> MatrixLike:
        """`total_row_count` selects the layout, so that all chunks are dense or all sparse."""
        available = self._matrix_indices.keys() - self.table.parsed.keys()
        plain = [f for f in features if isinstance(f, NumericFeature) and f.origin is None]
        if len(plain) < len(features) or not available.issuperset(f.name for f in plain):
            columns = {feature.name: self.get_feature_column(feature) for feature in features}
            return build_design_matrix(features, columns, total_row_count)
        X = self.numeric_matrix.take([self._matrix_indices[f.name] for f in plain], 1)
        np.copyto(X, np.array([feature.mean for feature in plain]), where=np.isnan(X))
        return X

    def get_feature_column(self, feature: Feature) -> ParsedColumn:
        if isinstance(feature, NumericFeature):
            return NumericColumn(np.ascontiguousarray(self.get_numbers(feature.name)))
        is_categorical = isinstance(feature, CategoricalFeature)
        return self.get_labels(feature.name) if is_categorical else self.get_column(feature.name)


def parse_chunk(
    chunk: TableChunk, role_names: Collection[str], text_names: Collection[str], target: str = ""
) -> ParsedChunk:
    """Columns in `role_names` stay out of the matrix, and those in `text_names` remain text.

    A marker such as NA stays a label in a typed source, and in `target` until its type is known.
    """
    options, targets = chunk.options, match_names(target, chunk.names) if target else []
    role_names, text_names, ignored, declared, free_text = (
        set(match_all_names(queries, chunk.names))
        for queries in (role_names, text_names, options.ignore, options.categorical, options.text)
    )
    parsed: dict[str, ParsedColumn] = {}
    categorical_names, plain = set(), {}
    batch_values, special_names = (
        _cast_in_batches(chunk),
        role_names | text_names | declared | free_text,
    )
    for name, dtype in zip(chunk.names, chunk.cells.schema.types, strict=True):
        if name in ignored:
            continue
        if name in batch_values and name not in special_names:
            plain[name] = batch_values[name]
            continue
        parser = ColumnParser(chunk, name, role="required" if name in role_names else "feature")
        kept_markers = MISSING_TEXT if chunk.is_typed or name in targets else ()
        if name in free_text:
            parsed[name] = parse_words(parser)
        elif chunk.is_libsvm and name == LIBSVM_FEATURES:
            parsed[name] = parse_pairs(parser)
        elif name in declared or (pa.types.is_dictionary(dtype) and name not in role_names):
            parsed[name] = parser.parse_labels(kept_markers)
            categorical_names.add(name)
        elif (
            name in text_names
            or not (numbers := parser.parse_plain_numbers())
            or (kept_markers and _may_be_labels(chunk.cells[name], numbers, name in targets))
        ):
            parsed[name] = parser.parse_labels(kept_markers)
        elif name in role_names or numbers.value_format.kind != NUMBER:
            parsed[name] = replace(numbers, values=numbers.values.copy())
        else:
            plain[name] = numbers.values
    described = [name for name in chunk.names if options.describes_ignored and name in ignored]
    for name in described[:MAX_DESCRIBED_COLUMNS]:
        with suppress(ValueError, pa.ArrowException):
            if column := _parse_ignored_column(replace(chunk, notes=[]), name):
                parsed[name] = column
    table = replace(chunk, cells=pa.table({"": pa.nulls(chunk.row_count)}), parsed=parsed, notes=[])
    table = replace(table, header=None, lines=None, buffer=None)
    matrix = stack_columns(list(plain.values()), chunk.row_count)
    return ParsedChunk(table, list(plain), matrix, categorical_names)


def _parse_ignored_column(chunk: TableChunk, name: str) -> ParsedColumn | None:
    """Return `None` for mostly distinct text, whose levels would be costly to collect."""
    if pa.types.is_nested(dtype := chunk.cells[name].type) or pa.types.is_binary(dtype):
        return None
    parser = ColumnParser(chunk, name)
    if not pa.types.is_dictionary(dtype) and (numbers := parser.parse_plain_numbers()):
        return replace(numbers, values=numbers.values.copy())
    head = ColumnParser(replace(chunk, cells=chunk.cells.slice(0, IDENTIFIER_SAMPLE_ROWS)), name)
    labels = head.parse_labels()
    if len(labels.levels) > IDENTIFIER_SAMPLE_ROWS / 2 and not head.convert_labels(labels):
        return None
    return parser.parse_labels(MISSING_TEXT if chunk.is_typed else ())


def _cast_in_batches(chunk: TableChunk) -> dict[str, np.ndarray]:
    """Fast path for a wide chunk, where a cast for each column would take most of the time."""
    values: dict[str, np.ndarray] = {}
    if not 0 < chunk.row_count < len(chunk.names) or chunk.options.missing or chunk.is_typed:
        return values
    texts = (
        item
        for item in zip(chunk.names, chunk.cells.itercolumns(), strict=True)
        if item[1].type == pa.string()
    )
    for batch in batched(texts, CAST_BATCH_COLUMNS, strict=False):
        cells = pa.concat_arrays([*column.chunks for _, column in batch])
        if (numbers := cast_plain_numbers(cells, chunk.decimal)) is not None:
            rows = zip(batch, numbers.reshape(len(batch), -1), strict=True)
            values |= {name: row for (name, _), row in rows if not are_packed_dates(row)}
    return values


def _may_be_labels(cells: pa.ChunkedArray, numbers: NumericColumn, is_target: bool) -> bool:
    """Return whether the text has only markers such as NA, or classes such as 1.1 and 1.10."""
    if not is_text(cells) or numbers.is_all_missing:
        return is_text(cells)
    if not is_target or len(np.unique(numbers.values[:CLASS_SAMPLE_ROWS])) > CLASS_SAMPLE_ROWS / 2:
        return False
    values = pa.array(numbers.values, from_pandas=True)
    return len(cells.filter(values.is_valid()).unique()) > len(values.drop_null().unique())


def _locate_in_file(source: str, locate_row: RowLocator, row: int) -> str:
    return f"{source}: {locate_row(row)}"
