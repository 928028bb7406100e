"""Write a table with a model's predictions appended, one chunk at a time."""

import gzip
import re
from collections.abc import Buffer
from contextlib import ExitStack
from functools import partial
from io import Writer
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from steepest.datasets.threads import map_ordered
from steepest.features.encoder import Encoder
from steepest.formatting import format_names
from steepest.options.reading import ReadOptions
from steepest.readers.cell_text import format_cells
from steepest.readers.chunk import TableChunk, align_column_names, is_text
from steepest.readers.delimited import get_original_cells
from steepest.readers.names import match_names
from steepest.readers.numbers import detect_file_decimal
from steepest.readers.sources import Source, open_source
from steepest.tables.explanations import Explainer
from steepest.tables.model import DISTANCE, EncodedModel

PARQUET_SUFFIXES, TSV_SUFFIXES = (".parquet", ".pq"), (".tsv", ".tab")
UNSUPPORTED_SUFFIXES = (
    *(".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson"),
    *(".zip", ".bz2", ".xz", ".zst"),
)
SAMPLE_ROWS = 100
FORMULA_PATTERN = r"^\s*[-=+@]"
NUMBER_PATTERN = r"^\s*[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?%?$"


def write_predictions(
    model: EncodedModel,
    source: Source,
    options: ReadOptions,
    escapes_formulas: bool,
    stream: Writer[Buffer],
    name: str = "",
    explain: int | None = None,
) -> tuple[int, list[str]]:
    """Write to `stream` in the format that its `name` implies. Return the row count and notes."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ValueError(f"predictions are written as CSV, TSV or Parquet, not as {suffix}.")
    encoder, row_count, notes = Encoder(model.encoding), 0, list[str]()
    predictor = model if explain is None else Explainer(model, explain, notes)
    writer: _ParquetWriter | _DelimitedWriter | None = None
    with ExitStack() as scope:
        table_source = scope.enter_context(open_source(source, model.derive_read_options(options)))
        if name.lower().endswith(".gz"):
            stream = scope.enter_context(gzip.GzipFile("", "wb", 4, stream, mtime=0))  # type: ignore[call-overload]
        compute_outputs = partial(predictor.compute_outputs, encoder=encoder)
        for chunk, outputs in model.map_chunks(table_source, notes, compute_outputs):
            if writer is None:
                names = choose_output_names(list(outputs or ()), chunk.names, notes)
                if suffix in PARQUET_SUFFIXES:
                    writer = _ParquetWriter(chunk, names, stream, scope)
                else:
                    writer = _DelimitedWriter(chunk, names, stream, suffix, escapes_formulas)
            if outputs is None:
                columns = [pa.nulls(chunk.row_count)] * len(names)
            else:
                columns = list(map(_convert_output, outputs.values()))
            writer.write_chunk(chunk, columns)
            row_count += chunk.row_count
    return row_count, [
        *dict.fromkeys(notes),
        *encoder.get_warnings(),
        *encoder.get_imputation_notes(),
    ]


def _convert_output(values: Any) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    return pa.array(values, pa.string() if values.dtype == object else None)


def choose_output_names(
    requested: list[str], input_names: list[str], notes: list[str]
) -> list[str]:
    """Append the first suffix that avoids every input column, since those are never renamed."""
    if requested[1:] == [DISTANCE]:  # a common column name, which must not rename the prediction
        return [*choose_output_names([name], input_names, notes) for name in requested]
    for number in count(1):
        names = [name + f"_{number}" * (number > 1) for name in requested]
        if not any(match_names(name, input_names) for name in names):
            break
    if number > 1:
        notes.append(
            f"The input has such columns already, so the new ones are {format_names(names, 3)}."
        )
    return names


def _get_aligned_cells(chunk: TableChunk, first: TableChunk) -> pa.Table:
    """Return the original cells of `chunk`, in the column order of the `first` chunk."""
    cells = get_original_cells(chunk)
    return (
        cells
        if chunk.names == first.names
        else cells.select(align_column_names(chunk, first, first.names))
    )


def _detect_output_decimal(chunk: TableChunk) -> str | None:
    """Columns that the model does not use also show the file's decimal mark."""
    columns = [format_cells(column[:SAMPLE_ROWS]).fill_null("") for column in chunk.cells.columns]
    rows = list(zip(*(column.to_pylist() for column in columns), strict=True))
    return detect_file_decimal(chunk.names, rows, chunk.delimiter, ReadOptions())


