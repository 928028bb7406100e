"""Selection of each column's feature from the training statistics."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import takewhile

import numpy as np

from steepest.features.column_statistics import ColumnStatistics, ValueCountSketch
from steepest.features.definitions import (
    RARE_LEVEL,
    CategoricalFeature,
    Feature,
    NumericFeature,
    SparseFeature,
    add_missing_level,
)
from steepest.features.effects import DAYS_PER_YEAR
from steepest.features.sparse_columns import hash_words
from steepest.features.type_inference import ColumnTypes
from steepest.formatting import format_count, format_names
from steepest.readers.categorical import CategoricalColumn
from steepest.readers.columns import DATE, TIME, ValueFormat
from steepest.readers.dates import MINUTES_SECONDS, format_date
from steepest.readers.names import is_unnamed

MIN_ROWS_PER_WORD = 2
MIN_ROWS_PER_LEVEL = 5
IDENTIFIER_NAME = re.compile(
    r"(?i:unnamed:? \d+|_*index(_level_\d+__)?|idx|#|n[or]\.?|row[ _.]?(num|number|names?|no)?"
    r"|(.*[\W_])?id|id[\W_].*)|.*[a-z](Id|ID)"
)
# These also name measurements, as Sn does tin, so their integers must be nearly consecutive too.
SERIAL_NAME = re.compile(
    r"(?i)serial|seq|obs|(s[lr]?|ser(ial)?|seq(uence)?|rec(ord)?|line|obs(ervation)?|case|entry|item"
    r"|sample|subject|patient|student|customer|order|invoice|roll)[\W_]*(#|n[or]?|num|number)\.?"
)
# pandas saves an index without a name in the first columns of text, or the last of Parquet.
TEXT_INDEX_NAME = re.compile(r"Unnamed:? \d+(\.\d+)?")
PARQUET_INDEX_NAME = re.compile(r"__index_level_\d+__")


@dataclass(frozen=True)
class EncodingBuilder:
    """Builds the features. An uninformative column is omitted, with a note."""

    statistics: ColumnStatistics
    types: ColumnTypes
    declared_names: set[str]  # of `--categorical`
    notes: list[str]
    keeps_constants: bool  # without an intercept, a constant column replaces it
    has_baselines: bool  # coefficients need a reference level, but distances need every level

    def build_features(self, names: Sequence[str]) -> tuple[Feature, ...]:
        candidates: list[Feature | None] = []
        row_indices: list[Feature] = []
        leading_names = set(takewhile(TEXT_INDEX_NAME.fullmatch, self.types.column_names))
        for name in names:
            if PARQUET_INDEX_NAME.fullmatch(name) and name not in self.declared_names:
                self._note_omission(name, "which is a saved index")
            elif name in self.types.labels:
                candidates.append(self._build_categorical(name))
            elif name in self.statistics.key_counts:
                candidates.append(self._build_sparse(name))
            elif feature := self._build_numeric(name):
                is_index = self._is_row_index(feature, name in leading_names)
                (row_indices if is_index else candidates).append(feature)
        features = sorted(filter(None, candidates), key=lambda f: isinstance(f, SparseFeature))
        if not (features or row_indices):
            raise ValueError(" ".join(["no column is left to learn from.", *self.notes]))
        for row_index in row_indices if features else ():
            self._note_omission(row_index.name, "which numbers the rows")
        _check_distinct_terms(features := features or row_indices)
        return tuple(features)

    def _note_omission(self, name: str, reason: str) -> None:
        self.notes.append(f"Left out {name!r}, {reason}.")

    def _note_high_cardinality(self, name: str, count: str) -> None:
        reason = f"which has {count} different values in {self.statistics.row_count:,} rows"
        self._note_omission(name, f"{reason}; --categorical or --text keeps it")

    def _build_numeric(self, name: str) -> NumericFeature | None:
        _, low, high, mean = self.statistics.summaries[name]
        value_format = self.types.formats.get(name, ValueFormat())
        if low > high:
            if not is_unnamed(name):
                self._note_omission(name, "which has no values")
            return None
        if low == high and not (self.keeps_constants and low):
            self._note_omission(name, "which has only one value")
            return None
        if value_format.kind == DATE:
            self.notes.append(f"Read {name!r} as days since {format_date(low)}.")
            if value_format.first_year is None and high - low < 100 * DAYS_PER_YEAR:
                middle_year = 1970 + int((low + high) / 2 // DAYS_PER_YEAR)
                value_format = value_format._replace(first_year=middle_year - 50)
        if value_format.kind == TIME:
            detail = ", with m:ss for two fields" * (value_format.time_fields == MINUTES_SECONDS)
            self.notes.append(f"Read {name!r} as hours{detail}.")
        origin = low if value_format.kind == DATE else None
        return NumericFeature(name, mean, origin, value_format, round_outward(low, high))

    def _is_row_index(self, feature: NumericFeature, is_saved_index: bool) -> bool:
        """A saved index may repeat, as it does after `pandas.concat`."""
        name, statistics = feature.name, self.statistics
        _, low, high, _ = statistics.summaries[name]
        is_serial = high - low < 2 * statistics.row_count and SERIAL_NAME.fullmatch(name)
        return (
            feature.value_format == ValueFormat()
            and bool(is_saved_index or is_serial or IDENTIFIER_NAME.fullmatch(name))
            and statistics.all_satisfy(name, lambda values: values == np.round(values))
            and (
                is_saved_index
                or statistics.sketch_column(name).count_distinct() > 0.9 * statistics.row_count
            )
        )

    def _build_categorical(self, name: str) -> CategoricalFeature | None:
        row_count, is_declared = self.statistics.row_count, name in self.declared_names
        if name not in self.statistics.level_counts:
            estimate = min(self.types.labels[name].count_distinct(), row_count)
            self._note_high_cardinality(name, f"about {estimate:,}")
            return None
        labels, weights = self.statistics.level_counts[name].to_labels()
        labels = self.types.normalize_case(name, labels)
        level_count, valid_count = len(labels.levels), labels.count_levels().sum()
        is_identifier = level_count > valid_count / 2 and (
            level_count > 5 or 2 < level_count == valid_count
        )
        labels = add_missing_level(labels)
        # The threshold is 1% of the rows, so that two rows suffice in a small table.
        common_mask = labels.count_levels() >= np.clip(row_count // 100, 2, MIN_ROWS_PER_LEVEL)
        if len(labels.levels) < 2 or (valid_count == 1 and not is_declared):
            self._note_omission(name, "which has only one value")
            return None
        if not is_declared and (is_identifier or not common_mask.any()):
            self._note_high_cardinality(name, f"{len(labels.levels):,}")
            return None
        if not common_mask.any() or np.sum(~common_mask) == 1:
            common_mask[:] = True
        return self._pool_rare_levels(name, labels, weights, common_mask)

    def _pool_rare_levels(
        self, name: str, labels: CategoricalColumn, weights: np.ndarray, common_mask: np.ndarray
    ) -> CategoricalFeature:
        level_weights = labels.count_levels(weights) * common_mask
        # Ties are broken alphabetically, so that the result is independent of the row order.
        mode = min(labels.levels.filter(level_weights == level_weights.max()).to_pylist())
        baseline = mode if self.has_baselines else None
        levels = sorted(set(labels.levels.filter(common_mask).to_pylist()) - {baseline})
        rare_count = int(labels.count_levels()[~common_mask].sum())
        if rare := sorted(labels.levels.filter(~common_mask).to_pylist()):
            self.notes.append(
                f"Pooled {format_count(len(rare), 'level')} of {name!r}, with"
                f" {rare_count:,} rows in all, as {RARE_LEVEL}:"
                f" {format_names(rare, 3)}."
            )
        return CategoricalFeature(
            name, baseline, tuple(levels), rare_count / self.statistics.row_count
        )

    def _build_sparse(self, name: str) -> SparseFeature | None:
        all_keys, row_counts, *_ = self.statistics.key_counts[name].get_counts()
        word_counts = self.statistics.word_counts.get(name)
        mask = row_counts >= (MIN_ROWS_PER_WORD if word_counts else 1)
        if not (keys := tuple(np.sort(all_keys.to_numpy()[mask]).tolist())):
            self._note_omission(name, "in which no two rows have anything in common")
            return None
        if not word_counts:
            return SparseFeature(name, keys)
        words, counts, *_ = word_counts.get_counts()
        by_count = sorted(zip(counts, words.to_pylist(), hash_words(words).tolist(), strict=True))
        most_frequent = {key: word for _, word, key in by_count}
        return SparseFeature(name, keys, tuple(most_frequent[key] for key in keys))


def round_outward(low: float, high: float) -> tuple[float, float]:
    """Round to multiples of the power of ten below `high - low`, which conceals both values."""
    exponent = math.floor(math.log10(high - low or abs(low)))
    first, last = (Decimal(repr(value)).scaleb(-exponent) for value in (low, high))
    return float(f"{math.floor(first)}e{exponent}"), float(f"{math.ceil(last)}e{exponent}")


def may_be_categorical(sketch: ValueCountSketch) -> bool:
    """Return whether to count every level, which for an identifier takes memory for every row."""
    return sketch.sampling_factor == 1 or sketch.count_distinct() < 0.55 * sketch.valid_count


def _check_distinct_terms(features: Sequence[Feature]) -> None:
    """Coefficients are keyed by term, so a column `a=b` conflicts with the level `b` of `a`."""
    seen: set[str] = set()
    for term in (*feature.terms for feature in features):
        if term in seen:
            raise ValueError(f"two terms would be named {term!r}. Rename or --ignore a column.")
        seen.add(term)
