"""Runs each smoke check in a process of its own, so that one crash hides no other result."""

import json
import os
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blackwheel.doctor import checks
from blackwheel.errors import InputError
from blackwheel.tools import process

_TIMEOUT = 900


@dataclass(frozen=True)
class Result:
    check: str
    result: str
    reason: str


def interpreter(given: Path) -> Path:
    """The Python of an environment's folder, or the program that was named."""
    return given / "bin" / "python" if given.is_dir() else given


def run(python: Path, names: Sequence[str], *, allow_jit: bool = False) -> Iterator[Result]:
    for name in set(names) - set(checks.CHECKS):
        raise InputError(f"There is no check {name!r}.", f"The checks: {', '.join(checks.CHECKS)}.")
    # The driver's cache would hand back what an earlier JIT made.
    env = os.environ | {"CUDA_DISABLE_PTX_JIT": "0" if allow_jit else "1"}
    env |= {} if allow_jit else {"CUDA_CACHE_DISABLE": "1"}
    for name in names or checks.CHECKS:
        done = process.capture([python, checks.__file__, name], env=env, timeout=_TIMEOUT)
        _, found, answer = done.stdout.rpartition(checks.MARK)
        if found and done.returncode == 0:
            yield Result(name, *json.loads(answer.partition("\n")[0]))
            continue
        code = done.returncode
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        said = process.first_error(done.stderr)
        yield Result(name, "fail", f"the process ended: {how}" + (f": {said}" if said else ""))
