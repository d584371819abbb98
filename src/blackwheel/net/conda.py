"""Solves and installs toolchains from conda-forge, with no root and no conda."""

import asyncio
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tomlkit
import zstandard

from blackwheel.errors import InputError, RefusedError
from blackwheel.net import download
from blackwheel.system import config, files, machine
from blackwheel.system.config import Model, Name, Sha256
from blackwheel.system.console import say
from blackwheel.system.home import home, shipped

if TYPE_CHECKING:
    import rattler

Processor = Literal["x86_64", "aarch64"]


class Pin(Model):
    name: Name
    version: Name
    build: Name
    subdir: Name
    sha256: Sha256


class Lock(Model):
    """`specs` is what was asked of the solver, and `packages` is its answer."""

    format: Literal[1]
    machine: Processor
    specs: tuple[str, ...]
    packages: tuple[Pin, ...]

    @property
    def digest(self) -> str:
        hashes = "\n".join(sorted(pin.sha256 for pin in self.packages))
        return hashlib.sha256(hashes.encode()).hexdigest()

    @property
    def installed(self) -> "Installed":
        return Installed((home() / "toolchains").resolve() / self.digest[:12], self.machine)

    @property
    def python(self) -> str:
        return ".".join((self.version("python") or "").split(".")[:2])

    def version(self, name: str) -> str | None:
        return next((pin.version for pin in self.packages if pin.name == name), None)

    def as_toml(self) -> str:
        def inline(pin: Pin) -> str:
            return ", ".join(f'{key} = "{value}"' for key, value in pin.model_dump().items())

        head = tomlkit.dumps(self.model_dump(mode="json", exclude={"packages"}))
        rows = "".join(f"  {{ {inline(pin)} }},\n" for pin in self.packages)
        return f"# From `blackwheel recipe solve`, for glibc 2.28.\n{head}packages = [\n{rows}]\n"


@dataclass(frozen=True)
class Installed:
    prefix: Path
    processor: str

    def program(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def gnu(self, name: str) -> Path:
        return self.program(f"{self.processor}-conda-linux-gnu-{name}")


def shipped_lock(name: str) -> Lock:
    """The lock of a program that runs on this machine: `python` or `git`."""
    path = shipped("build_recipes") / "locks" / f"{name}-{machine.processor()}.toml"
    if not path.is_file():
        raise InputError(
            f"There is no build on {machine.processor()}.", "Build on Linux, on x86_64 or aarch64."
        )
    return config.load(path, Lock)


def _channel() -> "rattler.Channel":
    import rattler

    return rattler.Channel(os.environ.get("BLACKWHEEL_CONDA_CHANNEL") or "conda-forge")


def solve(processor: Processor, specs: Sequence[str]) -> Lock:
    """The newest packages that meet the specs on a system with glibc 2.28."""
    import rattler
    from rattler.exceptions import InvalidMatchSpecError, SolverError

    subdirs: Any = ["linux-64" if processor == "x86_64" else "linux-aarch64", "noarch"]
    system = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in system.items()
    ]
    with files.scratch_dir() as scratch:
        # Fetched as everything else is, so that the user's certificates and proxy hold.
        sources = []
        for subdir in subdirs:
            name, path = "repodata.json.zst", scratch / f"{subdir}.json"
            packed = download.download(
                f"{_channel().base_url.rstrip('/')}/{subdir}/{name}", name, None
            )
            with packed.open("rb") as source, path.open("wb") as out:
                zstandard.ZstdDecompressor().copy_stream(source, out)
            sources.append(rattler.SparseRepoData(_channel(), subdir, path))
        try:
            records = asyncio.run(
                rattler.solve_with_sparse_repodata(
                    list(specs),
                    sources,
                    virtual_packages=virtual,
                    package_format_selection=rattler.PackageFormatSelection.ONLY_CONDA,
                )
            )
        except (SolverError, InvalidMatchSpecError) as error:
            raise RefusedError(
                f"The specs cannot be solved: {' '.join(str(error).split())[:600]}",
                "Change `specs` in the lock.",
            ) from error
    pins = (
        Pin(
            name=each.name.normalized,
            version=str(each.version),
            build=str(each.build),
            subdir=each.subdir,
            sha256=(each.sha256 or b"").hex(),
        )
        for each in records
    )
    packages = tuple(sorted(pins, key=lambda pin: pin.name))
    return Lock(format=1, machine=processor, specs=tuple(specs), packages=packages)


def install(lock: Lock) -> Installed:
    installed = lock.installed
    with files.once(installed.prefix, lock.digest, "the toolchain") as needed:
        if needed:
            say(f"toolchain: installing {len(lock.packages)} packages")
            _link(lock, installed.prefix)
    return installed


def _link(lock: Lock, prefix: Path) -> None:
    import rattler

    channel, records = _channel(), []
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
