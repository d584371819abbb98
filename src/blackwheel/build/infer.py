"""Finds the recipe for `build WHAT`: a shipped one, one written earlier, or a new one."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit

from blackwheel import packages
from blackwheel.audit.inputs import parse_machine
from blackwheel.build.drafting import Order, Writer
from blackwheel.build.plan import default_recipe
from blackwheel.build.request import Request
from blackwheel.build.stages.base import code_digest
from blackwheel.cuda.arch import parse_arch_list
from blackwheel.errors import InputError
from blackwheel.net import download
from blackwheel.recipes import pulls, stack
from blackwheel.recipes import recipe as recipes
from blackwheel.recipes.known import known
from blackwheel.recipes.recipe import Recipe
from blackwheel.recipes.wanted import locate
from blackwheel.system import config, files, machine
from blackwheel.system.console import say
from blackwheel.system.home import home, shipped


def _shipped(name: str) -> tuple[Path, Recipe]:
    path = recipes.find_recipe(name)
    return path, config.load(path, Recipe)


def _order(request: Request) -> Order:
    archs = parse_arch_list(request.arch)
    processor = parse_machine(request.platform) if request.platform else machine.processor()
    asked = stack.read(
        request.python, request.torch, request.cuda, processor, request.driver, archs
    )
    usual = _shipped(default_recipe(request.driver, archs))[1]
    first = usual.packages[0]
    texts = request.what or [f"{first.name}=={first.version}"]
    found = [locate(text, request.index) for text in texts]
    if len({each.name for each in found}) < len(found):
        raise InputError("One package is named twice.", "Build one version at a time.")
    main = next((each for each in found if each.name == first.name), None)
    repositories = {each.name: each.repository for each in found}
    for each in usual.packages[1:] if main else ():
        repositories[each.name] = known(each.name).repository
    others = [each for each in found if each is not main]
    return Order(request, asked, usual, main, others, pulls.find(request.pulls, repositories))


def _as_shipped(order: Order) -> Path | None:
    """The shipped recipe, if it is just what was asked for."""
    request, asked = order.request, order.asked
    if order.others or order.pulls or request.env or request.requires or not order.main:
        return None
    for path, recipe in map(_shipped, recipes.DEFAULTS):
        if (
            order.main.table == {"sha256": recipe.packages[0].source.sha256}
            and asked.torch in (None, recipe.pins["torch"])
            and asked.cuda in (None, recipe.cuda_pair)
        ):
            return path
    return None


def _key(order: Order) -> str:
    """Of the order, and of all of Blackwheel that has a say in a recipe."""
    data = [*shipped("patches").rglob("*.patch"), *recipes.shipped_recipes().values()]
    data += Path(packages.__file__).parent.glob("*/build.toml")
    ours = [code_digest(__name__), *map(files.sha256_file, sorted(data))]
    found = [(each.table, each.source.origin(), each.subdirectory) for each in order.named]
    request = order.request
    given = (request.env, request.requires, request.skip_patches if order.main else ())
    return files.digest(found, order.pulls, order.asked, order.usual.pins, given, ours)


def recipe_for(request: Request) -> Path:
    """Written once for each choice of sources and options, and then found in the cache."""
    if request.recipe:
        raise InputError(
            "A recipe has its own packages, Python, torch and CUDA.",
            "Leave out --recipe, or all that names those, and --pr.",
        )
    order = _order(request)
    if not (path := _as_shipped(order)):
        key = _key(order)
        folder = home() / "recipes" / key[:16]
        with files.once(folder, key, "this recipe") as needed, files.scratch_dir() as scratch:
            if needed:
                Writer(order, folder, scratch).write()
        (path,) = folder.glob("*.toml")
    recipe = config.load(path, Recipe)
    say(f"recipe: {recipe.description}")
    for package in recipe.packages:
        if note := known(package.name).note:
            say(f"note: {package.name}: {note}")
    return path


def resolved(request: Request) -> Request:
    """With a recipe in the place of what was named."""
    return replace(request, recipe=str(recipe_for(request))) if request.names_sources else request


def keep(path: Path, out: Path | None) -> Path:
    """Copies a recipe, with what belongs to it, for the user to keep."""
    out, own = out or Path(path.name), path.with_suffix("")
    for place in (out, out.parent / own.name):
        if place.exists():
            raise InputError(f"{place} exists already.", "Give another --out, or remove it.")
    document: Any = tomlkit.parse(config.read_text(path))
    for source in (table["source"] for table in document["packages"]):
        if os.path.isabs(source.get("path", "")):  # noqa: PTH117
            source["path"] = os.path.relpath(source["path"], out.parent.resolve())
        if "git" in source and download.redact(source["git"]) != source["git"]:
            say(f"warning: {out} has the login that is in the URL. Do not share it.")
    if own.is_dir():
        shutil.copytree(own, out.parent / own.name)
    files.write_atomic(out, tomlkit.dumps(document))
    return out
