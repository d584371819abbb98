"""Copies an index to a folder, or by rsync to another machine. Wheels go first, pages last."""

import re
import shutil
from pathlib import Path

from blackwheel.errors import InputError, RefusedError
from blackwheel.index.admin import existing_trees
from blackwheel.index.manifest import Manifest
from blackwheel.index.tree import CURRENT, FRONT_PAGE, STATES, Tree, writing
from blackwheel.tools import files, process

_REMOTE = re.compile(r"rsync://|[^/]+:")
_RSYNC_PARTIAL = 23


def sync(root: Path, destination: str) -> None:
    sources = existing_trees(root)
    with writing(root):
        if _REMOTE.match(destination):
            _by_rsync(
                root, sources, destination.rstrip("/") + ("" if destination[-1] == ":" else "/")
            )
            return
        target = Path(destination)
        if target.resolve().is_relative_to(root.resolve()):
            raise InputError(f"{target} is inside the index.", "Give another destination.")
        with writing(target):
            for tree in sources:
                _to_folder(tree, Tree(target, tree.name))


def _check_is_a_copy(ours: Manifest, theirs: Manifest, where: object) -> None:
    for name, file in theirs.files.items():
        if name not in ours.files or ours.files[name].sha256 != file.sha256:
            raise RefusedError(
                f"{where} has {name}, which did not come from this index.",
                "Sync would lose it. Publish it here first, or choose another destination.",
            )


def _to_folder(source: Tree, target: Tree) -> None:
    manifest = source.read()
    _check_is_a_copy(manifest, target.read(), target.path)
    for name, sha256 in manifest.stored().items():
        path = target.file(name)
        if not path.is_file() or files.sha256_file(path) != sha256:
            with files.replacing(path) as partial:
                shutil.copyfile(source.file(name), partial)
                if files.sha256_file(partial) != sha256:
                    raise RefusedError(f"{source.file(name)} has changed.", "Restore it first.")
    target.commit(manifest)
    target.remove_pruned(manifest)


def _by_rsync(root: Path, sources: list[Tree], destination: str) -> None:
    log = files.new_log("sync")

    def rsync(*arguments: str | Path) -> None:
        process.run(["rsync", "--protect-args", *arguments], log, f"Copying to {destination}")

    with files.scratch_dir() as scratch:
        for tree in sources:
            theirs = f"{destination}{tree.name}/{CURRENT}/manifest.json"
            copy = Tree(files.fresh_dir(scratch / "copy"), tree.name)
            folder = files.fresh_dir(copy.path / CURRENT)
            answer = process.capture(["rsync", "--protect-args", "--", theirs, f"{folder}/"])
            if answer.returncode == 0:
                _check_is_a_copy(tree.read(), copy.read(), destination)
            elif answer.returncode != _RSYNC_PARTIAL or "No such file" not in answer.stderr:
                cause = answer.stderr.strip().partition("\n")[0]
                raise RefusedError(f"Cannot read {destination}: {cause}", "Check the address.")

    base = f"{root.absolute()}/./"
    whole = [f"{base}{tree.name}" for tree in sources]
    copying = ("--recursive", "--links", "--times", "--relative", "--exclude=.*.partial")
    rsync(*copying, f"--exclude={CURRENT}*", "--", *whole, destination)
    rsync(*copying, "--", *whole, f"{base}{FRONT_PAGE}", destination)
    owned = [f"{path}/{name}" for path in whole for name in ("files", STATES)]
    rsync(*copying, "--delete", "--", *owned, destination)
