"""Reverse-mode differentiation, by autograd, of functions written with plain `numpy`.

autograd's `ArrayBox` supports operators and ufuncs, but NumPy iterates over its elements in `dot`,
`where`, `linalg.norm` and the like. The missing protocol methods are patched in during a trace.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from itertools import count
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import tracer
from autograd.core import make_vjp
from autograd.numpy.numpy_boxes import ArrayBox

type GradientThunk = Callable[[], np.ndarray]

# Above this size, tracing each element of `np.asarray(x)` is far slower than differences.
MAX_OBJECT_ARRAY_SIZE = 16
SCIPY_RULES = "autograd.scipy.special"  # for `expit` and the like; slow to import
AUTOGRAD_MODULES = {"numpy": anp, "numpy.linalg": anp.linalg, "numpy.fft": anp.fft}


class _TraceCounter:
    """A thread-safe replacement for autograd's `TraceStack`, which counts the depth of nesting.

    autograd needs only that an inner trace has a higher level than the traces around it. With one
    depth for all threads, a trace that ends in one thread lowers the next level in another.
    """

    def __init__(self) -> None:
        self._levels = count(1_000_000)  # above any trace that is in progress

    def new_trace(self) -> AbstractContextManager[int]:
        return nullcontext(next(self._levels))


tracer.trace_stack = _TraceCounter()


def trace_function(f: Callable[[ArrayBox], object], x: np.ndarray) -> tuple[object, GradientThunk]:
    """Return f(x) and its backward pass. Propagates any exception of the trace."""

    def call_traced(box: ArrayBox) -> ArrayBox:
        value = f(box)
        if not isinstance(value, ArrayBox):
            raise TypeError("The value was not computed from the traced array.")
        return value

    with _patch_array_box():
        try:
            vjp, value = make_vjp(call_traced, x)
        except TypeError as error:
            if "<ufunc" not in str(error):
                raise
            import_module(SCIPY_RULES)
            vjp, value = make_vjp(call_traced, x)
    return value, lambda: vjp(np.ones_like(value))


def _dispatch_function(_: ArrayBox, function: Any, types: object, args: Any, kwargs: Any) -> object:
    return getattr(AUTOGRAD_MODULES[function.__module__], function.__name__)(*args, **kwargs)


def _convert_to_array(box: ArrayBox, dtype: object = None, copy: object = None) -> np.ndarray:
    if box.size > MAX_OBJECT_ARRAY_SIZE or dtype not in (None, object):
        raise TypeError("A traced array cannot be converted to an ndarray.")
    elements = np.empty(box.shape, object)
    for index in np.ndindex(box.shape):
        elements[index] = box[index] if index else box
    return elements


PATCHES = {
    "__array_function__": _dispatch_function,
    "__array__": _convert_to_array,
    "__pos__": lambda box: box,
    "copy": lambda box: box,  # a traced array is immutable
    "dot": anp.dot,
}
MISSING_NAMES = [name for name in PATCHES if not hasattr(ArrayBox, name)]
_patch_lock = threading.Lock()
_active_traces: list[None] = []


@contextmanager
def _patch_array_box() -> Iterator[None]:
    """Patch `ArrayBox` until the last thread's trace ends, as other code may use autograd."""
    with _patch_lock:
        for name in () if _active_traces else MISSING_NAMES:
            setattr(ArrayBox, name, PATCHES[name])
        _active_traces.append(None)
    try:
        yield
    finally:
        with _patch_lock:
            _active_traces.pop()
            for name in () if _active_traces else MISSING_NAMES:
                delattr(ArrayBox, name)
