"""What one tree of the index holds. Pages and requirements are derived from this."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from packaging.utils import canonicalize_name
from pydantic import BaseModel, StringConstraints

from blackwheel import packages
from blackwheel.system.config import Name, Sha256

ENDINGS = ("", ".metadata", ".audit.json")
REQUIREMENTS = "requirements.txt"
# The stack that `requirements.txt` is for, and that of wheels which no recipe built.
MAIN, OTHER = packages.engine.PROJECT, "other"
# What ends the local version of a wheel that we made: its number, and the start of its hash.
BUILD_MARK = re.compile(r"[.+](\d+)\.h[0-9a-f]{8}$")
FileName = Annotated[str, StringConstraints(pattern=r"^[^/]+\.whl$")]


class File(BaseModel):
    """`built_as` is the wheel's hash before it was numbered. A pruned name stays taken.

    `barred` is the reason why a yank keeps it out of every new set.
    """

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
    barred: str | None = None

    @property
    def release(self) -> str:
        """The version that all builds of it share."""
        return BUILD_MARK.sub("", self.version)

    @property
    def conditions(self) -> dict[str, str]:
        """The environment markers that its tags imply."""
        python, abi, platform = self.tag.split("-")
        processor = re.search(r"x86_64|aarch64", platform)
        found = {"platform_machine": processor[0]} if processor else {}
        is_one_python = re.fullmatch(r"cp3\d+", python) and abi != "abi3"
        return found | ({"python_version": f"3.{python[3:]}"} if is_one_python else {})

    def replaces(self, other: "File") -> bool:
        """One release's wheels for other processors or Pythons stand side by side."""
        ours, theirs = self.conditions, other.conditions
        apart = any(ours[key] != theirs[key] for key in ours.keys() & theirs.keys())
        apart |= self.version == other.version and self.tag != other.tag
        return self.project == other.project and (self.release != other.release or not apart)


class WheelSet(BaseModel):
    """Wheels that install together. `yanked` is the reason, if it was.

    `revision` counts its yanks and unyanks. A set that is `mixed` was written when a tree had
    one stack, and may hold the wheels of several.
    """

    number: int
    published: str
    files: list[str]
    pins: dict[str, str]
    yanked: str | None = None
    stack: Name = OTHER
    revision: int = 0
    mixed: bool = False


def requirements_name(stack: str) -> str:
    return REQUIREMENTS if stack == MAIN else f"requirements-{stack}.txt"


class Manifest(BaseModel):
    """`derived` holds the hash of each page that was written from it."""

    format: Literal[2] = 2
    files: dict[FileName, File] = {}
    sets: list[WheelSet] = []
    derived: dict[str, Sha256] = {}

    @classmethod
    def from_format_1(cls, data: dict[str, Any]) -> Self:
        manifest = cls.model_validate(data | {"format": 2})
        for each in manifest.sets:
            projects = manifest.projects_of(each)
            alone = projects[0] if len(projects) == 1 else OTHER
            each.stack, each.mixed = MAIN if MAIN in projects else alone, True
            each.revision = int(each.yanked is not None)
        for name, reason in manifest.yanked().items():
            manifest.files[name].barred = reason
        return manifest

    def projects_of(self, wheels: WheelSet) -> list[str]:
        return sorted({self.files[name].project for name in wheels.files})

    @property
    def stacks(self) -> list[str]:
        return sorted({each.stack for each in self.sets}, key=lambda name: (name != MAIN, name))

    def live(self, stack: str) -> list[WheelSet]:
        return [each for each in self.sets if each.stack == stack and each.yanked is None]

    def current_of(self, stack: str) -> WheelSet | None:
        return next(reversed(self.live(stack)), None)

    @property
    def currents(self) -> list[WheelSet]:
        """Each stack's current set, oldest first."""
        return sorted(filter(None, map(self.current_of, self.stacks)), key=lambda s: s.number)

    @property
    def default_sets(self) -> list[WheelSet]:
        """Those of `requirements.txt`: the main stack's, or in a tree without one, all."""
        return [each for each in self.currents if each.stack == MAIN or MAIN not in self.stacks]

    @property
    def current(self) -> WheelSet | None:
        return next(reversed(self.default_sets), None)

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

    def _pins(self, wheels: WheelSet) -> dict[str, list[str]]:
        """Full local versions, which no public index can satisfy."""
        files = [self.files[name] for name in wheels.files]
        versions = Counter(project for project, _ in {(f.project, f.version) for f in files})
        lines: dict[str, list[str]] = {file.project: [] for file in files}
        for file in files:
            marker = " and ".join(f'{key} == "{value}"' for key, value in file.conditions.items())
            ending = f" ; {marker}" if marker and versions[file.project] > 1 else ""
            lines[file.project].append(f"{file.project}=={file.version}{ending}")
        names = {str(canonicalize_name(name)): version for name, version in wheels.pins.items()}
        return {name: [f"{name}=={version}"] for name, version in names.items()} | lines

    def _requirements(self, sets: Iterable[WheelSet]) -> str:
        numbers: list[str] = []
        pins: dict[str, list[str]] = {}
        for each in sets:
            numbers.append(str(each.number))
            pins |= self._pins(each)
        if not numbers:
            return "# No set is current: each is yanked, or none was published.\n"
        lines = [line for name in sorted(pins) for line in dict.fromkeys(pins[name])]
        return "\n".join([f"# Set {' and '.join(numbers)}, written by Blackwheel.", *lines, ""])

    def requirements(self) -> dict[str, str]:
        """The text of each requirements file, by its name."""
        own = {
            requirements_name(stack): self._requirements(self.live(stack)[-1:])
            for stack in self.stacks
        }
        return own | {REQUIREMENTS: self._requirements(self.default_sets)}
