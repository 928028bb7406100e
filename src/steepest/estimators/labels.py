"""Encoding of class labels as indices."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import type_of_target

from steepest.kernels.rows import Array

LABEL_SAMPLE_SIZE = 1000


def encode_labels(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes and each row's class index, without sorting all of `y`."""
    classes = find_classes(y[:: max(1, len(y) // LABEL_SAMPLE_SIZE)])
    indices, unknown_mask = _match_labels(classes, y)
    if unknown_mask.any():
        classes = find_classes(np.concatenate([classes, y[unknown_mask]]))
        indices = _match_labels(classes, y)[0]
    return classes, indices


def find_classes(labels: Array) -> Array:
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError(f"y contains {'NaN' if np.isnan(labels).any() else 'infinity'}.")
    try:
        classes = np.unique(labels)
    except TypeError as error:
        raise ValueError("y has missing labels, or mixes text with numbers.") from error
    if classes.dtype.kind not in "biuU":
        kind = type_of_target(np.repeat(classes, 3), input_name="y")
        if kind not in ("binary", "multiclass"):
            raise ValueError(f"Unknown label type: {kind}. A classifier needs discrete classes.")
    return classes


def check_class_count(classes: Array) -> Array:
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least two classes, but got {len(classes)} class:"
            f" {classes.tolist()}."
        )
    return classes


def resolve_stream_classes(known: Array | None, classes: ArrayLike | None) -> Array:
    """Return the classes of `partial_fit`, whose first call sets them."""
    if known is None:
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return check_class_count(find_classes(np.asarray(classes)))
    if classes is not None and set(np.asarray(classes).tolist()) != set(known.tolist()):
        raise ValueError(f"classes={classes!r} is not the same as on the last call: {known!r}.")
    return known


def get_class_indices(classes: Array, y: Array) -> Array:
    """Return the index of each label in `classes`. An unknown label is an error."""
    if len(y) == 1 and (label := y.item()) in (labels := classes.tolist()):
        return np.array([labels.index(label)])
    indices, unknown_mask = _match_labels(classes, y)
    if unknown_mask.any():
        label = y[unknown_mask][:1].item()
        raise ValueError(f"y has the label {label!r}, which is not one of {classes.tolist()}.")
    return indices


def _match_labels(classes: Array, y: Array) -> tuple[Array, Array]:
    """Return the index of each label in `classes`, and a mask of the labels that are absent."""
    if len(classes) == 2 or (y.dtype == object and len(classes) > 2):
        masks = [np.asarray(y == label) for label in classes]
        indices = sum((index * mask for index, mask in enumerate(masks[2:], 2)), 1 * masks[1])
        return indices, ~np.logical_or.reduce(masks)
    indices = np.minimum(classes.searchsorted(y), len(classes) - 1)
    return indices, classes[indices] != y
