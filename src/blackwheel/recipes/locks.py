"""Solves a recipe's locks: its toolchains with rattler, and its Python packages with uv."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from blackwheel.errors import InputError
from blackwheel.net import conda, programs, pypi, uv
from blackwheel.recipes.recipe import Recipe, locate
from blackwheel.recipes.sources import source_of
from blackwheel.system import config, files
from blackwheel.wheels import find


def build_system(tree: Path) -> dict[str, Any]:
    project = tree / "pyproject.toml"
    return dict(config.read_toml(project).get("build-system", {})) if project.is_file() else {}


def build_requirements(tree: Path) -> list[str]:
    return list(build_system(tree).get("requires", ["setuptools"]))


def python_locks(
    path: Path, recipe: Recipe, needs: list[str], versions: Mapping[str, str]
) -> tuple[str, str | None]:
    """The build environment for sources that have these `needs`, and the runtime if it has one.

    A file ending in `.in` beside the environment's lock names what the sources do not.
    """
    first = next(iter(recipe.toolchain.values()), None)
    lock = config.load(locate(path, first), conda.Lock) if first else conda.shipped_lock("python")
    own = [config.load(locate(path, each), conda.Lock) for each in recipe.python.values()]
    python, processor = (*own, lock)[0].python, (*own, lock)[0].machine
    processor = lock.target or processor
    pins = [f"{name}=={versions.get(name, was)}" for name, was in recipe.pins.items()]
    wanted = [*needs, *pins, "ninja", *map(config.read_text, extra_requirements(path, recipe))]
    platform = f"{processor}-manylinux_2_28"
    environment = uv.solve(wanted, versions, python, platform, "Locking the build environment")
    if not recipe.runtime:
        return environment, None
    # Some of the engine's dependencies have wheels only for a newer glibc.
    wanted, platform = [recipe.packages[0].name, *pins], f"{processor}-manylinux_2_31"
    return environment, uv.solve(wanted, versions, python, platform, "Locking the runtime")


def extra_requirements(path: Path, recipe: Recipe) -> list[Path]:
    try:
        return [locate(path, str(Path(recipe.environment).with_suffix(".in")))]
    except InputError:
        return []


def _wheel_hash(name: str, version: str, processor: str) -> str | None:
    file = find.find(Requirement(f"{name}=={version}"), processor)
    return pypi.sha256_of(file) if file else None


def _toolchain(path: Path) -> str:
    old, wheels = config.validate(path, {"packages": ()} | config.read_toml(path), conda.Lock), []
    for pin in old.wheels:
        if not (sha256 := _wheel_hash(pin.name, pin.version, pin.machine)):
            cause = f"The index has no {pin.machine} wheel of {pin.name} {pin.version}."
            raise InputError(cause, f"Fix `wheels` in {path}.")
        wheels.append(pin.model_copy(update={"sha256": sha256}))
    solved = conda.solve(old.machine, old.specs)
    return solved.model_copy(update={"target": old.target, "wheels": tuple(wheels)}).as_toml()


def _programs(path: Path) -> str:
    import tomlkit

    document: Any = tomlkit.parse(config.read_text(path))
    for table in document["programs"]:
        program = config.validate(path, {"sha256": {}} | table.unwrap(), programs.Program)
        for processor in ("aarch64", "x86_64"):
            if sha256 := _wheel_hash(program.package, program.version, processor):
                table.setdefault("sha256", {})[processor] = sha256
    return tomlkit.dumps(document)


def _recipe(path: Path) -> Iterator[tuple[Path, str]]:
    recipe, needs = config.load(path, Recipe), []
    for package in recipe.packages:
        with files.scratch_dir() as scratch:
            source_of(path, package).lay_out(scratch / "source")
            needs += build_requirements(scratch / "source" / (package.subdirectory or ""))
    versions = {each.name: each.version for each in recipe.packages if each.source.sha256}
    environment, runtime = python_locks(path, recipe, needs, versions | dict(recipe.pins.items()))
    yield path.parent / recipe.environment, environment
    if recipe.runtime and runtime:
        yield path.parent / recipe.runtime, runtime


def solve(path: Path) -> dict[Path, bool]:
    """Solve a lock again, or a recipe's Python locks. Returns each file, and whether it changed."""
    keys = config.read_toml(path).keys()
    if "specs" in keys or "programs" in keys:
        texts = {path: _toolchain(path) if "specs" in keys else _programs(path)}
    else:
        texts = dict(_recipe(path))
    changed = {p: not p.exists() or config.read_text(p) != text for p, text in texts.items()}
    for file, text in texts.items():
        files.write_atomic(file, text)
    return changed
