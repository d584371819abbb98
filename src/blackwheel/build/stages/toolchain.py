"""The toolchain stage: compilers, and a Python environment of our own to build in."""

from dataclasses import dataclass, field
from pathlib import Path

from blackwheel.build.stages.base import Stage
from blackwheel.errors import InputError
from blackwheel.net import conda, uv
from blackwheel.system import files
from blackwheel.system.console import say

PREFLIGHT = "BLACKWHEEL_PREFLIGHT"
_NINJA = f"""#!/bin/sh
# During preflight, note what ninja is asked to build, and stop there. CMake's own
# questions and test programs go through.
real="$(dirname "$0")/ninja-real"
[ -n "${PREFLIGHT}" ] || exec "$real" "$@"
case " $* " in *" -t "* | *" --version "*) exec "$real" "$@" ;; esac
case "$(pwd)" in */CMakeFiles/* | *-subbuild) exec "$real" "$@" ;; esac
printf '%s\\n' "$(pwd)" "$@" > "${PREFLIGHT}"
exit 1
"""


@dataclass(frozen=True)
class Environment(Stage):
    """`requirements` is the text of the lock in `lock_file`."""

    lock: conda.Lock
    requirements: str
    folder: Path
    lock_file: Path = field(compare=False)
    shim: str = _NINJA

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def ninja(self) -> Path:
        return self.folder / "bin" / "ninja-real"

    @property
    def pins(self) -> tuple[str, ...]:
        return tuple(w for w in self.requirements.split() if "==" in w and w[0].isalpha())

    def run(self, log: Path) -> None:
        installed = conda.install(self.lock)
        with files.once(self.folder, self.key, "the build environment") as needed:
            if not needed:
                return
            say("toolchain: making the build environment")
            python, what = installed.program("python"), "Making the build environment"
            uv.make_environment(self.folder, python, self.requirements, log, what)
            shim = self.folder / "bin" / "ninja"
            if not shim.is_file():
                raise InputError(f"{self.lock_file} does not have ninja.", "Add it to the lock.")
            shim.replace(self.ninja)
            shim.write_text(self.shim)
            shim.chmod(0o755)
