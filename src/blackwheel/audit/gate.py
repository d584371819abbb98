"""The gate before an index: the audit, refereed by cuobjdump, for a whole set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from blackwheel.audit import judge
from blackwheel.audit.inputs import file_subject
from blackwheel.audit.policy import Policy
from blackwheel.audit.report import Report, Verdict, report_json
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Driver
from blackwheel.errors import RefusedError
from blackwheel.tools import files


@dataclass(frozen=True)
class Admitted:
    """A wheel that passed, with its audit as JSON for each GPU, and its worst verdict."""

    path: Path
    sha256: str
    verdict: Verdict
    audits: list[dict[str, Any]]


def examine(
    path: Path,
    gpus: Sequence[Arch],
    driver: Driver | None,
    cuobjdump: Path,
    policy: Policy | None = None,
    *,
    can_retarget: bool = True,
) -> tuple[str, list[Report]]:
    """The wheel's sha256 from before the audit, and its reports."""
    subject = file_subject(path)
    subject = subject if can_retarget else replace(subject, what="")
    sha256 = files.sha256_file(path)
    return sha256, judge.audit([subject], gpus, driver, cuobjdump=cuobjdump, policy=policy)


def admit(
    path: Path, sha256: str, reports: Sequence[Report], accepted: Sequence[Verdict], remedy: str
) -> Admitted:
    for report in reports:
        if report.verdict not in accepted:
            findings = report.wheels[0].findings
            reason = findings[0].message if findings else "It has no GPU code."
            raise RefusedError(
                f"The audit gate refused {path.name} ({report.verdict} on {report.gpu}). {reason}",
                remedy,
            )
    verdicts = {report.verdict for report in reports}
    worst = Verdict.JIT if Verdict.JIT in verdicts else reports[0].verdict
    return Admitted(path, sha256, worst, [report_json(report) for report in reports])
