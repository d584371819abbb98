"""What a backend asked ninja to build: the commands, and the images that each will make."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Pair
from blackwheel.cuda.fatbin import PTX, SASS, Image
from blackwheel.errors import RefusedError
from blackwheel.tools import process

_CODE = re.compile(r"(sm|compute)_(\d+)([af]?)")
_ARCH_FLAGS = {
    **dict.fromkeys(("-gencode", "--generate-code"), "gencode"),
    **dict.fromkeys(("-arch", "--gpu-architecture"), "arch"),
    **dict.fromkeys(("-code", "--gpu-code"), "code"),
}
_DEFAULT_ARCH = {12: "sm_52", 13: "sm_75"}


@dataclass(frozen=True)
class Step:
    """The compilation of one file."""

    command: str
    source: str
    output: str
    folder: Path

    @property
    def name(self) -> str:
        relative = os.path.relpath(self.folder / self.output, self.folder)
        return re.sub(r"CMakeFiles/([^/]+)\.dir/", r"\1/", relative).removesuffix(".o")

    @property
    def is_cuda(self) -> bool:
        return any(Path(word).name == "nvcc" for word in self.command.split()[:4])


@dataclass(frozen=True)
class Graph:
    """`generated` are the files that ninja must make before any of the steps can run."""

    ninja: tuple[str, ...]
    steps: tuple[Step, ...]
    generated: tuple[str, ...]


def read_graph(ninja: Path, note: Path) -> Graph:
    """`note` holds the folder and the arguments of the ninja call that preflight stopped."""
    cwd, *arguments = note.read_text().splitlines()
    folder, file, targets = Path(cwd), "build.ninja", []
    words = iter(arguments)
    for word in words:
        value = (word[2:] or next(words, "")) if re.match(r"-[Cfjkldw]", word) else ""
        if word.startswith("-C"):
            folder /= value
        elif word.startswith("-f"):
            file = value
        elif word and not word.startswith("-"):
            targets.append(word)
    call = (str(ninja), "-C", str(folder), "-f", file)

    def tool(*args: str) -> str:
        answer = process.capture([*call, "-t", *args])
        if answer.returncode:
            cause = process.first_error(answer.stderr)
            raise RefusedError(f"Cannot read the build graph: {cause}", f"Look in {folder}.")
        return answer.stdout

    edges = json.loads(tool("compdb-targets", *targets) if targets else tool("compdb"))
    edges = {edge["output"]: edge for edge in edges if edge["command"]}
    steps = tuple(
        Step(edge["command"], edge["file"], output, folder)
        for output, edge in edges.items()
        if output.endswith(".o") and " -c " in edge["command"]
    )
    inputs = tool("inputs", *(step.output for step in steps)).splitlines() if steps else []
    return Graph(call, steps, tuple(name for name in inputs if name in edges))


def predicted_images(words: Sequence[str], cuda: Pair, ptx: Pair) -> tuple[Image, ...]:
    """The images that nvcc makes of these arguments."""
    flags: dict[str, list[str]] = {"gencode": [], "arch": [], "code": []}
    for flag, value in _flags(words):
        flags[flag].append(value)
    codes = [value.partition("code=")[2] for value in flags["gencode"]] + flags["code"]
    if not flags["code"]:
        # Alone, -arch=sm_XY stands for its SASS and its PTX. So does no flag at all.
        alone = flags["arch"][-1:] or ([] if codes else [_DEFAULT_ARCH.get(cuda[0], "")])
        codes += [f"{value},{value.replace('sm_', 'compute_')}" for value in alone]
    found = (
        Image(SASS, arch) if kind == "sm" else Image(PTX, arch, ptx)
        for kind, number, suffix in _CODE.findall(" ".join(codes))
        for arch in [Arch.from_number(int(number), suffix)]
    )
    return tuple(dict.fromkeys(found))


def _flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        if name in _ARCH_FLAGS:
            yield _ARCH_FLAGS[name], value if equals else next(remaining, "")


def arguments(step: Step, env: dict[str, str]) -> list[str]:
    """A step's arguments, with those that nvcc takes from its variables."""
    around = (env.get("NVCC_PREPEND_FLAGS", ""), env.get("NVCC_APPEND_FLAGS", ""))
    return [*around[0].split(), *shlex.split(step.command), *around[1].split()]
