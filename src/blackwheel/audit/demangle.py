"""Readable kernel names, from the system's C++ runtime."""

import ctypes
import functools

from blackwheel.cuda.kernels import scopes


@functools.cache
def _runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def demangle(name: str) -> str:
    """The runtime refuses very long names, such as CUTLASS's. They lose their arguments."""
    if not name.startswith("_Z"):
        return name
    if runtime := _runtime():
        function = runtime["__cxa_demangle"]
        function.restype = ctypes.c_void_p
        if address := function(name.encode(), None, None, None):
            text = ctypes.string_at(address).decode(errors="replace")
            runtime.free(ctypes.c_void_p(address))
            return text
    return "::".join(scopes(name)) + "<...>"
