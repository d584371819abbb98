"""Makes torch act as if it had a GPU, whose tensors have a shape and no contents.

A "cuda" tensor is a meta tensor that names another device. Any number that is read from one is 1.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch
import torch.fx.experimental._config
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode

from . import allocations

GPU, _META = torch.device("cuda", 0), torch.device("meta")
# The GPU as the default device. Its index tells it from a meta device that vLLM names.
_DEFAULT = torch.device("meta", 0)
_aten = torch.ops.aten
_Tensor = torch.Tensor
_ANSWERS = {
    _Tensor.device.__get__: GPU,
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_meta.__get__: False,
    _Tensor.get_device: 0,
    _Tensor.__format__: "1",
    _Tensor.__repr__: "a tensor on the GPU",
}
# Checks of the weights' values take their good branch.
_VERDICTS = {_Tensor.all: True, torch.all: True, _Tensor.any: False, torch.any: False}
# So large a buffer on the host is zero as it comes, and takes no memory until it is written to.
_FRESH_PAGES = 64 << 20
_OUTPUTS = ("out", "output", "c_or_none")

_python_operators: dict[str, Callable[..., Any]] = {}
# Each is asked for the result of a compiled operator that is not torch's own, and may decline.
stand_ins: list[Callable[[str, dict[str, Any]], Any]] = []
# The functions that were given a value which only a real GPU could know.
misled: set[CodeType] = set()


def note_made_up() -> None:
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(("inside.", "torch.")):
        frame = frame.f_back
    misled.update([frame.f_code] if frame else [])


def _on_gpu(value: Any) -> bool:
    return isinstance(value, _Tensor) and value.is_meta


def _placed(value: Any) -> Any:
    is_gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return _META if is_gpu else value


def _taking_no_memory(func: Any, args: Any, kwargs: Any) -> Any:
    """For a tensor that vLLM itself wants on the meta device."""
    allocations.usage.is_counting = False
    try:
        return func(*args, **kwargs | ({"copy": True} if func is _Tensor.to else {}))
    finally:
        allocations.usage.is_counting = True


class _Devices(TorchFunctionMode):
    """Translates devices, and runs the operators that are written in Python."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
            packet = getattr(func, "overloadpacket", func)
            if written := _python_operators.get(packet._qualified_op_name):
                with self:
                    return written(*args, **kwargs)
            return func(*args, **kwargs)
        if args and _on_gpu(args[0]):
            if func in _ANSWERS:
                return _ANSWERS[func]
            if func in (torch.allclose, torch.equal, _Tensor.allclose, _Tensor.equal):
                note_made_up()
                return True
            if func is _Tensor.tolist:
                return args[0].cpu().tolist()
            if func is _Tensor.data_ptr:
                offset = args[0].storage_offset() * args[0].element_size()
                return allocations.address(args[0]) + offset
            if func in _VERDICTS and len(args) == 1 and not kwargs:
                note_made_up()
                return torch.tensor(_VERDICTS[func])
        device = args[1] if func is _Tensor.to and args[1:] else kwargs.get("device")
        if isinstance(device, str | torch.device) and str(device) == "meta":
            return _taking_no_memory(func, args, kwargs)
        if func is _Tensor.pin_memory:
            return args[0]
        if func is _Tensor.is_pinned:
            return True
        if func is _Tensor.cuda:
            return args[0].to(_META)
        if func is _Tensor.to:
            args = tuple(map(_placed, args))
        if "device" in kwargs and func is not torch.device:
            device = kwargs["device"]
            kwargs = kwargs | {"device": _META if isinstance(device, int) else _placed(device)}
        if kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        if kwargs.get("generator") is not None:
            kwargs = kwargs | {"generator": None}
        return func(*args, **kwargs)


