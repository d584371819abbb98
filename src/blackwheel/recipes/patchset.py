"""Which of a recipe's patches a build applies."""

from collections.abc import Sequence
from pathlib import Path

from blackwheel.errors import InputError
from blackwheel.recipes.recipe import Package, Recipe, locate

OPTIONAL = "optional"


def offered(recipe: Path, package: Package) -> list[Path]:
    """In the order of applying, which has the optional ones last."""
    if not package.patches:
        return []
    folder = locate(recipe, package.patches)
    return sorted(folder.glob("*.patch")) + sorted(folder.glob(f"{OPTIONAL}/*.patch"))


def is_optional(patch: Path) -> bool:
    return patch.parent.name == OPTIONAL


def _named(names: Sequence[str], patches: Sequence[Path]) -> set[Path]:
    found: set[Path] = set()
    for name in names:
        matches = {p for p in patches if name in (p.name, p.stem, p.stem.partition("-")[2])}
        if not matches:
            known = ", ".join(patch.stem for patch in patches) or "none"
            raise InputError(f"There is no patch {name!r}.", f"The patches: {known}.")
        found |= matches
    return found


def choose(
    path: Path, recipe: Recipe, skipped: Sequence[str], added: Sequence[str]
) -> dict[str, tuple[Path, ...]]:
    """Each package's patches. Where a patch is both added and skipped, it is skipped."""
    own = {package.name: offered(path, package) for package in recipe.packages}
    every = [patch for patches in own.values() for patch in patches]
    chosen = {}
    for package in recipe.packages:
        patches = own[package.name]
        off = _named(skipped, every) | _named(package.skip_patches, patches)
        on = _named(added, every) | _named(package.with_patches, patches)
        chosen[package.name] = tuple(
            patch
            for patch in patches
            if patch not in off and (patch in on or not is_optional(patch))
        )
    return chosen
