"""Asks the driver about this machine's GPUs."""

import shutil
from typing import NamedTuple

from blackwheel.system import process


class LocalGpu(NamedTuple):
    name: str
    capability: str
    driver: str


def local_gpus() -> list[LocalGpu]:
    """Empty where there is no driver, or it does not answer."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    query = "--query-gpu=name,compute_cap,driver_version"
    answer = process.capture([program, query, "--format=csv,noheader"], timeout=30)
    rows = [[cell.strip() for cell in line.rsplit(",", 2)] for line in answer.stdout.splitlines()]
    return [LocalGpu(*row) for row in rows if len(row) == 3 and row[1][:1].isdigit()]
