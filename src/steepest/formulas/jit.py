"""Decorators that make one definition callable both from Python and from compiled kernels."""

from annotationlib import Format
from collections.abc import Callable
from functools import wraps
from inspect import Signature, isfunction, signature
from typing import Any

from numba import types
from numba.core.typing.templates import infer_getattr, make_overload_method_template
from numba.extending import overload

# "reassoc" is omitted so that a formula is evaluated in the order in which it is written.
INLINE_OPTIONS: Any = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "forceinline": True,
    "_nrt": False,
}

_record_classes: set[type] = set()
_method_names: set[str] = set()


def overload_in_kernels[F](function: Callable[..., object]) -> Callable[[F], F]:
    """Make kernels run the decorated implementation wherever they call `function`."""

    def register_overload(implementation: F) -> F:
        selector = wraps(function)(lambda *_: implementation)
        overload(function, jit_options=INLINE_OPTIONS, strict=False)(selector)
        return implementation

    return register_overload


def inline_function[F: Callable[..., object]](function: F) -> F:
    """Make a Python function callable from kernels, which inline it."""
    return overload_in_kernels(function)(function)


def inline_methods[T](record_class: type[T]) -> type[T]:
    """Make a NamedTuple's public methods callable from kernels, which inline them.

    A kernel is specialised on the tuple's class, so dispatch is static. Unlike with a closure or a
    jitclass, the kernel can be loaded from Numba's disk cache. The tuple needs at least one field,
    because Numba drops an empty tuple's `self` argument.
    """
    _record_classes.add(record_class)
    for name, member in vars(record_class).items():
        if isfunction(member) and not name.startswith("_") and name not in _method_names:
            _method_names.add(name)
            _register_method(name, signature(member, annotation_format=Format.FORWARDREF))
    return record_class


def _register_method(name: str, method_signature: Signature) -> None:
    """Register one overload for all methods called `name`, which must have the same arity."""

    def select_method(self: Any, *args: object) -> Any:
        return getattr(self.instance_class, name)

    select_method.__signature__ = method_signature  # type: ignore[attr-defined]
    options = {"inline": "never", "jit_options": INLINE_OPTIONS, "strict": False}
    base: Any = make_overload_method_template(types.BaseNamedTuple, name, select_method, **options)

    @infer_getattr
    class RecordMethodTemplate(base):  # type: ignore[misc]
        """Typing template limited to the classes that `inline_methods` registered.

        `overload_method` would shadow a field called `name` on every named tuple in the process.
        """

        def resolve(self, tuple_type: Any, attribute: str) -> Any:
            cls = tuple_type.instance_class
            is_method = cls in _record_classes and isfunction(getattr(cls, attribute, None))
            return super().resolve(tuple_type, attribute) if is_method else None

    overload(select_method, jit_options=INLINE_OPTIONS, strict=False)(select_method)
