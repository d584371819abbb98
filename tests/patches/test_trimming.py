"""What the jit cache leaves out of its modules, held against the real sources."""

import re
import runpy
from types import SimpleNamespace

import pytest

from blackwheel.system.home import shipped

TRIMMING = runpy.run_path(shipped("build_recipes") / "projects/flashinfer-jit-cache/trimming.py")


@pytest.fixture(scope="module")
def recipe():
    return "vllm-0.35"


def stand_ins(name, sources, folder):
    result = TRIMMING["trimmed"](SimpleNamespace(name=name, sources=sources), folder)
    gone = [source for source in sources if source not in result]
    return gone, "".join(path.read_text() for path in result if path not in sources)


def test_vllm_calls_nothing_that_is_left_out(vllm, flashinfer):
    assert flashinfer.plan.package.version in TRIMMING["VERSIONS"]
    calls = re.compile(rb"group_gemm_\w+_nt_groupwise|use_packed_weights")
    assert [p for p in vllm.root.glob("vllm/**/*.py") if calls.search(p.read_bytes())] == []


def test_each_function_that_goes_has_a_stand_in(flashinfer, tmp_path):
    sources = sorted(flashinfer.root.glob("csrc/*gemm*sm120*.cu"))
    gone, text = stand_ins("gemm_sm120", sources, tmp_path)
    binding = next(path for path in gone if path.name == "group_gemm_sm120_binding.cu")
    exported = re.findall(r"EXPORT_TYPED_FUNC\((\w+)", binding.read_text())
    assert sorted(exported) == sorted(re.findall(r"__tvm_ffi_(\w+)", text)) != []


def test_each_runner_that_goes_is_one_that_vllm_cannot_make(flashinfer, tmp_path):
    sources = sorted(flashinfer.root.glob("csrc/nv_internal/**/moe_gemm_kernels_*.cu"))
    gone, text = stand_ins("fused_moe_120", sources, tmp_path)
    runners = re.compile(r"MoeGemmRunner<([^>]+)>")
    made = [types for source in gone for types in runners.findall(source.read_text())]
    assert (len(made), made) == (5, runners.findall(text))

    (binding,) = flashinfer.root.glob("csrc/fused_moe/cutlass_backend/*_binding.cu")
    usual, _, packed = binding.read_text().partition("    if (isInt4Quant()) {")
    assert not re.search(r"CutlassMoeFCRunner<(float|\w+, (uint8_t|cutlass::uint4b_t))", usual)
    assert re.search(r"isInt4Quant\(\) const \{[^}]*&& mUsePackedWeights", packed)
