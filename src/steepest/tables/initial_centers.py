"""`init` of `cluster_table`: centres from a table, in the file's units."""

from dataclasses import replace

import numpy as np

from steepest.datasets.matrix import wrap_matrix
from steepest.errors import OptionError, OptionName
from steepest.features.encoder import Encoder, Encoding
from steepest.kernels.rows import Array
from steepest.options.reading import ReadOptions
from steepest.readers.names import prefix_errors
from steepest.readers.sources import Source, open_source


def read_initial_centers(
    init: Source | Array, encoding: Encoding, options: ReadOptions, notes: list[str]
) -> Array:
    """Encode a table that has the clustered columns, or validate an array of their terms."""
    option, term_count = OptionName("init"), len(encoding.terms)
    if isinstance(init, list | tuple) and all(isinstance(row, list | tuple) for row in init):
        init = np.array(init, float)
    if isinstance(init, np.ndarray):
        if init.ndim != 2 or init.shape[1] != term_count or not np.isfinite(init).all():
            raise OptionError(t"{option} must have {term_count} finite numbers for each centre.")
        centers = init.astype(float)
    else:
        # The options for the layout of the data's file do not apply to this one.
        options = replace(ReadOptions(), missing=options.missing, date_order=options.date_order)
        encoder, blocks = Encoder(encoding), []
        with open_source(init, encoding.derive_read_options(options)) as source:
            for chunk in source.iter_chunks([]):
                with prefix_errors(f"--init {chunk.source}".strip()):
                    blocks.append(np.array(wrap_matrix(encoder.encode_chunk(chunk)).to_dense()))
        messages = *encoder.get_warnings(), *encoder.get_imputation_notes()
        notes += (f"--init: {message}" for message in messages)
        centers = np.vstack(blocks)
    if not len(centers):
        raise OptionError(t"{option} has no rows.")
    return centers
