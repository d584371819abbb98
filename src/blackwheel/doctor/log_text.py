"""Reads a log of any size, in stretches."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator

import webencodings

from blackwheel.errors import DamagedError

# Enough for the traceback before a line.
OVERLAP = 1 << 14
_CHUNK = 1 << 22
_COLOUR = re.compile(rb"(?:\x1b|#033|\\u001b)\[[\d;?]*[A-Za-z]")


def _chunks(stream: io.BufferedReader) -> Iterator[bytes]:
    """The log as UTF-8, from plain text, gzip or PowerShell's UTF-16."""
    source = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    try:
        chunks = iter(lambda: source.read(_CHUNK), b"")
        for text in webencodings.iter_decode(chunks, webencodings.UTF8)[0]:
            yield str(text).encode()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DamagedError(f"the log does not unpack: {error}") from error


def windows(stream: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    """Overlapping stretches without colour codes, each with the number of its first line."""
    line, tail = 1, b""
    for chunk in _chunks(stream):
        text = tail + chunk
        if b"\x1b" in text or b"#033" in text or b"\\u001b" in text:
            text = _COLOUR.sub(b"", text)
        yield line, text
        tail = text[-OVERLAP:]
        line += text.count(b"\n") - tail.count(b"\n")


def line_at(text: bytes, at: int) -> str:
    before = re.split(rb"[\r\n]", text[max(at - 300, 0) : at])[-1]
    return (before + re.split(rb"[\r\n]", text[at : at + 400])[0]).decode(errors="replace").strip()
