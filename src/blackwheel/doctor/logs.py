"""Explains a crash or a failed build from its log. rules.toml explains the rules' keys."""

import io
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from blackwheel import packages
from blackwheel.audit import remedies
from blackwheel.audit.policy import Range, covers, policy_for
from blackwheel.cuda.arch import Arch, parse_gpu
from blackwheel.cuda.driver import Driver, dotted, first_release, parse_driver
from blackwheel.doctor import log_text
from blackwheel.doctor.blame import Blame, blame
from blackwheel.errors import InputError
from blackwheel.packages import engine
from blackwheel.system import config

_GPU = re.compile(rb"GB10|sm_121|NVIDIA [\w -]{2,50}|device capability: \d+")
_DRIVER = re.compile(rb"river [Vv]ersion *: *([3-9]\d\d[\d.]*\d)")
_ERROR = re.compile(rb"(?:Error|Exception|\berror|\bfatal) *:(?! Command)|Segmentation fault")
_ECHO = re.compile(
    r"See root cause above|Ninja build failed|subprocess-exited|\braise |^\W*except "
)


class Rule(config.Model):
    code: str
    kind: str | None = None
    any: tuple[str, ...]
    context: tuple[str, ...] = Field((), alias="with")
    detail: re.Pattern[str] | None = None
    gpus: Range = ""
    by: tuple[str, ...] = ()
    cause: str
    next: str
    advice: str = ""


class _Rules(config.Model):
    format: Literal[1]
    marks: dict[str, re.Pattern[str]] = Field(default_factory=dict)
    rules: tuple[Rule, ...] = ()


@dataclass(frozen=True)
class Diagnosis:
    code: str
    line: int
    evidence: str
    cause: str
    next: str
    advice: str
    package: str | None = None


@dataclass(frozen=True)
class Explained:
    """`unknown` is the first error and the check to run, if there is no diagnosis."""

    diagnoses: list[Diagnosis]
    unknown: Diagnosis | None


@dataclass(frozen=True)
class Machine:
    """What is known beside the log. `versions` are those of the environment, if one was named."""

    gpu: Arch | None = None
    driver: Driver | None = None
    environment: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Hit:
    line: int
    evidence: str
    groups: tuple[str, ...]
    blame: Blame


class _Reading:
    def __init__(self, stream: io.BufferedReader) -> None:
        paths = (*packages.LOG_RULES, Path(__file__).with_name("rules.toml"))
        files = [config.load(path, _Rules) for path in paths]
        self.rules = [rule for each in files for rule in each.rules]
        self.marks = {name: mark for each in files for name, mark in each.marks.items()}
        self.hits: dict[Rule, _Hit] = {}
        self.unseen = {word.encode() for rule in self.rules for word in rule.context}
        self.version = ""
        self.gpu: Arch | None = None
        self.driver: Driver | None = None
        self.error: _Hit | None = None
        for first_line, text in log_text.windows(stream):
            self._read(first_line, text)

    def _hit(self, first_line: int, text: bytes, at: int, groups: tuple[str, ...] = ()) -> _Hit:
        line = log_text.line_at(text, at)
        before = (
            text[max(at - log_text.OVERLAP, 0) : at].decode(errors="replace").rpartition("\n")[0]
        )
        number = first_line + text.count(b"\n", 0, at)
        return _Hit(number, line, groups, blame(before, line, self.marks))

    def _read(self, first_line: int, text: bytes) -> None:
        self.unseen = {word for word in self.unseen if word not in text}
        if not self.version and (found := engine.VERSION_IN_LOG.search(text)):
            self.version = found[1].decode()
        if not self.driver and (found := _DRIVER.search(text)):
            with suppress(InputError):
                self.driver = parse_driver(found[1].decode())
        self.gpu = self.gpu or next(_gpus(text), None)
        for rule in (each for each in self.rules if each not in self.hits):
            if match := min(_matches(rule, text), default=None):
                self.hits[rule] = self._hit(first_line, text, *match)
        for found in () if self.error else _ERROR.finditer(text):
            if not _ECHO.search(log_text.line_at(text, found.start())):
                self.error = self._hit(first_line, text, found.start())
                break


def _gpus(text: bytes) -> Iterator[Arch]:
    for found in _GPU.finditer(text):
        with suppress(InputError):
            yield parse_gpu(found[0].decode().rpartition(": ")[2])


