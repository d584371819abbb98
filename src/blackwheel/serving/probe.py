"""Asks the engine what models need, by running it against a described GPU."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from blackwheel.audit.remedies import SetFlags, SetVariable
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.cards import card_for
from blackwheel.cuda.memory import memory_of
from blackwheel.errors import InputError
from blackwheel.packages import flashinfer
from blackwheel.packages.protocol import Engine
from blackwheel.recipes.recipe import Module
from blackwheel.serving.fit import Footprint
from blackwheel.serving.model import LaunchLine
from blackwheel.serving.runtime import Runtime
from blackwheel.system import config, files, machine, process
from blackwheel.system.console import counted, progress, say
from blackwheel.system.home import home, shipped

_MEMORY_OF_A_QUESTION = 2 << 30
_NOT_INHERITED = ("PYTHON", "TRITON_", "CUTE_DSL_")


class EngineFailure(config.Model):
    kind: Literal["input", "refused", "lacking", "unknown"]
    """A config or an argument is unusable; the engine said no; it cannot go on without what the
    answer `requires`; or the described GPU fell short."""
    message: str
    remedy: str | None = None


class AskedModule(config.Model):
    installed: bool
    generator: Module | None


class Answer(config.Model):
    """The engine's answer for one model on one GPU."""

    format: Literal[2] = 2
    attention: tuple[str, ...] = ()
    linear: tuple[str, ...] = ()
    moe: tuple[str, ...] = ()
    modules: Mapping[str, AskedModule] = {}
    compilers: tuple[str, ...] = ()
    """Those whose work no wheel can hold."""
    kernels: Mapping[str, tuple[str, ...]] = {}
    """For the other compilers, a digest of each kernel that no installed wheel has."""
    lacks_c_compiler: bool = False
    nvcc_users: Mapping[str, str] = {}
    """Those of the compilers that run nvcc, each with what to do about it."""
    can_compile: bool = True
    version: str = ""
    recipe: str | None = None
    """Of the installed jit cache."""
    requires: tuple[str, ...] = ()
    """What is not installed, and the server does not start without."""
    optional: tuple[str, ...] = ()
    """What is not installed, and only some requests need."""
    footprint: Footprint | None = None
    unseen: tuple[str, ...] = ()
    failure: EngineFailure | None = None


def _described(gpu: Arch, memory: int | None) -> dict[str, Any]:
    return asdict(card_for(gpu)) | {"memory": memory or memory_of(gpu).total}


