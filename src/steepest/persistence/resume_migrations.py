"""Migrations of the resume section, whose version is independent of the format version."""

import math
from typing import Any

import numpy as np

from steepest.linear.records import check_field
from steepest.persistence.container import Fields
from steepest.persistence.migrations import apply_migrations, rename_keys

RESUME_VERSION = 2


def migrate_resume_section(section: Any, version: int) -> Fields:
    return apply_migrations(section, version, {1: _migrate_resume_v1})


def _parse_float(value: object) -> object:
    """Version 1 stored non-finite floats as bare strings."""
    return float(value) if isinstance(value, str) else value


def _migrate_resume_v1(section: Fields) -> Fields:
    fields: Fields = rename_keys(section, epochs="n_iter", steps="n_steps", rows_seen="t")
    if "inertia" in fields:
        if stream := rename_keys(fields["stream"], centres="centers", counts="cluster_weights"):
            stream["rows_since_reassignment"] = stream.pop("rows_since_move")
            stream["history"] = rename_keys(stream["history"], spacing="stride")
            stream["buffered_rows"] = rename_keys(stream.pop("waiting"), sparse="is_sparse")
        return fields | {"version": 2, "inertia": _parse_float(fields["inertia"]), "stream": stream}
    state = rename_keys(fields.pop("progress"), rows="row_count", weight="total_weight")
    state["moments"] = rename_keys(state["moments"], in_every_row="is_fully_stored")
    state["is_legacy"] = True
    state["max_null_loss"] = _parse_float(state.pop("worst_loss"))
    state["sgd_state"] = (descent := state.pop("descent")) and _migrate_sgd_v1(descent)
    if state["recent_means"] is not None:
        state["recent_means"] = state["recent_means"].tolist()
    if stream := fields["stream"]:
        stream = {"online": stream["online"] and _migrate_online_v1(stream["online"])}
    fields |= {"stream": stream, "history": rename_keys(fields["history"], spacing="stride")}
    return fields | {"version": 2, "gap": _parse_float(fields["gap"]), "warm_start_state": state}


def _migrate_sgd_v1(old: Fields) -> Fields:
    plateau, buffers = old["plateau"], ("weights", "weight_sum", "first_moment", "second_moment")
    return {
        "options_key": [old[k] for k in ("optimizer", "average", "chooses_rate", "standardize")],
        "seed": old["seed"],
        "max_squares": old["largest_squares"],
        "step_count": old["steps"],
        "epoch_count": old["epochs"],
        "averaged_step_count": old["averaged_steps"],
        "increase_count": old["rising_epochs"],
        "total_l1": _parse_float(old["l1_due"]),
        "base_rate": _parse_float(old["base_rate"]),
        "rate_factor": _parse_float(old["slowdown"]),
        "last_rate": _parse_float(old["last_rate"]),
        "problem_fingerprint": old["problem"].tolist(),
        "buffers": {key: old[key] for key in (*buffers, "last_visit")}
        | {"gradient": old["batch_gradient"], "applied_l1": old["l1_paid"]},
        "plateau": [plateau["patience"], _parse_float(plateau["best"]), plateau["waited"]],
        "scaling": rename_keys(old["frame"], live="active_mask"),
    }


def _migrate_online_v1(old: Fields) -> Fields:
    def stack_arrays(group: str, *keys: str) -> np.ndarray:
        return np.stack([old[group][key] for key in keys[: len(old[group])]], casting="no")

    check_field(old["method"] in ("whitened", "centred"), "method", "whitened or centred")
    matrices = "basis", "inverse_basis", "scatter", "recent_scatter"
    recent_totals = "recent_weight", "recent_loss", "recent_slope"
    totals = "steps", "weight", "entries", *recent_totals, "last_step"
    options = "fit_intercept", "positive", "standardize", "l1_strength"
    statistics = "squares", "counts", "last_visit", "sums", "penalty_units"
    layers = stack_arrays("layers", "average", "lead", "l1_paid", "age", "gradient")
    layers[4:] = 0
    # The last rate; a completed L2 warm-up; no outlier threshold; the drift test; shrinkage.
    new_totals = [0.0, 1e300, math.inf] + [0.0] * 9
    whitening = None
    if old["method"] == "whitened":
        whitening = {key: old[key] for key in matrices}
        whitening |= {"scatter_weight": old["rows"], "window_range": None}
    return {
        "options_key": [old[key] for key in options],
        "row_count": old["rows"],
        "next_rescale_row": old["renews_at"],
        "shift": old["shift"],
        "layers": layers,
        "statistics": stack_arrays("columns", *statistics),
        "totals": [_parse_float(old["totals"][key]) for key in totals] + new_totals,
        "seed": 0,
        "window_count": 0,
        "l2_factor": 1.0,
        "is_legacy": True,
        "is_centering": old["method"] == "centred" and old["centres"],
        "whitening": whitening,
        "low_rank": None,
    }
