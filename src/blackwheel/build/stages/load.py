"""The load stage: the target's Python imports the wheel and binds every symbol of its libraries."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from blackwheel import packages
from blackwheel.build import cuda_home, manylinux
from blackwheel.build.stages.base import Stage
from blackwheel.build.stages.toolchain import Environment
from blackwheel.build.target import Target
from blackwheel.build.toolchain import Toolchain
from blackwheel.build.upstream import matches
from blackwheel.errors import RefusedError
from blackwheel.system import files, process
from blackwheel.system.config import Stored
from blackwheel.system.console import counted, say
from blackwheel.wheels import processors
from blackwheel.wheels.archive import Wheel

SCRIPT = Path(__file__).parents[1] / "scripts" / "load.py"
_BROKEN = re.compile(r"^Crash|undefined symbol|cannot open shared|ELF|version `|^SyntaxError")
_NOT_FOUND = re.compile(r"([^\s/:]+): cannot open shared object file")


class Loaded(Stored):
    """`not_tried` has the reason for each library or package that the environment cannot judge."""

    format: int = 1
    key: str = ""
    loaded: list[str]
    not_tried: dict[str, str]


@dataclass(frozen=True)
class Load(Stage):
    runs_our_code = True

    target: Target
    environment: Environment
    toolchain: Toolchain
    system_libraries: tuple[str, ...]
    script: str

    def run(self, wheel: Path, needed_wheels: Sequence[Path], log: Path) -> Loaded:
        with files.scratch_dir() as scratch, Wheel(wheel) as archive:
            found = processors.of_members(archive)
            for name, processor in found.items():
                if processor != self.target.processor:
                    cause = f"{name} is for {processor}, and not for {self.target.processor}"
                    raise _refusal(wheel, cause)
            other_python = rf"\.cpython-(?!{self.target.python.replace('.', '')}-)"
            libraries = [name for name in found if re.search(r"\.so(\.\d+)*$", name)]
            not_tried = {
                n: "It is for another Python" for n in libraries if re.search(other_python, n)
            }
            tops = {re.split(r"/__init__\.py$|\.py$", name)[0] for name in archive.members}
            for path in (*needed_wheels, wheel):
                with Wheel(path) as each:
                    for name in each.members:
                        each.extract(name, scratch / "site" / name)
            request = {
                "sites": [str(scratch / "site")],
                "first": packages.RUNTIMES if libraries else (),
                "libraries": {n: f"{scratch}/site/{n}" for n in libraries if n not in not_tried},
                "packages": sorted(
                    top
                    for top in filter(str.isidentifier, tops)
                    if {f"{top}.py", f"{top}/__init__.py"} & archive.members.keys()
                ),
            }
            answers = self._ask(request, scratch, log)
        for name, problem in answers.items():
            if self._is_fault(problem):
                raise _refusal(wheel, f"{name} does not load. {problem}")
        not_tried |= {name: problem for name, problem in answers.items() if problem}
        loaded = [name for name, problem in answers.items() if not problem]
        count = sum(name in libraries for name in loaded)
        imported = ", ".join(name for name in loaded if name not in libraries) or "nothing"
        say(f"load: bound every symbol of {counted(count, 'file')}, and imported {imported}")
        for name, reason in not_tried.items():
            say(f"load: {name} could not be tried here. {reason.splitlines()[0]}")
        return Loaded(loaded=loaded, not_tried=not_tried)

    def _ask(self, request: object, scratch: Path, log: Path) -> dict[str, str]:
        tools, site = self.toolchain, self.environment.site
        driver = self.environment.folder / "driver"
        with files.once(driver, tools.digest, "the driver's stub") as needed:
            if needed:
                cuda_home.stub_driver(tools.cc, tools.cuda_root / "include", driver, log)
        folders = [driver, *site.glob("nvidia/*/lib"), tools.cuda_root / "lib"]
        env = {
            "HOME": str(scratch),
            "PATH": f"{self.environment.folder}/bin:/usr/bin:/bin",
            "LD_LIBRARY_PATH": ":".join(map(str, [*folders, tools.cuda_root / "lib64"])),
            "OMP_NUM_THREADS": "1",
            **dict.fromkeys(packages.ARCH_VARIABLES, self.target.archs[0].dotted),
        }
        files.write_json(scratch / "request.json", request)
        argv = [self.environment.python, SCRIPT, scratch / "request.json"]
        process.run(argv, log, "Starting the build environment's Python", cwd=scratch, env=env)
        answers: dict[str, str] = json.loads((scratch / "answer.json").read_bytes())
        return {name: text.replace(f"{scratch}/site/", "") for name, text in answers.items()}

    def _is_fault(self, problem: str) -> bool:
        """It is none to need a GPU, or something that only the wheel's dependencies bring."""
        if lacking := _NOT_FOUND.search(problem):
            name = lacking[1]
            return not (manylinux.is_provided(name) or matches(name, self.system_libraries))
        return bool(_BROKEN.search(problem))


def _refusal(wheel: Path, cause: str) -> RefusedError:
    return RefusedError(
        f"The gate refused {wheel.name}: {cause.rstrip('.')}.",
        f"Nothing was published. The wheel is kept for inspection: {wheel}",
    )
