"""Metrics over partitions and blocks, against scikit-learn's on all rows at once."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as reference

from steepest import SGDClassifier
from steepest.datasets.partitions import INLINE_EXECUTOR, Partitions
from steepest.evaluation.metrics import Scorer
from steepest.evaluation.scores import ScoredBatch, split_blocks
from steepest.evaluation.threshold import choose_threshold
from steepest.linear import prediction
from steepest.options.tables import parse_threshold_goal


def make_blocks(X, y, weights, params, partition_count, max_resident_bytes):
    executor = SimpleNamespace(
        run_tasks=INLINE_EXECUTOR.run_tasks, max_resident_bytes=max_resident_bytes
    )
    batches = (
        ScoredBatch.from_rows(X[rows], None, y[rows], weights[rows], params, 1)
        for rows in np.array_split(np.arange(len(y)), partition_count)
    )
    return split_blocks(Partitions.from_values(executor, batches), len(params))


@pytest.mark.parametrize("seed", range(12))
def test_class_metrics_match_for_any_partitions_blocks_and_ties(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(prediction, "MAX_BLOCK_SCORES", rng.choice([50, 10**6]))
    class_count = [2, 3, 6][seed % 3]
    X, y = rng.integers(3, size=(300, 2)).astype(float), rng.integers(class_count, size=300)
    weights, params = rng.uniform(0.1, 2, 300), rng.normal(size=(class_count, 3))
    params = params[:1] if class_count == 2 else params
    blocks = make_blocks(X, y, weights, params, rng.integers(1, 9), rng.choice([5000, 10**9]))
    scores = (X[:, None] * params[:, :2]).sum(axis=2) + params[:, 2]
    probabilities = expit(np.c_[-scores, scores]) if class_count == 2 else softmax(scores, axis=1)
    positive = 1 if class_count == 2 else rng.choice([None, 0])
    threshold = 0.3 if class_count == 2 and seed % 2 else None
    scorer = Scorer("log_loss", class_count, positive_index=positive, threshold=threshold)
    predictions = probabilities[:, 1] >= threshold if threshold else probabilities.argmax(axis=1)
    labels, weighted = (
        range(class_count) if positive is None else [positive],
        {"sample_weight": weights},
    )
    *ratios, _ = reference.precision_recall_fscore_support(
        y, predictions, labels=labels, average="macro", zero_division=0, **weighted
    )
    expected = dict(zip(["precision", "recall", "f1"], ratios, strict=True)) | {
        "accuracy": reference.accuracy_score(y, predictions, **weighted),
        "baseline_accuracy": np.bincount(y, weights).max() / weights.sum(),
        "log_loss": reference.log_loss(y, probabilities, **weighted),
        "brier": reference.brier_score_loss(y, probabilities, **weighted),
    }
    if positive is not None and not (predictions == positive).any():
        expected["precision"] = None
    assert scorer.compute_metrics(blocks) == pytest.approx(expected)
    assert (scorer.compute_confusion(blocks) == reference.confusion_matrix(y, predictions)).all()
    areas = {"auc": reference.roc_auc_score, "average_precision": reference.average_precision_score}
    assert scorer.compute_ranking_metrics(blocks) == pytest.approx(
        {
            name: np.mean([compute_area(y == k, probabilities[:, k], **weighted) for k in labels])
            for name, compute_area in areas.items()
        }
    )


@pytest.mark.parametrize(
    ("loss", "parameter", "power"),
    [("poisson", None, 1), ("gamma", None, 2), ("tweedie", 1.3, 1.3), ("quantile", 0.8, None)],
)
def test_regression_metrics_include_the_metric_of_the_loss(loss, parameter, power):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(200, 1)), rng.uniform(0.1, 2, 200)
    y = rng.poisson(1.5, 200) + 0.5 * (loss == "gamma")
    predictions = np.exp(0.2 * X[:, 0] + 0.5) if power else 0.2 * X[:, 0] + 0.5
    arguments, weighted = (y, predictions), {"sample_weight": weights}
    expected = {
        "r2": reference.r2_score(*arguments, **weighted),
        "rmse": reference.root_mean_squared_error(*arguments, **weighted),
        "mae": reference.mean_absolute_error(*arguments, **weighted),
        "bias": np.average(predictions - y, weights=weights),
    }
    if power:
        expected["deviance"] = reference.mean_tweedie_deviance(*arguments, power=power, **weighted)
    else:
        expected["pinball_loss"] = reference.mean_pinball_loss(*arguments, alpha=0.8, **weighted)
        expected["coverage"] = np.average(y <= predictions, weights=weights)
    blocks = make_blocks(X, y, weights, np.array([[0.2, 0.5]]), 3, 10**9)
    assert Scorer(loss, 0, False, parameter).compute_metrics(blocks) == pytest.approx(expected)


@pytest.mark.parametrize("goal", ["f1", "recall=0.8", "recall=1", "precision=0.6"])
@pytest.mark.parametrize("seed", range(4))
def test_chosen_threshold_is_the_best_point_of_the_precision_recall_curve(goal, seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=200).round(1 + seed), rng.integers(1, 4, 200).astype(float)
    y, goal = (2 * x + rng.logistic(size=200) > 1).astype(int), parse_threshold_goal(goal)
    blocks = make_blocks(x[:, None], y, weights, np.array([[1.0, 0.0]]), 4, [9000, 10**9][seed % 2])
    scorer = Scorer(["log_loss", "hinge"][seed // 2], 2)
    threshold = choose_threshold(scorer, blocks, goal)
    actual = scorer._replace(threshold=threshold).compute_metrics(blocks)
    precision, recall, _ = reference.precision_recall_curve(y, x, sample_weight=weights)
    curves = {
        "precision": precision,
        "recall": recall,
        "f1": 2 * precision * recall / (precision + recall + 1e-300),
    }
    maximized = {"f1": "f1", "recall": "precision", "precision": "recall"}[goal.metric]
    assert actual[goal.metric] >= goal.minimum - 1e-12
    assert actual[maximized] == pytest.approx(
        curves[maximized][curves[goal.metric] >= goal.minimum].max()
    )


def test_no_matrix_of_rows_by_classes_is_allocated(monkeypatch):
    monkeypatch.setattr(prediction, "MAX_BLOCK_SCORES", 2**15)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20_000, 2)), rng.integers(60, size=20_000)
    blocks = make_blocks(X, y, np.ones(len(y)), rng.normal(size=(60, 3)), 1, 10**9)
    scorer = Scorer("log_loss", 60, False)
    scorer.compute_metrics(blocks)  # compiles
    tracemalloc.start()
    (
        scorer.compute_metrics(blocks),
        scorer.compute_confusion(blocks),
        scorer.compute_ranking_metrics(blocks),
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(y) * 60 * 8 / 3


def test_cross_validated_losses_do_not_depend_on_the_block_size(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2)), rng.integers(4, size=200)
    model = SGDClassifier("log_loss", alpha=[1.0, 0.01], cv=3, random_state=0)
    expected = model.fit(X, y).path_.cv_losses
    monkeypatch.setattr(prediction, "MAX_BLOCK_SCORES", 100)
    assert model.fit(X, y).path_.cv_losses == pytest.approx(expected)
