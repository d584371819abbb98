"""The audit on binaries that need no compiler: verdicts, compilers, and what can be loaded."""

import json
import sys

import jsonschema
import pytest

from blackwheel import api
from blackwheel.audit import gate, render
from blackwheel.audit.rebuild import reasons_to_rebuild
from blackwheel.cuda import fatbin
from blackwheel.cuda.arch import Arch
from support.cli import SCHEMA, codes
from support.handmade import library, ptx, sass
from support.wheels import make_wheel

pytestmark = pytest.mark.quick
OURS = f"3{sys.version_info.minor}"


@pytest.fixture(autouse=True)
def empty_index(mirror, monkeypatch):
    for name, value in mirror.env.items():
        monkeypatch.setenv(name, value)


def audit(path, gpu="sm_120", **options):
    report = json.loads(json.dumps(api.audit(path, gpu=gpu, **options).as_json()))
    jsonschema.validate(report, SCHEMA)
    return report["wheels"][0]


def finding(wheel, code):
    return next((each for each in wheel["findings"] if each["code"] == code), None)


@pytest.mark.parametrize(
    ("images", "gpu", "driver", "verdict", "errors"),
    [
        ([sass("120")], "GB10", "580", "native", ""),
        ([sass("120a")], "GB10", "580", "fails", "nothing-loads near-miss"),
        ([sass("80"), ptx("80")], "5090", "580", "jit", ""),
        ([ptx("80", (9, 5))], "5090", "615", "fails", "ptx-too-new"),
        ([ptx("80", (9, 5))], "5090", "620", "jit", ""),
        ([sass("120")], "5090", "570", "fails", "cuda-too-new"),
    ],
)
def test_verdicts(tmp_path, images, gpu, driver, verdict, errors):
    wheel = audit(make_wheel(tmp_path, {"a.so": library(*images)}), gpu, driver=driver)
    assert (wheel["verdict"], codes(wheel)) == (verdict, set(errors.split()))


FAULTS = ("byte-mask", "reconvergence", "cute-gemm", "wgmma-registers")


@pytest.mark.parametrize(
    ("images", "gpu", "compilers", "faults"),
    [
        ([sass("120")], "5090", ["13.2.86"], ""),
        ([sass("120", "13.2.51")], "5090", ["13.2.51"], "byte-mask reconvergence"),
        ([sass("120", "13.0.88", compression=fatbin.LZ4)], "GB10", ["13.0.88"], "reconvergence"),
        (
            *([sass("120", "13.0.88", compression=fatbin.ZSTD)], "5090", ["13.0.88"]),
            "reconvergence cute-gemm",
        ),
        ([sass("80", "13.2.51"), sass("120")], "5090", ["13.2.86"], ""),
        ([sass("80", "13.2.51")], "A100", ["13.2.51"], ""),
        # The driver compiles PTX, so only the front end has a part in it.
        ([sass("80", "13.2.78"), ptx("80", (9, 2))], "5090", ["13.2.78"], ""),
        ([sass("100", "13.2.78"), ptx("100", (9, 2))], "5090", ["13.2.78"], "byte-mask"),
        # Retargeted: our ptxas cures its own faults, and not those of upstream's front end.
        ([sass("80", "13.2.78"), sass("120", from_ptx="80")], "5090", ["13.2.86"], ""),
        ([sass("100", "13.2.78"), sass("120", from_ptx="100")], "5090", ["13.2.86"], "byte-mask"),
    ],
)
def test_compilers_and_their_faults(tmp_path, images, gpu, compilers, faults):
    wheel = audit(make_wheel(tmp_path, {"a.so": library(*images)}), gpu)
    assert wheel["libraries"][0]["compilers"] == compilers
    message = (finding(wheel, "compiler-fault") or {"message": ""})["message"]
    assert [name for name in FAULTS if name in message] == faults.split()
    assert wheel["verdict"] != "fails"


def test_a_cubin_that_does_not_tell_its_compiler(tmp_path):
    (found,) = audit(make_wheel(tmp_path, {"a.so": library(sass("120", None))}))["libraries"]
    assert (found["compilers"], found["unnamed_cubins"]) == ([], 1)


