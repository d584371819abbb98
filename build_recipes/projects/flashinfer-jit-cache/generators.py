"""Modules that FlashInfer's own generators do not make under the name that its runtime asks for."""

from typing import Any


def attention_sink(dtype_q: Any, dtype_kv: Any, head_dim: int, use_sliding_window: bool) -> Any:
    from flashinfer import BatchAttentionWithAttentionSinkWrapper
    from flashinfer.jit import gen_customize_batch_prefill_module

    window = 0 if use_sliding_window else -1
    backend, args, more = BatchAttentionWithAttentionSinkWrapper._sink_jit_args(
        None, "fa2", dtype_q, dtype_kv, head_dim, head_dim, window, "NONE", False, False
    )
    return gen_customize_batch_prefill_module(backend, *args, **more)
