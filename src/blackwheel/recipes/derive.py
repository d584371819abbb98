"""Makes the shipped recipe of a stack fit another release, ref or fork of its first package."""

import functools
import os
import re
from collections.abc import Callable
from fnmatch import filter as matching
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from blackwheel.errors import InputError, RefusedError
from blackwheel.net import pypi
from blackwheel.recipes import locks, patchset, pulls
from blackwheel.recipes import wanted as wanting
from blackwheel.recipes.draft import Draft
from blackwheel.recipes.known import known
from blackwheel.recipes.merge import merge
from blackwheel.recipes.patch import Fit, Patch
from blackwheel.recipes.recipe import Recipe
from blackwheel.recipes.wanted import Wanted
from blackwheel.system import config, files
from blackwheel.system.console import say
from blackwheel.wheels import find
from blackwheel.wheels.archive import Wheel


def _pins(tree: Path, name: str) -> dict[str, str]:
    text = config.read_text(tree / (known(name).pins_in or "requirements.txt"))
    found = re.findall(r"(?m)^([\w.-]+)(?:\[.*\])? *== *([\w.+]+)", text)
    return {canonicalize_name(project): version for project, version in found}


def _release(main: Wanted, processor: str) -> tuple[str, str, Path]:
    """The source's version, and the version and the wheel of the release that is nearest to it."""
    version = main.tagged_version()
    limit = f"<={Version(version).base_version}" if version else ""
    limit = f"=={version}" if version == main.version else limit
    for release, file in find.candidates(Requirement(main.name + limit), processor):
        if version != str(release):
            say(f"{main.name}: what it gets from git and cargo is taken from release {release}")
        return version or f"{release}.post0.dev0", str(release), pypi.fetch_file(file)
    raise InputError(
        f"No index has a wheel of {main.name}{limit} for {processor}, whose parts the build takes.",
        "Choose another version.",
    )


def _upstream(table: dict[str, Any], wheel: Path, processor: str) -> None:
    with Wheel(wheel) as archive:
        names = list(archive.members)
    for folder in table.get("seed", {}):
        if not matching(names, f"{folder}/*"):
            raise InputError(
                f"{wheel.name} has no {folder}, which the build needs.", "Choose a newer version."
            )
    table["take"] = [pattern for pattern in table["take"] if matching(names, pattern)]
    table["sha256"] = {processor: files.sha256_file(wheel)}


def _carried(patch: Patch, title: str, tree: Path, base: Callable[[], Path]) -> bytes | None:
    """The patch as it applies to `tree`, or None if it is left out."""
    if patch.fit(tree)[0] is Fit.APPLIES:
        return patch.path.read_bytes()
    merged = merge(patch, base, tree)
    places = ", ".join(merged.conflicts)
    if places and not patch.is_dispensable and not patchset.is_optional(patch):
        raise RefusedError(
            f"The patch {patch.name} conflicts with {title} in {places}.",
            f"The result depends on it. Fix a copy and give it with --patch, beside "
            f"--skip-patch {patch.stem}, or choose another version.",
        )
    if places:
        say(f"warning: {title}: part of {patch.name} is left out, for a conflict in {places}")
    else:
        say(f"{title}: {patch.name} {'was merged' if merged.diff else 'is already upstream'}")
    return os.fsencode(patch.header + merged.diff) if merged.diff else None


class Deriver:
    def __init__(
        self,
        draft: Draft,
        shipped: Path,
        asked: list[pulls.Pull],
        skipped: list[str],
        scratch: Path,
    ) -> None:
        self.draft, self.shipped, self.pulls = draft, shipped, asked
        self.skipped, self.scratch = skipped, scratch
        self.requires: list[str] = []
        self._base = functools.cache(self._lay_out_release)

    def _lay_out_release(self, name: str, version: str) -> Path:
        folder = self.scratch / f"{name}-{version}"
        wanting.locate(f"{name}=={version}", folder).source.lay_out(folder)
        return folder

    def _patch(self, package: dict[str, Any], wanted: Wanted, tree: Path) -> None:
        """Pull requests come first, so that ours are merged with what they have changed."""
        name, title = package["name"], f"{package['name']} {package['version']}"
        own = self.draft.add_pulls(package, wanted, self.pulls, tree)
        package.pop("patches", None)
        for patch in patchset.shipped_for(name, package["version"]):
            if set(self.skipped) & set(patchset.names_of(patch)):
                own.append(self.draft.add_file(f"{name}/{patch.name}", patch.path.read_bytes()))
                package.setdefault("skip_patches", []).append(patch.stem)
                continue
            base = functools.partial(self._base, name, patchset.made_for(patch))
            if not (text := _carried(patch, title, tree, base)):
                continue
            if patchset.is_optional(patch):
                place = self.draft.add_file(f"{name}-more/{patchset.OPTIONAL}/{patch.name}", text)
                package["patches"] = str(Path(place).parents[1])
            else:
                own.append(self.draft.add_file(f"{name}/{patch.name}", text))
                Patch.read(self.draft.path.parent / own[-1]).apply(tree)
        package["extra_patches"] = own

    def run(self, main: Wanted) -> dict[str, str]:
        """Fills the draft, and returns the versions of the releases that the stack is made of."""
        table, recipe = config.read_toml(self.shipped), config.load(self.shipped, Recipe)
        version, release, wheel = _release(main, self.draft.processor)
        versions, first = {main.name: version}, table["packages"][0]
        _upstream(first["upstream"], wheel, self.draft.processor)
        first["upstream"] |= {"version": release} if release != version else {}
        for package in table["packages"]:
            name, tree = package["name"], self.scratch / package["name"]
            if "path" in package["source"]:  # ours, and it follows the one that it needs
                package["version"] = versions[package["needs"][0]]
            else:
                wanted = main if package is first else self._pinned(name, versions, main)
                package |= {"version": versions[name], "source": wanted.table}
                wanted.source.lay_out(tree)
                self._patch(package, wanted, tree)
                self.requires += locks.build_requirements(tree)
                versions = _pins(tree, name) | versions if package is first else versions
            self.draft.packages.append(package)
        for extras in locks.extra_requirements(self.shipped, recipe):
            self.requires += re.findall(r"(?m)^\w.*", config.read_text(extras))
        kept = ("measurements", "modules", "disk")
        self.draft.table |= {key: table[key] for key in kept if key in table}
        return versions | {main.name: release}

    def _pinned(self, name: str, versions: dict[str, str], main: Wanted) -> Wanted:
        if name not in versions:
            raise InputError(f"This {main.name} pins no version of {name}.", "Choose another one.")
        return wanting.locate(f"{name}=={versions[name]}", self.scratch)
