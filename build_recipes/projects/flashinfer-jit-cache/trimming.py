"""Leaves out of two 12.x modules the kernels that vLLM cannot reach. A call to one raises an error.

vLLM has no call of FlashInfer's `group_gemm_*` functions. The MoE binding makes no runner for fp32
or int8 weights, and one for int4 only with `use_packed_weights`, which vLLM never passes.
"""

import os
from pathlib import Path
from typing import Any

# The releases of FlashInfer, and the vLLM that pins each, whose source was read for this.
VERSIONS = ("0.7.6.post1",)
_MESSAGE = (
    "is left out of this flashinfer-jit-cache, because vLLM never calls it. "
    "Uninstall that package to have FlashInfer compile the whole module."
)
_GROUP_GEMMS = [f"group_gemm_{kind}_nt_groupwise" for kind in ("fp8", "mxfp4", "nvfp4")]
_MOE_RUNNERS = {
    "fp32_fp32": "float, float, float",
    "fp16_uint8": "half, uint8_t, half",
    "fp16_uint4": "half, cutlass::uint4b_t, half",
    "bf16_uint8": "__nv_bfloat16, uint8_t, __nv_bfloat16",
    "bf16_uint4": "__nv_bfloat16, cutlass::uint4b_t, __nv_bfloat16",
}


def _refusing_functions() -> str:
    return "#include <tvm/ffi/c_api.h>\n" + "".join(
        f'extern "C" TVM_FFI_DLL_EXPORT int __tvm_ffi_{name}'
        "(void*, const TVMFFIAny*, int32_t, TVMFFIAny*) {\n"
        f'  TVMFFIErrorSetRaisedFromCStr("RuntimeError", "{name} {_MESSAGE}");\n'
        "  return -1;\n}\n"
        for name in _GROUP_GEMMS
    )


def _refusing_runner(kind: str, source: Path, folder: Path) -> str:
    """Every kernel of a runner is reached through this one function."""
    types = _MOE_RUNNERS[kind]
    activation, weight, output = types.split(", ")
    header = source.with_name("moe_gemm_template_dispatch.h")
    return (
        f'#include "{os.path.relpath(header, folder)}"\n'
        "namespace tensorrt_llm::kernels::cutlass_kernels {\n"
        "template <> template <typename EpilogueTag>\n"
        f"void MoeGemmRunner<{types}>::dispatchToArch(\n"
        f"    GroupedGemmInput<{activation}, {weight}, {output}, {output}>,\n"
        "    TmaWarpSpecializedGroupedGemmInput) {\n"
        f'  TLLM_THROW("The MoE GEMM for {kind} {_MESSAGE}");\n'
        "}\n}\n"
        f'#include "{os.path.relpath(source, folder)}"\n'
    )


def trimmed(spec: Any, folder: Path) -> list[Path]:
    """The module's sources, with stand-ins written to `folder`."""
    sources = [Path(source) for source in spec.sources]
    written: dict[str, str] = {}
    if spec.name == "gemm_sm120":
        sources = [source for source in sources if not source.name.startswith("group_gemm_")]
        written["left_out.cpp"] = _refusing_functions()
    elif spec.name == "fused_moe_120":
        for source in list(sources):
            if (kind := source.stem.removeprefix("moe_gemm_kernels_")) in _MOE_RUNNERS:
                sources.remove(source)
                written[f"left_out_{kind}.cu"] = _refusing_runner(kind, source, folder)
    for name, text in written.items():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return sources + [folder / name for name in written]
