"""Reads the machine and an environment, and finds the one next command. It changes nothing."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blackwheel.audit import inputs, judge
from blackwheel.audit.report import Report, Verdict
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Driver
from blackwheel.doctor.environment import Environment
from blackwheel.doctor.facts import Fact, Facts
from blackwheel.index import installed


@dataclass(frozen=True)
class Checkup:
    """`problem` is the first to fix. With none, `next` is the command that confirms it."""

    facts: list[Fact]
    reports: list[Report]
    problem: str
    next: str


def _index(index: Path, environment: Environment, gpus: Sequence[Arch]) -> Fact:
    if behind := installed.mismatches(index, environment.builds, gpus):
        problem = " ".join(each.problem for each in behind)
        return Fact("index", f"{index}: differs", problem, behind[0].remedy)
    return Fact("index", f"{index}: nothing is yanked or out of date")


def _of_packages(reports: Sequence[Report]) -> Iterator[tuple[str, str]]:
    """torch comes first, since the others are built for one."""
    wheels = [(wheel, report.gpu) for report in reports for wheel in report.wheels if wheel.counts]
    wheels.sort(key=lambda pair: (pair[0].project != "torch", -pair[0].units.total()))
    for verdict in (Verdict.FAILS, Verdict.JIT):
        for wheel, gpu in (pair for pair in wheels if pair[0].verdict is verdict):
            # If a build is needed anyway, it fixes the PTX too.
            causes = wheel.errors or [f for f in wheel.findings if f.code == "needs-jit"]
            finding = min(causes, key=lambda each: each.code == "ptx-too-new")
            yield f"{wheel.name} on {gpu}: {finding.message}", finding.remedy


def examine(
    python: Path | None, gpus: list[Arch], drivers: list[Driver], index: Path | None = None
) -> Checkup:
    environment = Environment(python)
    oldest = min(drivers, key=lambda driver: driver.branch, default=None)
    facts = [*Facts(environment, gpus, oldest)]
    facts += [_index(index, environment, gpus)] if index else []
    # NVIDIA's own libraries are not ours to fix, and they are most of the bytes.
    subjects = inputs.without(inputs.resolve(str(environment.root)), ["nvidia*"])
    reports = judge.audit(subjects, gpus, drivers)
    first = {name: rank for rank, name in enumerate(("index", "judged for", "torch's CUDA"))}
    wrong = sorted((f for f in facts if f.problem), key=lambda f: first.get(f.name, len(first)))
    problems = [(fact.problem, fact.next) for fact in wrong if fact.name in first]
    problems += [*_of_packages(reports), *((fact.problem, fact.next) for fact in wrong)]
    problems.append(("", f"blackwheel smoke --python {shlex.quote(str(environment.root))}"))
    return Checkup(facts, reports, *problems[0])
