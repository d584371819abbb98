"""Calls a package's own PEP 517 backend, without build isolation."""

import tomllib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from blackwheel.build import variables
from blackwheel.build.plan import PackagePlan, Plan
from blackwheel.errors import InputError
from blackwheel.tools import config, files, process


def build_wheel(plan: Plan, package: PackagePlan, log: Path, extra: Mapping[str, str]) -> Path:
    project = package.source / "pyproject.toml"
    try:
        settings = tomllib.loads(config.read_text(project)) if project.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{project} is not valid TOML: {error}.", "Mend the source.") from error
    system = settings.get("build-system", {})
    backend = system.get("build-backend", "setuptools.build_meta:__legacy__")

    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        env = {**variables.environment(plan, package), **(extra_environ or {}), **extra}
        process.run(cmd, log, f"Building {package.name}", cwd=package.source, env=env)

    python = str(plan.environment / "bin" / "python")
    hooks = BuildBackendHookCaller(
        str(package.source), backend, system.get("backend-path"), runner, python
    )
    out = files.fresh_dir(package.folder / "dist")
    try:
        # The backend's warnings are for its own authors, so they go to the log.
        with warnings.catch_warnings(record=True) as caught:
            wheel = out / hooks.build_wheel(str(out))
    except BackendUnavailable as error:
        raise InputError(
            f"The backend of {package.name}, {backend}, cannot be imported: {error}",
            f"Add what it needs to {plan.requirements}.",
        ) from error
    with log.open("a", errors="replace") as stream:
        stream.writelines(f"warning: {each.message}\n" for each in caught)
    return wheel
