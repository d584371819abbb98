"""`--find-version`: audits a package's newer releases, to find the oldest that covers the GPU."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from blackwheel.audit import judge, remedies
from blackwheel.audit.inputs import file_subject, parse_machine
from blackwheel.audit.report import Finding, Report, Severity, Verdict, WheelReport
from blackwheel.net import pypi
from blackwheel.system.console import counted, say
from blackwheel.wheels import find

_MOST_RELEASES = 12
_PTX = {"needs-jit", "ptx-too-new"}


def _search(wheel: WheelReport, report: Report) -> tuple[str | None, str]:
    """The oldest native release; if this one fails, the oldest that runs will do."""
    try:
        requirement = Requirement(f"{wheel.project}>{Version(wheel.version).public}")
    except InvalidVersion:
        return None, f"{wheel.version} is not a version."
    newer = sorted(find.candidates(requirement, parse_machine(wheel.processor)), key=lambda e: e[0])
    verdicts: dict[int, Verdict] = {}

    def is_native(index: int) -> bool:
        version, file = newer[index]
        (result,) = judge.audit([file_subject(pypi.fetch_file(file))], [report.gpu], report.driver)
        say(f"{wheel.project} {version} on {report.gpu}: {result.verdict}")
        verdicts[index] = result.verdict
        return result.verdict is Verdict.NATIVE

    # Of many releases, try some up to the newest, and then those before the first good one.
    step = -(-len(newer) // _MOST_RELEASES) or 1
    for index in filter(is_native, range(len(newer))[::-step][::-1]):
        oldest = next(filter(is_native, range(max(index - step + 1, 0), index)), index)
        return str(newer[oldest][0]), f"{wheel.project} {newer[oldest][0]} is native."
    by_jit = next((str(newer[n][0]) for n in verdicts if verdicts[n] is Verdict.JIT), None)
    if by_jit and any(finding.code not in _PTX for finding in wheel.errors):
        return by_jit, f"{wheel.project} {by_jit} runs by JIT, and no release tried is native."
    return None, f"No newer release is native, of {counted(len(verdicts), 'release')} tried."


def _with_release(wheel: WheelReport, report: Report) -> WheelReport:
    if wheel.verdict not in (Verdict.FAILS, Verdict.JIT) or not (wheel.project and wheel.counts):
        return wheel
    version, message = _search(wheel, report)
    causes = [f for f in wheel.findings if f.severity is Severity.ERROR or f.code in _PTX]
    found = version and remedies.install(wheel.project, version)

    def after(finding: Finding) -> Finding:
        left = finding.remedy.rpartition(remedies.FAILING_THAT)[2]
        return replace(finding, remedy=found or left) if finding in causes else finding

    findings, remedy = map(after, wheel.findings), after(causes[0]).remedy
    return replace(
        wheel, findings=(*findings, Finding("newer-release", Severity.WARNING, message, remedy))
    )


def with_releases(reports: Sequence[Report]) -> list[Report]:
    return [replace(r, wheels=tuple(_with_release(w, r) for w in r.wheels)) for r in reports]
