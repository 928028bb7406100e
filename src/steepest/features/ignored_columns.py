"""The ignored columns of a clustering, which describe the clusters but are not part of the model.

A column that cannot be parsed, or that identifies rows, is omitted without an error or a note.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.partitioned import PartitionedDataset
from steepest.features.column_statistics import ColumnStatistics
from steepest.features.definitions import (
    CategoricalFeature,
    Entries,
    Feature,
    NumericFeature,
    build_csr,
)
from steepest.features.encoding_builder import (
    IDENTIFIER_NAME,
    SERIAL_NAME,
    EncodingBuilder,
    may_be_categorical,
)
from steepest.features.loading import ParsedTable
from steepest.features.parsed_chunks import ParsedChunk
from steepest.features.type_inference import ColumnTypes, MixedColumnsError
from steepest.readers.names import match_all_names

MAX_LEVELS = 1000


class IgnoredColumns(NamedTuple):
    """In `dataset`, a category has its indicators, and a number has three columns.

    They are 1, its deviation from `mean` and the square of that, or zeros if it is missing.
    """

    features: tuple[Feature, ...]
    dataset: Dataset


def encode_ignored_columns(table: ParsedTable) -> IgnoredColumns | None:
    """Encode the ignored columns that `parse_chunk` kept in every chunk."""
    if not table.schema.options.describes_ignored:
        return None
    table = replace(table, schema=replace(table.schema, notes=[]))
    kept = table.chunks.map_partitions(lambda chunk: set(chunk.table.parsed)).gather_results()
    features: list[Feature] = []
    for name in dict.fromkeys(match_all_names(table.schema.options.ignore, table.schema.names)):
        if all(name in names for names in kept):
            with suppress(ValueError, MixedColumnsError):
                features += _infer_features(table, name)
    if not features:
        return None
    partitions = table.chunks.map_partitions(partial(_encode_chunk, features)).persist_results()
    dataset = PartitionedDataset(partitions, table.schema.options.threads)
    return IgnoredColumns(tuple(features), dataset)


def _infer_features(table: ParsedTable, name: str) -> list[Feature]:
    """Return the column's feature, if it is informative. Numbers are converted in `table`."""
    types = ColumnTypes(table.schema, (), None, None)
    types.infer_columns(table, [name])
    if name in types.labels:
        if not may_be_categorical(types.labels[name]):
            return []
        statistics = ColumnStatistics(table.chunks, [], [name], None)
    elif IDENTIFIER_NAME.fullmatch(name) or SERIAL_NAME.fullmatch(name):
        return []
    else:
        statistics = ColumnStatistics(table.chunks, [name], [], None)
    features = EncodingBuilder(statistics, types, set(), [], False, False).build_features([name])
    return [feature for feature in features if feature.term_count <= MAX_LEVELS]


def _encode_chunk(features: Sequence[Feature], chunk: ParsedChunk) -> InMemoryDataset:
    entries: list[Entries] = []
    width = 0
    for feature in features:
        if isinstance(feature, CategoricalFeature):
            entries.append(feature.encode_entries(chunk.get_labels(feature.name), width))
            width += feature.term_count
        elif isinstance(feature, NumericFeature):
            is_present = ~np.isnan(values := chunk.get_numbers(feature.name))
            deviations = np.where(is_present, values - (feature.mean or 0.0), 0.0)
            entries += enumerate([is_present, deviations, deviations**2], width)
            width += 3
    return InMemoryDataset(build_csr(entries, width))
