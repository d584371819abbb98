"""The toolchain stage: compilers, and a Python environment of our own to build in."""

from pathlib import Path

from blackwheel.build.plan import Plan
from blackwheel.errors import InputError
from blackwheel.tools import conda, config, files, uv
from blackwheel.tools.console import say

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


def key(plan: Plan) -> str:
    return files.digest(
        plan.toolchain.lock.digest, config.read_text(plan.requirements).split(), _NINJA
    )


def ninja(plan: Plan) -> Path:
    return plan.environment / "bin" / "ninja-real"


def install(plan: Plan, log: Path) -> None:
    installed = conda.install(plan.toolchain.lock)
    with files.once(plan.environment, key(plan), "the build environment") as needed:
        if not needed:
            return
        say("toolchain: making the build environment")
        python, what = installed.program("python"), "Making the build environment"
        uv.make_environment(plan.environment, python, plan.requirements, log, what)
        shim = plan.environment / "bin" / "ninja"
        if not shim.is_file():
            raise InputError(f"{plan.requirements} does not have ninja.", "Add it to the lock.")
        shim.replace(ninja(plan))
        shim.write_text(_NINJA)
        shim.chmod(0o755)
