"""What the wheels are for. Stages ask this, and never the machine that builds."""

from dataclasses import dataclass

from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Pair


@dataclass(frozen=True)
class Target:
    processor: str
    python: str
    torch: str | None
    cuda: Pair
    archs: tuple[Arch, ...]

    @property
    def gpus(self) -> tuple[Arch, ...]:
        return tuple(sorted({arch.gpu for arch in self.archs}))

    @property
    def arch_list(self) -> str:
        return ";".join(arch.dotted for arch in self.archs)

    @property
    def tree(self) -> str:
        """Its folder in an index: `cu130/sm120a`."""
        return f"cu{self.cuda[0]}{self.cuda[1]}/{'.'.join(arch.label for arch in self.archs)}"

    @property
    def local_version(self) -> str:
        return self.tree.replace("/", ".")
