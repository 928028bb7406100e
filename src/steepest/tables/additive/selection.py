"""From a sample of rows to every effect's basis, penalty and initial coefficients."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from steepest.features.effects import list_effects
from steepest.kernels.rows import Array
from steepest.tables.additive.bases import EffectBasis, Kind
from steepest.tables.additive.confidence import relax_penalties
from steepest.tables.additive.pairs import PairSelector, stack_nodes
from steepest.tables.additive.sample import CodeSample
from steepest.tables.additive.smoothness import WorkingModel
from steepest.tables.additive.working_loss import WorkingLoss

MAX_MAIN_COLUMNS = 2000  # with one output; the cost of an update is cubic in the columns
MAX_PAIR_NODES = 1500
MIN_PAIR_NODES = 400
ROWS_PER_PAIR_NODE = 2
MAX_INDICATOR_COLUMNS = 400  # of one effect's levels or words
MAIN_UPDATES, JOINT_UPDATES = 15, 4


class Selection(NamedTuple):
    """The working model, which has only the columns `kept_columns` of each of `bases`."""

    model: WorkingModel
    bases: list[EffectBasis]
    node_means: list[Array]
    kept_columns: list[Array]

    def list_strengths(self) -> list[Array]:
        """Return the penalties. An omitted column has its group's, or its kind's largest."""
        model, result = self.model, []
        kinds, logs = model.group_kinds, np.log(model.strengths)
        by_kind = np.array([max(logs[kinds == kind], default=logs.max()) for kind in Kind])
        for basis, kept, values in zip(
            self.bases, self.kept_columns, self._split_columns(logs[model.groups]), strict=True
        ):
            effect_logs = by_kind.copy()
            effect_logs[basis.kinds[kept]] = values
            result.append(np.exp(effect_logs[basis.kinds]))
        return result

    def locate_columns(self) -> Array:
        """Return the working model's index of each column of `bases`, or -1."""
        pairs = zip(self.bases, self.kept_columns, strict=True)
        mask = np.concatenate([np.isin(np.arange(len(b.kinds)), kept) for b, kept in pairs])
        return np.where(mask, mask.cumsum() - 1, -1)

    def expand_coefficients(self) -> Array:
        """Return the coefficients of all columns, with the intercept last."""
        indices = self.locate_columns()
        return np.asarray(self.model.coef[:, np.append(indices, -1)] * np.append(indices >= 0, 1))

    def _split_columns(self, values: Array) -> list[Array]:
        """Split the last axis, of the working model's columns, by basis."""
        return np.split(values, np.cumsum(list(map(len, self.kept_columns))), axis=-1)[:-1]


def select_effects(sample: CodeSample, loss: WorkingLoss) -> Selection:
    book, shrinkage = sample.book, loss.output_count ** (1 / 3)
    bases = list(map(sample.build_basis, list_effects(book.features, book.splines)))
    nodes, row_count = sample.encode_nodes(bases), len(sample.weights)
    starts = np.cumsum([0, *(basis.matrix.shape[0] for basis in bases)])
    node_means = np.split(sample.weights @ nodes / row_count, starts[1:-1])
    model = WorkingModel(loss, sample.options.is_centered)
    associations = _measure_associations(model, nodes, starts)
    kept_columns = _limit_columns(
        bases, node_means, associations, int(MAX_MAIN_COLUMNS / shrinkage)
    )
    reduced, kept_nodes = [], []
    for basis, columns, start in zip(bases, kept_columns, starts, strict=False):
        rows = np.arange(basis.matrix.shape[0])
        if len(columns) < len(basis.kinds):
            rows = np.unique(basis.matrix[:, columns].nonzero()[0])
            basis = EffectBasis(
                basis.effect,
                basis.matrix[rows][:, columns],
                basis.kinds[columns],
                basis.is_bounded[columns],
            )
        reduced.append(basis)
        kept_nodes.append(start + rows)
    if len(indices := np.concatenate(kept_nodes)) < nodes.shape[1]:
        nodes = nodes[:, indices]
    model.add_effects(reduced, nodes)
    del nodes
    selection = Selection(model, bases, node_means, kept_columns)
    has_pairs = book.request.pairs or book.request.max_selected_pairs
    if sample.options.is_adaptive or has_pairs:
        model.select_strengths(MAIN_UPDATES)
    if has_pairs:
        budget = np.clip(
            row_count // ROWS_PER_PAIR_NODE, MIN_PAIR_NODES, MAX_PAIR_NODES / shrinkage
        )
        _add_pairs(selection, sample, int(budget))
    if sample.options.is_adaptive:
        relax_penalties(model)
    return selection


def _add_pairs(selection: Selection, sample: CodeSample, node_budget: int) -> None:
    """Screen once: a second round on the joint fit's residuals finds pairs that forecast badly."""
    model, bases, node_means, kept_columns = selection
    if not (pairs := PairSelector(sample, model).select_pairs(node_budget)):
        return
    added = [pair.basis for pair in pairs]
    model.add_effects(added, stack_nodes(pairs), [pair.strength for pair in pairs])
    bases += added
    node_means += [sample.weights @ pair.nodes / len(sample.weights) for pair in pairs]
    kept_columns += [np.arange(len(basis.kinds)) for basis in added]
    del pairs
    model.select_strengths(JOINT_UPDATES)


def _limit_columns(
    bases: list[EffectBasis], node_means: list[Array], associations: Array, limit: int
) -> list[Array]:
    """Keep the most frequent levels and words, and then the strongest effects, up to `limit`."""
    kept = []
    for basis, means in zip(bases, node_means, strict=True):
        columns = np.arange(len(basis.kinds))
        if len(columns) > (count := min(MAX_INDICATOR_COLUMNS, limit)) and basis.kinds[0] in (
            Kind.LEVEL,
            Kind.WORD,
        ):
            columns = np.sort(np.argsort(-(means @ basis.matrix), kind="stable")[:count])
        kept.append(columns)
    order = np.argsort(-associations, kind="stable")
    for index in order[np.cumsum([len(kept[index]) for index in order]) > limit]:
        kept[index] = kept[index][:0]
    return kept


def _measure_associations(model: WorkingModel, nodes: csr_array, starts: Array) -> Array:
    """Return each effect's standardised chi-square against the residuals of `model`."""
    scores, counts = np.zeros(nodes.shape[1]), np.diff(starts)
    for derivatives, _ in model.iter_derivatives():
        variances = (np.ones(len(derivatives)) @ nodes + 1) * np.mean(derivatives**2)
        scores += (derivatives @ nodes) ** 2 / variances - 0.5
    return np.asarray(np.add.reduceat(scores, starts[:-1]) / np.sqrt(counts))
