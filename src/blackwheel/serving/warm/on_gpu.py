"""`blackwheel warm`: adds to the warm-start wheel what only a start on the GPU can make."""

import os
import platform
import shlex
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from blackwheel.audit import crosscheck, gate
from blackwheel.cuda.arch import parse_gpu
from blackwheel.errors import InputError, RefusedError
from blackwheel.index.admin import existing_trees
from blackwheel.index.manifest import BUILD_MARK, MAIN, WheelSet
from blackwheel.index.naming import gpus_of
from blackwheel.index.publish import Published, publish
from blackwheel.index.tree import Tree
from blackwheel.serving import answers, occupancy, texts, vectors
from blackwheel.serving.model import LaunchLine
from blackwheel.serving.server import DeclinedError, Server, ServerError, running
from blackwheel.serving.trial import Contender
from blackwheel.serving.warm import wheel
from blackwheel.system import config, files, process
from blackwheel.system.console import say
from blackwheel.wheels import provenance
from blackwheel.wheels.archive import Wheel
from blackwheel.wheels.provenance import Origin, Provenance

_BATCHES = (1, 2, 3, 8, 16, 17, 32, 48, 64)
_PROMPT_WORDS = (2, 50, 200, 800, 3000, 6000)


@dataclass(frozen=True)
class Warmed:
    """`install` is the command that installs the new `wheel`."""

    wheel: Path
    card: str
    install: str
    published: Published | None


class _About(config.Model):
    card: str
    gpu: str
    versions: Mapping[str, str]
    installed: Path | None
    provenance: str | None


def _set_with(root: Path, project: str, version: str) -> tuple[Tree, WheelSet]:
    """The current or held set that an environment was installed from."""
    for tree in existing_trees(root):
        manifest = tree.read()
        for each in filter(None, [manifest.current_of(MAIN), *manifest.waiting(MAIN)[-1:]]):
            own = (manifest.files[name] for name in each.files)
            if any((file.project, file.version) == (project, version) for file in own):
                return tree, each
    raise InputError(
        f"No current or held set in {root} has this environment's {project} {version}.",
        "Install the current set there first, or leave out --index.",
    )


def _exercise(server: Server) -> None:
    """Some kernels are tuned only when a request first needs them."""
    words = [texts.WORDS[n % len(texts.WORDS)] for n in range(max(_PROMPT_WORDS))]
    try:
        for count in _BATCHES:
            answers.complete(server, [texts.opening(8)] * count, 4)
    except DeclinedError:
        with suppress(DeclinedError):
            vectors.ask(server, server.context)
        return
    for size in (each for each in _PROMPT_WORDS if each < server.context):
        with suppress(DeclinedError):  # it is longer than the context
            answers.complete(server, [" ".join(words[:size])], 4, temperature=0.7, top_p=0.9)


def _start_once(line: LaunchLine, python: Path, folder: Path) -> _About:
    """With empty caches, whose contents are then laid out in `folder / "new"`."""
    engine, log = line.engine, files.new_log("warm")
    env = Contender("", python, engine.own_caches(folder / "caches")).env_for(line)
    if busy := occupancy.busy(env):
        raise InputError(f"{busy}, which would spoil the tuning.", "Run this while it is free.")
    say(f"starting {line.text}; its log is {log}")
    try:
        with running(python, line, env, log) as server:
            say(f"it started in {server.start_seconds:.0f} s; sending requests of many sizes")
            _exercise(server)
    except (ServerError, DeclinedError) as error:
        raise RefusedError(f"{line.text}: {error}.", f"Nothing was written. Read {log}.") from error
    private = [*line.secrets, server.key, str(server.path.parent), str(line.beside), os.getcwd()]  # noqa: PTH109
    private += [line.location] * Path(line.location).is_absolute()
    request = {"caches": str(folder / "caches"), "out": str(folder / "new"), "private": private}
    files.write_json(folder / "request.json", request)
    argv = python, engine.PROGRAMS / "__main__.py", "harvest", folder / "request.json"
    process.run(argv, log, "Collecting the server's caches", env=env)
    return _About.model_validate_json((folder / "new/about.json").read_bytes())


def _installed_version(python: Path, project: str) -> str:
    code = f"import importlib.metadata as m; print(m.version({project!r}))"
    done = process.capture([python, "-P", "-c", code])
    if done.returncode:
        raise InputError(f"{python} has no {project}.", "Name your server's environment.")
    return done.stdout.strip()


def run(line: LaunchLine, python: Path, index: Path | None, out: Path) -> Warmed:
    project, kernels = line.engine.PROJECT, wheel.Kernels()
    installed = _installed_version(python, project)
    # A start may take hours, so what can fail without it comes first.
    crosscheck.install()
    if index:
        _set_with(index, project, installed)
    with files.scratch_dir() as folder, ExitStack() as stack:
        folder.chmod(0o700)
        about = _start_once(line, python, folder)
        pins = tuple(f"{n}=={Version(about.versions[n]).public}" for n in ("torch", "triton"))
        source = Origin(name=project, version=Version(installed).public)
        record = Provenance(source=source, environment=pins)
        if about.installed and about.provenance:
            kernels.add_installed(about.installed)
            record = Provenance.model_validate_json(about.provenance)
        tree, wheels = _set_with(index, project, installed) if index else (None, None)
        # Another machine may have added its card since this one installed the set.
        for name in wheels.files if wheels else ():
            if tree and name.startswith(f"{wheel.MODULE}-"):
                kernels.add_wheel(published := stack.enter_context(Wheel(tree.file(name))))
                record = provenance.read(published)
        new = wheel.files_in(folder / "new")
        kernels.files |= {name: path for name, path in new.items() if "/" in name}
        kernels.models.add(line.label)
        kernels.tuned.add(f"{about.card}: {line.label}")
        out.mkdir(parents=True, exist_ok=True)
        version, processor = BUILD_MARK.sub("", installed), platform.machine()
        made = wheel.write(folder, line.engine, version, processor, kernels, record)
        gpus = (gpus_of(tree.name) if tree else []) or [parse_gpu(about.gpu)]
        admitted = gate.admit_wheels([made], gpus, None, allow_jit=False, allow_no_gpu_code=True)
        files.write_atomic(path := out / made.name, made.read_bytes())
        if tree and wheels:
            done = publish(tree, admitted, rebuilt=True, hold=wheels.held)
            return Warmed(path, about.card, done.install, done)
    command = ["pip", "install", "--force-reinstall", "--no-deps", str(path)]
    return Warmed(path, about.card, shlex.join(command), None)
