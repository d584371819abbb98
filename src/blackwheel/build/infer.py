"""Writes the recipe for `build WHAT`, from the sources and from what their backends say."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from blackwheel import packages
from blackwheel.audit.inputs import parse_machine
from blackwheel.build import plan as planning
from blackwheel.build import run
from blackwheel.build.request import Request
from blackwheel.build.stages.base import code_digest
from blackwheel.cuda.arch import parse_arch_list
from blackwheel.errors import InputError
from blackwheel.net import conda, download
from blackwheel.recipes import pulls, stack
from blackwheel.recipes import recipe as recipes
from blackwheel.recipes.derive import Deriver
from blackwheel.recipes.draft import Draft
from blackwheel.recipes.known import known
from blackwheel.recipes.needs import Needs
from blackwheel.recipes.recipe import Recipe
from blackwheel.recipes.sources import Commit, Folder
from blackwheel.recipes.wanted import UNKNOWN, Wanted, locate
from blackwheel.system import config, files, machine
from blackwheel.system.console import say
from blackwheel.system.home import home, shipped

_PRETEND = "SETUPTOOLS_SCM_PRETEND_VERSION"


def _shipped(name: str) -> tuple[Path, Recipe]:
    path = recipes.find_recipe(name)
    return path, config.load(path, Recipe)


def _ours() -> list[str]:
    """All of Blackwheel that has a say in a recipe."""
    data = [*shipped("patches").rglob("*.patch"), *recipes.shipped_recipes().values()]
    data += Path(packages.__file__).parent.glob("*/build.toml")
    return [code_digest(__name__), *map(files.sha256_file, sorted(data))]


class _Inference:
    def __init__(self, request: Request) -> None:
        self.request, archs = request, parse_arch_list(request.arch)
        processor = parse_machine(request.platform) if request.platform else machine.processor()
        self.asked = stack.read(
            request.python, request.torch, request.cuda, processor, request.driver, archs
        )
        self.usual = _shipped(planning.default_recipe(request.driver, archs))[1]
        first = self.usual.packages[0]
        texts = request.what or [f"{first.name}=={first.version}"]
        found = [locate(text, request.index) for text in texts]
        if len({each.name for each in found}) < len(found):
            raise InputError("One package is named twice.", "Build one version at a time.")
        self.main = next((each for each in found if each.name == first.name), None)
        self.others = [each for each in found if each is not self.main]
        repositories = {each.name: each.repository for each in found}
        for each in self.usual.packages[1:] if self.main else ():
            repositories[each.name] = known(each.name).repository
        self.pulls = pulls.find(request.pulls, repositories)

    def as_shipped(self) -> Path | None:
        """The shipped recipe, if it is just what was asked for."""
        request, asked = self.request, self.asked
        if self.others or self.pulls or request.env or request.requires or not self.main:
            return None
        for path, recipe in map(_shipped, recipes.DEFAULTS):
            same = asked.torch in (None, recipe.pins["torch"]) and asked.cuda in (
                None,
                recipe.cuda_pair,
            )
            if same and self.main.table == {"sha256": recipe.packages[0].source.sha256}:
                return path
        return None

    @property
    def key(self) -> str:
        found = [
            (e.table, e.source.origin(), e.subdirectory) for e in (self.main, *self.others) if e
        ]
        request = self.request
        given = (request.env, request.requires, request.skip_patches if self.main else ())
        return files.digest(found, self.pulls, self.asked, self.usual.pins, given, _ours())

    def write(self, folder: Path, scratch: Path) -> None:
        asked, needs = self.asked, self._needs(scratch)
        # The engine's wheel is for every Python from the oldest on.
        python = asked.python_or_ours if self.others else conda.shipped_lock("python").python
        names = "+".join(each.name for each in (self.main, *self.others) if each)
        limits = [each.torch for each in needs if each.torch is not None]
        torch, cuda = None, asked.cuda or self.usual.cuda_pair
        if self.main:
            draft = Draft(folder, f"{names}-py{python}", asked.processor)
            deriver = Deriver(
                draft,
                _shipped(recipes.DEFAULTS[0])[0],
                self.pulls,
                [*self.request.skip_patches],
                scratch,
            )
            versions = deriver.run(self.main)
            limits.append(SpecifierSet(f"=={versions['torch']}"))
            asked = replace(asked, installed=None)
        if limits:
            allowed = SpecifierSet(",".join(map(str, limits)))
            torch, cuda = stack.choose_torch(asked, allowed, self.usual.pins["torch"], python)
        if not self.main:
            stem = f"{names}-py{python}" + (f"-torch{torch}" if torch else "")
            draft = Draft(folder, stem, asked.processor)
            draft.table |= {"stack": names, "disk": {"environment": 6 if torch else 0.2}}
        draft.set_cuda(stack.choose_cuda(asked, cuda))
        draft.set_python(python)
        requires = [*self.request.requires, "ninja", *(r for each in needs for r in each.requires)]
        if torch:
            draft.table |= {
                "pins": {"torch": torch},
                "tied": any(n.torch is not None for n in needs),
            }
            requires.append(f"torch=={torch}")
        if self.main:
            requires += deriver.requires
            served = [f"{self.main.name}=={versions[self.main.name]}"]
            draft.lock("runtime", served, conda.shipped_lock("python").python, "2_31")
            draft.packages[0]["env"] |= self._env()
        draft.lock("environment", requires, python)
        tables = [self._package(*pair) for pair in zip(self.others, needs, strict=True)]
        draft.packages += tables
        more = self._ask(draft, tables)
        for wanted, table in zip(self.others, tables, strict=True):
            own = [
                replace(p, package=table["name"]) for p in self.pulls if p.package == wanted.name
            ]
            if patches := draft.add_pulls(table, wanted, own, scratch / wanted.name):
                table["extra_patches"] = patches
        draft.lock("environment", requires + more, python)
        parts = [f"{each['name']} {each['version']}" for each in draft.packages]
        parts += [
            f"Python {python}",
            *[f"torch {torch}"] * bool(torch),
            f"CUDA {draft.table['cuda']}",
        ]
        draft.table["description"] = ", ".join(parts)
        draft.write()

    def _needs(self, scratch: Path) -> list[Needs]:
        needs = []
        for each in self.others:
            each.source.lay_out(scratch / each.name)
            more = [*known(each.name).requires, *self.request.requires]
            needs.append(Needs.of(scratch / each.name / each.subdirectory, more))
        return needs

    def _env(self) -> dict[str, str]:
        return {name: value.replace("$", "$$") for name, value in self.request.env.items()}

    def _package(self, wanted: Wanted, needs: Needs) -> dict[str, Any]:
        # scikit-build-core would build in a temporary folder, where nothing can be resumed.
        env = {"SKBUILD_BUILD_DIR": "$source/build/blackwheel", **needs.env}
        if isinstance(wanted.source, Folder) and (tagged := wanted.tagged_version()):
            env[_PRETEND] = tagged
        table = {"name": wanted.name, "version": wanted.version, "source": wanted.table}
        inner = {"subdirectory": wanted.subdirectory} if wanted.subdirectory else {}
        return table | inner | {"launcher": True, "env": env | known(wanted.name).env | self._env()}

    def _ask(self, draft: Draft, tables: list[dict[str, Any]]) -> list[str]:
        """Fills in each name and version. Returns what else the backends need."""
        if not tables:
            return []
        request = self.request
        bare = Request(request.arch, str(draft.write()), request.platform, request.driver)
        only = [each["name"] for each in tables]
        bare = replace(bare, only=only, index=request.index, system_cuda=request.system_cuda)
        plan, log, more = planning.make_plan(bare), files.new_log("ask"), list[str]()
        with run.turn(plan):
            plan.environment.run(log)
            for wanted, table, package in zip(self.others, tables, plan.packages, strict=True):
                say(f"asking the backend of {wanted.name} what it needs")
                package.patching.run(package.backend.source)
                package.backend.prepare(log)
                more += package.backend.requirements(log)
                if wanted.version == UNKNOWN:
                    self._identify(wanted, table, *package.backend.name_and_version(log))
        return more

    def _identify(self, wanted: Wanted, table: dict[str, Any], name: str, version: str) -> None:
        if wanted.is_named and canonicalize_name(name) != wanted.name:
            raise InputError(
                f"That source is of {name}, and not of {wanted.name}.", "Mend the name."
            )
        table |= {"name": canonicalize_name(name), "version": Version(version).public}
        table["env"] |= known(table["name"]).env | self._env()
        if isinstance(wanted.source, Commit):  # a patch must not change the version
            table["env"][_PRETEND] = "$version"


def recipe_for(request: Request) -> Path:
    """Written once for each choice of sources and options, and then found in the cache."""
    if request.recipe:
        raise InputError(
            "A recipe has its own packages, Python, torch and CUDA.",
            "Leave out --recipe, or all that names those, and --pr.",
        )
    inference = _Inference(request)
    if not (path := inference.as_shipped()):
        key = inference.key
        folder = home() / "recipes" / key[:16]
        with files.once(folder, key, "this recipe") as needed, files.scratch_dir() as scratch:
            if needed:
                inference.write(folder, scratch)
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
