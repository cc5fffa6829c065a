"""What this process may use of the machine, and a description of it for the record."""

import os
import platform
import resource
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from rainbowx import __version__

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_budget() -> int:
    """The cores that can be kept busy: the affinity mask, limited by any container quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroups("cpu"):
        quota = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if quota and quota[0].isdigit():
            limits.append(max(1, int(quota[0]) // int(quota[1])))
    return min(limits)


def free_memory_bytes() -> int:
    """The memory that can still be taken, within the limits of machine, container and process."""
    free = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(folder / "memory.stat")
            usage = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            # The file cache is left out, since the kernel gives it back on demand.
            used = sum(usage.get(key, 0) for key in ("anon", "shmem", "total_rss"))
            free.append(int(limit[0]) - used)
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        free.append(address_space - psutil.Process().memory_info().vms)
    return min(free)


def describe_machine() -> dict[str, Any]:
    """The hardware and the versions that a result depends on."""
    libraries = ("torch", "numpy", "ale-py", "gymnasium")
    return {
        "cpu": _cpu_name(),
        "cpu_budget": cpu_budget(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "platform": platform.platform(),
        "versions": {
            "rainbowx": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in libraries},
        },
    }


def _cpu_name() -> str:
    for line in _text(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, any of which may set a limit."""
    for line in _text(CGROUP_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / level for level in (path, *path.parents))


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


def _words(path: Path) -> list[str]:
    return _text(path).split()