def _layout(value: Any) -> Any:
    """All that a result's shape can depend on. For a mask on the host, that is its values too."""
    if isinstance(value, _Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta or str(value.tolist())
    return tuple(map(_layout, value)) if isinstance(value, list | tuple) else (value, type(value))


@functools.cache
def _kind(func: Any) -> str:
    aliases = [each.alias_info for each in func._schema.returns if each.alias_info]
    if func.namespace not in ("aten", "prims"):
        return "foreign"
    if not aliases:
        return "new"
    is_in_place = aliases[0].is_write and func._schema.arguments[0].alias_info is not None
    return "in place" if is_in_place and torch.Tag.inplace_view not in func.tags else "other"


class _Kernels(TorchDispatchMode):
    """Stands in for each kernel, by making results of the right shape."""

    def __init__(self) -> None:
        super().__init__()
        self._results: dict[Any, Any] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self._result(func, args, kwargs or {})
        for each in result if isinstance(result, list | tuple) else [result]:
            if _on_gpu(each):
                allocations.address(each)
        return result

    def _result(self, func: Any, args: Any, kwargs: Any) -> Any:
        kind = _kind(func)
        if kind == "foreign":
            return self._foreign(func, args, kwargs)
        if func is _aten.copy_.default and _on_gpu(args[1]) and not _on_gpu(args[0]):
            note_made_up()
            return args[0].fill_(1)
        if func is _aten.zeros.default and math.prod(args[0]) > _FRESH_PAGES:
            func = _aten.empty.memory_format
        if not (args and _on_gpu(args[0])):
            return func(*args, **kwargs)
        first = args[0]
        if func.overloadpacket in (_aten.to, _aten.item, _aten.is_nonzero):
            with self:
                return func.decompose(*args, **kwargs)
        if func is _aten._local_scalar_dense.default:
            note_made_up()
            return torch.ones((), dtype=first.dtype, device="cpu").item()
        if func is _aten._to_copy.default and kwargs.get("device", _META) != _META:
            note_made_up()
            return torch.ones(first.shape, dtype=kwargs.get("dtype") or first.dtype, device="cpu")
        if kind == "in place":
            return first
        if func is _aten._unique2.default:
            return tuple(first.new_empty(1) for _ in range(3))
        if kind == "new":
            return self._remembered(func, args, kwargs)
        return func(*args, **kwargs)

    def _remembered(self, func: Any, args: Any, kwargs: Any) -> Any:
        """torch works a result's shape out in Python, and every layer asks the same."""
        key = func, _layout(args), _layout(list(kwargs.items()))
        if known := self._results.get(key):
            return torch.empty_strided(known[0], known[1], dtype=known[2], device=_META)
        result = func(*args, **kwargs)
        if _on_gpu(result):
            self._results[key] = _layout(result)
        return result

    def _foreign(self, func: Any, args: Any, kwargs: Any) -> Any:
        schema = func._schema
        named = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
        for stand_in in stand_ins:
            if (result := stand_in(schema.name, named)) is not NotImplemented:
                return result
        if schema.name == "_C::get_cuda_view_from_cpu_tensor":
            return args[0].to(_META)
        on_gpu = {name: value for name, value in named.items() if _on_gpu(value)}
        if not on_gpu:
            return func(*args, **kwargs)
        if not schema.returns:
            return None
        # Not every operator says what shape its result has, and some say it for older arguments.
        with contextlib.suppress(NotImplementedError, TypeError):
            return func(*args, **kwargs)
        like = next(on_gpu[name] for name in (*_OUTPUTS, *on_gpu) if name in on_gpu)
        count = 4 if schema.name.startswith("_vllm_fa3_C::") else 2
        made = [
            [torch.empty_like(like)] * count if "List" in str(each.type) else torch.empty_like(like)
            for each in schema.returns
        ]
        return made[0] if len(made) == 1 else tuple(made)


def install() -> None:
    """Call this before anything that defines operators is imported."""
    register, enter_device = torch.library.Library.impl, DeviceContext.__init__

    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **more: Any) -> None:
        key = dispatch_key or self.dispatch_key
        is_ours = isinstance(op_name, str) and self.ns != "aten"
        if is_ours and key in ("CUDA", "CompositeExplicitAutograd"):
            _python_operators[f"{self.ns}::{op_name.rpartition('::')[2]}"] = fn
        register(self, op_name, fn, dispatch_key, **more)

    torch.library.Library.impl = impl
    DeviceContext.__init__ = lambda self, device: enter_device(
        self, _DEFAULT if _placed(device) is _META else device
    )
    torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True


def enter() -> None:
    """From here on, this thread has the GPU."""
    _Devices().__enter__()
    _Kernels().__enter__()
