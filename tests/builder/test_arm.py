"""Builds for Arm, and the gate's trial of every wheel."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pip
import pytest

from blackwheel.builder.plan.plan import make_plan
from blackwheel.builder.plan.request import Request
from blackwheel.wheels import processors
from blackwheel.wheels.archive import Wheel
from support.builds import (
    build,
    compiled,
    last_record,
    new_environment,
    published,
    says,
)
from support.builds import pip as host_pip
from support.cli import audit_one, blackwheel, error_of
from support.handmade import library
from support.nvcc import KERNEL
from support.projects import BACKEND, tiny
from support.wheels import make_wheel

ARM = ("--arch=12.1a", "--platform=aarch64")
SAYS = "import blackwheel_sample as s, platform; print(platform.machine(), s.has_fp4())"


def test_one_tree_serves_both_processors(tmp_path):
    index = tmp_path / "index"
    assert "a DGX Spark cannot install" in build(index, "--arch=12.1a").stderr.splitlines()[0]
    done = build(index, *ARM, "--skip-patch=matmul-native")  # so that a unit is retargeted
    assert "warning" not in done.stderr
    assert len(compiled()) == 3  # nothing of x86-64's build fits
    entry = last_record()["packages"]["blackwheel-sample"]
    assert entry["wheel"].endswith("-manylinux_2_28_aarch64.whl")
    assert entry["loaded"] == ["blackwheel_sample/libkernels.so", "blackwheel_sample"]
    with Wheel(index / "cu130/sm121a/files" / entry["wheel"]) as wheel:
        assert set(processors.of_members(wheel).values()) == {"aarch64"}

    _, *install = shlex.split(done.stdout.splitlines()[-1])
    install += ["--index-url", (tmp_path / "empty").as_uri(), "-q"]
    python = new_environment(tmp_path / "env")
    host_pip(python, *install)
    assert says(python, SAYS) == "x86_64 True"

    arm = make_plan(Request("12.1a", "sample", "aarch64")).environment.python
    site = tmp_path / "arm"
    shutil.copytree(Path(pip.__file__).parent, site / "pip")
    env = {"PYTHONPATH": str(site), "PIP_CONFIG_FILE": os.devnull, "PATH": os.defpath}
    subprocess.run([arm, "-m", "pip", *install, "--target", site], env=env, check=True)
    assert subprocess.check_output([arm, "-c", SAYS], env=env) == b"aarch64 True\n"


def test_a_file_for_arm_is_refused_in_a_wheel_for_x86(tmp_path):
    recipe = tiny(tmp_path)
    (tmp_path / "tiny/helper.txt").write_bytes(library(processor="aarch64"))
    error = error_of("build", "--recipe", recipe, status=1, cwd=tmp_path)
    assert "tiny/helper.txt is for aarch64, and not for x86_64" in error
    assert published(tmp_path / "wheelhouse") == []


@pytest.mark.large  # Arm's toolchain and CUDA libraries are a download of their own
def test_a_file_for_the_machine_that_builds_is_refused(tmp_path):
    recipe = tiny(tmp_path)
    shutil.copy("/bin/true", tmp_path / "tiny/helper.txt")
    error = error_of("build", "--recipe", recipe, *ARM, status=1, cwd=tmp_path)
    assert "tiny/helper.txt is for x86_64, and not for aarch64" in error
    assert published(tmp_path / "wheelhouse") == []


def test_a_library_with_an_unbound_symbol_is_refused(tmp_path):
    recipe = tiny(
        tmp_path, {"one.cu": f'{KERNEL}extern "C" int gone(); int f() {{ return gone(); }}'}
    )
    error = error_of("build", "--recipe", recipe, status=1, cwd=tmp_path)
    assert "libtiny.so does not load" in error
    assert "undefined symbol: gone" in error


def test_a_package_that_needs_more_than_the_build_has_is_named(tmp_path):
    recipe = tiny(tmp_path, {"backend.py": BACKEND.replace('.py", "")', '.py", "import absent")')})
    said = build(tmp_path / "index", recipe=recipe).stderr
    assert "tiny could not be tried here. ModuleNotFoundError" in said


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("--system-cuda", "builds only for this machine"),
        ("--recipe=vllm-0.18", "no toolchain of CUDA 12.9 that builds for aarch64"),
        ("--platform=riscv", "not a known platform"),
    ],
)
def test_what_cannot_be_built_for_arm(args, said):
    assert said in error_of("build", "--plan", *ARM, args)


def test_the_remedy_for_a_spark_is_an_arm_build(nvcc, tmp_path):
    wheel = make_wheel(tmp_path, {"vllm/a.so": nvcc.library("sm_120a")}, "vllm")
    remedy = audit_one(wheel, "--gpu=GB10")["findings"][0]["remedy"]
    assert remedy == "blackwheel build --arch 12.1a --platform aarch64"
    assert (
        "platform   aarch64" in blackwheel(*remedy.split()[1:], "--recipe=sample", "--plan").stdout
    )
