"""The record of a solver run: each epoch and, for a small mini-batch run, each update."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from steepest.optimize.step_rule import StepRule

MAX_STORED_PARAMS = 1_000_000  # summed over all entries; as many gradient values are stored
MAX_STREAM_ENTRIES = 1000
MAX_STORED_UPDATES = 10_000


class Epoch(NamedTuple):
    """The state after `number` epochs, as a callback receives it."""

    number: int
    objective: float
    gradient_norm: float
    step_size: float
    seconds: float
    params: Any  # an array, as is `gradient`; None in a history that does not keep them
    gradient: Any
    gap: float = math.nan
    validation_score: float = math.nan

    def format_line(self) -> str:
        """Format the line that `verbose` prints."""
        score = self.validation_score
        return (
            f"Epoch {self.number}: objective {self.objective:.8g}, "
            f"gradient norm {self.gradient_norm:.3g}, step size {self.step_size:.3g}"
            + ("" if math.isnan(score) else f", validation score {score:.6g}")
        )


class Update(NamedTuple):
    """One step on one batch. `objective` and `gradient` are the batch's, before the step."""

    epoch: int  # counting from 1
    rows: np.ndarray
    objective: float
    gradient: np.ndarray
    step_size: float | np.ndarray  # one learning rate, or one for each parameter
    params: np.ndarray  # after the step
    labels: np.ndarray | None = None  # in k-means, the cluster of each of `rows`


def can_store_updates(update_count: int, param_count: int, row_count: int) -> bool:
    """Return whether a record of this size is kept. `row_count` is summed over its batches."""
    value_count = max((update_count + 1) * param_count, row_count)
    return update_count <= MAX_STORED_UPDATES and value_count <= MAX_STORED_PARAMS


def _create_update_property(field: str) -> Any:
    return property(lambda updates: np.array([getattr(update, field) for update in updates]))


class Updates:
    """A sequence of `Update` records.

    For sgd, `params[i + 1] = params[i] - step_size[i] * gradient[i]`. If the steps were taken on
    scaled columns, that holds after conversion by `History.step_rule`.

    Attributes
    ----------
    params : array of shape (updates + 1, parameters)
        Entry 0 is the start, and entry i the state after i updates.
    gradient : array of shape (updates, parameters)
        The gradient of update i's batch at `params[i]`.
    rows : list of arrays
        The indices of each batch's rows, counting from 0.
    epoch, objective, step_size : arrays with one entry for each update
        Its epoch, its batch's objective at `params[i]`, and its learning rate or rates.
    """

    def __init__(
        self, initial_params: np.ndarray, create_entries: Callable[[], Iterable[Update]] = list
    ) -> None:
        """`create_entries` is called when the record is first read."""
        self.initial_params, self._create_entries = initial_params.flatten(), create_entries
        self._row_count = 0

    @cached_property
    def _entries(self) -> list[Update]:
        with np.errstate(all="ignore"):  # a diverged run has infinite values
            entries, self._create_entries = list(self._create_entries()), list
        return entries

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Update:
        return self._entries[index]

    def __iter__(self) -> Iterator[Update]:
        return iter(self._entries)

    def __repr__(self) -> str:
        return f"<{len(self)} updates of {self.initial_params.size} parameters>"

    def has_capacity(self, update_count: int, row_count: int) -> bool:
        """Return whether `update_count` more updates, of `row_count` rows in all, can be stored.

        A solver asks before each epoch, and discards the record if not, so it is never partial.
        """
        return can_store_updates(
            len(self) + update_count, self.initial_params.size, self._row_count + row_count
        )

    def append_update(self, update: Update) -> None:
        """Append `update`, whose arrays must be flat and are not copied."""
        self._entries.append(update)
        self._row_count += len(update.rows)

    def map_updates(
        self, initial_params: np.ndarray, convert: Callable[[Update], Update]
    ) -> Updates:
        """Return a converted copy, such as in other units, that starts at `initial_params`."""
        return Updates(initial_params, lambda: map(convert, self))

    @property
    def params(self) -> np.ndarray:
        return np.array([self.initial_params, *(update.params for update in self)])

    @property
    def rows(self) -> list[np.ndarray]:
        return [update.rows for update in self]

    epoch = _create_update_property("epoch")
    objective = _create_update_property("objective")
    gradient = _create_update_property("gradient")
    step_size = _create_update_property("step_size")


def _create_column_property(field: str) -> Any:
    def get_column(history: History) -> np.ndarray | None:
        if field in ("params", "gradient") and not history.keeps_params:
            return None
        return np.array([getattr(entry, field) for entry in history])

    return property(get_column, doc=f"The `{field}` of each entry, as an array.")


class History:
    """A sequence of `Epoch` records: entry 0 is the start, and entry k the state after epoch k.

    Attributes
    ----------
    epoch, objective, gradient_norm, step_size, seconds, validation_score : arrays
        One number for each entry. `step_size` is the learning rate or the line-search step,
        `seconds` counts from the start, and `validation_score` is NaN without a validation set.
    params, gradient : arrays of shape (entries, parameters), or None above a million values
        The coefficients and then the intercept; with several classes, one class after another.
    stride : int
        The number of epochs between entries, which exceeds 1 only for a long stream.
    updates : Updates or None
        Each mini-batch update, up to 10,000 updates and a million parameter values or row indices.
        It is None above that, for solvers that do not record updates, and in a saved,
        pickled or copied model, because the gradient of one row reveals that row.
    step_rule : StepRule or None
        The formula and the coordinates of plain descent's steps.
    """

    updates: Updates | None = None
    step_rule: StepRule | None = None

    def __init__(self) -> None:
        self._entries: list[Epoch] = []
        self.stride = 1
        self.keeps_params = True
        self.updates = self.step_rule = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "updates"}

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Epoch:
        return self._entries[index]

    def __iter__(self) -> Iterator[Epoch]:
        return iter(self._entries)

    def __repr__(self) -> str:
        if not self._entries:
            return "<History of no epochs>"
        last = self._entries[-1]
        return f"<History of {last.number} epochs, ending at objective {last.objective:.6g}>"

    def append_epoch(self, epoch: Epoch) -> None:
        """Append an entry, discarding all parameters and gradients above `MAX_STORED_PARAMS`."""
        param_count = math.inf if epoch.params is None else epoch.params.size
        if self.keeps_params and param_count * (len(self._entries) + 1) > MAX_STORED_PARAMS:
            self.keeps_params = False
            self._entries = [entry._replace(params=None, gradient=None) for entry in self]
        if not self.keeps_params:
            epoch = epoch._replace(params=None, gradient=None)
        self._entries.append(epoch)

    def append_stream_epoch(self, epoch: Epoch) -> None:
        """Append an entry, and decimate the earlier ones to bound the memory of a long stream."""
        if self._entries[-1].number % self.stride:
            self._entries.pop()
        while len(self._entries) >= MAX_STREAM_ENTRIES:
            self.stride *= 2
            self._entries = [entry for entry in self if entry.number % self.stride == 0]
        self.append_epoch(epoch)

    epoch = _create_column_property("number")
    objective = _create_column_property("objective")
    gradient_norm = _create_column_property("gradient_norm")
    step_size = _create_column_property("step_size")
    seconds = _create_column_property("seconds")
    validation_score = _create_column_property("validation_score")
    params = _create_column_property("params")
    gradient = _create_column_property("gradient")
