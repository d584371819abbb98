"""Gives each stage of one package its inputs. The provenance is made of the same values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from blackwheel.audit.policy import Policy, policy_for
from blackwheel.build import modules, variables
from blackwheel.build.backend import Backend
from blackwheel.build.launcher import Launcher
from blackwheel.build.request import Request
from blackwheel.build.stages.assemble import Assemble
from blackwheel.build.stages.audit import Audit
from blackwheel.build.stages.base import Limits
from blackwheel.build.stages.compile import Compile
from blackwheel.build.stages.fetch import Fetch
from blackwheel.build.stages.load import SCRIPT, Load
from blackwheel.build.stages.patch import Patching
from blackwheel.build.stages.preflight import Preflight
from blackwheel.build.stages.retarget import Retarget
from blackwheel.build.stages.toolchain import Environment
from blackwheel.build.target import Target
from blackwheel.build.toolchain import Toolchain
from blackwheel.build.upstream import UpstreamWheel
from blackwheel.cuda import loader
from blackwheel.cuda.arch import Arch, parse_arch_list
from blackwheel.cuda.driver import Driver, dotted, first_release
from blackwheel.cuda.fatbin import SASS, Image
from blackwheel.errors import InputError
from blackwheel.index.tree import Tree
from blackwheel.net import programs
from blackwheel.recipes import recipe as recipes
from blackwheel.recipes.patchset import Patches
from blackwheel.recipes.recipe import Module, Package, Recipe
from blackwheel.recipes.sources import Pinned, source_of
from blackwheel.system import config, files
from blackwheel.wheels.provenance import AppliedPatch, Compilers, Provenance


@dataclass(frozen=True)
class Common:
    """What all the packages of a build share."""

    request: Request
    path: Path
    recipe: Recipe
    target: Target
    driver: Driver
    toolchain: Toolchain
    environment: Environment
    patches: Patches
    limits: Limits
    folder: Path

    @property
    def tree(self) -> Tree:
        return Tree(self.request.index, self.target.tree)


@dataclass(frozen=True)
class PackagePlan:
    package: Package
    module_set: str | None
    modules: tuple[Module, ...]
    preflight: Preflight
    compile: Compile
    assemble: Assemble
    retarget: Retarget | None
    audit: Audit
    load: Load

    @property
    def name(self) -> str:
        return self.package.name

    @property
    def version(self) -> str:
        return self.assemble.version

    @property
    def patching(self) -> Patching:
        return self.compile.patching

    @property
    def backend(self) -> Backend:
        return self.compile.backend

    @property
    def folder(self) -> Path:
        return self.backend.folder


def _archs(common: Common, package: Package) -> tuple[Arch, ...]:
    target, lists = common.target, common.recipe.targets
    listed = next((each for key, each in lists.items() if parse_arch_list(key) == target.archs), {})
    own = common.request.package_archs.get(package.name) or listed.get(package.name)
    archs, cuda = parse_arch_list(own) if own else target.archs, target.cuda
    for arch in archs:
        dropped = cuda[0] >= 13 and (arch.number < 75 or arch.number == 101)
        if first_release(arch).cuda > cuda or dropped:
            raise InputError(
                f"CUDA {dotted(cuda)} cannot compile for {arch.dotted}.",
                "Choose another --arch, or a recipe with another CUDA.",
            )
    for gpu in target.gpus:
        if not any(loader.fits(Image(SASS, arch), gpu) for arch in archs):
            text = ";".join(arch.dotted for arch in archs)
            raise InputError(
                f"{package.name} would be built for {text}, which does not load on {gpu}.",
                f"Add {gpu.best_target} to its list. The suffix a means that one GPU only.",
            )
    return archs


def _upstream(common: Common, package: Package) -> UpstreamWheel | None:
    if not (rules := package.prebuilt):
        return None
    hashes = {str(processor): sha256 for processor, sha256 in rules.sha256.items()}
    if common.target.processor not in hashes:
        raise InputError(
            f"{common.path}: {package.name} pins no upstream wheel for {common.target.processor}.",
            "Choose another recipe, or add the hash under upstream.sha256.",
        )
    file = Pinned(package.name, package.release, hashes[common.target.processor])
    return UpstreamWheel(file, rules.take, rules.drop_if_unused, tuple(sorted(rules.seed)))


def _patching(common: Common, package: Package, upstream: UpstreamWheel | None) -> Patching:
    seed, borrow = (
        (package.prebuilt.seed, package.prebuilt.borrow) if package.prebuilt else ({}, {})
    )
    borrowed = tuple(
        Pinned(each.name, each.version, each.source.sha256)
        for each in common.recipe.packages
        if each.name in borrow and each.source.sha256
    )
    source = source_of(common.path, package, [common.request.index])
    fetch = Fetch(source, upstream.file if upstream else None, borrowed)
    return Patching(fetch, seed, borrow, common.patches[package.name])


def _provenance(
    common: Common, stage: Compile, archs: Sequence[Arch], chosen: Sequence[Module]
) -> Provenance:
    """With no path or address of this machine."""
    fetch, tools = stage.patching.fetch, common.toolchain
    return Provenance(
        recipe=common.folder.name,
        target=tuple(arch.dotted for arch in common.target.archs),
        archs=tuple(arch.dotted for arch in archs),
        source=fetch.source.origin(),
        patches=tuple(
            AppliedPatch(name=each.name, sha256=each.sha256, summary=each.summary)
            for each in stage.patching.patches
        ),
        modules=tuple(m.call_json() | ({"models": m.models} if m.models else {}) for m in chosen),
        borrowed=tuple(each.origin() for each in fetch.borrowed),
        toolchain=Compilers(
            lock_sha256=tools.digest,
            cuda=dotted(tools.cuda),
            nvcc=tools.nvcc_version,
            gcc=tools.gcc_version,
            system=tools.is_system,
        ),
        environment=stage.backend.environment.pins,
        variables=dict(stage.backend.variables.given),
    )


def plan_package(
    common: Common, package: Package, earlier: Mapping[str, PackagePlan]
) -> PackagePlan:
    request, path, target, tools = common.request, common.path, common.target, common.toolchain
    archs, upstream = _archs(common, package), _upstream(common, package)
    version = ".".join(filter(None, [f"{package.version}+{target.local_version}", package.label]))
    name = target.arch_list.replace(";", "+") + (f"-{target.processor}" if tools.emulator else "")
    folder = common.folder / name / package.name
    module_set, chosen = modules.choose(
        path, common.recipe, package, target.gpus, common.patches, common.tree, request
    )
    first = common.recipe.packages[0]
    told = variables.for_modules(path, first, module_set, chosen) if package.set_names else {}
    launcher = Launcher.of(folder, archs, tools) if package.launcher else None
    told |= launcher.variables if launcher else {}
    keyed = variables.cache_key_variables(path, package, version, archs, tools, folder, told)
    running = variables.with_speed(
        keyed, tools, common.environment.folder, folder, common.limits.jobs, request.remote_cache
    )
    backend = Backend(
        name=package.name,
        folder=folder,
        environment=common.environment,
        variables=running,
        pure_python=package.pure_python,
        subdirectory=package.subdirectory or "",
        launcher=launcher,
    )
    compile_stage = Compile(
        patching=_patching(common, package, upstream),
        backend=backend,
        toolchain=tools.digest,
        needs=tuple(earlier[need].compile for need in package.needs),
    )
    own_policy = package.policy and config.load(recipes.locate(path, package.policy), Policy)
    policy, ptxas = (own_policy or policy_for(package.name)).strict(), programs.versions("ptxas")
    retargets = request.retarget and package.gpu_code
    return PackagePlan(
        package=package,
        module_set=module_set,
        modules=chosen,
        preflight=Preflight(
            backend, target, common.driver, policy, upstream, request.retarget, package.gpu_code
        ),
        compile=compile_stage,
        assemble=Assemble(
            name=package.name,
            version=version,
            target=target,
            provenance=_provenance(common, compile_stage, archs, chosen),
            upstream=upstream,
            python_tag=package.python_tag,
            portable=not tools.is_system,
            system_libraries=package.system_libraries,
            patchelf=tools.patchelf,
            brings_cuda=package.launcher and not target.torch and not tools.is_system,
        ),
        retarget=Retarget(target.gpus, ptxas, common.limits) if retargets else None,
        audit=Audit(target.gpus, common.driver, policy, package.gpu_code, upstream, tools),
        load=Load(
            target, common.environment, tools, package.system_libraries, files.sha256_file(SCRIPT)
        ),
    )
