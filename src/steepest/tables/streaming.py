"""Incremental fitting of a table model whose encoding grows with the stream."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from steepest.datasets.column_subset import ColumnSubset
from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import MatrixLike, as_vector, wrap_matrix
from steepest.errors import OptionError, OptionName
from steepest.features.column_parser import parse_required_numbers
from steepest.features.definitions import MAX_DENSE_COLUMNS, NumericFeature
from steepest.features.encoder import Encoder, Encoding
from steepest.features.extension import extend_encoding
from steepest.features.loading import ColumnRoles, resolve_roles
from steepest.kernels.rows import Array
from steepest.linear.objective import compute_column_moments
from steepest.linear.online.stream import LinearStream
from steepest.linear.problem import count_outputs, encode_targets
from steepest.linear.warm_start import WarmStartState
from steepest.options.linear import LinearOptions
from steepest.options.reading import ReadOptions
from steepest.options.tables import CLASSIFICATION, REGRESSION, TableFitOptions
from steepest.readers.chunk import TableChunk
from steepest.readers.names import match_all_names
from steepest.readers.sources import open_source
from steepest.tables.evaluator import encode_inputs
from steepest.tables.model import TableModel

STREAM_OPTIONS = (
    *("weight", "offset", "exposure", "ignore", "categorical", "text", "missing", "decimal"),
    *("date_order", "loss", "epsilon", "quantile", "power", "multi_class", "penalty", "alpha"),
    *("l1_ratio", "positive", "intercept", "standardize", "schedule", "learning_rate", "power_t"),
    *("batch_size", "optimizer", "average", "shuffle", "seed", "threads"),
)


class TableStream:
    """A `LinearStream` with spare columns for new terms.

    When those run out, the solver restarts on more columns, from the coefficients and `state`.
    """

    def __init__(self, state: WarmStartState | None = None) -> None:
        self.state = state or WarmStartState()  # the moments of the rows so far, by column index
        self.state.expand_columns()
        self.column_indices: dict[str, int] = {}  # by term
        self.column_count = len(self.state.moments.mean) if self.state.moments else 0
        self.solver: LinearStream | None = None
        self.options = LinearOptions()

    def fit_table(
        self,
        model: TableModel | None,
        table: pa.Table,
        y: Array,
        weights: Array | None,
        classes: tuple[str, ...],
        keywords: dict[str, Any],
    ) -> TableModel:
        """Update `model`, or a new one, with `table`. `keywords` are options of `fit_table`."""
        if unsupported := keywords.keys() - STREAM_OPTIONS:
            raise OptionError(
                t"{OptionName(min(unsupported))} needs all the rows at once. Call fit."
            )
        task = CLASSIFICATION if classes else REGRESSION
        self.options = TableFitOptions.from_keywords(keywords | {"task": task}).resolve_defaults(
            task
        )
        self.options.check_streaming()
        queries = ColumnRoles(**{role: keywords.get(role) for role in ColumnRoles._fields})
        with open_source(table, ReadOptions(**ReadOptions.select_keywords(keywords))) as source:
            start = 0
            for chunk in source.iter_chunks([]):
                roles, span = (
                    resolve_roles(chunk, queries),
                    slice(start, start := start + chunk.row_count),
                )
                model = (
                    model.drop_fit_results() if model else self._create_model(chunk, roles, classes)
                )
                row_weights = None if weights is None else weights[span]
                if roles.weight is not None:
                    column = parse_required_numbers(chunk, roles.weight, 0)
                    row_weights = column * (1 if row_weights is None else row_weights)
                excluded = {*roles, *match_all_names(chunk.options.ignore, chunk.names)}
                names = [name for name in chunk.names if name not in excluded]
                model = self._fit_chunk(model, chunk, names, y[span], row_weights)
        assert model
        return model

    def export_state(self, encoding: Encoding) -> WarmStartState:
        """Return `state` for the terms of `encoding`, in their order."""
        if not (moments := self.state.moments):
            return WarmStartState()
        indices, (weight, *vectors) = self._assign_columns(encoding), moments
        moments = type(moments)(weight, *(vector[indices] for vector in vectors))
        return WarmStartState(self.state.row_count, self.state.total_weight, moments)

    def _create_model(
        self, chunk: TableChunk, roles: ColumnRoles, classes: tuple[str, ...]
    ) -> TableModel:
        options, params = self.options, np.zeros((count_outputs(len(classes)), 1))
        return TableModel(
            *(Encoding((), chunk.options.missing), "y", classes, params, options.loss),
            *(not classes, options.multi_class == "ovr", roles.weight, roles.offset),
            exposure=roles.exposure,
            loss_parameter=options.loss_parameter,
        )

    def _fit_chunk(
        self,
        model: TableModel,
        chunk: TableChunk,
        names: list[str],
        y: Array,
        weights: Array | None,
    ) -> TableModel:
        """Return `model` updated with the rows of `chunk`, whose predictors are `names`."""
        encoding, options = extend_encoding(model.encoding, chunk, names), self.options
        if not encoding.features:
            raise ValueError("no column of the first chunk has a value to learn from.")
        X, offset = encode_inputs(chunk, Encoder(encoding), model.offset, model.exposure)
        old_indices, indices = self._assign_columns(model.encoding), self._assign_columns(encoding)
        solver = self._prepare_solver(encoding, options, len(model.classes))
        coef = np.zeros((len(model.params), self.column_count))
        coef[:, old_indices] = model.params[:, :-1]
        X, offsets = (
            _scatter_columns(X, indices, self.column_count),
            offset if len(offset) else None,
        )
        y, intercept = encode_targets(y, len(model.classes)), model.params[:, -1].copy()
        coef, intercept = solver.fit_chunk(X, y, weights, offsets, coef, intercept)
        self._add_moments(InMemoryDataset(X, weights=as_vector(weights), n_jobs=options.n_jobs))
        return replace(
            model, encoding=encoding, params=np.column_stack([coef[:, indices], intercept])
        )

    def _assign_columns(self, encoding: Encoding) -> Array:
        indices = self.column_indices
        return np.array(
            [indices.setdefault(term, len(indices)) for term in encoding.terms], np.intp
        )

    def _prepare_solver(
        self, encoding: Encoding, options: LinearOptions, class_count: int
    ) -> LinearStream:
        if (count := len(self.column_indices)) > self.column_count:
            can_grow = not all(isinstance(feature, NumericFeature) for feature in encoding.features)
            count = 1 << (count + count // 4).bit_length() if can_grow else count
            self.state.subset = ColumnSubset(np.arange(self.column_count), count)
            self.state.expand_columns()
            self.column_count, self.solver = count, None
        if self.solver is None:
            self.solver = LinearStream(options, class_count, self.state, None)
        self.solver.apply_options(options)
        return self.solver

    def _add_moments(self, rows: InMemoryDataset) -> None:
        if rows.total_weight:
            state, moments = self.state, compute_column_moments(rows)
            self.state = WarmStartState(
                state.row_count + rows.row_count,
                state.total_weight + rows.total_weight,
                state.moments.merge_moments(moments) if state.moments else moments,
            )


def _scatter_columns(X: MatrixLike, indices: Array, column_count: int) -> MatrixLike:
    if column_count > MAX_DENSE_COLUMNS:
        rows = wrap_matrix(X).to_csr()
        return csr_array(
            (rows.data, indices[rows.indices], rows.indptr), (X.shape[0], column_count)
        )
    out = np.zeros((X.shape[0], column_count))
    out[:, indices] = wrap_matrix(X).to_dense()
    return out
