import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blackwheel.audit.scan import Scope, scan_binary
from blackwheel.cuda import encode, fatbin
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.window import Window
from blackwheel.errors import DamagedError

CODES = ("sm_80", "compute_80", "sm_90a", "sm_120f", "sm_121a")
GPUS = [Arch(8, 0), Arch(10, 0), Arch(12, 0), Arch(12, 1)]
PACKINGS = {
    0: ["--compress-mode=none"],
    fatbin.LZ4: ["--compress-mode=speed", "-Xfatbin=-compress-all"],
    fatbin.ZSTD: ["--compress-mode=size", "-Xfatbin=-compress-all"],
}


def read(data):
    return list(fatbin.read_units(Window.of(data)))


@pytest.fixture(scope="module")
def samples(nvcc):
    return {key: nvcc.fatbin(*CODES, flags=flags).read_bytes() for key, flags in PACKINGS.items()}


@pytest.mark.parametrize("packing", PACKINGS)
def test_reads_what_nvcc_wrote(samples, packing):
    (unit,) = read(samples[packing])
    assert sorted(map(str, unit.images)) == sorted(CODES)
    for entry in unit.entries:
        assert entry.image.flags & (fatbin.LZ4 | fatbin.ZSTD) == packing
        assert b"_ZN4demo4fillEPi" in entry.plain().read()


@pytest.mark.parametrize("packing", PACKINGS)
def test_writes_what_nvcc_writes(samples, packing):
    """Byte for byte, but for the compressor's output and the two fields that give its size."""
    (unit,) = read(samples[packing])
    for theirs in (entry for entry in unit.entries if entry.image.kind == fatbin.SASS):
        written = encode.sass_image(theirs.plain().read(), theirs.image.arch, packing)
        (ours,) = read(encode.unit([written]))[0].entries
        assert ours.header[:8] + ours.header[20:] == theirs.header[:8] + theirs.header[20:]
        assert ours.plain().read() == theirs.plain().read()
        assert packing or written == encode.stored_image(theirs)


@given(data=st.data())
def test_any_run_of_units_and_padding_reads_back(samples, data):
    pieces = st.tuples(st.sampled_from(list(samples.values())), st.integers(0, 1200))
    section, expected = b"", []
    for unit, padding in data.draw(st.lists(pieces, max_size=5)):
        expected.append((len(section), len(unit), len(CODES)))
        section += unit + bytes(8 * padding)
    assert [(unit.offset, unit.size, len(unit.images)) for unit in read(section)] == expected


@given(data=st.data())
def test_a_cut_unit_is_never_read(samples, data):
    whole = data.draw(st.sampled_from(list(samples.values())))
    with pytest.raises(DamagedError):
        read(whole[: data.draw(st.integers(1, len(whole) - 1))])


@settings(max_examples=600)
@given(data=st.data())
def test_damage_is_an_error_or_a_reading_within_the_bytes(samples, data):
    whole = bytearray(data.draw(st.sampled_from(list(samples.values()))))
    starts = [entry.payload.start for entry in read(bytes(whole))[0].entries]
    near_headers = st.builds(int.__add__, st.sampled_from(starts), st.integers(-76, 64))
    for at in data.draw(st.lists(near_headers | st.integers(4, len(whole) - 1), max_size=4)):
        whole[at] = data.draw(st.integers(0, 255))
    try:
        facts = scan_binary("x", Window.of(bytes(whole)), Scope(GPUS, lambda _: True))
    except DamagedError:
        return
    units = read(bytes(whole))
    assert len(facts.units) == len(units) == 1
    sizes = (len(entry.header) + entry.payload.size for entry in units[0].entries)
    assert fatbin.UNIT.size + sum(sizes) == units[0].size <= len(whole)


def test_a_bomb_is_refused_before_it_is_inflated(samples):
    data = bytearray(samples[fatbin.ZSTD])
    struct.pack_into("<Q", data, fatbin.UNIT.size + 56, 1 << 40)
    with pytest.raises(DamagedError, match="limit"):
        read(bytes(data))
