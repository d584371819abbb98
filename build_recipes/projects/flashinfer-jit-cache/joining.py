"""Compiles a module's similar files as one, since they share their headers and templates."""

import os
import re
from pathlib import Path
from typing import Any

# A module's files whose names match one pattern, with the same captures, become one file.
# GEMMs are joined only across their types, because the audit looks for stubs unit by unit.
_PATTERNS = (
    r"(batch_prefill)(?:_(?:paged|ragged)_kernel_mask_\d)?",
    r"(batch_decode)(?:_kernel|_jit_binding)?",
    r"(fp4_gemm_cutlass|mxfp8_gemm_cutlass_sm120)_(?:__nv_bfloat16|half)_(\d+_\d+_\d+)",
    r"(\w*gemm\w*_groupwise)_(?:e\dm\d_)?b?f16_(?:(major\w+)_)?sm120",
)


def _group(source: Path) -> str | None:
    for pattern in _PATTERNS:
        if source.suffix == ".cu" and (match := re.fullmatch(pattern, source.stem)):
            return "_".join(filter(None, match.groups()))
    return None


def _text(sources: list[Path], folder: Path) -> str:
    # Relative paths keep the home out of the binary, and out of the cache's key.
    first, *others = (os.path.relpath(source, folder) for source in sources)
    lines = [f'#include "{first}"']
    for number, source in enumerate(others):
        # Each prefill file defines this constant, for its own mask.
        lines += [
            f"#define use_custom_mask use_custom_mask_{number}",
            f'#include "{source}"',
            "#undef use_custom_mask",
        ]
    return "\n".join(lines) + "\n"


def joined(spec: Any, folder: Path) -> list[Path]:
    """The module's sources, with each group replaced by one file in `folder`."""
    own_flags = getattr(spec, "extra_cuda_cflags_by_source", None) or {}
    groups: dict[str, list[Path]] = {}
    result = []
    for source in map(Path, spec.sources):
        if source not in own_flags and (name := _group(source)):
            groups.setdefault(name, []).append(source)
        else:
            result.append(source)
    for name, sources in groups.items():
        folder.mkdir(parents=True, exist_ok=True)
        result.append(folder / f"{name}.cu")
        result[-1].write_text(_text(sources, folder))
    return result
