"""Turns what the user names into subjects: wheels, libraries and installed packages."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from blackwheel.audit.scan import is_binary
from blackwheel.errors import DamagedError, InputError
from blackwheel.system.machine import processor
from blackwheel.wheels.archive import describe_non_wheel

_MACHINES = {"x86_64": "x86_64", "x86-64": "x86_64", "amd64": "x86_64", "x64": "x86_64"}
_MACHINES |= {"aarch64": "aarch64", "arm64": "aarch64"}
_FILE_NAME = re.compile(r"/|\.(whl|so|zip|gz|dll|pyd|cubin|fatbin)$|\.so\.\d")
_RUNTIME = re.compile(r"libcudart\.so\.(\d+)")


@dataclass(frozen=True)
class Subject:
    """One wheel of the report. `what` names it to `retarget`, or is empty if that cannot help.

    It is either an `archive` or loose `files`. `runtimes` holds the CUDA runtimes that are
    installed beside it, and is None outside an environment.
    """

    name: str
    what: str
    archive: Path | None = None
    files: tuple[tuple[str, Path], ...] = ()
    project: str = ""
    runtimes: frozenset[int] | None = None


def parse_machine(text: str | None) -> str:
    text = (text or processor()).strip().lower()
    if text.startswith(("win", "macos")):
        raise InputError(f"The platform {text} is not supported.", "Use x86_64 or aarch64.")
    for spelling, machine in _MACHINES.items():
        if text.endswith(spelling):
            return machine
    raise InputError(f"{text!r} is not a known platform.", "Use x86_64 or aarch64.")


def resolve(what: str, machine: str | None = None) -> list[Subject]:
    path = Path(what)
    if what and os.path.isdir(what):  # noqa: PTH112  (Path raises on a name that is too long)
        return _folder(path)
    if os.path.isfile(what):  # noqa: PTH113
        return [file_subject(path)]
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = None if _FILE_NAME.search(what) else Requirement(what)
    except InvalidRequirement:
        requirement = None
    if requirement is None:
        raise InputError(
            f"{what!r} is not a file, a folder or a requirement.",
            "Give a wheel, a .so, a folder of wheels, an environment, or NAME==VERSION.",
        )
    from blackwheel.wheels.find import fetch_wheel

    wheel = fetch_wheel(requirement, parse_machine(machine))
    spelled = str(wheel) if machine else what
    return [Subject(wheel.name, spelled, archive=wheel)]


def without(subjects: Sequence[Subject], patterns: Sequence[str]) -> list[Subject]:
    """Leave out those whose package matches a pattern. `-` and `_` count as the same."""
    wanted = [pattern.lower().replace("-", "_") for pattern in patterns]
    return [
        subject
        for subject in subjects
        if not any(fnmatchcase(subject.name.partition("-")[0].lower(), each) for each in wanted)
    ]


def file_subject(path: Path) -> Subject:
    with path.open("rb") as stream:
        head = stream.read(512)
    if head.startswith(b"PK") or path.suffix == ".whl":
        return Subject(path.name, str(path), archive=path)
    if is_binary(head):
        return Subject(path.name, str(path), files=((path.name, path),))
    if head.startswith(b"MZ"):
        raise InputError(f"{path.name}: Windows libraries are not supported.", "Use Linux's.")
    if path.name.endswith((".tar.gz", ".tgz")):
        raise InputError(f"{path.name} is a source archive.", "Audit the wheel built from it.")
    raise DamagedError(f"{path.name}: {describe_non_wheel(head)}")


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"}) if real not in seen else []
        if real not in seen:
            seen.add(real)
            yield from (Path(folder, name) for name in sorted(names))


def site_folders(root: Path) -> list[Path]:
    """Where an environment's packages are. Empty for any other folder."""
    sites = {site.resolve() for site in root.glob("lib*/python*/*-packages")}
    if any(root.glob("*.dist-info")):
        sites.add(root.resolve())
    return sorted(sites)


def _folder(root: Path) -> list[Subject]:
    if sites := site_folders(root):
        return _environment(root, sites)
    if (root / "Lib" / "site-packages").is_dir():
        raise InputError(f"{root}: Windows environments are not supported.", "Use a Linux one.")
    paths = list(_walk(root))
    found = [path for path in paths if path.suffix == ".whl"]
    found = found or [path for path in paths if re.search(r"\.so(\.\d+)*$", path.name)]
    if not found:
        raise InputError(
            f"{root} holds no wheels, libraries or installed packages.", "Check the path."
        )
    return [file_subject(path) for path in found]


def _environment(root: Path, sites: list[Path]) -> list[Subject]:
    """Each installed package with the files that its RECORD claims, and then the rest."""
    owned: dict[str, list[tuple[str, Path]]] = defaultdict(list)
    runtimes = {
        int(match[1])
        for path in root.glob("lib/libcudart*")
        if (match := _RUNTIME.match(path.name))
    }
    for site in sites:
        owners: dict[str, str] = {}
        for record in site.glob("*.dist-info/RECORD"):
            rows = csv.reader(record.read_text(errors="replace").splitlines())
            owners |= {row[0]: record.parent.stem for row in rows if row}
        seen = set()
        for path in _walk(site):
            name = path.relative_to(site).as_posix()
            owner = owners.pop(name, "")
            if match := _RUNTIME.match(path.name):
                runtimes.add(int(match[1]))
            if (real := os.path.realpath(path)) not in seen and path.is_file():
                seen.add(real)
                owned[owner].append((name, path))
        for name, owner in owners.items():
            if name.endswith(".so") and not (site / name).exists():
                raise DamagedError(f"{owner}: {name} is in its RECORD and is missing")
    subjects = []
    for owner, files in sorted(owned.items()):
        project, _, version = owner.partition("-")
        name, what = (owner, f"{project}=={version}") if owner else ("files of no package", "")
        subjects.append(Subject(name, what, None, tuple(files), project, frozenset(runtimes)))
    return subjects
