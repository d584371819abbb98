"""The set `serving` is what vLLM asks for over the shipped list: no less, and no more."""

import json
from dataclasses import replace
from functools import partial

import pytest

from blackwheel.audit.policy import covers
from blackwheel.builder.plan.plan import make_plan
from blackwheel.builder.plan.request import Request
from blackwheel.cuda.arch import Arch
from blackwheel.net import uv
from blackwheel.recipes import patchset
from blackwheel.recipes.recipe import Recipe, find_recipe
from blackwheel.serving import lists, probe, sets
from blackwheel.system import config, console
from blackwheel.system.console import reporting

both = pytest.mark.parametrize("name", ["vllm-0.35", "vllm-0.18"])


def lock_of(name):
    path = find_recipe(name)
    recipe = config.load(path, Recipe)
    entry = recipe.packages[-1].model_sets["serving"]
    lock = lists.locked(path, recipe, entry, lists.read_list(path.parent / entry.models))
    assert lock, "the list or a shape has changed: run `blackwheel recipe modules`"
    return lock


def planned(name, arch="12.0a"):
    return {each.name for each in make_plan(Request(arch, name)).packages[-1].choice.modules}


@pytest.mark.parametrize(
    ("name", "gpu", "every"),
    [("vllm-0.35", Arch(12, 1), 24), ("vllm-0.18", Arch(12, 0), 49)],
)
def test_the_lock_is_what_vllm_asks_for(runtime, shapes, name, gpu, every):
    """On a sample. `blackwheel recipe modules --check` asks about the whole list."""
    listed = lists.read_list(shapes / "serving.txt")[::every]
    models = [each for each in listed if each.label not in lock_of(name).unanswered]
    labels = {model.label for model in models}
    choice = sets.for_models(runtime(name), [gpu], models)
    assert choice.kernels <= set(" ".join(lock_of(name).kernels).split())
    assert {
        (each.name, model): each.call_json() for each in choice.modules for model in each.models
    } == {
        (each.name, model): each.call_json()
        for each in lock_of(name).modules
        for model in labels.intersection(each.models)
        if covers(each.gpus, gpu)
    }


@pytest.mark.slow
def test_many_models_are_counted_as_they_end(runtime, shapes, monkeypatch):
    monkeypatch.setattr(console, "_PLAIN_INTERVAL", 0)
    ours, lines, said = runtime("vllm-0.35"), lists.read_list(shapes / "serving.txt")[:3], []
    request = probe.request_for(Arch(12, 0), None, lines, jobs=1) | {"remedies": False}
    with reporting(said.append):
        probe.run(ours.engine, ours.install(), request, lines)
    counts = [line for line in dict.fromkeys(said) if line.endswith(" done")]
    assert counts[:2] == ["vLLM: 0 of 3 models done", "vLLM: 1 of 3 models done"]


@both
def test_each_module_is_for_a_listed_model_and_can_be_made(runtime, name):
    lock = lock_of(name)
    assert all(each.models and set(each.models) <= set(lock.models) for each in lock.modules)
    assert len({model.split()[0] for model in lock.models}) >= 20
    assert planned(name) | planned(name, "12.1a") == {each.name for each in lock.modules}
    made = probe.names_made_by(runtime(name), Arch(12, 0), lock.modules)
    assert all(each.name in names for each, names in zip(lock.modules, made, strict=True))


def test_the_default_release_answers_for_the_whole_list():
    assert lock_of("vllm-0.35").unanswered == ()


@pytest.fixture
def next_release(runtime, shapes, tmp_path):
    """A recipe whose lock is another release's, and has a model that this one cannot follow."""
    lock = json.loads((shapes.parent / "locks/vllm-0.35-serving.json").read_text())
    broken = "llama-3.2-1b --no-such-flag"
    rope, gone = (
        next(m for m in lock["modules"] if m["name"] == n) for n in ("rope", "concat_mla")
    )
    gone["call"] = "flashinfer.jit.norm:gen_nothing"
    lock["modules"] = [each | {"models": [broken]} for each in (rope, gone)]
    (tmp_path / "lock.json").write_text(json.dumps(lock | {"versions": {"vllm": "0.1"}}))
    (tmp_path / "llama-3.2-1b").symlink_to(shapes / "llama-3.2-1b")
    (tmp_path / "list.txt").write_text(f"llama-3.2-1b\n{broken}\n")
    text = find_recipe("vllm-0.35").read_text().replace("models/serving.txt", "list.txt")
    path = tmp_path / "next.toml"
    path.write_text(text.replace("locks/vllm-0.35-serving.json", "lock.json"))
    recipe = config.load(path, Recipe)
    patches = patchset.choose(path, recipe)
    return partial(sets.choose, path, recipe, recipe.packages[-1], [Arch(12, 0, "a")], patches)


def test_a_listed_model_with_no_answer_takes_the_nearest_locks_modules(next_release):
    said = []
    with reporting(said.append):
        assert next_release(wait=False).is_provisional
        assert not any("asking" in line for line in said)
        choice = next_release()
    assert [each.name for each in choice.modules] == ["rope", "sampling"]
    assert any("no answer for llama-3.2-1b --no-such-flag" in line for line in said)
    assert any("1 module from the lock of vLLM 0.1" in line for line in said)


def test_another_gpu_gets_no_module_that_is_for_12x():
    modules = planned("vllm-0.35", "8.6")
    assert "sampling" in modules
    assert not {"fused_moe_120", "gemm_sm120"} & modules


@pytest.mark.parametrize(("nvcc", "is_pinned"), [("13.0.88", False), ("13.4.92", True)])
def test_a_set_pins_pips_nvcc_where_it_would_not_match_the_headers(runtime, nvcc, is_pinned):
    ours = runtime("vllm-0.35")
    lock = ours.requirements.replace("nvcc==13.0.88", f"nvcc=={nvcc}")
    extras = replace(ours, requirements=lock).extras
    assert bool(extras) == is_pinned
    if is_pinned:
        wanted = [*extras, "torch==2.14.0", "nvidia-cuda-nvcc"]
        assert "nvcc==13.0.88" in uv.solve(wanted, {}, "3.11", "x86_64-manylinux_2_28", "Solving")
