"""Times whole commands."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

BLACKWHEEL = (sys.executable, "-m", "blackwheel")
Line = tuple[str, bool]


class Cost(NamedTuple):
    wall: float
    mib: float
    cpu: float


# A child's peak memory starts from its parent's size, so a small process stands between.
_TIMER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
print(os.waitstatus_to_exitcode(status), wall, usage.ru_maxrss / 1024, cpu)
"""


def measure(*argv: str | Path, statuses: Sequence[int] = (0,), **options: object) -> Cost:
    status, *cost = subprocess.check_output(
        [sys.executable, "-c", _TIMER, *argv], **options
    ).split()
    if int(status) not in statuses:
        raise subprocess.CalledProcessError(int(status), argv)
    return Cost(*map(float, cost))
