"""Every patch on the real sdists, and what is wrong without it."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import jinja2
import markupsafe
import pytest

from blackwheel.build import environment, fetch, graph, patch, variables
from blackwheel.build.plan import Request, make_plan
from blackwheel.tools.home import shipped

# vLLM's CMake asks only this of torch, whose CUDA build is several GB.
TORCH_CONFIG = r"""
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CUDA_FOUND TRUE)
set(CUDA_VERSION 13.0)
set(Torch_VERSION 2.14.0)
add_library(torch INTERFACE)
foreach(arch $ENV{TORCH_CUDA_ARCH_LIST})
  string(REPLACE "." "" arch ${arch})
  string(APPEND CMAKE_CUDA_FLAGS " -gencode arch=compute_${arch},code=sm_${arch}")
endforeach()
"""


class Source:
    """A real sdist, unpacked once, to be patched in several ways."""

    def __init__(self, name, folder):
        (self.plan,) = (each for each in make_plan(Request()).packages if each.name == name)
        self.root = folder / "src"
        fetch.lay_out(fetch.source(self.plan), self.root)
        text = "".join(path.read_text() for path in self.plan.patches)
        paths = [self.root / name for name in re.findall(r"(?m)^\+\+\+ b/(.*)", text)]
        self.originals = {path: path.read_bytes() if path.exists() else None for path in paths}

    def patched(self, without=None):
        for path, data in self.originals.items():
            path.unlink(missing_ok=True)
            if data is not None:
                path.write_bytes(data)
        chosen = [path for path in self.plan.patches if path.stem[5:] != without]
        assert len(chosen) == len(self.plan.patches) - bool(without)
        for path in chosen:
            patch.apply(path, self.root)
        return self.root


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    source = Source("vllm", tmp_path_factory.mktemp("vllm"))
    yield source
    shutil.rmtree(source.root)


@pytest.fixture(scope="module")
def flashinfer(tmp_path_factory):
    source = Source("flashinfer-python", tmp_path_factory.mktemp("flashinfer"))
    yield source
    shutil.rmtree(source.root)


@pytest.fixture(scope="module")
def configure(vllm, tmp_path_factory):
    """Runs vLLM's own CMakeLists.txt, and gives the images that each file would get."""
    folder = tmp_path_factory.mktemp("cmake")
    plan = make_plan(Request(recipe="sample"))
    environment.install(plan, folder / "log")
    (folder / "torch/utils").mkdir(parents=True)
    (folder / "torch/__init__.py").write_text("from . import utils")
    (folder / "torch/utils/__init__.py").write_text(f"cmake_prefix_path = {str(folder)!r}")
    (folder / "torch/utils/cpp_extension.py").write_text("COMMON_NVCC_FLAGS = ['-DTEST']")
    (folder / "TorchConfig.cmake").write_text(TORCH_CONFIG)
    for module in (jinja2, markupsafe):
        (folder / module.__name__).symlink_to(Path(module.__file__).parent)

    def run(archs, without=None):
        root = vllm.patched(without)
        (root / "third_party/cutlass/include").mkdir(parents=True, exist_ok=True)  # as seeded
        env = variables.environment(plan, plan.packages[0]) | {
            "TORCH_CUDA_ARCH_LIST": archs,
            "PYTHONPATH": str(folder),
            "VLLM_SKIP_EXTERNALS": "1",
            "VLLM_CUTLASS_SRC_DIR": str(root / "third_party/cutlass"),
            "GIT_ALLOW_PROTOCOL": "file",  # a clone fails at once, and reaches no host
        }
        python = plan.lock.toolchain.program("python")
        command = ["cmake", "-GNinja", "-S", root, "-B", folder / "build"]
        command += [f"-DVLLM_PYTHON_EXECUTABLE={python}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
        done = subprocess.run([*command, "-UCUTLASS_*"], env=env, capture_output=True, text=True)
        if done.returncode:
            return done.stdout + done.stderr
        return {
            entry["file"].partition("/csrc/")[2]: entry["command"]
            for entry in json.loads((folder / "build/compile_commands.json").read_text())
            if entry["file"].endswith(".cu")
        }

    return run


def images(commands, pattern):
    assert isinstance(commands, dict), commands
    found = (command for name, command in commands.items() if re.search(pattern, name))
    return {
        " ".join(sorted(map(str, graph.predicted_images(command.split(), (13, 0), (9, 0)))))
        for command in found
    }


def test_every_patch_says_why_it_exists():
    paths = list(shipped("patches").rglob("*.patch"))
    assert len(paths) >= 10
    for path in paths:
        title, _, reason = path.read_text().partition("\n--- ")[0].partition("\n\n")
        assert title == patch.summary(path)
        assert len(reason.split()) > 15


GATED = "nvfp4_quant_kernels|nvfp4_scaled_mm_sm120|scaled_mm_sm120_fp8"


@pytest.mark.parametrize(
    ("archs", "without", "with_patch"),
    [
        ("12.0a", "sm_120a", "sm_120a"),
        ("12.1a", "sm_120f", "sm_121a"),
        ("12.0a;12.1a", "sm_120a", "sm_120a sm_121a"),
    ],
)
def test_the_arch_reaches_the_fp4_gate(configure, archs, without, with_patch):
    assert images(configure(archs, "keep-requested-arch"), GATED) == {without}
    commands = configure(archs)
    assert images(commands, GATED) == images(commands, "marlin") == {with_patch}


def test_marlin_is_ptx_without_its_patch(configure):
    commands = configure("12.0a", "marlin-native")
    assert images(commands, "moe/marlin") == {"compute_80 sm_80"}
    assert images(commands, "quantization/marlin") == {"compute_80 sm_80", "compute_90 sm_90"}


def test_other_gpus_keep_their_marlin(configure):
    assert images(configure("8.0;12.0a"), "marlin") == {"compute_80 sm_120a sm_80"}


def extensions(root, archs):
    """The part of setup.py that lists the extensions."""
    text = (root / "setup.py").read_text()
    names = {
        **dict.fromkeys(("_is_cuda", "_build_custom_ops"), lambda: True),
        **dict.fromkeys(("_is_hip", "_is_xpu", "_is_cpu"), lambda: False),
        **{"USE_PRECOMPILED_EXTENSIONS": True, "re": re},
        "envs": types.SimpleNamespace(VLLM_USE_PRECOMPILED=True),
        "os": types.SimpleNamespace(
            environ={"TORCH_CUDA_ARCH_LIST": archs}, getenv=lambda _: archs
        ),
        "CMakeExtension": types.SimpleNamespace,
    }
    exec(text[text.index("\next_modules = []") : text.index("\npackage_data = {")], names)
    return {extension.name.rpartition(".")[2] for extension in names["ext_modules"]}


def test_parts_for_other_gpus(configure, vllm):
    others = "scaled_mm_c2x|gdn_prefill_conv"
    before = images(configure("12.0a", "skip-other-gpus"), others)
    assert before == {"compute_89 sm_89", "sm_103a sm_120a"}
    assert images(configure("12.0a"), others) == {"sm_120a"}
    everything = extensions(vllm.patched("skip-other-gpus"), "12.0a")
    assert everything - extensions(vllm.patched(), "12.0a") == {
        *("_vllm_fa3_C", "_flashmla_C", "_flashmla_extension_C", "_deepselect_C")
    }
    assert everything - extensions(vllm.patched(), "9.0a;12.0a") == {"_deepselect_C"}


def test_cmake_needs_git_without_the_switch(configure):
    assert "Failed to clone" in configure("12.0a", "optional-externals")


def test_cutlass_headers_are_not_found_without_their_project(configure):
    name, folder = "quantization/fp4/nvfp4_scaled_mm_sm120_kernels.cu", "cutlass/include"
    assert folder in configure("12.0a")[name]
    without = configure("12.0a", "cutlass-headers")
    assert isinstance(without, dict), without
    assert folder not in without[name]


def test_marlin_moe_has_a_scratch_slot_for_every_threadblock(vllm, toolchain, tmp_path):
    def slots(without):
        text = (vllm.patched(without) / "csrc/moe/marlin_moe_wna16/ops.cu").read_text()
        (tmp_path / "size.cpp").write_text(
            f"""#include <algorithm>
            #include <cstdio>
            using std::min;
            namespace MARLIN_NAMESPACE_NAME {{ constexpr int max_thread_n = 256; }}
            struct {{ long size(int) {{ return 128; }} }} sorted_token_ids;
            int main() {{
              int sms = 188, size_n = 1024, moe_block_size = 16;
              {re.search(r"long max_c_tmp_size =[^;]*;", text)[0]}
              printf("%ld", max_c_tmp_size / (moe_block_size * 256));
            }}"""
        )
        subprocess.run([toolchain.gnu("g++"), "size.cpp", "-o", "size"], cwd=tmp_path, check=True)
        return int(subprocess.check_output(tmp_path / "size"))

    assert slots("marlin-moe-scratch") < 188 * 4 <= slots(None)


def jit_archs(root, monkeypatch, listed):
    """What FlashInfer's JIT would compile for, on a GB10 with CUDA 13."""
    gb10 = types.SimpleNamespace(device_count=lambda: 1, get_device_capability=lambda _: (12, 1))
    toolkit = types.SimpleNamespace(is_cuda_version_at_least=lambda _: True)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=gb10))
    monkeypatch.setitem(sys.modules, "flashinfer.jit.cpp_ext", toolkit)
    monkeypatch.delenv("FLASHINFER_CUDA_ARCH_LIST", raising=False)
    if listed is not None:
        monkeypatch.setenv("FLASHINFER_CUDA_ARCH_LIST", listed)
    names = {"__name__": "context"}
    exec((root / "flashinfer/compilation_context.py").read_text(), names)
    return sorted("{}.{}".format(*arch) for arch in names["CompilationContext"]().TARGET_CUDA_ARCHS)


