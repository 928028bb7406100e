"""Scores, predictions and probabilities of a fitted linear model."""

import math
import sys

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import MIN_TASK_COST, MatrixLike, as_kernel_rows, as_vector
from steepest.datasets.threads import map_ordered, split_range
from steepest.datasets.validation import raise_invalid_entry
from steepest.kernels.passes import compute_finite_scores, write_probabilities
from steepest.kernels.rows import Array
from steepest.kernels.vectors import LANES
from steepest.options.losses import LOSS_REGISTRY

MAX_BLOCK_SCORES = 2**20
MAX_DIRECT_PRODUCTS = 2**10  # NumPy computes this many in less time than it takes to call a kernel
ZERO = np.zeros(())  # a comparison with a Python number takes twice as long on one row


def get_max_block_rows(output_count: int) -> int:
    """Return the number of rows whose scores may be in memory at once."""
    return MAX_BLOCK_SCORES // output_count + 1 if output_count > 2 else sys.maxsize


def compute_scores(
    X: MatrixLike, params: Array, offset: Array | None = None, n_jobs: int | None = None
) -> Array:
    """Return X @ coef.T + intercept + offset, where `params` has the intercept last."""
    return compute_linear_scores(X, params[:, :-1], params[:, -1], offset, n_jobs)


def compute_linear_scores(
    X: MatrixLike, coef: Array, intercept: Array, offset: Array | None, n_jobs: int | None
) -> Array:
    offset = as_vector(offset)
    if isinstance(X, np.ndarray):
        if X.size * len(coef) <= MAX_DIRECT_PRODUCTS and math.isfinite(np.vdot(X, X)):
            scores: Array = X.dot(coef.T) + intercept[None]
            return scores + offset[:, None] if len(offset) else scores
        unpadded, coef = coef, np.zeros((len(coef), coef.shape[1] + -coef.shape[1] % LANES))
        coef[:, : unpadded.shape[1]] = unpadded
    else:  # sparse rows read single coefficients, so a large model needs no padded copy
        coef = np.ascontiguousarray(coef)
    intercept, out = intercept.copy(), np.empty((X.shape[0], len(coef)))
    if X.size < MIN_TASK_COST:
        is_finite = compute_finite_scores(as_kernel_rows(X), offset, coef, intercept, out.ravel())
    else:
        dataset, results = InMemoryDataset(X, offset=offset), list[bool]()

        def score_range(span: slice) -> bool:
            rows, _, _, offset = dataset.get_block(span)
            return bool(compute_finite_scores(rows, offset, coef, intercept, out[span].ravel()))

        map_ordered(score_range, dataset.split_rows(len(coef)), results.append, n_jobs)
        is_finite = all(results)
    if not is_finite:  # NaN and infinity survive multiplication by 0, so X needs no separate check
        raise_invalid_entry(X)
    return out


def apply_inverse_link(loss: str, scores: Array) -> Array:
    return np.exp(scores[:, 0]) if LOSS_REGISTRY[loss].has_log_link else scores[:, 0]


def predict_class_indices(scores: Array, n_jobs: int | None = 1) -> Array:
    if scores.shape[1] == 1:
        return (scores.ravel() > ZERO).view(np.uint8)
    out = np.empty(len(scores), np.intp)
    spans = split_range(len(scores), 1 + scores.size // MIN_TASK_COST)
    map_ordered(lambda span: scores[span].argmax(axis=1, out=out[span]), spans, id, n_jobs)
    return out


def compute_probabilities(
    loss: str, scores: Array, one_versus_rest: bool = False, n_jobs: int | None = None
) -> Array:
    """Return the shape (row_count, class_count), for `log_loss` or `modified_huber`."""
    if loss == "modified_huber":  # Zadrozny and Elkan (2002)
        out: Array = (np.clip(scores, -1, 1) + 1) / 2
        if scores.shape[1] == 1:
            return np.hstack([1 - out, out])
        out[~out.any(axis=1)] = 1
        return np.asarray(out / out.sum(axis=1, keepdims=True))
    logits, class_count = _compute_logits(scores, one_versus_rest), max(scores.shape[1], 2)
    out = np.empty((len(logits), class_count))

    def write_range(span: slice) -> None:
        write_probabilities(logits[span].reshape(-1), class_count, out[span].reshape(-1))

    map_ordered(write_range, split_range(len(out), 1 + out.size // MIN_TASK_COST), id, n_jobs)
    return out


def _compute_logits(scores: Array, one_versus_rest: bool) -> Array:
    """One-versus-rest probabilities are normalised sigmoids: the softmax of the log-sigmoids."""
    return -np.logaddexp(0, -scores) if one_versus_rest and scores.shape[1] > 1 else scores


def compute_log_probabilities(loss: str, scores: Array, one_versus_rest: bool = False) -> Array:
    if loss == "modified_huber":
        with np.errstate(divide="ignore"):
            return np.log(compute_probabilities(loss, scores))
    logits = _compute_logits(scores, one_versus_rest)
    if scores.shape[1] == 1:
        logits = np.hstack([np.zeros_like(scores), scores])
    rows, top = np.arange(len(logits)), logits.argmax(axis=1)
    logits = logits - logits[rows, top, None]
    odds = np.exp(logits)
    odds[rows, top] = 0  # log1p adds the top class's 1, and keeps the precision of small odds
    return np.asarray(logits - np.log1p(odds.sum(axis=1, keepdims=True)))
