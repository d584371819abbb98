"""Picks the file that a requirement means, for a machine that need not be this one."""

import sys
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from pypi_simple import DistributionPackage

from blackwheel.errors import InputError, NoWheelError
from blackwheel.net import pypi

SDIST = None
Files = list[DistributionPackage]


def _fit(tag: Tag, processor: str) -> int:
    """0 for another platform. GPU code does not depend on Python, so any Python will do."""
    on_linux = "linux" in tag.platform and "musl" not in tag.platform
    if tag.platform != "any" and not (on_linux and tag.platform.endswith(processor)):
        return 0
    ours = f"cp{sys.version_info.major}{sys.version_info.minor}"
    runs_here = tag.abi in (ours, "abi3", "none")
    return 1 + runs_here + 2 * (tag.platform != "any")


def _rank(filename: str, processor: str | None) -> tuple[Version, int, tuple[object, ...]] | None:
    try:
        if processor is SDIST:
            return parse_sdist_filename(filename)[1], filename.endswith(".tar.gz"), ()
        _, version, build, tags = parse_wheel_filename(filename)
    except ValueError:
        return None
    fit = max(_fit(tag, processor) for tag in tags)
    return (version, fit, build) if fit else None


def candidates(
    requirement: Requirement, processor: str | None, files: Files | None = None
) -> Iterator[tuple[Version, DistributionPackage]]:
    """The best file of each version, best first. Only an exact pin takes a yanked one."""
    pinned = any(
        each.operator in ("==", "===") and "*" not in each.version for each in requirement.specifier
    )
    ranked = [
        ((not file.is_yanked, *rank), file)
        for file in (pypi.project_files(requirement.name) if files is None else files)
        if (pinned or not file.is_yanked) and (rank := _rank(file.filename, processor))
    ]
    allowed = set(requirement.specifier.filter({rank[1] for rank, _ in ranked}))
    for (_, version, _, _), file in sorted(ranked, key=lambda each: each[0], reverse=True):
        if version in allowed:
            allowed.remove(version)
            yield version, file


def find(
    requirement: Requirement, processor: str | None, files: Files | None = None
) -> DistributionPackage | None:
    """A wheel for the processor, or with `SDIST` the source."""
    return next((file for _, file in candidates(requirement, processor, files)), None)


def no_wheel(requirement: Requirement, processor: str, files: Files) -> InputError:
    if not files:
        return InputError(
            f"There is no file named {requirement.name}, and the index has no such package.",
            "Check the spelling, and your index settings.",
        )
    others = candidates(Requirement(requirement.name), processor, files)
    newest = ", ".join(map(str, sorted(version for version, _ in others)[-5:]))
    return NoWheelError(
        f"The index has no Linux {processor} wheel for {requirement}.",
        f"The newest versions with one: {newest}." if newest else "Try another --platform.",
    )
