import random

import pytest

from blackwheel.wheels.archive import Wheel
from support.wheels import make_wheel

MIB = 1 << 20


@pytest.mark.parametrize("size", [0, 1, MIB - 1, MIB, MIB + 1, MIB + 300, 3 * MIB + 70_000])
def test_a_member_is_read_whole_in_bounded_chunks(tmp_path, size):
    noise = random.Random(size).randbytes(size)
    members = {"zeros": bytes(size), "noise": noise, "both": noise + bytes(size)}
    with Wheel(make_wheel(tmp_path, members)) as wheel:
        for name, content in members.items():
            chunks = list(wheel.chunks(name))
            assert b"".join(chunks) == content
            assert all(0 < len(chunk) <= MIB for chunk in chunks)