def test_many_wheels_get_one_warning_and_still_pass(tmp_path):
    for name in ("one", "two", "three"):
        make_wheel(tmp_path, {"a.so": library(sass("120", "13.2.51"))}, name)
    found = api.audit(tmp_path, gpu="sm_120", driver="580")
    text = " ".join(render.as_text(found.reports).split())
    assert found.passed
    assert (text.count("compiler-fault"), text.count("byte-mask")) == (1, 1)
    assert "nvcc 13.2.51 made one, three, two" in text


def built(folder, nvcc, compiler, name="demo", version="1.0", patches=()):
    record = {
        "toolchain": {"lock_sha256": "", "cuda": "13.0", "nvcc": nvcc, "gcc": None},
        "patches": [{"name": patch, "sha256": ""} for patch in patches],
    }
    info = f"{name.replace('-', '_')}-{version}.dist-info/blackwheel.json"
    members = {"a.so": library(sass("120", compiler)), info: json.dumps(record)}
    return make_wheel(folder, members, name, version)


@pytest.mark.parametrize(
    ("nvcc", "compiler", "needs_it"),
    [("13.0.88", "13.0.88", True), ("13.2.86", "13.2.78", False), ("12.9.86", "12.9.86", False)],
)
def test_a_rebuild_is_asked_for_only_if_it_would_cure(tmp_path, nvcc, compiler, needs_it):
    path = built(tmp_path, nvcc, compiler)
    assert bool(reasons_to_rebuild(path, [Arch(12, 0)])) == needs_it
    remedy = finding(audit(path), "compiler-fault")["remedy"]
    assert ("from upstream" in remedy) == (nvcc == "13.2.86")


def test_among_others_our_wheel_is_blamed_only_for_upstreams_part(tmp_path):
    built(tmp_path, "13.2.86", "13.2.78", "a_built")
    make_wheel(tmp_path, {"b.so": library(sass("120", "13.2.51"))}, "other")
    text = " ".join(render.as_text(api.audit(tmp_path, gpu="sm_120").reports).split())
    assert "13.2.51 made other; nvcc 13.2.78 made upstream's a.so in a-built (a rebuild" in text
    assert "None yet" not in text  # `other` has a cure


@pytest.mark.parametrize("patches", [(), ("0002-launch-barriers.patch",)])
def test_our_patch_cures_flashinfer(tmp_path, patches):
    path = built(tmp_path, "13.2.86", "13.2.86", "flashinfer-jit-cache", "0.6.6+cu129", patches)
    assert bool(reasons_to_rebuild(path, [Arch(12, 0)])) == (not patches)
    assert bool(finding(audit(path), "package-fault")) == (not patches)


GOOD, BAD = library(sass("120")), library(sass("80", kernel="old"), sass("90", kernel="old"))
FOR_ARM = library(sass("80"), sass("90"), processor="aarch64")


@pytest.mark.parametrize(
    ("members", "verdict", "severity"),
    [
        ({"a.abi3.so": GOOD, "b.cpython-310-x86_64-linux-gnu.so": BAD}, "native", "warning"),
        ({"a.abi3.so": GOOD, f"b.cpython-{OURS}-x86_64-linux-gnu.so": BAD}, "fails", None),
        ({"a.cpython-39-x86_64-linux-gnu.so": GOOD}, "fails", "error"),
        ({"a.so": GOOD, "arm/a.so": FOR_ARM}, "native", "warning"),
        ({"a.so": library(sass("120"), processor="aarch64")}, "fails", "error"),
    ],
)
def test_only_what_can_be_loaded_decides(tmp_path, members, verdict, severity):
    wheel = audit(make_wheel(tmp_path, members, tag="cp310-abi3-linux_x86_64"))
    assert wheel["verdict"] == verdict
    assert (finding(wheel, "other-platform") or {}).get("severity") == severity


def test_a_gate_judges_for_every_python_that_could_install_the_wheel(tmp_path):
    members = {"a.abi3.so": GOOD, "b.cpython-310-x86_64-linux-gnu.so": BAD}
    path = make_wheel(tmp_path, members, tag="cp310-abi3-linux_x86_64")
    _, (report,) = gate.examine(path, [Arch(12, 0)], None, None)
    assert report.verdict == "fails"
