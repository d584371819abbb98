"""One package of an audit, and what is known of it before it is read."""

from dataclasses import dataclass
from pathlib import Path

from blackwheel.cuda.driver import CudaVersion


@dataclass(frozen=True)
class Subject:
    """It is an `archive`, loose `files`, or neither: then `unread` says why."""

    name: str
    what: str
    """Names it to `retarget`. Empty if that cannot help."""
    archive: Path | None = None
    files: tuple[tuple[str, Path], ...] = ()
    project: str = ""
    runtimes: frozenset[int] | None = None
    """The CUDA runtimes that are installed beside it. None outside an environment."""
    version: str = ""
    source: str = ""
    """Names it to `build`. Empty if no source is known."""
    platform: str | None = None
    environment: str = ""
    torch_cuda: CudaVersion | None = None
    is_listed: bool = False
    """Whether it is one of the packages of an environment, an image or a list."""
    unread: str = ""


def pinned(project: str, version: str) -> str:
    """As a requirement, without the local part, which no source has."""
    return f"{project.replace('_', '-')}=={version.partition('+')[0]}"
