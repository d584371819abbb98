"""Compiles the kernels that the described engine has asked for, into a folder like the wheel's."""

import contextlib
import random
import traceback
from collections.abc import Collection
from pathlib import Path
from typing import Any

from triton import knobs
from triton.backends.nvidia import driver
from triton.compiler import CompiledKernel
from triton.runtime import build, cache

from . import cute_kernels, triton_kernels, warm_start
from .keeping import keep, keep_cute, keep_kernel


class _NotedError(Exception):
    pass


def helper_sources(store: Path, make: Any, *args: Any) -> list[str]:
    """The C file that Triton would compile in `make`, if there is one."""
    found = []

    def note(name: str, source: str, *_: Any, **__: Any) -> None:
        text = Path(source).read_bytes()
        found.append(f"helpers/{warm_start.helper_for(name, text).parent.name}/{name}.c")
        keep(store / found[0], text)
        raise _NotedError

    build._build = note
    with contextlib.suppress(_NotedError):
        make(*args)
    return found


def _triton(variant: triton_kernels.Variant, store: Path) -> list[str]:
    folder = store / "triton" / cache._base32(variant.hash)
    about = folder / f"{variant.source.name[:150]}.json"
    if not about.exists():
        kernel = triton_kernels.compile_for_real(
            variant.source, variant.target, variant.options, _env_vars=variant.variables
        )
        keep_kernel(kernel.metadata_group, folder)
    made = [str(path.relative_to(store)) for path in folder.glob("[!.]*")]
    if hasattr(driver, "make_launcher"):  # before Triton 3.7, each signature has its own C file
        group = {path.name: str(path) for path in folder.glob("[!.]*")}
        kernel = CompiledKernel(variant.source, group, variant.hash)
        made += helper_sources(store, driver.CudaLauncher, variant.source, kernel.metadata)
    return made


def _cute(key: str, spec: Any, store: Path) -> list[str]:
    names = [f"cute/{key}.{ending}" for ending in ("o", "fatbin", "cpu")]
    if not (store / names[-1]).exists():
        cute_kernels.compile_for_real(spec)
        keep_cute(spec.object_path.read_bytes(), store / "cute", key)
    return names


def _other_keys(variant: triton_kernels.Variant, builds: list[dict[str, str]]) -> dict[str, str]:
    """Each build of Triton differs in some file's hash or ptxas's date, which are in the key."""
    keys = {}
    for differences in builds:
        key = variant.key
        for ours, theirs in differences.items():
            key = key.replace(ours, theirs)
        keys[cache._base32(triton_kernels.sha256(key))] = cache._base32(variant.hash)
    return keys


def _shuffled(asked: Collection[Any]) -> list[Any]:
    """In one order, the forks of like models would all compile each kernel at the same moment."""
    return random.SystemRandom().sample(list(asked), len(asked))  # vLLM seeds the usual generator


def compile_asked(order: dict[str, Any]) -> dict[str, Any]:
    """The files in the order's `store` that make up these kernels, and their other keys."""
    store, made, keys, failed = Path(order["store"]), [], dict[str, str](), []
    # A table of lines would name this machine's paths. The keys are those of a run that has one.
    knobs.compilation.disable_line_info = knobs.compilation.store_binary_only = True
    if ptxas := order["ptxas"]:
        knobs.nvidia.ptxas = knobs.nvidia.ptxas_blackwell = ptxas
    for variant in _shuffled(triton_kernels.asked.values()):
        try:
            made += _triton(variant, store)
            keys |= _other_keys(variant, order["builds"])
        except Exception:  # an autotuner tries some that do not compile
            traceback.print_exc()
            failed.append(variant.source.name)
    for key, spec in _shuffled(cute_kernels.asked.items()) if order["cute"] else ():
        try:
            made += _cute(key, spec, store)
        except Exception:
            traceback.print_exc()
            failed.append(spec.name)
    return {"files": sorted(set(made)), "keys": keys, "failed": sorted(set(failed))}


def common(order: dict[str, Any]) -> dict[str, Any]:
    """What Triton needs for any kernel."""
    return {"files": helper_sources(Path(order["store"]), driver.CudaUtils)}
