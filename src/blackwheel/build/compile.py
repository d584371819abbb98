"""The compile stage.

ninja knows nothing of memory and starts files in the order of its build file. So the
backend's own commands first run under our scheduler, which fills ccache. The backend
then runs whole, finds each file in the cache, and links and packs the wheel.
"""

import re
from pathlib import Path

from blackwheel.build import backend, variables
from blackwheel.build.graph import Graph
from blackwheel.build.history import History
from blackwheel.build.plan import PackagePlan, Plan
from blackwheel.build.record import Record
from blackwheel.tools import files, process
from blackwheel.tools.console import counted, say
from blackwheel.tools.schedule import Job, Outcome, Scheduler


def _results(stats: Path) -> list[str]:
    return stats.read_text().splitlines() if stats.is_file() else []


def compile_package(plan: Plan, package: PackagePlan, graph: Graph, record: Record) -> Path:
    env = variables.environment(plan, package)
    if graph.generated:
        argv = [*graph.ninja, f"-j{plan.jobs}", *graph.generated]
        process.run(argv, record.log, f"Generating sources of {package.name}", env=env)

    history, stats = History(plan), files.fresh_dir(package.folder / "ccache-stats")
    jobs = []
    for number, step in enumerate(graph.steps):
        (step.folder / step.output).parent.mkdir(parents=True, exist_ok=True)
        seconds, memory = history.guess(f"{package.name}/{step.name}", step.is_cuda)
        own = env | {"CCACHE_STATSLOG": str(stats / str(number))}
        jobs.append(Job(step.name, ["sh", "-c", step.command], seconds, memory, step.folder, own))

    compiled = []

    def finished(job: Job, outcome: Outcome) -> None:
        assert job.env is not None
        results = _results(Path(job.env["CCACHE_STATSLOG"]))
        cached = any(result.endswith("_cache_hit") for result in results)
        record.add_file(package.name, "compile", outcome, cached)
        if not cached:
            compiled.append(job.name)
            history.note(f"{package.name}/{job.name}", outcome)

    title = f"compile: {package.name}"
    scheduler = Scheduler(title, record.log, plan.jobs, finished, plan.request.memory)
    try:
        scheduler.run(jobs)
    finally:
        record.add_memory(scheduler.samples)
    cached = len(jobs) - len(compiled)
    say(f"{title}: {counted(len(compiled), 'file')} compiled, {cached} from the cache")

    wheel = backend.build_wheel(plan, package, record.log, {"CCACHE_STATSLOG": str(stats / "all")})
    # The log has a `# SOURCE` line before each result. CMake's own probes do not count.
    log, sources = "\n".join(_results(stats / "all")), {Path(s.source).name for s in graph.steps}
    missed = re.findall(r"(?m)^# (.*)\ncache_miss$", log)
    if again := sum(Path(source).name in sources for source in missed):
        say(f"{title}: the backend compiled {counted(again, 'file')} that the cache did not hold")
    return wheel
