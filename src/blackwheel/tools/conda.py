"""Installs a locked toolchain from conda-forge, with no root and no conda."""

import asyncio
import hashlib
import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from blackwheel.tools import download, files
from blackwheel.tools.config import Model, Name, Sha256
from blackwheel.tools.console import say
from blackwheel.tools.home import home


class Pin(Model):
    name: Name
    version: Name
    build: Name
    subdir: Name
    sha256: Sha256


class Lock(Model):
    """`specs` is what was asked of the solver, and `packages` is its answer."""

    format: Literal[1]
    machine: Literal["x86_64", "aarch64"]
    specs: tuple[str, ...]
    packages: tuple[Pin, ...]

    @property
    def digest(self) -> str:
        hashes = "\n".join(sorted(pin.sha256 for pin in self.packages))
        return hashlib.sha256(hashes.encode()).hexdigest()

    @property
    def installed(self) -> "Installed":
        return Installed((home() / "toolchains").resolve() / self.digest[:12])

    def version(self, name: str) -> str | None:
        return next((pin.version for pin in self.packages if pin.name == name), None)


@dataclass(frozen=True)
class Installed:
    prefix: Path

    def program(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def gnu(self, name: str) -> Path:
        return self.program(f"{platform.machine()}-conda-linux-gnu-{name}")


def install(lock: Lock) -> Installed:
    installed = lock.installed
    with files.once(installed.prefix, lock.digest, "the toolchain") as needed:
        if needed:
            say(f"toolchain: installing {len(lock.packages)} packages")
            _link(lock, installed.prefix)
    return installed


def _link(lock: Lock, prefix: Path) -> None:
    import rattler

    channel = rattler.Channel(os.environ.get("BLACKWHEEL_CONDA_CHANNEL") or "conda-forge")
    records = []
    for pin in lock.packages:
        filename = f"{pin.name}-{pin.version}-{pin.build}.conda"
        url = f"{channel.base_url.rstrip('/')}/{pin.subdir}/{filename}"
        path = download.download(url, filename, pin.sha256)
        record = rattler.PackageRecord(
            pin.name, pin.version, rattler.BuildString(pin.build), 0, pin.subdir
        )
        records.append(rattler.RepoDataRecord(record, filename, path.as_uri(), channel.base_url))
    unpacked = files.fresh_dir(prefix.with_name(f"{prefix.name}.unpacked"))
    try:
        asyncio.run(rattler.install(records, prefix, cache_dir=unpacked, show_progress=False))
    finally:
        files.remove(unpacked)
