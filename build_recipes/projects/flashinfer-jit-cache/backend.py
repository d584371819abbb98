"""A PEP 517 backend that compiles FlashInfer modules ahead of time, into one wheel."""

import importlib
import itertools
import json
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import trimming
from joining import joined

PACKAGE = "flashinfer_jit_cache"


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return [_value(each) for each in value]
    if isinstance(value, str) and value.startswith("torch."):
        return getattr(importlib.import_module("torch"), value.removeprefix("torch."))
    return value


def specs(modules: list[dict[str, Any]]) -> Iterator[Any]:
    """Call each generator, once for every combination of its list arguments."""
    for module in modules:
        where, name = module["call"].split(":")
        generate = getattr(importlib.import_module(where), name)
        choices = [v if isinstance(v, list) else [v] for v in module["args"].values()]
        made: list[Any] = []
        for values in itertools.product(*choices):
            result = generate(**dict(zip(module["args"], map(_value, values), strict=True)))
            made += result if isinstance(result, Iterator | list) else [result]
        if wanted := module.get("name"):
            made = [spec for spec in made if spec.name == wanted]
            if not made:
                raise ValueError(f"{module['call']} does not make {wanted}")
        yield from made


def set_mark(name: str, archs: list[str]) -> str | None:
    """Recipes with their own, older copy of vLLM's patches look for `set-serving`."""
    return f"set-{name}" if name and all(arch.startswith("sm12") for arch in archs) else None


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    from flashinfer.compilation_context import CompilationContext
    from flashinfer.jit import build_jit_specs
    from wheel.wheelfile import WheelFile

    modules, version = json.loads(os.environ["BLACKWHEEL_MODULES"]), os.environ["JIT_CACHE_VERSION"]
    chosen = {spec.name: spec for spec in specs(modules)}
    # Only vLLM's answers have names. A module that a recipe asks for by hand stays whole.
    asked = {module.get("name") for module in modules}
    for spec in chosen.values():
        folder = Path("build", "joined", spec.name).resolve()
        if spec.name in asked and version.partition("+")[0] in trimming.VERSIONS:
            spec.sources = trimming.trimmed(spec, folder)
        spec.sources = joined(spec, folder)
    if chosen:
        build_jit_specs(list(chosen.values()), verbose=True, skip_prebuilt=False)

    archs = sorted(f"sm{major}{minor}" for major, minor in CompilationContext().TARGET_CUDA_ARCHS)
    tag = f"py3-none-linux_{platform.machine()}"
    name, info = f"{PACKAGE}-{version}-{tag}.whl", f"{PACKAGE}-{version}.dist-info"
    with WheelFile(Path(wheel_directory, name), "w") as wheel:
        wheel.write(Path(__file__).with_name("shim.py"), f"{PACKAGE}/__init__.py")
        contents = {"version": version, "archs": archs, "modules": sorted(chosen)}
        contents["recipe"] = os.environ["BLACKWHEEL_RECIPE"]
        contents["arch_list"] = os.environ["TORCH_CUDA_ARCH_LIST"]
        wheel.writestr(f"{PACKAGE}/contents.json", json.dumps(contents, indent=1))
        if mark := set_mark(os.environ["BLACKWHEEL_MODULE_SET"], archs):
            wheel.writestr(f"{PACKAGE}/{mark}", "")
        for module, spec in chosen.items():
            wheel.write(spec.jit_library_path, f"{PACKAGE}/jit_cache/{module}/{module}.so")
        wheel.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\nName: flashinfer-jit-cache\nVersion: {version}\n"
            "Summary: FlashInfer modules, compiled ahead of time\nLicense: Apache-2.0\n"
            f"Requires-Dist: flashinfer-python=={version.partition('+')[0]}\n",
        )
        wheel.writestr(
            f"{info}/WHEEL",
            f"Wheel-Version: 1.0\nGenerator: blackwheel\nRoot-Is-Purelib: false\nTag: {tag}\n",
        )
    return name
