"""Gradient descent that needs no tuning, runs fast and shows its work."""

# Every import is lazy, so that the command line starts without scikit-learn or Numba.
lazy import steepest.plot as plot  # noqa: F401
lazy from steepest.errors import DivergenceError
lazy from steepest.estimators.classifier import SGDClassifier
lazy from steepest.estimators.kmeans import MiniBatchKMeans
lazy from steepest.estimators.regressor import SGDRegressor
lazy from steepest.estimators.tables import TableClassifier, TableRegressor
lazy from steepest.exports.writing import export_model
lazy from steepest.functions.optimize import gradient, maximize, minimize
lazy from steepest.optimize.history import Epoch, History
lazy from steepest.persistence.model_files import load, save
lazy from steepest.reports.page import write_report as write_report
lazy from steepest.reports.workbook.writing import write_workbook as write_workbook
lazy from steepest.tables.clustering import cluster_table
lazy from steepest.tables.fitting import fit_table

# `import *` must work without the `report` extra, so the names that need it are omitted.
__all__ = [
    "DivergenceError",
    "Epoch",
    "History",
    "MiniBatchKMeans",
    "SGDClassifier",
    "SGDRegressor",
    "TableClassifier",
    "TableRegressor",
    "cluster_table",
    "export_model",
    "fit_table",
    "gradient",
    "load",
    "maximize",
    "minimize",
    "save",
]


def __dir__() -> list[str]:
    return __all__
