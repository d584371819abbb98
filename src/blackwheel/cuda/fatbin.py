"""Reads fatbins. The layout is undocumented; docs/architecture.md has what is known of it."""

import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

import lz4.block
import zstandard

from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import PtxVersion, dotted, release_for_ptx
from blackwheel.cuda.window import Window
from blackwheel.errors import DamagedError

MAGIC = 0xBA55ED50
UNIT = struct.Struct("<IHHQ")
# kind, entry version, header size, padded size, compressed size, offset of the options
# pointer, minor, major, arch, name offset, name size, flags, obfuscation key, plain size
IMAGE = struct.Struct("<HHIQIIHHIIIQQQ")
POINTER = struct.Struct("<II")

PTX, SASS, LTO_IR = 1, 2, 8
LZ4, ZSTD, OBFUSCATED = 0x2000, 0x8000, 0x10000
SUFFIX_FLAGS = {"a": 0x100000, "f": 0x200000}
LINUX_64 = 0x11
MERCURY = 0x1000000
_DEBUG, _PRODUCER = 0x2, 0xC
_KNOWN_FLAGS = LINUX_64 | _DEBUG | _PRODUCER | LZ4 | ZSTD | MERCURY | sum(SUFFIX_FLAGS.values())

MAX_IMAGE = 1 << 30
_MAX_HEADER = 1 << 20


@dataclass(frozen=True)
class Image:
    """One SASS or PTX version of a unit. For PTX, `version` is the ISA version."""

    kind: int
    arch: Arch
    version: PtxVersion = (0, 0)
    flags: int = LINUX_64

    @functools.cached_property
    def unknown(self) -> str | None:
        """What is not understood about this image, if anything."""
        if self.kind == LTO_IR:
            return None
        if self.kind not in (PTX, SASS):
            return f"image kind {self.kind}"
        if odd := self.flags & ~_KNOWN_FLAGS:
            return f"image flags {odd:#x}"
        for exclusive in (LZ4 | ZSTD, sum(SUFFIX_FLAGS.values())):
            if self.flags & exclusive == exclusive:
                return f"image flags {exclusive:#x}"
        if self.kind == PTX and release_for_ptx(self.version) is None:
            return f"PTX version {dotted(self.version)}"
        return None

    def __str__(self) -> str:
        prefix = {SASS: "sm", PTX: "compute", LTO_IR: "lto"}.get(self.kind, f"kind{self.kind}")
        return f"{prefix}_{self.arch.number}{self.arch.suffix}"


@dataclass(frozen=True)
class Entry:
    """An image and its bytes."""

    image: Image
    header: bytes
    payload: Window = field(repr=False)
    plain_size: int

    @property
    def options(self) -> str:
        """The ptxas options that nvcc stored with a PTX image."""
        header = Window.of(self.header)
        pointer_at = header.unpack(IMAGE)[5]
        if not pointer_at:
            return ""
        return header.read(*header.unpack(POINTER, pointer_at)).decode(errors="replace").strip("\0")

    def plain(self) -> Window:
        """The cubin or the PTX text."""
        if not self.image.flags & (LZ4 | ZSTD):
            return self.payload
        packed = self.payload.read(0, IMAGE.unpack_from(self.header)[4])
        try:
            if self.image.flags & LZ4:
                data = lz4.block.decompress(packed, uncompressed_size=self.plain_size)
            elif zstandard.frame_content_size(packed) in (-1, self.plain_size):
                data = zstandard.ZstdDecompressor().decompress(packed, self.plain_size)
            else:
                data = b""
        except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
            raise DamagedError(f"a {self.image} image does not decompress") from error
        if len(data) != self.plain_size:
            raise DamagedError(f"a {self.image} image does not have its stated size")
        return Window.of(data)


@dataclass(frozen=True)
class Unit:
    """One fatbin, at `offset` of its section."""

    offset: int
    size: int
    entries: tuple[Entry, ...]

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(entry.image for entry in self.entries)

    def entry(self, image: Image) -> Entry:
        return next(entry for entry in self.entries if entry.image is image)


def read_units(section: Window) -> Iterator[Unit]:
    """Every unit of a section. Anything between units must be zero padding."""
    offset = _skip_padding(section, 0)
    while offset < section.size:
        magic, version, header_size, size = section.unpack(UNIT, offset)
        if (magic, version, header_size) != (MAGIC, 1, UNIT.size):
            raise DamagedError(f"no fatbin header at {offset:#x} of the GPU code")
        body = section.part(offset + header_size, size)
        yield Unit(offset, header_size + size, tuple(_read_entries(body)))
        offset = _skip_padding(section, offset + header_size + size)


def _skip_padding(section: Window, offset: int) -> int:
    while offset < section.size:
        chunk = section.read(offset, min(4096, section.size - offset))
        rest = chunk.lstrip(b"\0")
        offset += len(chunk) - len(rest)
        if rest:
            break
    return offset


def _read_entries(body: Window) -> Iterator[Entry]:
    offset = 0
    while offset < body.size:
        kind, _, header_size, size, packed, _, minor, major, arch, _, _, flags, _, plain = (
            body.unpack(IMAGE, offset)
        )
        if not IMAGE.size <= header_size <= _MAX_HEADER or packed > size:
            raise DamagedError("an image header has impossible sizes")
        payload = body.part(offset + header_size, size)
        plain_size = plain if flags & (LZ4 | ZSTD) else size
        if max(size, plain_size) > MAX_IMAGE:
            raise DamagedError(f"an image claims more than the limit of {MAX_IMAGE >> 30} GiB")
        suffix = next((name for name, flag in SUFFIX_FLAGS.items() if flags & flag), "")
        image = Image(kind, Arch.from_number(arch, suffix), (major, minor), flags)
        yield Entry(image, body.read(offset, header_size), payload, plain_size)
        offset += header_size + size
