"""One pass over the files, into parsed chunks that share one set of column names."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from steepest.datasets.partitions import Partitions
from steepest.features.parsed_chunks import ParsedChunk, parse_chunk
from steepest.features.vectors import expand_vectors
from steepest.formatting import format_count, format_names
from steepest.readers.chunk import LIBSVM_LABEL, TableChunk, align_column_names, is_text
from steepest.readers.columns import ParsedColumn
from steepest.readers.delimited import get_original_cells
from steepest.readers.names import (
    find_name,
    format_header_hint,
    is_unnamed,
    match_all_names,
    prefix_errors,
)
from steepest.readers.sources import TableSource

COMPATIBLE_FLAGS = {
    ("--target", "--categorical"),
    ("--group-column", "--categorical"),
}


class ColumnRoles(NamedTuple):
    """The names of the columns that have a role. Of these, only `time_column` is also a feature."""

    target: str | None = None
    weight: str | None = None
    offset: str | None = None
    time_column: str | None = None
    group_column: str | None = None
    exposure: str | None = None


def resolve_roles(chunk: TableChunk, roles: ColumnRoles) -> ColumnRoles:
    if chunk.is_libsvm and roles.target is None:
        roles = roles._replace(target=LIBSVM_LABEL)
    flags = [f"--{role.replace('_', '-')}" for role in roles._fields]
    queries = [(flag, name) for flag, name in zip(flags, roles, strict=True) if name is not None]
    for option in "ignore", "text", "categorical":
        queries += [(f"--{option}", name) for name in getattr(chunk.options, option)]
    flag_by_name: dict[str, str] = {}
    for flag, query in queries:
        try:
            name = find_name(query, chunk.names, flag)
        except ValueError as error:
            raise ValueError(f"{error}{format_header_hint(chunk.names)}") from None
        first_flag = flag_by_name.setdefault(name, flag)
        if first_flag != flag and (first_flag, flag) not in COMPATIBLE_FLAGS:
            raise ValueError(f"{name!r} is named by both {first_flag} and {flag}.")
    name_by_flag = {flag: name for name, flag in flag_by_name.items()}
    return ColumnRoles(*map(name_by_flag.get, flags))


@dataclass
class ParsedTable:
    chunks: Partitions[ParsedChunk]
    schema: TableChunk  # the column names, format and notes of the files, without rows
    vector_widths: dict[str, int]  # of the list columns, which `schema` has as their elements
    has_categorical_target: bool  # by its Arrow type

    def replace_columns(self, task: Callable[[ParsedChunk], Mapping[str, ParsedColumn]]) -> None:
        """Persist only the columns that `task` returns, so that the others are not copied."""
        columns = self.chunks.map_partitions(task).persist_results()
        self.chunks = self.chunks.map_partitions(ParsedChunk.replace_columns, columns)


@dataclass
class _FileLoader:
    """Reads one file. Its attributes are complete when `iter_chunks` is exhausted."""

    source: TableSource
    index: int
    roles: ColumnRoles
    text_names: Collection[str]

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self.names: dict[str, None] = {}
        self.vector_widths: dict[str, int] = {}
        self.has_categorical_target = False
        self.chunk_count = 0

    def iter_chunks(self) -> Iterator[TableChunk]:
        for chunk in self.source.iter_file_chunks(self.index, self.notes, late_columns=True):
            # A misspelt option is reported before the rest of a large file is read.
            if not (self.names or chunk.has_late_columns or self.index):
                with prefix_errors(chunk.source):
                    resolve_roles(chunk, self.roles)
            for name in match_all_names(filter(None, [self.roles.target]), chunk.names):
                self.has_categorical_target |= pa.types.is_dictionary(chunk.cells[name].type)
            with prefix_errors(chunk.source):
                chunk = self._expand_vectors(self._restore_text(chunk))
            self.names |= dict.fromkeys(chunk.names)
            self.last_chunk = replace(chunk, cells=pa.table({}), lines=None, buffer=None)
            if chunk.row_count and not chunk.is_totals:
                self.chunk_count += 1
                yield chunk

    def parse_chunk(self, chunk: TableChunk) -> ParsedChunk:
        role_names = [name for name in (*self.roles, LIBSVM_LABEL * chunk.is_libsvm) if name]
        with prefix_errors(chunk.source):
            target = self.roles.target or LIBSVM_LABEL * chunk.is_libsvm
            parsed = parse_chunk(chunk, role_names, self.text_names, target)
        return parsed.prefix_locations() if len(self.source.files) > 1 else parsed

    def load_on_worker(self) -> tuple[_FileLoader, list[ParsedChunk]]:
        loader = replace(self)  # with fresh state, because Dask may run the task again
        return loader, list(map(loader.parse_chunk, loader.iter_chunks()))

    def get_schema(self) -> TableChunk:
        names = [name for name in self.names if name not in self.vector_widths]
        return _replace_names(self.last_chunk, names)

    def _restore_text(self, chunk: TableChunk) -> TableChunk:
        """The scanner's numbers have lost their spelling, which `text_names` need."""
        names = match_all_names(self.text_names, chunk.names)
        if chunk.lines is None or all(is_text(chunk.cells[name]) for name in names):
            return chunk
        cells, original = chunk.cells, get_original_cells(chunk)
        for name in names:
            cells = cells.set_column(chunk.names.index(name), name, original[name])
        return replace(chunk, cells=cells)

    def _expand_vectors(self, chunk: TableChunk) -> TableChunk:
        """The first chunk that has a column decides whether it holds lists."""
        options = chunk.options
        queries = *options.ignore, *options.categorical, *options.text, *filter(None, self.roles)
        excluded = {*match_all_names(queries, chunk.names), *self.names} - self.vector_widths.keys()
        fields = zip(chunk.names, chunk.cells.schema.types, strict=True)
        names = [n for n, dtype in fields if not (n in excluded or pa.types.is_primitive(dtype))]
        return expand_vectors(chunk, names, self.vector_widths)


