"""Writes fatbins as NVIDIA's `fatbinary` does."""

from collections.abc import Sequence

import lz4.block
import zstandard

from blackwheel.cuda import elf, fatbin
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.window import Window

_ENTRY_VERSION = 0x0101


def _pad(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def sass_image(cubin: bytes, arch: Arch, compression: int) -> bytes:
    """A SASS image with its header. `compression` is `fatbin.LZ4`, `fatbin.ZSTD` or 0."""
    data = Window.of(cubin)
    sections = elf.read_sections(data)
    flags = fatbin.LINUX_64 | compression | fatbin.SUFFIX_FLAGS.get(arch.suffix, 0)

    # From sm_100 on, the header repeats the cubin's compatibility attributes, after a zero.
    extra = b""
    if any(section.name.startswith(b".nv.merc.") for section in sections):
        flags |= fatbin.MERCURY
        for section in sections:
            if section.name == b".nv.compat":
                pointer = fatbin.POINTER.pack(fatbin.IMAGE.size + fatbin.POINTER.size, section.size)
                extra = _pad(pointer + b"\0" + elf.content(data, section).read())

    packed = b""
    if compression == fatbin.LZ4:
        packed = lz4.block.compress(cubin, mode="high_compression", compression=3, store_size=False)
    elif compression == fatbin.ZSTD:
        packed = zstandard.ZstdCompressor(level=9).compress(cubin)
    payload = _pad(packed or cubin)
    header = fatbin.IMAGE.pack(
        *(fatbin.SASS, _ENTRY_VERSION, fatbin.IMAGE.size + len(extra)),
        *(len(payload), len(packed), fatbin.IMAGE.size if extra else 0),
        *(elf.read_header(data).ident[8], 1, arch.number, 0, 0),
        *(flags, 0, len(cubin) if packed else 0),
    )
    return header + extra + payload


def stored_image(entry: fatbin.Entry) -> bytes:
    """An existing image, byte for byte."""
    return entry.header + entry.payload.read()


def unit(images: Sequence[bytes]) -> bytes:
    body = b"".join(images)
    return fatbin.UNIT.pack(fatbin.MAGIC, 1, fatbin.UNIT.size, len(body)) + body
