"""Retargets whatever the user names, and audits each result cross-checked with cuobjdump."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from blackwheel.audit import crosscheck, gate, inputs
from blackwheel.audit.report import Report
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Driver
from blackwheel.errors import InputError
from blackwheel.retarget.wheel import Result, Settings, retarget_library, retarget_wheel
from blackwheel.system.console import counted


@dataclass(frozen=True)
class Outputs:
    """`wheels` holds each output with its sha256 and its own reports."""

    results: list[Result]
    wheels: list[tuple[Path, str, list[Report]]]

    @property
    def reports(self) -> list[Report]:
        by_gpu = zip(*(reports for _, _, reports in self.wheels), strict=True)
        return [replace(each[0], wheels=sum((r.wheels for r in each), ())) for each in by_gpu]


def retarget(
    what: str,
    platform: str | None,
    out: Path,
    settings: Settings,
    driver: Driver | None,
    *,
    wheels_only: bool = False,
) -> Outputs:
    subjects = inputs.resolve(what, platform)
    if any(subject.runtimes is not None for subject in subjects):
        raise InputError(
            f"{what} is an environment, and installed files are never changed.",
            "Retarget the package as NAME==VERSION, and install the wheel that comes out.",
        )
    subjects = [each for each in subjects if each.archive] or subjects
    if unread := next((each for each in subjects if each.unread), None):
        raise InputError(f"{unread.name}: {unread.unread}", f"blackwheel build {unread.source}")
    if wheels_only and not all(subject.archive for subject in subjects):
        raise InputError("Only wheels can be published.", "Leave out --index.")
    if len({subject.name for subject in subjects}) < len(subjects):
        raise InputError(f"{what} holds two files of the same name.", "Give them one at a time.")
    out.mkdir(parents=True, exist_ok=True)
    cuobjdump = crosscheck.install()
    done = Outputs([], [])
    for subject in subjects:
        if subject.archive:
            result = retarget_wheel(subject.archive, out, settings)
        else:
            result = retarget_library(subject.files[0][1], out, settings)
        sha256, reports = gate.examine(
            result.output, settings.gpus, driver, cuobjdump, can_retarget=False
        )
        done.results.append(result)
        done.wheels.append((result.output, sha256, reports))
    return done


def _gpus(gpus: Iterable[Arch]) -> str:
    return ", ".join(str(gpu) for gpu in sorted(gpus))


def account(result: Result) -> Iterator[str]:
    """What was done, what was not, and what it cost other GPUs."""
    yield f"Wrote {result.output}" if result.changed else f"Unchanged: {result.output}"
    for name, facts in result.changed.items():
        where = "moved to a new segment" if facts.moved else "written in place"
        ptxas = " and ".join(facts.ptxas)
        if facts.units:
            yield f"  {name}: {counted(facts.units, 'unit')} compiled by ptxas {ptxas}, {where}"
        for what, evidence in (facts.dropped or {}).items():
            yield f"  {name}: dropped the PTX of {what}, which is never run here. {evidence}"
    for name, reason in result.refused.items():
        yield f"  {name} was not changed: {reason}"
    if result.lost:
        yield f"  No longer serves: {_gpus(result.lost)}"
    if result.slowed:
        yield f"  Now needs PTX JIT on: {_gpus(result.slowed)}"
    if result.lost or result.slowed:
        yield "  --keep-all keeps the code of those GPUs."
    elif result.changed:
        yield "  It still serves every GPU that it served."
