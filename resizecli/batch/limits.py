"""Memory and disk: what there is, and sharing it between jobs."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from resizecli.errors import ResizeError

DEFAULT_SHARE = 0.75
_PROGRAM_BYTES = 128 << 20  # the interpreter and its libraries
_ADDRESSES_PER_THREAD = 512 << 20  # so that stacks and malloc arenas fit beside the budget
_SMALL_OUTPUT = 1 << 20
_LIKELY_COMPRESSION = 4
_UNCOMPRESSED = (".nii", ".npy", ".bmp", ".pnm", ".ppm", ".pgm", ".pfm", ".mgh", ".hdr", ".img")


def default_budget() -> int:
    """A share of the least of physical memory, the control group's limit and the process's own limits."""
    if os.name != "posix":
        return 8 << 30
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _control_group_limits():
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(path.read_bytes()))
    return int(DEFAULT_SHARE * min(limit for limit in limits if limit > 0))


def allowed_threads(wanted: int) -> int:
    """Each thread reserves address space, which `ulimit -v` counts though it is never used."""
    if os.name != "posix":
        return wanted
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(wanted, max(1, limit // _ADDRESSES_PER_THREAD)) if limit > 0 else wanted


def _control_group_limits() -> Iterator[Path]:
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                for level in (Path(group), *Path(group).parents):
                    yield Path("/sys/fs/cgroup", controllers, level.relative_to("/"), name)


def in_units(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB", "PB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} EB"


def check_memory(needed: int, budget: int, what: str) -> None:
    if needed > budget:
        raise ResizeError(
            f"{what} needs about {in_units(needed)} of memory, and the limit is {in_units(budget)}; "
            "check the size, or raise --max-memory"
        )


def check_disk(sample_bytes: int, destination: Path, what: str) -> None:
    needed = sample_bytes // (1 if destination.name.lower().endswith(_UNCOMPRESSED) else _LIKELY_COMPRESSION)
    if needed > _SMALL_OUTPUT:
        free = shutil.disk_usage(next(filter(os.path.isdir, destination.absolute().parents))).free
        if needed > free:
            raise ResizeError(
                f"{what} needs about {in_units(needed)} of disk space, and {in_units(free)} is free; check the size"
            )


class MemoryGate:
    """Lets jobs run side by side only as far as the budget allows, in the order that they ask."""

    def __init__(self, budget: int) -> None:
        self._shared = budget - min(_PROGRAM_BYTES, budget // 2)
        self._taken = 0
        self._turn, self._freed = threading.Lock(), threading.Condition()

    @contextmanager
    def taking(self, size: int) -> Iterator[None]:
        with self._turn, self._freed:
            self._freed.wait_for(lambda: not self._taken or self._taken + size <= self._shared)
            self._taken += size
        try:
            yield
        finally:
            with self._freed:
                self._taken -= size
                self._freed.notify()
