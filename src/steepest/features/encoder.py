"""Encoding of new rows with the training encoding, with counts of unseen and imputed values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np

from steepest.datasets.matrix import MatrixLike
from steepest.features.column_parser import ColumnParser, parse_required_numbers
from steepest.features.definitions import (
    RARE_LEVEL,
    UNSEEN_INDEX,
    CategoricalFeature,
    Feature,
    NumericFeature,
    SparseFeature,
    add_missing_level,
    build_design_matrix,
)
from steepest.features.effects import Effect, Interaction, Spline, build_effect_matrix, list_effects
from steepest.features.sparse_columns import parse_pairs, parse_words
from steepest.features.vectors import expand_vectors
from steepest.formatting import format_count, format_names, format_number
from steepest.options.reading import ReadOptions
from steepest.readers.chunk import TableChunk
from steepest.readers.columns import DATE, NumericColumn, ParsedColumn
from steepest.readers.dates import format_date
from steepest.readers.names import format_header_hint, match_names, suggest_name

MAX_EXAMPLES = 3
RANGE_MARGIN = 2  # the distance from the training range that is reported, in range widths


@dataclass(frozen=True)
class Encoding:
    """A model's features, and the training file's format, which is the default for later files."""

    features: tuple[Feature, ...]
    missing: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    by_position: bool = False  # for an estimator that was fitted to an array
    has_version_1_values: bool = False  # 7% is 7, `5 DR` is 5, and 52:30 is always h:mm
    vector_widths: dict[str, int] = field(default_factory=dict, hash=False)  # of list columns
    splines: tuple[Spline, ...] = ()  # each replaces its feature's slope
    interactions: tuple[Interaction, ...] = ()
    # A column's name as written in the training table, where normalisation changed it.
    original_names: dict[str, str] = field(default_factory=dict, hash=False)

    @property
    def is_linear(self) -> bool:
        """Whether `effects` equals `features`."""
        return not (self.splines or self.interactions)

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        """The owners of the terms, in their order. Each has `name`, `term_count` and `terms`."""
        return list_effects(self.features, self.splines, self.interactions)

    @cached_property
    def effect_spans(self) -> list[tuple[Effect, slice]]:
        """Each of `effects`, with the indices of its terms."""
        starts = pairwise(accumulate((effect.term_count for effect in self.effects), initial=0))
        return list(zip(self.effects, starmap(slice, starts), strict=True))

    @cached_property
    def terms(self) -> list[str]:
        return [*effect.terms for effect in self.effects]

    @cached_property
    def missing_term_names(self) -> frozenset[str]:
        """The numeric columns whose missing values have a term, and so are not imputed."""
        return frozenset(s.feature.name for s in self.splines if s.has_missing_term)

    @cached_property
    def levels(self) -> frozenset[str]:
        categorical = (f for f in self.features if isinstance(f, CategoricalFeature))
        levels = (*feature.known_levels for feature in categorical)
        return frozenset(level.lower() for level in levels)

    def derive_read_options(
        self, options: ReadOptions, *label_names: str, role_names: Sequence[str] = ()
    ) -> ReadOptions:
        """`label_names` and `role_names` are the other columns that are read as text or numbers."""
        numeric_names = [f.name for f in self.features if isinstance(f, NumericFeature)]
        text_names = [f.name for f in self.features if not isinstance(f, NumericFeature)]
        return replace(
            options,
            missing=tuple(dict.fromkeys(self.missing + options.missing)),
            categorical=(*text_names, *label_names),
            training_format=(self.delimiter, self.decimal),
            numeric_names=None if self.by_position else (*numeric_names, *role_names),
            has_version_1_values=self.has_version_1_values,
        )


@dataclass
class UnseenCounts:
    """By feature name: missing numbers, unseen levels or indices, and numbers out of range."""

    row_count: int = 0
    imputed: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    out_of_range: Counter[str] = field(default_factory=Counter)
    range_examples: dict[str, float] = field(default_factory=dict)

    def add_unseen(self, name: str, count: int, examples: list[str]) -> None:
        self.unseen[name] += int(count)
        self.examples[name] = [*dict.fromkeys(self.examples.get(name, []) + examples)][
            :MAX_EXAMPLES
        ]


class Encoder:
    """Converts successive chunks to design matrices."""

    def __init__(self, encoding: Encoding, target: str = "") -> None:
        self.encoding, self.target = encoding, target
        self._counts = UnseenCounts()
        self._date_orders: dict[tuple[str, str], str] = {}  # by file and column
        self._changed_units: dict[str, str] = {}
        self._changed_orders: dict[str, tuple[str, str]] = {}

    def encode_chunk(self, chunk: TableChunk) -> MatrixLike:
        features, chunk = self.encoding.features, self._expand_vectors(chunk)
        find_names = self._match_positions if self.encoding.by_position else self.find_columns
        names = find_names(chunk, [feature.name for feature in features])
        columns = {f.name: self._parse_column(f, chunk, names[f.name]) for f in features}
        self._counts.row_count += chunk.row_count
        if not self.encoding.is_linear:
            return build_effect_matrix(self.encoding.effects, columns)
        return build_design_matrix(features, columns, chunk.row_count, chunk.buffer)

    def get_unseen_counts(self) -> UnseenCounts:
        return self._counts

    def merge_unseen_counts(self, counts: UnseenCounts) -> None:
        self._counts.row_count += counts.row_count
        self._counts.imputed += counts.imputed
        self._counts.out_of_range += counts.out_of_range
        self._counts.range_examples = counts.range_examples | self._counts.range_examples
        for name, examples in counts.examples.items():
            self._counts.add_unseen(name, counts.unseen[name], examples)

    def find_columns(
        self, chunk: TableChunk, names: Sequence[str], role: str = "column"
    ) -> dict[str, str]:
        feature_names, present = {f.name for f in self.encoding.features}, set(chunk.names)
        others = [name for name in chunk.names if name not in feature_names]
        matches = {name: [name] if name in present else match_names(name, others) for name in names}
        if absent := [name for name in matches if len(matches[name]) != 1]:
            raise ValueError(self._describe_absent_columns(chunk, absent, others, role))
        for other in others:
            if (name := other.rpartition(" (column ")[0]) in matches:
                raise ValueError(f"two columns are named {name!r}. Rename one of them.")
        return {name: match for name, (match,) in matches.items()}

    def get_warnings(self) -> Iterator[str]:
        if self.encoding.by_position:
            yield "The model has no column names, so it took the table's columns in their order."
        for feature in self.encoding.features:
            name = feature.name
            count, examples = self._counts.unseen[name], self._counts.examples.get(name, [])
            if isinstance(feature, CategoricalFeature):
                # Pooled levels count as unseen, so about as many as in training are expected.
                if count <= 2 * feature.rare_fraction * self._counts.row_count:
                    continue
                fallback = RARE_LEVEL if feature.has_rare_term else feature.baseline
                status = "unseen or rare" if feature.has_rare_term else "unseen"
                yield (
                    f"{format_count(count, 'row')} had a level of {name!r} {status} in training,"
                    f" such as {format_names(examples)}, and counted as"
                    f" {'none of the levels' if fallback is None else repr(fallback)}."
                )
            elif isinstance(feature, SparseFeature) and count:
                yield (
                    f"Ignored {format_count(count, 'value')} at an index unseen in training, such"
                    f" as {', '.join(examples)}. Training had {feature.keys[0]} to"
                    f" {feature.keys[-1]}."
                )
            elif isinstance(feature, NumericFeature) and name in self._changed_units:
                units = feature.value_format.unit, self._changed_units[name]
                old, new = (repr(unit) if unit else "no unit" for unit in units)
                is_fraction = "%" in units and not self.encoding.has_version_1_values
                yield (
                    f"{name!r} had {old} in training and has {new} here. Its numbers were used as"
                    f" written{', with 7% as 0.07' * is_fraction}."
                )
        for name, (old, new) in self._changed_orders.items():
            yield f"{name!r} had the date order {old} in training, and was read as {new} here."
        yield from self._get_range_warnings()

    def _get_range_warnings(self) -> Iterator[str]:
        """Describe each column with values over `RANGE_MARGIN` widths from its training range."""
        for feature in self.encoding.features if self._counts.out_of_range else ():
            count = self._counts.out_of_range[name := feature.name]
            if count and isinstance(feature, NumericFeature) and feature.bounds:
                format_value = format_date if feature.value_format.kind == DATE else format_number
                values = self._counts.range_examples[name], *feature.bounds
                example, low, high = map(format_value, values)
                yield (
                    f"{format_count(count, 'row')} had a value of {name!r} far outside its training"
                    f" range of about {low} to {high}, such as {example}."
                )

    def get_imputation_notes(self) -> Iterator[str]:
        if imputed := self._counts.imputed:
            count = format_count(imputed.total(), "missing number")
            names = format_names([name for name, _ in imputed.most_common()], 6)
            yield f"Filled {count} with the training mean, in {names}."

    def _expand_vectors(self, chunk: TableChunk) -> TableChunk:
        widths = {
            match: width
            for name, width in self.encoding.vector_widths.items()
            for match in match_names(name, chunk.names)
        }
        return expand_vectors(chunk, list(widths), widths)

    def _match_positions(self, chunk: TableChunk, names: Sequence[str]) -> dict[str, str]:
        targets = match_names(self.target, chunk.names)
        columns = [name for name in chunk.names if name not in targets]
        if chunk.is_libsvm or len(columns) != len(names):
            raise ValueError(
                "the model has no column names, so it needs a table of exactly its"
                f" {format_count(len(names), 'column')}, in order. Fit it to a data frame instead."
            )
        return dict(zip(names, columns, strict=True))

    def _parse_column(self, feature: Feature, chunk: TableChunk, name: str) -> ParsedColumn:
        if isinstance(feature, NumericFeature):
            return self._parse_numbers(feature, chunk, name)
        parser = ColumnParser(chunk, name)
        if isinstance(feature, CategoricalFeature):
            labels = add_missing_level(parser.parse_labels(feature.known_levels))
            unseen_mask = feature.find_terms(labels.levels) == UNSEEN_INDEX
            if len(indices := unseen_mask.nonzero()[0]):
                examples = [labels.levels[i].as_py() for i in indices[:MAX_EXAMPLES].tolist()]
                count = labels.count_levels()[indices].sum()
                self._counts.add_unseen(feature.name, count, examples)
            return labels
        if feature.words is not None:
            return parse_words(parser)
        pairs = parse_pairs(parser)
        unseen_keys = pairs.matrix.indices[feature.find_terms(pairs.matrix.indices) < 0]
        examples = [str(key) for key in np.unique(unseen_keys)[:MAX_EXAMPLES]]
        self._counts.add_unseen(feature.name, len(unseen_keys), examples)
        return pairs

    def _parse_numbers(
        self, feature: NumericFeature, chunk: TableChunk, name: str
    ) -> NumericColumn:
        if feature.mean is None:
            return NumericColumn(parse_required_numbers(chunk, name))
        expected = feature.value_format
        if previous_order := self._date_orders.get((chunk.source, name)):
            expected = expected._replace(date_order=previous_order)
        numbers = ColumnParser(chunk, name, expected).parse_numbers()
        if order := numbers.value_format.date_order:
            self._date_orders[chunk.source, name] = order
            if previous_order not in (None, order):
                raise ValueError(
                    f"column {name!r} seems to change from {previous_order} to {order} dates below"
                    f" {chunk.locate_row(0)}. Give --date-order."
                )
            training_order = feature.value_format.date_order
            if training_order and training_order != order and not chunk.options.date_order:
                self._changed_orders[feature.name] = training_order, order
        if feature.bounds:
            self._count_out_of_range(feature.name, feature.bounds, numbers)
        if numbers.missing_count and feature.name not in self.encoding.missing_term_names:
            self._counts.imputed[feature.name] += numbers.missing_count
        if (unit := numbers.value_format.unit) != expected.unit and not numbers.is_all_missing:
            # A workbook stores 7% as the number 0.07.
            extremes = (*(feature.bounds or [np.inf]), *numbers.extremes)
            if {unit, expected.unit} != {"%", ""} or max(map(abs, extremes)) > 1:
                self._changed_units[feature.name] = unit
        return numbers

    def _count_out_of_range(
        self, name: str, bounds: tuple[float, float], numbers: NumericColumn
    ) -> None:
        margin = RANGE_MARGIN * (bounds[1] - bounds[0])
        low, high, values = bounds[0] - margin, bounds[1] + margin, numbers.values
        if numbers.extremes[0] < low or numbers.extremes[1] > high:
            outside = values[(values < low) | (values > high)]
            self._counts.out_of_range[name] += len(outside)
            self._counts.range_examples.setdefault(name, float(outside[0]))

    def _describe_absent_columns(
        self, chunk: TableChunk, absent: list[str], others: list[str], role: str
    ) -> str:
        first = self.encoding.features[0]
        if chunk.is_libsvm != (isinstance(first, SparseFeature) and first.words is None):
            formats = ["named columns", "LIBSVM pairs"]
            expected, actual = formats if chunk.is_libsvm else formats[::-1]
            return f"this has {actual}, but the model takes {expected}."
        required = f"{role}{'s' * (len(absent) > 1)} {format_names(absent)}"
        advice = suggest_name(absent[0], others)
        if len(others) == len(chunk.names):
            advice += format_header_hint(others)
        return f"the model needs the {required}, which the table lacks. {advice}".rstrip()
