"""The parts of a score that each column contributes, and the ranking that explains a row."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from steepest.datasets.dataset import Dataset
from steepest.datasets.matrix import MatrixLike, wrap_matrix
from steepest.features.definitions import CategoricalFeature, Feature, NumericFeature
from steepest.features.effects import Effect, Interaction, Spline, build_effect_matrix
from steepest.features.encoder import Encoding
from steepest.kernels.rows import Array
from steepest.readers.categorical import CategoricalColumn
from steepest.readers.columns import NumericColumn, ParsedColumn, SparseColumn
from steepest.readers.names import list_parameter_names


class PartLayout:
    """Groups a model's effects into parts: one for each column, and one for each interaction."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, indices = encoding, dict[str, int]()
        self.effect_parts = np.array(
            [indices.setdefault(self._name_part(x), len(indices)) for x in encoding.effects]
        )
        self.term_parts = self.effect_parts.repeat([x.term_count for x in encoding.effects])
        self.names = list(indices)

    def compute_parts(self, X: MatrixLike, coef: Array, outputs: Array | int) -> Array:
        """Return the shape (rows, parts), for one output or for one of each row's `outputs`."""
        shape = X.shape[0], len(self.names)
        if isinstance(X, np.ndarray):
            products = np.multiply(X, coef[outputs], order="C")
            starts = self.term_parts.searchsorted(range(len(self.names)))
            return products if shape == X.shape else np.add.reduceat(products, starts, axis=1)
        X = wrap_matrix(X).to_csr()
        outputs = outputs if isinstance(outputs, int) else outputs.repeat(np.diff(X.indptr))
        arrays = X.data * coef[outputs, X.indices], self.term_parts[X.indices], X.indptr
        return csr_array(arrays, shape).toarray()  # which sums the duplicate entries

    def tabulate_parts(self, X: MatrixLike, params: Array, offsets: list[Array]) -> Array:
        """Return the shape (rows, parts + offsets + 1, outputs), with the intercept last."""
        out = np.empty((X.shape[0], len(self.names) + len(offsets) + 1, len(params)))
        for output, intercept in enumerate(params[:, -1]):
            parts = self.compute_parts(X, params[:, :-1], output)
            out[..., output] = np.column_stack([parts, *offsets, np.full(len(out), intercept)])
        return out

    @cached_property
    def _feature_names(self) -> set[str]:
        return {feature.name for feature in self.encoding.features}

    def _name_part(self, effect: Effect) -> str:
        """A date's cycles belong to its column, and so do a list's elements."""
        if isinstance(effect, Interaction):
            return effect.name + " (interaction)" * (effect.name in self._feature_names)
        name = (effect.feature if isinstance(effect, Spline) else effect).name
        list_name = name.rpartition("[")[0]
        return list_name if list_name in self.encoding.vector_widths else name


def name_contributions(names: list[str], parts: Array) -> dict[str, Array]:
    """Split the result of `tabulate_parts`. `names` omits the intercept."""
    columns = np.moveaxis(parts[..., 0] if parts.shape[2] == 1 else parts, 1, 0)
    return dict(zip(list_parameter_names(names), columns, strict=True))


def compute_mean_parts(
    encoding: Encoding, params: Array, dataset: Dataset, term_means: Array | None, has_offset: bool
) -> Array:
    """Return the weighted mean over `dataset` of each effect's part, and last of the offset."""
    mean_offset = 0.0
    if term_means is None:
        (sums,) = dataset.sum_partitions(lambda p: [p.get_row_weights() @ p.X])
        term_means = sums / dataset.total_weight
    if has_offset:
        (total,) = dataset.sum_partitions(lambda p: [p.get_row_weights() @ p.offset])
        mean_offset = total / dataset.total_weight
    return _sum_effects(encoding, params, term_means, mean_offset)


def compute_reference_parts(encoding: Encoding, params: Array) -> Array:
    """Return the parts of a row with mean numbers, baseline levels, no words and no offset."""
    columns = {feature.name: _create_reference_column(feature) for feature in encoding.features}
    terms = build_effect_matrix(encoding.effects, columns).toarray()[0]
    return _sum_effects(encoding, params, terms, 0.0)


def _create_reference_column(feature: Feature) -> ParsedColumn:
    if isinstance(feature, NumericFeature):
        return NumericColumn(np.array([feature.mean or 0.0]))
    if isinstance(feature, CategoricalFeature):
        return CategoricalColumn(pa.array([feature.baseline or ""]), np.zeros(1, int))
    return SparseColumn(csr_array((1, 1)))


def _sum_effects(encoding: Encoding, params: Array, terms: Array, offset: float) -> Array:
    starts = [span.start for _, span in encoding.effect_spans]
    parts = np.add.reduceat(params[:, :-1] * terms, starts, axis=1)
    return np.column_stack([parts, np.full(len(params), offset)])
