"""The sample of coded rows from which penalties and interactions are chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from steepest.datasets.codes import CodedArray
from steepest.features.code_book import CodeBook
from steepest.features.definitions import build_csr
from steepest.features.effects import Axis, Effect, Interaction, encode_positions, list_axes
from steepest.kernels.rows import Array
from steepest.tables.additive.bases import BasisOptions, EffectBasis, build_basis


@dataclass(frozen=True)
class CodeSample:
    book: CodeBook
    rows: CodedArray
    weights: Array
    options: BasisOptions

    def compute_positions(self, axis: Axis) -> Array:
        column, positions, *_ = self.book.locate_axis(axis)
        codes = self.rows.codes[:, column]
        steps = np.append(np.diff(positions), 0)
        return np.asarray(
            positions[nodes := codes.astype(np.intp)] + (codes - nodes) * steps[nodes]
        )

    def build_basis(self, effect: Effect) -> EffectBasis:
        axes, sign = self.book.list_axes(effect), self.book.request.signs.get(effect.name, 0)
        positions = list(map(self.compute_positions, axes))
        options = self.options._replace(is_trend=effect.name in self.book.trend_names)
        return build_basis(effect, axes, positions, self.weights, sign, options)

    def encode_nodes(self, bases: Sequence[EffectBasis]) -> sparse.csr_array:
        """Return each row's weights on the nodes of `bases`, which cover any sparse features."""
        identity = sparse.eye_array(sum(basis.matrix.shape[0] for basis in bases), format="csr")
        layout = self.book.build_layout([basis.effect for basis in bases], identity)
        sparse_part = self.rows.sparse_part if len(layout.sparse_scale) else None
        return replace(self.rows, layout=layout, sparse_part=sparse_part).expand_rows()

    def encode_pair(self, pair: Interaction) -> sparse.csr_array:
        """Equals `encode_nodes` of one interaction, without the cost of building a layout."""
        axes = list_axes(pair)
        return build_csr(
            encode_positions(axes, [*map(self.compute_positions, axes)]), pair.term_count
        )
