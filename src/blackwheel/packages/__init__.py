"""What Blackwheel knows of particular packages, a folder for each. General code asks here."""

import re
from pathlib import Path

from blackwheel.packages import flashinfer, vllm

# The server that answers for a model, and the library whose modules are compiled for it.
engine, kernel_library = vllm, flashinfer
# The projects that install together to serve a model. `requirements.txt` is for them.
SERVING_STACK = (engine.PROJECT, kernel_library.PROJECT, kernel_library.CACHE_PROJECT)
# The variables that tell builds their archs, each with its separator.
ARCH_VARIABLES = {"TORCH_CUDA_ARCH_LIST": ";", **kernel_library.ARCH_VARIABLES}
# The packages that a wheel's libraries expect to have been imported before they load.
RUNTIMES = ("torch", "tvm_ffi")
LOG_RULES = sorted(Path(__file__).parent.glob("*/log_rules.toml"))


def data_file(project: str, name: str) -> Path | None:
    """A file in the folder of a project, whose name is given in its normal form."""
    shared = kernel_library.CACHE_PROJECT if name == "policy.toml" else kernel_library.PROJECT
    folder = kernel_library.MODULE if project == shared else project
    path = Path(__file__).parent / folder.replace("-", "_") / name
    return path if re.fullmatch(r"[a-z0-9-]+", project) and path.is_file() else None
