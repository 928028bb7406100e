"""`--trace` and `--trace-updates`: each step's objective and gradient, and its new parameters."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np
from rich.cells import cell_len
from rich.console import Console

from steepest.cli.terminal import print_facts, print_message
from steepest.formatting import escape_control_characters
from steepest.optimize.history import MAX_STORED_UPDATES, Epoch
from steepest.optimize.step_rule import Step, StepRule
from steepest.optimize.steps import list_steps
from steepest.reports.step_legend import format_row_indices, iter_step_facts
from steepest.reports.summary import Summary

MAX_PARAMETERS_PER_ROW = 4
MAX_DISPLAYED_PARAMETERS = 30
BEFORE, AFTER = "Before step:", "After step:"

type TraceMode = Literal["updates"] | bool  # True traces the epochs
type Rows = list[list[str]]
type Layout = tuple[Rows, Rows]  # header and body


class Trace:
    """The epochs or the updates of a summary's history."""

    def __init__(self, summary: Summary, mode: TraceMode = True) -> None:
        self.history = history = summary.history
        self.labels, self.rule = summary.labels, history.step_rule or StepRule()
        self.by_update = mode == "updates" and history.updates is not None
        if mode == "updates" and not self.by_update:
            print_message(
                "Warning",
                f"--trace-updates needs a --batch-size, and at most {MAX_STORED_UPDATES:,} updates"
                " and a million values (lower --epochs). The trace shows epochs instead.",
                "bold yellow",
            )
        self.names = summary.parameter_names if history.keeps_params else ()
        self.steps = list_steps(history, self.by_update) if self.names or self.by_update else []
        is_single_update = self.by_update or self.rule.updates_per_epoch == 1
        self.has_rates = bool(is_single_update and (history.step_rule or self.by_update))
        follows_gradient = map(self.rule.follows_gradient, self.steps)
        self.has_directions = self.has_rates and not all(follows_gradient)
        rates = [step.rate for step in self.steps if self.has_rates]
        self.has_parameter_rates = any(map(np.ndim, rates))
        self.has_step_rates = not self.has_parameter_rates and len(set(rates)) > 1

    def to_list(self) -> list[dict[str, object]]:
        """Return the JSON records. Only their `standardized` values are in other units."""
        if updates := self.by_update and self.history.updates:
            records = [
                {"update": number, "epoch": update.epoch, "rows": update.rows.tolist()}
                | self._serialize_values(update.objective, update.gradient, update.params)
                | ({} if update.labels is None else {"clusters": update.labels.tolist()})
                for number, update in enumerate(updates, 1)
            ]
        else:
            records = [
                {"epoch": new.number}
                | self._serialize_values(old.objective, old.gradient, new.params)
                for old, new in pairwise(self.history)
            ]
        for record, step in zip(records, self.steps if self.names else (), strict=False):
            if self.has_rates:
                rate = step.rate
                is_vector = isinstance(rate, np.ndarray)
                record["learning_rate"] = self._name_values(np.ravel(rate)) if is_vector else rate
            if self.rule.scaling:
                record["standardized"] = {
                    "weights_before": self._name_values(step.old),
                    "gradient_before": self._name_values(step.gradient),
                    "weights_after": self._name_values(step.new),
                }
        return records

    def print_table(self, console: Console) -> None:
        """Print the first layout that fits `console.width`, or else the narrowest, and a legend."""
        if len(self.history) < 2:
            return
        for header, rows in self._iter_layouts():
            lines = align_columns(header + rows)
            if (width := max(map(cell_len, lines))) <= console.width:
                break
        console.print("\n".join(lines[: len(header)]), style="bold", soft_wrap=True)
        rule = "-" if console.options.ascii_only else "─"
        console.print(rule * min(width, console.width), style="dim")
        # Rich would take seconds to lay out 100,000 lines.
        print(*lines[len(header) :], "", sep="\n", file=console.file)
        if 0 < len(self.names) <= MAX_DISPLAYED_PARAMETERS:
            print_facts(console, list(self._iter_legend()))
            console.print()

    def _iter_legend(self) -> Iterator[tuple[str, str]]:
        first = self.steps[0]
        start = zip(self.names, _format_numbers(10, *first.old), strict=True)
        yield "Start", ", ".join(f"{name} = {value}" for name, value in start)
        if self.history.step_rule or self.by_update:
            is_constant = self.has_rates and not (self.has_step_rates or self.has_parameter_rates)
            rate = float(first.rate) if is_constant else None
            yield from iter_step_facts(self.rule, self.names, rate, self.has_directions)
        if self.by_update:
            objective = self.labels.objective
            yield "Rows", f"Counted from 1. The {objective} and the gradient are means over them."
        elif (count := self.rule.updates_per_epoch) > 1:
            yield "Epochs", f"Each is {count:,} such updates, which --trace-updates shows."

    def _serialize_values(
        self, objective: float, gradient: np.ndarray, params: np.ndarray
    ) -> dict[str, object]:
        record: dict[str, object] = {"loss_before": _to_json(objective)}
        if self.names:
            record["gradient_before"] = self._name_values(gradient)
            record["weights_after"] = self._name_values(params)
        return record

    def _name_values(self, values: np.ndarray) -> dict[str, float | None]:
        return dict(zip(self.names, map(_to_json, values), strict=True))

    def _iter_layouts(self) -> Iterator[Layout]:
        if not 0 < len(self.names) <= MAX_DISPLAYED_PARAMETERS:
            yield self._tabulate_norms()
            return
        names = [escape_control_characters(name) for name in self.names]
        if len(names) <= MAX_PARAMETERS_PER_ROW:
            yield from (self._tabulate_by_step(names, digits) for digits in (10, 7))
        yield from (self._tabulate_by_parameter(names, digits) for digits in (10, 6))

    def _get_step_header(self) -> Rows:
        """Return the three header rows of the columns that have one value for each step."""
        titles = ["Update", "epoch", "rows"] if self.by_update else [self.labels.iteration.title()]
        titles += ["rate"] * self.has_step_rates
        blanks = [""] * len(titles)
        return [[*blanks, BEFORE], [*blanks, ""], [*titles, self.labels.objective]]

    def _format_step(self, step: Step, digits: int) -> list[str]:
        cells = [str(step.number)]
        if step.rows is not None:
            cells += str(step.epoch), format_row_indices(step.rows)
        rates = [float(step.rate)] if self.has_step_rates else []
        return cells + _format_numbers(digits, *rates, step.objective)

    def _list_vectors(self, step: Step) -> list[tuple[str, str, np.ndarray]]:
        """Return the time, title and values of the columns that have a value for each parameter."""
        vectors = [(BEFORE, "gradient", step.gradient)]
        if self.has_directions:
            vectors.append(("", "direction", self.rule.compute_direction(step)))
        if self.has_parameter_rates:
            vectors.append(("", "rate", np.broadcast_to(step.rate, step.new.shape)))
        return [*vectors, (AFTER, f"new {self.labels.parameter}", step.new)]

    def _tabulate_by_step(self, names: list[str], digits: int) -> Layout:
        header = self._get_step_header()
        for time, title, _ in self._list_vectors(self.steps[0]):
            header[0] += [time] * len(names)
            header[1] += [title] * len(names)
            header[2] += names
        return header, [
            self._format_step(step, digits)
            + _format_numbers(digits, *(x for *_, xs in self._list_vectors(step) for x in xs))
            for step in self.steps
        ]

    def _tabulate_by_parameter(self, names: list[str], digits: int) -> Layout:
        times, titles, _ = zip(*self._list_vectors(self.steps[0]), strict=True)
        top, _, bottom = self._get_step_header()
        rows = []
        for step in self.steps:
            prefix = self._format_step(step, digits)
            vectors = [values for *_, values in self._list_vectors(step)]
            for name, *values in zip(names, *vectors, strict=True):
                rows.append([*prefix, name, *_format_numbers(digits, *values)])
                prefix = [""] * len(prefix)
        return [[*top, "", *times], [*bottom, self.labels.parameter_name.title(), *titles]], rows

    def _tabulate_norms(self) -> Layout:
        if self.by_update:
            top, _, bottom = self._get_step_header()
            return [[*top, BEFORE], [*bottom, "gradient norm"]], [
                self._format_step(step, 10) + _format_numbers(10, math.hypot(*step.gradient))
                for step in self.steps
            ]

        def format_epoch(old: Epoch, new: Epoch) -> list[str]:
            values = old.objective, old.gradient_norm, new.objective
            return [str(new.number), *_format_numbers(10, *values)]

        objective = self.labels.objective
        titles = [self.labels.iteration.title(), objective, "gradient norm", objective]
        rows = [format_epoch(*pair) for pair in pairwise(self.history)]
        return [["", BEFORE, BEFORE, AFTER], titles], rows


def _format_numbers(digits: int, *values: float) -> list[str]:
    return [f"{value + 0:.{digits}g}" for value in values]


def _to_json(value: float) -> float | None:
    """JSON cannot represent NaN or infinity."""
    return float(value) if math.isfinite(value) else None


def align_columns(rows: Rows) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(" " * (widths[j] - cell_len(cell)) + cell for j, cell in enumerate(row))
        for row in rows
    ]
