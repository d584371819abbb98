"""Solves and installs toolchains from conda-forge, with no root and no conda."""

import asyncio
import hashlib
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tomlkit
import zstandard

from blackwheel.errors import InputError, RefusedError
from blackwheel.net import download, pypi
from blackwheel.system import config, files, machine
from blackwheel.system.config import Model, Name, Sha256
from blackwheel.system.console import counted, say
from blackwheel.system.home import home, shipped

if TYPE_CHECKING:
    import rattler

Processor = Literal["x86_64", "aarch64"]
_SUBDIRS: dict[str, Any] = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


class Pin(Model):
    name: Name
    version: Name
    build: Name
    subdir: Name
    sha256: Sha256


class WheelPin(Model):
    """A wheel that is unpacked into the toolchain, for what conda-forge lacks."""

    name: Name
    version: Name
    machine: Processor
    sha256: Sha256 | None = None


class Lock(Model):
    """`specs` is what was asked of the solver, and `packages` is its answer.

    It runs on `machine`, and with a `target` it compiles for another one.
    """

    format: Literal[1]
    machine: Processor
    target: Processor | None = None
    specs: tuple[str, ...]
    packages: tuple[Pin, ...]
    wheels: tuple[WheelPin, ...] = ()

    @property
    def pins(self) -> list[Pin | WheelPin]:
        return [*self.packages, *self.wheels]

    @property
    def digest(self) -> str:
        hashes = "\n".join(sorted(pin.sha256 or "" for pin in self.pins))
        return hashlib.sha256(hashes.encode()).hexdigest()

    @property
    def installed(self) -> "Installed":
        return Installed(
            (home() / "toolchains").resolve() / self.digest[:12], self.target or self.machine
        )

    @property
    def python(self) -> str:
        return ".".join((self.version("python") or "").split(".")[:2])

    def version(self, name: str) -> str | None:
        return next((pin.version for pin in self.pins if pin.name == name), None)

    def as_toml(self) -> str:
        def table(name: str, pins: Sequence[Model]) -> str:
            rows = (", ".join(f'{k} = "{v}"' for k, v in pin.model_dump().items()) for pin in pins)
            return f"{name} = [\n" + "".join(f"  {{ {row} }},\n" for row in rows) + "]\n"

        head = self.model_dump(mode="json", exclude={"packages", "wheels"}, exclude_none=True)
        text = f"# From `blackwheel recipe solve`, for glibc 2.28.\n{tomlkit.dumps(head)}"
        return (
            text
            + table("packages", self.packages)
            + table("wheels", self.wheels) * bool(self.wheels)
        )


@dataclass(frozen=True)
class Installed:
    prefix: Path
    processor: str

    def program(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def gnu(self, name: str) -> Path:
        return self.program(f"{self.processor}-conda-linux-gnu-{name}")


def shipped_lock(name: str, processor: str | None = None) -> Lock:
    """The lock of `python` or `git`, by default for this machine."""
    processor = processor or machine.processor()
    path = shipped("build_recipes") / "locks" / f"{name}-{processor}.toml"
    if not path.is_file():
        raise InputError(
            f"There is no build on {processor}.", "Build on Linux, on x86_64 or aarch64."
        )
    return config.load(path, Lock)


def python_headers(version: str, processor: str) -> Path:
    """The folder with that Python's Python.h, installed if need be."""
    is_usual = version == shipped_lock("python").python
    lock = shipped_lock("python" if is_usual else f"python{version}", processor)
    alone = tuple(pin for pin in lock.packages if pin.name == "python")
    return install(lock.model_copy(update={"packages": alone})).prefix / f"include/python{version}"


def _channel() -> "rattler.Channel":
    import rattler

    return rattler.Channel(os.environ.get("BLACKWHEEL_CONDA_CHANNEL") or "conda-forge")


def solve(processor: Processor, specs: Sequence[str]) -> Lock:
    """The newest packages that meet the specs on a system with glibc 2.28."""
    import rattler
    from rattler.exceptions import InvalidMatchSpecError, SolverError

    subdirs: Any = [_SUBDIRS[processor], "noarch"]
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


def solved_once(processor: Processor, specs: Sequence[str]) -> str:
    """A lock's text. It is kept, so that a new release does not start a rebuild."""
    path = home() / "recipes" / "solved" / files.digest(processor, specs)
    if not path.exists():
        say(f"solving {' '.join(specs)} for {processor}")
        files.write_atomic(path, solve(processor, specs).as_toml())
    return path.read_text()


def install(lock: Lock) -> Installed:
    installed = lock.installed
    with files.once(installed.prefix, lock.digest, "the toolchain") as needed:
        if needed:
            say(f"toolchain: installing {counted(len(lock.pins), 'package')}")
            _link(lock, installed.prefix)
            for pin in lock.wheels:
                _unpack(pin, installed.prefix)
    return installed


def _unpack(pin: WheelPin, prefix: Path) -> None:
    if pin.sha256 is None:
        raise InputError(f"The lock has no hash of {pin.name}.", "Run `blackwheel recipe solve`.")
    with zipfile.ZipFile(pypi.fetch_pinned(pin.name, pin.version, pin.sha256)) as wheel:
        for member in wheel.infolist():
            path = Path(wheel.extract(member, prefix / "wheels"))
            if path.is_file() and path.parent.name in ("bin", "scripts"):
                path.chmod(0o755)
                if path.parent.name == "scripts" or path.name == "cuobjdump":
                    (prefix / "bin" / path.name).symlink_to(path)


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
        subdir = rattler.Subdir(_SUBDIRS[lock.machine])
        asyncio.run(
            rattler.install(records, prefix, unpacked, platform=subdir, show_progress=False)
        )
    finally:
        files.remove(unpacked)
