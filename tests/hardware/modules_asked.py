"""Holds check-model against the real engine, on a Hopper card that says it is a 12.0.

    blackwheel check-model "MODEL ARGUMENTS" --gpu sm_120 --json > expected.json
    python tests/hardware/modules_asked.py expected.json MODEL ARGUMENTS

It shares no code with check-model. The weights are random, and FlashInfer's modules, Marlin and the
FP4 kernels do nothing, so the tokens mean nothing. Triton is told the truth.
"""

import json
import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

os.environ |= {"FLASHINFER_CUDA_ARCH_LIST": "12.0f", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_USE_DEEP_GEMM": "0"}

import torch
import torch.utils._device
import triton

real_capability, real_properties = (
    torch.cuda.get_device_capability,
    torch.cuda.get_device_properties,
)


class Properties:
    major, minor = 12, 0

    def __getattr__(self, name):
        return getattr(real_properties(0), name)


def is_deceived():
    return sys._getframe(2).f_globals.get("__name__", "").startswith(("vllm", "flashinfer"))


torch.cuda.get_device_capability = lambda d=None: (12, 0) if is_deceived() else real_capability(d)
torch.cuda.get_device_properties = lambda d=None: (
    Properties() if is_deceived() else real_properties(d)
)


def zeroed(tensor):
    if tensor.is_cuda:
        tensor.untyped_storage().fill_(0)
    return tensor


def repacked(weight, size_k, size_n, bits):
    return weight.new_zeros(size_k // 16, size_n * bits // 2)


def main(expected, arguments):
    from vllm.platforms import current_platform
    from vllm.platforms.interface import DeviceCapability

    type(current_platform).get_device_capability = classmethod(
        lambda cls, device_id=0: DeviceCapability(12, 0)
    )
    from flashinfer.jit import core
    from vllm import EngineArgs, LLMEngine, SamplingParams, _custom_ops
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    asked = set()

    def load(spec):
        asked.add(spec.name)
        module = MagicMock()
        module.plan.return_value = [0] * 20
        return module

    core.JitSpecNvcc.build_and_load = load
    # What they should have written must not be NaN, or a token outside the vocabulary.
    torch.utils._device._device_constructors()  # lists the real ones, once
    empty, empty_like = torch.empty, torch.empty_like
    torch.empty = lambda *args, **more: zeroed(empty(*args, **more))
    torch.empty_like = lambda *args, **more: zeroed(empty_like(*args, **more))
    # Tuning Mamba-2's Triton kernels takes minutes.
    triton.runtime.Autotuner.prune_configs = lambda self, arguments: self.configs[:1]
    # A wheel for Hopper has no code for FP4. One for 12.0 has, and says so.
    torch.ops._C.cutlass_scaled_mm_supports_fp4 = lambda capability: True
    library = torch.library.Library("_C", "IMPL")
    library.impl("scaled_fp4_quant.out", lambda *_, **__: None, "CUDA", allow_override=True)
    library.impl("silu_and_mul_nvfp4_quant", lambda *_, **__: None, "CUDA", allow_override=True)
    _custom_ops.moe_wna16_marlin_gemm = lambda _, output, *args, **more: output.zero_()
    library.impl("gptq_marlin_repack", repacked, "CUDA", allow_override=True)

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    small = "--load-format dummy --skip-tokenizer-init --max-model-len 1024 --max-num-seqs 8"
    small += " --gpu-memory-utilization 0.2"
    parsed = parser.parse_args(["--model", *arguments, *small.split()])
    engine = LLMEngine.from_engine_args(EngineArgs.from_cli_args(parsed))
    for number, length in enumerate((7, 300)):
        sampling = SamplingParams(max_tokens=8, top_k=20, top_p=0.9, temperature=0.7 * number)
        engine.add_request(str(number), {"prompt_token_ids": list(range(3, 3 + length))}, sampling)
    while engine.has_unfinished_requests():
        engine.step()

    wanted = {each["name"] for each in json.loads(expected.read_text())["modules"]}
    print(f"RESULT {arguments}: the engine asked for {len(asked)}, check-model for {len(wanted)}")
    print("RESULT only the engine:", sorted(asked - wanted), "only ours:", sorted(wanted - asked))
    sys.stdout.flush()
    os._exit(asked != wanted)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
