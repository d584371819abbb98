"""Compiles a module's similar files as one, since they share their headers and templates."""

import os
import re
from pathlib import Path
from typing import Any

# A module's files whose names match a pattern become the file beside it.
# GEMMs are joined only across their types: one tile already takes over 6 GiB.
_GROUPS = {
    r"batch_prefill(_(paged|ragged)_kernel_mask_\d)?": "batch_prefill",
    r"batch_decode(_kernel|_jit_binding)?": "batch_decode",
    r"mha|xqa_wrapper|flashinfer_xqa_binding": "xqa",
    r"(fp4_gemm_cutlass|mxfp8_gemm_cutlass_sm120)_(?:__nv_bfloat16|half)(_\d+_\d+_\d+)": r"\1\2",
    r"(\w*gemm\w*_groupwise)(?:_e\dm\d)?_b?f16(_major\w+)?_sm120": r"\1\2",
    r"\w+_binding": r"\g<0>",
}
# TVM FFI forces the error message of each argument into its caller, and GCC then spends most of a
# binding's time on those. Host code only: no kernel uses this macro. The header that defines it is
# private, and its name differs between releases; under a third name the build is only slower.
_FREE_INLINING = (
    "#if __has_include(<tvm/ffi/base_details.h>)",
    "#include <tvm/ffi/base_details.h>",
    "#elif __has_include(<tvm/ffi/base_detail.h>)",
    "#include <tvm/ffi/base_detail.h>",
    "#endif",
    "#ifdef TVM_FFI_INLINE",
    "#undef TVM_FFI_INLINE",
    "#define TVM_FFI_INLINE inline",
    "#endif",
)


def _group(source: Path) -> str | None:
    for pattern, name in _GROUPS.items():
        if source.suffix == ".cu" and (match := re.fullmatch(pattern, source.stem)):
            return match.expand(name)
    return None


def _text(sources: list[Path], folder: Path) -> str:
    # Relative paths keep the cache directory out of the binary, and out of the cache's key.
    first, *others = (os.path.relpath(source, folder) for source in sources)
    has_binding = any(source.stem.endswith("_binding") for source in sources)
    lines = [*(_FREE_INLINING if has_binding else ()), f'#include "{first}"']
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
