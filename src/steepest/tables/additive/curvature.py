"""A score test for the columns whose slope leaves a curve in a linear fit's residuals."""

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.features.definitions import NumericFeature
from steepest.features.encoder import Encoding
from steepest.formulas.losses import build_loss
from steepest.kernels.rows import Array
from steepest.options.linear import LinearOptions
from steepest.tables.additive.working_loss import WorkingLoss
from steepest.tables.sample import RowSample

MIN_ROWS, MAX_CELLS = 50, 100_000
BIN_COUNT = 8
MAX_OUTPUTS = 5
MIN_SIGNIFICANCE = 6.0  # of a column's chi-square, in its deviations under a correct model
MIN_EXPLAINED_FRACTION = 0.04  # of the residuals' variation, by all such columns


def find_curved_columns(
    encoding: Encoding, params: Array, sample: RowSample, options: LinearOptions, class_count: int
) -> list[str]:
    """Return the columns that splines would clearly improve, the most first."""
    starts = np.cumsum([0, *(feature.term_count for feature in encoding.features)])
    pairs = zip(encoding.features, starts, strict=False)
    indices = {feature.name: j for feature, j in pairs if isinstance(feature, NumericFeature)}
    if sample.X is None or len(sample.X) < MIN_ROWS or not (indices and sample.weights.any()):
        return []
    span = slice(None, None, 1 + len(sample.X) * len(indices) // MAX_CELLS)
    X, vectors = (
        sample.X[span],
        (sample.y[span], sample.weights[span], sample.offset[span], np.empty(0)),
    )
    loss = WorkingLoss(
        build_loss(options, class_count), InMemoryDataset.from_vectors(X, vectors), class_count
    )
    if loss.conversion.score != 1 or options.class_weight:  # the fit is not that loss's optimum
        return []
    scores = params[:, :-1] @ X.T + params[:, -1:]
    outputs = range(min(len(scores), MAX_OUTPUTS))
    sums = [loss.fix_output(scores, k).compute_derivatives(scores[k]) for k in outputs]
    sums = [(g - h * (g.sum() / h.sum()), h) for g, h in sums]
    variation = sum(g @ g / h.mean() for g, h in sums)
    if variation <= 1e-20 * sum(h @ scores[k] ** 2 for k, (_, h) in enumerate(sums)):
        return []
    gains = {name: _test_column(X[:, j], sums) / variation for name, j in indices.items()}
    names = sorted((name for name in gains if gains[name]), key=lambda name: -gains[name])
    return names if sum(gains.values()) >= MIN_EXPLAINED_FRACTION else []


def _test_column(values: Array, derivatives: list[tuple[Array, Array]]) -> float:
    """Return the variation that a step function explains, or 0 if that may be chance."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < 3:
        return 0.0
    ranks = np.minimum(counts, counts[counts < counts.max()].sum() // BIN_COUNT + 1).cumsum()
    bins = ((ranks - 1) * BIN_COUNT // ranks[-1])[codes]
    gain = statistic = degrees = 0.0
    for g, h in derivatives:
        sums, curvatures, squares = (np.bincount(bins, x) for x in (g, h, g * g))
        gain += np.sum(sums**2 / (curvatures + h.mean()))
        # The larger variance guards against both uneven noise and bins without a rare event.
        statistic += np.sum(
            sums**2 / np.maximum(squares, (curvatures + h.mean()) * (g @ g / h.sum()))
        )
        degrees += np.count_nonzero(curvatures)
    return float(gain) if statistic > degrees + MIN_SIGNIFICANCE * (2 * degrees) ** 0.5 else 0.0
