"""A package's kernel groups: what each is called, and on which GPUs it must be there."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator

from blackwheel import packages
from blackwheel.cuda.arch import Arch
from blackwheel.system import config

Range = Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]


def covers(gpus: str, gpu: Arch) -> bool:
    """Whether a range such as `>=8.0` or `==12.*` holds this GPU."""
    return SpecifierSet(gpus).contains(gpu.gpu.dotted)


class Group(config.Model):
    name: str
    kernels: re.Pattern[str]
    sources: re.Pattern[str] | None = None
    gpus: Range = ""
    required: bool = True
    gemm: bool = False
    each_kernel: bool = False
    needs_suffix: bool = False
    stops: str | None = None
    variants: dict[str, Range] = {}  # noqa: RUF012


class Release(config.Model):
    """The oldest release that covers some GPUs. `fault` is what no binary shows of older ones."""

    gpus: Range
    platform: Literal["x86_64", "aarch64"]
    oldest: str
    fault: str | None = None


class Unused(config.Model):
    """Units that some GPUs never run. `ptx` is the range of archs whose PTX this holds for."""

    name: str
    kernels: re.Pattern[str]
    gpus: Range
    versions: Range
    evidence: str
    ptx: Range = ""

    def holds(self, kernels: Sequence[str], gpu: Arch) -> bool:
        return bool(kernels) and covers(self.gpus, gpu) and all(map(self.kernels.search, kernels))


class Policy(config.Model):
    format: Literal[1]
    buildable: bool = False
    groups: tuple[Group, ...] = ()
    releases: tuple[Release, ...] = ()
    unused: tuple[Unused, ...] = ()

    def unused_in(self, version: str) -> list[Unused]:
        with suppress(InvalidVersion):
            return [each for each in self.unused if Version(version) in SpecifierSet(each.versions)]
        return []

    def strict(self) -> "Policy":
        """For our own builds, which must have every feature."""
        groups = tuple(group.model_copy(update={"stops": None}) for group in self.groups)
        return self.model_copy(update={"groups": groups, "releases": ()})

    def release_for(self, gpu: Arch, processor: str | None) -> Release | None:
        platform = processor or gpu.processor or "x86_64"
        fitting = (each for each in self.releases if each.platform == platform)
        return next((each for each in fitting if covers(each.gpus, gpu)), None)

    def release_after(self, version: str, gpu: Arch, processor: str | None) -> Release | None:
        release = self.release_for(gpu, processor)
        with suppress(InvalidVersion):
            if release and Version(Version(version).base_version) < Version(release.oldest):
                return release
        return None

    def groups_for(self, gpu: Arch) -> list[Group]:
        return [group for group in self.groups if covers(group.gpus, gpu)]


NO_POLICY = Policy(format=1)


def policy_for(project: str) -> Policy:
    path = packages.data_file(canonicalize_name(project), "policy.toml")
    return config.load(path, Policy) if path else NO_POLICY
