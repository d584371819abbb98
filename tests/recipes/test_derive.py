"""Other releases, refs and forks of vLLM, on its real sdists."""

import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from backports import tarfile
from packaging.version import Version

from blackwheel.builder import inquiry
from blackwheel.builder.plan.plan import make_plan
from blackwheel.builder.plan.request import Request
from blackwheel.cuda.driver import parse_driver
from blackwheel.errors import InputError, RefusedError
from blackwheel.net import pypi
from blackwheel.recipes import patchset
from blackwheel.recipes.infer import choices, doors
from blackwheel.recipes.infer.draft import Draft
from blackwheel.recipes.infer.merge import merge
from blackwheel.recipes.patch import Patch
from blackwheel.system import config
from blackwheel.system.home import shipped
from support.builds import new_environment, patch_into
from support.git import commit_all, git
from support.projects import tiny, write


def planned(what, **more):
    return make_plan(inquiry.resolved(Request(what=[what], modules="core", **more)))


def test_the_shipped_version_is_the_shipped_recipe():
    assert planned("vllm==0.35.0").path == shipped("build_recipes") / "vllm-0.35.toml"


def test_an_older_release_takes_its_own_stack(tmp_path, capsys):
    plan = planned("vllm==0.29.0")
    assert [each.package.version for each in plan.packages] == ["0.29.0", "0.6.18", "0.6.18"]
    assert (plan.target.torch, plan.target.tree) == ("2.13.0", "cu130/sm120a")
    said = capsys.readouterr().err
    assert "0003-marlin-moe-scratch.patch was merged" in said  # its file has moved
    assert "part of 0004-skip-other-gpus.patch is left out" in said
    for package in plan.packages[:2]:
        patch_into(package, tmp_path / package.name)
    (moved,) = tmp_path.glob("vllm/csrc/**/marlin_moe_wna16/ops.cu")
    assert "indexed by threadblock" in moved.read_text()


def test_the_old_driver_s_vllm_comes_from_its_own_recipe():
    asked = Request(driver=parse_driver("570"), modules="core")
    usual, plan = make_plan(asked), make_plan(inquiry.resolved(replace(asked, env={"A": "1"})))
    assert (plan.target, plan.toolchain.digest) == (usual.target, usual.toolchain.digest)
    assert plan.recipe.main.upstream == usual.recipe.main.upstream
    assert plan.recipe.main.env == usual.recipe.main.env | {"A": "1"}
    assert [p.sha256 for p in plan.patches["vllm"]] == [p.sha256 for p in usual.patches["vllm"]]


def test_a_release_that_is_too_old_names_the_oldest():
    with pytest.raises(InputError, match=r"do not reach back to vllm 0\.21\.0") as caught:
        planned("vllm==0.21.0")
    assert "oldest that builds is 0.29" in caught.value.remedy


def test_the_torch_of_an_environment_picks_the_release(tmp_path):
    python = new_environment(tmp_path / "env")
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    version = '__version__, cuda = "2.13.0+cu130", "13.0"'
    write(site, {"torch/__init__.py": "", "torch/version.py": version})
    chosen = choices.read(str(python), None, None, "x86_64", None, [])
    name = doors._for_torch("vllm", "vllm", chosen)
    assert Version("0.29") <= Version(name.partition("==")[2]) < Version("0.35")
    with pytest.raises(InputError, match=r"needs torch==2\.14\.0, and not 2\.13\.0"):
        planned("vllm==0.35.0", python=str(python))


@pytest.mark.quick
def test_the_python_that_runs_blackwheel_is_an_input_of_a_recipe(tmp_path, monkeypatch):
    def key(minor):
        monkeypatch.setattr(
            choices, "sys", SimpleNamespace(version_info=SimpleNamespace(major=3, minor=minor))
        )
        chosen = choices.read(None, None, None, "x86_64", None, [])
        return doors._key(doors.read_order([str(tmp_path / "tiny")], chosen, [], []), planned)

    tiny(tmp_path, {})
    assert key(11) == key(11) != key(12)


@pytest.mark.quick
def test_another_cuda_for_arm_is_that_cuda(tmp_path):
    draft = Draft(tmp_path / "arm.toml", "aarch64")
    draft.table = config.read_toml(tiny(tmp_path, {}))
    del draft.table["cuda"]
    draft.set_cuda((13, 2))
    assert make_plan(Request("12.1a", str(draft.write()), "aarch64")).target.tree == "cu132/sm121a"


