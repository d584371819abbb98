"""Reads a saved Docker or OCI image, layer by layer. Nothing runs, and no link is followed."""

import gzip
import hashlib
import io
import json
import os
import posixpath
import re
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import zstandard
from isal import igzip, isal_zlib

from blackwheel.audit import environments, scan, unjudged
from blackwheel.audit.subject import Subject
from blackwheel.errors import DamagedError, InputError
from blackwheel.system import files
from blackwheel.system.unpack import is_inside

MAX_BYTES = 256 << 30
_MAX_JSON, _CHUNK = 16 << 20, 1 << 20
_INDEXES = ("manifest.json", "index.json")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_DESCRIBES = re.compile(r"\.dist-info/RECORD$|/torch/version\.py$|(^|/)conda-meta/[^/]+\.json$")
_UNREADABLE: Any = (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile)
_UNREADABLE += (isal_zlib.error, zstandard.ZstdError)
Opener = Callable[[str], IO[bytes]]


def is_image(path: Path) -> bool:
    if path.is_dir():
        return (path / "oci-layout").is_file() or any(path.glob("*/layer.tar"))
    try:
        with tarfile.open(path) as archive:
            first = archive.next()
    except _UNREADABLE:
        return False
    top = posixpath.normpath(first.name).partition("/")[0] if first else ""
    return bool(re.fullmatch(r"\.|blobs|oci-layout|[0-9a-f]{64}.*|(manifest|index)\.json", top))


def _opener(path: Path, stack: ExitStack) -> Opener:
    archive = None if path.is_dir() else stack.enter_context(tarfile.open(path))  # noqa: SIM115
    members = {posixpath.normpath(each.name): each for each in archive or ()}

    def open_(name: str) -> IO[bytes]:
        if is_inside(name) and archive is None and (path / name).is_file():
            return (path / name).open("rb")
        if archive and name in members and (stream := archive.extractfile(members[name])):
            return stream
        raise FileNotFoundError(name)

    return open_


def _json(open_: Opener, name: str) -> Any:
    with open_(name) as stream:
        return json.loads(stream.read(_MAX_JSON))


def _blob(entry: Any) -> str:
    return "blobs/" + str(entry["digest"]).replace(":", "/")


def _manifests(open_: Opener, index: Any, depth: int = 0) -> Iterator[tuple[str, list[str]]]:
    """Each image's architecture and layers. An index may list images that were not saved."""
    for entry in index["manifests"] if depth < 4 else ():
        try:
            found = _json(open_, _blob(entry))
        except FileNotFoundError:
            continue
        if "manifests" in found:
            yield from _manifests(open_, found, depth + 1)
        else:
            config = _json(open_, _blob(found["config"]))
            yield config.get("architecture", ""), list(map(_blob, found["layers"]))


def _layers(open_: Opener, processor: str) -> list[str]:
    try:
        images = list(_manifests(open_, _json(open_, "index.json")))
    except FileNotFoundError:
        images = [("", each["Layers"]) for each in _json(open_, "manifest.json")]
    images = [each for each in images if each[0] != "unknown"]  # those are attestations
    fitting = [each for each in images if each[0] == _ARCHITECTURES[processor]] or images
    distinct = {tuple(layers) for _, layers in fitting}
    if len(distinct) != 1:
        raise InputError(f"It holds {len(distinct)} images.", "Save one image to a file.")
    return list(distinct.pop())


class _Hashing(io.RawIOBase):
    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.sha256 = stream, hashlib.sha256()

    def readinto(self, buffer: Any) -> int:
        data = self.stream.read(len(buffer))
        self.sha256.update(data)
        buffer[: len(data)] = data
        return len(data)


def _matters(name: str, head: bytes) -> bool:
    if scan.is_binary(head) or _DESCRIBES.search(name):
        return True
    is_library = bool(scan.LIBRARY_NAME.search(name))
    if "-packages/" in name:
        return is_library or unjudged.is_packed(head) or scan.is_ptx(head)
    return is_library and head.startswith(scan.LFS_POINTER)


