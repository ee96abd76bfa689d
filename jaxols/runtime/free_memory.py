"""How much more memory this process may take: the least that the host, its container and its own limits leave."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_PROC = Path("/proc")

# For each version of control groups: the limit, the use, and the entries of memory.stat that can be given back.
_CGROUP_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
    "cgroup2": ("memory.max", "memory.current", ("active_file", "inactive_file")),
}


def available_memory() -> int:
    """In bytes, now."""
    return max(0, min(_on_host(), *_in_control_groups(), *_under_process_limits(), sys.maxsize))


def _text(path: Path) -> str:
    """A file of the system's, or nothing if this system has no such file."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _entries(path: Path) -> dict[str, int]:
    """The numbers of a file whose lines are like "MemAvailable: 12 kB" or "active_file 12", in bytes."""
    lines = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", _text(path), re.MULTILINE)
    return {name: int(number) * (1024 if unit else 1) for name, number, unit in lines}


def _on_host() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its own size
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[4]  # what may still be committed, in memory or the page file
    found = _entries(_PROC / "meminfo")
    if "MemAvailable" in found:
        return found["MemAvailable"] + found.get("SwapFree", 0)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")  # macOS makes room by compressing and swapping


@cache
def _control_groups(proc: Path) -> list[tuple[str, Path]]:
    """The version and the folder of this process's control group, and of each one that holds it."""
    paths = {}
    groups = []
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _text(proc / "self/cgroup"), re.MULTILINE):
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mounts = re.findall(r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) ", _text(proc / "self/mountinfo"), re.MULTILINE)
    for root, mounted_at, version in mounts:
        if version in paths:
            # A container often has its own group mounted as the top one.
            inside = paths[version].relative_to(root) if paths[version].is_relative_to(root) else PurePosixPath()
            groups += [(version, Path(mounted_at, folder)) for folder in (inside, *inside.parents)]
    return groups


def _in_control_groups() -> Iterator[int]:
    for version, folder in _control_groups(_PROC):
        limit_file, use_file, cached = _CGROUP_FILES[version]
        limit = _text(folder / limit_file).strip()
        if limit.isdigit() and int(limit) < 2**62:  # version 1 writes no limit as a huge one
            statistics = _entries(folder / "memory.stat")
            yield int(limit) - int(_text(folder / use_file) or 0) + sum(statistics.get(name, 0) for name in cached)


def _under_process_limits() -> Iterator[int]:
    if sys.platform == "win32":
        return
    import resource

    for kind, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            yield limit - _entries(_PROC / "self/status").get(used, 0)