def load_table(source: TableSource, roles: ColumnRoles, text_names: Collection[str]) -> ParsedTable:
    """Read and parse every file. The columns `text_names` remain text in every chunk."""
    executor = source.executor
    files = [_FileLoader(source, index, roles, text_names) for index in range(len(source.files))]
    chunks: Partitions[ParsedChunk]
    if executor.is_local:
        inputs = ((file, chunk) for file in files for chunk in file.iter_chunks())
        handles = executor.persist_tasks(_FileLoader.parse_chunk, inputs)
        chunks = Partitions.from_values(executor, handles)
    else:
        loaded = Partitions.from_values(executor, files).map_partitions(_FileLoader.load_on_worker)
        loaded = loaded.persist_results()
        files = loaded.map_partitions(itemgetter(0)).gather_results()
        loaded = loaded.select_partitions([*[file.index] * file.chunk_count for file in files])
        indices = [*range(file.chunk_count) for file in files]
        chunks = loaded.map_partitions(lambda result, i: result[1][i], indices).persist_results()
    pa.default_memory_pool().release_unused()
    if not (nonempty := [file for file in files if file.chunk_count]):
        with prefix_errors(files[0].last_chunk.source):
            raise ValueError("the table has a header but no rows.")
    first = nonempty[0]
    schema = replace(first.get_schema(), notes=first.notes)
    if nonempty[1:]:
        chunks, schema = _merge_files(nonempty, chunks)
    for name, width in first.vector_widths.items():
        schema.notes.append(f"Read the lists in {name!r} as {format_count(width, 'column')}.")
    return ParsedTable(chunks, schema, first.vector_widths, first.has_categorical_target)


def _merge_files(
    files: list[_FileLoader], chunks: Partitions[ParsedChunk]
) -> tuple[Partitions[ParsedChunk], TableChunk]:
    """Give every chunk the first file's column names, whose order and spelling may differ."""
    schemas = [file.get_schema() for file in files]
    first = schemas[0]
    ignored = match_all_names(first.options.ignore, first.names)
    names = [name for name in first.names if name not in ignored]
    names = [n for n in names if not is_unnamed(n) or all(n in schema.names for schema in schemas)]
    renames = []
    for file, schema in zip(files, schemas, strict=True):
        pairs = zip(align_column_names(schema, first, names), names, strict=True)
        renames += [{old: new for old, new in pairs if old != new}] * file.chunk_count
    # This note reveals a pattern after --test that the shell expanded into training files.
    sources = format_names([schema.source for schema in schemas], 4)
    notes = [f"Read {len(files):,} files as one table: {sources}."]
    notes += [f"{file.last_chunk.source}: {note}" for file in files for note in file.notes]
    decimals = {schema.decimal for schema in schemas} - {None}
    decimal = decimals.pop() if len(decimals) == 1 else None
    schema = replace(first, decimal=decimal, notes=notes, source="", header=None)
    schema = replace(schema, original_names=first.header or first.original_names)
    chunks = chunks.map_partitions(ParsedChunk.rename_columns, renames)
    return chunks, _replace_names(schema, names + ignored)


def _replace_names(chunk: TableChunk, names: list[str]) -> TableChunk:
    return replace(chunk, cells=pa.table([pa.nulls(0)] * len(names), names))
