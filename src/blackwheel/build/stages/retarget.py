"""The retarget stage: machine code for the units that reach the target only as PTX."""

from dataclasses import dataclass, field
from pathlib import Path

from blackwheel.build.stages.base import Limits, Stage
from blackwheel.cuda.arch import Arch
from blackwheel.net.programs import Program
from blackwheel.retarget.wheel import Result, Settings, retarget_wheel
from blackwheel.system.console import say


@dataclass(frozen=True)
class Retarget(Stage):
    runs_our_code = True

    gpus: tuple[Arch, ...]
    ptxas: tuple[Program, ...]
    limits: Limits = field(compare=False)

    def run(self, wheel: Path, out: Path, log: Path) -> Result:
        settings = Settings(self.gpus, self.limits.jobs, self.limits.memory, log=log)
        result = retarget_wheel(wheel, out, settings, relabel=False)
        for name, reason in result.refused.items():
            say(f"retarget: {name} was not changed: {reason}")
        return result
