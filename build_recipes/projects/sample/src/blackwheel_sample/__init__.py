"""Three small CUDA kernels. Importing this needs no GPU; calling them does."""

import ctypes
import math
from array import array
from collections.abc import Sequence
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name("libkernels.so")))
_library.describe.restype = ctypes.c_char_p


def _call(name: str, values: Sequence[float], size: int, count: int) -> list[float]:
    given, result = array("f", values), array("f", bytes(4 * count))
    pointers = [ctypes.c_void_p(each.buffer_info()[0]) for each in (given, result)]
    if error := _library[name](*pointers, size):
        raise RuntimeError(f"CUDA error {error}: {_library.describe(error).decode()}")
    return result.tolist()


def square(values: Sequence[float]) -> list[float]:
    return _call("square", values, len(values), len(values))


def matmul(left: Sequence[float], right: Sequence[float]) -> list[float]:
    """The product of two square matrices, each given row by row."""
    size = math.isqrt(len(left))
    if not size * size == len(left) == len(right):
        raise ValueError("both matrices must be square and of one size")
    return _call("matmul", [*left, *right], size, len(left))


def has_fp4() -> bool:
    return hasattr(_library, "to_fp4")


def to_fp4(values: Sequence[float]) -> list[int]:
    """Each value's E2M1 bits."""
    return [int(bits) for bits in _call("to_fp4", values, len(values), len(values))]
