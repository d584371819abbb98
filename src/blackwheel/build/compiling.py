"""Runs the compile commands of one or more packages under one scheduler, which fills ccache.

ninja knows nothing of memory and starts files in the order of its build file. And one package's
long files would leave cores idle that the next package could use.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from blackwheel.build import cluster
from blackwheel.build.backend import Backend
from blackwheel.build.graph import Graph
from blackwheel.build.history import History
from blackwheel.build.recorder import Recorder
from blackwheel.build.stages.base import Limits
from blackwheel.build.toolchain import Toolchain
from blackwheel.errors import RefusedError
from blackwheel.system import files, process
from blackwheel.system.console import counted, say
from blackwheel.system.schedule import Finished, Job, Outcome, Scheduler

# What stays on this machine of a job that a worker runs: mostly preprocessing.
_MEMORY_OF_A_SENT_JOB = 1 << 30


@dataclass(frozen=True)
class Machines:
    """Where files compile, and what is known of their cost. No result depends on it."""

    limits: Limits
    history: History
    workers: cluster.Address | None
    worker_jobs: int | None
    toolchain: Toolchain


def stats_folder(backend: Backend) -> Path:
    return backend.folder / "ccache-stats"


def cache_results(stats: Path) -> list[str]:
    return stats.read_text().splitlines() if stats.is_file() else []


def fill_cache(
    graphs: Sequence[tuple[Backend, Graph]], machines: Machines, recorder: Recorder
) -> None:
    for backend, graph in graphs:
        if graph.generated:
            argv = [*graph.ninja, f"-j{machines.limits.jobs}", *graph.generated]
            what = f"Generating sources of {backend.name}"
            process.run(argv, recorder.log, what, env=backend.env)
    batch = _Batch(graphs, machines, recorder)
    if machines.workers and batch.left:
        with cluster.connected(machines.workers, recorder.log) as workers:
            batch.compile_on(workers)
    if batch.left:
        batch.compile_here()
    for backend, graph in graphs:
        compiled = batch.compiled[backend.name]
        counts = f"{counted(compiled, 'file')} compiled, {len(graph.steps) - compiled}"
        say(f"compile: {backend.name}: {counts} from the cache")


class _Batch:
    """The files that are still to compile."""

    def __init__(
        self, graphs: Sequence[tuple[Backend, Graph]], machines: Machines, recorder: Recorder
    ) -> None:
        self.machines, self.recorder = machines, recorder
        self.title = f"compile: {', '.join(backend.name for backend, _ in graphs)}"
        self.left: dict[str, Job] = {}
        self.compiled: Counter[str] = Counter()
        self._owners: dict[str, tuple[str, str]] = {}
        for backend, graph in graphs:
            stats, env = files.fresh_dir(stats_folder(backend)), backend.env
            for number, step in enumerate(graph.steps):
                (step.folder / step.output).parent.mkdir(parents=True, exist_ok=True)
                full = History.name("compile", backend.name, step.name)
                name = full if len(graphs) > 1 else step.name
                seconds, memory = machines.history.guess(full, step.is_cuda)
                own = env | {"CCACHE_STATSLOG": str(stats / str(number))}
                argv = ["sh", "-c", step.command]
                self.left[name] = Job(name, argv, seconds, memory, step.folder, own)
                self._owners[name] = backend.name, step.name

    def _done(self, job: Job, outcome: Outcome) -> bool:
        """True if a compiler ran."""
        assert job.env is not None
        package, name = self._owners[job.name]
        results = cache_results(Path(job.env["CCACHE_STATSLOG"]))
        cached = any(result.endswith("_cache_hit") for result in results)
        self.recorder.add_file(package, "compile", replace(outcome, name=name), cached)
        self.compiled[package] += not cached
        del self.left[job.name]
        return not cached

    def _run(self, jobs: list[Job], slots: int, finished: Finished) -> None:
        scheduler = Scheduler(
            self.title, self.recorder.log, slots, finished, self.machines.limits.memory
        )
        try:
            scheduler.run(jobs)
        finally:
            self.recorder.add_memory(scheduler.samples)

    def compile_here(self) -> None:
        def finished(job: Job, outcome: Outcome) -> None:
            if self._done(job, outcome):
                name = History.name("compile", *self._owners[job.name])
                self.machines.history.note(name, outcome.cpu, outcome.memory)

        self._run(list(self.left.values()), self.machines.limits.jobs, finished)

    def compile_on(self, workers: cluster.Cluster) -> None:
        """sccache compiles here what it cannot send, with no regard for memory. So once the
        workers are gone, or anything else goes wrong, the rest is left to `compile_here`."""

        def check() -> int:
            ran, unsent = workers.jobs()
            if unsent > sum(ran.values()):
                raise RefusedError("Most jobs did not reach a worker.", "")
            if cores := workers.cores():
                return cores
            raise RefusedError("The scheduler does not answer, or has no worker.", "")

        def finished(job: Job, outcome: Outcome) -> None:
            if self._done(job, outcome) and self.left:
                check()

        jobs = [
            replace(
                job,
                memory=min(job.memory, _MEMORY_OF_A_SENT_JOB),
                env={**(job.env or {}), **workers.variables},
            )
            for job in self.left.values()
        ]
        try:
            check()
            workers.send_compilers(self.machines.toolchain, jobs[0].env or {}, self.recorder.log)
            cores = check()
            workers.forget_jobs()
            self._run(jobs, self.machines.worker_jobs or cores, finished)
        except RefusedError as error:
            say(f"{self.title}: going on with this machine alone. {error.cause}")
        ran, unsent = workers.jobs()
        record = self.recorder.record
        record.workers = dict(Counter(record.workers) + Counter(ran))
        say(f"{self.title}: workers ran {counted(sum(ran.values()), 'job')}, and missed {unsent}")
