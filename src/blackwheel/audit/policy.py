"""A package's kernel groups: what each is called, and on which GPUs it must be there."""

import re
from typing import Annotated, Literal

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator

from blackwheel import packages
from blackwheel.cuda.arch import Arch
from blackwheel.system import config

Gpus = Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]


def covers(gpus: str, gpu: Arch) -> bool:
    """Whether a range such as `>=8.0` or `==12.*` holds this GPU."""
    return SpecifierSet(gpus).contains(gpu.gpu.dotted)


class Group(config.Model):
    name: str
    kernels: re.Pattern[str]
    sources: re.Pattern[str] | None = None
    gpus: Gpus = ""
    required: bool = True
    gemm: bool = False
    each_kernel: bool = False
    needs_suffix: bool = False
    variants: dict[str, Gpus] = {}  # noqa: RUF012


class Policy(config.Model):
    format: Literal[1]
    buildable: bool = False
    groups: tuple[Group, ...] = ()

    def groups_for(self, gpu: Arch) -> list[Group]:
        return [group for group in self.groups if covers(group.gpus, gpu)]


NO_POLICY = Policy(format=1)


def policy_for(project: str) -> Policy:
    path = packages.POLICIES.get(canonicalize_name(project))
    return config.load(path, Policy) if path else NO_POLICY
