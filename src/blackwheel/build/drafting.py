"""Writes a recipe for named sources, from what they show and from what their backends say."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from blackwheel.build import run
from blackwheel.build.plan import make_plan
from blackwheel.build.request import Request
from blackwheel.cuda.driver import CudaVersion
from blackwheel.errors import InputError
from blackwheel.net import conda
from blackwheel.recipes import recipe as recipes
from blackwheel.recipes import stack
from blackwheel.recipes.derive import Deriver
from blackwheel.recipes.draft import Draft
from blackwheel.recipes.known import known
from blackwheel.recipes.needs import Needs
from blackwheel.recipes.pulls import Pull
from blackwheel.recipes.recipe import Recipe
from blackwheel.recipes.sources import Commit, Folder
from blackwheel.recipes.wanted import UNKNOWN, Wanted
from blackwheel.system import files
from blackwheel.system.console import say

_PRETEND = "SETUPTOOLS_SCM_PRETEND_VERSION"
Table = dict[str, Any]


@dataclass(frozen=True)
class Order:
    """`main` is the first package of the `usual` recipe, if it was named: it brings its stack."""

    request: Request
    asked: stack.Asked
    usual: Recipe
    main: Wanted | None
    others: list[Wanted]
    pulls: list[Pull]

    @property
    def named(self) -> list[Wanted]:
        return [self.main, *self.others] if self.main else self.others


class Writer:
    def __init__(self, order: Order, folder: Path, scratch: Path) -> None:
        self.order, self.folder, self.scratch = order, folder, scratch
        self.env = {name: value.replace("$", "$$") for name, value in order.request.env.items()}
        self.names = "+".join(each.name for each in order.named)
        # The engine's wheel is for every Python from the oldest on.
        self.oldest_python = conda.shipped_lock("python").python
        self.python = order.asked.python_or_ours if order.others else self.oldest_python
        self.needs = list(map(self._needs, order.others))
        self.torch_limits = [str(each.torch) for each in self.needs if each.torch is not None]
        self.requires = ["ninja", *order.request.requires]
        self.requires += [text for each in self.needs for text in each.requires]

    def _needs(self, wanted: Wanted) -> Needs:
        wanted.source.lay_out(self.scratch / wanted.name)
        more = [*known(wanted.name).requires, *self.order.request.requires]
        return Needs.of(self.scratch / wanted.name / wanted.subdirectory, more)

    def write(self) -> None:
        order = self.order
        draft = self._with_stack(order.main) if order.main else self._alone()
        draft.set_python(self.python)
        draft.lock("environment", self.requires, self.python)
        tables = list(map(self._package, order.others, self.needs))
        draft.packages += tables
        self._ask(draft, tables)
        if not order.main:  # only now are the names known: two projects' folders may share theirs
            draft.table["stack"] = "+".join(table["name"] for table in tables)
        for wanted, table in zip(order.others, tables, strict=True):
            own = (pull for pull in order.pulls if pull.package == wanted.name)
            renamed = [replace(pull, package=table["name"]) for pull in own]
            if patches := draft.add_pulls(table, wanted, renamed, self.scratch / wanted.name):
                table["extra_patches"] = patches
        draft.lock("environment", self.requires, self.python)
        parts = [(each["name"], each["version"]) for each in draft.packages]
        parts += [("Python", self.python), *draft.table.get("pins", {}).items()]
        draft.table["description"] = ", ".join(
            map(" ".join, [*parts, ("CUDA", draft.table["cuda"])])
        )
        draft.write()

    def _torch_and_cuda(self, asked: stack.Asked, limits: list[str]) -> tuple[Table, CudaVersion]:
        """The recipe's keys for torch, if it is needed, and the CUDA to build with."""
        usual = self.order.usual
        if not limits:
            return {}, stack.choose_cuda(asked, asked.cuda or usual.cuda_pair)
        allowed = SpecifierSet(",".join(limits))
        torch, cuda = stack.choose_torch(asked, allowed, usual.pins["torch"], self.python)
        self.requires.append(f"torch=={torch}")
        keys = {"pins": {"torch": torch}, "tied": bool(self.torch_limits)}
        return keys, stack.choose_cuda(asked, cuda)

    def _alone(self) -> Draft:
        keys, cuda = self._torch_and_cuda(self.order.asked, self.torch_limits)
        torch = f"-torch{keys['pins']['torch']}" if keys else ""
        draft = Draft(
            self.folder, f"{self.names}-py{self.python}{torch}", self.order.asked.processor
        )
        draft.table |= keys | {"disk": {"environment": 6 if torch else 0.2}}
        draft.set_cuda(cuda)
        return draft

    def _with_stack(self, main: Wanted) -> Draft:
        order, shipped = self.order, recipes.find_recipe(recipes.DEFAULTS[0])
        draft = Draft(self.folder, f"{self.names}-py{self.python}", order.asked.processor)
        deriver = Deriver(draft, shipped, order.pulls, [*order.request.skip_patches], self.scratch)
        versions = deriver.run(main)
        self.requires += deriver.requires
        limits = [*self.torch_limits, f"=={versions['torch']}"]
        keys, cuda = self._torch_and_cuda(replace(order.asked, installed=None), limits)
        draft.table |= keys
        draft.set_cuda(cuda)
        draft.lock("runtime", [f"{main.name}=={versions[main.name]}"], self.oldest_python, "2_31")
        draft.packages[0]["env"] |= self.env
        return draft

    def _package(self, wanted: Wanted, needs: Needs) -> Table:
        # scikit-build-core would build in a temporary folder, where nothing can be resumed.
        env = {"SKBUILD_BUILD_DIR": "$source/build/blackwheel", **needs.env}
        if isinstance(wanted.source, Folder) and (tagged := wanted.tagged_version()):
            env[_PRETEND] = tagged
        table = {"name": wanted.name, "version": wanted.version, "source": wanted.table}
        inner = {"subdirectory": wanted.subdirectory} if wanted.subdirectory else {}
        return table | inner | {"launcher": True, "env": env | known(wanted.name).env | self.env}

    def _ask(self, draft: Draft, tables: list[Table]) -> None:
        """Fills in each name and version, and adds what else the backends need."""
        if not tables:
            return
        only = [each["name"] for each in tables]
        request = replace(self.order.request, recipe=str(draft.write()), only=only, models=())
        request = replace(request, patches=(), skip_patches=(), with_patches=(), package_archs={})
        plan, log = make_plan(request), files.new_log("ask")
        with run.turn(plan):
            plan.environment.run(log)
            for wanted, table, package in zip(
                self.order.others, tables, plan.packages, strict=True
            ):
                say(f"asking the backend of {wanted.name} what it needs")
                package.patching.run(package.backend.source)
                package.backend.prepare(log)
                self.requires += package.backend.requirements(log)
                if wanted.version == UNKNOWN:
                    self._identify(wanted, table, *package.backend.name_and_version(log))

    def _identify(self, wanted: Wanted, table: Table, name: str, version: str) -> None:
        if wanted.is_named and canonicalize_name(name) != wanted.name:
            raise InputError(f"That source is of {name}, not of {wanted.name}.", "Fix the name.")
        table |= {"name": canonicalize_name(name), "version": Version(version).public}
        table["env"] |= known(table["name"]).env | self.env
        if isinstance(wanted.source, Commit):  # a patch must not change the version
            table["env"][_PRETEND] = "$version"
