"""Calls a package's own PEP 517 backend, without build isolation."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from blackwheel.build.stages.toolchain import Environment
from blackwheel.build.variables import Variables
from blackwheel.errors import InputError
from blackwheel.recipes.locks import build_system
from blackwheel.system import files, process


@dataclass(frozen=True)
class Backend:
    name: str
    folder: Path
    environment: Environment
    variables: Variables
    pure_python: bool

    @property
    def source(self) -> Path:
        return self.folder / "src"

    def build_wheel(self, log: Path, extra: Mapping[str, str]) -> Path:
        system = build_system(self.source)
        backend = system.get("build-backend", "setuptools.build_meta:__legacy__")

        def runner(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            env = {**self.variables.all, **(extra_environ or {}), **extra}
            process.run(cmd, log, f"Building {self.name}", cwd=self.source, env=env)

        python = str(self.environment.host_python if self.pure_python else self.environment.python)
        hooks = BuildBackendHookCaller(
            str(self.source), backend, system.get("backend-path"), runner, python
        )
        out = files.fresh_dir(self.folder / "dist")
        try:
            # The backend's warnings are for its own authors, so they go to the log.
            with warnings.catch_warnings(record=True) as caught:
                wheel = out / hooks.build_wheel(str(out))
        except BackendUnavailable as error:
            raise InputError(
                f"The backend of {self.name}, {backend}, cannot be imported: {error}",
                f"Add what it needs to {self.environment.lock_file}.",
            ) from error
        with log.open("a", errors="replace") as stream:
            stream.writelines(f"warning: {each.message}\n" for each in caught)
        return wheel
