"""This machine: its processor, and the cores, memory and disk that this process may use."""

import contextlib
import math
import os
import platform
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def processor() -> str:
    """`x86_64` or `aarch64` on Linux. Anything else has no lock and no pinned program."""
    system = platform.system()
    return platform.machine() if system == "Linux" else f"{system} {platform.machine()}"


def temporary_folder() -> Path:
    """Where compilers keep their intermediate files."""
    return Path(os.environ.get("TMPDIR") or "/tmp")


def fullest(folders: Iterable[Path]) -> tuple[int, Path]:
    """The least free space among these folders and the temporary one, and where that is."""
    existing = filter(Path.is_dir, (*folders, temporary_folder()))
    spaces = ((shutil.disk_usage(each).free, each) for each in existing)
    return min(spaces, key=lambda space: space[0], default=(0, temporary_folder()))


def _cgroups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """This process's cgroup and each one above it, under cgroup v1 or v2."""
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, where = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                relative = Path(where.lstrip("/"))
                yield from (root / controllers / part for part in (relative, *relative.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    try:
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    except (OSError, ValueError):
        return []


def cores(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    count = len(os.sched_getaffinity(0))
    for folder in _cgroups("cpu", root, membership):
        quota = _numbers(folder, "cpu.max") or _numbers(
            folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if len(quota) == 2 and quota[0] > 0:
            count = min(count, math.ceil(quota[0] / quota[1]))
    return count


def free_memory(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """Bytes that can still be used. Page cache counts as free; what a GB10's GPU holds does not."""
    import psutil

    free = psutil.virtual_memory().available
    for folder in _cgroups("memory", root, membership):
        limits = [
            limit
            for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
            for limit in _numbers(folder, name)
        ]
        if limits:
            words = (folder / "memory.stat").read_text().split()
            stats = dict(zip(words[::2], map(int, words[1::2]), strict=False))
            used = sum(stats.get(key, 0) for key in ("anon", "shmem") if "anon" in stats)
            used += sum(stats.get(key, 0) for key in ("total_rss", "total_shmem"))
            free = min(free, min(limits) - used)
    return max(free, 0)
