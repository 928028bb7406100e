"""Error types, warnings, stop reasons, and messages that refer to options by name."""

import os
import sys
import warnings
from collections.abc import Callable
from enum import Enum, auto
from string.templatelib import Interpolation, Template, convert
from typing import Any, NamedTuple, Self


class StopReason(Enum):
    """Why an iteration ended."""

    CONVERGED = auto()  # the stopping criterion holds
    MAX_ITER = auto()  # `max_iter` was reached before the criterion held
    FIXED_EPOCHS = auto()  # `tol=None` requested exactly `max_iter` epochs
    STALLED = auto()  # no step made progress, and the criterion does not hold
    UNBOUNDED = auto()  # the objective has no finite minimiser
    DIVERGED = auto()  # the objective increased or is not finite
    EARLY_STOPPING = auto()  # the validation score stopped improving
    CALLBACK = auto()  # the callback requested the stop


class OptionName(NamedTuple):
    """A reference to an option by its Python name, with a value unless that is `...`."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class Message(str):
    """A string whose option references each interface can spell in its own way.

    `Message(t"Raise {OptionName('max_iter')}.")` equals "Raise max_iter.". An interpolated
    `Message` keeps its references; `+` and f-strings discard them.
    """

    parts: tuple[str | OptionName, ...]

    def __new__(cls, template: Template | str) -> Self:
        items = template if isinstance(template, Template) else [template]
        parts = tuple(part for item in items for part in _split_parts(item))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def format_options(self, format_option: Callable[[OptionName], str]) -> str:
        return "".join(p if isinstance(p, str) else format_option(p) for p in self.parts)


def _split_parts(item: str | Interpolation[object]) -> tuple[str | OptionName, ...]:
    value = item if isinstance(item, str) else convert(item.value, item.conversion)
    if isinstance(value, Message):
        return value.parts
    if isinstance(value, OptionName):
        return (value,)
    return (format(value, "" if isinstance(item, str) else item.format_spec),)


class OptionError(ValueError):
    """An invalid option, or a failure whose remedy is an option."""

    def __init__(self, message: Template | str) -> None:
        self.message = Message(message)
        super().__init__(self.message)

    @property
    def option(self) -> str | None:
        """The Python name of the first option that the message refers to."""
        return next((p.name for p in self.message.parts if isinstance(p, OptionName)), None)


class DivergenceError(OptionError):
    """The objective increased. It has the fit's `history`, and a stable learning rate `eta0`."""

    def __init__(
        self, message: Template | str, eta0: float | None = None, history: Any = None
    ) -> None:
        super().__init__(message)
        self.eta0, self.history = eta0, history


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message has the command that installs it."""


class ResultWarning(UserWarning):
    """A warning that is also a field of the result, from which the command line prints it."""


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the first frame outside Steepest and scikit-learn."""
    packages = filter(None, map(sys.modules.get, ("steepest", "sklearn")))
    prefixes = tuple(package.__path__[0] + os.sep for package in packages)
    warnings.warn(str(message), category, skip_file_prefixes=prefixes)
