"""The choice of a two-class model's decision threshold, from held-out scores."""

import numpy as np

from steepest.datasets.partitions import Partitions
from steepest.errors import OptionError, OptionName
from steepest.evaluation.metrics import Scorer
from steepest.evaluation.ranking import iter_operating_points
from steepest.evaluation.scores import ScoredRows
from steepest.options.tables import ThresholdGoal

ROUNDING_ERROR = 1e-12  # of a ratio of summed weights


def choose_threshold(scorer: Scorer, blocks: Partitions[ScoredRows], goal: ThresholdGoal) -> float:
    """Maximise F1, or recall at the minimum precision, or precision at the minimum recall."""

    def prepare_block(block: ScoredRows) -> ScoredRows:
        values = scorer.compute_decision_values(block.scores)
        return scorer.prepare_ranking(block)._replace(scores=values[:, None])

    maximized = {"f1": "f1", "precision": "recall", "recall": "precision"}[goal.metric]
    blocks, candidates, highest = blocks.map_partitions(prepare_block), [], 0.0
    for points in iter_operating_points(blocks, 1):
        constrained, objective = getattr(points, goal.metric), getattr(points, maximized)
        highest = max(highest, constrained.max())
        if len(feasible := np.flatnonzero(constrained >= goal.minimum - ROUNDING_ERROR)):
            best = feasible[objective[feasible].argmax()]
            candidates.append((objective[best], -points.thresholds[best]))
    if not candidates:
        raise OptionError(
            t"{OptionName('threshold', str(goal))} cannot be reached: the highest held-out"
            t" {goal.metric} is {highest:.3f}."
        )
    upper = -max(candidates)[1]
    lower_values = blocks.map_partitions(
        lambda block: block.scores.max(initial=-np.inf, where=block.scores < upper)
    )
    return _round_between(max(lower_values.gather_results()), upper)


def _round_between(lower: float, upper: float) -> float:
    """Return a number of few digits in (lower, upper], near the middle."""
    if lower == -np.inf:
        lower = upper - (abs(upper) or 1.0)
    rounded = (float(f"{(lower + upper) / 2:.{digits}g}") for digits in range(2, 18))
    return next((value for value in rounded if lower < value <= upper), float(upper))
