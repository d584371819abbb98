"""Runs uv with the user's index and certificates, and none of their other settings."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import uv

from blackwheel.tools import files, process, pypi
from blackwheel.tools.home import home


def variables() -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("UV_", "PYTHON"))}
    bundle = kept.get("PIP_CERT") or kept.get("REQUESTS_CA_BUNDLE")
    return {
        **({"SSL_CERT_FILE": bundle} if bundle else {}),
        **kept,
        "UV_DEFAULT_INDEX": pypi.main_index(),
        "UV_CACHE_DIR": str(home() / "uv"),
        "UV_NO_CONFIG": "1",
        "UV_SYSTEM_CERTS": "1",
        "UV_HTTP_TIMEOUT": "180",
    }


def _run(arguments: Iterable[str | Path], log: Path, what: str) -> None:
    process.run([uv.find_uv_bin(), *arguments], log, what, env=variables())


def make_environment(folder: Path, python: Path, lock: Path, log: Path, what: str) -> None:
    _run(["venv", "--python", python, folder], log, what)
    _run(["pip", "sync", "--python", folder, "--require-hashes", lock], log, what)


def solve(wanted: Iterable[str], versions: Mapping[str, str], what: str, glibc: int = 28) -> str:
    """A lock for Python 3.11: hashes and versions, and no address."""
    with files.scratch_dir() as scratch:
        asked, limits, out = scratch / "wanted.in", scratch / "limits.txt", scratch / "lock.txt"
        asked.write_text("\n".join(wanted))
        limits.write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))
        argv: list[str | Path] = ["pip", "compile", asked, "-c", limits, "-o", out, "--quiet"]
        argv += ["--generate-hashes", "--no-header", "--no-annotate", "--only-binary=:all:"]
        argv += ["--python-version=3.11", f"--python-platform=x86_64-manylinux_2_{glibc}"]
        _run(argv, files.new_log("lock"), what)
        return out.read_text()
