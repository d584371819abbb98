"""The audit itself: subjects in, a report for each GPU out."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from blackwheel.audit import referee
from blackwheel.audit.classify import Placed, classify
from blackwheel.audit.findings import CURED_BY_DRIVER, Case
from blackwheel.audit.inputs import Subject
from blackwheel.audit.policy import Policy, policy_for
from blackwheel.audit.read import Reader
from blackwheel.audit.report import Report, Severity, Tally, Verdict, WheelReport
from blackwheel.audit.scan import FileFacts
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Driver
from blackwheel.cuda.loader import Status
from blackwheel.errors import DamagedError
from blackwheel.wheels.archive import Wheel


def audit(
    subjects: Sequence[Subject],
    gpus: Sequence[Arch],
    driver: Driver | None = None,
    *,
    cuobjdump: Path | None = None,
    policy: Policy | None = None,
    with_kernels: bool = False,
    allow_jit: bool = False,
) -> list[Report]:
    """Read each subject once, and judge it for every GPU. `policy` replaces the shipped one."""
    wheels: dict[Arch, list[WheelReport]] = {gpu: [] for gpu in gpus}
    base = Reader(gpus, all_ptx=allow_jit or bool(cuobjdump), cuobjdump=cuobjdump)
    for subject in subjects:
        files, rules = _read(subject, base, policy)
        uses_cuda = any(file.units or file.runtime or file.disagreement for file in files)
        if subject.runtimes is not None and not uses_cuda:
            continue  # An environment's many packages without CUDA would bury the answer.
        for gpu, reports in wheels.items():
            reports.append(judge(subject, files, rules, gpu, driver, bool(cuobjdump), with_kernels))
    return [Report(gpu, driver, tuple(reports)) for gpu, reports in wheels.items()]


def _read(subject: Subject, base: Reader, policy: Policy | None) -> tuple[list[FileFacts], Policy]:
    def reader(rules: Policy) -> Reader:
        gemms = {g.kernels for gpu in base.gpus for g in rules.groups_for(gpu) if g.gemm}
        suspect = functools.cache(lambda name: any(each.search(name) for each in gemms))
        return replace(base, suspect=suspect)

    if subject.archive is None:
        rules = policy or policy_for(subject.project)
        return reader(rules).files(subject.files), rules
    with Wheel(subject.archive) as wheel:
        rules = policy or policy_for(wheel.project)
        try:
            return reader(rules).wheel(wheel), rules
        except DamagedError as error:
            raise error.within(subject.name) from error


def judge(
    subject: Subject,
    files: Sequence[FileFacts],
    policy: Policy,
    gpu: Arch,
    driver: Driver | None,
    refereed: bool = False,
    with_kernels: bool = False,
) -> WheelReport:
    groups = policy.groups_for(gpu)
    units = [unit for file in files for unit in classify(file, groups, gpu, driver)]
    processor = next((file.processor for file in files if file.processor), None)
    case = Case(subject.what, files, units, policy, gpu, driver, subject.runtimes, processor)
    findings = case.findings()
    errors = {finding.code for finding in findings if finding.severity is Severity.ERROR}
    if errors:
        verdict = Verdict.FAILS
    elif not units:
        verdict = Verdict.NO_GPU_CODE
    else:
        verdict = Verdict.JIT if case.having(Status.JIT) else Verdict.NATIVE

    libraries: dict[str, list[Placed]] = defaultdict(list)
    rows: dict[str, list[Placed]] = {g.name: [] for g in groups if g.required and units}
    for unit in units:
        libraries[unit.library].append(unit)
        scope = "" if policy.groups else unit.namespace
        for row in unit.rows:
            rows.setdefault(f"{row}: {scope}" if scope else row, []).append(unit)
    order = {group.name: number for number, group in enumerate(groups)}
    required = {group.name for group in groups if group.required}
    return WheelReport(
        name=subject.name,
        verdict=verdict,
        libraries=tuple(_tally(path, members) for path, members in libraries.items()),
        groups=tuple(
            _tally(name, rows[name], name in required, with_kernels)
            for name in sorted(rows, key=lambda name: (order.get(name, len(groups)), name))
        ),
        findings=tuple(findings),
        oldest_driver=case.oldest_driver() if units and errors <= CURED_BY_DRIVER else None,
        cuda=max(filter(None, (file.cuda for file in files)), default=None),
        refereed_images=sum(referee.listed_images(f).total() for f in files) if refereed else None,
    )


def _tally(
    name: str, units: Iterable[Placed], required: bool = False, with_kernels: bool = False
) -> Tally:
    units = list(units)
    kernels: list[tuple[Status, str]] = []
    if with_kernels:
        from blackwheel.audit.demangle import demangle

        pairs = {(unit.status, kernel) for unit in units for kernel in unit.kernels}
        kernels = sorted((status, demangle(kernel)) for status, kernel in pairs)
    return Tally(name, Counter(unit.status for unit in units), required, tuple(kernels))
