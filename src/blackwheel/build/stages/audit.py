"""The audit stage: the gate, and a comparison with upstream's wheel."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blackwheel.audit import gate, render
from blackwheel.audit.policy import Policy
from blackwheel.audit.report import Verdict, report_json
from blackwheel.build import compare
from blackwheel.build.stages.base import Stage
from blackwheel.build.toolchain import Toolchain
from blackwheel.build.upstream import UpstreamWheel
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Driver
from blackwheel.system.config import Stored
from blackwheel.system.console import counted, say

Audits = list[dict[str, Any]]


class Passed(Stored):
    """`lacking` holds the kinds of kernel that only upstream's wheel has."""

    format: int = 1
    key: str = ""
    sha256: str
    verdict: Verdict
    audits: Audits
    lacking: list[str]


@dataclass(frozen=True)
class Audit(Stage):
    runs_our_code = True

    gpus: tuple[Arch, ...]
    driver: Driver
    policy: Policy
    gpu_code: bool
    upstream: UpstreamWheel | None
    toolchain: Toolchain

    def run(self, wheel: Path, seen: Callable[[Audits], None]) -> Passed:
        """`seen` gets the reports even if the gate then refuses."""
        cuobjdump = self.toolchain.cuobjdump()
        sha256, reports = gate.examine(wheel, self.gpus, self.driver, cuobjdump, self.policy)
        seen([report_json(report) for report in reports])
        say(render.as_text(reports))
        accepted = (Verdict.NATIVE,) if self.gpu_code else (Verdict.NATIVE, Verdict.NO_GPU_CODE)
        remedy = f"Nothing was published. The wheel is kept for inspection: {wheel}"
        admitted = gate.admit(wheel, sha256, reports, accepted, remedy)
        theirs = self.upstream and self.upstream.file.fetch()
        lacking = compare.lacking(wheel, theirs, self.gpus) if theirs else []
        if lacking:
            count = counted(len(lacking), "kind") + " of kernel"
            say(f"audit: upstream's wheel has {count} that this one lacks: {', '.join(lacking)}")
        return Passed(
            sha256=sha256, verdict=admitted.verdict, audits=admitted.audits, lacking=lacking
        )
