"""The memory that this process can still allocate."""

import contextlib
from pathlib import Path, PurePosixPath

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# By controller list: the mount, and the names of the limit, the usage and the reclaimable cache.
_CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_available_memory() -> int:
    """Returns the bytes available on the machine, or under a cgroup limit if that is lower."""
    available = [psutil.virtual_memory().available]
    lines = _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers in _CGROUP_FILES:
            mount, limit, usage, cache = _CGROUP_FILES[controllers]
            relative = PurePosixPath(group.lstrip("/"))
            for directory in (_CGROUP_ROOT / mount / x for x in (relative, *relative.parents)):
                with contextlib.suppress(
                    OSError, ValueError
                ):  # No such group, or a limit of "max".
                    free = int((directory / limit).read_text()) - int(
                        (directory / usage).read_text()
                    )
                    available.append(free + _read_statistic(directory / "memory.stat", cache))
    return min(available)


def _read_statistic(path: Path, name: str) -> int:
    lines = path.read_text().splitlines() if path.exists() else []
    return int(dict(map(str.split, lines)).get(name, 0))
