"""What programs call, and the commands too. docs/reference/api.md has examples.

Each function takes its command's flags as keywords, returns a frozen result and raises the errors
of `blackwheel.errors`. It prints nothing: each line of progress goes to `progress`, if given.
"""

# Each function imports what it needs when it runs, so that an audit does not pay for a build.
from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from blackwheel.cuda import choice
from blackwheel.errors import InputError
from blackwheel.system.console import Progress, reporting

if TYPE_CHECKING:
    from blackwheel.audit.report import Report, Verdict
    from blackwheel.build.estimate import Estimate
    from blackwheel.build.plan import Plan
    from blackwheel.index.publish import Published
    from blackwheel.models.check import ModelCheck
    from blackwheel.retarget.wheel import Result

__all__ = [
    "Audit",
    "BuildOptions",
    "BuildPlan",
    "Progress",
    "Retargeted",
    "audit",
    "build",
    "check_model",
    "plan",
    "publish",
    "retarget",
]

Text = str | os.PathLike[str]
Texts = Text | Sequence[Text] | None
"""For a flag that may repeat: one value, or several."""


def _listed(given: Texts) -> list[str]:
    several = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    return [str(each) for each in several if each is not None]


def _text(given: Text | None) -> str | None:
    return None if given is None else str(given)


def _limits(jobs: int | None, gib: float | None) -> tuple[int | None, int | None]:
    if (jobs is not None and jobs < 1) or (gib is not None and not gib > 0):
        raise InputError("jobs and memory must be more than 0.", "Leave them out to use all.")
    return jobs, None if gib is None else int(min(gib, 1 << 20) * 2**30)


def _required(given: Texts) -> list[str]:
    if names := _listed(given):
        return names
    raise InputError("Nothing was named.", "Give at least one wheel.")


@dataclass(frozen=True)
class Audit:
    """There is a report for each GPU with each driver. `passed` is the command's exit status 0."""

    reports: tuple[Report, ...]
    passed: bool

    @property
    def verdict(self) -> Verdict:
        """The worst of the reports'."""
        from blackwheel.audit.report import overall

        return overall(self.reports).verdict

    def as_json(self) -> dict[str, Any]:
        from blackwheel.audit.report import reports_json

        return reports_json(self.reports)


def audit(
    what: Texts,
    *,
    gpu: Texts = None,
    driver: Texts = None,
    platform: str | None = None,
    allow_jit: bool = False,
    cuobjdump: bool = False,
    policy: Text | None = None,
    skip: Texts = None,
    find_version: bool = False,
    verbose: bool = False,
    progress: Progress | None = None,
) -> Audit:
    """Says whether wheels run on a GPU. One that does not is a result, and no error."""
    from blackwheel.audit import crosscheck, inputs, judge
    from blackwheel.audit.policy import NO_POLICY, Policy
    from blackwheel.audit.remedies import Remedies
    from blackwheel.system import config

    with reporting(progress), ExitStack() as stack:
        gpus, drivers = choice.machines(_listed(gpu), _listed(driver))
        rules = config.load(Path(policy), Policy) if policy else None
        subjects = [s for each in _required(what) for s in inputs.resolve(each, platform, stack)]
        if len(subjects) == 1 and (only := subjects[0]).unread:
            remedies = Remedies(only, NO_POLICY, gpus[0], choice.oldest(drivers), only.platform)
            raise InputError(f"{only.name}: {only.unread}", remedies.build)
        reports = judge.audit(
            inputs.without(subjects, _listed(skip)),
            gpus,
            drivers,
            cuobjdump=crosscheck.install() if cuobjdump else None,
            policy=rules,
            with_kernels=verbose,
            allow_jit=allow_jit,
        )
        stack.close()
        if find_version:
            from blackwheel.audit import releases

            reports = releases.with_releases(reports)
    return Audit(tuple(reports), all(each.passes(allow_jit=allow_jit) for each in reports))


@dataclass(frozen=True)
class Retargeted:
    """`published` is set if an index was named and the audit passed."""

    results: tuple[Result, ...]
    audit: Audit
    published: Published | None


def retarget(
    what: Text,
    *,
    gpu: Texts = None,
    driver: Texts = None,
    platform: str | None = None,
    out: Text = "retargeted",
    index: Text | None = None,
    keep_all: bool = False,
    jobs: int | None = None,
    memory: float | None = None,
    progress: Progress | None = None,
) -> Retargeted:
    """Compiles a wheel's PTX into a new wheel in `out`, and audits that."""
    from blackwheel.audit import gate
    from blackwheel.audit.report import Verdict
    from blackwheel.index import naming
    from blackwheel.index.publish import publish as add
    from blackwheel.retarget import command
    from blackwheel.retarget.wheel import Settings

    with reporting(progress):
        gpus, oldest = choice.machine(_listed(gpu), _listed(driver))
        settings = Settings(gpus, *_limits(jobs, memory), keep_all)
        done = command.retarget(
            str(what), platform, Path(out), settings, oldest, wheels_only=bool(index)
        )
        judged = Audit(tuple(done.reports), all(report.passes() for report in done.reports))
        published = None
        if index and judged.passed:
            accepted = (Verdict.NATIVE, Verdict.NO_GPU_CODE)
            wheels = [gate.admit(*each, accepted, "Nothing was published.") for each in done.wheels]
            published = add(naming.tree_for(Path(index), wheels, gpus), wheels, rebuilt=True)
    return Retargeted(tuple(done.results), judged, published)


