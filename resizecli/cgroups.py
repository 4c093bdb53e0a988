"""The limits that Linux's control groups put on this process, as in a container or a job of a cluster.

A limit may be set on the process's own group or on any above it, in version 1 or 2 of the files.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

_MEMBERSHIPS = "/proc/self/cgroup"
_MOUNT = "/sys/fs/cgroup"


@cache  # every resize of an array asks
def cpu_quotas() -> tuple[float, ...]:
    """Return each quota of CPU time, in cores."""
    found = []
    for folder in _folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match _numbers(folder, *names):
                case [quota, period]:
                    found.append(quota / period)
    return tuple(found)


def memory_limits() -> list[int]:
    """Return each number of bytes past which the process would be killed or stalled."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    return [limit for folder in _folders("memory") for name in names for limit in _numbers(folder, name)]


def _folders(controller: str) -> Iterator[str]:
    """Yield the folder of the process's group and of each above it. A container may see only the top one."""
    for line in _text(_MEMBERSHIPS).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            levels = group.rstrip("/").split("/")
            # Version 1 mounts controllers such as "cpu,cpuacct" together, and usually links each name to them.
            for mount in {controllers, controller} if controllers else {""}:
                for depth in range(1, len(levels) + 1):
                    yield os.path.join(_MOUNT, mount, *levels[:depth])


def _numbers(folder: str, *names: str) -> list[int]:
    """Return the positive numbers in some files. No limit is written as "max" or -1."""
    words = (word for name in names for word in _text(os.path.join(folder, name)).split())
    return [int(word) for word in words if word.isdecimal() and int(word)]


def _text(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""
