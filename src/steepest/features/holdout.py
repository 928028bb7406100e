"""The split of a table's rows for evaluation: at random, by time, or by group."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from steepest.datasets.partitions import Partitions
from steepest.datasets.splitting import (
    check_holdout_size,
    find_key_boundaries,
    hash_integers,
    select_holdout_rows,
)
from steepest.features.column_statistics import hash_values
from steepest.features.loading import ColumnRoles, ParsedTable
from steepest.features.parsed_chunks import ParsedChunk
from steepest.readers.categorical import fold_case
from steepest.readers.chunk import TableChunk
from steepest.readers.columns import NumericColumn


class RowSplitter(NamedTuple):
    roles: ColumnRoles
    seed: int

    def compute_keys(self, chunk: ParsedChunk) -> np.ndarray:
        """Return each row's time, or a seeded hash of its group. Missing groups are one group."""
        if (name := self.roles.group_column) is not None:
            labels = chunk.get_labels(name)
            hashes = hash_values(fold_case(labels.levels).cast(pa.large_string()))
            return labels.map_levels(hash_integers(hashes, self.seed) / 2.0**64, 0.0)
        if (name := self.roles.time_column) is None:
            return np.empty(0)
        if not isinstance(column := chunk.get_column(name), NumericColumn):
            raise ValueError(f"--time-column needs dates or numbers, but {name!r} holds text.")
        if (missing_mask := np.isnan(column.values)).any():
            location = chunk.table.locate_row(int(missing_mask.argmax()))
            raise ValueError(
                f"{location}, column {name!r}: --time-column needs a value in each row."
            )
        return column.values

    def find_boundary(self, table: ParsedTable, fraction: float) -> float | None:
        """Return the lowest key of the last `fraction` of the rows, if rows have keys."""
        is_grouped = self.roles.group_column is not None
        if (name := self.roles.group_column or self.roles.time_column) is None:
            return None
        keys = table.chunks.map_partitions(self.compute_keys)
        if not len(boundaries := find_key_boundaries(keys, np.array([1 - fraction]))):
            flag = "--group-column" if is_grouped else "--time-column"
            raise ValueError(f"{flag} cannot split the rows, because {name!r} is constant.")
        return float(boundaries[0])

    def split_holdout(
        self, table: ParsedTable, fraction: float, names: Sequence[str]
    ) -> Partitions[TableChunk]:
        """Remove the held-out rows from `table`, and return their columns `names`."""

        def select_rows(is_held_out: bool, chunk: ParsedChunk, first_row: int) -> ParsedChunk:
            if boundary is None:
                holdout_mask = select_holdout_rows(first_row, chunk.row_count, fraction, self.seed)
            else:
                holdout_mask = self.compute_keys(chunk) >= boundary
            return chunk.filter_rows(holdout_mask == is_held_out)

        row_counts = table.chunks.map_partitions(lambda chunk: chunk.row_count).gather_results()
        *first_rows, row_count = np.cumsum([0, *row_counts]).tolist()
        check_holdout_size(row_count, fraction, "holdout")
        boundary, chunks = self.find_boundary(table, fraction), table.chunks
        held_out = chunks.map_partitions(partial(select_rows, True), first_rows).persist_results()
        table.chunks = chunks.map_partitions(partial(select_rows, False), first_rows)
        return held_out.map_partitions(lambda chunk: chunk.select_columns(names))
