"""The options of a k-means fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from steepest.options.domains import BOOLEAN, Choice, Integer, Number, Predicate
from steepest.options.linear import LinearOptions
from steepest.options.schema import Flag, OptionRecord, declare_option, reuse_option

MAX_CLUSTERS = 2**24  # the nearest-centre kernel stores labels as float32
INIT_NAMES = "k-means++", "random"
METRIC_NAMES = "euclidean", "cosine"


@dataclass(frozen=True, eq=False)
class KMeansOptions(OptionRecord):
    """A callable `init` maps the seeding sample to the initial centres."""

    n_clusters: int = declare_option(
        8, Integer(1, MAX_CLUSTERS), "The number of clusters.", Flag("K", "k")
    )
    metric: str = declare_option(
        "euclidean",
        Choice(*METRIC_NAMES),
        "The distance. With cosine it is 1 - cos, and centres have unit norm.",
        Flag("NAME"),
    )
    solver: str = declare_option(
        "auto",
        Choice("auto", "minibatch"),
        "The algorithm. minibatch is Sculley's as published: a fixed batch size, and no swaps.",
        Flag("NAME"),
    )
    init: str | Callable[[Any], Any] = declare_option(
        "k-means++",
        Choice(*INIT_NAMES) | Predicate("an array of centres or a function", callable),
        "The seeding. A function is called as init(X, n_clusters, random_state=...) on a sample.",
    )
    n_init: int | str = declare_option(
        "auto",
        Integer() | Choice("auto"),
        "The number of whole fits to compare. With auto, up to 16 clusters are restarted on"
        " samples while that is cheap.",
        Flag("N"),
    )
    init_size: int | None = declare_option(
        None, Integer(), "The rows in the sample for seeding and swaps."
    )
    batch_size: int | None = declare_option(
        None,
        Integer(),
        "The rows in the first batch after the seeding, after which batches double. With"
        " {solver} minibatch, the rows in every batch, by default 1,024.",
        Flag("N"),
    )
    max_iter: int = declare_option(
        100, Integer(), "The maximum number of passes over the rows.", Flag("N", "epochs")
    )
    tol: float = declare_option(
        0.0,
        Number(),
        "Also stop when the centres' squared movement is below this fraction of the mean column"
        " variance.",
    )
    max_no_improvement: int | None = declare_option(
        10,
        Integer(0) | Choice(None),
        "Also stop after this many consecutive steps that do not lower the inertia.",
    )
    reassignment_ratio: float = declare_option(
        0.01,
        Number(),
        "A centre given by {init}, or any centre in partial_fit, may be reassigned only if it has"
        " less"
        " than this fraction of the largest cluster's weight. With 0 no centre is reassigned.",
    )
    compute_labels: bool = declare_option(
        True, BOOLEAN, "Compute labels_ and the exact inertia_, which is otherwise an estimate."
    )
    seed: int = reuse_option(LinearOptions, "seed")
    n_jobs: int | None = reuse_option(LinearOptions, "n_jobs")
    verbose: int = declare_option(0, Number(), "Print a line for each step.")
    search_effort: int = 1  # multiplies the first sample and the required matches of n_init="auto"

    @property
    def uses_builtin_init(self) -> bool:
        return not callable(self.init)
