"""Notes each FlashInfer module that is loaded, and the generator's call that makes it."""

import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, torch.dtype) else value


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def _generator_call(frame: FrameType | None) -> dict[str, Any] | None:
    """The outermost public `gen_*` function on the stack, if JSON can hold its arguments."""
    found = None
    while frame:
        name = frame.f_code.co_name
        if name.startswith("gen_") and name != "gen_jit_spec" and name in frame.f_globals:
            names, _, _, values = inspect.getargvalues(frame)
            args = {each: _plain(values[each]) for each in names}
            if all(map(_is_plain, args.values())):
                # In a recipe, a list holds the values to try in turn.
                args = {k: [v] if isinstance(v, list) else v for k, v in args.items()}
                found = {"call": f"{frame.f_globals['__name__']}:{name}", "args": args}
        frame = frame.f_back
    return found


def watch(load: Callable[[Any, dict[str, Any] | None], Any]) -> None:
    """Have `load` stand in for loading each module that nvcc compiles."""
    from flashinfer.jit import core

    kind = getattr(core, "JitSpecNvcc", core.JitSpec)
    create = kind.__init__

    def created(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        self.generator_call = _generator_call(inspect.currentframe())

    kind.__init__ = created
    kind.build_and_load = lambda self: load(self, self.generator_call)