def publish(
    wheels: Texts,
    *,
    gpu: Texts = None,
    driver: Texts = None,
    index: Text = "wheelhouse",
    tree: str | None = None,
    allow_jit: bool = False,
    allow_no_gpu_code: bool = False,
    progress: Progress | None = None,
) -> Published:
    """Takes the wheels of one set through the audit gate, into an index."""
    from blackwheel.audit import gate
    from blackwheel.index import naming
    from blackwheel.index.publish import publish as add

    with reporting(progress):
        named = _listed(gpu) or list(map(str, naming.gpus_of(tree or "")))
        gpus, oldest = choice.machine(named, _listed(driver))
        paths = list(map(Path, _required(wheels)))
        admitted = gate.admit_wheels(paths, gpus, oldest, allow_jit, allow_no_gpu_code)
        return add(naming.tree_for(Path(index), admitted, gpus, tree), admitted)


def check_model(
    model: Text,
    *,
    gpu: Texts = None,
    recipe: Text | None = None,
    modules: str | None = None,
    python: Text | None = None,
    progress: Progress | None = None,
) -> ModelCheck:
    """Says which kernels and modules a model will use, and whether they are built."""
    from blackwheel.models import check

    with reporting(progress):
        gpus, _ = choice.machine(_listed(gpu), None)
        if len(gpus) > 1:
            raise InputError(
                f"There are several GPUs to judge for: {', '.join(map(str, gpus))}.",
                "Name one with --gpu.",
            )
        environment = Path(python) if python else None
        return check.check_model(_model(model), gpus[0], _text(recipe), modules, environment)


def _model(given: Text) -> str:
    """Text has vLLM's arguments in it; a path is one word."""
    return given if isinstance(given, str) else shlex.quote(str(given))


class BuildOptions(TypedDict, total=False):
    """The flags of `blackwheel build`. `requires` is `--with`, and `memory` is in GiB."""

    arch: str
    recipe: Text | None
    platform: str | None
    python: Text | None
    torch: str | None
    cuda: str | None
    pr: Texts
    env: Mapping[str, str]
    requires: Texts
    driver: Texts
    only: Texts
    modules: str | None
    model: str | Sequence[str] | None
    jobs: int | None
    memory: float | None
    index: Text
    retarget: bool
    patch: Texts
    skip_patch: Texts
    with_patch: Texts
    system_cuda: bool
    package_arch: Mapping[str, str]
    remote_cache: Text | None
    distribute: str | None


def _planned(what: Texts, options: BuildOptions) -> Plan:
    from blackwheel.build import cluster, infer, run
    from blackwheel.build.plan import make_plan
    from blackwheel.build.request import Request

    if unknown := options.keys() - BuildOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    jobs, memory = _limits(options.get("jobs"), options.get("memory"))
    address = options.get("distribute")
    request = Request(
        what=_listed(what),
        arch=options.get("arch", Request.arch),
        recipe=_text(options.get("recipe")),
        platform=options.get("platform"),
        python=_text(options.get("python")),
        torch=options.get("torch"),
        cuda=options.get("cuda"),
        pulls=_listed(options.get("pr")),
        env=options.get("env", {}),
        requires=_listed(options.get("requires")),
        driver=choice.oldest(choice.drivers(_listed(options.get("driver")))),
        only=_listed(options.get("only")),
        modules=options.get("modules"),
        models=_listed(options.get("model")),
        jobs=jobs,
        memory=memory,
        index=Path(options.get("index", Request.index)),
        retarget=options.get("retarget", True),
        patches=_listed(options.get("patch")),
        skip_patches=_listed(options.get("skip_patch")),
        with_patches=_listed(options.get("with_patch")),
        system_cuda=options.get("system_cuda", False),
        package_archs=options.get("package_arch", {}),
        remote_cache=_text(options.get("remote_cache")),
        distribute=cluster.parse_address(address) if address else None,
    )
    planned = make_plan(infer.resolved(request))
    run.warn_of_the_processor(planned)
    return planned


@dataclass(frozen=True)
class BuildPlan:
    """`text` is what `--plan` prints."""

    text: str
    estimate: Estimate
    _plan: Plan = field(repr=False)

    def check(self, *, progress: Progress | None = None) -> None:
        """Fetches the sources, and raises an error unless the patches apply."""
        from blackwheel.build.check import check_sources

        with reporting(progress):
            check_sources(self._plan)


def plan(
    what: Texts = None, *, progress: Progress | None = None, **options: Unpack[BuildOptions]
) -> BuildPlan:
    """What `build` would do, and how long it would take."""
    from blackwheel.build.describe import describe
    from blackwheel.build.estimate import estimate

    with reporting(progress):
        planned = _planned(what, options)
        time = estimate(planned)
        return BuildPlan(describe(planned, time), time, planned)


def build(
    what: Texts = None,
    *,
    notify: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[BuildOptions],
) -> Published:
    """Fetches, patches, builds, audits and publishes the packages named, or else a recipe's."""
    from blackwheel.build import run
    from blackwheel.build.notify import notifying

    with reporting(progress), notifying(notify) as facts:
        planned = _planned(what, options)
        record = run.new_recorder(planned)
        facts |= {"RECORD": str(record.path), "REPORT": str(record.report)}
        done = run.build(planned, record)
        facts["MESSAGE"] = done.install
    return done
