"""Runs git: the machine's, or where it has none, a locked one."""

import os
import shutil
import subprocess
from pathlib import Path

from blackwheel.errors import InputError
from blackwheel.net import conda, download
from blackwheel.system import files, process
from blackwheel.system.console import say
from blackwheel.system.home import home


def program() -> Path:
    if found := shutil.which("git"):
        return Path(found)
    try:
        lock = conda.shipped_lock("git")
    except InputError as error:
        cause = "git is not installed, and Blackwheel has no lock of it for this processor."
        raise InputError(cause, "Install git.") from error
    return conda.install(lock).program("git")


def offline(folder: Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Works on a plain folder, with no repository around it and none of the user's settings."""
    env = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C", "GIT_ATTR_NOSYSTEM": "1"}
    env |= {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return process.capture([program(), *arguments], cwd=folder, env=env)


def checkout(url: str, commit: str) -> Path:
    """The files of a commit, with its submodules. They must not be changed."""
    folder = home() / "downloads" / f"git-{commit}"
    tree = folder / "tree"
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    env["GIT_TERMINAL_PROMPT"] = "0"

    def git(*args: str, required: bool = True) -> bool:
        done = process.capture([program(), "-c", "core.autocrlf=false", *args], cwd=tree, env=env)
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
