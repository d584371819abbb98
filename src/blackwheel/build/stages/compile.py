"""The compile stage.

ninja knows nothing of memory and starts files in the order of its build file. So the
backend's own commands first run under our scheduler, which fills ccache. The backend
then runs whole, finds each file in the cache, and links and packs the wheel. Behind the
launcher, that run may turn up more files, such as those that a compiled tool writes.
"""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from blackwheel.build import cluster
from blackwheel.build.backend import Backend
from blackwheel.build.graph import Graph
from blackwheel.build.history import History
from blackwheel.build.recorder import Recorder
from blackwheel.build.stages.base import Limits, Stage
from blackwheel.build.stages.patch import Patching
from blackwheel.errors import RefusedError
from blackwheel.system import files, process
from blackwheel.system.console import counted, say
from blackwheel.system.schedule import Finished, Job, Outcome, Scheduler

# What stays on this machine of a job that a worker runs: mostly preprocessing.
_MEMORY_OF_A_SENT_JOB = 1 << 30
_ROUNDS = 4


def _results(stats: Path) -> list[str]:
    return stats.read_text().splitlines() if stats.is_file() else []


@dataclass(frozen=True)
class Compile(Stage):
    """`toolchain` is its digest, and `needs` are the packages that the backend imports."""

    patching: Patching
    backend: Backend
    toolchain: str
    needs: tuple["Compile", ...]
    limits: Limits = field(compare=False)
    history: History = field(compare=False)
    workers: cluster.Address | None = field(compare=False)
    worker_jobs: int | None = field(compare=False)

    def run(self, graph: Graph, recorder: Recorder) -> Path:
        result: Graph | Path = graph
        rounds = itertools.count(1)
        while isinstance(result, Graph):
            result = self._round(result, recorder, last=next(rounds) == _ROUNDS)
        return result

    def _round(self, graph: Graph, recorder: Recorder, *, last: bool) -> Graph | Path:
        name, log = self.backend.name, recorder.log
        if graph.generated:
            argv = [*graph.ninja, f"-j{self.limits.jobs}", *graph.generated]
            process.run(argv, log, f"Generating sources of {name}", env=self.backend.env)

        todo = _Files(self, graph, recorder)
        if self.workers:
            with cluster.connected(self.workers, log) as workers:
                todo.compile_on(workers)
        if todo.left:
            todo.compile_here()
        cached = len(graph.steps) - todo.compiled
        say(f"{todo.title}: {counted(todo.compiled, 'file')} compiled, {cached} from the cache")

        stats = todo.stats / "all"
        result: Graph | Path
        if self.backend.launcher:
            self.patching.run(self.backend.source)  # without the empty objects
            result = self.backend.trial(log, {"CCACHE_STATSLOG": str(stats)}, last=last)
        else:
            result = self.backend.build_wheel(log, {"CCACHE_STATSLOG": str(stats)})
        # The log has a `# SOURCE` line before each result. CMake's own probes do not count.
        results, sources = "\n".join(_results(stats)), {Path(s.source).name for s in graph.steps}
        missed = re.findall(r"(?m)^# (.*)\ncache_miss$", results)
        if again := sum(Path(source).name in sources for source in missed):
            count = counted(again, "file")
            say(f"{todo.title}: the backend compiled {count} that the cache did not hold")
        return result


class _Files:
    """A package's files that are still to compile."""

    def __init__(self, stage: Compile, graph: Graph, recorder: Recorder) -> None:
        self.stage, self.name, self.recorder = stage, stage.backend.name, recorder
        self.title = f"compile: {self.name}"
        self.stats = files.fresh_dir(stage.backend.folder / "ccache-stats")
        self.left: dict[str, Job] = {}
        self.compiled = 0
        env = stage.backend.env
        for number, step in enumerate(graph.steps):
            (step.folder / step.output).parent.mkdir(parents=True, exist_ok=True)
            seconds, memory = stage.history.guess(f"{self.name}/{step.name}", step.is_cuda)
            own = env | {"CCACHE_STATSLOG": str(self.stats / str(number))}
            argv = ["sh", "-c", step.command]
            self.left[step.name] = Job(step.name, argv, seconds, memory, step.folder, own)

    def _done(self, job: Job, outcome: Outcome) -> bool:
        """True if a compiler ran."""
        assert job.env is not None
        results = _results(Path(job.env["CCACHE_STATSLOG"]))
        cached = any(result.endswith("_cache_hit") for result in results)
        self.recorder.add_file(self.name, "compile", outcome, cached)
        self.compiled += not cached
        del self.left[job.name]
        return not cached

    def _run(self, jobs: list[Job], slots: int, finished: Finished) -> None:
        scheduler = Scheduler(
            self.title, self.recorder.log, slots, finished, self.stage.limits.memory
        )
        try:
            scheduler.run(jobs)
        finally:
            self.recorder.add_memory(scheduler.samples)

    def compile_here(self) -> None:
        def finished(job: Job, outcome: Outcome) -> None:
            if self._done(job, outcome):
                self.stage.history.note(f"{self.name}/{job.name}", outcome)

        self._run(list(self.left.values()), self.stage.limits.jobs, finished)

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
            self._run(jobs, self.stage.worker_jobs or cores, finished)
        except RefusedError as error:
            say(f"{self.title}: going on with this machine alone. {error.cause}")
        ran, unsent = workers.jobs()
        record = self.recorder.record
        record.workers = dict(Counter(record.workers) + Counter(ran))
        say(f"{self.title}: workers ran {counted(sum(ran.values()), 'job')}, and missed {unsent}")