class _DelimitedWriter:
    """Writes UTF-8 with the input's delimiter and decimal mark."""

    def __init__(
        self,
        first: TableChunk,
        output_names: list[str],
        stream: Writer[Buffer],
        suffix: str,
        escapes_formulas: bool,
    ) -> None:
        self.first, self.stream, self.escapes_formulas = first, stream, escapes_formulas
        self.delimiter = "\t" if suffix in TSV_SUFFIXES else first.delimiter or ","
        if suffix == ".csv" and self.delimiter in ("\t", " "):
            self.delimiter = ","
        self.decimal = first.delimiter and (first.decimal or _detect_output_decimal(first))
        names = pa.array((first.header or first.names) + output_names)
        names = self._quote_cells(names if first.delimiter else self._escape_formulas(names))
        mark = "\ufeff" * first.has_byte_order_mark  # Excel needs it to read UTF-8
        stream.write(f"{mark}{self.delimiter.join(names.to_pylist())}\n".encode())

    def write_chunk(self, chunk: TableChunk, outputs: list[pa.Array]) -> None:
        if chunk.lines is not None and (chunk.delimiter, chunk.names) == (
            self.delimiter,
            self.first.names,
        ):
            columns = [pc.ascii_rtrim(chunk.lines, "\r\n")]
        else:
            cells = _get_aligned_cells(chunk, self.first)
            columns = [self._format_input(c, bool(chunk.delimiter)) for c in cells.columns]
        map_ordered(self._format_output, outputs, columns.append, chunk.options.threads)
        self._write_rows(columns)

    def _format_output(self, column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            return self._format_output(column.dictionary).take(column.indices)
        text = column.cast(pa.string())
        if self.decimal == "," and pa.types.is_floating(column.type):
            text = pc.replace_substring(text, ".", ",")
        return self._quote_cells(self._escape_formulas(text) if is_text(column) else text)

    def _format_input(self, column: pa.ChunkedArray, is_delimited: bool) -> pa.Array:
        text = format_cells(column).combine_chunks()
        is_unchanged = is_delimited or pa.types.is_primitive(column.type)
        return self._quote_cells(text if is_unchanged else self._escape_formulas(text))

    def _escape_formulas(self, text: pa.Array) -> pa.Array:
        """Prefix an apostrophe to text that a spreadsheet would evaluate. A number is not text."""
        if not self.escapes_formulas:
            return text
        is_formula = pc.match_substring_regex(text, FORMULA_PATTERN)
        if not pc.any(is_formula).as_py():
            return text
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, NUMBER_PATTERN))
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)

    def _quote_cells(self, text: pa.Array) -> pa.Array:
        special, content = f'"\r\n{self.delimiter}', bytes(text.buffers()[2] or b"")
        if any(byte in content for byte in special.encode()):
            quoted = pc.binary_join_element_wise(
                '"', pc.replace_substring(text, '"', '""'), '"', ""
            )
            text = pc.if_else(
                pc.match_substring_regex(text, f"[{re.escape(special)}]"), quoted, text
            )
        return text.fill_null("")

    def _write_rows(self, columns: list[pa.Array]) -> None:
        columns[-1] = pc.binary_join_element_wise(columns[-1], "", "\n")
        lines = pc.binary_join_element_wise(*columns, self.delimiter)
        for array in lines.chunks if isinstance(lines, pa.ChunkedArray) else [lines]:
            if byte_count := pc.sum(pc.binary_length(array)).as_py():
                self.stream.write(array.buffers()[2][:byte_count])


class _ParquetWriter:
    """Preserves the columns' types. Those of a text file are strings, so `007` stays `007`."""

    def __init__(
        self, first: TableChunk, output_names: list[str], stream: Writer[Buffer], scope: ExitStack
    ) -> None:
        self.first, self.names, self.stream, self.scope = (
            first,
            first.names + output_names,
            stream,
            scope,
        )
        self.writer: pq.ParquetWriter | None = None

    def write_chunk(self, chunk: TableChunk, outputs: list[pa.Array]) -> None:
        outputs = [x.dictionary_decode() if pa.types.is_dictionary(x.type) else x for x in outputs]
        cells = pa.table(_get_aligned_cells(chunk, self.first).columns + outputs, self.names)
        if self.writer is None:
            self.writer = self.scope.enter_context(pq.ParquetWriter(self.stream, cells.schema))
        try:
            cells = cells.cast(self.writer.schema)
        except pa.ArrowException as error:
            raise ValueError(
                f"{chunk.source}: its columns' types differ from {self.first.source}'s ({error})."
                " Write CSV instead."
            ) from None
        self.writer.write_table(cells)
