"""The resume section: an estimator's training attributes, its history and its solver's state."""

import warnings
from typing import Annotated

import numpy as np
from msgspec.structs import asdict

from steepest.estimators.kmeans import MiniBatchKMeans
from steepest.estimators.linear import LinearModel
from steepest.kmeans.stream import KMeansStream
from steepest.linear import records
from steepest.linear.online.stream import LinearStream
from steepest.linear.records import ArraySpec, Count, Record
from steepest.linear.selection.path import RegularizationPath
from steepest.linear.warm_start import WarmStartState
from steepest.optimize.history import History
from steepest.options.linear import LinearOptions
from steepest.persistence.container import DAMAGED_RESUME_VERSION
from steepest.persistence.estimators import Estimator
from steepest.persistence.kmeans_resume import export_kmeans_state, restore_kmeans_state
from steepest.persistence.resume_migrations import RESUME_VERSION, migrate_resume_section
from steepest.persistence.resume_records import (
    HistoryRecord,
    ResumeRecord,
    export_history,
    restore_history,
)
from steepest.persistence.validation import decode_record

type PathVector = Annotated[np.ndarray, ArraySpec("alphas", is_finite=False)]


class PathRecord(Record):
    """A `RegularizationPath`, always with an axis for the outputs."""

    alphas: PathVector
    coefs: Annotated[np.ndarray, ArraySpec("alphas outputs columns", is_finite=False)]
    intercepts: Annotated[np.ndarray, ArraySpec("alphas outputs", is_finite=False)]
    converged: Annotated[np.ndarray, ArraySpec("alphas", "bool")]
    gaps: PathVector
    l1_ratio: records.Finite
    cv_losses: PathVector
    cv_standard_errors: PathVector


class LinearResumeRecord(ResumeRecord):
    n_iter: Count
    t: records.Finite
    solver: str
    converged: bool
    gap: float
    history: HistoryRecord
    warm_start_state: records.WarmStartRecord
    stream: records.StreamRecord | None
    alpha: records.Finite | None = None
    has_offset: bool | None = None
    l1_ratio: records.Finite | None = None
    path: PathRecord | None = None


def export_resume_section(model: Estimator) -> ResumeRecord | None:
    if isinstance(model, MiniBatchKMeans):
        return export_kmeans_state(model)
    if "history_" not in (attributes := vars(model)):  # the coefficients were assigned, not fitted
        return None
    stream = model._stream
    state = stream.warm_start_state if stream else model._warm_start_state or WarmStartState()
    summary = model.n_iter_, model.t_, model.solver_, model.converged_, model.gap_
    history = export_history(model.history_)
    stream_record = stream.export_state() if stream else None
    fit_settings = attributes.get("alpha_"), attributes.get("_has_offset")
    path = _export_path(attributes["path_"]) if "path_" in attributes else None
    return LinearResumeRecord(
        *summary,
        history,
        state.export_state(),
        stream_record,
        *fit_settings,
        attributes.get("l1_ratio_"),
        path,
    )


def _export_path(path: RegularizationPath) -> PathRecord:
    count, column_count = len(path.alphas), path.coefs.shape[-1]
    fields = {name: getattr(path, name) for name in PathRecord.__struct_fields__}
    fields["coefs"] = path.coefs.reshape(count, -1, column_count)
    fields["intercepts"] = path.intercepts.reshape(count, -1)
    return PathRecord(**fields)


def _restore_path(record: PathRecord, names: np.ndarray | None) -> RegularizationPath:
    fields = asdict(record)
    if record.coefs.shape[1] == 1:
        fields |= {"coefs": record.coefs[:, 0], "intercepts": record.intercepts[:, 0]}
    return RegularizationPath(**fields, feature_names=None if names is None else list(names))


def restore_resume_section(model: Estimator, section: object) -> None:
    """Restore the state in `section`, or warn if it is damaged or of an unknown version."""
    version = decode_record(section, ResumeRecord, "training").version
    if not 1 <= version <= RESUME_VERSION:
        problem = (
            "does not match its checksum"
            if version == DAMAGED_RESUME_VERSION
            else f"has version {version}, and this release reads versions 1 to {RESUME_VERSION}"
        )
        warnings.warn(
            f"The model file's resume section {problem}. Predictions are unaffected, but resuming"
            " restarts from the saved coefficients or centres, without the solver's state.",
            stacklevel=3,
        )
        if isinstance(model, MiniBatchKMeans) and "cluster_centers_" in vars(model):
            centers = model.cluster_centers_.astype(np.float64)
            model._stream = KMeansStream(centers, np.ones(len(centers)), History())
    elif isinstance(model, MiniBatchKMeans):
        restore_kmeans_state(model, migrate_resume_section(section, version))
    else:
        _restore_linear(model, migrate_resume_section(section, version))


def select_legacy_steps(model: Estimator) -> None:
    if isinstance(model, LinearModel):
        model._warm_start_state = WarmStartState(is_legacy=True)


def _restore_linear(model: LinearModel, section: object) -> None:
    output_count, column_count = model._get_coef().shape
    sizes = {"outputs": output_count, "columns": column_count, "params": column_count + 1}
    sizes["model_size"] = output_count * (column_count + 1)
    record: LinearResumeRecord = decode_record(section, LinearResumeRecord, "training", **sizes)
    model.n_iter_, model.t_, model.solver_ = record.n_iter, record.t, record.solver
    model.converged_, model.gap_ = record.converged, record.gap
    model.alpha_ = float(model.alpha) if record.alpha is None else record.alpha
    if record.l1_ratio is not None:
        model.l1_ratio_ = record.l1_ratio
    if record.path:
        model.path_ = _restore_path(record.path, vars(model).get("feature_names_in_"))
    model._has_offset = bool(record.has_offset)
    model.history_ = restore_history(record.history)
    model._warm_start_state = state = WarmStartState.restore_state(record.warm_start_state)
    model._stream = model._stream_params = None
    if record.stream:  # without `_stream_params`, `partial_fit` applies the estimator's options
        model._stream = LinearStream(LinearOptions(), model._class_count, state, model.history_)
        model._stream.restore_state(record.stream)
