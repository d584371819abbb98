"""Tells FlashInfer where its compiled modules are.

The package is its own provider, so the two versions that FlashInfer compares cannot differ.
"""

import json
import platform
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

_CONTENTS = json.loads(Path(__file__).with_name("contents.json").read_text())
__version__: str = _CONTENTS["version"]
RECIPE: str = _CONTENTS["recipe"]


def build_command() -> str:
    """The command that adds what this server's model needs. It holds no key or token."""
    words, hidden = [], False
    for word in sys.argv[2:] if sys.argv[1:2] == ["serve"] else ["MODEL"]:
        if word.startswith("-"):
            hidden = bool(re.match(r"--[\w-]*(key|token)(=|$)", word))
        words += [] if hidden else [word]
    is_file = "==" not in RECIPE and RECIPE != "WHAT"
    target = ["--arch", _CONTENTS["arch_list"], *["--recipe"] * is_file, RECIPE]
    target += ["--platform", "aarch64"] * (platform.machine() == "aarch64")
    return shlex.join(["blackwheel", "build", *target, "--model", shlex.join(words)])


def get_jit_cache_dir() -> str:
    return str(Path(__file__).with_name("jit_cache"))


def get_jit_cache_providers() -> tuple[SimpleNamespace, ...]:
    provider = SimpleNamespace(
        provider_id="-".join(_CONTENTS["archs"]),
        distribution="flashinfer-jit-cache",
        version=__version__,
        jit_cache_dir=get_jit_cache_dir(),
        cuda_architectures=_CONTENTS["archs"],
        modules=_CONTENTS["modules"],
    )
    return (provider,)
