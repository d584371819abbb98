"""Moves a library's GPU code to a new segment at the end of the file.

Host code reaches each unit through a pointer in a wrapper. So the only other bytes that
change are those pointers with their relocations, and the ELF headers that say where the
section and the program headers are.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Container
from typing import IO

from blackwheel.cuda import elf, fatbin
from blackwheel.retarget.ptxas import UnfitError
from blackwheel.wheels import library
from blackwheel.wheels.library import Library

_SEGMENT = struct.Struct("<IIQQQQQQ")  # type, flags, offset, address twice, sizes, alignment
_RELA = struct.Struct("<QQq")
_ADDRESS = struct.Struct("<Q")
_PT_LOAD, _PT_PHDR, _READABLE = 1, 6, 4
_SHT_RELA, _SHT_RELR = 4, 19
_RELATIVE = {62: 8, 183: 1027}  # by machine: x86-64, aarch64
_PAGE = 1 << 16  # the largest page size of either
_UNIT_ALIGNMENT = 256


def _up(value: int, alignment: int) -> int:
    return value + -value % alignment


def _pointers(host: Library, section: elf.Section) -> dict[int, list[int]]:
    """For each address in the section that a wrapper points to, the file offsets holding it."""
    inside = range(section.address, section.address + section.size)
    held_at: dict[int, list[int]] = defaultdict(list)
    relocated: dict[int, int] = {}
    for table in host.sections:
        if table.type == _SHT_RELA and table.address:
            rows = _RELA.iter_unpack(host.data.read(table.offset, table.size // 24 * 24))
            for number, (slot, info, addend) in enumerate(rows):
                if info == _RELATIVE[host.header.machine] and addend in inside:
                    held_at[addend].append(table.offset + number * _RELA.size + 16)
                    relocated[slot] = addend

    packed = any(table.type == _SHT_RELR for table in host.sections)
    wrapped = set()
    for wrappers in host.named(library.WRAPPERS):
        data = elf.content(host.data, wrappers).read()
        for at in range(8, len(data) - 7, 8):
            if data[at - 8 : at - 4] == library.WRAPPER_MAGIC:
                (stored,) = _ADDRESS.unpack_from(data, at)
                target = relocated.get(wrappers.address + at, stored if packed else 0)
                wrapped.add(target)
                held_at[target] += [wrappers.offset + at] if stored == target else []
    return {address: held_at[address] for address in wrapped if address in inside}


def move_units(
    stream: IO[bytes],
    host: Library,
    changed: Container[int],
    rebuilt: Callable[[fatbin.Unit], bytes],
) -> None:
    """Copy every unit to the new segment; those whose offset is in `changed` are rebuilt."""
    header, section = host.header, host.named(library.FATBIN)[0]
    if header.type != library.ET_DYN or host.named(b".interp"):
        raise UnfitError("a unit outgrew its place, and only a shared library's can be moved")
    if header.machine not in _RELATIVE:
        raise UnfitError("a unit outgrew its place, and this processor's code cannot be moved")
    old = elf.content(host.data, section)
    units, pointers = list(fatbin.read_units(old)), _pointers(host, section)
    if any(u.offset in changed and section.address + u.offset not in pointers for u in units):
        raise UnfitError("a unit outgrew its place, and no wrapper tells where it is used")

    def write(offset: int, data: bytes) -> None:
        stream.seek(offset)
        stream.write(data)

    table = host.data.read(header.phoff, header.phnum * _SEGMENT.size)
    segments = list(_SEGMENT.iter_unpack(table))
    loads = [number for number, segment in enumerate(segments) if segment[0] == _PT_LOAD]
    offset = _up(host.data.size, _PAGE)
    address = _up(max(segments[number][3] + segments[number][6] for number in loads), _PAGE)

    # The program headers have no room to grow where they are, so they lead the new segment.
    table_size = len(table) + _SEGMENT.size
    first = size = _up(table_size, _UNIT_ALIGNMENT)
    for unit in units:
        data = rebuilt(unit) if unit.offset in changed else old.read(unit.offset, unit.size)
        size = _up(size, _UNIT_ALIGNMENT)
        write(offset + size, data)
        # A unit without a wrapper may be used through an address that we cannot see. It stays.
        if places := pointers.get(section.address + unit.offset):
            for place in places:
                write(place, _ADDRESS.pack(address + size))
            write(section.offset + unit.offset, bytes(unit.size))
        size += len(data)

    where = (offset, address, address)
    segments.insert(loads[-1] + 1, (_PT_LOAD, _READABLE, *where, size, size, _PAGE))
    own = (_PT_PHDR, _READABLE, *where, table_size, table_size, 8)
    write(offset, b"".join(_SEGMENT.pack(*(own if s[0] == _PT_PHDR else s)) for s in segments))
    write(0, elf.HEADER.pack(*header._replace(phoff=offset, phnum=len(segments))))
    placed = struct.pack("<QQQ", address + first, offset + first, size - first)
    write(header.shoff + section.number * elf.SECTION.size + 16, placed)
    stream.flush()
