"""What a backend asked ninja to build: the command of each file."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from blackwheel.errors import RefusedError
from blackwheel.system import process


@dataclass(frozen=True)
class Step:
    """The compilation of one file."""

    command: str
    source: str
    output: str
    folder: Path
    label: str = ""

    @property
    def name(self) -> str:
        if self.label:
            return self.label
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
