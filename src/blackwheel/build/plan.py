"""The plan stage: every decision of a build, made before anything is fetched."""

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blackwheel.audit.policy import Policy, covers, policy_for
from blackwheel.build import recipe as recipes
from blackwheel.build.recipe import Module, Package, Recipe
from blackwheel.cuda import loader
from blackwheel.cuda.arch import Arch, parse_arch_list
from blackwheel.cuda.driver import Driver, Pair, dotted, driver_for_cuda, first_release
from blackwheel.cuda.fatbin import SASS, Image
from blackwheel.errors import InputError
from blackwheel.tools import conda, config, machine
from blackwheel.tools.home import home

_MEMORY_PER_JOB = 1 << 30


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    arch: str = "12.0a"
    recipe: str = recipes.DEFAULT
    driver: Driver | None = None
    only: Sequence[str] = ()
    modules: str | None = None
    jobs: int | None = None
    memory: int | None = None
    index: Path = Path("wheelhouse")
    retarget: bool = True
    skip_patches: Sequence[str] = ()
    package_archs: Mapping[str, str] = field(default_factory=dict)
    remote_cache: str | None = None


@dataclass(frozen=True)
class PackagePlan:
    package: Package
    archs: tuple[Arch, ...]
    version: str
    patches: tuple[Path, ...]
    policy: Policy
    modules: tuple[Module, ...]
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
    lock: conda.Lock
    requirements: Path
    jobs: int
    folder: Path
    packages: tuple[PackagePlan, ...]

    @property
    def gpus(self) -> list[Arch]:
        return sorted({arch.gpu for arch in self.archs})

    @property
    def tree(self) -> str:
        return "/".join(_labels(self.recipe, self.archs))

    @property
    def environment(self) -> Path:
        return self.folder / "env"


def _labels(recipe: Recipe, archs: Sequence[Arch]) -> tuple[str, str]:
    return "cu" + recipe.cuda.replace(".", ""), ".".join(arch.label for arch in archs)


def default_jobs() -> int:
    """One for each core, and at most one for each GiB. Large files then wait for memory."""
    return max(1, min(machine.cores(), machine.free_memory() // _MEMORY_PER_JOB))


def make_plan(request: Request) -> Plan:
    path = recipes.find_recipe(request.recipe)
    recipe = config.load(path, Recipe)
    archs = parse_arch_list(request.arch)
    folder = home() / "work" / recipes.recipe_name(path)
    if odd := re.search(r"[^\w./+@~-]", str(home()), re.ASCII):
        raise InputError(
            f"The build folder {home()} has {odd[0]!r} in its path, which nvcc cannot take.",
            "Set BLACKWHEEL_HOME to a folder with a plain path.",
        )
    major, minor = map(int, recipe.cuda.split("."))
    packages = [
        _plan_package(request, path, recipe, package, archs, folder)
        for package in _selected(recipe, request)
    ]
    for each in packages:
        _check_archs(each, archs, (major, minor))
    every_patch = [patch for package in recipe.packages for patch in _patches(path, package)]
    _matching(request.skip_patches, every_patch)
    return Plan(
        request=request,
        path=path,
        recipe=recipe,
        archs=archs,
        driver=_driver(request.driver, path, major, archs),
        lock=_lock(path, recipe),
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


def _lock(path: Path, recipe: Recipe) -> conda.Lock:
    locks: Mapping[str, str] = {str(key): value for key, value in recipe.toolchain.items()}
    if platform.system() != "Linux" or platform.machine() not in locks:
        raise InputError(
            f"{path.name} has no toolchain for {platform.system()} on {platform.machine()}.",
            f"Build on Linux on {' or '.join(locks)}, or use `blackwheel retarget`.",
        )
    lock = config.load(recipes.locate(path, locks[platform.machine()]), conda.Lock)
    if (locked := lock.version("cuda-version")) != recipe.cuda:
        raise InputError(
            f"{path} says CUDA {recipe.cuda}, and its toolchain has {locked}.", "Make them agree."
        )
    return lock


def _driver(asked: Driver | None, path: Path, major: int, archs: Sequence[Arch]) -> Driver:
    """The driver that the gate judges for: the user's, or else the oldest that can work."""
    oldest = max(driver_for_cuda(major) or 0, *(first_release(arch).driver for arch in archs))
    if asked and asked.branch < oldest:
        raise InputError(
            f"{path.stem} builds with CUDA {major}. For this target that needs driver {oldest}, "
            f"so its wheels cannot load on {asked}.",
            f"Install driver {oldest} or newer, or use `blackwheel retarget` on a wheel "
            f"that was built with CUDA {major - 1}.",
        )
    return asked or Driver(oldest, str(oldest))


def _patches(path: Path, package: Package) -> list[Path]:
    return sorted(recipes.locate(path, package.patches).glob("*.patch")) if package.patches else []


def _is_named(patch: Path, name: str) -> bool:
    return name in (patch.name, patch.stem, patch.stem.partition("-")[2])


def _matching(names: Sequence[str], patches: Sequence[Path]) -> None:
    for name in names:
        if not any(_is_named(patch, name) for patch in patches):
            known = ", ".join(patch.stem for patch in patches) or "none"
            raise InputError(f"There is no patch {name!r} to skip.", f"The patches: {known}.")


def _plan_package(
    request: Request,
    path: Path,
    recipe: Recipe,
    package: Package,
    archs: tuple[Arch, ...],
    folder: Path,
) -> PackagePlan:
    target = next((v for k, v in recipe.targets.items() if parse_arch_list(k) == archs), {})
    own = request.package_archs.get(package.name) or target.get(package.name)
    patches = _patches(path, package)
    _matching(package.skip_patches, patches)
    skipped = (*package.skip_patches, *request.skip_patches)

    chosen = request.modules or recipe.modules
    if package.modules and chosen not in package.modules:
        raise InputError(
            f"{package.name} has no module set {chosen!r}.",
            f"Its sets: {', '.join(package.modules)}.",
        )
    hashes = {str(k): v for k, v in package.upstream.sha256.items()} if package.upstream else {}
    if package.prebuilt and platform.machine() not in hashes:
        raise InputError(
            f"{path}: {package.name} pins no upstream wheel for {platform.machine()}.",
            "Add its hash under upstream.sha256.",
        )
    policy = package.policy and config.load(recipes.locate(path, package.policy), Policy)
    return PackagePlan(
        package=package,
        archs=parse_arch_list(own) if own else archs,
        version=f"{package.version}+{'.'.join(_labels(recipe, archs))}",
        patches=tuple(p for p in patches if not any(_is_named(p, name) for name in skipped)),
        policy=policy or policy_for(package.name),
        modules=tuple(
            module
            for module in package.modules.get(chosen, ())
            if any(covers(module.gpus, arch) for arch in archs)
        ),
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
