"""The numbers that the HTML report's player displays at each frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steepest.formatting import escape_control_characters, format_number
from steepest.optimize.history import MAX_STORED_UPDATES, Epoch
from steepest.optimize.step_rule import StepRule
from steepest.optimize.steps import list_steps
from steepest.reports.cluster_tables import MAX_CLUSTER_COLUMNS, format_centers
from steepest.reports.disclosure import draws_rows, get_withheld_terms
from steepest.reports.layout import TableLayout, measure_cells
from steepest.reports.plots.animation import subsample_frames
from steepest.reports.runs import ReportResult, TableRun, compute_update_times, get_batch_updates
from steepest.reports.step_legend import format_row_indices, iter_step_facts
from steepest.reports.summary import Labels, Summary
from steepest.reports.tables import shorten_names
from steepest.tables.clustering import TableClusters

MAX_FRAMES = 301
MAX_PARAMETERS = 12
MAX_DISPLAYED_ROWS = 32
MAX_CENTER_VALUES = 48
MAX_NAME_LENGTH = 40


class Player(NamedTuple):
    frames: list[dict[str, object]]
    times: np.ndarray  # of the frames, in epochs
    labels: Labels
    table: TableLayout | None  # at the last frame
    row_ids: Sequence[str]
    caption: str
    facts: Sequence[tuple[str, str]]


def build_player(result: ReportResult, summary: Summary) -> Player:
    """Format up to `MAX_FRAMES` of the mini-batch updates if they are recorded, or else epochs."""
    history, labels = summary.history, summary.labels
    updates = get_batch_updates(history)
    times = compute_update_times(updates) if updates else np.arange(len(history))
    indices = subsample_frames(len(times), MAX_FRAMES).tolist()
    epochs = [history[min(int(time), len(history) - 1)] for time in times[indices]]
    header, caption, descriptions = [], "", [""] * len(indices)
    facts: list[tuple[str, str]] = []
    if isinstance(result, TableClusters):
        header, row_ids = ["Centre of cluster", *map(str, range(result.k))], []
        grids = [_format_centers(result, epoch) for epoch in epochs]
        caption = "The means are rounded before the last epoch."
    else:
        row_ids, rule = ["params", "gradient"], history.step_rule
        if len(summary.parameter_names) <= MAX_PARAMETERS:
            header = ["", *shorten_names(summary.parameter_names, MAX_NAME_LENGTH)]
        grids = [_format_parameters(result, summary, epoch) for epoch in epochs]
        if rule and rule.updates_per_epoch > 1 and not updates:
            caption = (
                f"Each epoch is {rule.updates_per_epoch:,} updates. The player shows single updates"
                f" for a run of at most {MAX_STORED_UPDATES:,} updates and a million values."
            )
        elif rule and grids[-1] and len(history) > 1:
            steps = StepTable(summary, rule, bool(updates))
            row_ids, facts = list(steps.titles), steps.list_facts()
            grids = [steps.format_rows(index) for index in indices]
            descriptions = [steps.describe_step(index) for index in indices]
    if updates:
        labels = labels._replace(iteration="update", objective=f"last epoch's {labels.objective}")
    cells = [[cell for row in grid for cell in row[1:]] for grid in grids]
    frames: list[dict[str, object]] = [
        {
            "number": index if updates else epoch.number,
            "objective": format_number(epoch.objective, 10),
            "cells": list(map(escape_control_characters, texts)),
            "description": description,
        }
        for index, epoch, texts, description in zip(
            indices, epochs, cells, descriptions, strict=True
        )
    ]
    width = measure_cells(header[1:], (cell for texts in cells for cell in texts))
    table = TableLayout(header, grids[-1], width) if grids[-1] else None
    return Player(frames, times[indices], labels, table, row_ids, caption, facts)


class StepTable:
    """The arithmetic of the step that follows each iterate, in the coordinates of that step."""

    def __init__(self, summary: Summary, rule: StepRule, by_update: bool) -> None:
        self.summary, self.rule, history = summary, rule, summary.history
        self.steps = list_steps(history, by_update)
        has_updates = history.updates and len(history.updates) == len(self.steps)
        self.params = history.updates.params if history.updates and has_updates else history.params
        self.has_directions = not all(map(rule.follows_gradient, self.steps))
        noun = summary.labels.parameter
        scaled_noun = f"scaled {noun}" if rule.scaling else noun
        titles = {
            "params": f"unscaled {noun}" if rule.scaling else noun,
            "scaled": rule.scaling and scaled_noun,
            "gradient": "gradient",
            "direction": self.has_directions and "direction",
            "change": "rate × direction" if self.has_directions else "rate × gradient",
            "next": f"new {scaled_noun}",
        }
        self.titles = {row_id: title for row_id, title in titles.items() if title}

    def list_facts(self) -> list[tuple[str, str]]:
        rates = {float(step.rate) for step in self.steps}
        rate = rates.pop() if len(rates) == 1 else None
        names = self.summary.parameter_names
        return list(iter_step_facts(self.rule, names, rate, self.has_directions))

    def format_rows(self, index: int) -> list[list[str]]:
        vectors = {"params": self.params[index], "scaled": self.steps[-1].new}
        if index < len(self.steps):
            step = self.steps[index]
            direction = self.rule.compute_direction(step) if self.has_directions else step.gradient
            vectors |= {"scaled": step.old, "gradient": step.gradient, "direction": direction}
            with np.errstate(all="ignore"):  # a diverged run has infinite values
                vectors |= {"change": step.rate * direction, "next": step.new}
        blanks = ["—"] * self.params.shape[1]
        return [
            [title, *(map(format_number, vectors[row_id]) if row_id in vectors else blanks)]
            for row_id, title in self.titles.items()
        ]

    def describe_step(self, index: int) -> str:
        if index == len(self.steps):
            return "The run ends here. Step back to see the arithmetic of each update."
        step = self.steps[index]
        rate = f"The next update has the rate {step.rate:.7g}"
        if step.rows is None:
            return f"{rate}."
        objective = f"{self.summary.labels.objective} is {format_number(step.objective)}"
        noun = "rows" if len(step.rows) > 1 else "row"
        rows = f"{noun} {format_row_indices(step.rows, MAX_DISPLAYED_ROWS)}"
        return f"{rate}. It is in epoch {step.epoch} and uses {rows}, whose {objective}."


def _format_centers(result: TableClusters, epoch: Epoch) -> list[list[str]]:
    max_cluster_count = min(MAX_CLUSTER_COLUMNS, MAX_CENTER_VALUES // len(result.features))
    if epoch.params is None or result.k > max_cluster_count:
        return []
    return format_centers(result.features, epoch.params.reshape(result.k, -1))


def _format_parameters(result: ReportResult, summary: Summary, epoch: Epoch) -> list[list[str]]:
    is_small = 0 < len(summary.parameter_names) <= MAX_PARAMETERS
    if epoch.params is None or not is_small or get_withheld_terms(result):
        return []
    rows = [[summary.labels.parameter, *map(format_number, epoch.params)]]
    # Two gradients of a piecewise linear loss can differ by exactly one row.
    if draws_rows(result) or not isinstance(result, TableRun):
        rows.append(["gradient", *map(format_number, epoch.gradient)])
    return rows
