"""What one tree of the index holds. Pages and requirements are derived from this."""

from typing import Annotated, Literal

from packaging.utils import canonicalize_name
from pydantic import BaseModel, StringConstraints

from blackwheel.tools.config import Name, Sha256

ENDINGS = ("", ".metadata", ".audit.json")
FileName = Annotated[str, StringConstraints(pattern=r"^[^/]+\.whl$")]


class File(BaseModel):
    """`built_as` is the wheel's hash before it got a build tag. A pruned name stays taken."""

    project: Name
    version: str
    tag: str
    build: int
    sha256: Sha256
    built_as: Sha256
    size: int
    metadata_sha256: Sha256
    audit_sha256: Sha256
    requires_python: str | None
    summary: str
    verdict: str
    gpus: list[str]
    oldest_driver: int | None
    patches: list[str]
    pruned: bool = False

    def replaces(self, other: "File") -> bool:
        """One version's wheels for other platforms or Pythons stand side by side."""
        same_slot = self.version != other.version or self.tag == other.tag
        return self.project == other.project and same_slot


class WheelSet(BaseModel):
    """Wheels that install together. `yanked` is the reason, if it was."""

    number: int
    published: str
    files: list[str]
    pins: dict[str, str]
    yanked: str | None = None


class Manifest(BaseModel):
    """`derived` holds the hash of each page that was written from it."""

    format: Literal[1] = 1
    files: dict[FileName, File] = {}
    sets: list[WheelSet] = []
    derived: dict[str, Sha256] = {}

    @property
    def current(self) -> WheelSet | None:
        return next((each for each in reversed(self.sets) if each.yanked is None), None)

    @property
    def present(self) -> dict[str, File]:
        return {name: file for name, file in self.files.items() if not file.pruned}

    def stored(self) -> dict[str, str]:
        """Everything in `files/`, with its sha256."""
        return {
            name + ending: sha256
            for name, file in self.present.items()
            for ending, sha256 in zip(
                ENDINGS, (file.sha256, file.metadata_sha256, file.audit_sha256), strict=True
            )
        }

    def yanked(self) -> dict[str, str]:
        """The files that only yanked sets hold, each with a reason."""
        live = {name for each in self.sets if each.yanked is None for name in each.files}
        return {
            name: each.yanked
            for each in self.sets
            for name in each.files
            if each.yanked is not None and name not in live
        }

    def requirements(self) -> str:
        """Full local versions, which no public index can satisfy."""
        current = self.current
        if current is None:
            return "# Every set of this tree is yanked.\n"
        wheels = {self.files[name].project: self.files[name].version for name in current.files}
        pins = {str(canonicalize_name(name)): version for name, version in current.pins.items()}
        lines = [f"{name}=={version}" for name, version in sorted({**pins, **wheels}.items())]
        return "\n".join([f"# Set {current.number}, written by Blackwheel.", *lines, ""])
