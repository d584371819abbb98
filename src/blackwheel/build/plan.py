"""The plan stage: every decision of a build, made before anything is fetched."""

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blackwheel.audit.policy import Policy, policy_for
from blackwheel.build import modules, toolchain
from blackwheel.build.cluster import Address
from blackwheel.build.toolchain import Toolchain
from blackwheel.cuda import loader
from blackwheel.cuda.arch import Arch, parse_arch_list
from blackwheel.cuda.driver import Driver, Pair, dotted, driver_for_cuda, first_release
from blackwheel.cuda.fatbin import SASS, Image
from blackwheel.errors import InputError
from blackwheel.index.tree import Tree
from blackwheel.recipes import patchset
from blackwheel.recipes import recipe as recipes
from blackwheel.recipes.recipe import Module, Package, Recipe
from blackwheel.tools import config, machine
from blackwheel.tools.home import home

_MEMORY_PER_JOB = 1 << 30


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    arch: str = "12.0a"
    recipe: str | None = None
    driver: Driver | None = None
    only: Sequence[str] = ()
    modules: str | None = None
    models: Sequence[str] = ()
    jobs: int | None = None
    memory: int | None = None
    index: Path = Path("wheelhouse")
    retarget: bool = True
    skip_patches: Sequence[str] = ()
    with_patches: Sequence[str] = ()
    system_cuda: bool = False
    package_archs: Mapping[str, str] = field(default_factory=dict)
    remote_cache: str | None = None
    distribute: Address | None = None


@dataclass(frozen=True)
class PackagePlan:
    package: Package
    archs: tuple[Arch, ...]
    version: str
    patches: tuple[Path, ...]
    policy: Policy
    module_set: str | None
    modules: tuple[Module, ...]
    lenders: tuple[Package, ...]
    local_source: Path | None
    upstream_sha256: str | None
    folder: Path

    @property
    def name(self) -> str:
        return self.package.name

    @property
    def source(self) -> Path:
        return self.folder / "src"


@dataclass(frozen=True)
class Plan:
    request: Request
    path: Path
    recipe: Recipe
    archs: tuple[Arch, ...]
    driver: Driver
    toolchain: Toolchain
    requirements: Path
    jobs: int
    folder: Path
    packages: tuple[PackagePlan, ...]

    @property
    def gpus(self) -> list[Arch]:
        return sorted({arch.gpu for arch in self.archs})

    @property
    def tree(self) -> str:
        return "/".join(_labels(self.toolchain.cuda, self.archs))

    @property
    def environment(self) -> Path:
        return self.folder / "env"


def _labels(cuda: Pair, archs: Sequence[Arch]) -> tuple[str, str]:
    return f"cu{cuda[0]}{cuda[1]}", ".".join(arch.label for arch in archs)


