"""Asks an installed environment, such as the serving image's, about every model of a list.

    python tests/hardware/every_model.py ENV build_recipes/models/serving.txt 12.0

It needs no GPU. It prints each model that lacks a module, a kernel or a C compiler, and then
exits 1.
"""

import shutil
import sys
from pathlib import Path

from blackwheel.cuda.arch import parse_gpu
from blackwheel.serving import lists, probe
from blackwheel.serving.runtime import interpreter


def lacks(answer):
    found = [name for name, module in answer.modules.items() if not module.installed]
    found += [f"{len(keys)} of {name}" for name, keys in answer.kernels.items() if keys]
    found += ["a C compiler"] * answer.lacks_c_compiler + list(answer.nvcc_users)
    return found + ([answer.failure.message] if answer.failure else [])


def main(environment, models, gpu):
    print("compilers on PATH:", list(filter(shutil.which, ("cc", "gcc", "g++", "clang", "nvcc"))))
    lines, gaps = lists.read_list(models), 0
    for group in probe.by_settings(lines):
        answers = probe._ask(interpreter(environment), gpu, None, group, ours=False)
        for line, found in zip(group, map(lacks, answers), strict=True):
            gaps += bool(found)
            if found:
                print(f"{line.text}: {', '.join(found)}", flush=True)
    print(f"{len(lines) - gaps} of {len(lines)} lack nothing")
    return bool(gaps)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), parse_gpu(sys.argv[3])))
