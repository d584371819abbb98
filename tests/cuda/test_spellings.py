import pytest

from blackwheel.cuda.arch import Arch, parse_arch_list, parse_gpu
from blackwheel.cuda.driver import parse_driver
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
