"""A change of variables that replaces each nearly collinear column by its difference from another.

With raw start and end timestamps, the scores cancel eight digits and the Hessian sixteen. The
start and the duration give the same scores without cancellation. Both the difference of the columns
and the sum of their coefficients are exact in floating point (Sterbenz's lemma).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.kernels.rows import Array
from steepest.linear.duality.design import Design
from steepest.linear.objective import Objective

# Only columns this large can dominate a penalty by more digits than a factorisation resolves.
MIN_COLUMN_SIZE = 1e3
MAX_CANDIDATE_COLUMNS = 64
MAX_UNEXPLAINED_FRACTION = 1e-4  # of a column's sum of squares, by its reference


class Differencing(NamedTuple):
    """Subtracts `factors` times the columns `references` from `columns`. No index is in both."""

    columns: Array
    references: Array
    factors: Array

    def convert_partition(self, partition: InMemoryDataset) -> InMemoryDataset:
        X: Any = partition.X.astype(float)
        if isinstance(X, np.ndarray):
            X[:, self.columns] -= X[:, self.references] * self.factors
            return partition.replace_matrix(X)
        entries = self.factors, (self.references, self.columns)
        return partition.replace_matrix(X - X @ sparse.csr_array(entries, (X.shape[1],) * 2))

    def convert_params(self, params: Array, sign: int = 1) -> Array:
        """Return the parameters of the differenced columns. With `sign=-1`, convert them back."""
        result = params.copy()
        np.add.at(result.T, self.references, sign * (params[:, self.columns] * self.factors).T)
        return result

    def convert_gradient(self, gradient: Array, sign: int = 1) -> Array:
        """Return the gradient on the differenced columns. With `sign=-1`, convert it back."""
        result = gradient.copy()
        result[:, self.columns] -= sign * gradient[:, self.references] * self.factors
        return result

    def convert_diagonal(self, diagonal: Array) -> tuple[Array, Array]:
        """Return D and E such that D + E' E is `diagonal` in the new variables, for each output."""
        references, row_indices = np.unique(self.references, return_inverse=True)
        rows = np.zeros((len(references), diagonal.shape[1]))
        rows[np.arange(len(references)), references] = 1
        rows[row_indices, self.columns] = -self.factors
        remainder = diagonal.copy()
        remainder[:, references] = 0
        return remainder, np.sqrt(diagonal[:, references, None]) * rows


class DifferencedDesign(Design):
    """A design whose products are computed on `differenced`, and so without cancellation."""

    def __init__(self, objective: Objective, dataset: Dataset, differencing: Differencing) -> None:
        super().__init__(objective, dataset)
        rows = self.dataset.map_and_persist(differencing.convert_partition)
        self.differencing, self.differenced = differencing, Design(objective, rows)
        self.differenced.centered_mask[differencing.columns] &= rows.is_dense  # zeros are dropped

    def can_convert(self, diagonal: Array) -> bool:
        """Whether no reference column's parameter is fixed at zero by an infinite `diagonal`."""
        return bool(np.isfinite(diagonal[:, self.differencing.references]).all())

    def multiply_params(self, params: Array) -> Array:
        return self.differenced.multiply_params(self.differencing.convert_params(params))

    def combine_rows(self, weights: Array) -> Array:
        return self.differencing.convert_gradient(self.differenced.combine_rows(weights), -1)


def create_design(objective: Objective, dataset: Dataset) -> Design:
    """Return the design of the rows of `dataset`, differenced if it has collinear large columns."""
    design, (shift, scale, active_mask) = Design(objective, dataset), objective.scaling
    columns = np.flatnonzero((scale < 1 / MIN_COLUMN_SIZE) & active_mask[:-1])
    if len(columns) < 2:
        return design
    # Sparse columns with heavy tails only seem collinear, through the one row that dominates both.
    sizes = np.hypot(shift, 1 / scale)[columns]
    if not dataset.is_dense:
        means = design.combine_rows(design.weights)[0, columns] / design.weights.sum()
        columns, sizes = columns[is_full := np.abs(means) > sizes / 2], sizes[is_full]
        if len(columns) < 2:
            return design
    columns = np.sort(columns[np.argsort(-sizes, kind="stable")[:MAX_CANDIDATE_COLUMNS]])
    gram = design.compute_gram(design.weights[:, 0], shift, np.append(columns, -1))[:-1, :-1]
    factors = gram / (squares := gram.diagonal())  # of the regression of one column on another
    unexplained = np.maximum(1 - factors * factors.T, 1e-15)
    # An integer factor makes the difference exact, so use one that is almost as good.
    is_integer = (factors - factors.round()) ** 2 <= 10 * unexplained * factors**2
    factors = np.where(is_integer, factors.round(), factors)
    references, triples = list[int](), list[tuple[int, int, float]]()
    for j in np.argsort(squares, kind="stable"):
        matches = (k for k in references if unexplained[j, k] < MAX_UNEXPLAINED_FRACTION)
        if (k := next(matches, None)) is None:
            references.append(j)
        else:
            triples.append((columns[j], columns[k], factors[j, k]))
    if not triples:
        return design
    differencing = Differencing(*map(np.array, zip(*triples, strict=True)))
    return DifferencedDesign(objective, design.dataset, differencing)
