"""Names the attention backends, linear kernels and MoE kernels that vLLM chose for a model."""

from collections.abc import Iterator
from typing import Any


def _holders(method: Any, layer: Any) -> Iterator[Any]:
    for owner in (method, getattr(layer, "scheme", None)):
        for value in getattr(owner, "__dict__", {}).values():
            yield value
            yield from getattr(value, "__dict__", {}).values() if _is_ours(value) else ()


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("vllm.")


def _attention(layer: Any) -> str:
    backend = layer.get_attn_backend()
    try:
        name = str(backend.get_name())
    except NotImplementedError:
        name = backend.__name__
    version = getattr(getattr(layer, "impl", None), "vllm_flash_attn_version", None)
    return f"{name} {version}" if version and name == "FLASH_ATTN" else name


def _linear(layer: Any) -> str:
    method = layer.quant_method
    names = [type(each).__name__ for each in _holders(method, layer)]
    return next((name for name in names if name.endswith("Kernel")), type(method).__name__)


def _moe(method: Any) -> str:
    kernel = getattr(method, "moe_kernel", None) or getattr(method, "kernel", None)
    return type(getattr(kernel, "fused_experts", method)).__name__


def chosen(model: Any) -> dict[str, list[str]]:
    from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
    from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase
    from vllm.model_executor.layers.linear import LinearBase

    found: dict[str, set[str]] = {"attention": set(), "linear": set(), "moe": set()}
    for layer in model.modules():
        method = getattr(layer, "quant_method", None)
        if isinstance(layer, AttentionLayerBase):
            found["attention"].add(_attention(layer))
        elif isinstance(method, FusedMoEMethodBase):
            found["moe"].add(_moe(method))
        elif isinstance(layer, LinearBase):
            found["linear"].add(_linear(layer))
    return {kind: sorted(names) for kind, names in found.items()}
