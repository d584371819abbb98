"""Tells general code that was not built for a GPU from code that was written for another one."""

import re
from collections import Counter
from collections.abc import Sequence

from blackwheel.audit.classify import Placed
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.fatbin import PTX, SASS
from blackwheel.packages import nvidia

_ARCH_IN_NAME = re.compile(r"sm_?\d{2,3}[af]?")


def _generations(unit: Placed) -> set[int]:
    """Those that it was built for with no suffix. Code for one GPU's own features has one."""
    images = (image for image in unit.facts.images if image.kind in (SASS, PTX))
    return {image.arch.major for image in images if not image.arch.suffix}


def left_behind(lost: Sequence[Placed], working: Sequence[Placed], gpu: Arch) -> list[Placed]:
    """Units for several generations, and those for one where they are half of their library.

    A few units for one older generation are kernels that were tuned for it. Those for a newer one,
    in a library that loads, use features that this GPU lacks.
    """
    served = {_ARCH_IN_NAME.sub("*", u.library) for u in working if _ARCH_IN_NAME.search(u.library)}
    own = {unit.library for unit in working}
    general = [
        unit
        for unit in lost
        if _generations(unit)
        and (
            min(_generations(unit)) <= gpu.major
            if unit.library in own
            else _ARCH_IN_NAME.sub("*", unit.library) not in served
        )
    ]
    gone, there = (Counter(unit.library for unit in each) for each in (general, working))
    return [
        unit
        for unit in general
        if gone[unit.library] >= there[unit.library]
        or (len(_generations(unit)) > 1 and not nvidia.FILE.search(unit.library))
    ]
