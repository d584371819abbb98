"""The checks of single operators. They are apart from the rest, which builds depend on."""

from blackwheel.packages.vllm import checks

__all__ = ["checks"]
