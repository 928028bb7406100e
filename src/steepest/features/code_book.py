"""The axes on which the training rows of a model with splines or interactions are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from steepest.datasets.codes import CodeAxis, CodedArray, CodeLayout
from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.partitioned import PartitionedDataset
from steepest.datasets.partitions import Partitions
from steepest.datasets.splitting import hash_integers
from steepest.features.column_statistics import ColumnStatistics
from steepest.features.definitions import CategoricalFeature, Feature, NumericFeature, SparseFeature
from steepest.features.effect_requests import EffectRequest, resolve_request
from steepest.features.effects import (
    Axis,
    Effect,
    Interaction,
    LevelAxis,
    Spline,
    list_axes,
    list_effects,
)
from steepest.features.knots import CYCLE_KNOTS, choose_knots, extend_knots, list_cycles
from steepest.features.loading import ParsedTable
from steepest.features.parsed_chunks import ParsedChunk
from steepest.options.effects import EffectOptions

MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS = 2**16, 2**22
KNOT_COUNTS = 65, 33, 17, 9, 5
MAX_TOTAL_KNOTS = 1000
MIN_ROWS_PER_KNOT = 25
MIN_TREND_KNOTS = 12


@dataclass(frozen=True, eq=False)
class CodeBook:
    """A stored axis for each column and each cycle. An interaction uses some of their nodes."""

    features: tuple[Feature, ...]
    axes: tuple[Axis, ...]
    splines: tuple[Spline, ...]  # the axes that are effects themselves
    request: EffectRequest
    trend_names: frozenset[str]  # the splines of time, whose last knot is after the training rows

    @cached_property
    def _code_columns(self) -> dict[str, int]:
        return {axis.name: index for index, axis in enumerate(self.axes)}

    def list_axes(self, effect: Effect) -> tuple[Axis, ...]:
        if isinstance(effect, Spline | Interaction):
            return list_axes(effect)
        is_sparse = isinstance(effect, SparseFeature)
        return () if is_sparse else (self.axes[self._code_columns[effect.name]],)

    def locate_axis(self, axis: Axis) -> CodeAxis:
        stored = self.axes[column := self._code_columns[axis.name]]
        if isinstance(axis, Spline) and isinstance(stored, Spline):
            positions = np.interp(stored.knots, axis.knots, np.arange(len(axis.knots)))
            positions = np.append(positions, len(axis.knots))
        else:
            assert isinstance(axis, LevelAxis)
            assert isinstance(stored, LevelAxis)
            positions = np.array([axis.node_indices[x] for x in (*stored.levels, None)], float)
        return CodeAxis(
            column, positions[: stored.term_count], axis.term_count, axis.interval_count
        )

    def build_layout(self, effects: Sequence[Effect], basis: sparse.csr_array) -> CodeLayout:
        """`basis` maps the nodes of `effects` to columns. It is diagonal for sparse features."""
        grids = [[*map(self.locate_axis, axes)] for e in effects if (axes := self.list_axes(e))]
        count = sum(effect.term_count for effect in effects if isinstance(effect, SparseFeature))
        rows, columns = basis.shape[0] - count, basis.shape[1] - count
        return CodeLayout.from_basis(
            grids, basis[:rows, :columns], basis[rows:, columns:].diagonal()
        )

    def build_term_layout(self, effects: Sequence[Effect]) -> CodeLayout:
        """Return the layout whose columns are the terms of `effects`."""
        bases = [self._build_term_basis(effect) for effect in effects]
        return self.build_layout(effects, sparse.block_diag(bases, "csr"))

    def encode_table(self, table: ParsedTable) -> Partitions[CodedArray]:
        """Consume `table.chunks`. The columns are the terms of the model without interactions."""
        layout = self.build_term_layout(list_effects(self.features, self.splines))
        matrices = table.chunks.map_partitions(partial(self._encode_chunk, layout))
        del table.chunks  # so that each chunk is released once it is encoded
        return matrices.persist_results()

    def _build_term_basis(self, effect: Effect) -> sparse.coo_array:
        if isinstance(effect, NumericFeature):
            (axis,) = self.list_axes(effect)
            assert isinstance(axis, Spline)
            return sparse.coo_array(np.array(axis.knots)[:, None] - (effect.origin or 0))
        baseline_count, count = int(isinstance(effect, CategoricalFeature)), effect.term_count
        return sparse.eye_array(count + baseline_count, count, k=-baseline_count, format="coo")

    def _encode_chunk(self, layout: CodeLayout, chunk: ParsedChunk) -> CodedArray:
        codes = np.empty((chunk.row_count, len(self.axes)))
        for index, axis in enumerate(self.axes):
            columns = {axis.feature.name: chunk.get_feature_column(axis.feature)}
            codes[:, index] = axis.compute_positions(columns)
        texts = (feature for feature in self.features if isinstance(feature, SparseFeature))
        parts = [feature.encode_matrix(chunk.get_column(feature.name)) for feature in texts]  # type: ignore[arg-type]
        return CodedArray(codes, sparse.hstack(parts, "csr") if parts else None, layout)


def change_layout(dataset: Dataset, layout: CodeLayout) -> Dataset:
    """Return a view of a dataset of codes with other columns."""

    def replace_layout(partition: InMemoryDataset) -> InMemoryDataset:
        stored = partition.matrix.stored
        assert isinstance(stored, CodedArray)
        return partition.replace_matrix(replace(stored, layout=layout))

    if isinstance(dataset, InMemoryDataset):
        return replace_layout(dataset)
    return PartitionedDataset(dataset.partitions.map_partitions(replace_layout), dataset.n_jobs)


def build_code_book(
    features: tuple[Feature, ...],
    options: EffectOptions,
    statistics: ColumnStatistics,
    column_names: Sequence[str],
) -> CodeBook:
    request = resolve_request(options, features, column_names)
    numeric = [feature.name for feature in features if isinstance(feature, NumericFeature)]
    samples = dict(zip(numeric, _sample_columns(statistics, numeric), strict=True))
    limit = min(
        MAX_TOTAL_KNOTS / (len(numeric) or 1), max(statistics.row_count / MIN_ROWS_PER_KNOT, 17)
    )
    knot_count = next((count for count in KNOT_COUNTS if count <= limit), KNOT_COUNTS[-1])
    axes, splines, trend_names = list[Axis](), list[Spline](), set[str]()
    for feature in features:
        if isinstance(feature, CategoricalFeature):
            axes.append(LevelAxis(feature, feature.known_levels))
        elif isinstance(feature, NumericFeature):
            missing_count, low, high, _ = statistics.summaries[name := feature.name]
            values = samples[name][~np.isnan(samples[name])]
            axis = Spline(feature, choose_knots(values, low, high, knot_count))
            is_binary = len(axis.knots) == 2 and not missing_count
            if not (name in request.spline_names or (request.has_all_splines and not is_binary)):
                axes.append(axis)
                continue
            axis = replace(axis, has_missing_term=missing_count > 0)
            is_time = axis.is_date or np.all(np.diff(values) >= 0)
            if is_time and len(axis.knots) >= MIN_TREND_KNOTS and name not in request.signs:
                axis = replace(axis, knots=extend_knots(axis.knots))
                trend_names.add(name)
            has_cycles = axis.is_date and name not in request.signs
            cycles = list_cycles(values, high - low) if has_cycles else []
            added = [axis, *(replace(axis, knots=CYCLE_KNOTS[c], cycle=c) for c in cycles)]
            axes, splines = axes + added, splines + added
    names = [axis.name for axis in axes]
    if len(set(names)) < len(names):
        repeated = max(names, key=names.count)
        raise ValueError(f"a date's cycle would be named {repeated!r}. Rename that column.")
    return CodeBook(features, tuple(axes), tuple(splines), request, frozenset(trend_names))


def _sample_columns(statistics: ColumnStatistics, names: Sequence[str]) -> np.ndarray:
    """Return an array for each column. The sample is the same however the rows are partitioned."""
    size = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // (len(names) or 1))
    fraction, chunks = size / statistics.row_count, statistics.chunks

    def sample_chunk(chunk: ParsedChunk, first_row: int) -> np.ndarray:
        rows = np.arange(first_row, first_row + chunk.row_count, dtype=np.uint64)
        indices = np.flatnonzero(hash_integers(rows, 0) / 2.0**64 <= fraction)
        return np.reshape(
            [chunk.get_numbers(n)[indices] for n in names], (len(names), len(indices))
        )

    row_counts = chunks.map_partitions(lambda chunk: chunk.row_count).gather_results()
    first_rows = np.cumsum([0, *row_counts[:-1]]).tolist()
    return np.hstack(chunks.map_partitions(sample_chunk, first_rows).gather_results())
