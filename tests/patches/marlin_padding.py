"""Checks the patch marlin-pad-width on a GPU. Run it with the Python that has our vLLM 0.18.

Each layer goes through vLLM's own repacking and the real kernel. The reference is a plain
fp32 product with the dequantized, unpadded weights.
"""

import itertools
import sys
from types import SimpleNamespace

import torch
from vllm.model_executor import parameter
from vllm.model_executor.kernels.linear import MarlinLinearKernel, MPLinearLayerConfig
from vllm.model_executor.layers.quantization.awq_marlin import AWQMarlinLinearMethod
from vllm.model_executor.layers.quantization.utils import marlin_utils_fp4, marlin_utils_fp8
from vllm.model_executor.layers.quantization.utils.quant_utils import awq_pack, pack_cols, pack_rows
from vllm.scalar_type import scalar_types

K, GROUP, HALF = 512, 128, torch.float16
E2M1 = [sign * value for sign in (1, -1) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def set_tensors(layer, **tensors):
    for name, tensor in tensors.items():
        setattr(layer, name, torch.nn.Parameter(tensor, requires_grad=False))


def int4(n, has_zeros):
    values, scales = torch.randint(16, (K, n)), (torch.rand(K // GROUP, n) / 8 + 0.05).to(HALF)
    zeros = torch.randint(16, scales.shape) if has_zeros else torch.full(scales.shape, 8)
    plain = (values - zeros.repeat_interleave(GROUP, 0)) * scales.repeat_interleave(GROUP, 0)
    return values, scales, zeros, plain


def gptq(layer, n, has_zeros=False):
    values, scales, zeros, plain = int4(n, has_zeros)
    kind = scalar_types.uint4 if has_zeros else scalar_types.uint4b8
    config = MPLinearLayerConfig((K, n), (K, n), kind, HALF, GROUP, has_zeros, False)
    assert MarlinLinearKernel.can_implement(config)[0]
    layout = {"input_dim": 0, "output_dim": 1, "weight_loader": None}
    layer.q = parameter.PackedvLLMParameter(
        data=pack_rows(values, 4, K, n), packed_dim=0, packed_factor=8, **layout
    )
    layer.s = parameter.GroupQuantScaleParameter(data=scales, **layout)
    if has_zeros:
        set_tensors(layer, z=pack_cols(zeros, 4, K // GROUP, n).t())
    kernel = MarlinLinearKernel(config, "q", "s", "z" if has_zeros else None)
    kernel.process_weights_after_loading(layer)
    return plain, lambda x: kernel.apply_weights(layer, x, layer.bias)


def zero_points(layer, n):
    return gptq(layer, n, has_zeros=True)


def awq(layer, n):
    values, scales, zeros, plain = int4(n, True)
    config = SimpleNamespace(group_size=GROUP, pack_factor=8, quant_type=scalar_types.uint4)
    method = AWQMarlinLinearMethod(config)
    method.create_weights(layer, K, [n], K, n, HALF)
    layer.qweight.copy_(awq_pack(values, 4, K, n))
    layer.qzeros.copy_(awq_pack(zeros, 4, K // GROUP, n))
    layer.scales.copy_(scales)
    method.process_weights_after_loading(layer)
    return plain, lambda x: method.apply(layer, x, layer.bias)


def fp8(layer, n):
    values, scales = torch.randn(K, n).to(torch.float8_e4m3fn), (torch.rand(n) + 0.5).to(HALF)
    set_tensors(layer, weight=values, weight_scale=scales)
    marlin_utils_fp8.prepare_fp8_layer_for_marlin(layer)
    args = (layer.weight, layer.weight_scale, layer.workspace, n, K, layer.bias)
    return values.float() * scales, lambda x: marlin_utils_fp8.apply_fp8_marlin_linear(x, *args)


def nvfp4(layer, n):
    codes = torch.randint(16, (n, K))
    scales = (torch.rand(n, K // 16) + 0.5).to(torch.float8_e4m3fn)
    packed = (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8)
    set_tensors(layer, weight=packed, weight_scale=scales, weight_global_scale=torch.tensor([0.25]))
    marlin_utils_fp4.prepare_fp4_layer_for_marlin(layer)
    plain = torch.tensor(E2M1)[codes] * scales.float().repeat_interleave(16, 1) * 0.25
    args = (layer.weight, layer.weight_scale, layer.weight_global_scale, layer.workspace, n, K)
    return plain.t(), lambda x: marlin_utils_fp4.apply_fp4_marlin_linear(x, *args, layer.bias)


def error(load, n):
    layer, bias, x = torch.nn.Module(), torch.randn(n).to(HALF), torch.randn(2, 7, K).to(HALF)
    layer.input_size_per_partition, layer.output_size_per_partition = K, n
    layer.params_dtype = layer.orig_dtype = HALF
    set_tensors(layer, bias=bias.clone())
    plain, run = load(layer, n)
    found, expected = run(x), x.float() @ plain.float() + bias
    assert found.shape == expected.shape
    assert found.is_contiguous()
    return ((found - expected).norm() / expected.norm()).item()


if __name__ == "__main__":
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    parameter.get_tensor_model_parallel_rank = lambda: 0
    parameter.get_tensor_model_parallel_world_size = lambda: 1
    errors = []
    for load, n in itertools.product((gptq, zero_points, awq, fp8, nvfp4), (32, 48, 96, 128)):
        errors.append(error(load, n))
        print(f"{load.__name__:12}{n:4}  relative error {errors[-1]:.1e}")
    sys.exit(not all(each < 2e-3 for each in errors))
