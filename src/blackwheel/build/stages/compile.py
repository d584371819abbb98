"""The compile stage.

The backend's own commands first run under our scheduler, which fills ccache. The backend
then runs whole, finds each file in the cache, and links and packs the wheel. Behind the
launcher, that run may turn up more files, such as those that a compiled tool writes.
"""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from blackwheel.build import compiling
from blackwheel.build.backend import Backend
from blackwheel.build.graph import Graph
from blackwheel.build.recorder import Recorder
from blackwheel.build.stages.base import Stage
from blackwheel.build.stages.patch import Patching
from blackwheel.system.console import counted, say

_ROUNDS = 4


@dataclass(frozen=True)
class Compile(Stage):
    """`toolchain` is its digest, and `needs` are the packages that the backend imports."""

    patching: Patching
    backend: Backend
    toolchain: str
    needs: tuple["Compile", ...]

    def finish(self, graph: Graph, machines: compiling.Machines, recorder: Recorder) -> Path:
        """The wheel, once the graph's files are in the cache."""
        rounds = itertools.count(1)
        while True:
            result = self._run_backend(graph, recorder.log, last=next(rounds) == _ROUNDS)
            if isinstance(result, Path):
                return result
            graph = result
            compiling.fill_cache([(self.backend, graph)], machines, recorder)

    def _run_backend(self, graph: Graph, log: Path, *, last: bool) -> Graph | Path:
        stats = compiling.stats_folder(self.backend) / "all"
        result: Graph | Path
        if self.backend.launcher:
            self.patching.run(self.backend.source)  # without the empty objects
            result = self.backend.trial(log, {"CCACHE_STATSLOG": str(stats)}, last=last)
        else:
            result = self.backend.build_wheel(log, {"CCACHE_STATSLOG": str(stats)})
        # The log has a `# SOURCE` line before each result. CMake's own probes do not count.
        sources = {Path(step.source).name for step in graph.steps}
        missed = re.findall(r"(?m)^# (.*)\ncache_miss$", "\n".join(compiling.cache_results(stats)))
        if again := sum(Path(source).name in sources for source in missed):
            count, name = counted(again, "file"), self.backend.name
            say(f"compile: {name}: the backend compiled {count} that the cache did not hold")
        return result
