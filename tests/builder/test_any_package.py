"""`blackwheel build WHAT`, on small packages with the traps of real ones."""

import json
import shlex
import shutil
import subprocess
import sys
import tarfile

import pytest

from blackwheel.builder.compile.scripts import flags
from blackwheel.system.home import shipped
from support.builds import compiled, new_environment, pip, published, says
from support.cli import audit_one, blackwheel, error_of, units
from support.git import commit_all, git
from support.nvcc import KERNEL, named
from support.wheels import contents, make_wheel, provenance

# Calls nvcc by itself, with no ninja, for each extension in turn.
SETUP = """
import os, subprocess, urllib.request
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = {
    "general": "-gencode arch=compute_70,code=sm_70 -gencode arch=compute_80,code=sm_80 -t 4",
    "hopper": "-gencode arch=compute_90a,code=sm_90a",
}

class Build(build_ext):
    def build_extension(self, extension):
        nvcc, name = os.environ["CUDA_HOME"] + "/bin/nvcc", extension.name.rpartition(".")[2]
        os.makedirs(self.build_temp, exist_ok=True)
        made = f"{self.build_temp}/{name}.o"
        argv = [nvcc, "-c", f"{name}.cu", "-o", made, "-Xcompiler", "-fPIC"]
        subprocess.check_call(argv + FLAGS[name].split())
        extension.sources, extension.extra_objects = ["host.cpp"], [made]
        extension.library_dirs = [os.environ["CUDA_HOME"] + "/lib64"]
        extension.libraries = ["cudart"]
        super().build_extension(extension)

wanted = os.getenv("DEMO_FORCE_BUILD", "FALSE") == "TRUE" and not os.getenv("DEMO_ON_THE_CPU")
setup(
    name="Demo_Ext", VERSION, packages=["demo"], cmdclass={"build_ext": Build},
    package_data={"demo": ["*.so"]},
    ext_modules=[Extension(f"demo.{name}", []) for name in FLAGS if wanted],
)
"""
HOST = '#include <sstream>\n#include <iostream>\nextern "C" int answer() {\n'
HOST += "  std::ostringstream text;\n  text << 42;\n\n\n  return text.str().size();\n}\n"
LOAD = (
    "import ctypes, demo, glob; "
    "print(ctypes.CDLL(glob.glob(demo.__path__[0] + '/general*')[0]).answer())"
)


def project(folder, version='version="1.0"'):
    (folder / "demo").mkdir(parents=True)
    texts = {
        "setup.py": SETUP.replace("VERSION", version),
        "demo/__init__.py": "",
        "host.cpp": HOST,
    }
    for name, text in (texts | {"general.cu": KERNEL, "hopper.cu": named("hopper")}).items():
        (folder / name).write_text(text)
    return folder


def build(tmp_path, *args, **options):
    return blackwheel("build", *args, "--index", tmp_path / "index", **options)


def test_a_folder_with_its_own_archs(tmp_path, own_home):
    source = project(tmp_path / "my project")
    done = build(tmp_path, source)
    assert compiled() == ["general.cu", "hopper.cu", "host.cpp"]
    assert "the backend compiled" not in done.stderr
    (wheel,) = published(tmp_path / "index")
    assert wheel.name.startswith("demo_ext-1.0+cu130.sm120a.1.")
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    assert provenance(wheel)["launcher"] == {
        "--threads 4 became 1": ["general.cu"],
        "archs 70, 80 became 120a": ["general.cu"],
        "kept for 90a": ["hopper.cu"],
    }
    libraries = audit_one(wheel, "--gpu=sm_120", status=0)["libraries"]
    assert [units(each) for each in libraries] == ["1/0/0/0", "0/0/0/1"]

    assert done.stdout.endswith("/requirements-demo-ext.txt\n")  # not the folder's name
    python = new_environment(tmp_path / "env")
    pip(python, *shlex.split(done.stdout.splitlines()[-1])[1:], "-q")
    assert says(python, LOAD) == "2"  # with CUDA's runtime from NVIDIA's package
    assert "Already published" in build(tmp_path, source).stdout
    build(tmp_path, source, "--arch=12.1a")
    assert compiled() == ["general.cu"]  # the other two have the same inputs as for 12.0a

    blackwheel("recipe", "new", source, "--out", tmp_path / "kept/my.toml")
    assert str(tmp_path) not in (tmp_path / "kept/my.toml").read_text()
    assert "exists already" in error_of("recipe", "new", source, "--out", tmp_path / "kept/my.toml")
    said = error_of("recipe", "new", source, "--out", f"{source}.toml")
    assert f"the folder {source}" in said
    assert "remove" not in said
    assert (
        "demo-ext 1.0+cu130"
        in build(tmp_path, "--plan", "--recipe", tmp_path / "kept/my.toml").stdout
    )


