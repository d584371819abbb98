"""The real checkpoint brings its own config class, which transformers 4 needs."""

try:
    from transformers import NemotronHConfig
except ImportError:
    from vllm.transformers_utils.configs.nemotron_h import NemotronHConfig

__all__ = ["NemotronHConfig"]
