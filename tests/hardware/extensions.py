"""Compares causal-conv1d and torch-scatter with their reference functions, on this machine's GPU.

Install wheels from `blackwheel build NAME --arch ARCH --python ENV` first, and run it with
CUDA_DISABLE_PTX_JIT=1.
"""

import os

import torch
import torch_scatter
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from causal_conv1d.causal_conv1d_interface import causal_conv1d_ref, causal_conv1d_update_ref

assert os.environ["CUDA_DISABLE_PTX_JIT"] == "1"
print(torch.cuda.get_device_name(), torch.__version__)
torch.manual_seed(0)


def compare(name, found, expected, tolerance):
    error = (found.cpu().float() - expected.float()).abs().max() / expected.abs().max()
    print(f"{name}: {error:.1e}")
    assert error <= tolerance, name


# The references run on the CPU, so that no GPU library is part of the answer.
for dtype, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 2e-2)):
    given = [torch.randn(size).to(dtype) for size in ((2, 64, 128), (64, 4), (64,))]
    ours = [each.cuda().requires_grad_() for each in given]
    theirs = [each.float().clone().requires_grad_() for each in given]
    found = causal_conv1d_fn(*ours, activation="silu")
    expected = causal_conv1d_ref(*theirs, activation="silu")
    compare(f"conv forward, {dtype}", found, expected, tolerance)
    found.sum().backward()
    expected.sum().backward()
    for name, one, other in zip(("x", "weight", "bias"), ours, theirs, strict=True):
        compare(f"conv gradient of {name}, {dtype}", one.grad, other.grad, tolerance)

step = [torch.randn(size) for size in ((2, 64), (2, 64, 4), (64, 4))]
found = causal_conv1d_update(*(each.cuda() for each in step))
compare("conv update", found, causal_conv1d_update_ref(*step), 1e-5)

values, index = torch.randn(4096, 8), torch.arange(4096) // 64
starts = torch.arange(0, 4097, 64).cuda()
for kind, reference in {"sum": "sum", "mean": "mean", "min": "amin", "max": "amax"}.items():
    expected = getattr(values.view(64, 64, 8), reference)(dim=1)
    on_gpu = values.cuda(), index.cuda()
    compare(f"scatter {kind}", torch_scatter.scatter(*on_gpu, dim=0, reduce=kind), expected, 1e-5)
    compare(f"coo {kind}", torch_scatter.segment_coo(*on_gpu, reduce=kind), expected, 1e-5)
    compare(
        f"csr {kind}", torch_scatter.segment_csr(on_gpu[0], starts, reduce=kind), expected, 1e-5
    )
