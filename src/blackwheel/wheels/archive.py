"""Reads wheels quickly, within limits, and with every member's checksum verified."""

import os
import re
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from isal import igzip_lib, isal_zlib
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from blackwheel.errors import DamagedError, InputError
from blackwheel.system.unpack import is_inside

MAX_MEMBERS = 250_000
MAX_INFLATED = 32 << 30
_MAX_DIRECTORY = 64 << 20
_MAX_IN_MEMORY = 256 << 20
_CHUNK = 1 << 19
_PACKED_CHUNK = 1 << 20
_LOCAL = struct.Struct("<4s22xHH")
_END = struct.Struct("<4s6xHI6x")
_END64 = struct.Struct("<4s28xQQ8x")


class Wheel:
    """An open wheel. Its members can be read from several threads at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        try:
            self.members = self._read_directory()
            self.dist_info = self._find_dist_info()
            self._check_platform()
        except DamagedError as error:
            self._file.close()
            raise error.within(path.name) from error
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def project(self) -> str:
        return self.dist_info.partition("-")[0]

    @property
    def version(self) -> str:
        return self.dist_info.removesuffix(".dist-info").partition("-")[2]

    @property
    def tag(self) -> str:
        """The compatibility tags, as a file name spells them."""
        try:
            tags = {str(tag) for tag in parse_wheel_filename(self.path.name)[3]}
        except InvalidWheelFilename:
            text = self.read(f"{self.dist_info}/WHEEL").decode(errors="replace")
            tags = set(re.findall(r"(?m)^Tag: *([\w.]+-[\w.]+-[\w.]+)\s*$", text))
        parts = zip(*(tag.split("-") for tag in tags or {"py3-none-any"}), strict=True)
        return "-".join(".".join(sorted(set(part))) for part in parts)

    def _pread(self, offset: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, offset) if 0 <= offset < 1 << 62 else b""
        if len(data) != size:
            raise DamagedError("a member points past the end of the wheel")
        return data

    def _read_directory(self) -> dict[str, zipfile.ZipInfo]:
        size = os.fstat(self._file.fileno()).st_size
        tail = self._pread(max(size - 70_000, 0), min(size, 70_000))
        for magic, layout in ((b"PK\x05\x06", _END), (b"PK\x06\x06", _END64)):
            at = tail.rfind(magic)
            if at >= 0 and at + layout.size <= len(tail):
                _, count, directory = layout.unpack_from(tail, at)
                if count > MAX_MEMBERS or _MAX_DIRECTORY < directory <= size:
                    raise self._past_limit(f"{MAX_MEMBERS:,} members")
        try:
            with zipfile.ZipFile(self._file) as archive:
                infos = [info for info in archive.infolist() if not info.filename.endswith("/")]
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
            raise DamagedError(describe_non_wheel(self._pread(0, min(size, 512)))) from error
        if len(infos) > MAX_MEMBERS:
            raise self._past_limit(f"{MAX_MEMBERS:,} members")
        if sum(info.file_size for info in infos) > MAX_INFLATED:
            raise self._past_limit(f"{MAX_INFLATED >> 30} GiB when inflated")
        members = {}
        for info in infos:
            if info.filename in members or not is_inside(info.filename):
                raise DamagedError(f"the name {info.filename!r} is repeated or leaves the wheel")
            members[info.filename] = info
        return members

    def _past_limit(self, limit: str) -> InputError:
        return InputError(
            f"{self.path.name} is past the limit of {limit}.",
            "If you trust it, unpack it and audit its libraries one by one.",
        )

    def _find_dist_info(self) -> str:
        tops = {name.partition("/")[0] for name in self.members if "/" in name}
        found = [top for top in tops if top.endswith(".dist-info")]
        if len(found) != 1:
            raise DamagedError(f"a wheel has one .dist-info folder, and this has {len(found)}")
        return found[0]

    def _check_platform(self) -> None:
        platform = self.tag.rpartition("-")[2]
        for prefix, system in (("win", "Windows"), ("macosx", "macOS")):
            if platform.startswith(prefix):
                raise InputError(
                    f"{self.path.name}: {system} wheels are not supported.",
                    "Use the Linux wheel, which is also the one that WSL installs.",
                )

    def stored(self, name: str) -> Iterator[bytes]:
        """A member's bytes as the archive holds them."""
        info = self.members[name]
        magic, name_size, extra_size = _LOCAL.unpack(self._pread(info.header_offset, _LOCAL.size))
        if magic != b"PK\x03\x04":
            raise DamagedError("its zip header is missing")
        start = info.header_offset + _LOCAL.size + name_size + extra_size
        for at in range(0, info.compress_size, _PACKED_CHUNK):
            yield self._pread(start + at, min(_PACKED_CHUNK, info.compress_size - at))

    def chunks(self, name: str) -> Iterator[bytes]:
        """A member's content. Only a reader that reaches the end has had it verified."""
        info = self.members[name]
        size = crc = 0
        try:
            for chunk in self._inflate(name):
                size += len(chunk)
                if size > info.file_size:
                    break
                crc = isal_zlib.crc32(chunk, crc)
                yield chunk
        except isal_zlib.error as error:  # type: ignore[misc]
            raise DamagedError("it does not inflate") from error
        if (size, crc) != (info.file_size, info.CRC):
            raise DamagedError("its size or checksum is wrong")

    def _inflate(self, name: str) -> Iterator[bytes]:
        info = self.members[name]
        if info.flag_bits & 1 or info.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise DamagedError("it is encrypted, or compressed with something other than deflate")
        if info.compress_type == zipfile.ZIP_STORED:
            yield from self.stored(name)
            return
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
        room = _CHUNK  # a file takes chunks that end at round offsets for half the CPU time
        for packed in self.stored(name):
            while not inflater.eof and (chunk := inflater.decompress(packed, room)):
                yield chunk
                packed, room = b"", room - len(chunk) or _CHUNK

    def read(self, name: str) -> bytes:
        try:
            if name not in self.members or self.members[name].file_size > _MAX_IN_MEMORY:
                raise DamagedError("it is missing or far too large")
            return b"".join(self.chunks(name))
        except DamagedError as error:
            raise error.within(name) from error

    def mode(self, name: str) -> int:
        return 0o755 if self.members[name].external_attr >> 16 & 0o100 else 0o644

    def extract(self, name: str, target: Path) -> Path:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("wb") as out:
                out.writelines(self.chunks(name))
        except DamagedError as error:
            raise error.within(f"{self.path.name}: {name}") from error
        target.chmod(self.mode(name))
        return target


def describe_non_wheel(head: bytes) -> str:
    if not head:
        return "the file is empty"
    if head.startswith(b"PK"):
        return "the zip directory is missing or damaged, as after a cut download"
    if re.search(rb"(?i)<(!doctype|html|\?xml|head|body)", head):
        return "this is a web page, as saved by a failed download"
    return "this is neither a wheel nor a Linux library"
