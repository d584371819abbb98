"""Which image of a unit the driver loads on a GPU."""

from collections.abc import Sequence
from enum import StrEnum

from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Driver, release_for_ptx
from blackwheel.cuda.fatbin import PTX, SASS, Image

_ORIN = Arch(8, 7)
_THOR_BEFORE_CUDA_13 = Arch(10, 1)


class Status(StrEnum):
    NATIVE = "native"
    JIT = "jit"
    PTX_TOO_NEW = "ptx_too_new"
    ABSENT = "absent"
    UNKNOWN = "unknown"


def fits(image: Image, gpu: Arch) -> bool:
    """Whether this GPU can run the image, given a driver that is new enough."""
    arch = image.arch
    if image.unknown or image.kind not in (SASS, PTX) or arch.gpu > gpu:
        return False
    if arch.gpu == gpu:
        return True
    if arch.suffix == "a":
        return False
    if arch.suffix == "f":
        return arch.major == gpu.major and _THOR_BEFORE_CUDA_13 not in (arch.gpu, gpu)
    return image.kind == PTX or (arch.major == gpu.major and gpu != _ORIN)


def choose(images: Sequence[Image], gpu: Arch) -> Image | None:
    """SASS before PTX; then the newest arch; then `a` before `f` before no suffix."""
    return max(
        (image for image in images if fits(image, gpu)),
        key=lambda image: (image.kind == SASS, image.arch.gpu, " fa".index(image.arch.suffix)),
        default=None,
    )


def ptx_driver(image: Image) -> int:
    """The oldest driver that compiles a PTX image of a known version."""
    release = release_for_ptx(image.version)
    assert release is not None
    return release.driver


def status(images: Sequence[Image], gpu: Arch, driver: Driver | None) -> Status:
    image = choose(images, gpu)
    if image and image.kind == SASS:
        return Status.NATIVE
    if any(other.unknown for other in images):
        return Status.UNKNOWN
    if image is None:
        return Status.ABSENT
    return Status.PTX_TOO_NEW if driver and driver.branch < ptx_driver(image) else Status.JIT


def near_misses(images: Sequence[Image], gpu: Arch) -> list[Image]:
    """Images that were built for a sibling of this GPU and do not load on it.

    Code for a newer sibling is normally a feature that this GPU lacks (FP8 on 8.9). The
    two 12.x GPUs have the same features, so there it is a miss in both directions.
    """
    return [
        image
        for image in images
        if image.kind in (SASS, PTX)
        and image.arch.major == gpu.major
        and (image.arch.minor < gpu.minor or gpu.major == 12)
        and not fits(image, gpu)
    ]
