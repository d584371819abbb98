"""Finds signs of GPU code that the audit cannot judge: packed, embedded or compiled at run time."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import zstandard

from blackwheel.cuda import fatbin

RUN_TIME = "code that it compiles at run time"
EMBEDDED = "GPU code that a library loads from its own data"
PACKED = "GPU code in archives"
LTO = "LTO IR, which is linked at run time"
PTX_FILES = "PTX files"

FATBIN_START = fatbin.MAGIC.to_bytes(4, "little") + b"\x01\x00\x10\x00"
_CUBIN = re.compile(rb"\x7fELF\x02\x01\x01[\x33\x41].{10}\xbe\x00", re.DOTALL)
_PTX = b"\n.target sm_"
_COMPILERS = (b"libnvrtc", b"libnvJitLink")
_DECORATORS = (b"@triton.jit", b"@cute.kernel")
_CHUNK, _OVERLAP, _MOST_UNPACKED = 1 << 20, 32, 256 << 20
_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": lambda stream: zstandard.open(stream, "rb", closefd=False),
    b"!<arch>\n": lambda stream: stream,
}
_UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError)


def _overlapping(chunks: Iterable[bytes]) -> Iterator[bytes]:
    tail = b""
    for chunk in chunks:
        yield tail + chunk
        tail = chunk[-_OVERLAP:]


def _has_code(data: bytes) -> bool:
    return FATBIN_START in data or _PTX in data or bool(_CUBIN.search(data))


def in_data(chunks: Iterable[bytes]) -> set[str]:
    """For a library's constants and names."""
    found = set()
    for data in _overlapping(chunks):
        found |= {EMBEDDED} if EMBEDDED not in found and _has_code(data) else set()
        found |= {RUN_TIME} if any(name in data for name in _COMPILERS) else set()
    return found


def in_python(text: bytes) -> bool:
    return any(each in text for each in _DECORATORS)


def is_packed(head: bytes) -> bool:
    return head.startswith((*_OPENERS, b"PK\x03\x04")) or head[257:262] == b"ustar"


def _unpacked(stream: IO[bytes], head: bytes) -> Iterator[bytes]:
    if head.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(stream) as archive:
            for info in archive.infolist():
                with archive.open(info) as member:
                    yield from iter(lambda: member.read(_CHUNK), b"")
        return
    opener = next((each for magic, each in _OPENERS.items() if head.startswith(magic)), None)
    source = opener(stream) if opener else stream
    yield from iter(lambda: source.read(_CHUNK), b"")


def in_archive(stream: IO[bytes], head: bytes, charge: Callable[[int], None]) -> bool:
    """One that is too large to look through counts as holding some."""
    stream.seek(0)
    size = 0
    try:
        for data in _overlapping(_unpacked(stream, head)):
            charge(len(data))
            if (size := size + len(data)) > _MOST_UNPACKED or _has_code(data):
                return True
    except (*_UNREADABLE, zipfile.BadZipFile, zstandard.ZstdError):
        pass  # nothing could load code from it either
    return False
