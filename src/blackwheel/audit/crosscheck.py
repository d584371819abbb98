"""Has NVIDIA's cuobjdump list a file's images, and compares that with our own reading."""

import re
from collections import Counter
from pathlib import Path

from blackwheel.audit.scan import FileFacts
from blackwheel.cuda.fatbin import PTX, SASS
from blackwheel.system import process

_LINE = re.compile(r"^(ELF|PTX) file +\d+: .*\.sm_(\d+)(a?)f?\.(?:cubin|ptx)$", re.MULTILINE)


def install() -> Path:
    """The pinned cuobjdump, fetched at its first use."""
    from blackwheel.net import programs

    return programs.versions("cuobjdump")[-1].install()


def listed_images(facts: FileFacts) -> Counter[str]:
    """Our reading in cuobjdump's terms. Its listing does not show the suffix `f`."""
    return Counter(
        f"{'ELF' if image.kind == SASS else 'PTX'} "
        f"sm_{image.arch.number}{image.arch.suffix.replace('f', '')}"
        for unit in facts.units
        for image in unit.images
        if image.kind in (SASS, PTX)
    )


def disagreement(cuobjdump: Path, file: Path, facts: FileFacts) -> str:
    """How the two readings differ. Empty if they list the same images."""
    answer = process.capture([cuobjdump, "-all", "-lelf", "-lptx", file], timeout=1800)
    ours = listed_images(facts)
    if answer.returncode and "does not contain device code" not in answer.stderr:
        return f"cuobjdump could not read it ({process.first_error(answer.stderr)})"
    theirs = Counter(f"{kind} sm_{arch}{a}" for kind, arch, a in _LINE.findall(answer.stdout))
    return "; ".join(
        f"{name}: {theirs[name]} for cuobjdump, {ours[name]} for Blackwheel"
        for name in sorted(ours | theirs)
        if ours[name] != theirs[name]
    )
