"""Scans every file of a subject, several at a time and in bounded memory."""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, get_ident
from typing import IO

from blackwheel.audit import crosscheck, scan, unjudged
from blackwheel.audit.scan import FileFacts
from blackwheel.errors import DamagedError
from blackwheel.system import machine
from blackwheel.wheels.archive import Wheel
from blackwheel.wheels.library import file_window

_HEAD = 512
_LARGE = 1 << 20
_MAX_THREADS = 4


@dataclass(frozen=True)
class Reader(scan.Scope):
    cuobjdump: Path | None = None

    def wheel(self, wheel: Wheel, names: Iterable[str] | None = None) -> list[FileFacts]:
        chosen = wheel.members if names is None else names
        sizes = {name: wheel.members[name].file_size for name in chosen}
        # An ELF file's section table is at its end, so it cannot be read as a stream. Each
        # thread inflates into one file, because rewriting pages costs less than new ones.
        with ExitStack() as stack:
            spool = functools.cache(lambda _thread: stack.enter_context(tempfile.TemporaryFile()))
            return _each(sizes, lambda name: self._member(wheel, name, spool(get_ident())))

    def files(self, files: Sequence[tuple[str, Path]]) -> list[FileFacts]:
        paths = dict(files)
        sizes = {name: path.stat().st_size for name, path in files}
        return _each(sizes, lambda name: self._file(name, paths[name]))

    def _file(self, name: str, path: Path) -> FileFacts | None:
        with path.open("rb") as stream:
            head = stream.read(_LARGE if name.endswith(".py") else _HEAD)
            if scan.is_binary(head):
                return self._binary(name, stream, path.stat().st_size)
            return self._packed(name, stream, head) or scan.scan_other(name, head)

    def _packed(self, name: str, stream: IO[bytes], head: bytes) -> FileFacts | None:
        holds = unjudged.is_packed(head) and unjudged.in_archive(stream, head, self.budget.charge)
        return scan.sign(name, unjudged.PACKED) if holds else None

    def _member(self, wheel: Wheel, name: str, spool: IO[bytes]) -> FileFacts | None:
        chunks = wheel.chunks(name)
        head = next(chunks, b"")
        if not scan.is_binary(head) and not unjudged.is_packed(head):
            for _ in chunks:  # to the end, where the checksum is verified
                pass
            return scan.scan_other(name, head if name.endswith(".py") else head[:_HEAD])
        spool.seek(0)
        spool.write(head)
        spool.writelines(chunks)
        size = spool.tell()
        if self.cuobjdump or not scan.is_binary(head):  # they read to the file's end
            spool.truncate()
        if scan.is_binary(head):
            return self._binary(name, spool, size)
        return self._packed(name, spool, head) or scan.scan_other(name, head[:_HEAD])

    def _binary(self, name: str, stream: IO[bytes], size: int) -> FileFacts:
        facts = scan.scan_binary(name, file_window(stream).part(0, size), self)
        if self.cuobjdump is None:
            return facts
        opened = Path(f"/proc/{os.getpid()}/fd/{stream.fileno()}")
        return replace(facts, disagreement=crosscheck.disagreement(self.cuobjdump, opened, facts))


def _each(sizes: dict[str, int], read: Callable[[str], FileFacts | None]) -> list[FileFacts]:
    """Large files go one to a thread, largest first. Small ones share a single task."""

    ended = Event()

    def task(names: list[str]) -> list[FileFacts]:
        found = []
        for name in itertools.takewhile(lambda _: not ended.is_set(), names):
            try:
                found.append(read(name))
            except DamagedError as error:
                raise error.within(name) from error
        return [facts for facts in found if facts]

    large = sorted((name for name in sizes if sizes[name] > _LARGE), key=lambda n: -sizes[n])
    batches = [*([name] for name in large), [name for name in sizes if sizes[name] <= _LARGE]]
    pool = ThreadPoolExecutor(min(machine.cores(), _MAX_THREADS))
    try:
        found = [facts for batch in pool.map(task, batches) for facts in batch]
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)
    return sorted(found, key=lambda facts: facts.path)
