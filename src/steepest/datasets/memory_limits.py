"""The memory limit of a job."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from steepest.options.domains import parse_byte_count
from steepest.options.reading import MIN_MEMORY_BYTES

CGROUP_ROOT, PROCESS_CGROUP_FILE = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
CGROUP_LIMIT_FILES = {  # by the name of the controller, which is empty in cgroups v2
    "memory": ("memory.limit_in_bytes", "memory.soft_limit_in_bytes"),
    "": ("memory.max", "memory.high"),
}


def parse_memory_limit(size: str | int | None) -> int:
    """Convert a size such as "512MB" or "2 GiB" to bytes. None is half of the usable memory."""
    return get_usable_memory() // 2 if size is None else parse_byte_count(size) or 0


@cache
def get_usable_memory() -> int:
    """Return the physical memory in bytes, or a lower limit from a container or `ulimit`."""
    limits = [psutil.virtual_memory().total, *_read_cgroup_limits()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limits.append(process.rlimit(psutil.RLIMIT_RSS)[1])
        # Libraries and threads reserve address space that they never use, so only the rest counts.
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
            limits.append(max(limit - process.memory_info().vms, 4 * MIN_MEMORY_BYTES) // 2)
    return int(max(min(limit for limit in limits if limit > 0), 2 * MIN_MEMORY_BYTES))


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the hard and soft limits of the process's cgroups and of their ancestors."""
    # A container's own group is mounted at the root, whatever path the process's file gives.
    groups = {(mount, Path()) for mount in CGROUP_LIMIT_FILES}
    for line in _read_optional_file(PROCESS_CGROUP_FILE).splitlines():
        _, controllers, group = line.split(":", 2)
        path = Path(group.lstrip("/"))
        for mount in CGROUP_LIMIT_FILES.keys() & controllers.split(","):
            groups.update((mount, ancestor) for ancestor in (path, *path.parents))
    files = [
        Path(mount, path, name) for mount, path in groups for name in CGROUP_LIMIT_FILES[mount]
    ]
    # At the root, memory.low is a container's reservation. Elsewhere it is not a limit.
    for file in *files, Path("memory.low"):
        if (limit := _read_optional_file(CGROUP_ROOT / file).strip()).isdigit():
            yield int(limit)


def _read_optional_file(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
