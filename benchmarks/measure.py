"""Times whole commands."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

BLACKWHEEL = (sys.executable, "-m", "blackwheel")
Line = tuple[str, bool]


class Cost(NamedTuple):
    wall: float
    mib: float
    cpu: float


def measure(*argv: str | Path, statuses: Sequence[int] = (0,), **options: object) -> Cost:
    start = time.perf_counter()
    child = subprocess.Popen(argv, stdout=subprocess.DEVNULL, **options)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode not in statuses:
        raise subprocess.CalledProcessError(child.returncode, argv)
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024, cpu)
