"""The model that assigns a table's rows to clusters."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steepest.datasets.matrix import wrap_matrix
from steepest.features.encoder import Encoder
from steepest.kernels.rows import Array
from steepest.kmeans.assignment import find_nearest_centers
from steepest.readers.chunk import TableChunk
from steepest.readers.sources import Source
from steepest.tables.model import DISTANCE, PREDICTION, EncodedModel, OutputColumns


@dataclass(frozen=True, eq=False)
class ClusterModel(EncodedModel):
    """Assigns a row to the nearest of `scaled_centres`, after dividing its terms by `scale`.

    Attributes
    ----------
    terms : list of str
        A column's name, "column=level" for every level of a category, or "column:word".
    centres : ndarray of shape (k, terms)
        Each cluster's mean in the file's units. For a level, that is its fraction of the cluster.
    metric : str
        "euclidean" or "cosine".
    """

    centres: Array = field(repr=False)
    scaled_centres: Array = field(repr=False)
    scale: Array = field(repr=False)
    metric: str

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.centres)

    def compute_distances(self, source: Source, **options: Any) -> Array:
        """Return each row's Euclidean distance, or 1 - cos, to its centre, on the scaled terms."""
        return self._collect_rows(
            source, options, lambda chunk, encoder: self.compute_outputs(chunk, encoder)[DISTANCE]
        )

    def compute_outputs(self, chunk: TableChunk, encoder: Encoder) -> OutputColumns:
        """Return each row's cluster."""
        X = wrap_matrix(encoder.encode_chunk(chunk)).divide_columns(self.scale)
        if not chunk.row_count:
            return {PREDICTION: np.empty(0, np.int64), DISTANCE: np.empty(0)}
        labels, distances = find_nearest_centers(
            X, self.scaled_centres, self.metric, chunk.options.threads
        )
        distances = distances if self.metric == "cosine" else np.sqrt(distances)
        return {PREDICTION: labels.astype(np.int64), DISTANCE: distances}
