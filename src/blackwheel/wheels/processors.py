"""Which processor each of a wheel's ELF files is for."""

from blackwheel.cuda import elf
from blackwheel.wheels.archive import Wheel

_NAMES = {3: "i686", 62: "x86_64", 183: "aarch64"}


def of_header(head: bytes) -> str | None:
    """None for a cubin, and for what is not an ELF file."""
    if not head.startswith(elf.MAGIC) or len(head) < 20:
        return None
    machine = int.from_bytes(head[18:20], "little" if head[5] == 1 else "big")
    return None if machine == elf.EM_CUDA else _NAMES.get(machine, f"ELF machine {machine}")


def of_members(wheel: Wheel) -> dict[str, str]:
    found = {name: of_header(next(wheel.chunks(name), b"")) for name in wheel.members}
    return {name: processor for name, processor in found.items() if processor}