class _Unpacker:
    """Keeps in `root` the files that matter to an audit, as the layers so far leave them."""

    def __init__(self, scratch: Path) -> None:
        self.root, self.new, self.size = files.fresh_dir(scratch / "root"), scratch / "new", 0

    def _member(self, layer: tarfile.TarFile, member: tarfile.TarInfo, name: str) -> None:
        folder, base = posixpath.split(name)
        old, new = self.root / name, self.new / name
        if base == ".wh..wh..opq":
            _remove(self.root / folder)
            self.root.mkdir(exist_ok=True)
        elif base.startswith(".wh.") and base[4:] not in ("", ".", ".."):
            _remove(old.with_name(base[4:]))
        elif not (member.isdir() and old.is_dir()):
            _remove(old)
        if member.islnk() and is_inside(target := posixpath.normpath(member.linkname).lstrip("/")):
            for source in filter(Path.is_file, (self.new / target, self.root / target)):
                new.parent.mkdir(parents=True, exist_ok=True)
                if not new.exists():
                    os.link(source, new)
        stream = layer.extractfile(member) if member.isreg() else None
        if stream and _matters(name, head := stream.read(512)):
            new.parent.mkdir(parents=True, exist_ok=True)
            new.unlink(missing_ok=True)
            with new.open("wb") as out:
                out.write(head)
                shutil.copyfileobj(stream, out, _CHUNK)

    def apply(self, stream: IO[bytes], digest: str | None) -> None:
        magic = stream.read(4)
        stream.seek(0)
        source: Any = (packed := _Hashing(stream))
        if magic.startswith(b"\x1f\x8b"):
            source = igzip.IGzipFile(fileobj=source, mode="rb")  # type: ignore[no-untyped-call]
        elif magic == b"\x28\xb5\x2f\xfd":
            source = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
        files.fresh_dir(self.new)
        with tarfile.open(fileobj=source, mode="r|", bufsize=1 << 16) as layer:
            while member := layer.next():
                layer.members.clear()  # type: ignore[attr-defined]
                if (size := self.size + member.size) > MAX_BYTES:
                    cause = f"The image is past the limit of {MAX_BYTES >> 30} GiB."
                    raise InputError(cause, "Audit its environment from inside it.")
                self.size, name = size, posixpath.normpath(member.name).lstrip("/")
                if name not in ("", ".") and is_inside(name):
                    self._member(layer, member, name)
        while packed.read(_CHUNK):
            pass
        if digest and packed.sha256.hexdigest() != digest:
            raise DamagedError("a layer does not have its sha256")
        for path in list(environments.walk(self.new)):
            place = self.root / path.relative_to(self.new)
            place.parent.mkdir(parents=True, exist_ok=True)
            path.replace(place)


def _remove(path: Path) -> None:
    if os.path.lexists(path):
        files.remove(path)


def subjects(path: Path, processor: str, stack: ExitStack) -> list[Subject]:
    """Their files last as long as `stack`."""
    unpacker = _Unpacker(stack.enter_context(files.scratch_dir()))
    try:
        open_ = _opener(path, stack)
        for name in _layers(open_, processor):
            with open_(name) as stream:
                digest = re.fullmatch(r"blobs/sha256/([0-9a-f]{64})", name)
                unpacker.apply(stream, digest[1] if digest else None)
    except DamagedError as error:
        raise error.within(path.name) from error
    except (*_UNREADABLE, FileNotFoundError, ValueError, KeyError, TypeError) as e:
        raise DamagedError(f"{path.name} is not a whole Docker or OCI image: {e}") from e
    root = unpacker.root.resolve()
    sites = sorted({info.parent for info in root.rglob("*.dist-info") if "-packages" in str(info)})
    sites = [site for site in sites if not set(site.parents) & set(sites)]
    contents = environments.Contents(root, sites, is_copy=True)
    contents.read([meta.parent for meta in sorted(root.rglob("conda-meta"))])
    contents.add_strays([(p.relative_to(root).as_posix(), p) for p in environments.walk(root)])
    return contents.finish()