def run(
    engine: Engine,
    python: Path,
    request: dict[str, Any],
    lines: Sequence[LaunchLine] = (),
    *,
    ours: bool = True,
) -> tuple[list[Any], Path]:
    """The program's results, and its log. Of the lines' variables it gets only the settings."""
    with files.scratch_dir() as folder, progress(engine.TITLE) as update:
        (folder / "driver").mkdir()
        (tally := folder / "tally").touch()
        paths = {"out": str(folder / "out.json"), "tally": str(tally)}
        files.write_json(folder / "request.json", request | paths)

        def tell() -> None:
            if lines:
                ended = min(tally.stat().st_size, len(lines))
                update(ended / len(lines), f"{ended} of {counted(len(lines), 'model')} done")

        libraries = filter(None, [str(folder / "driver"), os.environ.get("LD_LIBRARY_PATH")])
        variables = {
            **{k: v for k, v in os.environ.items() if not (ours and k.startswith(_NOT_INHERITED))},
            **{k: v for line in lines for k, v in line.variables if k == "HF_TOKEN"},
            **(lines[0].settings() if lines else {}),
            **engine.described_gpu(folder / "cache", system_cuda=not ours),
            "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        }
        env = {name: value for name, value in variables.items() if value is not None}
        program, asked = engine.PROGRAMS / "__main__.py", folder / "request.json"
        done = process.capture([python, program, "ask", asked], env=env, each_second=tell)
        log, output = files.new_log("check-model"), done.stdout + done.stderr
        for line in lines:
            output = line.redact(output)
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as stream:
            stream.write(output)
        if not (folder / "out.json").exists():
            what = f"Starting {engine.TITLE} with {python}"
            raise InputError(
                process.failure(what, output, done.returncode, log).cause,
                f"Name an environment that has {engine.TITLE} and {flashinfer.TITLE}, "
                f"or read {log}.",
            )
        return json.loads((folder / "out.json").read_bytes()), log


def request_for(
    gpu: Arch, memory: int | None, lines: Sequence[LaunchLine], jobs: int, *, ours: bool = True
) -> dict[str, Any]:
    questions = [
        {
            "arguments": [line.location, *line.public_arguments],
            "folder": str(line.beside),
            "is_gguf": not line.digest,
            "is_installed": not ours,
        }
        for line in lines
    ]
    jobs = max(min(jobs, machine.cores(), machine.free_memory() // _MEMORY_OF_A_QUESTION - 1), 1)
    return {"gpu": _described(gpu, memory), "models": questions, "jobs": jobs}


def by_settings(lines: Iterable[LaunchLine]) -> list[list[LaunchLine]]:
    """The engine reads some settings as it is imported, so each group needs a start of its own."""
    groups: dict[str, list[LaunchLine]] = {}
    for line in dict.fromkeys(lines):
        groups.setdefault(str(line.settings()), []).append(line)
    return list(groups.values())


def key(runtime: Runtime, gpu: Arch, memory: int | None = None) -> str:
    """Of all that an answer depends on, apart from the model."""
    programs = runtime.engine.PROGRAMS
    code = map(
        files.sha256_file,
        sorted({*programs.glob("*.py")} - {*programs.glob("smoke*"), programs / "harvest.py"}),
    )
    variables = runtime.engine.described_gpu(Path(), system_cuda=False)
    return files.digest(runtime.key, list(code), _described(gpu, memory), variables)


def _ask(
    python: Path, gpu: Arch, memory: int | None, lines: Sequence[LaunchLine], *, ours: bool
) -> list[Answer]:
    """The lines have the same settings. For a single one that is refused, a remedy is sought."""
    engine, answers = lines[0].engine, []
    say(f"asking {engine.TITLE} about {counted(len(lines), 'model')} on {gpu}")
    request = request_for(gpu, memory, lines, len(lines), ours=ours)
    results, log = run(engine, python, request | {"remedies": len(lines) == 1}, lines, ours=ours)
    for line, result in zip(lines, results, strict=True):
        found = result or {"failure": {"kind": "unknown", "message": "its process died or hung."}}
        if failure := found.get("failure"):
            failure["message"] = line.redact(failure["message"])
            if change := failure.pop("change", None):  # flags, or a variable
                words = tuple(change.split())
                remedy = SetFlags(words) if change[0] == "-" else SetVariable(*change.split("="))
                failure["remedy"] = str(remedy)
            failure |= {"remedy": f"Read {log}."} if failure["kind"] == "unknown" else {}
        answers.append(Answer.model_validate(found))
    return answers


def ask_installed(python: Path, gpu: Arch, line: LaunchLine, memory: int | None = None) -> Answer:
    return _ask(python, gpu, memory, [line], ours=False)[0]


def ask(
    runtime: Runtime, gpu: Arch, lines: Sequence[LaunchLine], memory: int | None = None
) -> list[Answer]:
    """Good answers are kept, for as long as nothing that they depend on changes."""
    common = key(runtime, gpu, memory)

    def kept(line: LaunchLine) -> Path:
        name = files.digest(common, line.key, line.settings(os.environ))
        return home() / "answers" / f"{name}.json"

    known: dict[LaunchLine, Answer] = {}
    for line in lines:
        with suppress(OSError, ValidationError):
            known[line] = Answer.model_validate_json(kept(line).read_bytes())
    for new in by_settings(line for line in lines if line not in known):
        answers = _ask(runtime.install(), gpu, memory, new, ours=True)
        for line, answer in zip(new, answers, strict=True):
            known[line] = answer
            if line.key and answer.failure is None:
                files.write_atomic(kept(line), answer.model_dump_json())
    return [known[line] for line in lines]


def names_made_by(runtime: Runtime, gpu: Arch, modules: Sequence[Module]) -> list[list[str]]:
    """For each module's call, the names of what it makes with this runtime's FlashInfer."""
    project = shipped("build_recipes") / "projects" / flashinfer.CACHE_PROJECT
    calls = [{"call": each.call, "args": each.args} for each in modules]
    request = {"gpu": _described(gpu, None), "calls": calls, "project": str(project)}
    return run(runtime.engine, runtime.install(), request)[0] if modules else []


def usable(answer: Answer, line: LaunchLine) -> Answer:
    """Raises unless the answer is a verdict on the model."""
    failure, title = answer.failure, line.engine.TITLE
    if failure and failure.kind == "input":
        raise InputError(
            f"{title} does not accept {line.text}: {failure.message}",
            failure.remedy or "Check the model's config and the arguments.",
        )
    if failure and failure.kind == "unknown":
        raise InputError(
            f"Cannot tell what {line.text} needs. This is a limit of Blackwheel's described GPU, "
            f"and no refusal by {title}: {failure.message}",
            f"{failure.remedy} On the GPU, `blackwheel smoke --model` can tell.",
        )
    return answer
