"""The kernels that upstream's wheel has for a GPU and ours does not."""

import re
from collections.abc import Sequence
from pathlib import Path

from blackwheel.audit.classify import classify
from blackwheel.audit.read import Reader
from blackwheel.cuda import kernels
from blackwheel.cuda.arch import Arch
from blackwheel.wheels.archive import Wheel


def _families(path: Path, gpus: Sequence[Arch]) -> set[str]:
    """Kernel names without their arguments, which change with the toolkit and CUTLASS."""
    with Wheel(path) as wheel:
        facts = Reader(gpus).wheel(wheel)
    units = (unit for file in facts for gpu in gpus for unit in classify(file, (), gpu, None))
    names = {name for unit in units if unit.image for name in unit.kernels}
    # CUB and Thrust put their version and the arch list into a namespace.
    return {
        "::".join(part for part in kernels.scopes(name) if not re.search(r"_\d{6}_", part))
        for name in names
    }


def lacking(ours: Path, upstream: Path, gpus: Sequence[Arch]) -> list[str]:
    return sorted(_families(upstream, gpus) - _families(ours, gpus))