@pytest.mark.parametrize("listed", ["12.0a;12.1a", "12.0a,12.1", "12.0a  12.1a ", ""])
def test_flashinfer_arch_lists(flashinfer, monkeypatch, listed):
    with pytest.raises(ValueError, match="values to unpack"):
        jit_archs(flashinfer.patched("arch-list-separators"), monkeypatch, listed)
    expected = ["12.0a", "12.1a"] if listed else ["12.1a"]
    assert jit_archs(flashinfer.patched(), monkeypatch, listed) == expected
    assert jit_archs(flashinfer.patched(), monkeypatch, None) == ["12.1a"]


def test_flashinfer_jobs(flashinfer, monkeypatch):
    def workers(without, free=None):
        module = ast.parse((flashinfer.patched(without) / "flashinfer/jit/cpp_ext.py").read_text())
        wanted = ("_free_memory", "_get_num_workers")
        module.body = [node for node in module.body if getattr(node, "name", "") in wanted]
        names = {"os": os, "re": re, "Path": Path, "Optional": list}
        exec(compile(module, "cpp_ext.py", "exec"), names)
        if free:
            names["_free_memory"] = lambda: free << 30
        return names["_get_num_workers"]()

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(20))
    assert workers("jobs-by-memory") is None
    assert [workers(None, free) for free in (3, 33, 999)] == [1, 4, 20]
    assert 1 <= workers(None) <= 20
    monkeypatch.setenv("MAX_JOBS", "7")
    assert workers(None, 3) == 7
