"""How many cores this process may keep busy."""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")

# For cgroup v2 and v1: this process's line in /proc/self/cgroup, how its mount's line in mountinfo ends,
# and the files that hold the quota and its period.
_HIERARCHIES = (
    (r"0::", r"cgroup2 \S+ \S+", ["cpu.max"]),
    (r"\d+:(?:\w+,)*cpu(?:,[^:]+)?:", r"cgroup \S+ (?:\S+,)?cpu(?:,\S+)?", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]),
)


def usable_cores() -> int:
    """The cores in the process's affinity mask, or fewer if its cgroup has a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, quota_cores() or cores)


def default_threads() -> int:
    """OMP_NUM_THREADS may list a count for each level of nesting. OpenMP ignores what is no positive number."""
    cores, outermost = usable_cores(), os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(outermost) or cores, cores) if outermost.isdecimal() else cores


@functools.cache
def quota_cores() -> int | None:
    """The tightest quota of the process's cgroup and of those above it, rounded up. No limit reads "max" or -1."""
    limits = []
    for membership, mount, files in _HIERARCHIES:
        for group in _groups(membership, mount):
            if limit := re.fullmatch(r"(\d+) (\d+)", " ".join(system_file(group / name) for name in files)):
                limits.append(math.ceil(int(limit[1]) / int(limit[2])))
    return min(limits, default=None)


def cpu_groups() -> list[Path]:
    """The folders of every cgroup whose CPU quota applies to this process."""
    return [group for membership, mount, _ in _HIERARCHIES for group in _groups(membership, mount)]


def _groups(membership: str, mount: str) -> Iterator[Path]:
    """The folders of the process's cgroup and its ancestors. A container may have only a subtree mounted."""
    mounts = re.findall(rf"^\S+ \S+ \S+ (\S+) /(\S*) .* - {mount}$", system_file("proc/self/mountinfo"), re.MULTILINE)
    for own in map(PurePosixPath, re.findall(rf"^{membership}(.*)", system_file("proc/self/cgroup"), re.MULTILINE)):
        for root, point in (map(_unescaped, fields) for fields in mounts):
            if own.is_relative_to(root) and ".." not in (inner := own.relative_to(root)).parts:
                yield from (Path(point, each) for each in (inner, *inner.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def system_file(path: str | Path) -> str:
    """The text of a file under /proc or /sys, or nothing if the system lacks it."""
    try:
        return (ROOT / path).read_text(errors="replace").strip()
    except OSError:
        return ""
