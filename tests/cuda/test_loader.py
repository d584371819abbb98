import os
import subprocess
import zipfile

import pytest

from blackwheel.cuda import fatbin, loader
from blackwheel.cuda.arch import parse_arch, parse_gpu
from blackwheel.cuda.driver import parse_driver
from blackwheel.cuda.window import Window
from blackwheel.net import pypi
from support.nvcc import KERNEL, gencode

NVCC_13_2 = {
    "nvidia-cuda-nvcc": (
        "13.2.86",
        "7d3f56c8d705bad35bbba69eb0470d90856fd5d4dc48c6a6173aaf1e9f887cf5",
    ),
    "nvidia-nvvm": ("13.2.86", "a9244f3209922d655612c11ebb4117ea1f80983cb2b215c9cccded127282cebc"),
    "nvidia-cuda-crt": (
        "13.2.86",
        "e3ab08801bf9b1e6dc979275d25e816bb5000521b648e19c324d5eef0c79f1da",
    ),
    "nvidia-cuda-runtime": (
        "13.2.86",
        "3498247680dfddce31bad102af7e3e26fc795342a3cac64722bb0fa95e7f60f0",
    ),
    "nvidia-cuda-cccl": (
        "13.2.86",
        "35da671cf0cecd3539da214a11bb8e7634366c9e950da9c5feecf6c490a65b20",
    ),
}


@pytest.fixture(scope="module")
def newer_fatbin(toolchain, tmp_path_factory):
    """Compiles with nvcc 13.2, whose PTX driver 580 refuses."""
    root = tmp_path_factory.mktemp("nvcc-13.2")
    for name, (version, sha256) in NVCC_13_2.items():
        with zipfile.ZipFile(pypi.fetch_pinned(name, version, sha256)) as archive:
            for member in archive.namelist():
                os.chmod(archive.extract(member, root), 0o755)  # noqa: PTH101
    (root / "k.cu").write_text(KERNEL)

    def build(*codes):
        nvcc = [root / "nvidia/cu13/bin/nvcc", "-ccbin", toolchain.gnu("g++"), "-fatbin"]
        subprocess.run([*nvcc, *gencode(*codes), "k.cu", "-o", "k.fatbin"], cwd=root, check=True)
        return root / "k.fatbin"

    return build


# What an H100 with driver 580.178 did: the arch of the code that ran, or the error.
@pytest.mark.parametrize(
    ("codes", "toolkit", "outcome"),
    [
        ("sm_80", "13.0", "error 209"),
        ("sm_80 compute_80", "13.0", 800),
        ("sm_80 compute_80", "13.2", "error 222"),
        ("sm_90", "13.2", 900),
        ("sm_90 compute_90", "13.2", 900),
        ("sm_90a", "13.0", 900),
        ("compute_90a", "13.0", 900),
        ("sm_120a", "13.0", "error 209"),
        ("compute_100", "13.0", "error 209"),
        ("compute_80 compute_100", "13.0", 800),
        ("compute_75 compute_80 compute_89", "13.0", 890),
    ],
)
def test_h100(nvcc, newer_fatbin, codes, toolkit, outcome):
    path = (newer_fatbin if toolkit == "13.2" else nvcc.fatbin)(*codes.split())
    (unit,) = fatbin.read_units(Window.of(path.read_bytes()))
    gpu = parse_gpu("H100")
    status = loader.status(unit.images, gpu, parse_driver("580.178"))
    errors = {loader.Status.ABSENT: "error 209", loader.Status.PTX_TOO_NEW: "error 222"}
    assert (errors.get(status) or loader.choose(unit.images, gpu).arch.number * 10) == outcome
    assert (status is loader.Status.NATIVE) == ("sm_90" in codes)


@pytest.mark.parametrize(
    ("kind", "arch", "loads_on", "fails_on"),
    [
        (fatbin.SASS, "120", "120 121", "100 110"),
        (fatbin.SASS, "121", "121", "120"),
        (fatbin.SASS, "120a", "120", "121"),
        (fatbin.PTX, "120a", "120", "121"),
        (fatbin.SASS, "120f", "120 121", "100"),
        (fatbin.PTX, "100f", "100 103 107", "101 110 120"),
        (fatbin.SASS, "80", "80 86 89", "75 87 90"),
        (fatbin.PTX, "80", "80 87 90 121", "75"),
        (fatbin.LTO_IR, "120", "", "120"),
    ],
)
def test_rules(kind, arch, loads_on, fails_on):
    image = fatbin.Image(kind, parse_arch(arch), (9, 0))
    gpus = f"{loads_on} {fails_on}".split()
    assert [gpu for gpu in gpus if loader.fits(image, parse_gpu(gpu))] == loads_on.split()
