"""Finds the units of a library that need compiling, and the reasons to leave it alone."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from blackwheel.audit.classify import Placed, classify
from blackwheel.audit.policy import Unused, covers
from blackwheel.audit.scan import FileFacts
from blackwheel.cuda import elf, fatbin, loader
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.loader import Status
from blackwheel.retarget import ptxas
from blackwheel.retarget.ptxas import Task, UnfitError
from blackwheel.wheels import library
from blackwheel.wheels.library import Library

_NVIDIA = re.compile(
    r"lib(cublas(Lt)?|cudart|cudnn\w*|cudss|cufftw?|cufile|cupti|curand|cusolver(Mg)?"
    r"|cusparse(Lt)?|cutensor(Mg)?|custatevec|nccl|npp[a-z]*|nvblas|nvcomp|nvinfer\w*"
    r"|nvjpeg(2k)?|nvJitLink|nvrtc|nvshmem\w*)[.-]"
)
_SIGNATURE_FILES = ("{}.hmac", ".{}.hmac", "{}.sig", "{}.asc", "{}.chk", "{}.sha256", "{}.p7s")
_SIGNATURE_SECTION = re.compile(rb"(?i)(^|[._])(signature|sig|hmac|fips\w*|integrity|checksum)$")
_CHUNK = 1 << 22


@dataclass(frozen=True)
class Work:
    """A unit gains the images of `tasks`. If it is `unused`, it loses its PTX instead."""

    unit: fatbin.Unit
    tasks: tuple[Task, ...]
    unused: Unused | None = None

    @property
    def entries(self) -> list[fatbin.Entry]:
        return [e for e in self.unit.entries if not self.unused or e.image.kind == fatbin.SASS]


def needs_work(facts: FileFacts, gpus: Sequence[Arch]) -> bool:
    return any(u.status is Status.JIT for gpu in gpus for u in classify(facts, (), gpu, None))


def check_owner(facts: FileFacts) -> None:
    path = PurePosixPath(facts.path)
    if path.parts[0] == "nvidia" or any(map(_NVIDIA.match, (path.name, facts.links.soname))):
        raise UnfitError("it is one of NVIDIA's own libraries, which are left alone")


def checksums(host: Library) -> list[bytes]:
    """The library's digests in hex, as another file might hold them."""
    hashes = [hashlib.new(name, usedforsecurity=False) for name in ("sha256", "sha1", "md5")]
    for at in range(0, host.data.size, _CHUNK):
        chunk = host.data.read(at, min(_CHUNK, host.data.size - at))
        for each in hashes:
            each.update(chunk)
    return [each.hexdigest().encode() for each in hashes]


def check_unsealed(
    name: str, host: Library, neighbours: Iterable[str], hex_words: Mapping[bytes, str]
) -> None:
    """Refuse a library that shows a sign of checking its own bytes.

    `hex_words` maps each long hex string in the wheel's other files to a file that holds it.
    """
    path = PurePosixPath(name)
    sidecars = {str(path.with_name(form.format(path.name))) for form in _SIGNATURE_FILES}
    signs = [f"the file {found}" for found in sorted(sidecars.intersection(neighbours))]
    signs += [
        f"the section {section.name.decode(errors='replace')}"
        for section in host.sections
        if _SIGNATURE_SECTION.search(section.name)
    ]
    if hex_words:
        signs += [f"its checksum in {hex_words[c]}" for c in checksums(host) if c in hex_words]
    if signs:
        raise UnfitError(f"it seems to check its own bytes ({signs[0]})")


def _unused(unit: Placed, gpus: Sequence[Arch], rules: Sequence[Unused]) -> Unused | None:
    """The rule by which none of these GPUs runs it. Some image must be left to register."""
    images = unit.facts.images
    if not any(image.kind == fatbin.SASS for image in images):
        return None
    taken = [image for gpu in gpus if (image := loader.choose(images, gpu))]
    for rule in rules:
        if all(rule.holds(unit.kernels, gpu) for gpu in gpus) and all(
            image.kind == fatbin.PTX and covers(rule.ptx, image.arch) for image in taken
        ):
            return rule
    return None


def plan(
    facts: FileFacts, host: Library, gpus: Sequence[Arch], unused: Sequence[Unused]
) -> list[Work]:
    """For each unit, the PTX that the driver would take for each GPU."""
    counted = (unit for gpu in gpus for unit in classify(facts, (), gpu, None))
    if any(unit.facts.relocatable and unit.status is Status.JIT for unit in counted):
        raise UnfitError(ptxas.RELOCATABLE_REASON)
    sections = host.named(library.FATBIN)
    if len(sections) != 1:
        raise UnfitError("its GPU code is not in one section")
    major = facts.cuda[0] if facts.cuda else None
    linked = (unit for unit in classify(facts, (), gpus[0], None) if not unit.facts.relocatable)
    found = []
    for number, unit in enumerate(fatbin.read_units(elf.content(host.data, sections[0])), 1):
        if {image.kind for image in unit.images} == {fatbin.LTO_IR}:
            continue  # as the audit does
        placed = next(linked)
        if placed.status is Status.JIT and (rule := _unused(placed, gpus, unused)):
            found.append(Work(unit, (), rule))
            continue
        tasks: list[Task] = []
        for gpu in sorted(gpus):
            image = loader.choose(unit.images, gpu)
            if image is None or loader.status(unit.images, gpu, None) is not Status.JIT:
                continue
            shared = (task.arch for task in tasks if task.entry.image is image)
            if not any(loader.fits(fatbin.Image(fatbin.SASS, arch), gpu) for arch in shared):
                name = f"{facts.path}, unit {number}, {gpu}"
                tasks.append(ptxas.make_task(name, unit.entry(image), gpu, major))
        found += [Work(unit, tuple(tasks))] if tasks else []
    final = iter(ptxas.with_long_ones_split([task for work in found for task in work.tasks]))
    return [replace(work, tasks=tuple(next(final) for _ in work.tasks)) for work in found]
