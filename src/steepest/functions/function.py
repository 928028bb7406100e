"""The user's function and its bounds, validated and expressed on flat vectors."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from steepest.errors import OptionError, OptionName

type UserFunction = Callable[..., Any]


class Box(NamedTuple):
    """The bounds on each variable."""

    low: np.ndarray
    high: np.ndarray
    is_unbounded: bool

    def project_point(self, x: np.ndarray) -> np.ndarray:
        return x if self.is_unbounded else np.minimum(np.maximum(x, self.low), self.high)

    def contains_point(self, x: np.ndarray) -> bool:
        return self.is_unbounded or bool(((self.low <= x) & (x <= self.high)).all())

    def project_direction(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Zero the components of `direction` that violate a bound active at `x`."""
        if self.is_unbounded:
            return direction
        return np.where(np.where(direction < 0, x <= self.low, x >= self.high), 0.0, direction)


class ScalarFunction:
    """`sign * f` on a flat vector, with NaN wherever `f` has no real value.

    The constructor evaluates `f` at `x0` and lets its exceptions propagate.
    """

    def __init__(
        self,
        f: UserFunction,
        x0: ArrayLike,
        args: object = (),
        bounds: object = None,
        sign: int = 1,
        point_name: str = "x0",
    ) -> None:
        check_callable(f)
        self.f, self.sign, self.call_count = f, sign, 0
        self.args = args if isinstance(args, tuple) else (args,)
        x = _check_point(x0, point_name)
        self.shape, self.box = x.shape, _check_bounds(bounds, x.size)
        self.start = self.box.project_point(x.ravel())
        self.start_value = self.convert_result(self._call_at_start())
        if not math.isfinite(self.start_value):
            raise OptionError(
                t"The function is {sign * self.start_value} at {OptionName(point_name)}. "
                t"Choose a point where it is finite."
            )

    def __call__(self, x: np.ndarray) -> float:
        try:
            result = self.call_function(x.copy())
        except OverflowError:
            return math.inf
        except ArithmeticError, ValueError:  # the domain errors of `math`
            return math.nan
        return self.convert_result(result)

    def call_function(self, x: np.ndarray) -> object:
        self.call_count += 1
        return self.f(self.restore_shape(x), *self.args)

    @contextmanager
    def replace_data(self, batch: tuple[object, ...]) -> Iterator[None]:
        """Temporarily replace the first `len(batch)` of `args`."""
        args, self.args = self.args, (*batch, *self.args[len(batch) :])
        try:
            yield
        finally:
            self.args = args

    def restore_shape(self, x: np.ndarray) -> object:
        return x if len(self.shape) == 1 else x.reshape(self.shape) if self.shape else x[0]

    def convert_result(self, result: object) -> float:
        if isinstance(result, float):
            return self.sign * float(result)
        value = np.asarray(result, object if isinstance(result, tuple) else None)
        if value.size != 1 or value.dtype.kind not in "biufc":
            actual = f"{value.size} values" if value.size != 1 else repr(result)
            raise ValueError(f"f must return one number, but it returned {actual}.")
        number = complex(value.item())
        return math.nan if number.imag else self.sign * number.real

    def _call_at_start(self) -> object:
        try:
            return self.call_function(self.start.copy())
        except IndexError, TypeError:
            if self.shape:
                raise
        # SciPy passes a scalar as an array of length 1, and functions written for it index that.
        self.shape = (1,)
        return self.call_function(self.start.copy())


def check_callable(f: object) -> None:
    if not callable(f):
        raise ValueError(f"f must be a function, not {f!r}.")


def _check_point(values: ArrayLike, name: str) -> np.ndarray:
    try:
        x = np.array(values)
        if x.dtype.kind not in "biufO" or values is None:
            raise TypeError(x.dtype)
        x = x.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a real number or an array of them.") from error
    if not x.size:
        raise ValueError(f"{name} has no variables.")
    if not np.isfinite(x).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return x


def _check_bounds(bounds: Any, size: int) -> Box:
    """Convert SciPy's `Bounds`, a (low, high) pair for each variable, or one pair for all."""
    try:
        if hasattr(bounds, "lb"):
            bounds = np.column_stack([np.ravel(bounds.lb), np.ravel(bounds.ub)])
        pairs = np.array((None, None) if bounds is None else bounds, object)
        if pairs.shape[-1:] != (2,):
            raise ValueError(pairs.shape)
        limits = np.where(np.equal(pairs, np.array(None)), [-np.inf, np.inf], pairs).astype(float)
        low, high = np.broadcast_to(limits.reshape(-1, 2), (size, 2)).T.copy()
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"bounds must be one (low, high) pair, or one for each of the {size} variables, "
            "with None for no limit."
        ) from error
    if (is_empty := ~((low <= high) & (low < np.inf) & (high > -np.inf))).any():
        j = int(is_empty.argmax())
        raise ValueError(f"bounds leave variable {j} no value: {low[j]:g} to {high[j]:g}.")
    return Box(low, high, bool(np.isinf(limits).all()))