def default_jobs() -> int:
    """One for each core, and at most one for each GiB. Large files then wait for memory."""
    return max(1, min(machine.cores(), machine.free_memory() // _MEMORY_PER_JOB))


def make_plan(request: Request) -> Plan:
    archs = parse_arch_list(request.arch)
    name = request.recipe or _recipe_for(request.driver, archs) or recipes.DEFAULTS[-1]
    path = recipes.find_recipe(name)
    recipe = config.load(path, Recipe)
    driver = _driver(request.driver, path, recipe, archs)
    folder = home() / "work" / recipes.recipe_name(path)
    if odd := re.search(r"[^\w./+@~-]", str(home()), re.ASCII):
        raise InputError(
            f"The build folder {home()} has {odd[0]!r} in its path, which nvcc cannot take.",
            "Set BLACKWHEEL_HOME to a folder with a plain path.",
        )
    tools = toolchain.choose(path, recipe, request.system_cuda)
    patches = patchset.choose(path, recipe, request.skip_patches, request.with_patches)
    selected = _selected(recipe, request)
    if request.models and not any(package.set_names for package in selected):
        raise InputError(
            "None of the packages to build has modules, so --model would change nothing.",
            "Use a recipe for vLLM, and leave out --only.",
        )
    packages = [
        _plan_package(request, path, recipe, package, archs, tools.cuda, patches, folder)
        for package in selected
    ]
    for each in packages:
        _check_archs(each, archs, tools.cuda)
    return Plan(
        request=request,
        path=path,
        recipe=recipe,
        archs=archs,
        driver=driver,
        toolchain=tools,
        requirements=recipes.locate(path, recipe.environment),
        jobs=request.jobs or default_jobs(),
        folder=folder,
        packages=tuple(packages),
    )


def _selected(recipe: Recipe, request: Request) -> list[Package]:
    names = [package.name for package in recipe.packages]
    for name in (*request.only, *request.package_archs):
        if name not in names:
            raise InputError(
                f"The recipe has no package {name!r}.", f"Its packages: {', '.join(names)}."
            )
    wanted = set(request.only or names)
    for package in reversed(recipe.packages):
        wanted.update(package.needs if package.name in wanted else ())
    return [package for package in recipe.packages if package.name in wanted]


def _oldest_driver(recipe: Recipe, archs: Sequence[Arch]) -> int:
    for_cuda = driver_for_cuda(recipe.cuda_pair[0]) or 0
    return max(for_cuda, *(first_release(arch).driver for arch in archs))


def _recipe_for(driver: Driver | None, archs: Sequence[Arch]) -> str | None:
    for name in recipes.DEFAULTS:
        recipe = config.load(recipes.find_recipe(name), Recipe)
        if driver is None or driver.branch >= _oldest_driver(recipe, archs):
            return name
    return None


def _driver(asked: Driver | None, path: Path, recipe: Recipe, archs: Sequence[Arch]) -> Driver:
    """The driver that the gate judges for: the user's, or else the oldest that can work."""
    oldest = _oldest_driver(recipe, archs)
    if asked and asked.branch < oldest:
        other = _recipe_for(asked, archs)
        raise InputError(
            f"{path.stem} builds with CUDA {recipe.cuda}. For this target that needs driver "
            f"{oldest}, so its wheels cannot load on {asked}.",
            f"Install driver {oldest} or newer" + (f", or use --recipe {other}." if other else "."),
        )
    return asked or Driver(oldest, str(oldest))


def _plan_package(
    request: Request,
    path: Path,
    recipe: Recipe,
    package: Package,
    archs: tuple[Arch, ...],
    cuda: Pair,
    patches: Mapping[str, tuple[Path, ...]],
    folder: Path,
) -> PackagePlan:
    target = next((v for k, v in recipe.targets.items() if parse_arch_list(k) == archs), {})
    own = request.package_archs.get(package.name) or target.get(package.name)
    tree, gpus = Tree(request.index, "/".join(_labels(cuda, archs))), [a.gpu for a in archs]
    module_set, chosen = modules.choose(
        path, recipe, package, gpus, patches, tree, request.modules, request.models
    )
    hashes = {str(k): v for k, v in package.prebuilt.sha256.items()} if package.prebuilt else {}
    if package.prebuilt and platform.machine() not in hashes:
        raise InputError(
            f"{path}: {package.name} pins no upstream wheel for {platform.machine()}.",
            "Choose another recipe, or add the hash under upstream.sha256.",
        )
    borrowed = package.prebuilt.borrow if package.prebuilt else {}
    policy = package.policy and config.load(recipes.locate(path, package.policy), Policy)
    return PackagePlan(
        package=package,
        archs=parse_arch_list(own) if own else archs,
        version=f"{package.version}+{'.'.join(_labels(cuda, archs))}",
        patches=patches[package.name],
        policy=policy or policy_for(package.name),
        module_set=module_set,
        modules=chosen,
        lenders=tuple(each for each in recipe.packages if each.name in borrowed),
        local_source=recipes.locate(path, package.source.path) if package.source.path else None,
        upstream_sha256=hashes.get(platform.machine()),
        folder=folder / "+".join(arch.dotted for arch in archs) / package.name,
    )


def _check_archs(plan: PackagePlan, target: Sequence[Arch], cuda: Pair) -> None:
    for arch in plan.archs:
        needed = first_release(arch).cuda
        if needed > cuda or (cuda[0] >= 13 and (arch.number < 75 or arch.number == 101)):
            raise InputError(
                f"CUDA {dotted(cuda)} cannot compile for {arch.dotted}.",
                "Choose another --arch, or a recipe with another CUDA.",
            )
    for gpu in (arch.gpu for arch in target):
        if not any(loader.fits(Image(SASS, arch), gpu) for arch in plan.archs):
            listed = ";".join(arch.dotted for arch in plan.archs)
            raise InputError(
                f"{plan.name} would be built for {listed}, which does not load on {gpu}.",
                f"Add {gpu.best_target} to its list. The suffix a means that one GPU only.",
            )
