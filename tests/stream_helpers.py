"""Helpers for the tests of `partial_fit`."""

import numpy as np

from steepest import SGDClassifier


def fit_chunks(model, X, y, chunk_size, weights=None):
    classes = {"classes": np.unique(y)} if isinstance(model, SGDClassifier) else {}
    if hasattr(model, "classes_"):
        classes = {}
    for start in range(0, len(y), chunk_size):
        rows = slice(start, start + chunk_size)
        chunk_weights = None if weights is None else weights[rows]
        model.partial_fit(X[rows], y[rows], sample_weight=chunk_weights, **classes)
    return model


def stack_params(model):
    return np.r_[model.coef_.ravel(), model.intercept_]
