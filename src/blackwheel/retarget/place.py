"""Writes compiled images into a library: where each unit was, or else somewhere new."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from blackwheel.audit.policy import covers
from blackwheel.cuda import encode, fatbin, loader
from blackwheel.cuda.arch import ALL_GPUS, Arch
from blackwheel.cuda.loader import Status
from blackwheel.errors import RefusedError
from blackwheel.retarget import move
from blackwheel.retarget.survey import Work
from blackwheel.wheels import library
from blackwheel.wheels.library import Library


@dataclass(frozen=True)
class Placement:
    """`lost` are the GPUs that some unit no longer serves; `slowed` now need PTX JIT for one."""

    moved: bool
    lost: frozenset[Arch] = frozenset()
    slowed: frozenset[Arch] = frozenset()


def _compiled(work: Work) -> list[bytes]:
    images = [image for task in work.tasks if (image := task.result())]
    if len(images) != len(work.tasks):
        raise RefusedError("The ptxas cache was emptied during the run.", "Run it again.")
    return images


def _unit(work: Work, kept: Sequence[fatbin.Entry]) -> bytes:
    return encode.unit([*map(encode.stored_image, kept), *_compiled(work)])


def _what_fits(work: Work, gpus: Sequence[Arch], keep_all: bool) -> list[fatbin.Entry] | None:
    """The most old images that fit beside the new: all; all but others' SASS; or only ours."""
    unit = work.unit
    chosen = [loader.choose(unit.images, gpu) for gpu in gpus]
    ours = [e for e in work.entries if e.image.kind == fatbin.SASS and e.image in chosen]
    with_ptx = [e for e in work.entries if e.image.kind != fatbin.SASS or e.image in chosen]
    room = unit.size - fatbin.UNIT.size - sum(map(len, _compiled(work)))
    for kept in [work.entries] + ([] if keep_all else [with_ptx, ours]):
        if sum(len(entry.header) + entry.payload.size for entry in kept) <= room:
            return kept
    return None


def place(
    stream: IO[bytes], host: Library, works: Sequence[Work], gpus: Sequence[Arch], keep_all: bool
) -> Placement:
    fitting = [_what_fits(work, gpus, keep_all) for work in works]
    chosen = [kept for kept in fitting if kept is not None]
    if moved := len(chosen) < len(works):
        # Room is no longer short, so nothing has to be dropped for it.
        chosen = [work.entries for work in works]
        at = {work.unit.offset: work for work in works}
        move.move_units(stream, host, at, lambda u: _unit(at[u.offset], at[u.offset].entries))
    else:
        start = host.named(library.FATBIN)[0].offset
        for work, kept in zip(works, chosen, strict=True):
            data = _unit(work, kept).ljust(work.unit.size, b"\0")
            stream.seek(start + work.unit.offset, os.SEEK_SET)
            stream.write(data)

    lost, slowed = set(), set()
    for work, kept in zip(works, chosen, strict=True):
        after = [entry.image for entry in kept]
        after += [fatbin.Image(fatbin.SASS, task.arch) for task in work.tasks]
        for gpu in ALL_GPUS:
            was, now = (loader.status(images, gpu, None) for images in (work.unit.images, after))
            if work.unused and covers(work.unused.gpus, gpu):
                continue
            if was is not Status.ABSENT and now is Status.ABSENT:
                lost.add(gpu)
            elif was is Status.NATIVE and now is not Status.NATIVE:
                slowed.add(gpu)
    stream.flush()
    return Placement(moved, frozenset(lost), frozenset(slowed - lost))
