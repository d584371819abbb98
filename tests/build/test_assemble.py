"""What is taken from upstream's wheel, and what a library must be like to go in."""

import shutil
import subprocess
from pathlib import Path

import pytest

from blackwheel.build import manylinux
from blackwheel.errors import RefusedError
from support.builds import build, last_record, published, sample_copy
from support.nvcc import named
from support.wheels import contents, make_wheel, provenance


def test_parts_from_upstreams_wheel(nvcc, tmp_path, mirror):
    build(tmp_path / "first", "--skip-patch=matmul-native")  # the mirror has no cmake or ptxas
    members = {
        "blackwheel_sample/libkernels.so": nvcc.library("sm_120", source=named("theirs")),
        "blackwheel_sample/extra/ptx.so": nvcc.library("compute_80", source=named("late")),
        "blackwheel_sample/extra/hopper.so": nvcc.library("sm_90a"),
        "blackwheel_sample/headers/seeded.h": "// for the build only",
    }
    upstream = make_wheel(tmp_path, members, "blackwheel-sample")
    (tmp_path / "lender/include").mkdir(parents=True)
    (tmp_path / "lender/include/borrowed.h").write_text("// from another package's sdist")
    sdist = Path(shutil.make_archive(tmp_path / "lender-1", "gztar", tmp_path, "lender"))
    recipe = sample_copy(tmp_path)
    recipe.write_text(
        f"""{recipe.read_text()}
        [packages.upstream]
        sha256.x86_64 = "{mirror.add(upstream.name, upstream.read_bytes())}"
        take = ["blackwheel_sample/extra/*"]
        drop_if_unused = ["blackwheel_sample/extra/*"]
        seed."blackwheel_sample/headers" = "kernels"
        borrow.lender.include = "kernels"
        [[packages]]
        name = "lender"
        version = "1"
        source.sha256 = "{mirror.add(sdist.name, sdist.read_bytes())}"
        """
    )
    source = tmp_path / "projects/sample/kernels/square.cu"
    source.write_text('#include "seeded.h"\n#include "borrowed.h"\n' + source.read_text())
    build(tmp_path / "index", "--only=blackwheel-sample", recipe=recipe, env=mirror.env)

    ours = contents(published(tmp_path / "index")[0])
    record = provenance(published(tmp_path / "index")[0])
    assert [each["name"] for each in record["borrowed"]] == ["lender"]
    assert record["upstream"]["taken"] == ["blackwheel_sample/extra/ptx.so"]
    assert record["upstream"]["left_out"] == ["blackwheel_sample/extra/hopper.so"]
    assert list(record["retargeted"][0]["libraries"]) == record["upstream"]["taken"]
    assert sorted(name.split("/")[-1] for name in ours if ".so" in name) == [
        "libkernels.so",
        "ptx.so",
    ]
    assert last_record()["packages"]["blackwheel-sample"]["lacking"] == ["demo::theirs"]


def test_a_library_that_needs_a_newer_system_is_refused(toolchain, tmp_path):
    (tmp_path / "a.cpp").write_text("#include <iostream>\nvoid f() { std::cout << 1; }")
    compiler = [toolchain.gnu("g++"), "-shared", "-fPIC", "a.cpp", "-o", "a.so"]
    subprocess.run(compiler, cwd=tmp_path, check=True)
    with pytest.raises(RefusedError, match=r"needs GLIBCXX_3\.4\.32"):
        manylinux.check_symbols("a.so", tmp_path / "a.so")
    subprocess.run([*compiler, "-static-libstdc++"], cwd=tmp_path, check=True)
    manylinux.check_symbols("a.so", tmp_path / "a.so")
