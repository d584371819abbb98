"""Yanks, prunes and verifies an index."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from blackwheel.errors import InputError
from blackwheel.index.manifest import Manifest, WheelSet
from blackwheel.index.tree import CURRENT, Tree, trees, writing
from blackwheel.tools import files


def existing_trees(root: Path, name: str | None = None) -> list[Tree]:
    found = trees(root)
    if not found:
        raise InputError(f"There is no index in {root}.", "Give its folder with --index.")
    if name and not (named := [tree for tree in found if name.strip("/") == tree.name]):
        raise InputError(
            f"The index has no tree {name!r}.", f"Its trees: {', '.join(t.name for t in found)}."
        )
    return named if name else found


def _named(manifest: Manifest, which: str | None, yanking: bool) -> list[WheelSet]:
    """A set's number, a wheel's name, or by default the newest set that would change."""
    if which is None:
        return [each for each in manifest.sets if (each.yanked is None) == yanking][-1:]
    return [s for s in manifest.sets if which == str(s.number) or Path(which).name in s.files]


def set_yanked(
    root: Path, tree_name: str | None, which: str | None, reason: str | None
) -> tuple[Tree, list[int], WheelSet | None]:
    """Yank sets, or with no reason bring them back. Returns them and the set now current."""
    candidates = existing_trees(root, tree_name)
    with writing(root):
        found = [
            (tree, manifest, sets)
            for tree in candidates
            for manifest in [tree.read()]
            if (sets := _named(manifest, which, reason is not None))
        ]
        if not found:
            raise InputError(
                f"No set matches {which!r}." if which else "There is no set to change.",
                "See `blackwheel index list`.",
            )
        if len(found) > 1:
            names = ", ".join(tree.name for tree, _, _ in found)
            raise InputError(f"That fits several trees: {names}.", "Choose one with --tree.")
        tree, manifest, sets = found[0]
        for each in sets:
            each.yanked = reason
        tree.commit(manifest)
    return tree, [each.number for each in sets], manifest.current


@dataclass(frozen=True)
class Pruning:
    tree: Tree
    sets: list[int]
    wheels: dict[str, int]


def _prunable(tree: Tree, manifest: Manifest, keep: int) -> Pruning:
    """What is older than the sets to keep. A newer yanked set stays, to bar its rebuild."""
    live = [each.number for each in manifest.sets if each.yanked is None][-keep:]
    old = [each.number for each in manifest.sets if live and each.number < live[0]]
    needed = {name for each in manifest.sets if each.number not in old for name in each.files}
    wheels = {name: file.size for name, file in manifest.present.items() if name not in needed}
    return Pruning(tree, old, wheels)


def plan_pruning(root: Path, tree_name: str | None, keep: int) -> list[Pruning]:
    planned = (_prunable(tree, tree.read(), keep) for tree in existing_trees(root, tree_name))
    return [each for each in planned if each.sets]


def prune(planned: Pruning, keep: int) -> None:
    tree = planned.tree
    with writing(tree.root):
        manifest = tree.read()
        if _prunable(tree, manifest, keep) != planned:
            raise InputError("The index changed while you were asked.", "Run it again.")
        manifest.sets = [each for each in manifest.sets if each.number not in planned.sets]
        for name in planned.wheels:
            manifest.files[name].pruned = True
        tree.commit(manifest)
        tree.remove_pruned(manifest)


def problems(tree: Tree) -> Iterator[str]:
    """Each file that is missing or changed."""
    try:
        manifest = tree.read()
    except InputError as error:
        yield error.cause
        return
    expected = {tree.path / name: sha256 for name, sha256 in manifest.derived.items()}
    expected |= {tree.file(name): sha256 for name, sha256 in manifest.stored().items()}
    for path, sha256 in expected.items():
        if not path.is_file():
            yield f"missing: {path}"
        elif files.sha256_file(path) != sha256:
            yield f"changed: {path}"


def verify(root: Path, tree_name: str | None) -> tuple[int, list[str]]:
    """The number of wheels checked, and the problems."""
    count, found = 0, []
    for tree in existing_trees(root, tree_name):
        # No lock is taken, so that a read-only copy can be checked. A change meanwhile
        # would look like damage, so then the check starts again.
        while True:
            state = (tree.path / CURRENT).resolve()
            wrong = list(problems(tree))
            if state == (tree.path / CURRENT).resolve():
                break
        found += wrong
        count += 0 if wrong else len(tree.read().present)
    return count, found
