"""Moves a recipe to another version of its main package. The old recipe is not changed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import HeaderParser
from fnmatch import filter as matching
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from blackwheel.errors import InputError
from blackwheel.net import pypi
from blackwheel.recipes import locks, patchset, recipe
from blackwheel.recipes.patch import Fit, Patch
from blackwheel.recipes.recipe import Package, Recipe
from blackwheel.recipes.sources import source_of
from blackwheel.system import config, files, unpack
from blackwheel.wheels import find
from blackwheel.wheels.archive import Wheel


@dataclass
class Relocked:
    path: Path
    lines: list[str] = field(default_factory=list)
    needs_work: bool = False

    def note(self, line: str, *, bad: bool = False) -> None:
        self.lines.append(line)
        self.needs_work |= bad


def _exact_pins(requirements: list[str]) -> dict[str, str]:
    parsed = (Requirement(text) for text in requirements)
    return {
        canonicalize_name(each.name): specifier.version
        for each in parsed
        if each.marker is None or each.marker.evaluate({"extra": ""})
        for specifier in each.specifier
        if specifier.operator == "==" and "*" not in specifier.version
    }


def _file(name: str, version: str, processor: str | None) -> Path | None:
    file = find.find(Requirement(f"{name}=={version}"), processor)
    return pypi.fetch_file(file) if file else None


def relock(source: Path, version: str, out: Path | None) -> Relocked:
    """The first package gets `version`; the others and the pins get what it requires."""
    old = config.load(source, Recipe)
    main = old.packages[0]
    out = out or Path(f"{main.name}-{Version(version).public}.toml")
    lock, runtime = out.with_suffix(".txt"), out.with_name(f"{out.stem}-runtime.txt")
    for path in (out, lock, runtime):
        if path.exists():
            raise InputError(f"{path} exists already.", "Give another --out, or remove it.")
    if not main.source.sha256:
        raise InputError(f"{main.name} does not come from an index.", "Edit the recipe by hand.")

    result, document = Relocked(out), tomlkit.parse(config.read_text(source))
    tables: Any = document
    versions: dict[str, str] = {main.name: str(Version(version))}
    needs: list[str] = []
    with files.scratch_dir() as scratch:
        for package, table in zip(old.packages, tables["packages"], strict=True):
            # A project of our own, such as the jit cache, follows the package that it needs.
            follows = [versions[need] for need in package.needs if not package.source.sha256]
            new = versions[package.name] = versions.get(
                package.name, [*follows, package.version][0]
            )
            table["version"] = new
            result.note(f"{package.name} {package.version} -> {new}")
            for name in package.model_sets:
                table["model_sets"][name]["lock"] = f"{out.stem}-{name}.json"
            if package.source.sha256:
                tree = _move_source(package, new, table, scratch)
                needs += locks.build_requirements(tree)
                if package is main:
                    metadata = HeaderParser().parsestr(config.read_text(tree / "PKG-INFO"))
                    versions |= _exact_pins(metadata.get_all("Requires-Dist", []))
                _move_patches(source, package, table, tree, scratch / "out", result)
                _move_upstream(package, new, table, result)
        for name, was in old.pins.items():
            tables["pins"][name] = versions.get(name, was)
            result.note(f"{name} {was} -> {tables['pins'][name]}")

        _keep_own_files(source, out, tables)
        text, solved = locks.python_locks(source, old, needs, versions)
        if solved:
            tables["runtime"] = runtime.name
            files.write_atomic(runtime, solved)
        if "nvidia-cuda-runtime" in text:
            is_cu12 = "nvidia-cuda-runtime-cu12==" in text
            if is_cu12 != old.cuda.startswith("12."):
                result.note(f"This torch is not built for CUDA {old.cuda}: needs work", bad=True)
        tables["environment"] = lock.name
        tables["description"] = ", ".join(
            f"{name} {versions.get(name, old.pins.get(name))}"
            for name in (*(each.name for each in old.packages if each.source.sha256), *old.pins)
        )
        if (scratch / "out").exists():
            shutil.copytree(scratch / "out", out.parent, dirs_exist_ok=True)
        for extras in locks.extra_requirements(source, old):
            if not lock.with_suffix(".in").exists():
                files.write_atomic(lock.with_suffix(".in"), extras.read_bytes())
    files.write_atomic(lock, text)
    files.write_atomic(out, tomlkit.dumps(document))
    return result


def _move_source(package: Package, version: str, table: Any, scratch: Path) -> Path:
    sdist = _file(package.name, version, find.SDIST)
    if sdist is None:
        raise InputError(
            f"The index has no sdist of {package.name} {version}.",
            "Check the version, or give source.git and source.commit in the recipe.",
        )
    table["source"]["sha256"] = files.sha256_file(sdist)
    unpack.unpack_source(sdist, scratch / package.name)
    return scratch / package.name


def _keep_own_files(source: Path, out: Path, tables: Any) -> None:
    """In another folder, a path to a file of the user's would mean a shipped one, or none."""
    places = [(tables, "measurements"), *((tables["toolchain"], k) for k in tables["toolchain"])]
    models = tables.get("models", ())
    places += [(models, number) for number in range(len(models))]
    for table in tables["packages"]:
        places += [(table, "policy"), (table["source"], "path")]
        places += [(table, "patches")] * ("sha256" not in table["source"])
        places += [(each, "models") for each in table.get("model_sets", {}).values()]
        extra = () if "sha256" in table["source"] else table.get("extra_patches", ())
        places += [(extra, number) for number in range(len(extra))]
    is_shipped = source in recipe.shipped_recipes().values()
    for table, key in places:
        with suppress(KeyError):
            name, space, rest = str(table[key]).partition(" -")
            if not is_shipped and (source.parent / name).exists():
                moved = os.path.relpath(source.parent / name, out.parent.resolve())
                table[key] = moved + space + rest


