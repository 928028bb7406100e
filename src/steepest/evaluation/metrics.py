"""The metrics of a linear model, from the scores of blocks of rows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from steepest.datasets.partitions import Partitions
from steepest.evaluation.ranking import compute_areas
from steepest.evaluation.regression import RegressionErrorSums, compute_row_errors
from steepest.evaluation.scores import ScoredRows, sum_blocks
from steepest.kernels.rows import Array
from steepest.linear.prediction import (
    apply_inverse_link,
    compute_log_probabilities,
    compute_probabilities,
    predict_class_indices,
)
from steepest.linear.problem import count_outputs
from steepest.options.losses import LOSS_REGISTRY

type Metrics = dict[str, float | None]


class Scorer(NamedTuple):
    """Turns scores into decisions and metrics. A metric that the rows do not define is `None`.

    With more than two classes and no `positive_index`, a class's metrics are averaged over them.
    """

    loss: str
    class_count: int
    one_versus_rest: bool = False
    loss_parameter: float | None = None  # the quantile, or the Tweedie power
    positive_index: int | None = None
    threshold: float | None = None  # of `compute_decision_values`

    @property
    def output_count(self) -> int:
        return count_outputs(self.class_count)

    @property
    def has_probabilities(self) -> bool:
        return bool(self.class_count) and LOSS_REGISTRY[self.loss].has_probabilities

    def compute_decision_values(self, scores: Array) -> Array:
        """Return the probability of the second of two classes, or its score if there is none."""
        if self.has_probabilities:
            return compute_probabilities(self.loss, scores, n_jobs=1)[:, 1]
        return scores[:, 0]

    def predict_indices(self, scores: Array) -> Array:
        if self.threshold is None:
            return predict_class_indices(scores)
        return (self.compute_decision_values(scores) >= self.threshold).view(np.uint8)

    def compute_metrics(self, blocks: Partitions[ScoredRows]) -> Metrics:
        """Return the metrics that need one pass. An unseen label counts only in the accuracies."""
        with np.errstate(all="ignore"):
            if self.class_count:
                return _mark_undefined(self._compute_class_metrics(blocks))
            squares, weight, names, sums = sum_blocks(blocks, self._sum_errors)
            means = dict(zip(dict.fromkeys(names), sums / weight, strict=True))
            return _mark_undefined({"r2": squares.r2, "rmse": squares.rmse} | means)

    def compute_ranking_metrics(self, blocks: Partitions[ScoredRows]) -> Metrics:
        """Return the ROC area and the average precision, of one class against the rest."""
        areas = compute_areas(blocks.map_partitions(self.prepare_ranking), self.output_count)
        if self.output_count > 1 and self.positive_index is not None:
            areas = areas[:, [self.positive_index]]
        areas = areas[:, np.isfinite(areas[0])]
        auc, average_precision = areas.mean(axis=1).tolist() if areas.size else (None, None)
        return {"auc": auc, "average_precision": average_precision}

    def compute_confusion(self, blocks: Partitions[ScoredRows]) -> Array:
        """Count the rows by actual (first axis) and predicted class."""
        size = self.class_count

        def count_pairs(block: ScoredRows) -> list[Array]:
            pairs = (block.y * size + self.predict_indices(block.scores))[block.y >= 0]
            return [np.bincount(pairs, minlength=size**2).reshape(size, size)]

        return np.asarray(sum_blocks(blocks, count_pairs)[0])

    def prepare_ranking(self, block: ScoredRows) -> ScoredRows:
        """Replace `y` by each row's positive output or -1, and the scores by those that rank."""
        y, scores, weights = block
        if self.output_count > 1 and self.has_probabilities:
            scores = compute_log_probabilities(self.loss, scores, self.one_versus_rest)
        outputs = y if self.output_count > 1 else np.where(y == 1, 0, -1)
        return ScoredRows(outputs, scores, weights * (y >= 0))

    def _sum_errors(self, block: ScoredRows) -> list[object]:
        y, scores, weights = block
        power = {"poisson": 1.0, "gamma": 2.0, "tweedie": self.loss_parameter}.get(self.loss)
        quantile = self.loss_parameter if self.loss == "quantile" else None
        with np.errstate(all="ignore"):
            predictions = apply_inverse_link(self.loss, scores)
            terms = compute_row_errors(y, predictions, power, quantile)
            sums = np.array([weights @ values for values in terms.values()])
            squares = RegressionErrorSums.from_predictions(y, predictions, weights)
        return [squares, weights.sum(), list(terms), sums]

    def _compute_class_metrics(self, blocks: Partitions[ScoredRows]) -> dict[str, float]:
        weight, (actual, predicted, correct), *losses = sum_blocks(blocks, self._sum_class_terms)
        metrics = {"accuracy": correct.sum() / weight, "baseline_accuracy": actual.max() / weight}
        if losses:
            metrics["log_loss"], metrics["brier"] = losses[0] / actual.sum()
        ratios = np.array(
            [correct / predicted, correct / actual, 2 * correct / (actual + predicted)]
        )
        index = 1 if self.class_count == 2 else self.positive_index
        if index is None:
            values = np.nan_to_num(ratios[:, actual + predicted > 0]).mean(axis=1)
        else:
            values = ratios[:, index]
        return metrics | dict(zip(("precision", "recall", "f1"), values, strict=True))

    def _sum_class_terms(self, block: ScoredRows) -> list[object]:
        """Sum the weight; each class's actual, predicted and correct weight; and any losses."""
        y, scores, all_weights = block
        y, weights, predicted = (
            np.maximum(y, 0),
            all_weights * (y >= 0),
            self.predict_indices(scores),
        )
        columns = (y, weights), (predicted, weights), (y, weights * (predicted == y))
        counts = np.array([np.bincount(x, w, self.class_count) for x, w in columns], np.float64)
        if not self.has_probabilities:
            return [all_weights.sum(), counts]
        probabilities = compute_probabilities(self.loss, scores, self.one_versus_rest)
        likelihoods = probabilities[np.arange(len(y)), y]
        log_loss = -weights @ np.log(np.maximum(likelihoods, np.finfo(float).eps))
        probabilities[np.arange(len(y)), y] -= 1
        brier = weights @ np.einsum("ij,ij->i", probabilities, probabilities)
        return [
            all_weights.sum(),
            counts,
            np.array([log_loss, brier / (1 + (self.class_count == 2))]),
        ]


def _mark_undefined(values: Mapping[str, float]) -> Metrics:
    return {name: float(value) if math.isfinite(value) else None for name, value in values.items()}
