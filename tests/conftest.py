"""Tests share downloads and toolchains with the user's real home, and nothing else."""

import signal
from pathlib import Path

import pytest
from hypothesis import settings

from blackwheel.builder.plan.plan import make_plan
from blackwheel.builder.plan.request import Request
from blackwheel.net import conda
from blackwheel.system.home import home as blackwheel_home
from support.homes import make_home
from support.nvcc import Nvcc
from support.projects import tiny
from support.server import serving

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REAL_HOME = blackwheel_home()

# A shell starts a background job with SIGINT ignored, which every child would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


QUICK = (
    "builder/test_compare.py",
    "builder/test_variables.py",
    "cuda/",
    "doctor/test_reports.py",
    "net/test_download.py",
    "recipes/test_patch.py",
    "system/",
    "wheels/",
)


LARGE = (
    "patches/",
    "recipes/test_derive.py",
    "audit/test_real_wheels.py",
    "doctor/test_remedies_of_logs.py",
    "serving/test_build_model.py",
    "serving/test_check_model.py",
    "serving/test_kinds_of_model.py",
    "builder/test_arm.py::test_one_tree",
    "builder/test_cache.py::test_random_edits",
    "test_manual.py::test_the_output_that_is_shown_is_real[README",
)
# These, and the large ones for vllm-0.18, would take CI past its 20 minutes.
# Most have a twin there, for another tool or release.
SLOW = (
    "builder/test_cache.py::test_random_edits[sccache",
    "builder/test_cluster.py::test_a_compile_error",
    "builder/test_cluster.py::test_the_build_ends",
    "builder/test_like_pip.py::test_random_histories[scikit",
    "builder/test_like_pip.py::test_random_histories[setuptools-scm",
    "builder/test_old_code.py::test_an_extension_for_an_old_torch",
    "builder/test_sample.py::test_installed_outside_the_checkout[git",
    "recipes/test_derive.py::test_a_fork_with",
    "recipes/test_derive.py::test_an_older_release",
    "recipes/test_derive.py::test_the_torch_of_an_environment",
    "serving/test_check_model.py::test_the_older_vllm",
    "serving/test_check_model.py::test_with_no_compiler",
    "serving/test_kinds_of_model.py::test_hopper",
    "serving/test_serving_set.py::test_a_listed_model_with_no_answer",
)
# The files that take longest start first, so that no worker is left alone with one.
# Only one of them is vLLM's, whose first import takes a minute in each worker that shares it.
FIRST = ("serving/test_check", "builder/test_ca", "builder/test_ar", "serving/", "builder/")
FIRST += ("patches/", "recipes/", "doctor/", "audit/", "")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the large tests too")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def name(item):
        return item.nodeid.removeprefix("tests/")

    for item in items:
        is_quick = item.get_closest_marker("quick")
        if (name(item).startswith(LARGE) and not is_quick) or "runtime" in item.fixturenames:
            item.add_marker("large")
        is_older = item.get_closest_marker("large") and "[vllm-0.18" in item.name
        if name(item).startswith(SLOW) or is_older:
            item.add_marker("slow")
        marks = {mark.name for mark in item.iter_markers()} & {"downloads", "large"}
        if name(item).startswith(QUICK) and not marks and "toolchain" not in item.fixturenames:
            item.add_marker("quick")
    large = [each for each in items if each.get_closest_marker("large")]
    if not config.getoption("all"):
        config.hook.pytest_deselected(items=large)
        items[:] = [each for each in items if each not in large]
    items.sort(key=lambda item: [name(item).startswith(start) for start in FIRST].index(True))


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    folder = make_home(tmp_path_factory.mktemp("home"), REAL_HOME)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BLACKWHEEL_HOME", str(folder))
        for name in ("MAX_JOBS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"):
            patch.delenv(name, raising=False)
        patch.chdir(tmp_path_factory.mktemp("cwd"))  # where the default index is
        yield folder


@pytest.fixture
def empty_home(tmp_path, monkeypatch) -> Path:
    """A home with nothing at all in it."""
    monkeypatch.setenv("BLACKWHEEL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def own_home(empty_home) -> Path:
    """A home with cold caches, that shares only downloads and toolchains."""
    return make_home(empty_home, REAL_HOME)


@pytest.fixture
def small_home(empty_home) -> Path:
    """The same without vLLM's environments and packages, which `clean` is slow to measure."""
    return make_home(empty_home, REAL_HOME, ("downloads", "toolchains", "tools"))


@pytest.fixture(scope="session")
def toolchain(home):
    return conda.install(make_plan(Request(recipe="sample")).toolchain.lock)


@pytest.fixture(scope="session")
def nvcc(toolchain, tmp_path_factory, worker_id):
    """The workers of a run share what it has compiled."""
    own = tmp_path_factory.getbasetemp()
    return Nvcc(toolchain, (own if worker_id == "master" else own.parent) / "nvcc")


@pytest.fixture
def small(tmp_path):
    """A recipe that builds in a third of the time of `sample`."""
    return tiny(tmp_path / "small")


@pytest.fixture
def mirror():
    with serving() as server:
        yield server
