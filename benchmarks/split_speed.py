"""python split_speed.py DIR: on Hopper, compares the two builds that split_units.py wrote there.

It needs only torch. Each build runs in processes of its own, in turns.
"""

import hashlib
import json
import os
import statistics
import subprocess
import sys
from functools import partial

import torch

ROUNDS, CALLS = 3, 50
UINT4B8 = 1125899907892224


def call(operator, **given):
    """Optional arguments differ between releases, and are left empty."""
    return operator(*(given.get(each.name) for each in operator.default._schema.arguments))


def cases():
    def random(*shape, dtype):
        return torch.randn(*shape, dtype=dtype, device="cuda")

    torch.manual_seed(0)
    size, cores = 4096, torch.cuda.get_device_properties(0).multi_processor_count
    weights = torch.randint(-(2**31), 2**31, (size // 16, size * 2), dtype=torch.int32).cuda()
    fixed = {"b_q_weight": weights, "b_scales": random(size // 128, size, dtype=torch.half) / 99}
    fixed |= {"workspace": torch.zeros(cores * 4, dtype=torch.int32).cuda(), "b_type_id": UINT4B8}
    fixed |= {"size_n": size, "size_k": size, "use_atomic_add": False, "use_fp32_reduce": True}
    fixed |= {"b_q_type": UINT4B8, "is_zp_float": False}
    for rows in (16, 1024):
        given = fixed | {"a": random(rows, size, dtype=torch.half), "size_m": rows}
        yield f"Marlin, {rows} rows", partial(call, torch.ops._C.marlin_gemm, **given)
    given = {name: random(size, 32, 128, dtype=torch.bfloat16) for name in "qkv"}
    bounds = torch.tensor([0, size], dtype=torch.int32).cuda()
    given |= {"cu_seqlens_q": bounds, "cu_seqlens_k": bounds, "softmax_scale": 128**-0.5}
    given |= {"max_seqlen_q": size, "max_seqlen_k": size, "is_causal": True, "softcap": 0.0}
    given |= {"window_size_left": -1, "window_size_right": -1, "p_dropout": 0.0, "num_splits": 0}
    given |= {"zero_tensors": False, "return_softmax": False}
    yield "FlashAttention 2", lambda: call(torch.ops._vllm_fa2_C.varlen_fwd, **given)[0]


def measure(function):
    """The result's hash, and the median microseconds of a call within a CUDA graph."""
    result, graph, times = function(), torch.cuda.CUDAGraph(), []
    assert result.isfinite().all() and result.any()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            function()
    for _ in range(21):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / CALLS)
    digest = hashlib.sha256(result.view(torch.uint8).cpu().numpy()).hexdigest()
    return digest, statistics.median(times)


if len(sys.argv) > 2:
    for name in ("marlin", "attention"):
        torch.ops.load_library(f"{sys.argv[1]}/{sys.argv[2]}/{name}.so")
    print(json.dumps({name: measure(function) for name, function in cases()}))
    sys.exit(0)

runs = {"plain": [], "split": []}
for way in list(runs) * ROUNDS:
    env = os.environ | {"CUDA_DISABLE_PTX_JIT": "1"}
    runs[way].append(json.loads(subprocess.check_output([sys.executable, *sys.argv, way], env=env)))
missed = False
for name in runs["plain"][0]:
    is_equal = len({run[name][0] for own in runs.values() for run in own}) == 1
    plain, split = (statistics.median(run[name][1] for run in own) for own in runs.values())
    print(f"{name}: equal {is_equal}, {split:.1f} us against {plain:.1f}: {split / plain:.3f}")
    missed |= not is_equal or split > 1.02 * plain
sys.exit(missed)
