"""The audit of vLLM 0.15.1 against unzip and cuobjdump, and on ten times the input."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean, median

from benchmarks.measure import BLACKWHEEL, Cost, Line, measure
from blackwheel.audit import crosscheck
from blackwheel.net import pypi
from blackwheel.wheels import repack
from blackwheel.wheels.archive import Wheel

PIN = ("vllm", "0.15.1", "d3810299d331fc1031c8a2a9886f1f0e0cc2f14ddad284d337174324b1c83e92")
ROUNDS = 7
MOST_MIB = 200
BASELINE = 'unzip -q "$1" -d "$2" && find "$2" -name "*.so" -exec "$3" -lelf -lptx {} ";" 2>&1'


def _audit(wheel: Path) -> Cost:
    return measure(*BLACKWHEEL, "audit", wheel, "--gpu", "sm_120", statuses=(1,))


def _tenfold(wheel: Path, folder: Path) -> Path:
    with Wheel(wheel) as source:
        names = [name for name in source.members if not name.startswith(source.dist_info)]
        copies = {f"{n}/{name}": repack.Copied(source, name) for n in range(9) for name in names}
        return repack.rewrite(source, folder, copies)


def _scaled(name: str, large: Path, wheel: Path) -> Iterator[Line]:
    """Hold ten times the input against the wheel's runs just before and after it.

    A shared machine's speed drifts by a fifth within minutes, which is more than the margin.
    """
    ratios, memory = [], 0.0
    before = [_audit(wheel).wall for _ in range(3)]
    for _ in range(3):  # the first may have to read it from the disk
        cost = _audit(large)
        after = [_audit(wheel).wall for _ in range(3)]
        ratios.append(cost.wall / mean(before + after))
        before, memory = after, max(memory, cost.mib)
    yield f"{name}: {median(ratios):.1f} times as long", median(ratios) <= 10
    yield f"{name}: {memory:.0f} MiB", memory <= MOST_MIB


def run(folder: Path) -> Iterator[Line]:
    wheel, cuobjdump = pypi.fetch_pinned(*PIN), crosscheck.install()
    theirs, ours = [], []
    for _ in range(ROUNDS):
        theirs.append(measure("sh", "-c", BASELINE, "sh", wheel, folder / "unzipped", cuobjdump))
        shutil.rmtree(folder / "unzipped")
        os.sync()  # so that neither pays for the other's writes
        ours.append(_audit(wheel))
    baseline, one = (sorted(costs)[ROUNDS // 2] for costs in (theirs, ours))
    speed, memory = baseline.wall / one.wall, max(cost.mib for cost in ours)
    yield f"audit {one.wall:.2f} s, baseline {baseline.wall:.2f} s: {speed:.1f} times", speed >= 5
    yield f"audit memory {memory:.0f} MiB", memory <= MOST_MIB

    (folder / "ten").mkdir()
    for number in range(10):
        (folder / "ten" / f"{number}-{wheel.name}").symlink_to(wheel)
    yield from _scaled("ten wheels", folder / "ten", wheel)

    # In another process, because a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        large = pool.submit(_tenfold, wheel, folder).result()
    os.sync()
    yield from _scaled("a tenfold wheel", large, wheel)
    large.unlink()
