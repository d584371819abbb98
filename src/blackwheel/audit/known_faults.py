"""The warnings about known faults of a package's compilers, and of its own release."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from packaging.version import Version

from blackwheel.audit import exposure
from blackwheel.audit.advisor import Advisor
from blackwheel.audit.exposure import Exposure
from blackwheel.audit.remedies import Build, Noted, Remedy, Step
from blackwheel.audit.report import Finding, Severity, WheelReport
from blackwheel.audit.scan import FileFacts
from blackwheel.audit.setup import Setup
from blackwheel.cuda.faults import Fault

COMPILER_FAULT, PACKAGE_FAULT = "compiler-fault", "package-fault"


def newer_release(name: str, found: Sequence[Fault]) -> Remedy:
    """This is no install, since other packages pin these, and a compiler comes with its CUDA."""
    fixed = max((fault.fixed_in for fault in found if fault.fixed_in), key=Version)
    if name == "nvcc":
        return Step(f"Compile with nvcc {fixed} or newer, as `blackwheel build` does for CUDA 13.")
    return Step(f"Move to {name} {fixed} or newer, with the packages that pin it.")


def own_finding(exposed: Exposure, setup: Setup, remedy: Remedy | None = None) -> Finding:
    fault = exposed.fault
    if fault.recipe and setup.platform == "x86_64":
        remedy = Noted(Build(setup, arguments=("--recipe", fault.recipe)), "that has it patched")
    remedy = remedy or newer_release(exposed.where, [fault])
    return Finding(PACKAGE_FAULT, Severity.WARNING, exposure.describe_own(exposed), str(remedy))


def exposure_findings(
    advisor: Advisor, files: Sequence[FileFacts], exposures: Sequence[Exposure]
) -> Iterator[Finding]:
    if exposures:
        short = (replace(each, where=PurePosixPath(each.where).name) for each in exposures)
        message, remedy = exposure.describe_compilers(short), advisor.for_faulty_compiler()
        yield Finding(COMPILER_FAULT, Severity.WARNING, message, str(remedy))
    for each in exposure.to_own_faults(advisor.subject, files, advisor.setup.gpu):
        yield own_finding(each, advisor.setup, advisor.for_ptx() if each.fault.from_ptx else None)


def _is_soundly_built(wheel: WheelReport) -> bool:
    return bool(wheel.advisor and wheel.advisor.is_soundly_built)


def _place(wheel: WheelReport, exposed: Exposure) -> str:
    name = wheel.project or wheel.name
    if not _is_soundly_built(wheel):
        return name
    return f"upstream's {PurePosixPath(exposed.where).name} in {name} (a rebuild keeps it)"


def for_all(wheels: Sequence[WheelReport]) -> Finding | None:
    """One `compiler-fault` in the place of each wheel's own. A command goes before a sentence."""
    exposures = [replace(e, where=_place(w, e)) for w in wheels for e in w.exposures]
    if not exposures:
        return None
    ordered = sorted(wheels, key=_is_soundly_built)  # these have no cure to offer
    remedies = [f.remedy for wheel in ordered for f in wheel.findings if f.code == COMPILER_FAULT]
    remedy = min(remedies, key=lambda text: not text.startswith("blackwheel "))
    return Finding(COMPILER_FAULT, Severity.WARNING, exposure.describe_compilers(exposures), remedy)
