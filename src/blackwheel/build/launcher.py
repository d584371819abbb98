"""Puts the launcher before a backend's compilers, and reads what it has noted."""

import json
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from blackwheel.build import libstdcxx
from blackwheel.build.graph import Graph, Step
from blackwheel.build.stages.base import code_digest
from blackwheel.build.toolchain import Toolchain
from blackwheel.cuda.arch import Arch
from blackwheel.system import files, process
from blackwheel.system.config import Stored

DEFER = "BLACKWHEEL_DEFER"
_SCRIPTS = Path(__file__).with_name("scripts")
_CUDA_TOOLS = ("cuobjdump", "fatbinary", "nvlink", "ptxas", "bin2c")
# A backend that finds a compiler cache must not keep the launcher's empty objects in it.
_NO_CACHE = 'case $1 in -*) exit 0;; esac\nexec "$@"'


class Call(Stored):
    role: str
    words: list[str]
    cwd: Path
    source: Path
    output: Path
    changes: list[str]


@dataclass(frozen=True)
class Launcher:
    """`work` is the package's folder. `home` in it has the shape of a CUDA toolkit."""

    work: Path
    archs: tuple[Arch, ...]
    code: str
    toolchain: Toolchain = field(compare=False)

    @classmethod
    def of(cls, work: Path, archs: tuple[Arch, ...], toolchain: Toolchain) -> Self:
        return cls(work, archs, code_digest("blackwheel.build.scripts.launcher"), toolchain)

    @property
    def home(self) -> Path:
        return self.work / "launcher"

    @property
    def programs(self) -> dict[str, Path]:
        """They have the real ones' names, by which CMake finds binutils."""
        names = {"nvcc": "nvcc", "cc": self.toolchain.cc.name, "cxx": self.toolchain.cxx.name}
        return {role: self.home / "bin" / name for role, name in names.items()}

    @property
    def variables(self) -> dict[str, str]:
        nvcc, cc, cxx = map(str, self.programs.values())
        toolkit = dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), str(self.home))
        return toolkit | {"CUDACXX": nvcc, "CC": cc, "CXX": cxx, "LDFLAGS": ""}

    def lay_out(self, site: Path, variables: Mapping[str, str], log: Path) -> None:
        tools, home = self.toolchain, files.fresh_dir(self.home)
        for name in ("bin", "calls", "locks"):
            (home / name).mkdir()
        library = next(filter(Path.is_dir, (tools.cuda_root / name for name in ("lib", "lib64"))))
        links = {"include": tools.cuda_root / "include", "lib": library, "lib64": library}
        links |= {f"bin/{name}": tools.cuda_home / "bin" / name for name in _CUDA_TOOLS}
        for name, target in (links | {"nvvm": tools.cuda_home / "nvvm"}).items():
            (home / name).symlink_to(target)
        settings = {
            "nvcc": str(tools.cuda_home / "bin" / "nvcc"),
            "cc": str(tools.cc),
            "cxx": str(tools.cxx),
            "ccache": shutil.which("ccache", path=variables["PATH"]),
            "archs": [arch.label.removeprefix("sm") for arch in self.archs],
            "standard": _torch_standard(site),
            "libstdcxx": str(home / "libstdcxx"),
            "work": str(self.work.resolve()),
        }
        files.write_json(home / "settings.json", settings)
        start = shlex.join([sys.executable, "-ESB", str(_SCRIPTS / "launcher.py"), str(home)])
        texts = {path.name: f'exec {start} {role} "$@"' for role, path in self.programs.items()}
        texts |= dict.fromkeys(("cc", "gcc"), texts[tools.cc.name])
        texts |= dict.fromkeys(("c++", "g++"), texts[tools.cxx.name])
        for name, text in (texts | dict.fromkeys(("ccache", "sccache"), _NO_CACHE)).items():
            (home / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (home / "bin" / name).chmod(0o755)
        (home / "empty.c").write_text("__attribute__((weak)) int main(void) { return 1; }\n")
        process.run([tools.cc, "-fPIC", "-c", "empty.c"], log, "Trying the compiler", cwd=home)
        if not tools.is_system:
            libstdcxx.lay_out(tools.cc, tools.lock.installed.processor, home / "libstdcxx", log)

    def _calls(self) -> dict[Path, Call]:
        notes = (path for path in sorted((self.home / "calls").iterdir()) if not path.suffix)
        return {note: Call.model_validate_json(note.read_bytes()) for note in notes}

    def saw_nvcc(self) -> bool:
        return any(call.role == "nvcc" for call in self._calls().values())

    def take_waiting(self) -> tuple[Graph, bool]:
        """The files that got an empty object, if they are still there, and whether any got one."""
        steps, any_waited = [], False
        for note, call in self._calls().items():
            if not note.with_suffix(".waits").exists():
                continue
            note.with_suffix(".waits").unlink()
            any_waited = True
            if call.source.exists() and call.cwd.exists():
                name = self._name(call.source)
                command = shlex.join([str(self.programs[call.role]), *call.words])
                steps.append(Step(command, str(call.source), str(call.output), call.cwd, name))
        return Graph((), tuple(_distinct(steps)), ()), any_waited

    def _name(self, source: Path) -> str:
        work = self.work.resolve()
        inside = (source.relative_to(top) for top in (work / "src", work) if top in source.parents)
        return str(next(inside, source.name))

    def changes(self) -> dict[str, list[str]]:
        """Each change, with the files that had it."""
        found: dict[str, set[str]] = {}
        for note, call in self._calls().items():
            suffix = note.with_suffix(".suffix")
            for change in (*call.changes, *([suffix.read_text()] if suffix.exists() else ())):
                found.setdefault(change, set()).add(self._name(call.source))
        return {change: sorted(found[change]) for change in sorted(found)}


def _distinct(steps: list[Step]) -> list[Step]:
    """A source may be compiled for several extensions."""
    seen, result = Counter[str](), []
    for step in sorted(steps, key=lambda step: step.command):
        seen[step.name] += 1
        label = step.name + f" ({seen[step.name]})" * (seen[step.name] > 1)
        result.append(Step(step.command, step.source, step.output, step.folder, label))
    return result


def _torch_standard(site: Path) -> int:
    """The oldest C++ that torch's headers accept, or 0 without torch."""
    header = site / "torch" / "include" / "ATen" / "ATen.h"
    found = re.search(r"__cplusplus < 20(\d\d)", header.read_text()) if header.exists() else None
    return int(found[1]) if found else 0


def read_changes(path: Path) -> dict[str, list[str]]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
