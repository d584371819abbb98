"""Tells FlashInfer where its compiled modules are.

The package is its own provider, so the two versions that FlashInfer compares cannot differ.
"""

import json
from pathlib import Path
from types import SimpleNamespace

_CONTENTS = json.loads(Path(__file__).with_name("contents.json").read_text())
__version__: str = _CONTENTS["version"]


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
