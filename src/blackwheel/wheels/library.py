"""What a host library holds: its GPU code, and what it links to."""

import os
import struct
from dataclasses import dataclass
from typing import IO

from blackwheel.cuda import elf
from blackwheel.cuda.window import Window
from blackwheel.errors import DamagedError

FATBIN = b".nv_fatbin"
RELOCATABLE = b"__nv_relfatbin"
WRAPPERS = b".nvFatBinSegment"
WRAPPER_MAGIC = b"\xb1CbF"
ET_DYN = 3

_DYNAMIC = struct.Struct("<qQ")
_SHT_DYNAMIC = 6
_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 14, 15, 29
_MAX_DYNAMIC = 1 << 20


def file_window(stream: IO[bytes]) -> Window:
    stream.flush()
    total = os.fstat(stream.fileno()).st_size
    return Window(lambda at, size: os.pread(stream.fileno(), size, at), total)


@dataclass(frozen=True)
class Links:
    needed: tuple[str, ...] = ()
    soname: str = ""
    search_path: tuple[str, ...] = ()


class Library:
    def __init__(self, data: Window) -> None:
        self.data = data
        self.header = elf.read_header(data)
        self.sections = elf.read_sections(data)
        for section in self.sections:
            if section.type != elf.SHT_NOBITS and section.number:
                elf.content(data, section)
        if self.named(WRAPPERS) and not self.named(FATBIN) and not self.named(RELOCATABLE):
            raise DamagedError("it registers GPU code, and has no section that holds any")

    def named(self, name: bytes) -> list[elf.Section]:
        return [s for s in self.sections if s.name == name and s.type != elf.SHT_NOBITS]

    def _string(self, owner: elf.Section, offset: int) -> str:
        if owner.link >= len(self.sections):
            raise DamagedError("a section links to a string table that is not there")
        table = elf.content(self.data, self.sections[owner.link])
        text = table.read(offset, min(4096, table.size - offset))
        return text.partition(b"\0")[0].decode(errors="replace")

    def links(self) -> Links:
        found: dict[int, list[str]] = {_DT_NEEDED: [], _DT_SONAME: [], _DT_RPATH: []}
        found[_DT_RUNPATH] = found[_DT_RPATH]
        for section in self.sections:
            if section.type == _SHT_DYNAMIC:
                size = min(section.size, _MAX_DYNAMIC) // _DYNAMIC.size * _DYNAMIC.size
                for tag, value in _DYNAMIC.iter_unpack(self.data.read(section.offset, size)):
                    if tag == 0:
                        break
                    if tag in found:
                        found[tag].append(self._string(section, value))
        search_path = tuple(part for path in found[_DT_RPATH] for part in path.split(":"))
        return Links(tuple(found[_DT_NEEDED]), "".join(found[_DT_SONAME][:1]), search_path)
