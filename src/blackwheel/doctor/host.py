"""Reads the machine and an environment, and finds the one next command. It changes nothing."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from blackwheel.audit import inputs, judge
from blackwheel.audit.report import Report, Verdict
from blackwheel.cuda.arch import Arch, parse_arch
from blackwheel.cuda.driver import Driver, driver_for_cuda, first_release
from blackwheel.errors import InputError
from blackwheel.index import installed
from blackwheel.packages import SERVING_STACK, engine, kernel_library
from blackwheel.system import gpus as local
from blackwheel.system import machine, process
from blackwheel.system.console import size_text
from blackwheel.system.home import home

_PACKAGES = (*SERVING_STACK, "torch")


@dataclass(frozen=True)
class Checkup:
    """`problem` is empty when all is well; `next` is then the command that confirms it."""

    facts: dict[str, str]
    reports: list[Report]
    problem: str
    next: str


class Environment:
    """An environment's files. Nothing in it is imported."""

    def __init__(self, given: Path | None) -> None:
        root = given or Path(os.environ.get("VIRTUAL_ENV") or sys.prefix)
        self.root = root.absolute().parent.parent if root.is_file() else root
        self.sites = inputs.site_folders(self.root)
        if not self.sites:
            raise InputError(f"{root} is not a Python environment.", "Give its folder as --python.")
        found = metadata.distributions(path=[str(site) for site in self.sites])
        self._found = {str(canonicalize_name(each.name)): each for each in found if each.name}
        self.versions = {name: each.version for name, each in self._found.items()}

    @property
    def builds(self) -> installed.Installed:
        def build_tag(name: str) -> int:
            match = re.search(r"(?m)^Build: *(\d+)", self._found[name].read_text("WHEEL") or "")
            return int(match[1]) if match else 0

        return {name: (version, build_tag(name)) for name, version in self.versions.items()}

    def files(self, pattern: str) -> list[Path]:
        return [path for site in self.sites for path in sorted(site.glob(pattern))]

    @property
    def torch_cuda(self) -> str | None:
        text = "".join(path.read_text(errors="replace") for path in self.files("torch/version.py"))
        match = re.search(r"(?m)^cuda\b.*= *['\"](\d+\.\d+)", text)
        return match[1] if match else None


def _nvcc() -> str:
    cuda_home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    program = shutil.which("nvcc") or shutil.which("nvcc", path=f"{cuda_home}/bin")
    if program is None:
        return "none (Blackwheel needs none)"
    match = re.search(r"V(\d[\d.]+)", process.capture([program, "--version"], timeout=30).stdout)
    return f"{match[1] if match else 'does not answer'} ({program})"


def _triton_knows(environment: Environment, gpu: Arch) -> bool | None:
    """None without Triton. Newer Tritons bring a second ptxas for Blackwell."""
    bundled = {path.name: path for path in environment.files("triton/backends/nvidia/bin/ptxas*")}
    name = "ptxas-blackwell" if gpu.major >= 10 and "ptxas-blackwell" in bundled else "ptxas"
    if name not in bundled:
        return None
    program = os.environ.get(f"TRITON_{name.upper().replace('-', '_')}_PATH") or bundled[name]
    if not os.access(program, os.X_OK):
        return False
    listing = process.capture([program, "--help"], timeout=30).stdout
    return f"'{parse_arch(gpu.best_target)}'" in listing


def examine(
    python: Path | None, gpus: list[Arch], driver: Driver | None, index: Path | None = None
) -> Checkup:
    environment = Environment(python)
    behind = installed.mismatches(index, environment.builds, gpus) if index else []
    cuda = environment.torch_cuda
    triton = {gpu: _triton_knows(environment, gpu) for gpu in gpus}
    disk = next(folder for folder in (home(), *home().parents) if folder.exists())
    words = {None: "not installed", True: "knows {}", False: "does not know {}"}
    facts = {
        "GPU here": ", ".join(f"{g.name} ({g.capability})" for g in local.local_gpus()) or "none",
        "judged for": f"{', '.join(map(str, gpus))}, driver {driver or 'unknown'}",
        "nvcc": _nvcc(),
        "environment": str(environment.root),
        **{name: environment.versions.get(name, "not installed") for name in _PACKAGES},
        "torch's CUDA": cuda or "none",
        "Triton's ptxas": ", ".join(dict.fromkeys(words[triton[g]].format(g) for g in gpus)),
        "free memory": f"{size_text(machine.free_memory())}, for {machine.cores()} cores",
        "free disk": f"{size_text(shutil.disk_usage(disk).free)} at {disk}",
    }
    # NVIDIA's own libraries are not ours to mend, and they are most of the bytes.
    subjects = inputs.without(inputs.resolve(str(environment.root)), ["nvidia*"])
    reports = judge.audit(subjects, gpus, driver)
    if index:
        facts["index"] = f"{index}: " + (
            "differs" if behind else "nothing is yanked or out of date"
        )
    if behind:
        return Checkup(facts, reports, " ".join(each.problem for each in behind), behind[0].remedy)
    return Checkup(facts, reports, *_next_step(environment, reports, triton, driver))


def _next_step(
    environment: Environment,
    reports: list[Report],
    triton: dict[Arch, bool | None],
    driver: Driver | None,
) -> tuple[str, str]:
    versions, gpus = environment.versions, list(triton)
    build = "blackwheel build --arch " + shlex.quote(";".join(gpu.best_target for gpu in gpus))
    build += " --platform aarch64" * any("--platform" in gpu.build_flags() for gpu in gpus)
    build += f" --driver {driver.branch}" if driver else ""
    cuda_major = int((environment.torch_cuda or "0").partition(".")[0])
    needed = max(driver_for_cuda(cuda_major) or 0, *(first_release(gpu).driver for gpu in gpus))
    if driver and driver.branch < needed:
        problem = f"This GPU and torch need driver {needed}, and the driver is {driver}."
        return problem, f"Install driver {needed} or newer."
    wheels = [(wheel, report.gpu) for report in reports for wheel in report.wheels]
    wheels.sort(key=lambda pair: (not pair[0].name.startswith(f"{engine.PROJECT}-"), pair[0].name))
    for verdict in (Verdict.FAILS, Verdict.JIT):
        for wheel, gpu in wheels:
            if wheel.verdict is verdict:
                # If a build is needed anyway, it mends the PTX too.
                causes = wheel.errors or [f for f in wheel.findings if f.code == "needs-jit"]
                finding = min(causes, key=lambda each: each.code == "ptx-too-new")
                return f"{wheel.name} on {gpu}: {finding.message}", finding.remedy
    if engine.PROJECT not in versions:
        return f"{engine.TITLE} is not installed in this environment.", build
    name, title = kernel_library.CACHE_PROJECT, kernel_library.TITLE
    cache, library = versions.get(name), versions.get(kernel_library.PROJECT)
    if cache and cache.partition("+")[0] != (library or "").partition("+")[0]:
        return f"{name} {cache} does not belong to {title} {library}.", build
    for gpu in (gpu for gpu, knows in triton.items() if knows is False):
        release = ".".join(map(str, first_release(gpu).cuda))
        problem = f"Triton's ptxas does not know {gpu}. It needs one from CUDA {release} or newer."
        return problem, "export TRITON_PTXAS_PATH=/usr/local/cuda/bin/ptxas"
    return "", f"blackwheel smoke --python {shlex.quote(str(environment.root))}"
