"""Hashes, locks, and writes that are whole or absent."""

import fcntl
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from blackwheel.system.console import say
from blackwheel.system.home import home


def sha256_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(*inputs: object) -> str:
    """A key for JSON-like inputs."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, and move it over `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
        sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_atomic(path: Path, data: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data.encode() if isinstance(data, str) else data)


def write_json(path: Path, value: object) -> None:
    write_atomic(path, json.dumps(value, indent=1) + "\n")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def fresh_dir(path: Path) -> Path:
    remove(path)
    path.mkdir(parents=True)
    return path


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Hold a lock that the kernel frees when this process dies."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"waiting for another run that is using {what}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def read_locked(path: Path) -> Iterator[None]:
    """Share the lock that `locked` holds alone, if its file can be read."""
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(path.open("rb")), fcntl.LOCK_SH)
        yield


@contextmanager
def once(folder: Path, key: str, what: str) -> Iterator[bool]:
    """Yield True, with `folder` removed, unless it was completed before for this key."""
    stamp = folder / ".complete"
    with locked(folder.with_name(f"{folder.name}.lock"), what):
        if stamp.is_file() and stamp.read_text() == key:
            yield False
            return
        stamp.unlink(missing_ok=True)
        remove(folder)
        yield True
        os.sync()
        write_atomic(stamp, key)


@contextmanager
def scratch_dir() -> Iterator[Path]:
    """A temporary folder on disk. One that a killed run left behind is removed by the next."""
    from filelock import FileLock, Timeout

    root = home() / "scratch"
    root.mkdir(parents=True, exist_ok=True)
    folder = root / uuid.uuid4().hex
    with FileLock(folder.with_suffix(".lock")):
        for other in root.iterdir():
            if other.is_dir():
                with suppress(Timeout), FileLock(other.with_suffix(".lock"), timeout=0):
                    shutil.rmtree(other, ignore_errors=True)
                    other.with_suffix(".lock").unlink(missing_ok=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            folder.with_suffix(".lock").unlink(missing_ok=True)


def new_log(name: str) -> Path:
    return home() / "logs" / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
