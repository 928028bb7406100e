"""Atomic file output, and the check that an output does not overwrite an input."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only if the block raises no exception."""
    target = Path(path).expanduser()
    if in_place_stream := _open_in_place(target):
        with in_place_stream:
            yield in_place_stream
        return
    _check_writable(target)
    target = target.resolve()
    temporary_path = target.with_name(f".steepest-{token_hex(6)}.tmp")
    try:
        with temporary_path.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            error.filename = os.fspath(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def _open_in_place(path: Path) -> BinaryIO | None:
    """Open what must not be replaced: a standard stream, an open descriptor, a pipe or a device."""
    for descriptor in 1, 2:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return open(descriptor, "wb", closefd=False)
    is_descriptor = path.parent.resolve() == Path("/dev/fd").resolve()
    return path.open("ab") if is_descriptor or (path.exists() and not path.is_file()) else None


def _check_writable(path: Path) -> None:
    """A rename needs no permission on the file that it replaces, so check that permission here."""
    if path.is_file() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))


def check_destinations(outputs: dict[str, str | None], inputs: Iterable[str]) -> None:
    """Reject an output path that is invalid or read-only, or is an input or another output."""
    roles = {_identify_file(name): f"the input {name!r}" for name in inputs}
    for option, name in outputs.items():
        if name is None:
            continue
        path = Path(name).expanduser()
        if path.is_dir():
            raise ValueError(f"{option} takes a file, but {name!r} is a directory.")
        if not path.parent.is_dir():
            raise ValueError(f"{option}: there is no directory {str(path.parent)!r}.")
        _check_writable(path)
        if (identity := _identify_file(str(path))) in roles:
            raise ValueError(f"{option} would overwrite {roles[identity]}. Choose another name.")
        roles[identity] = f"the file that {option} writes"


def _identify_file(name: str) -> object:
    """Return a key that is equal for all links to a file, and for standard input that reads it."""
    with suppress(OSError):
        status = os.fstat(sys.stdin.fileno()) if name == "-" else os.stat(name)
        return status.st_dev, status.st_ino
    return os.path.realpath(name)
