"""An environment that vLLM can be asked in: the user's own, or one made from a recipe."""

import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from blackwheel.errors import InputError
from blackwheel.recipes import patch
from blackwheel.recipes.recipe import Recipe, locate
from blackwheel.tools import conda, config, files, uv
from blackwheel.tools.console import say
from blackwheel.tools.home import home, shipped


def interpreter(given: Path) -> Path:
    """The Python of an environment's folder, or the program that was named."""
    return (given / "bin" / "python" if given.is_dir() else given).absolute()


@dataclass(frozen=True)
class Runtime:
    """Upstream's wheels of a recipe's versions, with what its patches do to their Python code."""

    lock: Path
    patches: tuple[Path, ...]

    @property
    def key(self) -> str:
        changes = [patch.python_changes(path) for path in self.patches]
        return files.digest(config.read_text(self.lock).split(), [each for each in changes if each])

    def install(self) -> Path:
        """Its Python."""
        folder = home() / "runtimes" / self.key[:12]
        with files.once(folder, self.key, "vLLM's environment") as needed:
            if needed:
                say("installing vLLM and its dependencies, to ask it: about 9 GiB, once")
                pins = shipped("build_recipes") / "locks" / f"python-{platform.machine()}.toml"
                python = conda.install(config.load(pins, conda.Lock)).program("python")
                log, what = files.new_log("runtime"), "Installing vLLM"
                uv.make_environment(folder, python, self.lock, log, what)
                (site,) = folder.glob("lib/python3.[0-9][0-9]/site-packages")
                for path in self.patches:
                    patch.apply_to_installed(path, site)
        return interpreter(folder)


def runtime_of(path: Path, recipe: Recipe, patches: Mapping[str, tuple[Path, ...]]) -> Runtime:
    if recipe.runtime is None:
        raise InputError(
            f"{path} has no `runtime`, so it cannot be asked about models.",
            "Use a recipe for vLLM, and give it that key as the shipped ones have it.",
        )
    lock = locate(path, recipe.runtime)
    pinned = dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", config.read_text(lock)))
    for package in recipe.packages:
        if pinned.get(package.name, package.version) != package.version:
            raise InputError(
                f"{path} builds {package.name} {package.version}, and its runtime has "
                f"{pinned[package.name]}.",
                "Move the recipe with `blackwheel recipe lock`, which locks both.",
            )
    return Runtime(
        lock, tuple(each for name in patches if name in pinned for each in patches[name])
    )
