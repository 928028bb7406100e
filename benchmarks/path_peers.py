"""Lasso paths of the peers in the NumPy 1 subprocess. This module must run on Python 3.12."""

import os
from types import SimpleNamespace

import numpy as np


def build_adelie_job(tol, arrays):
    import adelie

    X, y, alphas = np.asfortranarray(arrays[0]), *map(np.array, arrays[1:])
    options = {"early_exit": False, "progress_bar": False, "n_threads": os.cpu_count()}
    return lambda: adelie.grpnet(X, adelie.glm.gaussian(y), lmda_path=alphas, tol=tol, **options)


def build_celer_job(tol, arrays):
    from celer import celer_path

    X, y, alphas = np.asfortranarray(arrays[0]), *map(np.array, arrays[1:])
    return lambda: celer_path(X, y, "lasso", alphas=alphas, tol=tol, prune=True)


def export_path(result):
    if result is None:  # from a repeated timing
        return None
    coefs = result[1].T if isinstance(result, tuple) else result.betas.toarray()
    return SimpleNamespace(coefs=coefs.tolist())


def load_arrays(*lists):
    """Arrays are sent as lists, since NumPy 1 cannot unpickle those of NumPy 2."""
    return [np.array(values) for values in lists]
