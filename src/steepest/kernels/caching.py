"""The decorator that compiles a kernel on first use and caches it on disk."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


def _compute_source_digest() -> str:
    package = Path(__file__).parents[1]
    files = sorted([*package.glob("formulas/*.py"), *package.glob("kernels/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


_SOURCE_DIGEST = _compute_source_digest()
UNCACHED_KERNELS: list[str] = []


class _KeyedCacheFile(IndexDataCacheFile):
    """One atomically replaced file for each key, with a checksum.

    Numba numbers its files in a shared index, so concurrent processes can map a signature to
    another signature's code. It also passes damaged object code to LLVM, which aborts the process.
    """

    def _get_path(self: Any, key: object) -> Path:
        digest = hashlib.sha256(repr((self._version, self._source_stamp, key)).encode())
        return Path(self._index_path).with_suffix(f".{digest.hexdigest()[:16]}.nbc")

    def save(self: Any, key: object, data: object) -> None:
        payload = self._dump((key, data))
        with self._open_for_write(self._get_path(key)) as file:
            file.write(hashlib.sha256(payload).digest() + payload)

    def load(self, key: object) -> object:
        content = self._get_path(key).read_bytes()
        checksum, payload = content[:32], content[32:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        stored_key, data = pickle.loads(payload)
        return data if stored_key == key else None


class _KernelCache(FunctionCache):
    """A cache in which a failed load is a miss, and a failed save is ignored."""

    def __init__(self: Any, function: Callable[..., object]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _KeyedCacheFile(self.cache_path, self._impl.filename_base, stamp)  # type: ignore[no-untyped-call]

    def _guard_against_spurious_io_errors(self) -> Any:
        return suppress(Exception)


def _raise_jit_disabled(*_: object) -> NoReturn:
    raise ValueError("Steepest's kernels run only when compiled. Unset NUMBA_DISABLE_JIT.")


def compile_kernel[R](function: Callable[..., R]) -> Callable[..., R]:
    """Compile `function` to run without the GIL. It must not allocate: callers pass buffers.

    That allows disabling reference counting, which costs more than processing a short row.
    Sums may be reassociated, but NaN and infinity keep their IEEE semantics.
    """
    # Numba invalidates its cache only when the function's file changes, not when a callee's does.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    options: Any = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}
    kernel: Any = numba.njit(fastmath={"reassoc", "contract"}, **options)(function)
    if kernel is function:  # the vector intrinsics have no Python implementation
        return _raise_jit_disabled
    try:
        kernel._cache = _KernelCache(function)
    except RuntimeError:  # no cache directory is writable, so every process compiles the kernel
        UNCACHED_KERNELS.append(function.__name__)
    return kernel  # type: ignore[no-any-return]
