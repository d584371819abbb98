"""python -m benchmarks.split_units DIR: Marlin and FlashAttention 2 for sm_90, made both ways.

`plain/` and `split/` each get vLLM's libraries, cut down to the units that split_speed.py calls.
"""

import re
import sys
from pathlib import Path

from blackwheel import api
from blackwheel.cuda import elf, encode, fatbin, kernels
from blackwheel.net import pypi
from blackwheel.retarget import ptxas
from blackwheel.system import files
from blackwheel.wheels import library
from blackwheel.wheels.archive import Wheel

PIN = ("vllm", "0.35.0", "c1d271311e83a8272ef2b596f28f1145599dde26acdcc38046bb306fc762475b")
# Marlin's template arguments are vLLM's numbers for fp16 and for 4-bit GPTQ.
UNITS = {
    "marlin": ("vllm/_C_stable_libtorch.abi3.so", "6MarlinILl1125899906910725ELl1125899907892224E"),
    "attention": (
        "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so",
        r"16flash_fwd_kernelI\d+Flash_fwd_kernel_traitsILi128E.*bfloat16",
    ),
}


def only_units(kind: str, path: Path) -> Path:
    """The chosen units keep their PTX. The others have nothing for Hopper or Blackwell."""
    member, pattern = UNITS[kind]
    with Wheel(pypi.fetch_pinned(*PIN)) as wheel:
        wheel.extract(member, path)
    data = bytearray(path.read_bytes())
    with path.open("rb") as stream:
        host = library.Library(library.file_window(stream))
        (section,) = host.named(library.FATBIN)
        units = list(fatbin.read_units(elf.content(host.data, section)))
        older = [e for u in units for e in u.entries if str(e.image) in ("sm_75", "sm_80")]
        filler = min(older, key=lambda entry: entry.payload.size)
        for unit in units:
            ptx = [entry for entry in unit.entries if entry.image.kind == fatbin.PTX][-1:]
            names = kernels.read_ptx(ptx[0].plain().read(), lambda _: False).kernels if ptx else ()
            kept = ptx if any(re.search(pattern, name) for name in names) else [filler]
            made = encode.unit(list(map(encode.stored_image, kept)))
            if len(made) <= unit.size:
                at = section.offset + unit.offset
                data[at : at + unit.size] = made.ljust(unit.size, b"\0")
    path.write_bytes(data)
    return path


if __name__ == "__main__":
    with files.scratch_dir() as scratch:
        for name in UNITS:
            source = only_units(name, scratch / f"{name}.so")
            for way, least in {"plain": sys.maxsize, "split": 0}.items():
                ptxas._LONG_PTX, ptxas._LONG_SHARE = least, 0
                done = api.retarget(source, gpu="sm_90", out=Path(sys.argv[1], way))
                print(way, name, done.results[0].changed)
