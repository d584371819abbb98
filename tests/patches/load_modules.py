"""Loads every module of an installed jit cache, as FlashInfer's runtime does, with JIT off.

Run it with the Python of the environment that has the wheels. With no GPU, set
FLASHINFER_CUDA_ARCH_LIST, and put the toolkit's stub on LD_LIBRARY_PATH as libcuda.so.1.
"""

import ctypes
import json
import os
from pathlib import Path

os.environ["FLASHINFER_DISABLE_JIT"] = "1"

import flashinfer_jit_cache
from flashinfer.jit.core import MissingJITCacheError, gen_jit_spec

folder = Path(flashinfer_jit_cache.__file__).parent
names = json.loads((folder / "contents.json").read_text())["modules"]
assert names
for name in names:
    module = gen_jit_spec(name, []).build_and_load()
    library = folder / "jit_cache" / name / f"{name}.so"
    assert str(library) in Path("/proc/self/maps").read_text(), name
    del module
    ctypes.CDLL(library, os.RTLD_NOW)  # FlashInfer binds lazily, which hides a missing symbol

try:
    gen_jit_spec("absent", []).build_and_load()
except MissingJITCacheError:
    print(f"{len(names)} modules load, and an absent one is refused")
else:
    raise SystemExit("JIT is not off")
