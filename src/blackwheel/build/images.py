"""The images that nvcc will make of a command, read from its flags."""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from blackwheel.build.graph import Step
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import CudaVersion, PtxVersion
from blackwheel.cuda.fatbin import PTX, SASS, Image
from blackwheel.errors import RefusedError
from blackwheel.system import process

_CODE = re.compile(r"(sm|compute)_(\d+)([af]?)")
_ARCH_FLAGS = {
    **dict.fromkeys(("-gencode", "--generate-code"), "gencode"),
    **dict.fromkeys(("-arch", "--gpu-architecture"), "arch"),
    **dict.fromkeys(("-code", "--gpu-code"), "code"),
}
_DEFAULT_ARCH = {12: "sm_52", 13: "sm_75"}


def arguments(step: Step, env: Mapping[str, str]) -> list[str]:
    """A step's arguments, with those that nvcc takes from its variables."""
    around = (env.get("NVCC_PREPEND_FLAGS", ""), env.get("NVCC_APPEND_FLAGS", ""))
    return [*around[0].split(), *shlex.split(step.command), *around[1].split()]


def _flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        if name in _ARCH_FLAGS:
            yield _ARCH_FLAGS[name], value if equals else next(remaining, "")


@functools.cache
def _asked_of(nvcc: str, value: str) -> str:
    """What `all` or `all-major` stands for. nvcc takes its host compiler from beside itself."""
    compiler = next(Path(nvcc).parent.glob("*-linux-gnu-g++"), "g++")
    argv = [nvcc, "-ccbin", str(compiler), f"-arch={value}", "--dryrun", "-c", "-x", "cu"]
    done = process.capture([*argv, os.devnull])
    found = re.findall(r"kind=(elf|ptx),sm=(\w+)", done.stderr)
    if not found:
        raise RefusedError(
            f"nvcc does not say what -arch={value} means: {process.first_error(done.stderr)}",
            "Patch the build to use TORCH_CUDA_ARCH_LIST.",
        )
    return ",".join(f"{'sm' if kind == 'elf' else 'compute'}_{arch}" for kind, arch in found)


def _alone(value: str, words: Sequence[str]) -> str:
    """With no -code, -arch=sm_XY stands for its SASS and its PTX."""
    if value == "native":
        raise RefusedError(
            "The build passes -arch=native to nvcc, which means the GPU of the machine that "
            "builds, or with none an old default, and not the target.",
            "Patch the build to use TORCH_CUDA_ARCH_LIST, or set its arch in the recipe's env.",
        )
    if value in ("all", "all-major"):
        return _asked_of(next(word for word in words if Path(word).name == "nvcc"), value)
    return f"{value},{value.replace('sm_', 'compute_')}"


def predicted(words: Sequence[str], cuda: CudaVersion, ptx: PtxVersion) -> tuple[Image, ...]:
    flags: dict[str, list[str]] = {"gencode": [], "arch": [], "code": []}
    for flag, value in _flags(words):
        flags[flag].append(value)
    codes = [value.partition("code=")[2] for value in flags["gencode"]] + flags["code"]
    if not flags["code"]:
        alone = flags["arch"][-1:] or ([] if codes else [_DEFAULT_ARCH.get(cuda[0], "")])
        codes += [_alone(value, words) for value in alone]
    found = (
        Image(SASS, arch) if kind == "sm" else Image(PTX, arch, ptx)
        for kind, number, suffix in _CODE.findall(" ".join(codes))
        for arch in [Arch.from_number(int(number), suffix)]
    )
    return tuple(dict.fromkeys(found))