def _matches(rule: Rule, text: bytes) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The first place of each of its phrases, with the groups of its detail."""
    for needle in map(str.encode, rule.any):
        at = -1
        while (at := text.find(needle, at + 1)) >= 0:
            match = rule.detail and rule.detail.search(log_text.line_at(text, at))
            if match or not rule.detail:
                yield at, match.groups("") if match else ()
                break


def _values(hit: _Hit, project: str, reading: _Reading, machine: Machine) -> dict[str, str]:
    gpu, driver = machine.gpu or reading.gpu or Arch(12, 0), machine.driver or reading.driver
    branch = driver.branch if driver else None
    on_driver = f" --driver {branch}" if branch else ""
    root = machine.environment or hit.blame.environment
    where = f" --python {shlex.quote(root)}" if root else ""
    version = reading.version or machine.versions.get(engine.PROJECT, "").partition("+")[0]
    flags, check = gpu.build_flags() + on_driver, f"blackwheel doctor{where} --gpu {gpu}{on_driver}"
    on_arm = " --platform aarch64" * bool(gpu.processor)
    pinned = f"{engine.PROJECT}=={version} --gpu {gpu}{on_arm}"
    audit = f"blackwheel audit {shlex.quote(root)} --gpu {gpu}{on_driver} --find-version"

    def upgrade(name: str) -> str:
        release = policy_for(name).release_for(gpu, None)
        if release and (
            name not in machine.versions
            or policy_for(name).release_after(machine.versions[name], gpu, None)
        ):
            return remedies.install(name, release.oldest)
        return audit if root else check

    return {
        "gpu": str(gpu),
        "arch": gpu.best_target,
        "cuda": dotted(first_release(gpu).cuda),
        "package": project or "A package",
        "flags": flags + where,
        "target": flags,
        "check": check,
        "upgrade": upgrade(project),
        "torch": upgrade("torch"),
        "build": engine.build_command(version, flags, branch),
        "audit": f"blackwheel audit {pinned}{on_driver}" if version else check,
        "retarget": f"blackwheel retarget {pinned} --out retargeted" if version else check,
        **{str(number): text for number, text in enumerate(hit.groups, 1)},
    }


def _diagnoses(reading: _Reading, machine: Machine) -> Iterator[Diagnosis]:
    """Of the rules of one kind, the first that fits."""
    kinds, gpu = set(), machine.gpu or reading.gpu
    for rule in (each for each in reading.rules if each in reading.hits):
        hit = reading.hits[rule]
        project = hit.blame.project or (engine.PROJECT if reading.version else "")
        fits = [
            not rule.context or not reading.unseen.issuperset(map(str.encode, rule.context)),
            not rule.by or project in rule.by or (project and "*" in rule.by),
            covers(rule.gpus, gpu) if gpu else any(covers(rule.gpus, Arch(12, n)) for n in (0, 1)),
        ]
        if all(fits) and (rule.kind or rule.code) not in kinds:
            kinds.add(rule.kind or rule.code)
            values = _values(hit, project, reading, _on_its_gpu(machine, rule, gpu))
            texts = (_fill(text, values) for text in (rule.cause, rule.next, rule.advice))
            cause, next_, advice = texts
            yield Diagnosis(
                rule.code, hit.line, hit.evidence, cause, next_, advice, project or None
            )


def _on_its_gpu(machine: Machine, rule: Rule, gpu: Arch | None) -> Machine:
    """With no GPU known, a rule for the GB10 alone speaks of that one."""
    is_spark = gpu is None and not covers(rule.gpus, Arch(12, 0))
    return replace(machine, gpu=Arch(12, 1)) if is_spark else machine


def explain(stream: io.BufferedReader, machine: Machine) -> Explained:
    """Each known fault once, in the log's order."""
    reading = _Reading(stream)
    found = sorted(_diagnoses(reading, machine), key=lambda each: each.line)
    if found or not (hit := reading.error):
        return Explained(found, None)
    project = hit.blame.project
    cause = "Blackwheel does not know this fault. Its first error"
    cause += f" is in {project}." if project else " is below."
    check = _values(hit, project, reading, machine)["check"]
    return Explained(
        [], Diagnosis("unknown", hit.line, hit.evidence, cause, check, "", project or None)
    )


def _fill(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\$(\d|[a-z]+)", lambda match: values[match[1]], text)
