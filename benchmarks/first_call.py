"""On a GPU: the sample's matmul through the driver's JIT, against the same PTX retargeted.

    python benchmarks/first_call.py PTX_WHEEL RETARGETED_WHEEL

It needs only the standard library. Each round is a new process with an empty JIT cache.
"""

import ctypes
import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from array import array

SIZE, ROUNDS, CALLS = 2048, 7, 20


def one_round(path: str) -> None:
    library = ctypes.CDLL(path)
    numbers = random.Random(0)
    given = array("f", (numbers.random() for _ in range(2 * SIZE * SIZE)))
    result = array("f", bytes(4 * SIZE * SIZE))
    pointers = [ctypes.c_void_p(each.buffer_info()[0]) for each in (given, result)]

    def timed(kernel: str, size: int) -> float:
        start = time.perf_counter()
        if error := library[kernel](*pointers, size):
            sys.exit(f"CUDA error {error}")
        return (time.perf_counter() - start) * 1000

    timed("square", 1)  # native in both wheels; it pays for the CUDA context
    first = timed("matmul", 16)
    steady = statistics.median(timed("matmul", SIZE) for _ in range(CALLS))
    print(json.dumps([first, steady, hashlib.sha256(result).hexdigest()]))


def main(*wheels: str) -> None:
    rounds: list[list[tuple[float, float, str]]] = [[], []]
    for _ in range(ROUNDS):
        for wheel, results in zip(wheels, rounds, strict=True):
            with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
                path = archive.extract("blackwheel_sample/libkernels.so", folder)
                env = os.environ | {"CUDA_CACHE_PATH": folder}
                output = subprocess.check_output([sys.executable, __file__, path], env=env)
                results.append(json.loads(output))
    for column, name in enumerate(("first call", "steady call")):
        jit, native = (statistics.median(row[column] for row in rows) for rows in rounds)
        print(f"{name}: JIT {jit:.2f} ms, retargeted {native:.2f} ms, ratio {jit / native:.2f}")
    if len({row[2] for rows in rounds for row in rows}) != 1:
        sys.exit("the results differ")
    print("the results are equal, bit for bit")


if __name__ == "__main__":
    (one_round if len(sys.argv) == 2 else main)(*sys.argv[1:])
