"""A bounded view of bytes that need not be in memory."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blackwheel.errors import DamagedError


@dataclass(frozen=True)
class Window:
    """`size` bytes from `start` of whatever `fetch(offset, count)` reads."""

    fetch: Callable[[int, int], bytes]
    size: int
    start: int = 0

    @classmethod
    def of(cls, data: bytes) -> "Window":
        return cls(lambda offset, count: data[offset : offset + count], len(data))

    def part(self, offset: int, size: int) -> "Window":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise DamagedError(f"a size points past the end ({size} bytes at {offset:#x})")
        return Window(self.fetch, size, self.start + offset)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        part = self.part(offset, self.size - offset if size is None else size)
        data = self.fetch(part.start, part.size)
        if len(data) != part.size:
            raise DamagedError("the file ends early")
        return data

    def unpack(self, layout: struct.Struct, offset: int = 0) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size))
