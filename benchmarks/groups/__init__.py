"""The benchmark cases, one module per group.

Each module's `list_cases(data)` takes a `DataFactory` and yields `(name, case)` pairs. `case()` is
a generator. It prepares its inputs and yields Steepest's job, a callable without arguments; a
baseline comparison stops there. It then takes its measurements and yields its table rows: each a
`Comparison`, or a tuple of cells if the module defines its own `HEADER`.
"""

import re
from importlib import import_module

DOCUMENTED_GROUPS = {
    "linear": "Linear models",
    "shapes": "Other shapes, penalties and losses",
    "classifiers": "Many classes, on embeddings and text",
    "frames": "Frames of categories",
    "selection": "Choosing the penalty",
    "public": "Public datasets",
    "sgd": "Textbook SGD",
    "streaming": "Streams and predictions",
    "serving": "Serving",
    "progressive": "Accuracy on streams",
    "kmeans": "k-means",
    "clusters": "k-means with thousands of centres",
    "functions": "Functions",
    "processes": "Whole processes",
    "dask": "Dask",
    "memory": "Larger than memory",
    "hardware": "Against the hardware's limits",
}
GROUPS = [*DOCUMENTED_GROUPS, "startup"]
GROUPS_WITHOUT_PEERS = "memory", "hardware", "startup"
# The `linear` group and every goal above 2x, plus small inputs and files, where overhead dominates.
HEADLINE_PATTERNS = {
    "linear": "",
    "shapes": "100 x 5$|Logistic, 10k x 10",
    "selection": "Ridge|Lasso|Logistic",
    "public": "adult_train, `fit_table`",
    "sgd": "1M x 20|400k x 90|250k x 60k",
    "streaming": "one row|`predict`, 100 x 20",
    "kmeans": "1M x|100 x 5",
    "processes": "steepest fit",
    "dask": "",
}


def import_group(group):
    return import_module(f"benchmarks.groups.{group}")


def select_cases(group, data, pattern="", headline_only=False):
    """Return the group's cases whose name matches `pattern`, by name."""
    if headline_only and group not in HEADLINE_PATTERNS:
        return {}
    patterns = [pattern, HEADLINE_PATTERNS[group]] if headline_only else [pattern]
    cases = import_group(group).list_cases(data)
    return {name: case for name, case in cases if all(re.search(p, name) for p in patterns)}
