"""Gives each unit its status on one GPU, and its kernel groups."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from blackwheel.audit.policy import Group, covers
from blackwheel.audit.scan import FileFacts, UnitFacts
from blackwheel.cuda import kernels, loader
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Driver
from blackwheel.cuda.fatbin import Image
from blackwheel.cuda.loader import Status

# CUB adds this to every file that includes it, and nothing launches it.
_FILLER = "11EmptyKernelI"


@dataclass(frozen=True)
class Placed:
    """A unit on one GPU. `stub_in` holds the groups that count as stubs here."""

    library: str
    facts: UnitFacts
    status: Status
    image: Image | None
    kernels: tuple[str, ...]
    groups: tuple[Group, ...]
    stub_in: tuple[Group, ...]

    @property
    def rows(self) -> list[str]:
        """The rows of the table that count this unit."""
        if self.groups:
            return [group.name for group in self.groups]
        return [PurePosixPath(self.library).name]

    @property
    def namespace(self) -> str:
        outermost = (kernels.scopes(name)[:-1][:1] for name in self.kernels)
        common = Counter(scope[0] if scope else "" for scope in outermost).most_common(1)
        return common[0][0] if common else ""


def classify(
    file: FileFacts, groups: Sequence[Group], gpu: Arch, driver: Driver | None
) -> Iterator[Placed]:
    for unit in _counted(file, gpu):
        code, image = unit.code_for(gpu), loader.choose(unit.images, gpu)
        mine, stub_in = [], []
        for group in groups:
            if unit.source:
                if not (group.sources and group.sources.search(unit.source)):
                    continue
                is_stub = group.needs_suffix and image is not None and not image.arch.suffix
            else:
                matches = list(filter(group.kernels.search, code.kernels))
                if not matches:
                    continue
                enough = any if group.each_kernel else all
                stubs = (name in code.stubs for name in matches)
                is_stub = group.gemm and image is not None and enough(stubs)
            if image or not _is_variant_for_others(unit, group, gpu):
                mine.append(group)
                stub_in += [group] if is_stub else []
        names = tuple(name for name in code.kernels if _FILLER not in name)
        status = loader.status(unit.images, gpu, driver)
        yield Placed(file.path, unit, status, image, names, tuple(mine), tuple(stub_in))


def _counted(file: FileFacts, gpu: Arch) -> list[UnitFacts]:
    """Relocatable units are the inputs of a device link, kept beside its result.

    The driver goes back to them, and links their PTX, only if the result does not load.
    """
    linked = [unit for unit in file.units if not unit.relocatable]
    if linked and all(loader.choose(unit.images, gpu) for unit in linked):
        return linked
    inputs = [unit for unit in file.units if unit.relocatable]
    natives = (Status.NATIVE, Status.ABSENT) if linked else ()
    return linked + [u for u in inputs if loader.status(u.images, gpu, None) not in natives]


def _is_variant_for_others(unit: UnitFacts, group: Group, gpu: Arch) -> bool:
    oldest = min(image.arch.gpu for image in unit.images).dotted
    return oldest in group.variants and not covers(group.variants[oldest], gpu)
