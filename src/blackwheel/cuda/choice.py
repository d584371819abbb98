"""Which GPUs and drivers a question is about: those named, or else this machine's."""

from collections.abc import Sequence

from blackwheel.cuda.arch import DRIVER_CELL, Arch, parse_gpu, parse_gpus
from blackwheel.cuda.driver import Driver, parse_drivers
from blackwheel.system.console import say

DEFAULT_GPU = Arch(12, 0)


def drivers(texts: Sequence[str] | None) -> list[Driver]:
    return list(dict.fromkeys(each for text in texts or () for each in parse_drivers(text)))


def oldest(found: list[Driver]) -> Driver | None:
    """What works with it works with the others."""
    return min(found, key=lambda driver: driver.branch, default=None)


def machines(
    gpus: Sequence[str] | None, given: Sequence[str] | None, *, assume: bool = True
) -> tuple[list[Arch], list[Driver]]:
    """The GPUs and the drivers to judge for. The local driver goes only with the local GPUs."""
    chosen = [gpu for text in gpus or () for gpu in parse_gpus(text)]
    given = given or DRIVER_CELL.findall(" ".join(gpus or ()))
    if not chosen:
        from blackwheel.system.gpus import local_gpus

        local = local_gpus()
        chosen = [parse_gpu(gpu.capability) for gpu in local]
        given = given or [gpu.driver for gpu in local]
    if not chosen and assume:
        say(f"no GPU was found here and --gpu was not given: assuming {DEFAULT_GPU}")
        chosen = [DEFAULT_GPU]
    return list(dict.fromkeys(chosen)), drivers(given)


def machine(
    gpus: Sequence[str] | None, given: Sequence[str] | None
) -> tuple[list[Arch], Driver | None]:
    chosen, found = machines(gpus, given)
    return chosen, oldest(found)
