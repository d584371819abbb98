"""Shows and frees the disk space of build state. It removes only what it can tell is ours."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from blackwheel.errors import InputError
from blackwheel.index.tree import STATES
from blackwheel.system import files

MARKER = ".blackwheel"
# Each folder of the cache directory: what it holds, and the names of our entries in it.
_KINDS = {
    "work": ("build trees and environments", r".*"),
    "runtimes": ("engines, to ask them about models", r"[0-9a-f]{12}"),
    "recipes": ("recipes that were written for a build", r"[0-9a-f]{16}|solved"),
    "answers": ("what models need", r"[0-9a-f]{64}\.json"),
    "checked": ("plans whose patches apply", r"[0-9a-f]{64}"),
    "models": ("copies of configs", r"[0-9a-f]{64}"),
    "ccache": ("compiled files", r"[0-9a-f]|tmp|lock"),
    "sccache": ("compiled files, on Arm", r"[0-9a-f]|preprocessor"),
    "warm": ("Triton and CuTe DSL kernels", r"[0-9a-f]{12}"),
    "ptxas": ("retargeted units", r"[0-9a-f]{2}"),
    "toolchains": ("compilers", r"[0-9a-f]{12}(\.unpacked)?"),
    "downloads": ("sources and wheels", r"(unhashed-)?[0-9a-f]{64}|git-[0-9a-f]{40}(-history)?"),
    "uv": ("Python packages", r"[a-z-]+-v\d+"),
    "tools": ("ptxas and cuobjdump", r"[a-z-]+-[\d.]+"),
    "scratch": ("what killed runs left", r"[0-9a-f]{32}"),
    "runs": ("records, logs and reports", r"\d{8}-\d{6}-\d+"),
}
CHEAP = ("work", "scratch")


@dataclass(frozen=True)
class Part:
    name: str
    holds: str
    paths: list[Path]
    size: int


def _size(folder: Path, seen: set[int]) -> int | None:
    """Hard links count once. None if there is an index inside."""
    total = 0
    for parent, folders, names in os.walk(folder):
        if STATES in folders:
            return None
        for name in names:
            status = os.lstat(f"{parent}/{name}")  # pathlib is three times as slow here
            total += 0 if status.st_ino in seen else status.st_blocks * 512
            seen.add(status.st_ino)
    return total


def survey(home: Path) -> list[Part]:
    parts, seen = [], set[int]()
    for name, (holds, pattern) in sorted(_KINDS.items(), key=lambda item: item[0] in CHEAP):
        sizes = {
            path: size
            for path in (home / name).glob("*")
            if re.fullmatch(pattern, path.name) and (name != "work" or (path / MARKER).exists())
            if (size := _size(path, seen)) is not None
        }
        parts.append(Part(name, holds, list(sizes), sum(sizes.values())))
    return parts


@contextmanager
def no_run(home: Path) -> Iterator[None]:
    """Keep builds out meanwhile, and refuse if a build or a retarget is running."""
    busy = [path.parent for path in home.glob(f"work/*/{MARKER}")]
    busy += [path for path in home.glob("scratch/*") if path.is_dir()]
    with ExitStack() as stack:
        try:
            for path in busy:
                stack.enter_context(FileLock(path.with_name(f"{path.name}.lock"), timeout=0))
        except Timeout as error:
            raise InputError("Another run is using the build state.", "Wait for it.") from error
        yield


def free(part: Part) -> None:
    for path in part.paths:
        # The stamps go first, so that a half-removed folder is never taken for a whole one.
        for stamp in (path / ".complete", *path.glob("*/.complete")):
            stamp.unlink(missing_ok=True)
        files.remove(path)


def clean(home: Path, *, everything: bool, dry_run: bool) -> list[tuple[Part, bool]]:
    """Each part, and whether it goes."""
    with nullcontext() if dry_run else no_run(home):
        parts = [(part, everything or part.name in CHEAP) for part in survey(home)]
        for part, goes in parts:
            if goes and not dry_run:
                free(part)
    return parts
