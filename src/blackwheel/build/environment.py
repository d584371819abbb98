"""The toolchain stage: compilers, and a Python environment of our own to build in."""

import os
from pathlib import Path

import uv

from blackwheel.build.plan import Plan
from blackwheel.errors import InputError
from blackwheel.tools import conda, config, files, process, pypi
from blackwheel.tools.console import say
from blackwheel.tools.home import home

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


def uv_variables() -> dict[str, str]:
    """uv with the user's index and certificates, and none of their other settings."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("UV_", "PYTHON"))}
    bundle = variables.get("PIP_CERT") or variables.get("REQUESTS_CA_BUNDLE")
    return {
        **({"SSL_CERT_FILE": bundle} if bundle else {}),
        **variables,
        "UV_DEFAULT_INDEX": pypi.main_index(),
        "UV_CACHE_DIR": str(home() / "uv"),
        "UV_NO_CONFIG": "1",
        "UV_SYSTEM_CERTS": "1",
        "UV_HTTP_TIMEOUT": "180",
    }


def install(plan: Plan, log: Path) -> None:
    installed = conda.install(plan.toolchain.lock)
    with files.once(plan.environment, key(plan), "the build environment") as needed:
        if not needed:
            return
        say("toolchain: making the build environment")
        for arguments in (
            ["venv", "--python", installed.program("python"), plan.environment],
            ["pip", "sync", "--python", plan.environment, "--require-hashes", plan.requirements],
        ):
            argv = [uv.find_uv_bin(), *map(str, arguments)]
            process.run(argv, log, "Making the build environment", env=uv_variables())
        shim = plan.environment / "bin" / "ninja"
        if not shim.is_file():
            raise InputError(f"{plan.requirements} does not have ninja.", "Add it to the lock.")
        shim.replace(ninja(plan))
        shim.write_text(_NINJA)
        shim.chmod(0o755)
