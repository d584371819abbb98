"""Writes tiny random Qwen3 checkpoints, each with a plain twin that holds the same numbers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

VOCABULARY = 1024
_HIDDEN, _INNER, _HEADS, _KV_HEADS, _HEAD, _LAYERS, _EXPERTS = 512, 1024, 8, 2, 128, 2, 4
_SPREAD = 0.04
_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)

# A linear layer's weight as plain numbers, and its tensors in the checkpoint.
Layer = tuple[Any, dict[str, Any]]


def _plain(outputs: int, inputs: int) -> Layer:
    weight = (torch.randn(outputs, inputs) * _SPREAD).bfloat16()
    return weight, {"weight": weight}


def _awq(outputs: int, inputs: int) -> Layer:
    def packed(values: Any) -> Any:
        nibbles = values.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return (nibbles << torch.arange(0, 32, 4)).sum(-1).to(torch.int32)

    values = torch.randint(0, 16, (inputs // 128, 128, outputs))
    zeros = torch.randint(7, 9, (inputs // 128, outputs))
    scales = ((torch.rand(zeros.shape) + 0.5) * _SPREAD / 4.6).half()
    weight = ((values - zeros[:, None]) * scales[:, None].float()).flatten(0, 1).t()
    return weight, {
        "qweight": packed(values.flatten(0, 1)),
        "qzeros": packed(zeros),
        "scales": scales,
    }


def _nvfp4(outputs: int, inputs: int) -> Layer:
    codes = torch.randint(0, 16, (outputs, inputs))
    scales = ((torch.rand(outputs, inputs // 16) + 0.5) * 64).to(torch.float8_e4m3fn)
    overall = torch.tensor(_SPREAD / 2.9 / 64)
    values = torch.tensor([*_E2M1, *(-value for value in _E2M1)])[codes]
    return values * scales.float().repeat_interleave(16, 1) * overall, {
        "weight": (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8),
        "weight_scale": scales,
        "weight_scale_2": overall,
        "input_scale": torch.tensor(32 / (6 * 448)),  # for activations of up to 32
    }


@dataclass(frozen=True)
class Kind:
    tolerance: float
    """For the mean error of the likeliest tokens' log probabilities. Garbage is off by over 2."""
    linear: Callable[[int, int], Layer] = _plain
    dtype: str = "bfloat16"
    quantization: dict[str, Any] | None = None
    is_moe: bool = False
    arguments: tuple[str, ...] = ()


_AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
_NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}
KINDS = {
    "plain": Kind(0.05),
    "awq": Kind(0.02, _awq, "float16", _AWQ),
    "fp8-kv": Kind(0.15, arguments=("--kv-cache-dtype", "fp8")),
    "moe": Kind(0.05, _awq, "float16", _AWQ | {"modules_to_not_convert": ["mlp.gate"]}, True),
    # The reference does not round its activations to four bits.
    "nvfp4": Kind(0.4, _nvfp4, quantization=_NVFP4 | {"ignore": ["lm_head"]}),
}


def _config(kind: Kind) -> dict[str, Any]:
    config = {
        "architectures": ["Qwen3MoeForCausalLM" if kind.is_moe else "Qwen3ForCausalLM"],
        "model_type": "qwen3_moe" if kind.is_moe else "qwen3",
        "torch_dtype": kind.dtype,
        "vocab_size": VOCABULARY,
        "hidden_size": _HIDDEN,
        "intermediate_size": _INNER,
        "num_hidden_layers": _LAYERS,
        "num_attention_heads": _HEADS,
        "num_key_value_heads": _KV_HEADS,
        "head_dim": _HEAD,
        "max_position_embeddings": 512,
        "tie_word_embeddings": False,
    }
    moe = {"num_experts": _EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": _INNER}
    return config | moe if kind.is_moe else config


def write(kind: Kind, folder: Path, twin: Path) -> None:
    torch.manual_seed(0)
    shared = {
        "model.embed_tokens.weight": torch.randn(VOCABULARY, _HIDDEN).bfloat16(),
        "model.norm.weight": torch.ones(_HIDDEN),
        "lm_head.weight": _plain(VOCABULARY, _HIDDEN)[0],
    }
    sizes = {}
    for layer in (f"model.layers.{number}" for number in range(_LAYERS)):
        for name in ("input_layernorm", "post_attention_layernorm"):
            shared[f"{layer}.{name}.weight"] = torch.ones(_HIDDEN)
        for name in "qk":
            shared[f"{layer}.self_attn.{name}_norm.weight"] = torch.ones(_HEAD)
        for name, heads in (("q", _HEADS), ("k", _KV_HEADS), ("v", _KV_HEADS)):
            sizes[f"{layer}.self_attn.{name}_proj"] = heads * _HEAD, _HIDDEN
        sizes[f"{layer}.self_attn.o_proj"] = _HIDDEN, _HEADS * _HEAD
        blocks = [f"{layer}.mlp"]
        if kind.is_moe:
            shared[f"{layer}.mlp.gate.weight"] = _plain(_EXPERTS, _HIDDEN)[0]
            blocks = [f"{layer}.mlp.experts.{number}" for number in range(_EXPERTS)]
        for block in blocks:
            sizes[f"{block}.gate_proj"] = sizes[f"{block}.up_proj"] = _INNER, _HIDDEN
            sizes[f"{block}.down_proj"] = _HIDDEN, _INNER

    stored, plain = dict(shared), dict(shared)
    for name, size in sizes.items():
        plain[f"{name}.weight"], tensors = kind.linear(*size)
        stored |= {f"{name}.{part}": tensor for part, tensor in tensors.items()}
    quantized = {"quantization_config": kind.quantization} if kind.quantization else {}
    for place, weights, more in ((folder, stored, quantized), (twin, plain, {})):
        place.mkdir(parents=True, exist_ok=True)
        (place / "config.json").write_text(json.dumps(_config(kind) | more))
        whole = {name: tensor.contiguous() for name, tensor in weights.items()}
        save_file(whole, place / "model.safetensors", {"format": "pt"})
