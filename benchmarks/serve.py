"""Twenty clients download a 500 MB wheel at once, against one client."""

import hashlib
import os
import subprocess
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from benchmarks.measure import BLACKWHEEL, Line, measure
from blackwheel.system.files import sha256_file

CLIENTS, MEGABYTES, TREE = 20, 500, "cu130/sm120"


def _download(url: str) -> str:
    with build_opener(ProxyHandler({})).open(url, timeout=300) as response:
        return hashlib.file_digest(response, "sha256").hexdigest()


def _peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def run(folder: Path) -> Iterator[Line]:
    wheel = folder / "large-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("large-1.0.dist-info/METADATA", "Name: large\nVersion: 1.0\n")
        for number in range(MEGABYTES):
            archive.writestr(f"large/{number}.bin", b"data" + os.urandom(10**6))
    where = ("--index", folder / "index")
    measure(
        *BLACKWHEEL, "publish", wheel, *where, "--tree", TREE, "--gpu=120", "--allow-no-gpu-code"
    )
    command = [*BLACKWHEEL, "index", "serve", *where, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"{server.stdout.readline().split()[-1]}{TREE}/files/{wheel.name}"
            _download(url)
            one = _peak_mib(server.pid)
            with ThreadPoolExecutor(CLIENTS) as pool:
                whole = list(pool.map(_download, [url] * CLIENTS)).count(sha256_file(wheel))
            many = _peak_mib(server.pid)
        finally:
            server.terminate()
    yield f"{whole} of {CLIENTS} downloads are whole", whole == CLIENTS
    yield f"server memory {many:.0f} MiB, {many / one:.2f} times one client's", many < 1.5 * one
