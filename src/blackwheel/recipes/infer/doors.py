"""The three ways to `write_recipe`: `build WHAT`, `recipe new` and `recipe lock`."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
from packaging.version import Version

from blackwheel import packages
from blackwheel.errors import InputError, RefusedError
from blackwheel.net import uv
from blackwheel.recipes import locks, patchset
from blackwheel.recipes import recipe as recipes
from blackwheel.recipes.infer import pulls
from blackwheel.recipes.infer.choices import Choices
from blackwheel.recipes.infer.draft import OWN, references
from blackwheel.recipes.infer.locate import NamedSource, from_index, locate
from blackwheel.recipes.infer.writer import Ask, Order, write_recipe
from blackwheel.recipes.known import known
from blackwheel.recipes.patch import Patch
from blackwheel.recipes.recipe import Recipe
from blackwheel.system import config, files
from blackwheel.system.code import code_digest
from blackwheel.system.console import say
from blackwheel.system.home import shipped


def _shipped(name: str) -> tuple[Path, Recipe]:
    path = recipes.find_recipe(name)
    return path, config.load(path, Recipe)


def read_order(
    what: Sequence[str], chosen: Choices, prs: Sequence[str], outputs: Sequence[Path]
) -> Order:
    """With no WHAT, it is for the usual recipe's own source."""
    base, usual = _shipped(recipes.default_recipe(chosen.driver, chosen.archs))
    texts = what or [f"{usual.main.name}=={usual.main.version}"]
    found = [locate(_for_torch(text, usual.main.name, chosen), outputs) for text in texts]
    if len({each.name for each in found}) < len(found):
        raise InputError("One package is named twice.", "Build one version at a time.")
    repositories = {each.name: each.repository for each in found}
    if main := next((each for each in found if each.name == usual.main.name), None):
        base = _base_for(main)
        repositories |= {
            p.name: known(p.name).repository for p in usual.packages if p is not usual.main
        }
    others = [each for each in found if each is not main]
    return Order(chosen, base, main, others, pulls.find(prs, repositories))


def patches_of(order: Order, texts: Sequence[str]) -> dict[str, list[Patch]]:
    """The user's patches for each of the other sources, which are read with them applied."""
    names, found = [each.name for each in order.others], dict[str, list[Patch]]()
    unnamed = [each.name for each in order.others if not each.is_named]
    for name, patch in map(patchset.read_given, texts):
        if name is None and not order.main:
            name = names[0]
        elif name and name not in names and len(unnamed) == 1 and not order.main:
            name = unnamed[0]  # only its backend knows a folder's name
        if name in names:
            found.setdefault(name, []).append(patch)
    return found


def _for_torch(text: str, main: str, chosen: Choices) -> str:
    """The main package pins its torch, so the user's torch decides which release its name means."""
    if text.strip().lower() != main or not chosen.torch:
        return text
    torch, oldest = Version(chosen.torch).public, known(main).oldest or "0"
    try:
        wanted = [f"{main}>={oldest}", f"torch=={torch}"]
        lock = uv.solve(wanted, {}, chosen.python, f"{chosen.processor}-manylinux_2_31", "Solving")
    except RefusedError as error:
        raise InputError(
            f"No release of {main} from {oldest} on runs with torch {torch}.",
            f"Leave out --torch, or give --python {chosen.python} for a torch of its own.",
        ) from error
    return str(re.findall(rf"(?m)^{main}==\S+", lock)[0])


def _base_for(main: NamedSource) -> Path:
    """The shipped recipe of this version, or else the newest."""
    release = Version(main.tagged_version() or "999").base_version
    found = [_shipped(name) for name in packages.default_engine().RECIPES]
    same = [path for path, recipe in found if recipe.main.version == release]
    if not same and Version(release) < Version(oldest := known(main.name).oldest or "0"):
        older = [r.main.version for _, r in found if Version(r.main.version) < Version(oldest)]
        raise InputError(
            f"Blackwheel's patches do not reach back to {main.name} {release}.",
            f"The oldest that builds is {oldest}. Before that, there is only {', '.join(older)}.",
        )
    return (same or [found[0][0]])[0]


