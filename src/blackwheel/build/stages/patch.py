"""The patch stage: a fresh source tree, completed and patched."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from blackwheel.build.stages.base import Stage
from blackwheel.build.stages.fetch import Fetch
from blackwheel.errors import InputError
from blackwheel.recipes.patch import Patch
from blackwheel.system import files
from blackwheel.wheels.archive import Wheel


@dataclass(frozen=True)
class Patching(Stage):
    """`seed` maps folders of upstream's wheel into the tree, and `borrow` those of sdists."""

    fetch: Fetch
    seed: Mapping[str, str]
    borrow: Mapping[str, Mapping[str, str]]
    patches: tuple[Patch, ...]

    def run(self, tree: Path) -> None:
        """Always from the start, so that nothing which an interrupted build left is trusted."""
        files.remove(tree)
        self.fetch.source.lay_out(tree)
        self._seed(tree)
        self._borrow(tree)
        for patch in self.patches:
            patch.apply(tree)

    def _seed(self, tree: Path) -> None:
        if not (self.seed and self.fetch.upstream):
            return
        with Wheel(self.fetch.upstream.fetch()) as wheel:
            for inside, target in self.seed.items():
                prefix = inside.rstrip("/") + "/"
                names = [name for name in wheel.members if name.startswith(prefix)]
                if not names:
                    raise InputError(
                        f"{wheel.path.name} has no folder {inside}.",
                        "Fix upstream.seed in the recipe.",
                    )
                for name in names:
                    wheel.extract(name, tree / target / name.removeprefix(prefix))

    def _borrow(self, tree: Path) -> None:
        for sdist in (each for each in self.fetch.borrowed if each.name in self.borrow):
            with files.scratch_dir() as scratch:
                sdist.lay_out(scratch)
                for inside, target in self.borrow[sdist.name].items():
                    if not (scratch / inside).is_dir():
                        raise InputError(
                            f"The sdist of {sdist.name} has no folder {inside}.",
                            "Fix upstream.borrow in the recipe.",
                        )
                    shutil.copytree(scratch / inside, tree / target, dirs_exist_ok=True)