def test_a_build_that_never_calls_nvcc_is_refused(tmp_path, nvcc):
    source, dud = project(tmp_path / "demo"), ("--env", "DEMO_ON_THE_CPU=1")
    assert "builds for the CPU alone" in error_of("build", source, *dud, status=1, cwd=tmp_path)
    shutil.copy(nvcc.library("sm_120a"), source / "demo/fetched.so")
    assert "came ready-made" in error_of("build", source, *dud, status=1, cwd=tmp_path)
    assert published(tmp_path / "wheelhouse") == []


def test_a_ref_with_a_submodule_a_tag_and_pull_requests(tmp_path):
    kernels, source = tmp_path / "kernels", tmp_path / "demo"
    project(source, 'version=subprocess.getoutput("git describe --tags --abbrev=0")[1:]')
    kernels.mkdir()
    shutil.move(source / "general.cu", kernels / "kernel.cuh")
    commit_all(kernels)
    (source / "general.cu").write_text('#include "third/kernel.cuh"')
    git(source, "init", "-q")
    git(source, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../kernels", "third")
    release = commit_all(source)
    git(source, "tag", "v2.5")

    def change(old, new):
        (source / "host.cpp").write_text((source / "host.cpp").read_text().replace(old, new))
        return commit_all(source)

    later = change("42", "4200")  # on the default branch, so no part of the pull request
    git(source, "update-ref", "refs/pull/7/head", head := change("size();", "size() + 10;"))
    git(source, "update-ref", "refs/pull/8/head", change("4200", "1"))
    git(source, "reset", "-q", "--hard", later)

    what = f"demo-ext @ git+{source.as_uri()}@v2.5"
    done = build(tmp_path, what, "--pr=7")
    (wheel,) = published(tmp_path / "index")
    assert wheel.name.startswith(f"demo_ext-2.5+cu130.sm120a.g{release[:8]}.pr7.1.")
    assert provenance(wheel)["patches"][0]["summary"] == f"Pull request 7, at {head}"
    python = new_environment(tmp_path / "env")
    pip(python, *shlex.split(done.stdout.splitlines()[-1])[1:], "-q")
    assert says(python, LOAD) == "12"
    assert "conflicts with this demo-ext in host.cpp" in error_of("build", what, "--pr=8", status=1)
    assert "has no refs/pull/9/head" in error_of("build", what, "--pr=9")


def test_cmake_and_code_that_needs_the_suffix(tmp_path):
    source = shutil.copytree(shipped("build_recipes") / "projects/sample", tmp_path / "sample")
    with (source / "kernels/square.cu").open("a") as stream:
        stream.write(
            '__global__ void more() { asm volatile("setmaxnreg.inc.sync.aligned.u32 64;"); }'
        )
    assert "the backend compiled" not in build(tmp_path, source, "--arch=12.0").stderr
    (wheel,) = published(tmp_path / "index")
    assert provenance(wheel)["launcher"]["the code needs 120a"] == ["kernels/square.cu"]
    assert not provenance(wheel).get("retargeted")


TORCH_SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
flags = {"cxx": ["-std=c++17"], "nvcc": ["-std=c++17", "-arch=sm_80"]}
extension = CUDAExtension("tied", ["bind.cpp", "kernel.cu"], extra_compile_args=flags)
setup(name="tied", version="1", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
BIND = """
#include <Python.h>
#include <c10/core/Device.h>
#include <cuda_runtime_api.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tied"};
PyMODINIT_FUNC PyInit_tied() {
  try { TORCH_CHECK(false, 1.5, " on ", c10::Device(c10::kCUDA, 7)); }
  catch (const c10::Error& error) { module.m_doc = strdup(error.what_without_backtrace()); }
  return PyModule_Create(&module);
}
"""


@pytest.mark.large
def test_an_sdist_that_is_tied_to_torch(tmp_path, home, nvcc):
    (source := tmp_path / "tied-1").mkdir()
    for name, text in {"setup.py": TORCH_SETUP, "bind.cpp": BIND, "kernel.cu": KERNEL}.items():
        (source / name).write_text(text)
    (page := tmp_path / "simple/tied").mkdir(parents=True)
    with tarfile.open(page / "tied-1.tar.gz", "w:gz") as sdist:
        sdist.add(source, source.name)
    (page / "index.html").write_text('<a href="tied-1.tar.gz">tied-1.tar.gz</a>')

    old = make_wheel(tmp_path / "old", {"tied.so": nvcc.library("sm_80")}, "tied", "1")
    env = {"PIP_EXTRA_INDEX_URL": page.parent.as_uri()}
    said = blackwheel("audit", old, "--gpu=sm_120", "--json", status=1, env=env).stdout
    _, _, *remedy = shlex.split(json.loads(said)["wheels"][0]["findings"][0]["remedy"])
    build(tmp_path, *remedy, env=env)
    (wheel,) = published(tmp_path / "index")
    assert wheel.parents[2].name == "cu130.torch2.14.0"
    assert wheel.name.startswith("tied-1+cu130.sm120a.torch2.14.0.1.")
    metadata = next(data for name, data in contents(wheel).items() if name.endswith("/METADATA"))
    assert b"\nRequires-Dist: torch==2.14.0\n" in metadata
    assert provenance(wheel)["launcher"]["C++17 became C++20"] == ["bind.cpp", "kernel.cu"]

    (environment,) = home.glob("work/tied-*/env")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    argv = [environment / "bin/python", "-c", "import torch, tied; print(tied.__doc__)"]
    assert subprocess.check_output(argv, cwd=tmp_path / "site") == b"1.5 on cuda:7\n"
    plan = build(tmp_path, source, "--plan", "--python", environment).stderr
    assert f"Python 3.{sys.version_info.minor}, torch 2.14.0, CUDA 13.0" in plan


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("absent", "'absent @ git+URL@REF'"),
        ("./absent", "is not a folder"),
        ("https://example.invalid/a", "not a git URL"),
        ("a==", "not a package"),
        ("a --recipe sample", "Leave out --recipe"),
        ("a --python /absent", "not a Python environment"),
        ("a --torch new", "not a version of torch"),
        ("a --cuda x", "not a CUDA version"),
        ("a --env X", "NAME=VALUE"),
    ],
)
def test_what_cannot_be_built(mirror, args, said):
    assert said in error_of("build", *args.split(), env=mirror.env)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("-arch=native", False),
        ("-arch sm_90 -code sm_90,compute_90", False),
        ("--generate-code=arch=compute_120a,code=[sm_120a]", False),
        ("-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a", False),
        ("-gencode=arch=compute_100a,code=sm_100a -gencode=arch=compute_103f,code=sm_103f", True),
    ],
)
def test_the_launcher_s_archs_on_a_spark(given, kept):
    words = flags.with_archs(["-c", *given.split()], ["121a"], [])
    assert words[1:] == (given.split() if kept else ["-gencode=arch=compute_121a,code=sm_121a"])
    assert flags.with_archs(words, ["121a"], []) == words
