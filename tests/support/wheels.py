"""Wheels to test with: small ones made here, and real ones pinned by hash."""

import base64
import csv
import hashlib
import json
import zipfile
from pathlib import Path

from blackwheel.audit import gate
from blackwheel.cuda.arch import Arch
from blackwheel.net import pypi

PINS = {
    "sgl-kernel 0.1.9 x86_64": ("f762e98cfa890313d1f53e00a380b6c81659f9e4c259ddf50919e4858a5554a2"),
    "xformers 0.0.30 x86_64": ("60396dff69a04071249809885962b7365afe650a7910f094d67b045b47a60388"),
    "bitsandbytes 0.45.2 x86_64": (
        "ba3a720187f518b172ebce4081049c682ae3fd8284947e22499b256ff99a2bc3"
    ),
    "bitsandbytes 0.45.3 x86_64": (
        "720d67ffa8a5c61c958fb62517e8abbb2ab0ac1b33b66506ae911cb34c836c70"
    ),
    "vllm 0.9.2 x86_64": ("f3c5da29a286f4933b480a5b4749fab226564f35c96928eeef547f88d385cd34"),
    "vllm 0.23.0 x86_64": ("872aeb7c36a1ea942216af067ce870ffdf960804e829367e1b4eb36d4831c03c"),
    "cupy-cuda12x 13.4.1 x86_64": (
        "081f543178a118d08f00e7f9caea77839e37912cbfc6542ecc4245fe6580c4ce"
    ),
    "torch 2.6.0 x86_64": ("7979834102cd5b7a43cc64e87f2f3b14bd0e1458f06e9f88ffa386d07c7446e1"),
    "tensorflow 2.20.0 x86_64": (
        "481499fd0f824583de8945be61d5e827898cdaa4f5ea1bc2cc28ca2ccff8229e"
    ),
    "vllm 0.15.1 aarch64": ("97bfc79b0c29d242c57b0d395e48d2949a868957587b853deb813a985a41ed6e"),
    "vllm 0.15.1 x86_64": ("d3810299d331fc1031c8a2a9886f1f0e0cc2f14ddad284d337174324b1c83e92"),
    "vllm 0.18.0 aarch64": ("66a2c5bcf1bdf8de3e63b9fee067754068108cd510c65ffba70ff4368c33cba8"),
    "vllm 0.35.0 aarch64": ("c83a6cbd23f42e80015d7952c68addc8c4d5605fe13f8374c48d927024ddfe4c"),
    "vllm 0.35.0 x86_64": ("c1d271311e83a8272ef2b596f28f1145599dde26acdcc38046bb306fc762475b"),
    "faiss-gpu-cu12 1.13.2 x86_64": (
        "752fa4044ec10a3a55f4fa0e81472db8915b4fa40bec6166959c69391b3e5142"
    ),
    "torchvision 0.25.0 x86_64": (
        "153c0d2cbc34b7cf2da19d73450f24ba36d2b75ec9211b9962b5022fb9e4ecee"
    ),
}


def real(key) -> Path:
    name, version, *_ = key.split()
    return pypi.fetch_pinned(name, version, PINS[key])


def make_wheel(folder, members, name="demo", version="1.0", tag="py3-none-linux_x86_64", meta=""):
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    members = {
        key: value.read_bytes() if isinstance(value, Path) else value
        for key, value in members.items()
    }
    members[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{meta}"
    members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"
    members[f"{info}/RECORD"] = "".join(f"{key},,\n" for key in [*members, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for key, value in members.items():
            archive.writestr(zipfile.ZipInfo(key), value, zipfile.ZIP_DEFLATED, 1)
    return path


def admitted(paths):
    return gate.admit_wheels(paths, [Arch(12, 0)], None, False, True)


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def assert_true_record(path):
    members = contents(path)
    (record,) = (name for name in members if name.endswith(".dist-info/RECORD"))
    rows = {row[0]: row[1:] for row in csv.reader(members.pop(record).decode().splitlines())}
    assert rows.pop(record) == ["", ""]
    assert rows == {
        name: [
            "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode()[:-1],
            str(len(data)),
        ]
        for name, data in members.items()
    }


def provenance(wheel):
    return json.loads(next(v for k, v in contents(wheel).items() if k.endswith("/blackwheel.json")))
