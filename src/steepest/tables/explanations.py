"""The columns that `steepest predict --explain` adds."""

import numpy as np
import pyarrow as pa

from steepest.features.encoder import Encoder
from steepest.formatting import format_count
from steepest.kernels.rows import Array
from steepest.readers.chunk import TableChunk
from steepest.tables.contributions import PartLayout, compute_reference_parts
from steepest.tables.evaluator import encode_inputs
from steepest.tables.model import EncodedModel, OutputColumns, TableModel


class Explainer:
    """Names the `count` parts of each row's score that are furthest from the average row's.

    With more than two classes, the score is that of the row's predicted class.
    """

    def __init__(self, model: EncodedModel, count: int, notes: list[str]) -> None:
        if not isinstance(model, TableModel):
            raise ValueError("--explain splits a linear model's score, and clusters have none.")
        self.model, self.layout = model, PartLayout(model.encoding)
        offset_name = " + ".join(filter(None, [model.offset, model.exposure]))
        names = self.layout.names + [offset_name] * model.has_offset
        self.names, self.count = pa.array(names), min(count, len(names))
        if count > len(names):
            notes.append(
                f"--explain {count}: the score has only {format_count(len(names), 'part')}."
            )
        if (effect_means := model.mean_parts) is None:
            effect_means = compute_reference_parts(model.encoding, model.params)
            notes.append(
                "The model has no record of its average training row, so --explain compares with"
                " baseline levels, and with each number's training mean, or else 0."
            )
        part_indices = np.append(self.layout.effect_parts, len(self.layout.names))
        means = np.array([np.bincount(part_indices, values) for values in effect_means])
        self.means = means[:, : len(names)]

    def compute_outputs(self, chunk: TableChunk, encoder: Encoder) -> OutputColumns:
        """Return the model's outputs, and then the name and the change of each ranked part."""
        model = self.model
        X, offset = encode_inputs(chunk, encoder, model.offset, model.exposure)
        scores = model.score_matrix(X, offset, chunk.options.threads)
        outputs = model.convert_to_outputs(scores, chunk.options.threads)
        classes = scores.argmax(axis=1) if scores.shape[1] > 1 else 0
        changes = self.layout.compute_parts(X, model.params[:, :-1], classes)
        changes = np.column_stack([changes, offset]) if model.has_offset else changes
        changes -= self.means[classes]
        for rank, (indices, values) in enumerate(_rank_changes(changes, self.count), start=1):
            outputs[f"reason_{rank}"] = pa.DictionaryArray.from_arrays(indices, self.names)
            outputs[f"contribution_{rank}"] = values
        return outputs


def _rank_changes(changes: Array, count: int) -> list[tuple[Array, Array]]:
    """Return each row's index and value of the largest magnitude, then of the next, and so on."""
    magnitudes, starts, ranked = np.abs(changes), np.arange(len(changes)) * changes.shape[1], []
    for _ in range(count):
        indices = magnitudes.argmax(axis=1)
        magnitudes.put(positions := starts + indices, -1)
        ranked.append((indices, changes.take(positions)))
    return ranked
