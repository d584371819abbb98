"""One tree of the index on disk, for one CUDA version and target.

    files/            the wheels, each with its .metadata and .audit.json
    .states/N/        manifest.json, simple/ and requirements.txt
    .current          a link to the newest state
    simple, requirements.txt    links through .current

A change writes a whole new state and then replaces the one link, so a reader or a crash
sees all of it or none.
"""

import hashlib
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from blackwheel.errors import InputError
from blackwheel.index import pages
from blackwheel.index.manifest import ENDINGS, Manifest
from blackwheel.tools import files

CURRENT, STATES = ".current", ".states"
FRONT_PAGE = "index.html"
LINKED = ("simple", "requirements.txt")


@dataclass(frozen=True)
class Tree:
    root: Path
    name: str

    @property
    def path(self) -> Path:
        return self.root / self.name

    def file(self, name: str) -> Path:
        return self.path / "files" / name

    def install_command(self, base_url: str | None = None) -> str:
        folder = self.path.absolute()
        url = f"{base_url}/{self.name}" if base_url else folder.as_uri()
        requirements = f"{url if base_url else folder}/requirements.txt"
        return shlex.join(
            ["pip", "install", "--extra-index-url", f"{url}/simple", "-r", requirements]
        )

    def read(self) -> Manifest:
        path = self.path / CURRENT / "manifest.json"
        if not os.path.lexists(path.parent) and not self._was_in_use():
            return Manifest()
        try:
            data = json.loads(path.read_bytes())
            if data["format"] != 1:
                raise InputError(f"{path} has format {data['format']}.", "Upgrade Blackwheel.")
            return Manifest.model_validate(data)
        except (FileNotFoundError, ValueError, ValidationError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is missing or damaged.",
                f"Restore it, or point {path.parent} at the newest whole folder in {STATES}.",
            ) from error

    def _was_in_use(self) -> bool:
        """A first publish that was killed leaves only state 1, and no real `simple` folder."""
        states = {path.name for path in (self.path / STATES).glob("*")}
        return bool(states - {"1"}) or (self.path / "simple").is_dir()

    def commit(self, manifest: Manifest) -> None:
        current = self.path / CURRENT
        if current.exists() and not current.is_symlink():
            raise InputError(
                f"{self.path} is a copy whose links were turned into folders.",
                "Change the original, and copy it with `blackwheel index sync` or `rsync -a`.",
            )
        before = int(current.readlink().name) if current.is_symlink() else 0
        state = files.fresh_dir(self.path / STATES / str(before + 1))
        content = pages.tree_pages(manifest)
        manifest.derived = {n: hashlib.sha256(t.encode()).hexdigest() for n, t in content.items()}
        for name, text in (content | {"manifest.json": manifest.model_dump_json(indent=1)}).items():
            files.write_atomic(state / name, text)
        for folder in (state / "simple", state, state.parent):
            files.sync(folder)
        for name in LINKED:
            if not (self.path / name).is_symlink():
                (self.path / name).symlink_to(f"{CURRENT}/{name}")
        link = self.path / f"{CURRENT}.new"
        link.unlink(missing_ok=True)
        link.symlink_to(state.relative_to(self.path))
        link.replace(current)
        files.sync(self.path)
        # The state before stays, for a reader who has just followed the old link.
        for old in state.parent.iterdir():
            if old.name not in (str(before), state.name):
                files.remove(old)
        readable = {}
        for tree in trees(self.root):
            with suppress(InputError):  # `verify` reports a damaged tree; it must not stop this one
                readable[tree.name] = tree.read()
        files.write_atomic(self.root / FRONT_PAGE, pages.front_page(readable))

    def remove_pruned(self, manifest: Manifest) -> None:
        for name in manifest.files.keys() - manifest.present.keys():
            for ending in ENDINGS:
                self.file(name + ending).unlink(missing_ok=True)


def trees(root: Path) -> list[Tree]:
    found = {path.parent for name in (CURRENT, STATES) for path in root.glob(f"*/*/{name}")}
    return [Tree(root, path.relative_to(root).as_posix()) for path in sorted(found)]


@contextmanager
def writing(root: Path) -> Iterator[None]:
    """Hold the index's lock."""
    if root.exists() and not root.is_dir():
        raise InputError(f"The index {root} is not a folder.", "Give another --index.")
    front = root / FRONT_PAGE
    if front.exists() and b"<title>Wheel index</title>" not in front.read_bytes():
        raise InputError(f"{front} is not ours to replace.", "Give the index a folder of its own.")
    with files.locked(root / ".lock", "the index"):
        yield
