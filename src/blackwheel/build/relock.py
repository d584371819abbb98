"""Moves a recipe to another version of its main package. The old recipe is not changed."""

import shutil
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.parser import HeaderParser
from fnmatch import filter as matching
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from blackwheel.build import fetch
from blackwheel.errors import InputError
from blackwheel.recipes import patch, patchset, recipe
from blackwheel.recipes.recipe import Package, Recipe
from blackwheel.tools import config, files, pypi, uv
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


def _file(name: str, version: str, ending: str) -> Path | None:
    listed = pypi.project_files(name)
    found = (f for f in listed if f.filename.endswith(ending) and f.version == version)
    return next(map(pypi.fetch_file, found), None)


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
                needs += _build_needs(tree)
                if package is main:
                    metadata = HeaderParser().parsestr(config.read_text(tree / "PKG-INFO"))
                    versions |= _exact_pins(metadata.get_all("Requires-Dist", []))
                _move_patches(source, package, table, tree, scratch / "out", result)
                _move_upstream(package, new, table, result)
        for name, was in old.pins.items():
            tables["pins"][name] = versions.get(name, was)
            needs.append(f"{name}=={tables['pins'][name]}")
            result.note(f"{name} {was} -> {tables['pins'][name]}")

        extras = recipe.locate(source, old.environment).with_suffix(".in")
        needs += ["ninja", config.read_text(extras) if extras.exists() else ""]
        text = uv.solve(needs, versions, "Locking the build environment")
        if old.runtime:
            tables["runtime"] = runtime.name
            wanted = [f"{name}=={tables['pins'][name]}" for name in old.pins]
            solved = uv.solve([main.name, *wanted], versions, "Locking the runtime", glibc=31)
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
        if extras.exists() and not lock.with_suffix(".in").exists():
            files.write_atomic(lock.with_suffix(".in"), extras.read_bytes())
    files.write_atomic(lock, text)
    files.write_atomic(out, tomlkit.dumps(document))
    return result


def _move_source(package: Package, version: str, table: Any, scratch: Path) -> Path:
    sdist = _file(package.name, version, ".tar.gz")
    if sdist is None:
        raise InputError(
            f"The index has no sdist of {package.name} {version}.",
            "Check the version, or give source.git and source.commit in the recipe.",
        )
    table["source"]["sha256"] = files.sha256_file(sdist)
    fetch.lay_out(sdist, scratch / package.name)
    return scratch / package.name


def _build_needs(tree: Path) -> list[str]:
    project = tree / "pyproject.toml"
    settings = tomllib.loads(config.read_text(project)) if project.exists() else {}
    return list(settings.get("build-system", {}).get("requires", ["setuptools"]))


def _move_patches(
    source: Path, package: Package, table: Any, tree: Path, staging: Path, result: Relocked
) -> None:
    """The new recipe gets its own copies, without those that upstream has taken."""
    if not package.patches:
        return
    table["patches"] = f"{result.path.stem}-patches/{package.name}"
    if (result.path.parent / table["patches"]).exists():
        raise InputError(f"{table['patches']} exists already.", "Give another --out.")
    folder = files.fresh_dir(staging / table["patches"])
    for path in patchset.offered(source, package):
        fit, reason = patch.fit(path, tree)
        result.note(f"  {path.name} {fit}" + (f": {reason}" if reason else ""), bad=bool(reason))
        if fit is patch.Fit.APPLIES:
            patch.apply(path, tree)
        if fit is not patch.Fit.UPSTREAM:
            place = folder / patchset.OPTIONAL if patchset.is_optional(path) else folder
            place.mkdir(exist_ok=True)
            shutil.copyfile(path, place / path.name)


def _move_upstream(package: Package, version: str, table: Any, result: Relocked) -> None:
    if package.upstream is None:
        return
    for machine in package.upstream.sha256:
        path = _file(package.name, version, f"{machine}.whl")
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