def _move_patches(
    source: Path, package: Package, table: Any, tree: Path, staging: Path, result: Relocked
) -> None:
    """The new recipe gets its own copies, without those that upstream has taken."""
    patches = patchset.offered(source, package)
    if not patches:
        return
    table["patches"] = f"{result.path.stem}-patches/{package.name}"
    if (result.path.parent / table["patches"]).exists():
        raise InputError(f"{table['patches']} exists already.", "Give another --out.")
    folder, before = files.fresh_dir(staging / table["patches"]), tree.with_name("before")
    kept: list[Patch] = []
    for patch in patches:
        fit, reason = patch.fit(tree)
        if fit is Fit.UPSTREAM and _stood_before(source, package, patch, before):
            fit, reason = Fit.NEEDS_WORK, "its lines have changed, and its result stands elsewhere"
        result.note(f"  {patch.name} {fit}" + (f": {reason}" if reason else ""), bad=bool(reason))
        if fit is Fit.APPLIES:
            patch.apply(tree)
        kept += [patch] * (fit is not Fit.UPSTREAM)

    # The shipped ones stay in their order by name. What came after them is listed.
    own = [patch for patch in kept if patch.path.parent.name != patchset.OPTIONAL]
    in_order = next((n for n in range(1, len(own)) if own[n].name <= own[n - 1].name), len(own))
    table.pop("extra_patches", None)
    for patch in kept:
        is_listed = patch in own[in_order:]
        place = folder.with_name(f"{folder.name}-extra") if is_listed else folder
        place = place / patchset.OPTIONAL if patchset.is_optional(patch) else place
        files.write_atomic(place / patch.name, patch.path.read_bytes())
        if is_listed:
            table.setdefault("extra_patches", []).append(
                str(place.relative_to(staging) / patch.name)
            )
    names = {name for patch in kept for name in patchset.names_of(patch)}
    for key in {"skip_patches", "with_patches"} & set(table):
        table[key] = [name for name in table[key] if name in names]


def _stood_before(source: Path, package: Package, patch: Patch, tree: Path) -> bool:
    """Whether the old version has the patch's result too, so that finding it proves nothing."""
    files.remove(tree)
    with suppress(InputError):
        source_of(source, package).lay_out(tree)
        return patch.can_be_undone(tree)
    return False


def _move_upstream(package: Package, version: str, table: Any, result: Relocked) -> None:
    if package.upstream is None:
        return
    for machine in package.upstream.sha256:
        path = _file(package.name, version, machine)
        if path is None:
            del table["upstream"]["sha256"][machine]
            result.note(f"  there is no upstream wheel for {machine}: needs work", bad=True)
            continue
        table["upstream"]["sha256"][machine] = files.sha256_file(path)
        patterns = (*package.upstream.take, *(f"{name}/*" for name in package.upstream.seed))
        with Wheel(path) as wheel:
            for pattern in _unmatched(patterns, list(wheel.members)):
                result.note(f"  the {machine} wheel has no {pattern}: needs work", bad=True)


def _unmatched(patterns: tuple[str, ...], names: list[str]) -> Iterator[str]:
    return (pattern for pattern in patterns if not matching(names, pattern))
