"""Starts every subprocess, each in a session that cannot outlive Blackwheel."""

import contextlib
import functools
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from blackwheel.errors import InputError, RefusedError
from blackwheel.system import hiding, machine, reaper
from blackwheel.system.home import home

Argv = Sequence[str | Path]

_TEMPORARY: dict[int, str] = {}
_NO_SPACE = r"No space left on device|Disk quota exceeded"
# A tool that cannot write often blames something else, and deletes its files as it ends.
_AS_GOOD_AS_FULL = 16 << 20
_ERRORS = (
    _NO_SPACE,
    r"(?:\): |\d: |^\S+ +)(?:fatal |catastrophic )?(?:error|fatal) *(?:#\d+\S*)?:(?! Command)"
    r"|undefined reference|ld: cannot find|^CMake Error",
    r"^[\w.]*(?:Error|Exception): (?!Command )",
    r"^\s*(?:error|fatal|×)[: ]",  # noqa: RUF001
)


@functools.cache
def _reaper() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", reaper.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


def _tell_reaper(line: str) -> None:
    pipe = _reaper().stdin
    assert pipe is not None
    pipe.write(os.fsencode(line) + b"\n")


def start(
    argv: Argv,
    stdout: IO[bytes] | int,
    stderr: IO[bytes] | int = subprocess.STDOUT,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    tidy: bool = False,
) -> subprocess.Popen[bytes]:
    """Start a program. The caller must call `stop`, however the program ends.

    With `tidy`, it has a TMPDIR of its own that goes with it: a killed nvcc leaves its files.
    """
    _reaper()
    temporary = tempfile.mkdtemp(prefix="bw-", dir=machine.temporary_folder()) if tidy else ""
    env = {**(os.environ if env is None else env), "TMPDIR": temporary} if tidy else env
    try:
        child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"Cannot run {argv[0]}: {error.strerror}.", "Install it, or check the path."
        ) from error
    _tell_reaper(f"+{child.pid} {temporary}")
    _TEMPORARY[child.pid] = temporary
    if (niceness := os.nice(0)) > 0:
        # Linux may share the processor out by session, which would undo the user's `nice`.
        with contextlib.suppress(OSError):
            Path(f"/proc/{child.pid}/autogroup").write_text(str(niceness))
    return child


def stop(child: subprocess.Popen[bytes]) -> None:
    reaper.kill({child.pid})
    child.wait()
    shutil.rmtree(_TEMPORARY.pop(child.pid, ""), ignore_errors=True)
    _tell_reaper(f"-{child.pid}")


def capture(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = math.inf,
    each_second: Callable[[], None] = lambda: None,
) -> subprocess.CompletedProcess[str]:
    """Run a program for its output. A timeout reads as a kill."""
    child = start(argv, subprocess.PIPE, subprocess.PIPE, cwd=cwd, env=env)
    deadline = time.monotonic() + timeout
    out, err = b"", f"error: no answer in {timeout:.0f} s".encode()
    try:
        while time.monotonic() < deadline:
            try:
                out, err = child.communicate(timeout=1)
                break
            except subprocess.TimeoutExpired:
                each_second()
    finally:
        stop(child)
    return subprocess.CompletedProcess(
        argv, child.returncode, out.decode(errors="replace"), err.decode(errors="replace")
    )


def run(
    argv: Argv,
    log: Path,
    what: str,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    tidy: bool = False,
) -> None:
    """Run a program into a log. A failure shows its first real error."""
    log.parent.mkdir(parents=True, exist_ok=True)
    # While there are secrets, the output reaches the log only once they have been taken out.
    with tempfile.TemporaryFile() if hiding.any_hidden() else log.open("a+b") as stream:
        stream.write(os.fsencode(f"$ {shlex.join(map(str, argv))}\n"))
        stream.flush()
        begin = stream.tell()
        child = start(argv, stream, cwd=cwd, env=env, tidy=tidy)
        try:
            child.wait()
        finally:
            stop(child)
            if stream.name != str(log):
                stream.seek(0)
                append(log, stream.read())
        if child.returncode:
            stream.seek(begin)
            raise failure(what, stream.read().decode(errors="replace"), child.returncode, log)


def append(log: Path, output: bytes) -> None:
    with log.open("ab") as stream:
        stream.write(os.fsencode(hiding.blanked(os.fsdecode(output))))


class FailedError(RefusedError):
    """A program failed. `output` is what it wrote, which is in `log` too."""

    def __init__(self, cause: str, remedy: str, output: str, log: Path) -> None:
        super().__init__(cause, remedy)
        self.output, self.log = output, log


def failure(what: str, output: str, status: int, log: Path) -> FailedError:
    output = hiding.blanked(output)
    cause = first_error(output) or f"exit status {status}"
    free, folder = machine.fullest([home()])
    if free < _AS_GOOD_AS_FULL or re.search(_NO_SPACE, output):
        cause = f"{what} failed, because {folder} is full: {cause}"
        return FailedError(cause, space_for(folder), "", log)
    remedy = f"Read {log}, fix the cause, and run the same command again."
    return FailedError(f"{what} failed: {cause}", remedy, output, log)


def space_for(folder: Path) -> str:
    """What to do about a full folder."""
    if folder == machine.temporary_folder():
        return "Free some space there, or set TMPDIR to another disk, and run it again."
    return "Free some space (see `blackwheel clean`), and run it again."


def first_error(output: str) -> str:
    lines = [line for line in re.sub(r"\x1b\[[\d;]*[mK]", "", output).splitlines() if line.strip()]
    for pattern in _ERRORS:
        for number, line in enumerate(lines):
            if re.search(pattern, line):
                # CMake puts the place on one line and the message on the next.
                shown = lines[number : number + (2 if line.rstrip().endswith(":") else 1)]
                return " ".join(part.strip() for part in shown)[:600]
    return lines[-1].strip()[:600] if lines else ""
