"""What `--plan` can know from the sources alone: that patches apply and generators exist."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from blackwheel.build.package_plan import PackagePlan
from blackwheel.build.plan import Plan
from blackwheel.errors import InputError, RefusedError, UnreachableError
from blackwheel.system import config, files
from blackwheel.system.console import say
from blackwheel.system.home import home


def _patched(package: PackagePlan, tree: Path) -> None:
    """Upstream's wheel is large, and is fetched only if a patch needs its headers."""
    stage = package.patching
    try:
        replace(stage, seed={}, borrow={}).run(tree)
    except RefusedError as error:
        added = [
            *stage.seed.values(),
            *(f for each in stage.borrow.values() for f in each.values()),
        ]
        if not any(folder in error.cause for folder in added):
            raise
        stage.run(tree)


def _defined(path: Path) -> set[str]:
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _check_generator(call: str, roots: Sequence[Path], installed: Sequence[str]) -> None:
    module, _, name = call.partition(":")
    bases = [root.joinpath(*module.split(".")) for root in roots]
    found = [
        p for base in bases for p in (base.with_suffix(".py"), base / "__init__.py") if p.exists()
    ]
    if not found:
        if module.partition(".")[0] not in installed:
            raise InputError(f"There is no module {module}, for {call}.", "Fix the recipe's call.")
    elif not (names := _defined(found[0])) & {name, "*", "__getattr__"}:
        nearest = config.closest(name, sorted(names) or ["another name"])
        raise InputError(f"{module} has no generator {name}.", f"Did you mean {nearest}?")


def check_sources(plan: Plan) -> None:
    """A good answer is kept. With no network, it only says that it could not check."""
    calls = {each.name: sorted({m.call for m in each.modules}) for each in plan.packages}
    key = files.digest([each.patching.key for each in plan.packages], calls)
    if (stamp := home() / "checked" / key).exists():
        return
    installed = [pin.partition("==")[0].replace("-", "_") for pin in plan.environment.pins]
    read = {n for each in plan.packages if each.modules for n in (each.name, *each.package.needs)}
    with files.scratch_dir() as scratch:
        try:
            for each in plan.packages:
                if each.patching.patches or each.name in read:
                    _patched(each, scratch / each.name)
        except UnreachableError as error:
            say(f"warning: the patches and generators were not checked. {error.cause}")
            return
        for each in plan.packages:
            trees = [scratch / name for name in (each.name, *each.package.needs)]
            roots = [tree / inner for tree in trees for inner in ("", "src", "python")]
            for call in calls[each.name]:
                _check_generator(call, roots, installed)
    files.write_atomic(stamp, "")