def _is_as_shipped(order: Order) -> bool:
    recipe, chosen = config.load(order.base, Recipe), order.choices
    return bool(
        not (order.others or order.pulls or order.env or order.requires)
        and order.main
        and order.main.table == {"sha256": recipe.main.source.sha256}
        and (chosen.torch or "").partition("+")[0] in ("", recipe.pins["torch"])
        and chosen.cuda in (None, recipe.cuda_pair)
    )


def _key(order: Order, ask: Ask) -> str:
    """Of the order, and of all of Blackwheel that has a say in a recipe."""
    data = [*shipped("patches").rglob("*.patch"), *recipes.shipped_recipes().values()]
    data += Path(packages.__file__).parent.glob("*/build.toml")
    ours = [code_digest(ask.__module__), *map(files.sha256_file, sorted(data))]
    found = [each.key for each in order.named]
    patches = {name: [each.sha256 for each in own] for name, own in order.patches.items()}
    given = (patches, order.env, order.requires, order.skip if order.main else ())
    return files.digest(found, order.pulls, order.choices, order.base.name, given, ours)


def recipe_for(order: Order, cache: Path, ask: Ask) -> Path:
    """A shipped recipe, if it is just what was ordered. Any other is written once, into `cache`."""
    path = order.base
    if not _is_as_shipped(order):
        key = _key(order, ask)
        with files.once(cache / key[:16], key, "this recipe") as needed:
            if needed:
                say("recipe: downloading the sources, to see what they need")
                draft = write_recipe(order, cache / key[:16], ask)
                for note in (n for n in draft.notes if n[0] == " " and not n.endswith(" applies")):
                    say(f"recipe: {note.strip()}")
                for problem in draft.problems:
                    raise RefusedError(*problem)
        (path,) = (cache / key[:16]).glob("*.toml")
    recipe = config.load(path, Recipe)
    say(f"recipe: {recipe.description}")
    for package in recipe.packages:
        for repair in package.repairs:
            say(f"recipe: {package.name}: {repair}")
        if remark := known(package.name).note:
            say(f"note: {package.name}: {remark}")
    return path


def keep(path: Path, out: Path | None) -> Path:
    """Copies a recipe for the user to keep. What belongs to it goes into a folder beside it."""
    out, table = out or Path(path.name), config.read_toml(path)
    own = out.with_suffix("") if out.suffix else out.with_name(f"{out.name}-files")
    for taken in filter(Path.exists, (out, own)):
        raise InputError(
            f"{taken} exists already.",
            f"Give another --out: this one needs the file {out} and the folder {own}.",
        )
    for place, key in references(table):
        if place[key].startswith(f"{OWN}/"):
            place[key] = own.name + place[key].removeprefix(OWN)
        elif place[key].startswith("/"):
            name, dash, arguments = place[key].partition(" -")
            place[key] = os.path.relpath(name, out.parent.resolve()) + dash + arguments
    for name in {name for each in table["packages"] for name in each.get("env_from_user", ())}:
        say(f"note: {out} does not keep the value of {name}. Set it, or give it with --env.")
    if (path.parent / OWN).is_dir():
        shutil.copytree((path.parent / OWN), own)
    files.write_atomic(out, tomlkit.dumps(table))
    return out


@dataclass(frozen=True)
class Relocked:
    """`lines` say what became of each package, patch and pin."""

    path: Path
    lines: tuple[str, ...]
    needs_work: bool


def relock(base: Path, version: Version, out: Path | None) -> Relocked:
    """Moves a recipe to another release of its main package. The old recipe is not changed."""
    recipe = config.load(base, Recipe)
    main, python = recipe.main, locks.python_lock(base, recipe)
    out = out or Path(f"{main.name}-{version.public}.toml")
    if not main.source.sha256:
        raise InputError(f"{main.name} does not come from an index.", "Edit the recipe by hand.")
    chosen = Choices(python.python, python.target or python.machine)
    order = Order(chosen, base, from_index(Requirement(f"{main.name}=={version}")))
    with files.scratch_dir() as scratch:
        draft = write_recipe(order, scratch, lambda *_: ())
        return Relocked(keep(draft.path, out), tuple(draft.notes), bool(draft.problems))
