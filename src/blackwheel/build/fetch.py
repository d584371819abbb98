"""The fetch stage: a package's pinned source, and upstream's wheel."""

import os
import shutil
from pathlib import Path

from blackwheel.build.plan import PackagePlan
from blackwheel.errors import InputError
from blackwheel.tools import download, files, process, pypi, unpack
from blackwheel.tools.console import say
from blackwheel.tools.home import home
from blackwheel.wheels.archive import Wheel

_LEFT_OUT = shutil.ignore_patterns(".git", "__pycache__")


def source(plan: PackagePlan) -> Path:
    """An archive or a folder, which must not be changed."""
    pin = plan.package.source
    if pin.sha256:
        return pypi.fetch_pinned(plan.name, plan.package.version, pin.sha256)
    if pin.git and pin.commit:
        return checkout(pin.git, pin.commit)
    assert plan.local_source is not None
    return plan.local_source


def upstream(plan: PackagePlan) -> Path:
    assert plan.upstream_sha256 is not None
    return pypi.fetch_pinned(plan.name, plan.package.version, plan.upstream_sha256)


def lenders(plan: PackagePlan) -> dict[str, Path]:
    """The sdists of the other packages that this one borrows folders from."""
    return {
        each.name: pypi.fetch_pinned(each.name, each.version, each.source.sha256)
        for each in plan.lenders
        if each.source.sha256
    }


def checkout(url: str, commit: str) -> Path:
    folder = home() / "downloads" / f"git-{commit}"
    tree = folder / "tree"
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    env["GIT_TERMINAL_PROMPT"] = "0"

    def git(*args: str, required: bool = True) -> bool:
        done = process.capture(["git", "-c", "core.autocrlf=false", *args], cwd=tree, env=env)
        if done.returncode and required:
            cause = f"Cannot get {commit} from {url}: {process.first_error(done.stderr)}"
            raise InputError(download.redact(cause), "Check the URL and the commit.")
        return not done.returncode

    with files.once(folder, commit, "a git checkout") as needed:
        if needed:
            say(download.redact(f"fetching {commit[:12]} from {url}"))
            tree.mkdir(parents=True)
            git("init", "--quiet")
            git("remote", "add", "--", "origin", url)
            # Not every server gives out a single commit.
            if not git("fetch", "--quiet", "--depth=1", "origin", commit, required=False):
                git("fetch", "--quiet", "--tags", "origin")
            git("checkout", "--quiet", "--detach", commit)
            git("submodule", "update", "--quiet", "--init", "--recursive")
    return tree


def lay_out(origin: Path, folder: Path) -> None:
    """A fresh tree, so that nothing which an interrupted build left is ever trusted."""
    files.remove(folder)
    if origin.is_dir():
        shutil.copytree(origin, folder, symlinks=True, ignore=_LEFT_OUT, copy_function=_writable)
    else:
        unpack.unpack_source(origin, folder)


def _writable(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    Path(target).chmod(Path(source).stat().st_mode | 0o600)


def seed(plan: PackagePlan) -> None:
    """Copy folders of upstream's wheel, such as headers, into the source tree."""
    prebuilt = plan.package.prebuilt
    if not prebuilt or not prebuilt.seed:
        return
    with Wheel(upstream(plan)) as wheel:
        for inside, target in prebuilt.seed.items():
            prefix = inside.rstrip("/") + "/"
            names = [name for name in wheel.members if name.startswith(prefix)]
            if not names:
                raise InputError(
                    f"{wheel.path.name} has no folder {inside}.",
                    "Mend upstream.seed in the recipe.",
                )
            for name in names:
                wheel.extract(name, plan.source / target / name.removeprefix(prefix))


def borrow(plan: PackagePlan) -> None:
    """Copy folders of other packages' sdists into the source tree."""
    for name, sdist in lenders(plan).items():
        assert plan.package.prebuilt is not None
        with files.scratch_dir() as scratch:
            unpack.unpack_source(sdist, scratch / name)
            for inside, target in plan.package.prebuilt.borrow[name].items():
                if not (scratch / name / inside).is_dir():
                    raise InputError(
                        f"{sdist.name} has no folder {inside}.",
                        "Mend upstream.borrow in the recipe.",
                    )
                shutil.copytree(scratch / name / inside, plan.source / target, dirs_exist_ok=True)
