"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from blackwheel.cuda.arch import DRIVER_CELL, Arch, parse_gpu, parse_gpus
from blackwheel.cuda.driver import Driver, parse_drivers
from blackwheel.errors import InputError
from blackwheel.system.console import say

DEFAULT_GPU = Arch(12, 0)
DEFAULT_INDEX = Path("wheelhouse")

Gpus = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu",
        metavar="GPU",
        help="sm_120, 12.0, 'RTX 5090', GB10, ... May repeat. Default: this machine's, or sm_120.",
    ),
]
DriverText = Annotated[
    list[str] | None,
    typer.Option("--driver", metavar="VERSION", help="570, 570.211.01 or r570. May repeat."),
]
Platform = Annotated[
    str | None,
    typer.Option(metavar="MACHINE", help="For a requirement: x86_64 or aarch64. Default: ours."),
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs", "-j", min=1, envvar="MAX_JOBS", metavar="N", help="The most compilers at once."
    ),
]
Memory = Annotated[
    float | None,
    typer.Option(
        min=0.01, metavar="GIB", help="The most memory for compilers. Default: what is free."
    ),
]
IndexDir = Annotated[Path, typer.Option("--index", metavar="DIR", help="The index's folder.")]
Archs = Annotated[
    str, typer.Option("--arch", metavar="LIST", help="The target: 12.0a, 12.1a, '12.0a;12.1a', ...")
]
BuildPlatform = Annotated[
    str | None,
    typer.Option(metavar="MACHINE", help="x86_64, or aarch64 for a DGX Spark. Default: ours."),
]
Python = Annotated[
    str | None,
    typer.Option(
        metavar="VERSION|ENV", help="3.12, or an environment, whose torch and CUDA count too."
    ),
]
Torch = Annotated[str | None, typer.Option(metavar="VERSION", help="The torch to build for.")]
Cuda = Annotated[str | None, typer.Option(metavar="VERSION", help="Default: torch's.")]
Pulls = Annotated[
    list[str] | None,
    typer.Option("--pr", metavar="[PACKAGE=]NUMBER", help="Add a pull request. May repeat."),
]
Env = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="A variable for the package's build. May repeat."),
]
Requires = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="REQUIREMENT", help="More for the build to import. May repeat."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def pairs(option: str, texts: list[str] | None, example: str) -> dict[str, str]:
    for text in texts or ():
        if not re.match(r"\w[\w.-]*=", text):
            raise InputError(f"{option} {text} has no name and `=`.", f"Write it as {example}.")
    return dict(text.split("=", 1) for text in texts or ())


def gib(value: float | None) -> int | None:
    return None if value is None else int(min(value, 1 << 20) * 2**30)


def drivers(texts: list[str] | None) -> list[Driver]:
    return list(dict.fromkeys(each for text in texts or () for each in parse_drivers(text)))


def oldest(found: list[Driver]) -> Driver | None:
    """What works with it works with the others."""
    return min(found, key=lambda driver: driver.branch, default=None)


def machines(
    gpus: list[str] | None, given: list[str] | None, *, assume: bool = True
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


def machine(gpus: list[str] | None, given: list[str] | None) -> tuple[list[Arch], Driver | None]:
    chosen, found = machines(gpus, given)
    return chosen, oldest(found)
