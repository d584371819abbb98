"""Retargeting against the CPU time of its own ptxas calls, cold and repeated.

The input is a wheel of one real library: Marlin MoE of vLLM 0.35.0 for aarch64.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import BLACKWHEEL, Line, measure
from blackwheel.audit import crosscheck
from blackwheel.cuda.arch import Arch
from blackwheel.net import programs, pypi
from blackwheel.retarget import command
from blackwheel.retarget.wheel import Settings
from blackwheel.system import machine
from blackwheel.system.home import home
from blackwheel.wheels import repack
from blackwheel.wheels.archive import Wheel

PIN = ("vllm", "0.35.0", "c83a6cbd23f42e80015d7952c68addc8c4d5605fe13f8374c48d927024ddfe4c")
LIBRARY = "vllm/_moe_C_stable_libtorch.abi3.so"


def run(folder: Path) -> Iterator[Line]:
    with Wheel(pypi.fetch_pinned(*PIN)) as whole:
        others = [n for n in whole.members if n != LIBRARY and not n.startswith(whole.dist_info)]
        wheel = repack.rewrite(whole, folder, dict.fromkeys(others))
    crosscheck.install()
    next(each for each in programs.versions("ptxas") if each.cuda == (13, 2)).install()
    (folder / "tools").symlink_to(home() / "tools")
    usual = os.environ.copy()
    os.environ["BLACKWHEEL_HOME"] = str(folder)
    try:
        start = time.perf_counter()
        done = command.retarget(str(wheel), None, folder / "cold", Settings([Arch(12, 1)]), None)
        wall = time.perf_counter() - start
        # The wheel lacks vLLM's other kernel groups, so its audit says no.
        argv = ("retarget", wheel, "--gpu", "sm_121", "--out", folder / "repeat")
        repeat = measure(*BLACKWHEEL, *argv, statuses=(1,)).wall
    finally:
        os.environ.clear()
        os.environ.update(usual)
    compiled = done.results[0].compiled
    ideal = sum(outcome.cpu for outcome in compiled) / machine.cores()
    facts = f"{len(compiled)} units in {wall:.0f} s, ptxas CPU time / cores {ideal:.0f} s"
    yield f"retarget {facts}: {wall / ideal:.2f} times", wall <= 1.15 * ideal
    yield f"repeat {repeat:.1f} s: {repeat / ideal:.3f} times", repeat < ideal / 10
