"""The assemble stage: the backend's wheel, completed, cleaned and labelled."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from blackwheel.audit.classify import classify
from blackwheel.audit.read import Reader
from blackwheel.audit.scan import FileFacts
from blackwheel.build import fetch, manylinux
from blackwheel.build.plan import PackagePlan, Plan
from blackwheel.cuda.driver import dotted
from blackwheel.errors import InputError, RefusedError
from blackwheel.recipes import patch
from blackwheel.tools import config, download, files
from blackwheel.wheels import provenance, repack
from blackwheel.wheels.archive import Wheel
from blackwheel.wheels.repack import Content, Copied


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def taken(plan: Plan, package: PackagePlan, wheel: Wheel) -> tuple[list[str], list[FileFacts]]:
    """The members of upstream's wheel that go into ours, and the GPU code among them."""
    rules = package.package.prebuilt
    assert rules is not None
    for pattern in rules.take:
        if not any(fnmatchcase(name, pattern) for name in wheel.members):
            raise InputError(
                f"{wheel.path.name} has nothing like {pattern}.",
                "Mend upstream.take in the recipe.",
            )
    names = [name for name in wheel.members if _matches(name, rules.take)]
    facts = Reader(plan.gpus).wheel(wheel, names)
    unused = {
        each.path
        for each in facts
        if _matches(each.path, rules.drop_if_unused)
        and not any(
            u.image and u.kernels for gpu in plan.gpus for u in classify(each, (), gpu, None)
        )
    }
    return [n for n in names if n not in unused], [f for f in facts if f.path not in unused]


def inputs(plan: Plan, package: PackagePlan) -> dict[str, Any]:
    """What went into the wheel, with no path or address of this machine."""
    source = package.package.source.model_dump(exclude_none=True)
    if package.local_source:
        source = {"tree_sha256": files.digest_tree(package.local_source)}
    elif "git" in source:
        is_local = download.local_path(source["git"]) and "@" not in source["git"]
        source["git"] = "local" if is_local else download.redact(source["git"])
    words = config.read_text(plan.requirements).split()
    return {
        "recipe": plan.folder.name,
        "target": [arch.dotted for arch in plan.archs],
        "archs": [arch.dotted for arch in package.archs],
        "source": {"name": package.name, "version": package.package.version, **source},
        "patches": [
            {"name": path.name, "sha256": files.sha256_file(path), "summary": patch.summary(path)}
            for path in package.patches
        ],
        "modules": [
            module.call_json() | ({"models": module.models} if module.models else {})
            for module in package.modules
        ],
        "borrowed": [
            {"name": each.name, "version": each.version, "sha256": each.source.sha256}
            for each in package.lenders
        ],
        "toolchain": {
            "lock_sha256": plan.toolchain.digest,
            "cuda": dotted(plan.toolchain.cuda),
            "nvcc": plan.toolchain.nvcc_version,
            "gcc": plan.toolchain.gcc_version,
            "system": plan.toolchain.is_system,
        },
        "environment": [word for word in words if "==" in word and word[0].isalpha()],
    }


def assemble(plan: Plan, package: PackagePlan, built: Path, out: Path, log: Path) -> Path:
    with (
        Wheel(built) as wheel,
        Wheel(fetch.upstream(package) if package.package.prebuilt else built) as upstream,
        files.scratch_dir() as scratch,
    ):
        if wheel.project.lower().replace("_", "-").replace(".", "-") != package.name:
            raise RefusedError(
                f"The backend of {package.name} built {built.name}.", "Mend the recipe's name."
            )
        record = inputs(plan, package)
        changes: dict[str, Content] = {}
        compiled = [facts.path for facts in Reader(plan.gpus).wheel(wheel) if not facts.loose_ptx]
        libraries = {name: Copied(wheel, name) for name in compiled}
        record["compiled"] = compiled
        if rules := package.package.prebuilt:
            names, facts = taken(plan, package, upstream)
            changes = {name: Copied(upstream, name) for name in names if name not in wheel.members}
            libraries |= {f.path: Copied(upstream, f.path) for f in facts if f.path in changes}
            offered = (name for name in upstream.members if _matches(name, rules.take))
            record["upstream"] = {
                "name": upstream.path.name,
                "sha256": package.upstream_sha256,
                "taken": sorted(changes),
                "left_out": sorted(set(offered) - set(names)),
                "seeded": sorted(rules.seed),
            }

        is_native = False
        for number, (name, member) in enumerate(libraries.items()):
            path = member.wheel.extract(name, scratch / str(number))
            if manylinux.is_host_code(path):
                is_native = True
                if not plan.toolchain.is_system:
                    manylinux.check_symbols(name, path)
                if manylinux.clean_search_path(path, plan.toolchain.patchelf, log):
                    changes[name] = path
        python, _, platform = wheel.tag.rpartition("-")
        if is_native:
            platform = manylinux.tag(portable=not plan.toolchain.is_system)
        return repack.rewrite(
            wheel,
            out,
            changes,
            metadata=provenance.metadata_files(package.name, package.version, record),
            version=package.version,
            tag=f"{package.package.python_tag or python}-{platform}",
        )
