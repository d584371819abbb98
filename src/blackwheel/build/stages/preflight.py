"""The preflight stage: configure, read the real compiler flags, and predict the audit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from blackwheel.audit import judge
from blackwheel.audit.policy import Policy
from blackwheel.audit.read import Reader
from blackwheel.audit.report import Finding
from blackwheel.audit.scan import FileFacts, UnitFacts
from blackwheel.audit.subject import Subject
from blackwheel.build import graph, images, variables
from blackwheel.build.backend import Backend
from blackwheel.build.graph import Graph
from blackwheel.build.stages.base import Stage
from blackwheel.build.stages.toolchain import PREFLIGHT
from blackwheel.build.target import Target
from blackwheel.build.upstream import UpstreamWheel
from blackwheel.cuda.driver import RELEASES, Driver, release_for_cuda
from blackwheel.errors import RefusedError
from blackwheel.system import files
from blackwheel.system.console import counted, say
from blackwheel.wheels.archive import Wheel

_MENDED_BY_RETARGET = {"needs-jit", "ptx-too-new"}


@dataclass(frozen=True)
class Preflight(Stage):
    backend: Backend
    target: Target
    driver: Driver
    policy: Policy
    upstream: UpstreamWheel | None
    retarget: bool
    gpu_code: bool

    def run(self, needed_wheels: Sequence[Path], log: Path) -> Graph | Path:
        """Learn what the backend would compile. One that cannot be stopped gives its wheel."""
        site = files.fresh_dir(variables.site_folder(self.backend.folder))
        for path in needed_wheels:
            with Wheel(path) as wheel:
                for name in wheel.members:
                    wheel.extract(name, site / name)
        self.backend.prepare(log)
        steps = self.backend.trial(log, {}) if self.backend.launcher else self._up_to_ninja(log)
        if self.backend.launcher and self.gpu_code and not self.backend.launcher.saw_nvcc():
            self._refuse_a_dud()
        if isinstance(steps, Path):
            return steps
        self._check(self._predict(steps))
        count = counted(len(steps.steps), "file")
        say(f"preflight: {self.backend.name}: {count}, and the archs are right")
        return steps

    def _up_to_ninja(self, log: Path) -> Graph | Path:
        note = self.backend.folder / "ninja-call"
        note.unlink(missing_ok=True)
        try:
            built = self.backend.build_wheel(log, {PREFLIGHT: str(note)})
        except RefusedError:
            if not note.exists():
                raise
        else:
            if not note.exists():
                return built
        return graph.read_graph(self.backend.environment.ninja, note)

    def _refuse_a_dud(self) -> None:
        """If the backend has made a wheel without nvcc."""
        for path in (self.backend.folder / "dist").glob("*.whl"):
            with Wheel(path) as wheel:
                has_code = any(each.units for each in Reader(self.target.gpus).wheel(wheel))
            cause = (
                "has GPU code that was not compiled here, so it was downloaded or came ready-made"
                if has_code
                else "has no GPU code: it builds for the CPU alone, or compiles at run time"
            )
            raise RefusedError(
                f"{self.backend.name} never called nvcc. Its wheel {cause}.",
                f"Find the switch for a CUDA build from source in {self.backend.source}, and "
                "give it with --env NAME=VALUE.",
            )

    def _predict(self, steps: Graph) -> list[FileFacts]:
        cuda, env = self.target.cuda, self.backend.variables.all
        ptx = (release_for_cuda(cuda) or RELEASES[-1]).ptx
        facts = [
            FileFacts(step.source, (UnitFacts(made, source=step.source),))
            for step in steps.steps
            if step.is_cuda
            for made in [images.predicted(images.arguments(step, env), cuda, ptx)]
        ]
        if self.upstream:
            with self.upstream.open() as wheel:
                facts += self.upstream.taken(wheel, self.target.gpus)[1]
        return facts

    def _check(self, facts: Sequence[FileFacts]) -> None:
        # A group that the policy cannot tell by its sources is left to the audit.
        known = tuple(
            group if group.sources else group.model_copy(update={"required": False})
            for group in self.policy.groups
        )
        policy, name = self.policy.model_copy(update={"groups": known}), self.backend.name
        problems: list[Finding] = []
        for gpu in self.target.gpus:
            report = judge.judge(Subject(name, name), facts, policy, gpu, self.driver)
            for finding in report.findings:
                if finding.code in _MENDED_BY_RETARGET:
                    if not self.retarget:
                        message = f"{finding.message} Retarget is off."
                        problems.append(replace(finding, message=message))
                elif finding in report.errors:
                    problems.append(finding)
        if problems:
            raise RefusedError(
                f"Preflight stopped {name} before any kernel was compiled. "
                + " ".join(finding.message for finding in problems),
                "Check the arch and the patches, or turn retarget on. "
                f"The tree: {self.backend.source}.",
            )
