"""The pipeline from training files to a `Dataset`: load, infer types, select rows, encode."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.matrix import EMPTY_ARRAY, MatrixLike, as_vector
from steepest.datasets.partitioned import PartitionedDataset
from steepest.datasets.partitions import Partitions
from steepest.features.code_book import CodeBook, build_code_book
from steepest.features.column_parser import parse_required_numbers
from steepest.features.column_statistics import ColumnStatistics
from steepest.features.definitions import Feature, NumericFeature
from steepest.features.encoder import Encoding
from steepest.features.encoding_builder import EncodingBuilder, may_be_categorical
from steepest.features.holdout import RowSplitter
from steepest.features.ignored_columns import IgnoredColumns, encode_ignored_columns
from steepest.features.loading import ColumnRoles, ParsedTable, load_table, resolve_roles
from steepest.features.offsets import compute_offsets, find_exposed_rows
from steepest.features.parsed_chunks import ParsedChunk
from steepest.features.target import (
    Target,
    describe_integer_target,
    describe_unlabelled_totals,
    infer_target,
    mask_missing_classes,
)
from steepest.features.type_inference import ColumnTypes, MixedColumnsError
from steepest.formatting import format_count, format_names
from steepest.options.effects import EffectOptions
from steepest.options.tables import CLASSIFICATION
from steepest.readers.chunk import RowLocator, TableChunk
from steepest.readers.columns import NumericColumn, has_value
from steepest.readers.names import (
    is_numeric_header,
    map_original_names,
    match_all_names,
    prefix_errors,
)
from steepest.readers.sources import TableSource

# Above this, concatenating dense chunks costs more than the solvers gain from a single array.
MAX_CONCATENATED_ENTRIES = 2**23

type TargetCheck = Callable[[np.ndarray, RowLocator], None]


@dataclass(frozen=True)
class PreparationOptions:
    roles: ColumnRoles
    is_supervised: bool = True  # if not, there is no target and every row is kept
    task: str | None = None
    holdout: float | None = None
    seed: int = 0
    keeps_constants: bool = False
    ignores_time: bool = False  # the time column only splits the rows
    check_target: TargetCheck | None = None
    effects: EffectOptions = EffectOptions()  # noqa: RUF009


@dataclass(frozen=True)
class EncodedTable:
    dataset: Dataset
    encoding: Encoding
    target: Target
    roles: ColumnRoles
    imputed_counts: dict[str, int]
    skipped_rows: int
    held_out: Partitions[TableChunk] | None
    notes: list[str]
    source: str
    ignored: IgnoredColumns | None = None  # with `describes_ignored`; partitioned as `dataset` is
    code_book: CodeBook | None = None  # if the dataset holds a `CodedArray`


def prepare_table(source: TableSource, options: PreparationOptions) -> EncodedTable:
    """Encode `source`. If a column mixes plain numbers with other text, it is reread as text."""
    text_names: set[str] = set()
    while True:
        table = load_table(source, options.roles, text_names)
        try:
            with prefix_errors(table.schema.source):
                return _encode_table(table, options, text_names)
        except MixedColumnsError as error:
            text_names |= error.names
        del table


def _encode_table(
    table: ParsedTable, options: PreparationOptions, text_names: Collection[str]
) -> EncodedTable:
    """Rows that are held out or have no target do not contribute to the statistics."""
    schema, notes, reading = table.schema, table.schema.notes, table.schema.options
    roles = resolve_roles(schema, options.roles)
    target_name, skipped_count, held_out = roles.target if options.is_supervised else None, 0, None
    task = options.task or (CLASSIFICATION if table.has_categorical_target else None)
    types = ColumnTypes(schema, text_names, target_name, task)
    declared = set(match_all_names(reading.categorical, schema.names))
    if target_name is not None:
        types.infer_columns(table, [target_name])
        if target_name in types.labels and not schema.is_typed:
            mask_missing_classes(table, target_name, types, target_name in declared)
        skipped_count = _drop_missing_targets(table, target_name)
    elif options.is_supervised:
        choices = format_names(schema.names)
        raise ValueError(f"--target must name the column to predict: one of {choices}.")
    if roles.weight is not None:
        _parse_weights(table, roles.weight, keeps_zeros=not options.is_supervised)
    if roles.exposure is not None and target_name is not None and target_name not in types.labels:
        _drop_unexposed_rows(table, roles.exposure, target_name)
    if schema.header and not reading.header_line and is_numeric_header(schema.header):
        notes.append(
            f"Took {format_names(schema.header, 3)} as the columns' names. If that row is data,"
            " give --no-header."
        )
    excluded = {*match_all_names(reading.ignore, schema.names), *roles}
    excluded -= set() if options.ignores_time else {roles.time_column}
    names = [name for name in schema.names if name not in excluded]
    split_names = filter(None, (roles.time_column, roles.group_column))
    types.infer_columns(table, dict.fromkeys([*names, *split_names]))
    splitter = RowSplitter(roles, options.seed)
    if options.holdout:
        held_out_names = list(dict.fromkeys([*names, *filter(None, roles)]))
        held_out = splitter.split_holdout(table, options.holdout, held_out_names)
    else:
        splitter.find_boundary(table, 0.5)  # validates the time or group column

    label_names = [name for name in names if name in types.labels]
    label_names = [n for n in label_names if n in declared or may_be_categorical(types.labels[n])]
    numeric_names = [name for name in names if name not in types.labels]
    if target_name in types.formats:
        numeric_names.append(target_name)
    statistics = ColumnStatistics(table.chunks, numeric_names, label_names, roles.weight)
    target = Target("")
    if target_name:
        target = infer_target(target_name, statistics, types, task)
        has_fractions = target.is_numeric and any("." in label for label in target.classes)
        if has_fractions and not (schema.is_typed or target_name in text_names):
            raise MixedColumnsError({target_name})  # 1.1 and 1.10 may be two classes
        notes += describe_unlabelled_totals(target, table.chunks)
    features = EncodingBuilder(
        statistics, types, declared, notes, options.keeps_constants, options.is_supervised
    ).build_features(names)
    if target_name and task is None:
        notes += describe_integer_target(target, statistics)
    book = None
    if options.effects.has_effects:
        book = build_code_book(features, options.effects, statistics, schema.names)
    summaries, row_count = statistics.summaries, statistics.row_count
    del statistics  # it references the chunks, which must be released as they are encoded
    numeric = (feature.name for feature in features if isinstance(feature, NumericFeature))
    imputed = {name: count for name in numeric if (count := summaries[name].missing_count)}

    ignored = encode_ignored_columns(table)
    extract_vectors = partial(_extract_vectors, target, splitter, options.check_target)
    vectors = table.chunks.map_partitions(extract_vectors).persist_results()
    matrices: Partitions[Any]
    if book:
        matrices = book.encode_table(table)
    else:
        matrices = _encode_chunks(table, features, row_count, not (imputed or held_out))
    partitions = matrices.map_partitions(
        lambda X, arrays: InMemoryDataset(X).replace_vectors(**arrays), vectors
    )
    dataset: Dataset = PartitionedDataset(partitions, reading.threads)
    is_large = (dataset.is_dense or book) and dataset.entry_count >= MAX_CONCATENATED_ENTRIES
    if (len(partitions) == 1 or not is_large) and dataset.fits_in_memory:
        dataset = dataset.materialize_rows()
        ignored = ignored and ignored._replace(dataset=ignored.dataset.materialize_rows())
    used_lists = {feature.name.rpartition("[")[0] for feature in features}
    widths = {name: width for name, width in table.vector_widths.items() if name in used_lists}
    encoding = Encoding(
        features, reading.missing, schema.delimiter, schema.decimal, vector_widths=widths
    )
    if book:
        encoding = replace(encoding, splines=book.splines)
        imputed = {n: count for n, count in imputed.items() if n not in encoding.missing_term_names}
    input_names = {*(feature.name for feature in features), *widths, roles.offset, roles.exposure}
    original_names = map_original_names(schema.original_names or (), input_names)
    encoding = replace(encoding, original_names=original_names)
    notes = list(dict.fromkeys(notes))
    return EncodedTable(
        dataset,
        encoding,
        target,
        roles,
        imputed,
        skipped_count,
        held_out,
        notes,
        schema.source,
        ignored,
        book,
    )


def _drop_missing_targets(table: ParsedTable, name: str) -> int:
    problem = f"the target {name!r} has no values."
    return _filter_rows(table, lambda chunk: has_value(chunk.get_column(name)), problem)


def _parse_weights(table: ParsedTable, name: str, keeps_zeros: bool) -> None:

    def parse_column(chunk: ParsedChunk) -> dict[str, NumericColumn]:
        return {name: NumericColumn(parse_required_numbers(chunk.select_columns([name]), name, 0))}

    table.replace_columns(parse_column)
    problem = f"every weight in {name!r} is zero."
    if count := _filter_rows(table, lambda c: (c.get_numbers(name) > 0) | keeps_zeros, problem):
        table.schema.notes.append(f"Left out {format_count(count, 'row')} whose {name!r} is zero.")


def _drop_unexposed_rows(table: ParsedTable, name: str, target_name: str) -> None:
    def get_mask(chunk: ParsedChunk) -> np.ndarray:
        return find_exposed_rows(chunk.select_columns([name]), name, chunk.get_numbers(target_name))

    if count := _filter_rows(table, get_mask, f"every exposure in {name!r} is zero."):
        table.schema.notes.append(f"Left out {format_count(count, 'row')} whose {name!r} is zero.")


def _filter_rows(
    table: ParsedTable, get_mask: Callable[[ParsedChunk], np.ndarray], problem: str
) -> int:
    """Return the number of rows dropped. If none remain, raise `ValueError(problem)`."""
    counts = table.chunks.map_partitions(lambda chunk: (chunk.row_count, get_mask(chunk).sum()))
    before, after = np.transpose(counts.gather_results())
    del counts  # it references the chunks, which must be released as they are filtered
    if not after.any():
        raise ValueError(problem)
    if dropped_count := int(np.sum(before - after)):
        table.chunks = table.chunks.select_partitions(np.flatnonzero(after).tolist())
        table.chunks = table.chunks.map_partitions(lambda c: c.filter_rows(get_mask(c)))
        table.chunks = table.chunks.persist_results()
    return dropped_count


def _extract_vectors(
    target: Target, splitter: RowSplitter, check_target: TargetCheck | None, chunk: ParsedChunk
) -> dict[str, np.ndarray]:
    y = target.encode_values(chunk) if target.name else EMPTY_ARRAY
    if check_target:
        check_target(y, lambda row: f"{chunk.table.locate_row(row)}, column {target.name!r}")
    vectors, roles = {"y": as_vector(y), "split_keys": splitter.compute_keys(chunk)}, splitter.roles
    if roles.weight is not None:
        vectors["weights"] = chunk.get_numbers(roles.weight)
    offset_columns = chunk.select_columns([*filter(None, (roles.offset, roles.exposure))])
    vectors["offset"] = compute_offsets(offset_columns, roles.offset, roles.exposure)
    return vectors


def _encode_chunks(
    table: ParsedTable, features: Sequence[Feature], row_count: int, is_complete: bool
) -> Partitions[MatrixLike]:
    """Reuse each `numeric_matrix` if it is the design matrix. Otherwise, consume `table.chunks`."""
    names, chunks = [feature.name for feature in features], table.chunks
    if is_complete and all(
        chunks.map_partitions(lambda c: c.matrix_names == names).gather_results()
    ):
        return chunks.map_partitions(lambda chunk: chunk.numeric_matrix)
    matrices = chunks.map_partitions(lambda chunk: chunk.encode_features(features, row_count))
    del chunks, table.chunks  # so that each chunk is released once it is encoded
    return matrices.persist_results()
