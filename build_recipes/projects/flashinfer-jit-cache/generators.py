"""Where FlashInfer's own generators do not make just what vLLM asks for."""

from typing import Any


def batch_attention(**args: Any) -> list[Any]:
    """0.6.x also makes modules for a single request, which vLLM never calls."""
    from flashinfer.aot import gen_fa2

    return [spec for spec in gen_fa2(**args) if spec.name.startswith("batch_")]


def attention_sink(dtype_q: Any, dtype_kv: Any, head_dim: int, use_sliding_window: bool) -> Any:
    """FlashInfer's generator gives this module a name that its runtime never looks up."""
    from flashinfer import BatchAttentionWithAttentionSinkWrapper
    from flashinfer.jit import gen_customize_batch_prefill_module

    window = 0 if use_sliding_window else -1
    backend, args, more = BatchAttentionWithAttentionSinkWrapper._sink_jit_args(
        None, "fa2", dtype_q, dtype_kv, head_dim, head_dim, window, "NONE", False, False
    )
    return gen_customize_batch_prefill_module(backend, *args, **more)
