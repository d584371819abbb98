"""Of libraries that stand for each other, picks those that the package would load."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from blackwheel.audit.scan import FileFacts
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import CudaVersion, Driver, driver_for_cuda, first_release

_CUDA = re.compile(r"(?<![a-z])cu(?:da)?[_-]?(1\d)(?:[._]?(\d))?(?!\d)")
_ANY_MINOR = 99


@dataclass(frozen=True)
class Chosen:
    """`lacking` holds the libraries of each family that has none for the CUDA in question."""

    files: list[FileFacts]
    lacking: list[list[str]]


def _fitting(
    versions: set[CudaVersion], gpu: Arch, driver: Driver | None, cuda: CudaVersion | None
) -> set[CudaVersion]:
    able = {each for each in versions if each >= first_release(gpu).cuda}
    if cuda is None:  # any torch that works on this GPU and driver
        runs = {v for v in able if not driver or driver.branch >= (driver_for_cuda(v[0]) or 0)}
        return runs or able
    same = (v for v in versions if v[0] == cuda[0] and (v <= cuda or v[1] == _ANY_MINOR))
    nearest = max(same, default=None)
    return {nearest} if nearest and (nearest == cuda or nearest in able) else set()


def choose(
    files: Sequence[FileFacts], gpu: Arch, driver: Driver | None, cuda: CudaVersion | None
) -> Chosen:
    """Their paths differ only in a CUDA version. `cuda` is that of the torch beside them."""
    families: dict[str, dict[CudaVersion, FileFacts]] = defaultdict(dict)
    for file in files:
        if file.units and (found := _CUDA.search(file.path)):
            version = int(found[1]), int(found[2] or _ANY_MINOR)
            families[_CUDA.sub("*", file.path)][version] = file
    left_out, lacking = set[str](), []
    for family in (each for each in families.values() if len(each) > 1):
        fitting = _fitting(set(family), gpu, driver, cuda)
        if not fitting:
            lacking.append([family[version].path for version in sorted(family)])
        left_out |= {family[v].path for v in family.keys() - (fitting or {max(family)})}
    return Chosen([f for f in files if f.path not in left_out or f.disagreement], lacking)
