"""Unpacks source archives. No member can land outside the folder."""

import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from blackwheel.errors import DamagedError


def is_inside(name: str) -> bool:
    """Whether an archive member's name stays below the folder that it is unpacked to."""
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | str]]:
    """Each file's name and mode, with its content or the target of its symbolic link."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.external_attr >> 16, zipped.open(info)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.issym():
                yield member.name, 0, member.linkname
            elif stream := tar.extractfile(member):
                yield member.name, member.mode, stream


def unpack_source(archive: Path, folder: Path) -> None:
    """Unpack into an empty `folder`, without the archive's one top folder."""
    folder.mkdir(parents=True, exist_ok=True)
    links: dict[Path, str] = {}
    tops = set()
    try:
        for name, mode, content in _members(archive):
            top, *rest = PurePosixPath(name).parts or ("",)
            tops.add(top)
            if not is_inside(name):
                raise DamagedError(f"{archive.name}: {name!r} points outside the archive")
            if len(tops) > 1 or not rest:
                raise DamagedError(f"{archive.name}: its files are not in one top folder")
            path = folder.joinpath(*rest)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                links[path] = content
                continue
            with path.open("wb") as out:
                shutil.copyfileobj(content, out)
            path.chmod(0o755 if mode & 0o100 else 0o644)
        # Links come last, when every folder exists, so that nothing is written through one.
        for path, target in links.items():
            path.symlink_to(target)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        FileExistsError,
    ) as error:
        raise DamagedError(f"{archive.name} does not unpack: {error}") from error
    for path in links:
        if not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
            raise DamagedError(f"{archive.name}: the link {path.name} points outside the archive")
