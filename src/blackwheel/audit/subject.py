"""One package of an audit, and what is known of it before it is read."""

from dataclasses import dataclass
from pathlib import Path

from blackwheel.cuda.driver import CudaVersion
from blackwheel.wheels import provenance
from blackwheel.wheels.archive import Wheel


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
    record: Path | None = None
    """Where an installed package has its provenance, if Blackwheel built it."""

    def is_off_index(self) -> bool:
        """Whether it was built from a source of the user's. Its name on an index is another's."""
        if not self.archive:
            return bool(self.record and provenance.is_off_index(self.record.read_bytes()))
        with Wheel(self.archive) as wheel:
            name = f"{wheel.dist_info}/{provenance.NAME}"
            return name in wheel.members and provenance.is_off_index(wheel.read(name))


def pinned(project: str, version: str) -> str:
    """As a requirement, without the local part, which no source has."""
    return f"{project.replace('_', '-')}=={version.partition('+')[0]}"
