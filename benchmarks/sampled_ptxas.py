"""python sampled_ptxas.py RESULT ARGUMENTS...: a `retarget` that compiles only a sample, and stops.

It runs with whichever Blackwheel is on its path. The largest unit stands for itself, and in each
library every tenth of the others, by size, stands for the rest by their bytes of PTX.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from blackwheel.cli.main import main
from blackwheel.retarget import ptxas

compile_all, result = ptxas.compile_all, Path(sys.argv.pop(1))
EVERY = 10
LARGE = 20 << 20


def size(task):
    return task.entry.plain_size


def sampled(tasks, *more):
    libraries = defaultdict(list)
    for task in sorted(tasks, key=size):
        libraries[task.name if size(task) > LARGE else task.name.partition(",")[0]].append(task)
    weights = {}
    for own in libraries.values():
        sample = own[min(EVERY, len(own)) // 2 :: EVERY]
        weights |= {task.name: sum(map(size, own)) / sum(map(size, sample)) for task in sample}
    outcomes, _ = compile_all([task for task in tasks if task.name in weights], *more)
    cpu = sum(each.cpu * weights[each.name] for each in outcomes)
    result.write_text(json.dumps({"cpu": cpu, "units": len(tasks), "sample": len(outcomes)}))
    sys.exit(0)


ptxas.compile_all = sampled
main()
