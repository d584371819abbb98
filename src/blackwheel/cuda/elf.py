"""The section table of a 64-bit little-endian ELF file: a host library or a cubin.

A wheel holds hundreds of cubins with thousands of sections each, which pyelftools
reads a hundred times more slowly than one `iter_unpack` does.
"""

import struct
from typing import NamedTuple

from blackwheel.cuda.window import Window
from blackwheel.errors import DamagedError

MAGIC = b"\x7fELF"
HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SECTION = struct.Struct("<IIQQQQIIQQ")
EM_CUDA = 190
SHT_PROGBITS = 1
SHT_NOBITS = 8
_SHN_XINDEX = 0xFFFF
_MAX_TABLE = 256 << 20


class Header(NamedTuple):
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class Section(NamedTuple):
    name: bytes
    number: int
    type: int
    address: int
    offset: int
    size: int
    link: int


def read_header(data: Window) -> Header:
    header = Header(*data.unpack(HEADER))
    if header.ident[:6] != MAGIC + b"\x02\x01":
        raise DamagedError("not a 64-bit little-endian ELF file")
    return header


def read_sections(data: Window, prefixes: tuple[bytes, ...] = (b"",)) -> list[Section]:
    """The sections whose names begin with one of the prefixes."""
    header = read_header(data)
    if not header.shoff:
        return []
    if header.shentsize != SECTION.size:
        raise DamagedError("the ELF section table has entries of a wrong size")
    first = data.unpack(SECTION, header.shoff)
    count = header.shnum or first[5]
    names_at = first[6] if header.shstrndx == _SHN_XINDEX else header.shstrndx
    if not 0 < names_at < count or count * SECTION.size > _MAX_TABLE:
        raise DamagedError("the ELF section table is unreadable")
    rows = list(SECTION.iter_unpack(data.read(header.shoff, count * SECTION.size)))
    if rows[names_at][5] > _MAX_TABLE:
        raise DamagedError("the ELF section names are unreadable")
    names = data.read(rows[names_at][4], rows[names_at][5])
    sections = []
    if not names.endswith(b"\0") or max(rows)[0] >= len(names):
        raise DamagedError("an ELF section has no name")
    for number, row in enumerate(rows):
        if names.startswith(prefixes, row[0]):
            name = names[row[0] : names.find(b"\0", row[0])]
            sections.append(Section(name, number, row[1], *row[3:7]))
    return sections


def content(data: Window, section: Section) -> Window:
    return data.part(section.offset, section.size)
