"""The compile stage.

ninja knows nothing of memory and starts files in the order of its build file. So the
backend's own commands first run under our scheduler, which fills ccache. The backend
then runs whole, finds each file in the cache, and links and packs the wheel.
"""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from blackwheel.build import backend, cluster, variables
from blackwheel.build.graph import Graph
from blackwheel.build.history import History
from blackwheel.build.plan import PackagePlan, Plan
from blackwheel.build.record import Record
from blackwheel.errors import RefusedError
from blackwheel.tools import files, process
from blackwheel.tools.console import counted, say
from blackwheel.tools.schedule import Finished, Job, Outcome, Scheduler

# What stays on this machine of a job that a worker runs: mostly preprocessing.
_MEMORY_OF_A_SENT_JOB = 1 << 30


def _results(stats: Path) -> list[str]:
    return stats.read_text().splitlines() if stats.is_file() else []


class _Files:
    """A package's files that are still to compile."""

    def __init__(self, plan: Plan, package: PackagePlan, graph: Graph, record: Record) -> None:
        self.plan, self.package, self.record = plan, package, record
        self.title = f"compile: {package.name}"
        self.history = History(plan)
        self.stats = files.fresh_dir(package.folder / "ccache-stats")
        self.left: dict[str, Job] = {}
        self.compiled = 0
        env = variables.environment(plan, package)
        for number, step in enumerate(graph.steps):
            (step.folder / step.output).parent.mkdir(parents=True, exist_ok=True)
            seconds, memory = self.history.guess(f"{package.name}/{step.name}", step.is_cuda)
            own = env | {"CCACHE_STATSLOG": str(self.stats / str(number))}
            argv = ["sh", "-c", step.command]
            self.left[step.name] = Job(step.name, argv, seconds, memory, step.folder, own)

    def _done(self, job: Job, outcome: Outcome) -> bool:
        """True if a compiler ran."""
        assert job.env is not None
        results = _results(Path(job.env["CCACHE_STATSLOG"]))
        cached = any(result.endswith("_cache_hit") for result in results)
        self.record.add_file(self.package.name, "compile", outcome, cached)
        self.compiled += not cached
        del self.left[job.name]
        return not cached

    def _run(self, jobs: list[Job], slots: int, finished: Finished) -> None:
        scheduler = Scheduler(
            self.title, self.record.log, slots, finished, self.plan.request.memory
        )
        try:
            scheduler.run(jobs)
        finally:
            self.record.add_memory(scheduler.samples)

    def compile_here(self) -> None:
        def finished(job: Job, outcome: Outcome) -> None:
            if self._done(job, outcome):
                self.history.note(f"{self.package.name}/{job.name}", outcome)

        self._run(list(self.left.values()), self.plan.jobs, finished)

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
            cores = check()
            self._run(jobs, self.plan.request.jobs or cores, finished)
        except RefusedError as error:
            say(f"{self.title}: going on with this machine alone. {error.cause}")
        ran, unsent = workers.jobs()
        self.record.data["workers"] = dict(Counter(self.record.data["workers"]) + Counter(ran))
        say(f"{self.title}: workers ran {counted(sum(ran.values()), 'job')}, and missed {unsent}")


def compile_package(plan: Plan, package: PackagePlan, graph: Graph, record: Record) -> Path:
    if graph.generated:
        argv = [*graph.ninja, f"-j{plan.jobs}", *graph.generated]
        env = variables.environment(plan, package)
        process.run(argv, record.log, f"Generating sources of {package.name}", env=env)

    todo = _Files(plan, package, graph, record)
    if plan.request.distribute:
        with cluster.connected(plan.request.distribute, record.log) as workers:
            todo.compile_on(workers)
    if todo.left:
        todo.compile_here()
    cached = len(graph.steps) - todo.compiled
    say(f"{todo.title}: {counted(todo.compiled, 'file')} compiled, {cached} from the cache")

    stats = todo.stats / "all"
    wheel = backend.build_wheel(plan, package, record.log, {"CCACHE_STATSLOG": str(stats)})
    # The log has a `# SOURCE` line before each result. CMake's own probes do not count.
    log, sources = "\n".join(_results(stats)), {Path(s.source).name for s in graph.steps}
    missed = re.findall(r"(?m)^# (.*)\ncache_miss$", log)
    if again := sum(Path(source).name in sources for source in missed):
        count = counted(again, "file")
        say(f"{todo.title}: the backend compiled {count} that the cache did not hold")
    return wheel
