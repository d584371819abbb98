"""Picks the wheel that a requirement means, for a machine that need not be this one."""

import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from blackwheel.errors import InputError
from blackwheel.tools import pypi


def _fit(tag: Tag, machine: str) -> int:
    """0 for another platform. GPU code does not depend on Python, so any Python will do."""
    on_linux = "linux" in tag.platform and "musl" not in tag.platform
    if tag.platform != "any" and not (on_linux and tag.platform.endswith(machine)):
        return 0
    ours = f"cp{sys.version_info.major}{sys.version_info.minor}"
    runs_here = tag.abi in (ours, "abi3", "none")
    return 1 + runs_here + 2 * (tag.platform != "any")


def fetch_wheel(requirement: Requirement, machine: str) -> Path:
    pinned = any(each.operator in ("==", "===") for each in requirement.specifier)
    listed = pypi.project_files(requirement.name)
    candidates = []
    for file in listed:
        try:
            _, version, build, tags = parse_wheel_filename(file.filename)
        except InvalidWheelFilename:
            continue
        fit = max(_fit(tag, machine) for tag in tags)
        if fit and (pinned or not file.is_yanked):
            candidates.append(((not file.is_yanked, version, fit, build), file))
    versions = {rank[1] for rank, _ in candidates}
    allowed = set(requirement.specifier.filter(versions))
    matching = [each for each in candidates if each[0][1] in allowed]
    if matching:
        return pypi.fetch_file(max(matching, key=lambda each: each[0])[1])
    if not listed:
        raise InputError(
            f"There is no file named {requirement.name}, and the index has no such package.",
            "Check the spelling, and your index settings.",
        )
    newest = ", ".join(str(version) for version in sorted(versions)[-5:])
    raise InputError(
        f"The index has no Linux {machine} wheel for {requirement}.",
        f"The newest versions with one: {newest}." if newest else "Try another --platform.",
    )
