"""The steps of a run, in the coordinates in which they were taken, for display."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from steepest.optimize.history import History, Updates
from steepest.optimize.step_rule import Step, StepRule


def list_steps(history: History, by_update: bool = False) -> list[Step]:
    """Return the epochs or the updates, in the coordinates of `history.step_rule`.

    `history` must have kept its parameters or, with `by_update`, its updates.
    """
    rule, updates = history.step_rule or StepRule(), history.updates
    if updates is not None and by_update:
        steps = _iter_updates(updates)
    elif updates and history.step_rule and len(updates) == len(history) - 1:
        # Unlike the epochs, these are not averaged, and begin after the intercept's initialisation.
        steps = (step._replace(rows=None) for step in _iter_updates(updates))
    else:
        steps = (
            Step(b.number, b.number, None, a.objective, a.gradient, b.step_size, a.params, b.params)
            for a, b in pairwise(history)
        )
    if not rule.scaling:
        return list(steps)
    with np.errstate(all="ignore"):  # a diverged run has infinite values
        return [
            step._replace(
                gradient=rule.convert_gradient(step.gradient),
                old=rule.convert_params(step.old),
                new=rule.convert_params(step.new),
            )
            for step in steps
        ]


def _iter_updates(updates: Updates) -> Iterator[Step]:
    old = updates.initial_params
    for number, (epoch, rows, objective, gradient, rate, new, _) in enumerate(updates, 1):
        yield Step(number, epoch, rows, objective, gradient, rate, old, new)
        old = new
