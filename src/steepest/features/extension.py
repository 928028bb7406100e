"""Extension of an encoding with the columns, levels and words that a stream's chunk adds."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from steepest.features.column_parser import ColumnParser
from steepest.features.definitions import (
    UNSEEN_INDEX,
    CategoricalFeature,
    Feature,
    NumericFeature,
    SparseFeature,
    add_missing_level,
)
from steepest.features.encoder import Encoding
from steepest.features.encoding_builder import IDENTIFIER_NAME
from steepest.features.sparse_columns import hash_words, parse_words
from steepest.readers.chunk import TableChunk
from steepest.readers.columns import DATE, NumericColumn
from steepest.readers.names import match_all_names

MIN_IDENTIFIER_LEVELS = 20


def extend_encoding(encoding: Encoding, chunk: TableChunk, names: list[str]) -> Encoding:
    """Existing terms keep their names and meanings. Only the columns `names` may add any."""
    features = {feature.name: feature for feature in encoding.features}
    text_names, declared_names = (
        match_all_names(queries, names)
        for queries in (chunk.options.text, chunk.options.categorical)
    )
    for name in names:
        parser, feature = ColumnParser(chunk, name), features.get(name)
        if name in text_names:
            feature = _add_words(parser, feature)
        elif feature is None:
            is_declared = name in declared_names or pa.types.is_dictionary(chunk.cells[name].type)
            feature = CategoricalFeature(name, None, ()) if is_declared else _create_feature(parser)
        if isinstance(feature, CategoricalFeature) and not feature.has_rare_term:
            feature = _add_levels(parser, feature)
        elif isinstance(feature, NumericFeature) and feature.bounds:
            feature = replace(feature, bounds=None)  # a stream has no final range
        if feature:
            features[name] = feature
    ordered = tuple(sorted(features.values(), key=lambda f: isinstance(f, SparseFeature)))
    return encoding if ordered == encoding.features else replace(encoding, features=ordered)


def _create_feature(parser: ColumnParser) -> Feature | None:
    """An identifier gets no feature, and a column without values none yet."""
    if IDENTIFIER_NAME.fullmatch(parser.name):
        return None
    if not isinstance(column := parser.parse_values(), NumericColumn):
        is_identifier = len(column.levels) > max(MIN_IDENTIFIER_LEVELS, len(column.codes) / 2)
        return None if is_identifier else CategoricalFeature(parser.name, None, ())
    if column.is_all_missing:
        return None
    origin = float(np.nanmin(column.values)) if column.value_format.kind == DATE else None
    return NumericFeature(
        parser.name, float(np.nanmean(column.values)), origin, column.value_format
    )


def _add_levels(parser: ColumnParser, feature: CategoricalFeature) -> CategoricalFeature:
    levels = add_missing_level(
        parser.normalize_case(parser.parse_labels(feature.known_levels))
    ).levels
    unseen = levels.filter(feature.find_terms(levels) == UNSEEN_INDEX).to_pylist()
    return replace(feature, levels=(*feature.levels, *sorted(unseen))) if unseen else feature


def _add_words(parser: ColumnParser, feature: Feature | None) -> Feature | None:
    if not (word_counts := parse_words(parser).word_counts):
        return feature
    words = dict(zip(hash_words(word_counts[0]).tolist(), word_counts[0].to_pylist(), strict=True))
    if isinstance(feature, SparseFeature):
        words.update(zip(feature.keys, feature.words or (), strict=True))
    keys = tuple(sorted(words))
    return SparseFeature(parser.name, keys, tuple(map(words.__getitem__, keys))) if keys else None
