"""Calls a package's own PEP 517 backend, without build isolation."""

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import parse_email
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from blackwheel.build.graph import Graph
from blackwheel.build.launcher import DEFER, Launcher
from blackwheel.build.stages.toolchain import Environment
from blackwheel.build.variables import Variables
from blackwheel.errors import InputError, RefusedError
from blackwheel.recipes.locks import build_system
from blackwheel.system import files, process


@dataclass(frozen=True)
class Backend:
    name: str
    folder: Path
    environment: Environment
    variables: Variables
    pure_python: bool
    subdirectory: str
    launcher: Launcher | None

    @property
    def source(self) -> Path:
        return self.folder / "src"

    @property
    def env(self) -> dict[str, str]:
        env = self.variables.all
        if self.launcher:
            env["PATH"] = f"{self.launcher.home}/bin:{env['PATH']}"
            env = {k: v for k, v in env.items() if not k.endswith("_COMPILER_LAUNCHER")}
            env["CCACHE_DISABLE"] = "1"
        return env

    def prepare(self, log: Path) -> None:
        if self.launcher:
            self.launcher.lay_out(self.environment.site, self.variables.all, log)

    @contextmanager
    def _hooks(self, log: Path, extra: Mapping[str, str]) -> Iterator[BuildBackendHookCaller]:
        project = self.source / self.subdirectory
        system = build_system(project)
        backend = system.get("build-backend", "setuptools.build_meta:__legacy__")

        def runner(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            env = {**self.env, **(extra_environ or {}), **extra}
            process.run(cmd, log, f"Building {self.name}", cwd=project, env=env)

        python = str(self.environment.host_python if self.pure_python else self.environment.python)
        try:
            # The backend's warnings are for its own authors, so they go to the log.
            with warnings.catch_warnings(record=True) as caught:
                yield BuildBackendHookCaller(
                    str(project), backend, system.get("backend-path"), runner, python
                )
        except BackendUnavailable as error:
            raise InputError(
                f"The backend of {self.name}, {backend}, cannot be imported: {error}",
                f"Add what it needs to {self.environment.lock_file}.",
            ) from error
        with log.open("a", errors="replace") as stream:
            stream.writelines(f"warning: {each.message}\n" for each in caught)

    def build_wheel(self, log: Path, extra: Mapping[str, str]) -> Path:
        out = files.fresh_dir(self.folder / "dist")
        with self._hooks(log, extra) as hooks:
            return out / hooks.build_wheel(str(out))

    def requirements(self, log: Path) -> Sequence[str]:
        """What it needs beyond what its pyproject.toml names."""
        with self._hooks(log, {}) as hooks:
            return hooks.get_requires_for_build_wheel()

    def name_and_version(self, log: Path) -> tuple[str, str]:
        with self._hooks(log, {}) as hooks, files.scratch_dir() as scratch:
            info = scratch / hooks.prepare_metadata_for_build_wheel(str(scratch))
            metadata = parse_email((info / "METADATA").read_bytes())[0]
        return metadata["name"], metadata["version"]

    def trial(self, log: Path, extra: Mapping[str, str], *, last: bool = False) -> Graph | Path:
        """One run behind the launcher: the files that it left for later, or else the real wheel."""
        assert self.launcher
        try:
            wheel = self.build_wheel(log, {**extra, DEFER: "" if last else str(time.time())})
        except RefusedError:  # perhaps over an empty object
            graph, any_waited = self.launcher.take_waiting()
            if not any_waited:
                raise
        else:
            graph, any_waited = self.launcher.take_waiting()
            if not any_waited:
                return wheel
        return graph
