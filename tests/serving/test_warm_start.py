"""The warm-start wheel of one model, made by the real vLLM and Triton, and then used by them."""

import json
import re
import subprocess
import zipfile

import pytest

from blackwheel.builder import runner
from blackwheel.builder.plan.plan import make_plan
from blackwheel.builder.plan.request import Request
from blackwheel.builder.runs.record import PackageRecord
from blackwheel.builder.stages import warm
from blackwheel.index.publish import publish
from blackwheel.net import conda, uv
from blackwheel.serving.warm import triton_builds
from blackwheel.system.home import shipped
from support.cli import blackwheel
from support.wheels import assert_true_record, contents

pytestmark = pytest.mark.large
MODEL = str(shipped("build_recipes") / "models/llama-3.2-1b")
KERNEL = """
import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import cache

@triton.jit
def fill(out):
    tl.store(out, 1)

source, target = ASTSource(fill, {"out": "*i32"}), GPUTarget("cuda", 120, 32)
backend = make_backend(target)
print(repr(cache.get_cache_key(source, backend, backend.parse_options({}), {})))
print(triton.compile(source, target).metadata_group["fill.cubin"])
"""
SIZES = """
import sys
sys.path.insert(0, sys.argv[1])
from inside import batches
print(batches._sizes(batches._LONGEST_PROMPT))
"""
MASKED = """
import sys, torch
sys.path.insert(0, sys.argv[1])
from inside import tensors
masks = torch.tensor([[True, False, False], [True, False, True], [True, False, False]])
tensors.enter()
table = torch.empty(3, 4, device="meta")
print([len(table[mask, 0]) for mask in masks])
"""
HELPER = "from triton.backends.nvidia import driver; print(driver.CudaUtils().load_binary)"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The plan, and its wheel once that has passed the gate."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(warm, "PYTHONS", ("3.11", "3.12"))
        plan = make_plan(Request(models=[MODEL], index=tmp_path_factory.mktemp("index")))
        context, make = plan.context(), plan.warm.make
        context.recorder.record.packages[make.package] = PackageRecord(inputs=make.provenance)
        wheel = runner.run(make, None, context)
        passed = runner.run(plan.warm.audit, wheel, context)
        assert "blackwheel_warm_start" in runner.run(plan.warm.load, [wheel], context).loaded
        return plan, passed.admitted


@pytest.fixture
def site(built, tmp_path):
    zipfile.ZipFile(built[1].path).extractall(tmp_path / "elsewhere")
    return tmp_path / "elsewhere"


def test_it_is_native_and_names_no_folder(built, home):
    admitted = built[1]
    assert admitted.verdict == "native"
    assert_true_record(admitted.path)
    for name, data in contents(admitted.path).items():
        for folder in (home.resolve(), (home / "runtimes").resolve(), shipped("build_recipes")):
            assert bytes(folder) not in data, name


def test_with_it_nothing_is_left_to_compile_and_no_compiler_is_needed(
    runtime, site, jit_cache, tmp_path, nvcc
):
    # A ptxas on PATH must not take the place of Triton's own, whose version is in each key.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ptxas").symlink_to(nvcc.home / "bin/ptxas")
    env = jit_cache("vllm-0.35", "0.7.6.post1", ["sampling"])
    env |= {"PATH": str(tmp_path / "bin"), "CUDA_HOME": "/nonexistent"}
    argv = [
        "check-model",
        MODEL,
        "--gpu=RTX 5090",
        "--json",
        "--python",
        runtime("vllm-0.35").install(),
    ]

    without = json.loads(blackwheel(*argv, env=env, status=1).stdout)
    assert (without["verdict"], without["compiles_at_start"]) == ("fails", ["Triton"])
    assert "no C compiler" in without["reason"]

    env["PYTHONPATH"] += f":{site}"
    report = json.loads(blackwheel(*argv, env=env).stdout)
    assert (report["verdict"], report["compiles_at_start"]) == ("ready", [])
    assert report["modules"] == [{"name": "sampling", "built": True}]


def test_another_python_finds_the_helper_and_has_the_keys_that_were_worked_out(
    runtime, site, tmp_path, nvcc
):
    ours, other = runtime("vllm-0.35"), tmp_path / "env"
    release = ours.pin("triton")
    python = conda.install(conda.shipped_lock("python3.12")).program("python")
    uv.make_environment(other, python, release, tmp_path / "log", "Installing Triton")
    (other / "lib/python3.12/site-packages/ours.pth").write_text(
        f"import site; site.addsitedir({str(site)!r})\n"
    )
    (tmp_path / "libcuda.so.1").symlink_to(nvcc.home / "lib/stubs/libcuda.so")
    (tmp_path / "kernel.py").write_text(KERNEL)

    def says(python, *words):
        env = {"HOME": str(tmp_path / "home"), "LD_LIBRARY_PATH": str(tmp_path), "PATH": ""}
        return subprocess.check_output([python, *words], env=env, text=True).splitlines()

    assert "load_binary" in says(other / "bin/python", "-c", HELPER)[0]
    key, cubin = says(other / "bin/python", tmp_path / "kernel.py")
    assert cubin.startswith(f"{tmp_path}/home/.triton/cache/")  # one that the wheel lacks
    theirs = triton_builds.published(release.split()[0], ("3.11", "3.12"), "x86_64", "")["3.12"]
    differences = triton_builds.differences(triton_builds.installed(ours.site()), theirs)
    own, _ = says(ours.install(), tmp_path / "kernel.py")
    assert own != key == re.sub("|".join(differences), lambda found: differences[found[0]], own)


def test_batches_reach_each_tuned_moe_tile_with_an_odd_and_an_even_number_of_tokens(runtime):
    ours = runtime("vllm-0.35")
    argv = [ours.install(), "-c", SIZES, ours.engine.PROGRAMS.parent]
    sizes = json.loads(subprocess.check_output(argv).splitlines()[-1])
    folder = ours.site() / "vllm/model_executor/layers/fused_moe/configs"
    tables = [path for path in folder.glob("*.json") if re.search("RTX_PRO|GB10", path.name)]
    assert tables
    for table in tables:
        tuned = [int(key) for key in json.loads(table.read_bytes()) if key.isdigit()]
        sent, possible = (
            {(min(tuned, key=lambda key, n=n: abs(key - n)), n % 2) for n in each}
            for each in (sizes, range(1, 8193))
        )
        assert sent == possible, table.name


def test_a_mask_on_the_host_picks_its_own_rows_in_each_batch(runtime):
    """As vLLM parts the requests with drafts from those without."""
    ours = runtime("vllm-0.35")
    argv = [ours.install(), "-c", MASKED, ours.engine.PROGRAMS.parent]
    assert json.loads(subprocess.check_output(argv)) == [1, 2, 1]


def test_a_later_build_keeps_the_kernels_until_a_set_is_named(built):
    plan, admitted = built
    assert runner.cached(plan.warm.make, None)
    done = publish(plan.tree, [admitted], plan.publish.stack, rebuilt=True)
    assert "blackwheel-warm-start==0.35.0+" in (plan.tree.path / "requirements.txt").read_text()

    def planned(**options):
        return make_plan(Request(index=plan.tree.root, **options))

    assert planned().warm.make.earlier.path.name == done.names[0]
    assert planned(modules="core").warm.make.earlier is None
    assert planned(only=["vllm"]).warm is None
    assert "blackwheel-warm-start" in planned(only=["vllm"]).publish.stack.projects
    assert "blackwheel-warm-start" not in planned(warm_start=False).publish.stack.projects
