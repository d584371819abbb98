"""The preflight stage: configure, read the real compiler flags, and predict the audit."""

from dataclasses import replace
from pathlib import Path

from blackwheel.audit import judge
from blackwheel.audit.inputs import Subject
from blackwheel.audit.report import Finding
from blackwheel.audit.scan import FileFacts, UnitFacts
from blackwheel.build import assemble, backend, environment, fetch, graph, variables
from blackwheel.build.graph import Graph
from blackwheel.build.plan import PackagePlan, Plan
from blackwheel.cuda.driver import RELEASES, release_for_cuda
from blackwheel.errors import RefusedError
from blackwheel.tools.console import counted, say
from blackwheel.wheels.archive import Wheel

_MENDED_BY_RETARGET = {"needs-jit", "ptx-too-new"}


def configure(plan: Plan, package: PackagePlan, log: Path) -> Graph | Path:
    """Run the backend up to its call of ninja. One that makes no such call gives its wheel."""
    note = package.folder / "ninja-call"
    note.unlink(missing_ok=True)
    try:
        wheel = backend.build_wheel(plan, package, log, {environment.PREFLIGHT: str(note)})
    except RefusedError:
        if not note.exists():
            raise
    else:
        if not note.exists():
            return wheel
    return graph.read_graph(environment.ninja(plan), note)


def predict(plan: Plan, package: PackagePlan, steps: Graph) -> list[FileFacts]:
    cuda = plan.toolchain.cuda
    ptx = (release_for_cuda(cuda) or RELEASES[-1]).ptx
    env = variables.deciding(plan, package)
    files = [
        FileFacts(step.source, (UnitFacts(images, source=step.source),))
        for step in steps.steps
        if step.is_cuda
        for images in [graph.predicted_images(graph.arguments(step, env), cuda, ptx)]
    ]
    if package.package.prebuilt:
        with Wheel(fetch.upstream(package)) as wheel:
            files += assemble.taken(plan, package, wheel)[1]
    return files


def check(plan: Plan, package: PackagePlan, steps: Graph) -> None:
    files = predict(plan, package, steps)
    # A group that the policy cannot tell by its sources is left to the audit.
    known = tuple(
        group if group.sources else group.model_copy(update={"required": False})
        for group in package.policy.groups
    )
    policy = package.policy.model_copy(update={"groups": known})
    problems: list[Finding] = []
    for gpu in plan.gpus:
        report = judge.judge(Subject(package.name, package.name), files, policy, gpu, plan.driver)
        for finding in report.findings:
            if finding.code in _MENDED_BY_RETARGET:
                if not plan.request.retarget:
                    problems.append(replace(finding, message=f"{finding.message} Retarget is off."))
            elif finding in report.errors:
                problems.append(finding)
    if problems:
        raise RefusedError(
            f"Preflight stopped {package.name} before any kernel was compiled. "
            + " ".join(finding.message for finding in problems),
            f"Check the arch and the patches, or turn retarget on. The tree: {package.source}.",
        )
    say(f"preflight: {package.name}: {counted(len(steps.steps), 'file')}, and the archs are right")
