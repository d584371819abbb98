import pytest

from blackwheel.cuda.arch import Arch, parse_arch_list, parse_gpu, parse_gpus
from blackwheel.cuda.driver import parse_driver, parse_drivers
from blackwheel.errors import InputError

GPUS = {
    120: ["sm_120", "SM120", "120", "12.0", "12.0a", " sm_120f ", "RTX 5090", "rtx5070ti"],
    121: ["GB10", "NVIDIA GB10", "DGX Spark", "12.1a", "compute_121"],
    100: ["B200", "GB200", "10.0"],
    90: ["NVIDIA H100 80GB HBM3", "GH200", "9.0a"],
    89: ["NVIDIA GeForce RTX 4090", "RTX 6000 Ada Generation", "L40S"],
    86: ["RTX A6000", "A10G", "RTX 3090"],
    80: ["A100-SXM4-80GB"],
    75: ["Tesla T4"],
    70: ["7.0", "V100"],
}


@pytest.mark.parametrize(("number", "text"), [(n, t) for n, texts in GPUS.items() for t in texts])
def test_gpu(number, text):
    assert parse_gpu(text) == Arch.from_number(number)


@pytest.mark.parametrize(
    "text", ["NVIDIA RTX 6000D", "RTX 6000 Pro", "RTX 6000 Blackwell", "5090", "12.0+PTX"]
)
def test_more_names_of_sm_120(text):
    assert parse_gpus(text) == [Arch(12, 0)]


@pytest.mark.parametrize(
    "text",
    [
        "NVIDIA GeForce RTX 5090\nNVIDIA H100 80GB HBM3\n",
        "NVIDIA GeForce RTX 5090 NVIDIA H100 PCIe",
        "compute_cap\r\n12.0\r\n9.0\r\n",
        "12.0 9.0+PTX",
        "RTX 5090; h100",
        "name, compute_cap, driver_version\nNVIDIA New, 12.0, 580.95\nNVIDIA H20, 9.0, 580.95",
        "0, NVIDIA RTX PRO 4500 Blackwell, 32623 MiB\n1, NVIDIA H200, 143771 MiB",
        "GPU 0: NVIDIA GeForce RTX 5080 (UUID: GPU-a100-b200)\nGPU 1: NVIDIA H100 (UUID: GPU-1)",
    ],
)
def test_no_gpu_of_a_list_is_dropped(text):
    assert parse_gpus(text) == [Arch(12, 0), Arch(9, 0)]


def test_an_unknown_gpu_in_a_list_is_refused():
    with pytest.raises(InputError, match="Banana"):
        parse_gpus("NVIDIA GeForce RTX 5090\nNVIDIA Banana")


def test_a_list_of_drivers():
    found = parse_drivers("driver_version\n570.86\n580-open, nvidia-driver-575-server 590")
    assert [each.branch for each in found] == [570, 580, 575, 590]


def test_the_two_rtx_6000s_are_told_apart():
    assert parse_gpu("NVIDIA RTX PRO 6000 Blackwell Workstation Edition") == Arch(12, 0)
    assert parse_gpu("Quadro RTX 6000") == Arch(7, 5)


@pytest.mark.parametrize(
    "text", ["", "12", "6.1", "sm_999", "8.6a", "9.0f", "RTX 6000", "Blackwell"]
)
def test_unknown_or_ambiguous_gpu(text):
    with pytest.raises(InputError, match="not a known GPU"):
        parse_gpu(text)


@pytest.mark.parametrize("text", ["12.0a;12.1a", "12.1a, 12.0a", " 12.0a  12.1a;12.0a;"])
def test_arch_list(text):
    assert parse_arch_list(text) == (Arch(12, 0, "a"), Arch(12, 1, "a"))


@pytest.mark.parametrize("text", ["570", "570.211.01", "r570", "R570", "570.86"])
def test_driver(text):
    assert parse_driver(text).branch == 570


@pytest.mark.parametrize("text", ["", "13.0", "57", "5700", "latest", "570."])
def test_not_a_driver(text):
    with pytest.raises(InputError):
        parse_driver(text)
