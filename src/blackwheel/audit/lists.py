"""Reads what a requirements file or a lock names. Their dependencies are not looked up."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from blackwheel.errors import InputError
from blackwheel.system import config

_LOCK = re.compile(r"(uv|poetry|pdm)\.lock|pylock(\..+)?\.toml")
_NAMED_URL = re.compile(r"[\w.-]+(?:\[.*?\])?\s*@\s*(\S+)")


@dataclass
class Listed:
    """`wheels` are paths and URLs. `sources` are what would have to be built."""

    requirements: list[Requirement] = field(default_factory=list)
    wheels: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)


def is_list(path: Path) -> bool:
    return path.suffix in (".txt", ".in", ".lock") or bool(_LOCK.fullmatch(path.name))


def _holds(marker: str, processor: str) -> bool:
    """For Linux on that processor, with any Python."""
    requirement = Requirement(f"x; {marker}" if marker else "x")
    system = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": processor}
    pythons = (
        {"python_version": f"3.{n}", "python_full_version": f"3.{n}.0"} for n in range(10, 15)
    )
    return not requirement.marker or any(requirement.marker.evaluate(system | p) for p in pythons)


def _lock(path: Path, processor: str, found: Listed) -> None:
    data = config.read_toml(path)
    package: Any
    for package in data.get("package") or data.get("packages") or ():
        markers = package.get("resolution-markers") or [package.get("marker", "")]
        if not any(_holds(each, processor) for each in markers):
            continue
        source = package.get("source") or package
        url = package.get("archive", source).get("url", "")
        if url.partition("#")[0].endswith(".whl"):
            found.wheels.append(url)
        elif {"git", "editable", "directory", "vcs", "path"} & {*source, source.get("type")}:
            found.sources.append(package["name"])
        elif "virtual" not in source:
            found.requirements.append(Requirement(f"{package['name']}=={package['version']}"))
            index = source.get("registry") or package.get("index") or url
            found.indexes += [index] if index and "+" in package["version"] else []


def _line(path: Path, line: str, processor: str, found: Listed, above: tuple[Path, ...]) -> None:
    if line.startswith("-"):
        option, _, value = re.sub(r"^(-[a-z])(?=[^ =])|^([\w-]+)=", r"\1\2 ", line).partition(" ")
        value = " ".join(shlex.split(value))
        if option in ("-r", "--requirement"):
            _requirements(path.parent / value, processor, found, above)
        found.sources += [value] * (option in ("-e", "--editable"))
        found.indexes += [value] * (option in ("-i", "--index-url", "--extra-index-url"))
        return
    text, _, marker = re.sub(r"\s--\w.*", "", line).partition(";")
    if not _holds(marker, processor):
        return
    named = _NAMED_URL.fullmatch(text := text.strip())
    place = named[1] if named else text
    if place.partition("#")[0].endswith(".whl"):
        found.wheels.append(place if "://" in place else str(path.parent / place))
    elif "/" in place or place.startswith("."):
        found.sources.append(text)
    else:
        found.requirements.append(Requirement(text))


def _requirements(path: Path, processor: str, found: Listed, above: tuple[Path, ...]) -> None:
    if path.resolve() in above:
        return
    for line in re.sub(r"\\\r?\n", " ", config.read_text(path)).splitlines():
        if line := re.sub(r"(^|\s)#.*", "", line).strip():
            try:
                _line(path, line, processor, found, (*above, path.resolve()))
            except ValueError as error:
                raise InputError(
                    f"{path}: {line[:80]!r} is not a requirement.",
                    "Fix that line. To explain a log, use `blackwheel doctor --log`.",
                ) from error


def read(path: Path, processor: str) -> Listed:
    found = Listed()
    if _LOCK.fullmatch(path.name):
        try:
            _lock(path, processor, found)
        except (KeyError, TypeError, AttributeError, InvalidRequirement) as error:
            raise InputError(f"{path} is not a whole lock.", "Write it again.") from error
    else:
        _requirements(path, processor, found, ())
    if (path.parent / "simple").is_dir():  # a tree of Blackwheel's index
        found.indexes.append((path.parent / "simple").absolute().as_uri())
    if not (found.requirements or found.wheels or found.sources):
        raise InputError(f"{path} names no package for Linux on {processor}.", "Check the file.")
    return found
