"""`blackwheel warm`, with a toy in vLLM's place. tests/hardware runs the real one."""

import pickle
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from blackwheel.index.publish import publish
from blackwheel.index.tree import Tree
from blackwheel.serving import texts
from support.builds import new_environment
from support.cli import blackwheel, error_of
from support.wheels import admitted, contents, make_wheel

# What a server leaves in its caches, with the folders and secrets that a real one leaves there.
WRITES_CACHES = """
import os, pathlib, pickle, sys
import vllm.engine.arg_utils
root = pathlib.Path(os.environ["VLLM_CACHE_ROOT"], "torch_compile_cache")
root.mkdir(parents=True, exist_ok=True)
(root / "model").write_bytes(pickle.dumps([__file__, os.environ.get("HF_TOKEN"), 7]))
(root / "handles.py").write_text(repr(str(root / "model")))
(root / "cache_key_factors.json").write_text(repr(sys.argv))
"""
VLLM = {
    "vllm/engine/arg_utils.py": "",
    "vllm/envs.py": "import os; VLLM_CACHE_ROOT = os.environ['VLLM_CACHE_ROOT']",
    "vllm/platforms.py": "import os, types\n"
    "current_platform = types.SimpleNamespace(get_device_name=lambda: os.environ['CARD'])",
    "vllm/entrypoints/cli/main.py": WRITES_CACHES
    + Path(__file__).with_name("stand_in.py").read_text(),
    "torch.py": "import types; cuda = types.SimpleNamespace(get_device_capability=lambda: (12, 0))",
}


@pytest.fixture
def served(tmp_path):
    """An index with the toy's set, and a function that installs its current set somewhere."""
    wheels = [make_wheel(tmp_path, VLLM, "vllm", "0.35.0+cu130.sm120a", "py3-none-any")]
    wheels += [make_wheel(tmp_path, {}, name, tag="py3-none-any") for name in ("torch", "triton")]
    tree = Tree(tmp_path / "index", "cu130/sm120a")
    command = publish(tree, admitted(wheels), rebuilt=True).install
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/config.json").write_text("{}")
    (tmp_path / "toy/text").write_text(texts.PASSAGE)

    def install(name):
        python = new_environment(tmp_path / name)
        argv = [sys.executable, "-m", "uv", *shlex.split(command), "--python", python, "-q"]
        subprocess.run([*argv, "--index-url", (tree.path / "simple").as_uri()], check=True)
        return python

    return tree, install


def test_each_card_gets_what_was_made_on_it_and_no_folder_or_secret(served, tmp_path):
    tree, install = served
    first, line = (
        install("first"),
        f"HF_TOKEN=hf_secret123 vllm serve {tmp_path}/toy --api-key k3y456",
    )
    for card in ("RTX 5090", "RTX PRO 6000"):
        argv = ["warm", line, "--python", first, "--index", tree.root, "--out", tmp_path / "out"]
        assert "Install with:" in blackwheel(*argv, env={"CARD": card}).stdout
    (wheel,) = (tmp_path / "out").glob("*.whl")
    for name, data in contents(wheel).items():
        assert not any(each in data for each in (bytes(tmp_path), b"hf_secret", b"k3y456")), name

    python = install("second")
    for card, is_known in (("RTX 5090", True), ("RTX PRO 6000", True), ("RTX 5080", False)):
        cache = tmp_path / f"cache of {card}"
        env = {"CARD": card, "VLLM_CACHE_ROOT": str(cache)}
        subprocess.run([python, "-c", "import vllm.engine.arg_utils"], env=env, check=True)
        assert cache.exists() == is_known
        if is_known:
            model = cache / "torch_compile_cache/model"
            assert pickle.loads(model.read_bytes())[2] == 7
            assert model.with_name("handles.py").read_text() == repr(str(model))


def test_a_machine_that_cannot_fetch_the_gates_tool_is_told_before_anything_starts(
    served, tmp_path
):
    python = served[1]("first")
    env = {"BLACKWHEEL_HOME": str(tmp_path / "empty"), "PIP_INDEX_URL": served[0].path.as_uri()}
    done = blackwheel("warm", tmp_path / "toy", "--python", python, env=env, status=2)
    assert "cuobjdump" in done.stderr
    assert "starting" not in done.stderr


def test_an_environment_from_another_set_is_refused_before_anything_starts(served, tmp_path):
    tree, install = served
    python = install("old")
    newer = make_wheel(tmp_path, {"vllm/new.py": ""}, "vllm", "0.36.0", "py3-none-any")
    publish(tree, admitted([newer]), rebuilt=True)
    said = error_of("warm", tmp_path / "toy", "--python", python, "--index", tree.root)
    assert "No current or held set" in said
    assert not list((tmp_path / "toy").glob("*.pid"))
    assert "has no vllm" in error_of("warm", tmp_path / "toy", "--python", sys.executable)