def test_a_release_with_patches_of_its_own(tmp_path):
    sha256 = "bed160ade6d9683b1001be352e5c8f23a32173185044aca96a8d0f23223f369a"
    patches = patchset.shipped_for("vllm", "0.36.0")
    assert [p.name for p in patches] == [p.name for p in patchset.shipped_for("vllm", "0.35.0")]
    wanted = {f"vllm-0.36.0/{name}" for patch in patches for name in patch.paths}
    with tarfile.open(pypi.fetch_pinned("vllm", "0.36.0", sha256)) as sdist:
        sdist.extractall(tmp_path, (each for each in sdist if each.name in wanted), filter="data")
    for patch in (each for each in patches if not patchset.is_optional(each)):
        patch.apply(tmp_path / "vllm-0.36.0")
    assert "as SASS for 12.x" in (tmp_path / "vllm-0.36.0/cmake/utils.cmake").read_text()


@pytest.fixture
def shipped_plan():
    return make_plan(Request(modules="core")).packages[0]


@pytest.fixture
def fork(tmp_path, shipped_plan):
    """It already has our patch of Marlin MoE's scratch, which is not committed."""
    fork = tmp_path / "vllm"
    shipped_plan.patch.fetch.source.lay_out(tmp_path / "whole")
    names = {name for patch in patchset.shipped_for("vllm", "0.35") for name in patch.paths}
    for name in (*names, "pyproject.toml", "requirements/cuda.txt"):  # enough for a plan
        if (tmp_path / "whole" / name).exists():
            os.renames(tmp_path / "whole" / name, fork / name)
    commit_all(fork)
    git(fork, "tag", "v0.35.0")
    shipped_plan.patch.patches[2].apply(fork)
    return fork


def test_a_fork_with_a_pull_request(fork, shipped_plan, tmp_path, capsys):
    commit = commit_all(fork)
    (fork / "mine.txt").write_text("mine\n")
    git(fork, "update-ref", "refs/pull/5/head", commit_all(fork))
    git(fork, "reset", "-q", "--hard", commit)

    (vllm, *_) = planned(f"vllm @ git+{fork.as_uri()}", pulls=["5"]).packages
    assert vllm.assemble.version == f"0.35.0.post0.dev1+cu130.sm120a.g{commit[:8]}.pr5"
    assert vllm.patch.fetch.upstream == shipped_plan.patch.fetch.upstream
    assert "0003-marlin-moe-scratch.patch is already upstream" in capsys.readouterr().err
    patch_into(vllm, tmp_path / "tree")
    assert (tmp_path / "tree/mine.txt").exists()


def test_a_conflict_that_the_result_depends_on(fork):
    ops = fork / "csrc/moe/marlin_moe_wna16/ops.cu"
    ops.write_text(ops.read_text().replace("sms * 4 * moe_block_size", "sms * 2 * moe_block_size"))
    commit_all(fork)
    with pytest.raises(RefusedError, match=r"0003-marlin-moe-scratch\.patch conflicts .* in csrc/"):
        planned(f"vllm @ git+{fork.as_uri()}")


@pytest.mark.parametrize("project", ["vllm", "flashinfer-python"])
def test_each_patch_has_a_range_and_one_copy(project):
    patches = [Patch.read(path) for path in (shipped("patches") / project).rglob("*.patch")]
    assert all(patchset.made_for(each) in each.versions for each in patches)
    assert len({each.text.removeprefix(each.header) for each in patches}) == len(patches)
    for version in {patchset.made_for(each) for each in patches}:
        names = [each.name for each in patchset.shipped_for(project, version)]
        assert len(set(names)) == len(names)


def test_a_merge_adds_and_removes_files(tmp_path):
    base, tree = tmp_path / "base", tmp_path / "tree"
    base.mkdir()
    (base / "old.txt").write_text("old\n")
    (base / "a.txt").write_text("1\n2\n3\n4\n")
    commit_all(base)
    shutil.copytree(base, tree, ignore=shutil.ignore_patterns(".git"))
    (tree / "a.txt").write_text("one\n2\n3\n4\n")
    (base / "old.txt").unlink()
    (base / "new file.bin").write_bytes(b"\0\1")
    (base / "a.txt").write_text("1\n2\n3\nfour\n")
    commit_all(base)
    (tmp_path / "p.patch").write_bytes(git(base, "diff", "--binary", "HEAD^", text=False))
    git(base, "checkout", "-q", "HEAD^")

    merged = merge(Patch.read(tmp_path / "p.patch"), lambda: base, tree)
    (tmp_path / "q.patch").write_text(merged.diff)
    Patch.read(tmp_path / "q.patch").apply(tree)
    found = {path.name: path.read_bytes() for path in tree.iterdir()}
    assert found == {"a.txt": b"one\n2\n3\nfour\n", "new file.bin": b"\0\1"}
