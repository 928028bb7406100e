"""Readers for typed columns: Parquet files and Arrow tables."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile  # the import takes 30 ms

from steepest.options.reading import ReadOptions
from steepest.readers.chunk import TableChunk, count_chunk_rows, format_location
from steepest.readers.frames import convert_values
from steepest.readers.names import match_all_names, normalize_names

SIZE_SAMPLE_ROWS = 64


def read_parquet(path: Path, options: ReadOptions, notes: list[str]) -> Iterator[TableChunk]:
    with pa.OSFile(os.fsencode(path)) as file:
        parquet = ParquetFile(
            file,
            buffer_size=1 << 18,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds overflow outside 1677 to 2262
        )
        schema, first_row = parquet.schema_arrow, 0
        selected = _select_columns(parquet, options)
        row_count = count_chunk_rows(len(schema), _estimate_row_bytes(parquet, selected), options)
        for batch in parquet.iter_batches(row_count, columns=selected):
            cells = pa.table(batch)
            for index, name in enumerate(schema.names) if selected else ():
                if cells.schema.get_field_index(name) < 0:
                    cells = cells.add_column(index, name, pa.nulls(len(cells)))
            yield _build_chunk(cells, options, notes, first_row)
            first_row += batch.num_rows
        if not first_row:
            yield _build_chunk(schema.empty_table(), options, notes, 0)


def read_arrow(cells: pa.Table, options: ReadOptions, notes: list[str]) -> Iterator[TableChunk]:
    row_bytes = cells.nbytes / len(cells) if len(cells) > SIZE_SAMPLE_ROWS else 0
    row_count = count_chunk_rows(cells.num_columns, row_bytes, options)
    for first_row in range(0, cells.num_rows or 1, row_count):
        yield _build_chunk(cells.slice(first_row, row_count), options, notes, first_row)


def _select_columns(parquet: ParquetFile, options: ReadOptions) -> list[str] | None:
    """Return the columns to decode, or `None` for all. `predict` copies even the ignored ones."""
    file_names = parquet.schema_arrow.names
    if not options.ignore or options.numeric_names or len(set(file_names)) < len(file_names):
        return None
    ignored = set(match_all_names(options.ignore, names := normalize_names(file_names)))
    described = _find_compact_columns(parquet) if options.describes_ignored else set()
    pairs = zip(file_names, names, strict=True)
    return [old for old, new in pairs if new not in ignored or old in described] or None


def _find_compact_columns(parquet: ParquetFile) -> set[str]:
    """Return the flat columns that are cheap to decode, as numbers and categories are."""
    metadata, sizes = parquet.metadata, Counter[str]()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            sizes[column.path_in_schema] += column.total_uncompressed_size
    return {name for name, size in sizes.items() if size < 16 * metadata.num_rows + 2**16}


def _estimate_row_bytes(parquet: ParquetFile, selected: list[str] | None) -> float:
    """The metadata counts a repeated value once, so the first rows are measured as well."""
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    sizes = [group.total_byte_size / group.num_rows for group in groups if group.num_rows]
    fields = (field for field in parquet.schema_arrow if not pa.types.is_primitive(field.type))
    names = [field.name for field in fields if selected is None or field.name in selected]
    if names and parquet.metadata.num_rows > SIZE_SAMPLE_ROWS:
        sample = next(parquet.iter_batches(SIZE_SAMPLE_ROWS, columns=names))
        sizes.append(sample.nbytes / len(sample))
    return float(max(sizes, default=0))


def _build_chunk(cells: pa.Table, options: ReadOptions, notes: list[str], start: int) -> TableChunk:
    columns = list(map(_simplify_column, cells.schema, cells.columns, strict=True))
    cells = pa.table(columns, normalize_names(names := cells.column_names))
    decimal = options.decimal or options.get_training_decimal(None)
    locator = partial(format_location, "row", start + 1)
    return TableChunk(cells, options, locator, decimal, notes, original_names=names, is_typed=True)


def _simplify_column(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace the types that Arrow's compute functions reject or that only pandas interprets."""
    dtype = field.type
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if getattr(dtype, "extension_name", extension).startswith("pandas."):
        return _convert_pandas_extension(field, column)
    if isinstance(dtype, pa.FixedShapeTensorType):
        return column.cast(dtype.storage_type)
    if pa.types.is_dictionary(dtype) and pa.types.is_string_view(dtype.value_type):
        return column.cast(pa.dictionary(dtype.index_type, pa.large_string()))
    return column.cast(pa.large_string()) if pa.types.is_string_view(dtype) else column


def _convert_pandas_extension(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert periods, which are stored as counts of an arbitrary frequency, and intervals."""
    if not find_spec("pandas"):
        raise ValueError(f"column {field.name!r} has a type of pandas. Install pandas to read it.")
    import_module("pandas.core.arrays.arrow.extension_types")  # registers the types with Arrow
    schema = pa.ipc.read_schema(pa.schema([field]).serialize())
    return convert_values(pa.table([column], schema=schema).to_pandas().iloc[:, 0])
