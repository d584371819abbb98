"""How long a plan will take: its files' measurements, replayed through the scheduler."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blackwheel.builder import runner
from blackwheel.builder.plan.package import PackagePlan
from blackwheel.builder.plan.plan import Plan
from blackwheel.builder.runs import record
from blackwheel.builder.runs.history import History
from blackwheel.system import machine
from blackwheel.system.console import counted, time_text
from blackwheel.system.forecast import Job, replay

_UNMEASURED_SECONDS, _UNMEASURED_MEMORY = 120.0, 1 << 30
# For the warm start. Later models find most of their kernels compiled.
_FIRST_MODEL_SECONDS, _MODEL_SECONDS = 60.0, 15.0


@dataclass(frozen=True)
class Estimate:
    """In seconds. `unknown` are the packages that were never measured, and are left out."""

    wall: float
    cpu: float
    cores: int
    files: int
    cached: int
    unknown: tuple[str, ...]

    def __str__(self) -> str:
        left_out = ", ".join(self.unknown)
        if not self.cpu:
            return f"unknown until {left_out} has been built once" if left_out else "all is built"
        return (
            f"about {time_text(self.wall)} on {counted(self.cores, 'core')}: "
            f"{time_text(self.cpu)} of CPU, and {counted(self.files, 'file')} to compile"
            + (f", with {self.cached} more in the cache" if self.cached else "")
            + (f"; without {left_out}, which was never measured" if left_out else "")
        )


def _jobs(history: History, prefix: str, named: str | None = None) -> list[Job]:
    """The measured files under `prefix`. With `named`, they stand for those under that prefix."""
    return [
        Job((named or prefix) + name.removeprefix(prefix), (), *history.guess(name, is_cuda=True))
        for name in history.names(prefix)
    ]


def _files(package: PackagePlan, history: History) -> Iterator[Job]:
    """A module that was never measured counts as the one with the nearest name."""
    top = f"{package.name}/"
    if not package.choice.modules:
        yield from _jobs(history, top)
        return
    known = sorted({name.split("/")[1] for name in history.names(top, everywhere=True)})
    for number, module in enumerate(package.choice.modules):
        name = module.name or module.call.partition(":gen_")[2].removesuffix("_module")
        if nearest := [name] if name in known else difflib.get_close_matches(name, known, 1):
            yield from _jobs(history, f"{top}{nearest[0]}/", f"{top}{name}/")
        else:
            yield Job(f"{top}{number}", (), _UNMEASURED_SECONDS * history.pace, _UNMEASURED_MEMORY)


def _in_the_cache(package: PackagePlan, home: Path) -> set[str]:
    """What earlier runs compiled from this source, for this target and with these compilers."""
    caches = (home / name for name in ("ccache", "sccache"))
    if not any(any(cache.glob("?/*")) for cache in caches):
        return set()
    now, names = package.assemble.provenance, set()
    for run in record.records(home / "runs"):
        if then := run.packages.get(package.name):
            keys = ("recipe", "archs", "source", "toolchain")
            if all(getattr(then.inputs, key) == getattr(now, key) for key in keys):
                own = (file for file in run.files if file.package == package.name)
                names |= {History.name(file.stage, file.package, file.name) for file in own}
    return names


def estimate(plan: Plan, cores: int | None = None, memory: int | None = None) -> Estimate:
    """For this machine and what it has cached, or for an empty one of `cores` and `memory`."""
    history, is_here = plan.context().history, cores is None
    cores = cores or min(plan.limits.jobs, machine.cores())
    memory = memory or min(machine.free_memory(), plan.limits.memory or machine.free_memory())
    compiling: list[Job] = []
    retargeting: list[Sequence[Job]] = []
    built = plan.built() if is_here else {}
    serial, cached, unknown = 0.0, 0, []
    for package in plan.packages:
        if package.name in built:
            continue
        have = _in_the_cache(package, plan.request.home) if is_here else set()
        files = list(_files(package, history))
        if not files and package.package.gpu_code:
            unknown.append(package.name)
            continue
        done = {name.rpartition("/")[0] for name in have} if package.choice.modules else set()
        todo = [j for j in files if j.name not in have and j.name.rpartition("/")[0] not in done]
        compiling += todo
        cached += len(files) - len(todo)
        units = _jobs(history, History.name("retarget", package.name, ""))
        retargeting.append([j for j in units if j.name not in have] if package.retarget else [])
        rest = _jobs(history, History.name("stages", package.name, ""))
        serial += sum(job.seconds for job in rest)
    warming: list[Job] = []
    if plan.warm and (not is_here or runner.cached(plan.warm.make, None) is None):
        models = len(plan.warm.make.lines) * len(plan.target.gpus)
        seconds = [_FIRST_MODEL_SECONDS, *[_MODEL_SECONDS] * models]
        warming = [Job(str(at), (), s * history.pace, 2 << 30) for at, s in enumerate(seconds)]
    batches = [compiling, *retargeting, warming]
    return Estimate(
        wall=serial + sum(replay(jobs, cores, memory) for jobs in batches),
        cpu=serial + sum(job.seconds for jobs in batches for job in jobs),
        cores=cores,
        files=len(compiling),
        cached=cached,
        unknown=tuple(unknown),
    )
