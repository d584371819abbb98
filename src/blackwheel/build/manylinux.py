"""Makes the tag manylinux_2_28 true of a library, or refuses it."""

import platform
import re
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from blackwheel.cuda import elf
from blackwheel.errors import RefusedError
from blackwheel.tools import process
from blackwheel.wheels.library import Library, file_window

# The newest symbol versions that PEP 600's systems with glibc 2.28 all have.
_NEWEST = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}


def tag(portable: bool = True) -> str:
    """What the system's compilers make is tied to that system, so its tag promises nothing."""
    return f"{'manylinux_2_28' if portable else 'linux'}_{platform.machine()}"


def is_host_code(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(6) == elf.MAGIC + b"\x02\x01" and (
            elf.read_header(file_window(stream)).machine != elf.EM_CUDA
        )


def check_symbols(name: str, path: Path) -> None:
    with path.open("rb") as stream:
        needed = [
            entry.name
            for section in ELFFile(stream).iter_sections()
            if isinstance(section, GNUVerNeedSection)
            for _, entries in section.iter_versions()
            for entry in entries
        ]
    for version in needed:
        match = re.fullmatch(r"([A-Z]+)_([\d.]+)", version)
        newest = _NEWEST.get(match[1]) if match else None
        too_new = match and newest and tuple(map(int, match[2].split("."))) > newest
        if too_new or version.startswith("GLIBC_ABI_"):
            raise RefusedError(
                f"{name} needs {version}, which {tag()} does not promise.",
                "Make its build honour CC, CXX and LDFLAGS, which point to glibc 2.28.",
            )


def clean_search_path(path: Path, patchelf: Path, log: Path) -> bool:
    """Keep only the RPATH entries that are relative to the library. True if any went."""
    with path.open("rb") as stream:
        entries = Library(file_window(stream)).links().search_path
    kept = [entry for entry in entries if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
    if len(kept) == len(entries):
        return False
    # Setting it first overwrites the old text, which --remove-rpath alone would leave in the file.
    for action in (["--set-rpath", ":".join(kept)], *([] if kept else [["--remove-rpath"]])):
        process.run([patchelf, *action, path], log, "Removing an RPATH")
    return True
