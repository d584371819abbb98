"""Small libraries, compiled by the real nvcc."""

import subprocess
from pathlib import Path

from filelock import FileLock

from blackwheel.builder.toolchain import cuda_home
from blackwheel.system.files import digest

KERNEL = """
namespace demo {
__global__ void fill(int* out) {
#ifdef __CUDA_ARCH__
  out[threadIdx.x] = __CUDA_ARCH__;
#endif
}
}
extern "C" void launch(int* out) { demo::fill<<<1, 32>>>(out); }
"""


def gencode(*codes):
    return [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]


class Nvcc:
    def __init__(self, toolchain, folder):
        self.toolchain, self.folder, self.home = toolchain, folder, folder / "cuda"
        roots = toolchain.prefix.glob("wheels/nvidia/cu*")
        with FileLock(f"{self.home}.lock"):
            if not self.home.exists():
                cuda_home.assemble(self.home, roots, toolchain.gnu("gcc"), folder / "log")

    def _run(self, suffix, arguments, source=None) -> Path:
        out = self.folder / f"{digest(arguments, source)[:16]}{suffix}"
        nvcc = [self.home / "bin/nvcc", "-ccbin", self.toolchain.gnu("g++")]
        with FileLock(f"{out}.lock"):
            if not out.exists():
                if source:
                    out.with_suffix(".cu").write_text(source)
                    arguments = [*arguments, out.with_suffix(".cu")]
                subprocess.run([*nvcc, *arguments, "-o", out], check=True)
        return out

    def compile(self, *codes, source=KERNEL, flags=()) -> Path:
        return self._run(".o", ["-c", "-Xcompiler=-fPIC", *gencode(*codes), *flags], source)

    def link(self, *objects, flags=()) -> Path:
        """With the host compiler, since nvcc's own link would add a unit."""
        out = self.folder / f"lib{digest(objects, flags)[:16]}.so"
        runtime = [] if "-lcudart" in flags else ["-lcudart_static", "-ldl", "-lrt", "-lpthread"]
        compiler = [self.toolchain.gnu("g++"), "-shared", f"-L{self.home}/lib"]
        with FileLock(f"{out}.lock"):
            if not out.exists():
                subprocess.run([*compiler, *objects, *flags, *runtime, "-o", out], check=True)
        return out

    def library(self, *codes, source=KERNEL, flags=()) -> Path:
        return self.link(self.compile(*codes, source=source, flags=flags))

    def relocatable(self, *codes) -> Path:
        return self._run(
            ".so", ["-shared", "-rdc=true", "-Xcompiler=-fPIC", *gencode(*codes)], KERNEL
        )

    def fatbin(self, *codes, source=KERNEL, flags=()) -> Path:
        return self._run(".fatbin", ["-fatbin", *gencode(*codes), *flags], source)

    def cubin(self, code, source=KERNEL, flags=()) -> Path:
        return self._run(".cubin", ["-cubin", f"-arch={code}", *flags], source)


def named(name):
    """The test kernel under another name."""
    return KERNEL.replace("fill", name).replace("launch", f"launch_{name}")
