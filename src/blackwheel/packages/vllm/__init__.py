"""vLLM as an `Engine`. The programs in `inside` run in the environment that has it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from blackwheel.packages import flashinfer
from blackwheel.packages.vllm import launch

PROJECT, TITLE = "vllm", "vLLM"
STACK: tuple[str, ...] = (PROJECT, flashinfer.PROJECT, flashinfer.CACHE_PROJECT)
IMPORTS: tuple[str, ...] = ("vllm", flashinfer.MODULE)
RECIPES: tuple[str, ...] = ("vllm-0.35", "vllm-0.18")
# What those build, by the oldest driver. From `_OLDEST_BUILT` on, any release builds.
_BUILT = {580: "0.35.0", 0: "0.18.0"}
_OLDEST_BUILT = (0, 29)
SERVE: tuple[str, ...] = ("vllm", "serve")
PROGRAMS = Path(__file__).with_name("inside")
WARM_START, PLUGINS = PROGRAMS / "warm_start.py", "vllm.general_plugins"
SETTINGS: tuple[str, ...] = ("VLLM_", "FLASHINFER_")
TINY_MODELS = ("plain", "awq", "fp8-kv", "moe", "nvfp4")
ONE_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
_DESCRIBED_GPU: dict[str, str | None] = {
    **ONE_PROCESS,
    "CUDA_VISIBLE_DEVICES": None,
    "FLASHINFER_NO_DOWNLOAD": "1",
    # Triton's compiler and the engine allocate a great deal. These save page faults and time.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{each}" for each in ("hugetlb=1", "tcache_count=4096", "top_pad=0x1000000")
    ),
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "TRITON_CACHE_AUTOTUNING": "0",
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
    "VLLM_DISABLE_PYNCCL": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_CONFIG_PATH": None,
    "VLLM_TRITON_JIT_WARMUP_NUM_THREADS": "1",
}
# For a recipe's set: a machine with no system CUDA, where vLLM uses all of FlashInfer.
_NO_SYSTEM_CUDA = {
    "CUDA_HOME": "/nonexistent",
    "FLASHINFER_CUDA_ARCH_LIST": None,
    "FLASHINFER_DISABLE_JIT": None,
    # Triton then takes its own, and FlashInfer does not give it the one on PATH.
    **dict.fromkeys(("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"), "/nonexistent"),
    "VLLM_HAS_FLASHINFER_CUBIN": "1",
}
_CACHES = ("VLLM_CACHE_ROOT", "FLASHINFER_WORKSPACE_BASE", "TRITON_CACHE_DIR", "TILELANG_CACHE_DIR")

server_arguments, split_model, options = launch.server_arguments, launch.split_model, launch.options


def described_gpu(cache: Path, *, system_cuda: bool) -> dict[str, str | None]:
    # The engine's made-up measurements must not reach the caches of a real server.
    return {**_DESCRIBED_GPU, **own_caches(cache), **({} if system_cuda else _NO_SYSTEM_CUDA)}


def own_caches(folder: Path) -> dict[str, str]:
    return dict.fromkeys(_CACHES, str(folder))


def private_server(
    words: Sequence[str], env: Mapping[str, str], socket: Path, key: str
) -> tuple[list[str], dict[str, str]]:
    """Of two equal options vLLM takes the last, and those of a --config file come first."""
    model, *options = words
    (socket.parent / "blackwheel_inside").symlink_to(PROGRAMS)
    watcher = ["--worker-extension-cls", "blackwheel_inside.smoke_worker.Watcher"]
    if any(re.fullmatch(r"(.*=)?ray", word) for word in options):
        watcher = []  # other machines could not import it
    private = [f"--uds={socket}", f"--api-key={key}", "--ssl-keyfile=", "--ssl-certfile="]
    variables = {
        "PYTHONPATH": ":".join(filter(None, [env.get("PYTHONPATH"), str(socket.parent)])),
        "PYTHONSAFEPATH": "1",  # not the sources in the working folder
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_SERVER_DEV_MODE": "1",  # for /collective_rpc, which reaches the watcher
    }
    argv = ["-m", "vllm.entrypoints.cli.main", "serve", model, *watcher, *options, *private]
    return argv, {**env, **variables}


def stack_words(version: str) -> list[str]:
    release = re.fullmatch(r"(\d+)\.(\d+)\.\d+(\.post\d+)?", version := version.partition("+")[0])
    if version == _BUILT[0]:
        return ["--recipe", RECIPES[-1]]
    is_other = (
        release and version != _BUILT[580] and (int(release[1]), int(release[2])) >= _OLDEST_BUILT
    )
    return [f"{PROJECT}=={version}"] if is_other else []


def build_command(version: str, flags: str, driver: int | None) -> str:
    """Builds this version if that can be done, and else says which it builds."""
    if driver and driver < 580 and "aarch64" in flags:
        flags = re.sub(r" --driver \d+", "", flags)
        return f"{build_command(version, flags, None)}  # for Arm, it takes driver 580"
    built = next(each for oldest, each in _BUILT.items() if (driver or 999) >= oldest)
    release = re.fullmatch(r"(\d+)\.(\d+)\.\d+(\.post\d+)?", version := version.partition("+")[0])
    if not release or version == built:
        return f"blackwheel build {flags}"
    if (int(release[1]), int(release[2])) >= _OLDEST_BUILT and built == _BUILT[580]:
        return f"blackwheel build {PROJECT}=={version} {flags}"
    return f"blackwheel build {flags}  # builds {TITLE} {built} in the place of {version}"
